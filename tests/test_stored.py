"""What each release stored must open in every later one.

Run this file to add samples of the current format. Never rewrite those of a released one.
"""

import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose

import censlik as cl
from censlik.families import FAMILIES
from censlik.saved.state import VERSION

FOLDER = Path(__file__).parent / "stored"
WRITER = runpy.run_path(str(FOLDER / "write_0_1_0.py"))
SAID = json.loads((FOLDER / "0.1.0/readings.json").read_text())
FORMULAS = ("formula", "transforms", "contrasts", "recoded", "polars", "dask_formula")
FORMULAS += ("scale_formula", "dropped")
LOWER = np.array([1.0, 4, 1, 9, 6, 12, 3, 1, 15, 7, 12, 5])
UPPER = np.array([2.0, 4, 2, 9, 6, np.inf, 3, 2, 15, 7, np.inf, 5])
X = np.linspace(-1, 1, 12)
TABLE = pd.DataFrame({"lo": LOWER, "hi": UPPER, "x": X, "g": list("ab" * 6)})


def pickled_by_first_release(name):
    """These were written under pandas 3, whose own objects need it and pyarrow."""
    content = (FOLDER / f"0.1.0/{name}.pickle").read_bytes()
    if b"pandas" in content and pd.__version__ < "3":
        pytest.skip("written by pandas 3")
    for package in ("pyarrow", "dask", "tblib", "sklearn"):
        if package.encode() in content:
            host(package)
    return cl.load(FOLDER / f"0.1.0/{name}.pickle", allow_pickle=True)


@pytest.mark.parametrize("name", SAID)
def test_what_the_first_release_pickled_says_what_it_said(name):
    thing = pickled_by_first_release(name)
    slack = 1e-6 if name == "far_covariate" else 1e-12  # rounding at 1e9
    for again in (thing, pickle.loads(pickle.dumps(thing))):
        assert type(again) is type(thing)
        assert repr(again)
        if isinstance(again, cl.Fit):
            assert len(again.impute().mean) == len(SAID[name]["predict"])
        for key, value in WRITER["readings"](again).items():
            expected = np.array(SAID[name][key], float)
            assert_allclose(np.asarray(value, float), expected, rtol=1e-7, atol=slack, err_msg=key)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_migrated_formula_predicts_new_rows_and_can_be_saved(name, tmp_path):
    fit, table = pickled_by_first_release(name), WRITER["table"]()
    table = table.dropna() if name == "dropped" else table
    fit.save(tmp_path / "fit")
    for again in (fit, cl.load(tmp_path / "fit")):
        assert_allclose(again.predict(table[7:9]), SAID[name]["predict"][7:9], rtol=1e-9)
    assert b"r18" not in (tmp_path / "fit").read_bytes()


def test_a_migrated_fit_has_todays_intervals():
    table = WRITER["table"]()
    for name, options in (
        ("cluster", {"cluster": "site"}),
        ("freq_weights", {"freq_weights": "w"}),
    ):
        fresh = cl.fit("left(value, low) ~ x", table, family="normal", **options)
        assert_allclose(pickled_by_first_release(name).conf_int(), fresh.conf_int(), rtol=1e-6)


def test_the_other_results_of_the_first_release_work():
    load = pickled_by_first_release
    assert load("comparison")["drop"]["p_value"].between(0, 1).all()
    assert len(load("imputation").to_frame()) == 13
    assert load("profile").lower == pytest.approx(0.2567269)
    assert load("likelihood_ratio").df == 2
    assert load("estimate").estimate == pytest.approx(0.1179789574)
    assert "<table" in load("report")._repr_html_()
    assert load("priors")[3] == cl.priors.Gamma(2, 1)
    assert load("censored")[:1].upper.tolist() == [4]
    assert_allclose(load("likelihood").loglik(0.3, 0.1), load("derivatives").loglik, rtol=1e-12)
    assert load("fit_error").coefficients == ("Intercept",)
    assert load("estimator").predict([[0.0]]).shape == (1,)
    fits = load("many_groups")
    assert_allclose(fits.conf_int()[..., 1], fits.params + 1.959963984540054 * fits.se)
    assert_allclose(fits["b"].params, fits.params[1])
    assert len(fits.to_frame()) == 9
    assert "log_sigma" in fits["b"].summary()
    assert fits.contrast("x").shape[0] == 3
    assert load("posterior_quadrature_2d").predict(count=50) is not None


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


def test_the_first_releases_pickle_of_many_objects_gives_what_new_ones_do():
    stored = cl.load(FOLDER / "0.1.0.pickle", allow_pickle=True)
    for name, fresh in objects().items():
        for old, new in zip(readings(name, stored[name]), readings(name, fresh), strict=True):
            assert_allclose(old, new, rtol=1e-6, err_msg=str(name))


@pytest.mark.parametrize("name", ["censored", "many_responses"])
def test_plain_pickle_does_not_open_half_of_an_old_object(name):
    with pytest.raises(ValueError, match="allow_pickle=True"):
        pickle.loads((FOLDER / "0.1.0" / f"{name}.pickle").read_bytes())


def samples():
    table, tobit = WRITER["table"](), "left(value, low) ~ "
    rate = {"family": "poisson", "exposure": "population", "markers": {"Suppressed": (1, 4)}}
    graph = cl.read_graph({k: [k + 1] for k in range(9)})
    normal = {"family": "normal", "cluster": "site", "scale": "~ g"}
    prior = {"Intercept": cl.priors.Normal(0, 9), "x": cl.priors.StudentT(3, 0, 2)}
    return {
        "terms": cl.fit("deaths ~ bs(x, df=4) + scale(`Pct <18`) + C(g, Sum)", table, **rate),
        "clusters": cl.fit(tobit + "poly(x, 2)", table, **normal),
        "prior": cl.fit(tobit + "x", table, family="lognormal", prior=prior),
        "areas": cl.fit("deaths ~ x + spatial(site) + (x || g)", table, graph=graph, **rate),
        "many": cl.fit_many(tobit + "x", table, family="normal", by="g"),
        "many_mixed": cl.fit_many("deaths ~ x + (1 | site)", table, by="g", **rate),
    }


def answers(thing, rows):
    fit = thing["b"] if isinstance(thing, cl.ManyFits) else thing
    asked = [thing.params, thing.conf_int(), fit.predict(WRITER["table"]()[1:9:3], interval=True)]
    return [np.asarray(answer).tolist() for answer in asked + ([fit.predict()] if rows else [])]


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-*/*.censlik")), ids=lambda p: p.stem)
def test_a_saved_file_says_what_it_said(path):
    name, _, rows = path.stem.partition("-")
    said = json.loads(path.with_name("answers.json").read_text())[name]
    for now, then in zip(answers(cl.load(path), rows), said, strict=False):
        assert_allclose(now, then, rtol=1e-7)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-*/*.pickle")), ids=lambda p: p.stem)
def test_a_pickle_says_what_it_said(path):
    said = json.loads(path.with_name("answers.json").read_text())
    for name, thing in pickle.loads(path.read_bytes()).items():
        found = answers(thing, True) if name != "posterior" else thing.summarize()
        for now, then in zip(found, said[name], strict=True):
            assert_allclose(now, then, rtol=1e-7, err_msg=name)


if __name__ == "__main__":
    (folder := FOLDER / f"format-{VERSION}").mkdir(exist_ok=True)
    made = samples()
    for name, thing in made.items():
        thing.save(folder / f"{name}.censlik")
        thing.save(folder / f"{name}-rows.censlik", rows=True)
    said = {name: answers(thing, True) for name, thing in made.items()}
    made["posterior"] = objects()["posterior"]
    said["posterior"] = np.array(made["posterior"].summarize()).tolist()
    (folder / "results.pickle").write_bytes(pickle.dumps(made, protocol=4))
    (folder / "answers.json").write_text(json.dumps(said) + "\n")
