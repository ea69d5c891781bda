"""From text to a fit, in milliseconds: cells, CSV files, published tables and the command line.

No peer reads hidden cells, so the yardsticks do less: pandas.to_numeric makes them NaN, and
statsmodels fits the rows that are left.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from timing import best_times

import censlik as cl

ROOT = Path(__file__).resolve().parents[1]
MARKERS = {"Suppressed": (1, 9)}
COUNTS = {"family": "poisson", "markers": MARKERS, "exposure": "Population"}
WIDE, NARROW = "Deaths ~ Poverty + Sex + C(Year)", "Deaths ~ Poverty"

# name -> (cells, options of parse)
CELLS = {
    "small counts and <5": (
        lambda rng, n: ["0", *("<5" if 0 < v < 5 else str(v) for v in rng.poisson(7, n - 1))],
        {},
    ),
    "distinct, as 347,131": (
        lambda rng, n: [f"{v:,}" for v in rng.integers(0, 10**8, n).tolist()],
        {"markers": MARKERS},
    ),
    "distinct measurements and limits": (
        lambda rng, n: [f"{'<' * (v < 0.5)}{v:.8g}" for v in rng.lognormal(size=n).tolist()],
        {"counts": False},
    ),
}


@cache
def counties(n):
    rng = np.random.default_rng(0)
    county = rng.integers(0, 3000, n)
    population = np.rint(rng.lognormal(10, 1.2, n)).astype(int) + 100
    poverty = rng.normal(15, 5, n).round(2)
    deaths = rng.poisson(population * np.exp(-8.5 + 0.03 * poverty) * rng.gamma(10, 0.1, n))
    return pd.DataFrame(
        {
            "County": np.array([f"County {k}, XX" for k in range(3000)], object)[county],
            "Code": np.array([f"{1001 + 17 * k:05d}" for k in range(3000)], object)[county],
            "Year": rng.integers(2015, 2021, n),
            "Sex": np.array(["Female", "Male"], object)[rng.integers(0, 2, n)],
            "Poverty": poverty,
            "Population": population,
            "Deaths": np.where((deaths > 0) & (deaths < 10), "Suppressed", deaths.astype(str)),
        }
    )


def accented(n):
    return counties(n).assign(County=lambda table: "Doña " + table["County"])


def strayed(n):
    table = counties(n).astype({"Population": object})
    table.loc[::5000, "Population"] = "Not Available"
    return table


def narrow(n):
    return counties(n)[["Poverty", "Population", "Deaths"]]


def tobit(n):
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    y = 1 + x + noise
    return pd.DataFrame({"x": x, "y": np.minimum(y, 2), "capped": (y > 2).astype(int)})


# name -> (table, dialect, formula, options of fit)
FILES = {
    "counties, poisson": (counties, {}, WIDE, COUNTS),
    "counties, negative binomial": (counties, {}, WIDE, COUNTS | {"family": "negative_binomial"}),
    "counties, accents": (accented, {}, WIDE, COUNTS),
    "counties, strays in a number": (strayed, {}, WIDE, COUNTS | {"missing": "drop"}),
    "three columns": (narrow, {}, NARROW, COUNTS),
    "semicolons and decimal commas": (narrow, {"sep": ";", "decimal": ","}, NARROW, COUNTS),
    "numbers only, normal": (tobit, {}, "right(y, capped) ~ x", {"family": "normal"}),
}

# What read_csv must be told about each published file.
DIALECTS = {
    "wonder_breast_county.txt": {"sep": "\t"},
    "wonder_overdose_hidden_rows.csv": {"na_values": ["Not Available"]},
    "nchs_covid_sex_age_state.csv": {"thousands": ","},
    "ameli_excerpt.csv": {"sep": ";", "dtype": {"dept": str}},
}

PEER_SCRIPT = """
import sys, pandas as pd, statsmodels.formula.api as smf
table = pd.read_csv(sys.argv[1], na_values="Suppressed").dropna()
print(smf.poisson("Deaths ~ Poverty", table, exposure=table.Population).fit().summary())
"""


def show(name, seconds, *notes):
    print(f"{name:<52}{1e3 * seconds:8.1f}", *notes, sep="   ", flush=True)


def summary(formula, table, options):
    try:
        str(cl.fit(formula, table, **options).summary())
    except cl.FitError:
        if len(table) > 10:  # so few rows may have no maximum
            raise


def time_cells(name, n, make, options):
    cells = make(np.random.default_rng(0), n)
    rivals = {
        "parse": partial(cl.Censored.parse, cells, **options),
        "pandas": partial(pd.to_numeric, cells, errors="coerce"),
    }
    times = best_times(rivals, 0.1, 2)
    show(name, times["parse"], f"{times['parse'] / times['pandas']:.1f}x to_numeric's time")


def time_file(name, n, path, make, dialect, formula, options):
    make(n).to_csv(path, index=False, **dialect)
    rivals = {
        "pandas": partial(pd.read_csv, path, **dialect),
        "read": partial(cl.read_table, path),
        "all": lambda: summary(formula, cl.read_table(path), options),
    }
    peer, read, whole = best_times(rivals, 0.1, 2).values()
    show(name, whole, f"{whole / peer:.1f}x read_csv's time", f"read_table {read / peer:.1f}x")


def statsmodels_summary(family, formula, table, options):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    response, terms = formula.split("~")
    table = table.assign(y=pd.to_numeric(table[response.strip("` ")], errors="coerce"))
    size = options.get("exposure") or options.get("trials")
    table = table.dropna(subset=["y", size] if size else "y")
    if family == "binomial":
        table = table.assign(rest=table[size] - table["y"])
        model = smf.glm(f"y + rest ~ {terms}", table, family=sm.families.Binomial())
    else:
        model = getattr(smf, family.replace("_", ""))
        model = model(f"y ~ {terms}", table, exposure=table[size] if size else None)
    return str(model.fit(disp=False).summary())


def time_published(name, path, family, case):
    def ours():
        formula, table, options = case(cl.read_table(path, hidden_rows="truncated"))
        return summary(formula, table, {"family": family, **options})

    read_csv = partial(pd.read_csv, path, **DIALECTS.get(path.name, {}))
    rivals = {
        "ours": ours,
        "pandas": read_csv,
        "peer": lambda: statsmodels_summary(family, *case(read_csv())),
    }
    seconds, pandas, peer = best_times(rivals, 0.3, 3).values()
    ratios = f"{seconds / pandas:.1f}x read_csv's time", f"{peer / seconds:.1f}x as fast"
    show(name, seconds, *ratios, "as read_csv and statsmodels")


def time_commands(wanted, n, path):
    def python(*arguments):
        return partial(subprocess.check_output, [sys.executable, *arguments])

    model = (NARROW, "--family=poisson", "--marker=Suppressed=1-9", "--exposure=Population")
    calls = {
        f"command: inspect, {n}": python("-m", "censlik", "inspect", path),
        f"command: fit, {n}": python("-m", "censlik", "fit", path, *model),
    }
    if calls := {name: call for name, call in calls.items() if wanted(name)}:
        narrow(n).to_csv(path, index=False)
        times = best_times({"peer": python("-c", PEER_SCRIPT, path), **calls}, 0, 1)
        for name in calls:
            ratio = times["peer"] / times[name]
            show(name, times[name], f"{ratio:.1f}x as fast as a statsmodels script")


def main(arguments, path):
    wanted = re.compile(arguments.pattern).search
    for n in arguments.rows:
        for name, case in CELLS.items():
            if wanted(name := f"cells: {name}, {n}"):
                time_cells(name, n, *case)
        for name, case in FILES.items():
            if wanted(name := f"file: {name}, {n}"):
                time_file(name, n, path, *case)
        time_commands(wanted, n, path)
    if (listed := arguments.published / "fits.json").exists():
        sys.path.append(str(ROOT / "tests"))
        from published_cases import CASES

        for name, model in json.loads(listed.read_text()).items():
            if wanted(title := f"published: {name}"):
                time_published(title, listed.with_name(model["file"]), model["family"], CASES[name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="picks cases by name")
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--plain", action="store_true", help="hide pyarrow, except from commands")
    parser.add_argument("--published", type=Path, default=ROOT.parent / "shared/tables")
    arguments = parser.parse_args()
    if arguments.plain:
        sys.modules["pyarrow"] = None
    import pandas as pd  # only now, since it looks for pyarrow

    with tempfile.TemporaryDirectory() as folder:
        main(arguments, Path(folder, "table.csv"))
