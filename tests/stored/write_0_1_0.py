"""Writes 0.1.0/: a pickle of each public result, and what that release said of it.

Run it with commit 369c804 installed, and pyarrow, Dask, polars and scikit-learn beside it.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import censlik as cl

FOLDER = Path(__file__).parent / "0.1.0"
ROWS = 60


def table():
    rng = np.random.default_rng(0)
    x, population = rng.normal(size=ROWS), rng.integers(800, 3000, ROWS)
    deaths = rng.poisson(population * np.exp(-5.3 + 0.4 * x) * rng.gamma(4, 0.25, ROWS))
    value = np.exp(0.5 + 0.7 * x + 0.6 * rng.normal(size=ROWS))
    columns = {
        "x": x,
        "gappy": np.where(np.arange(ROWS) % 13 == 5, np.nan, rng.uniform(1, 3, ROWS)),
        "g": np.array(["a", "b", "c"])[np.arange(ROWS) % 3],
        "site": np.arange(ROWS) % 10,
        "Pct <18": rng.uniform(10, 30, ROWS),
        "population": population,
        "deaths": np.where((deaths > 0) & (deaths < 5), "Suppressed", deaths.astype(str)),
        "value": np.maximum(value, 1),
        "low": value <= 1,
        "w": rng.integers(1, 4, ROWS),
    }
    return pd.DataFrame(columns, pd.Index([f"r{i}" for i in range(ROWS)], name="id"))


def fits(data):
    import dask.array as da
    import dask.dataframe as dd
    import polars as pl
    from scipy import sparse

    markers = {"Suppressed": (1, 4)}
    counts, X = cl.Censored.parse(data.deaths, markers), np.column_stack([np.ones(ROWS), data.x])
    values, N = cl.Censored.left(data.value, data.low), data.population.to_numpy()
    rate = {"family": "poisson", "exposure": "population", "markers": markers}
    tobit, level = "left(value, low) ~ ", np.tile([3.0, 4, 5, 4], 15)
    wide = sparse.csr_array(np.column_stack([np.eye(20)[np.arange(ROWS) % 20], data.x]))
    lazy = tuple(da.from_array(bound, 20) for bound in (counts.lower, counts.upper))
    priors = {"Intercept": cl.priors.Normal(0, 10), "x": cl.priors.StudentT(3, 0, 2.5)}
    return {
        "logit": cl.fit(counts, X, family="binomial", trials=N),
        "probit": cl.fit(counts, X, family="binomial", link="probit", trials=N),
        "cloglog": cl.fit(counts, X, family="binomial", link="cloglog", trials=N),
        "offset": cl.fit(counts, X, family="poisson", offset=np.log(N)),
        "negative_binomial": cl.fit(counts, X, family="negative_binomial", exposure=N),
        "poisson_limit": cl.fit(level, X, family="negative_binomial"),
        "truncated": cl.fit(level, X, family="poisson", truncation=(2, np.inf)),
        "replicates": cl.fit(values, X, family="normal", replicates=data.w.to_numpy()),
        "scale_design": cl.fit(values, X, family="lognormal", scale=X),
        "labelled": cl.fit(values, data[["x"]].assign(one=1.0), family="lognormal"),
        "far_covariate": cl.fit(values, X + np.array([0, 1e9]), family="normal"),
        "sparse": cl.fit(counts, wide, family="poisson", exposure=N),
        "dask": cl.fit(lazy, da.from_array(X, (20, 2)), family="poisson", exposure=N),
        "formula": cl.fit("deaths ~ x + g", data, **rate),
        "transforms": cl.fit("deaths ~ bs(x, df=4) + scale(`Pct <18`) + C(site)", data, **rate),
        "contrasts": cl.fit("deaths ~ poly(x, 2) + C(g, contr.sum) + I(x > 0):w", data, **rate),
        "recoded": cl.fit("deaths ~ C(g.map({'a': 'a', 'b': 'd', 'c': 'd'}))", data, **rate),
        "dropped": cl.fit("deaths ~ np.log(gappy)", data, missing="drop", **rate),
        "polars": cl.fit("deaths ~ x + g", pl.from_pandas(data), **rate),
        "dask_formula": cl.fit("deaths ~ x + g", dd.from_pandas(data, 3, sort=False), **rate),
        "scale_formula": cl.fit(tobit + "x", data, family="lognormal", scale="~ g"),
        "robust": cl.fit(tobit + "x", data, family="normal", cov="robust"),
        "cluster": cl.fit(tobit + "x", data, family="normal", cluster="site"),
        "freq_weights": cl.fit(tobit + "x", data, family="normal", freq_weights="w"),
        "sampling_weights": cl.fit(tobit + "x", data, family="normal", sampling_weights="w"),
        "prior": cl.fit(tobit + "x", data, family="lognormal", prior=priors),
        "one_rate": cl.fit("deaths ~ 1", data, prior={"Intercept": cl.priors.Gamma(2, 1)}, **rate),
    }


def others(data, made):
    from censlik.interop.sklearn import CensoredRegressor

    fit, values = made["formula"], cl.Censored.left(data.value, data.low)
    batch = cl.Censored(*(np.stack([b, b[::-1]]) for b in (values.lower, values.upper)))
    smaller = cl.fit(
        "deaths ~ x", data, family="poisson", exposure="population", markers={"Suppressed": (1, 4)}
    )
    try:
        cl.fit(cl.Censored([0, 0], [9, 9]), family="poisson")
    except cl.FitError as error:
        failure = error
    likelihood = cl.Likelihood("lognormal", values, truncation=(0.1, 100))
    return {
        "many_groups": cl.fit_many("left(value, low) ~ x", data, family="normal", by="g"),
        "many_responses": cl.fit_many(batch, family="lognormal"),
        "posterior_quadrature": made["one_rate"].posterior(seed=0),
        "posterior_quadrature_2d": smaller.posterior(seed=0),
        "posterior_importance": made["prior"].posterior(seed=0, ess=200),
        "posterior_summary": made["one_rate"].posterior(seed=0).summarize(),
        "imputation": fit.impute(2, seed=0),
        "profile": fit.profile("x", points=9),
        "comparison": fit.compare_naive(),
        "likelihood_ratio": fit.lr_test(smaller),
        "estimate": fit.delta(lambda params: params["x"] ** 2),
        "report": fit.summary(),
        "priors": [
            cl.priors.Normal(0, 1),
            cl.priors.StudentT(3, 0, 2.5),
            cl.priors.Beta(2, 3),
            cl.priors.Gamma(2, 1),
        ],
        "censored": cl.Censored.parse(["<5", "0", "12"]),
        "likelihood": likelihood,
        "derivatives": likelihood.derivatives(0.3, 0.1),
        "fit_error": failure,
        "estimator": CensoredRegressor(family="normal").fit(data[["x"]].to_numpy(), values),
    }


def readings(thing):
    """What does not depend on the default interval."""
    if hasattr(thing, "residuals"):
        asked = thing.params, thing.cov, thing.loglik, thing.predict(), thing.residuals()
        return dict(zip(("params", "cov", "loglik", "predict", "residuals"), asked, strict=True))
    if hasattr(thing, "summarize"):
        return thing.summarize()._asdict() | {"draws": thing.draws(3, seed=1)}
    if hasattr(thing, "failures"):
        return {"params": thing.params, "cov": thing.cov, "loglik": thing.loglik}
    return {}


if __name__ == "__main__":
    assert cl.__version__ == "0.1.0"
    data = table()
    made = fits(data)
    made |= others(data, made)
    said = {}
    for name, thing in made.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=4))
        said[name] = {key: np.asarray(v).tolist() for key, v in readings(thing).items()}
    (FOLDER / "readings.json").write_text(json.dumps(said) + "\n")
