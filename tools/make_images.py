"""Draws the manual's images. It needs the extra `geo`."""

from functools import partial
from importlib.resources import files
from pathlib import Path

import pandas as pd

import censlik as cl
from censlik.results.plots.canvas import figure_bytes

ROOT = Path(__file__).parents[1]
IMAGES, BOUNDARIES = ROOT / "docs/images", ROOT / "examples/districts.geojson"

data = pd.read_csv(files("censlik") / "data/simulated_tobit.csv")
tobit = cl.fit("right(y, d) ~ x", data, family="normal")
(IMAGES / "tobit.png").write_bytes(
    figure_bytes(lambda ax: tobit.plot(ax=ax).set_ylabel("y"), ".png")
)

table = cl.read_table(ROOT / "examples/districts.csv")
options = {"exposure": "Population", "markers": {"Suppressed": (1, 9)}, "graph": BOUNDARIES}
fit = cl.fit("Deaths ~ Age + spatial(District)", table, family="poisson", **options)
rates = fit.rates("District", per=100_000, age="Age", standard="europe2013")
(IMAGES / "districts.png").write_bytes(
    figure_bytes(partial(cl.plot_map, rates, BOUNDARIES), ".png")
)
