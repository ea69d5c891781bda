"""A fit taken from a batch is the fit of its own rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import censlik as cl

MODEL = "interval(lo, hi) ~ x * g"
OPTIONS = {"family": "poisson", "exposure": "people", "missing": "drop"}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 240
    columns = {"x": rng.normal(size=n), "g": rng.choice([*"abc"], n), "site": np.arange(n) % 12}
    table = pd.DataFrame(columns, [f"r{i}" for i in range(n)])
    table["people"], table["k"] = rng.integers(50, 500, n), rng.choice([*"pq"], n)
    counts = rng.poisson(0.02 * table.people * np.exp(0.3 * table.x + 0.3 * (table.site % 2)))
    table.loc["r3", "x"] = np.nan
    return table.assign(lo=np.where(counts < 5, 0, counts), hi=np.maximum(counts, 4))


@pytest.mark.parametrize("order", ["shuffled", "sorted", "with a level of its own"])
def test_it_answers_for_its_own_rows(table, order, tmp_path):
    if order == "sorted":
        table = table.sort_values("k")
    elif order != "shuffled":
        table = table.assign(g=table.g.mask((table.k == "p") & (table.site < 3), "d"))
    taken = cl.fit_many(MODEL, table, by="k", **OPTIONS)["q"]
    alone = cl.fit(MODEL, table[table.k == "q"], **OPTIONS)
    assert_allclose(taken.marginal_effects(), alone.marginal_effects(), rtol=1e-5)
    assert_allclose(*(f.rates("site").estimate for f in (taken, alone)), rtol=1e-5)
    assert taken.predict().index.equals(alone.predict().index)
    taken.save(tmp_path / "fit", rows=True)
    loaded = cl.load(tmp_path / "fit")
    assert_allclose(loaded.marginal_effects(), taken.marginal_effects())
    assert len(loaded._record.formula.data) == alone.nobs


def test_its_estimates_outlast_a_change_to_the_rows():
    rng, n = np.random.default_rng(0), 80_000
    X = np.c_[np.ones(n), rng.normal(size=n)]
    fits = cl.fit_many(rng.poisson(3, n), X, family="poisson", by=np.arange(n) % 4)
    X[5, 1] = 0
    assert_allclose(fits[1].conf_int(), fits.conf_int()[1])
    with pytest.raises(cl.DataError, match="has been changed"):
        fits[1].residuals()


def test_a_level_that_only_other_fits_have_is_not_predicted(table):
    table = table.dropna().assign(site=lambda t: t.site + 100 * (t.k == "q"))
    fits = cl.fit_many("interval(lo, hi) ~ x + (1 | site)", table, by="k", **OPTIONS)
    found = fits.predict(table)
    for key in fits:
        assert_allclose(found.loc[key, table.k == key], fits[key].predict())
        assert found.loc[key, table.k != key].isna().all()
    with pytest.raises(cl.DataError, match=r"No fit has the levels of rows 0, 1.*averaged"):
        fits.predict(table.assign(site=999))


def test_a_batch_of_arrays_predicts_for_given_groups(table):
    table = table.dropna()
    y, X = cl.Censored(table.lo, table.hi), table[["x"]].assign(one=1.0)
    fits = cl.fit_many(y, X, family="poisson", groups=table.site, by=table.k)
    found = fits.predict(X[:3], groups=[4, 1, 4])
    assert_allclose(found.loc["q"], fits["q"].predict(X[:3], groups=[4, 1, 4]))


def test_errors_name_what_can_be_asked_instead(table):
    fit = cl.fit("interval(lo, hi) ~ x + (1 | site)", table, **OPTIONS)
    with pytest.raises(cl.DataError, match=r"no column 'site'.*effects=.averaged"):
        fit.predict({"x": [0], "people": [1]})
    fits = cl.fit_many([0, 0, 3, 4], family="poisson", by=[*"aabb"])
    with pytest.raises(cl.FitError, match=r"separation.*contrast\(\)"):
        fits["a"]


@pytest.mark.parametrize("term", ["(1 | site)", "(1 + x || site) + (1 | g)", "walk(site)"])
@pytest.mark.parametrize("rows", [False, True])
def test_it_knows_no_level_of_the_other_fits(table, term, rows, tmp_path):
    table = table.dropna().assign(site=lambda t: 2 * t.site + (t.k == "q"))
    model, own = f"interval(lo, hi) ~ x + {term}", table[table.k == "q"]
    cl.fit_many(model, table, by="k", **OPTIONS)["q"].save(tmp_path / "fit", rows=rows)
    taken, alone = cl.load(tmp_path / "fit"), cl.fit(model, own, **OPTIONS)
    assert list(taken._record.terms[0].levels) == sorted(set(own.site))
    pd.testing.assert_frame_equal(taken.random_effects(), alone.random_effects(), atol=1e-3)
    assert_allclose(taken.predict(None if rows else own), alone.predict(), rtol=1e-3)


def test_writing_to_a_batchs_arrays_changes_no_later_result():
    fits = cl.fit_many([3, 5, 10, 14], family="poisson", by=[*"aabb"])
    before = fits.to_frame()
    fits.params /= np.log(2)
    fits.se /= np.log(2)
    pd.testing.assert_frame_equal(fits.to_frame(), before)
    assert_allclose(fits["a"].params, np.log(4))


def test_a_batch_says_when_its_reference_levels_differ(table):
    table = table[(table.g != "a") | (table.k == "q")]
    fits = cl.fit_many(MODEL, table, by="k", **OPTIONS)
    with pytest.warns(UserWarning, match=r"g\[T.c\] .* from different levels.*\(a, b\)"):
        fits.contrast("g[T.c]")
    assert fits.notes[-1].startswith("g[T.c], x:g[T.c] are measured from different levels")
    fits = cl.fit_many("interval(lo, hi) ~ C(g, Treatment('b'))", table, by="k", **OPTIONS)
    assert not any("different levels" in note for note in fits.notes)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fits.contrast("C(g, Treatment('b'))[T.c]").p_value.notna().all()


@pytest.mark.parametrize("terms", ["g", "C(site) + g", "C(site // 2)", "g + (1 | site)"])
def test_a_factors_level_that_only_other_fits_have_is_not_predicted(table, terms):
    table = table.dropna().assign(site=lambda t: t.site % 4 + 100 * (t.k == "q"))
    table = table.assign(g=table.g.mask((table.k == "p") & (table.g == "c"), "d"))
    fits = cl.fit_many(f"interval(lo, hi) ~ x + {terms}", table, by="k", **OPTIONS)
    found = fits.predict(table, exposure=table.people)
    for key in fits:
        own = table[table.k == key]
        known = table.g.isin(own.g) if terms == "g" else table.k == key
        assert_allclose(found.loc[key, known], fits[key].predict(table[known]))
        assert found.loc[key, ~known].isna().all()
    assert fits.predict(table[(table.g == "d")]).loc["q"].isna().all()
    assert fits.predict(table[:0]).shape == (2, 0)
    with pytest.raises(cl.DataError, match="No fit has the levels of row 0"):
        fits.predict(table[:1].assign(g="z", site=999))


@pytest.mark.parametrize("index", ["plain", "levels", "categories"])
def test_a_file_with_rows_has_no_label_of_an_unfitted_row(table, index, tmp_path):
    names = np.where(table.k == "q", "mine", "THEIRS").astype(object)
    table = table.assign(site=names + table.site.astype(str)).set_axis(names + table.index)
    if index == "levels":
        table = table.set_index(table.g.rename("level"), append=True)
    elif index == "categories":
        table.index = pd.CategoricalIndex(table.index)
    model = "interval(lo, hi) ~ x + (1 | site)"
    for fit in (
        cl.fit_many(model, table, by="k", **OPTIONS)["q"],
        cl.fit(model, table.assign(x=table.x.where(table.k == "q")), **OPTIONS),
        cl.fit(model, table[table.k == "q"], **OPTIONS),
    ):
        fit.save(path := tmp_path / "fit", rows=True)
        assert b"mine" in path.read_bytes()
        assert b"THEIRS" not in path.read_bytes() + pickle.dumps(fit)
        assert cl.load(path).residuals().to_dict() == pytest.approx(fit.residuals().to_dict())


@pytest.mark.parametrize("copies", [None, "people"])
def test_rows_of_no_sampling_weight_are_not_counted(table, copies):
    table = table.dropna().assign(w=lambda t: 2.5 * (t.g == "a"))
    options = {**OPTIONS, "sampling_weights": "w", "freq_weights": copies}
    model, own = "interval(lo, hi) ~ x", table[table.k == "q"]
    alone = cl.fit(model, own[own.w > 0], **options)
    for fit in (cl.fit(model, own, **options), cl.fit_many(model, table, by="k", **options)["q"]):
        assert (fit.nobs, fit.censoring) == (alone.nobs, alone.censoring)
        assert fit.summary().splitlines()[1] == alone.summary().splitlines()[1]


def test_a_pickle_takes_labels_for_all_the_rows_of_a_numbered_table(table):
    fit = cl.fit(MODEL, table.reset_index(drop=True), **OPTIONS)  # which drops a row
    by = table.k.to_numpy()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).rates(by), fit.rates(by))
