"""Pickles written by each release must open in every later one.

To add a release's, run this file with the oldest NumPy and pandas that the release supports.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import censlik as cl
from censlik.families import FAMILIES

FOLDER = Path(__file__).parent / "stored"
LOWER = np.array([1.0, 4, 1, 9, 6, 12, 3, 1, 15, 7, 12, 5])
UPPER = np.array([2.0, 4, 2, 9, 6, np.inf, 3, 2, 15, 7, np.inf, 5])
X = np.linspace(-1, 1, 12)
TABLE = pd.DataFrame({"lo": LOWER, "hi": UPPER, "x": X, "g": list("ab" * 6)})


def objects():
    y, design = cl.Censored(LOWER, UPPER), np.column_stack([np.ones(12), X])
    made = {"Censored": y}
    for family in FAMILIES:
        size = {family.size_keyword: 20} if family.size_keyword else {}
        options = {"link": family.link, "truncation": (1, np.inf), **size}
        made[family.name, family.link] = cl.Likelihood(family.name, y, **options)
    with_prior = cl.fit(y, family="poisson", prior={"Intercept": cl.priors.Gamma(2, 1)})
    return made | {
        "fit": cl.fit(y, design, family="negative_binomial"),
        "formula": cl.fit("interval(lo, hi) ~ x + C(g)", TABLE, family="normal"),
        "many": cl.fit_many(y, design, family="poisson", by=np.arange(12) % 2),
        "posterior": with_prior.posterior(seed=0),
    }


def readings(name, thing):
    """What a user would ask of the object, as numbers."""
    if isinstance(thing, cl.Likelihood):
        return thing.derivatives(X, thing.family.scale_name and 0.2)[:3]
    if name == "Censored":
        return thing.lower, thing.upper
    if name == "many":
        return thing.params, thing.se, thing.loglik
    if name == "posterior":
        return thing.summarize().mean, thing.summarize().upper
    new = TABLE[:3] if name == "formula" else None
    return thing.params, thing.cov, thing.predict(new), thing.residuals("deviance")


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_releases_pickles_give_what_new_objects_do(release):
    stored = pickle.loads((FOLDER / f"{release}.pickle").read_bytes())
    for name, fresh in objects().items():
        for old, new in zip(readings(name, stored[name]), readings(name, fresh), strict=True):
            assert_allclose(old, new, rtol=1e-6, err_msg=str(name))


if __name__ == "__main__":
    (FOLDER / f"{cl.__version__}.pickle").write_bytes(pickle.dumps(objects(), protocol=4))
