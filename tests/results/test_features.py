"""A batch's labels, contrasts, tests and predictions, with wholly censored groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import censlik as cl
from censlik.fitting import batch

SAMPLES = pd.DataFrame({"g": np.repeat(list("abcd"), 3)}, [f"s{i}" for i in range(12)])


def fitted(values, limit, family="normal", **options):
    wide = pd.DataFrame(values, [f"f{i}" for i in range(len(values))], SAMPLES.index)
    return cl.fit_many(
        cl.Censored.below(wide, limit), "~ g", data=SAMPLES, family=family, **options
    )


@pytest.fixture
def values(monkeypatch):
    monkeypatch.setattr(batch, "_CHUNK_ROWS", 100)
    values = np.random.default_rng(0).normal(20, 2, (30, 12))
    values[0, :3] = values[1, 3:6] = values[2, :6] = values[3] = values[4, 0] = np.nan
    return values


@pytest.mark.filterwarnings("ignore:.*no maximum and no p-value")
@pytest.mark.parametrize("options", [{}, {"cov": "robust"}, {"cluster": np.arange(12) // 2}])
def test_a_batch_says_what_each_fit_says(values, options):
    fits = fitted(values, 10, "lognormal", **options)
    contrasts, tests = fits.contrast(["g[T.b] - g[T.c]", "g[T.d]"]), fits.test("g")
    ratios, means = fits.ratios().set_index(["key", "term"]), fits.predict(SAMPLES[::3])
    for i, key in ((4, "f4"), (29, "f29")):
        fit = fits[key]
        assert_allclose(fit.pvalues, fits.pvalues[i])
        assert_allclose(fit.conf_int(), fits.conf_int()[i])
        assert_allclose(
            fit.contrast(contrasts.loc[key].index.tolist()), contrasts.loc[key].iloc[:, :5]
        )
        assert fit.test("g").p_value == pytest.approx(tests.p_value[key])
        assert_allclose(fit.ratios(), ratios.loc[key, fit.ratios().columns])
        assert_allclose(fit.predict(SAMPLES[::3]), means.loc[key])
        assert_allclose(fit.predict(kind="median"), fits.predict(kind="median").loc[key])
    assert list(means.columns) == ["s0", "s3", "s6", "s9"] and list(fits) == list(tests.index)
    known = tests.dropna()
    assert_allclose(known.q_value, stats.false_discovery_control(known.p_value))
    with pytest.raises(cl.FitError, match="no maximum"):
        fits["f0"]
    with pytest.raises(KeyError, match="'f0', 'f1'"):
        fits[0]


def test_the_other_groups_give_their_contrasts(values):
    found = fitted(values, 10).contrast("g[T.c] - g[T.d]")
    for i, kept in ((0, SAMPLES.g != "a"), (1, SAMPLES.g != "b"), (2, SAMPLES.g > "b")):
        alone = cl.fit("y ~ 0 + g", SAMPLES.assign(y=values[i])[kept], family="normal")
        assert_allclose(found.iloc[i, :5], alone.contrast("g[c] - g[d]").iloc[0], 1e-4)
    assert found.iloc[3].isna().all()


@pytest.mark.parametrize("options", [{"cov": "robust"}, {"cluster": "unit"}])
def test_robust_fits_give_what_they_can_and_say_why_not_the_rest(values, options):
    samples = SAMPLES.assign(unit=np.arange(12) % 3)
    Y = cl.Censored.below(values[:1], 10)
    fits = cl.fit_many(Y, "~ g", data=samples, family="normal", **options)
    alone = cl.fit("y ~ g", samples.assign(y=values[0])[3:], family="normal", **options)
    found = fits.contrast("g[T.c] - g[T.b]").iloc[0, :5]
    assert_allclose(found, alone.contrast("g[T.c]").iloc[0], 1e-4)
    with pytest.warns(UserWarning, match="no residuals for a robust error"):
        infinite = fits.contrast("g[T.b]").iloc[0]
    assert infinite.estimate == np.inf and infinite[1:].isna().all()


def test_a_prior_is_kept_at_the_supremum(values):
    options = {"prior": {"log_sigma": cl.priors.Normal(-1, 0.3)}}
    fits = fitted(values, 10, **options)
    alone = cl.fit("y ~ g", SAMPLES.assign(y=values[0])[3:], family="normal", **options)
    found = fits.contrast("g[T.c] - g[T.b]").iloc[0, :5]
    assert_allclose(found, alone.contrast("g[T.c]").iloc[0], 1e-4)
    assert fits.test("g").p_value["f0"] < 0.001


def test_more_contrasts_than_any_fits_clusters_allow(values):
    with pytest.raises(ValueError, match="only 2 degrees"):
        fitted(values, 10, cluster=np.arange(12) % 3).test("g")


def test_an_infinite_contrast_has_a_sign_and_a_bound_where_its_test_rejects(values):
    fits = fitted(values, 10)
    up, down, unknown = (row for _, row in fits.contrast("g[T.b]").iloc[:3].iterrows())
    assert up.estimate == up.upper == np.inf and 0 < up.lower < 10 and up.q_value < 0.01
    assert down.estimate == down.lower == -np.inf and down.upper < 0
    assert np.isnan([unknown.estimate, unknown.p_value, up.se]).all()
    assert fits.contrast(f"g[T.b] = {up.lower}").p_value["f0"] == pytest.approx(0.05, rel=0.01)
    assert fits.test("g[T.b]").p_value["f0"] == pytest.approx(up.p_value)
    assert (fits.test("g").p_value[:3] < 0.001).all()


def test_a_hidden_group_of_counts_is_tested_at_the_supremum():
    y = cl.Censored.left([[4, 4, 9, 12]], [[1, 1, 0, 0]])
    fits = cl.fit_many(y, [[1, 0], [1, 0], [1, 1], [1, 1]], family="poisson")
    deviance = 2 * (
        cl.fit([9, 12], family="poisson").loglik - cl.fit(y[0], family="poisson").loglik
    )
    assert fits.test("x1").p_value[0] == pytest.approx(stats.chi2.sf(deviance, 1), rel=1e-4)


@pytest.mark.parametrize("limit", [-0.524, 0.25])
def test_null_features_are_seldom_rejected(limit):
    fits = fitted(np.random.default_rng(1).normal(size=(4000, 12)), limit)
    for p_values in (fits.test("g").p_value, fits.contrast("g[T.b]").p_value):
        assert (p_values < 0.05).mean() < 0.06 and p_values.notna().mean() > 0.9


def test_groups_with_levels_of_their_own():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(
        {"by": np.repeat(list("pqr"), 8), "g": list("ab" * 4 + "ac" * 4 + "ab" * 4)}
    )
    table["y"] = rng.normal(size=24)
    fits = cl.fit_many("y ~ g", table, by="by", family="normal")
    alone = cl.fit("y ~ g", table[8:16], family="normal")
    assert_allclose(fits["q"].to_frame(), alone.to_frame())
    assert_allclose(fits.cov[1][np.ix_([0, 2, 3], [0, 2, 3])], alone.cov, atol=1e-12)
    assert fits.contrast("g[T.b]").p_value.isna().tolist() == [False, True, False]
    assert fits.test("g").p_value["q"] == pytest.approx(alone.pvalues.iloc[1])
    by_weights = fits.test(1.0 * (np.array(fits.names) == "g[T.c]"))
    assert_allclose(by_weights.p_value, [np.nan, alone.pvalues.iloc[1], np.nan])
    assert fits.to_frame().key.tolist() == list("pppqqqrrr")
    with pytest.raises(ValueError, match="rows or options of their own"):
        fits.predict()
