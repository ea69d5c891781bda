"""Default intervals and tests: exact for least squares, and honest elsewhere."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import censlik as cl
from censlik.fitting.inference import critical_value


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(list("abcd"), 6), "x": rng.normal(size=24)})
    return table.assign(y=table.x + rng.normal(size=24), site=np.arange(24) % 5)


def design(table):
    return np.column_stack([np.ones(len(table)), pd.get_dummies(table.g).iloc[:, 1:], table.x])


def least_squares(X, y):
    b, (rss,), *_ = np.linalg.lstsq(X, y, rcond=None)
    df = len(y) - len(b)
    return b, rss / df * np.linalg.inv(X.T @ X), df, rss


@pytest.mark.parametrize("far", [0, 1e6])
def test_uncensored_normal_data_give_least_squares(table, far):
    b, cov, df, _ = least_squares(design(table), table.y)
    fit, se = (
        cl.fit("y ~ g + x", table.assign(x=table.x + far), family="normal"),
        np.sqrt(cov.diagonal()),
    )
    ends = np.transpose(stats.t.interval(0.9, df, b, se))
    assert_allclose(fit.conf_int(0.9)[1:5], ends[1:], 1e-6)
    assert_allclose(fit.pvalues[1:5], 2 * stats.t.sf(abs(b / se), df)[1:], 1e-6)
    assert_allclose(fit.to_frame().iloc[:, -1], fit.pvalues)
    F = b[1:4] @ np.linalg.solve(cov[1:4, 1:4], b[1:4]) / 3
    pairs = ["g[T.b]", "g[T.c]", "g[T.c] - g[T.b]", "g[T.d] = g[T.c]"]
    for found in (fit.test("g"), fit.test(pairs)):
        assert_allclose(found, [F, 3, stats.f.sf(F, 3, df), df], 1e-6)
    weights = np.array([1, 1, -0.5, 0, 0])
    found = fit.contrast(f"Intercept + g[T.b] - g[T.c] / 2 + {far:.0f} * x = 1").iloc[0]
    wanted = stats.t.interval(0.95, df, weights @ b - 1, np.sqrt(weights @ cov @ weights))
    assert_allclose([found.lower, found.upper], wanted, 1e-6)
    assert f"t on {df} degrees of freedom" in fit.summary()


def test_repeated_rows_are_frequency_weights(table):
    table = table.assign(w=np.arange(24) % 3, c=table.y < 0, y=table.y.clip(0))
    for options in ({}, {"cov": "robust"}, {"cluster": "site"}, {"scale": "~ x"}):
        options["family"] = "normal"
        weighted = cl.fit("left(y, c) ~ x", table, freq_weights="w", **options)
        repeated = cl.fit("left(y, c) ~ x", table.loc[table.index.repeat(table.w)], **options)
        assert_allclose(weighted.to_frame(), repeated.to_frame(), 1e-5)


def test_a_scale_for_each_group_gives_about_welchs_test():
    rng = np.random.default_rng(1)
    a, b = rng.normal(0, 3, 4), rng.normal(0, 1, 30)
    table = pd.DataFrame({"y": np.r_[a, b], "g": ["a"] * 4 + ["b"] * 30})
    fit = cl.fit("y ~ g", table, family="normal", scale="~ g")
    welch = stats.ttest_ind(b, a, equal_var=False)
    assert_allclose(fit.conf_int().loc["g[T.b]"], welch.confidence_interval(), 0.02)
    assert_allclose(fit.conf_int().iloc[0], stats.ttest_1samp(a, 0).confidence_interval(), 1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("clustered", [False, True])
def test_robust_intervals_are_the_jackknifes(table, form, clustered):
    X, y = design(table), table.y.to_numpy()
    units = table.site.to_numpy() if clustered else np.arange(24)
    fit = cl.fit(y, form(X), family="normal", cov="robust", cluster=units if clustered else None)
    left_out = np.array([least_squares(X[units != u], y[units != u])[0] for u in set(units)])
    se = np.sqrt(((left_out - fit.params[:5]) ** 2).sum(axis=0))
    wanted = stats.t.interval(0.95, 4 if clustered else 19, fit.params[:5], se)
    assert_allclose(fit.conf_int()[:5].T, wanted, 1e-5)
    assert_allclose(np.transpose(fit.delta(lambda b: b)[2:]), fit.conf_int(), 1e-7)
    assert_allclose(fit.contrast(np.eye(6)), fit.to_frame())


def test_what_one_cluster_determines_has_no_error(table):
    fit = cl.fit("y ~ g + x", table, family="normal", cluster="g")
    assert list(fit.se.dropna().index) == ["x", "log_sigma"]
    assert fit.to_frame().iloc[:4, 1:].isna().all(axis=None)
    assert np.isnan(fit.delta(lambda b: b[1] - b[2]).se)
    assert fit.predict(level=0.9).se.isna().all()
    assert np.isnan(fit.conf_int(method="profile").iloc[:4]).all(axis=None)
    assert "No error can be estimated for Intercept, g[T.b]" in fit.summary()
    with pytest.raises(ValueError, match="single cluster"):
        fit.test("g")
    counts = table.assign(y=np.arange(24))
    assert cl.fit("y ~ g", counts, family="poisson", cluster="g").se.isna().all()
    spread = cl.fit("y ~ x", table, family="normal", scale="~ g", cluster="g")
    assert list(spread.se.dropna().index) == ["Intercept", "x"]
    assert cl.fit("y ~ g + x", table, family="normal", cluster=table.site % 2).se.isna().all()


@pytest.mark.parametrize("how", ["cluster", "cov"])
def test_none_of_many_lone_levels_is_missed(how):
    rng, level = np.random.default_rng(0), np.arange(250).repeat(20 if how == "cluster" else 1)
    level = np.append(level, [250] * 30)
    X = sparse.csr_array(np.column_stack([np.eye(251)[level], rng.normal(size=len(level))]))
    options = {"cluster": level} if how == "cluster" else {"cov": "robust"}
    fit = cl.fit(1 + rng.poisson(5, len(level)), X, family="poisson", **options)
    assert np.isnan(fit.pvalues[:250]).all() and np.isfinite(fit.pvalues[-1])


def test_a_contrast_of_other_groups_survives_a_reference_in_one_cluster(table):
    fit = cl.fit("y ~ g", table, family="normal", cluster=table.site.where(table.g != "a", 9))
    assert fit.se.iloc[:4].isna().all()
    assert fit.contrast("g[T.b] - g[T.c]").notna().all(axis=None)


def test_more_contrasts_than_the_clusters_allow(table):
    with pytest.raises(ValueError, match="only 2 degrees"):
        cl.fit("y ~ g", table, family="normal", cluster=table.site % 3).test("g")


def test_a_survey_matches_r(shared):
    table = pd.read_csv(shared / "tables/nhanes_2017_metals.csv").dropna(subset="LBXTHG")
    table = table.assign(hidden=table.LBXTHG < 0.28, y=table.LBXTHG.clip(0.28))
    survey = {"sampling_weights": "WTMEC2YR", "strata": "SDMVSTRA", "cluster": "SDMVPSU"}
    terms = "RIDAGEYR + C(RIAGENDR) + C(RIDRETH3)"
    fit = cl.fit(f"left(y, hidden) ~ {terms}", table, family="lognormal", **survey)
    se = [88095, 1350, 37731, 74908, 89688, 92538, 149688, 118781, 19338]
    assert_allclose(fit.se, np.divide(se, 1e6), atol=6e-7)
    assert_allclose(fit.conf_int().T, stats.t.interval(0.95, 15, fit.params, fit.se))


def test_strata_give_the_textbook_variance_of_a_mean(table):
    fit = cl.fit("y ~ 1", table, family="normal", strata="g")
    assert fit.se.iloc[0] == pytest.approx(np.sqrt(table.groupby("g").y.var().sum() / 6) / 4)
    assert "t on 20 degrees" in fit.summary()
    with pytest.raises(ValueError, match="strat"):
        cl.fit("y ~ 1", table, family="normal", strata="g", cluster=table.site * (table.g > "a"))


def test_a_subpopulation_keeps_the_surveys_units(table):
    table = table.assign(unit=np.arange(24) % 2, w=1.0 * ((table.g > "a") | (table.index % 2 > 0)))
    fit = cl.fit("y ~ 1", table, family="normal", strata="g", cluster="unit", sampling_weights="w")
    totals = (table.w * (table.y - fit.params.iloc[0])).groupby([table.g, table.unit]).sum()
    assert fit.se.iloc[0] == pytest.approx(np.sqrt(2 * totals.groupby("g").var().sum()) / 21)


def test_contrasts_take_any_names_and_refuse_others(table):
    ages = dict(zip("abcd", ["- all", "< 1 year", "5-14 years", "5-14 years, est."], strict=True))
    fit = cl.fit("y ~ g + x + I(x ** 2)", table.assign(g=table.g.map(ages)), family="normal")
    b = fit.params
    found = fit.contrast({"A": "g[T.< 1 year]-2*g[T.5-14 years]", "B": "`I(x ** 2)` - x"})
    wanted = {"A": b["g[T.< 1 year]"] - 2 * b["g[T.5-14 years]"], "B": b["I(x ** 2)"] - b["x"]}
    assert found.estimate.to_dict() == pytest.approx(wanted)
    assert fit.contrast(pd.Series({"x": 1.0})).estimate[0] == b["x"]
    for bad in ("g[T.- all]", "x * x", "x - x", "", "x, Intercept", "x / 0", [], [1, 0], "3"):
        with pytest.raises(ValueError, match=r"contrast|coefficients"):
            fit.contrast(bad)
    assert fit.test(["g", "x", "x - g[T.< 1 year]"]).df == 4
    with pytest.raises(ValueError, match="contradict"):
        fit.test(["x = 0", "x = 1"])
    with pytest.raises(ValueError, match="The terms are"):
        fit.test("h")


def test_contrasts_take_any_arithmetic(table):
    fit = cl.fit("y ~ x + `2`", table.assign(**{"2": table.site}), family="normal")
    _, x, two, _ = fit.params
    wanted = {"x = -1": x + 1, "x == 2": x - 2, "1e-3 * x": x / 1000, "x * -2 - -`2`": two - 2 * x}
    assert fit.contrast(pd.Index(wanted)).estimate.to_dict() == pytest.approx(wanted)


def test_intervals_respect_a_prior(table):
    tight = cl.priors.Normal(0, 0.01)
    for cov in ("observed", "robust"):
        prior = {"x": tight, "log_sigma": tight}
        fit = cl.fit("y ~ g + x", table, family="normal", prior=prior, cov=cov)
        assert_allclose(fit.conf_int()[4:], [[-0.02, 0.02]] * 2, atol=0.006)


@pytest.mark.parametrize("clusters", [None, np.arange(80) // 8])
def test_coverage_of_sigma_by_the_sandwich(clusters):
    rng = np.random.default_rng(4)
    y = rng.normal(size=(4000, 80 if clusters is not None else 30))
    if clusters is not None:
        y = 0.5 * rng.normal(size=(4000, 10))[:, clusters] + np.sqrt(0.75) * y
    fits = cl.fit_many(cl.Censored.below(y, 0), family="normal", cov="robust", cluster=clusters)
    lower, upper = fits.conf_int()[:, -1].T
    assert 0.93 < ((lower < 0) & (upper > 0)).mean() < 0.985


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
def test_critical_values_in_bulk(level):
    df = np.append(np.geomspace(1, 1e9, 3000), [np.inf, np.nan])
    assert_allclose(critical_value(level, df), stats.t.isf((1 - level) / 2, df), 1e-7)


def test_statsmodels_alpha_is_refused(table):
    fit = cl.fit("y ~ x", table, family="normal")
    for ask in (fit.conf_int, fit.to_frame, fit.summary, lambda a: fit.contrast("x", a)):
        with pytest.raises(ValueError, match=r"level=0\.95"):
            ask(0.05)


def test_the_summary_names_overdispersion_truncation_and_absent_rows():
    rng = np.random.default_rng(2)
    plain, wild = rng.poisson(10, 500), rng.poisson(rng.gamma(2, 5, 500))

    def summary(y, family="poisson", **options):
        return cl.fit(
            cl.Censored.left(np.maximum(y, 8), y <= 8), family=family, **options
        ).summary()

    assert 'family="negative_binomial"' in summary(wild)
    assert 'Use cov="robust"' in summary(wild, "binomial", trials=99)
    for text in (summary(plain), summary(wild, cov="robust"), summary(wild, "negative_binomial")):
        assert "overdispersed" not in text and "No count" not in text and "trunc" not in text
    assert "truncation=(9, np.inf)" in summary(plain[plain > 8])
    truncated = summary(plain[plain > 8], truncation=(9, np.inf))
    assert "only values of at least 9" in truncated and "No count" not in truncated


@pytest.mark.parametrize("family", ["normal", "poisson", "negative_binomial", "binomial"])
@pytest.mark.parametrize(("rows", "hidden", "clusters"), [(12, 0.5, 0), (30, 0.8, 0), (60, 0.3, 6)])
def test_coverage(family, rows, hidden, clusters):
    rng, shape = np.random.default_rng(3), (1500, rows)
    unit = np.arange(rows) % (clusters or rows)
    X, truth = (
        np.column_stack([np.ones(rows), np.linspace(-1.5, 1.5, unit.max() + 1)[unit]]),
        [1.5, 0.4],
    )
    scores = (rng.normal(size=shape)[:, unit] + 2 * rng.normal(size=shape)) / np.sqrt(5)
    mean, options = np.exp(X @ truth), {"trials": 40} if family == "binomial" else {}
    laws = {
        "poisson": stats.poisson(mean[:, None]),
        "negative_binomial": stats.nbinom(2, 2 / (2 + mean[:, None])),
        "binomial": stats.binom(40, (mean / (1 + mean))[:, None]),
    }
    y = X @ truth + scores
    if family in laws:
        y = (stats.norm.cdf(scores)[..., None] > laws[family].cdf(np.arange(60))).sum(axis=-1)
    limit = np.quantile(y, hidden, method="lower")
    y = cl.Censored.left(np.maximum(y, limit), y <= limit)
    fits = cl.fit_many(y, X, family=family, cluster=unit if clusters else None, **options)
    lower, upper = fits.conf_int()[fits.ok, :2].transpose(2, 0, 1)
    coverage = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    most = 0.985 + 0.006 if rows >= 30 else 1  # with two errors of simulation
    assert ((coverage > 0.93) & (coverage <= most)).all()


@pytest.mark.parametrize("family", ["normal", "negative_binomial"])
def test_coverage_when_a_few_of_many_clusters_hold_the_exact_rows(family):
    rng, unit = np.random.default_rng(5), np.arange(20).repeat(8)
    X = np.column_stack([np.ones(160), stats.norm.ppf((unit + 0.5) / 20)])
    scores = 0.5 * rng.normal(size=(2000, 20))[:, unit] + 0.75**0.5 * rng.normal(size=(2000, 160))
    truth = np.array([2, 0.4, np.log(0.5)])
    y = X @ truth[:2] + 0.5 * scores
    if family == "negative_binomial":
        steps = stats.nbinom.cdf(np.arange(200), 2, 2 / (2 + np.exp(X @ truth[:2]))[:, None])
        y = np.transpose([*map(np.searchsorted, steps, stats.norm.cdf(scores).T)])
    limit = np.quantile(y, 0.8, method="lower")
    y = cl.Censored.left(np.maximum(y, limit), y <= limit)
    fits = cl.fit_many(y, X, family=family, cluster=unit)
    for weights in (*np.eye(3), np.array([1, 1, 0.5])):
        found = fits.contrast(weights).dropna()
        assert (
            0.93
            < (found.lower.lt(weights @ truth) & found.upper.gt(weights @ truth)).mean()
            < 0.985
        )


def test_a_cluster_counts_for_its_share_of_the_rows_with_two_ends():
    y, unit = np.random.default_rng(6).normal(size=80), np.arange(80) // 4
    for holding, df in ((20, "19"), (10, "9.5"), (3, "3")):
        seen = cl.Censored(np.where(unit < holding, y, -np.inf), y)
        assert f"t on {df} degrees" in cl.fit(seen, family="normal", cluster=unit).summary()


def test_an_outlier_leaves_a_robust_sigma_a_sane_interval():
    y = np.append(np.random.default_rng(7).normal(size=999), 30)
    lower, upper = cl.fit(y, family="normal", cov="robust").conf_int()[1]
    assert -1 < lower < 0 and upper < 2


def test_coverage_of_a_scale_model_under_heavy_censoring():
    X, truth = np.column_stack([np.ones(100), np.linspace(0, 1, 100)]), np.array([0, 0.4, 0, 0.5])
    y = X @ truth[:2] + np.exp(X @ truth[2:]) * np.random.default_rng(8).normal(size=(1500, 100))
    fits = cl.fit_many(cl.Censored.below(y, np.quantile(y, 0.8)), X, scale=X, family="normal")
    lower, upper = fits.conf_int()[fits.ok].transpose(2, 0, 1)
    assert_allclose(((lower < truth) & (truth < upper)).mean(axis=0), 0.9575, atol=0.0275)


def test_delta_follows_a_function_that_bends(table):
    fit = cl.fit("left(y, y < 0) ~ x + site", table.assign(y=table.y.clip(-1e-9)), family="normal")
    ends = fit.conf_int().to_numpy()
    assert_allclose(
        np.transpose(fit.delta(lambda b: np.exp(-3 * b))[2:]), np.exp(-3 * ends[:, ::-1]), 1e-6
    )
    assert ends[2, 0] < 0 < ends[2, 1]
    square = fit.delta(lambda b: b["site"] ** 2)
    assert 0 <= square.lower <= square.estimate and square.upper == pytest.approx(max(ends[2] ** 2))
    logarithm = fit.delta(
        lambda b: math.log(abs(fit.params["site"]) + b["site"] - fit.params["site"])
    )
    assert logarithm.lower <= logarithm.estimate - 2 * logarithm.se
    many = fit.delta(lambda b: np.full(1000, b["x"]))
    assert_allclose([many.lower[-1], many.upper[-1]], ends[1], 1e-6)
