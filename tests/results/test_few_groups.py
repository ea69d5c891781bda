"""Intervals, tests and summaries of fits with random effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import censlik as cl


@pytest.fixture
def table():
    rng, g = np.random.default_rng(0), np.arange(8).repeat(6)
    table = pd.DataFrame({"g": g, "h": np.arange(48) % 6, "between": g % 2})
    table["within"] = table.h % 2
    return table.assign(y=rng.normal(size=8)[g] + rng.normal(size=48))


def test_a_balanced_split_plot_gives_about_the_analysis_of_variance(table):
    fit = cl.fit("y ~ between + within + (1 | g)", table, family="normal")
    means = table.groupby("g").mean()
    between = cl.fit("y ~ between", means, family="normal").contrast("between")
    within = cl.fit("y ~ within + C(g)", table, family="normal").contrast("within")
    found = fit.contrast(["between", "within"])
    assert_allclose(
        found.upper - found.lower,
        [*(between.upper - between.lower), *(within.upper - within.lower)],
        0.01,
    )
    assert fit.test("between").df_denominator == pytest.approx(6, rel=0.02)
    assert fit.aic == pytest.approx(2 * 5 - 2 * fit.loglik)
    assert fit.bic == pytest.approx(5 * np.log(48) - 2 * fit.loglik)


def test_the_summary_has_the_components(table):
    fit = cl.fit("y ~ between + (1 | g)", table, family="normal")
    line = next(line for line in fit.summary().splitlines() if line.startswith("sd(g)"))
    assert_allclose([*map(float, line.split()[1:])], fit.variance_components().iloc[0], 1e-4)
    assert "Random effects: g (8 levels)" in fit.summary()
    flat = cl.fit("y ~ (1 | g)", table.assign(y=table.h), family="normal")
    assert "sd(g) is 0" in flat.summary()
    assert flat.variance_components().lower.iloc[0] == 0 < flat.variance_components().upper.iloc[0]


def test_a_variance_of_zero_is_a_boundary(table):
    def fit(terms, data=table):
        return cl.fit(f"y ~ {terms}", data, family="normal")

    for terms, df, weights in (
        ("(1 | g)", 1, [1 / 2]),
        ("within + (1 | g)", 2, [1 / 2, 1 / 2]),
        ("(1 | g) + (1 | h)", 2, [1 / 2, 1 / 4]),
    ):
        found = fit("1").lr_test(fit(terms))
        tails = stats.chi2.sf(found.statistic, np.arange(df) + 1)
        assert found[1:] == (df, pytest.approx(tails @ weights))
    flat = table.assign(y=table.h)
    assert fit("1", flat).lr_test(fit("(1 | g)", flat)) == (0, 1, 1)
    for small in (fit("(1 | h)"), fit("(1 | g)", table.assign(g=table.h))):
        with pytest.raises(ValueError, match="not nested"):
            small.lr_test(fit("within + (1 | g)"))


def test_profiles_are_refused_by_name(table):
    fit = cl.fit("y ~ (1 | g)", table, family="normal")
    for ask in (fit.profile, lambda: fit.conf_int(method="profile")):
        with pytest.raises(ValueError, match=r"profile.*random effects"):
            ask()


def test_a_batch_says_what_each_fit_says(table):
    Y = table.y.to_numpy() + np.random.default_rng(1).normal(size=(3, 48))
    fits = cl.fit_many(cl.Censored.below(Y, -1), "~ between + (1 | g)", data=table, family="normal")
    assert_allclose(fits.contrast("between").iloc[2:, :5], fits[2].contrast("between"))
    for effects in ("fitted", "zero", "averaged"):
        options = {"kind": "recorded_mean", "effects": effects}
        assert_allclose(fits.predict(table, **options).loc[2], fits[2].predict(table, **options))
    assert_allclose(fits.predict().loc[1], fits[1].predict())


def test_coverage_with_eight_groups(table):
    rng, X = np.random.default_rng(2), table[["between", "within"]].assign(one=1)
    Y = 0.7 * rng.normal(size=(1000, 8))[:, table.g] + rng.normal(size=(1000, 48))
    fits = cl.fit_many(cl.Censored.below(Y, -0.5), X, family="normal", groups=table.g)
    ends = fits.conf_int()
    assert_allclose(((ends[..., 0] < 0) & (ends[..., 1] > 0)).mean(axis=0), 0.955, atol=0.025)
    sd = pd.concat(fits[key].variance_components() for key in range(300))
    assert 0.93 < ((sd.lower < 0.7) & (sd.upper > 0.7)).mean() < 0.99


def test_a_wholly_censored_condition_is_still_tested(table):
    table = table.assign(c=np.array(list("abc"))[table.h % 3])
    Y = cl.Censored.below(table.y.where(table.c != "a").to_numpy()[None], -4)
    fits = cl.fit_many(Y, "~ c + (1 | g)", data=table, family="normal")
    alone = cl.fit("y ~ c + (1 | g)", table[table.c != "a"], family="normal")
    assert_allclose(fits.contrast("c[T.c] - c[T.b]").iloc[:, :5], alone.contrast("c[T.c]"), 1e-3)
    found = fits.contrast("c[T.b]").iloc[0]
    assert found.estimate == np.inf and found.p_value < 0.01 and fits.test("c").p_value[0] < 0.01
    assert fits.contrast(f"c[T.b] = {found.lower}").p_value[0] == pytest.approx(0.05, rel=0.02)


def test_one_detected_condition_is_tested_though_each_group_has_one_row_left():
    samples = pd.DataFrame({"c": list("aaabbbccc"), "g": list("pqr" * 3)})
    Y = cl.Censored.below(np.array([[np.nan] * 6 + [5.0, 5.5, 6.2]]), 0)
    mixed, pooled = (
        cl.fit_many(Y, terms, data=samples, family="normal") for terms in ("~ c + (1 | g)", "~ c")
    )
    assert_allclose(mixed.test("c"), pooled.test("c"), 1e-3)
    found = mixed.contrast("c[T.c]").iloc[0]
    assert found.estimate == np.inf and 0 < found.lower < 5.5


def test_a_variance_of_zero_leaves_few_degrees_of_freedom(table):
    fit = cl.fit("y ~ between + within + (1 | g)", table.assign(y=table.h), family="normal")
    assert fit.status == "zero_variance"
    counts = cl.fit("h ~ within + (1 | g)", table, family="poisson")
    assert "to over 48 degrees" in counts.summary()
    assert fit.test("between").df_denominator < 8 and fit.test("within").df_denominator > 40


def test_coverage_when_most_of_eight_groups_are_hidden():
    rng, g = np.random.default_rng(3), np.arange(8).repeat(8)
    X, truth = np.column_stack([np.ones(64), np.linspace(-1.5, 1.5, 8)[g]]), [2, 0.4]
    y = rng.poisson(np.exp(X @ truth + 0.2 * rng.normal(size=(1000, 8))[:, g]))
    y = cl.Censored.left(np.maximum(y, 12), y <= 12)
    fits = cl.fit_many(y, X, family="poisson", groups=g)
    lower, upper = fits.conf_int()[fits.ok].transpose(2, 0, 1)
    assert_allclose(((lower < truth) & (truth < upper)).mean(axis=0), 0.955, atol=0.025)


def test_each_bound_of_an_infinite_contrast_is_where_its_test_rejects():
    rng, samples = (
        np.random.default_rng(4),
        pd.DataFrame({"c": list("aaabbbccc"), "g": list("pqr" * 3)}),
    )
    y = rng.normal(size=(12, 9)) * 0.3 + np.tile(rng.normal(size=(12, 3)), 3) + 3
    Y = cl.Censored.below(np.where(samples.c == "a", np.nan, y), 0)
    fits = cl.fit_many(Y, "~ c + (1 | g)", data=samples, family="normal")
    for key, lower in enumerate(fits.contrast("c[T.b]").lower):
        one = cl.fit_many(Y[key : key + 1], "~ c + (1 | g)", data=samples, family="normal")
        assert one.contrast(f"c[T.b] = {lower}").p_value.iloc[0] == pytest.approx(0.05, abs=2e-3)
