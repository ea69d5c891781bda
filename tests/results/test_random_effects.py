"""Predictions, effects, residuals and imputation with random effects, against plain integration."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from result_cases import twin
from scipy import stats

import censlik as cl

GROUPS, VISITS = 24, 5
SCORES = np.linspace(-9, 11, 4001)
PRIOR = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()
MODELS = ["normal", "lognormal", "poisson", "negative_binomial", "logit"]


class Panel:
    """Censored at or below 3, which hides some groups wholly."""

    def __init__(self, model, terms="x + (1 | g)"):
        rng, n = np.random.default_rng(1), GROUPS * VISITS
        g, x = np.arange(n) // VISITS, rng.normal(size=n)
        first, log_scale = {"normal": (4, 0), "logit": (-0.5, 0)}.get(model, (1.5, -1))
        effects = rng.normal(size=(2, GROUPS))[:, g]
        eta = first + 0.4 * x + 1.2 * effects[0] + 0.5 * effects[1] * x * ("x |" in terms)
        self.model, self.size = model, np.array(12.0 if model == "logit" else 1.0)
        y = twin(model, eta, log_scale, self.size).rvs(random_state=rng)
        columns = {
            "y": np.maximum(y, 3),
            "low": y <= 3,
            "x": x,
            "g": g,
            "h": rng.choice([*"abc"], n),
        }
        self.table = pd.DataFrame(columns, np.arange(n) + 100)
        self.options = (
            {"family": "binomial", "trials": 12} if model == "logit" else {"family": model}
        )
        self.fit = cl.fit(f"left(y, low) ~ {terms}", self.table, **self.options)

    def law(self, x, scores=SCORES):
        """At each score of the group's effect."""
        b, sd = self.fit.params, self.fit.variance_components().estimate.iloc[0]
        return twin(self.model, b["Intercept"] + b["x"] * x + sd * scores, b.iloc[-1], self.size)

    def posterior(self, group):
        weights = PRIOR.copy()
        for row in self.table[self.table.g == group].itertuples():
            law = self.law(row.x)
            weights *= (law.cdf if row.low else law.pmf if self.fit.family.counts else law.pdf)(
                row.y
            )
        return weights / weights.sum()


@pytest.fixture(scope="module", params=MODELS)
def panel(request):
    return Panel(request.param)


@pytest.fixture(scope="module")
def sloped():
    return Panel("poisson", "x + h + (1 + x | g)")


def test_fitted_effects_are_the_groups_conditional_means(panel):
    fit, table = panel.fit, panel.table
    effects, sd = fit.random_effects().loc["g"], fit.variance_components().estimate["sd(g)"]
    wanted = [sd * panel.posterior(group) @ SCORES for group in range(GROUPS)]
    assert_allclose(effects.estimate, wanted, atol=1e-4)
    fitted, zero = (fit.predict(kind="linear", effects=e) for e in ("fitted", "zero"))
    assert_allclose(fitted - zero, effects.estimate[table.g])
    assert_allclose(fit.predict(table[::-7], level=0.9), fit.predict(level=0.9)[::-7])
    if panel.model == "normal":
        assert_allclose(fit.residuals("response")[~table.low], (table.y - fitted)[~table.low])


def test_averaged_predictions_are_the_populations(panel):
    law, new = panel.law(0.7), {"x": [0.7]}
    low = PRIOR @ law.cdf(3)
    if panel.fit.family.counts:
        below = sum(k * PRIOR @ law.pmf(k) for k in range(4))
    else:
        y = np.linspace(-12 if panel.model == "normal" else 0, 3, 2001)
        below = 3 * low - np.mean(law.cdf((y[1:] + y[:-1])[:, None] / 2) @ PRIOR) * np.ptp(y)
    mean = PRIOR @ law.mean()
    wanted = {
        "latent_mean": mean,
        "p_censored": low,
        "recorded_mean": mean - below + 3 * low,
        "mean_if_uncensored": (mean - below) / (1 - low),
    }
    for kind, value in wanted.items():
        assert_allclose(panel.fit.predict(new, kind, effects="averaged"), value, rtol=1e-6)


def test_an_averaged_rate_has_the_error_of_the_variance_too():
    fit = Panel("poisson").fit
    sd, found = (
        fit.variance_components().estimate["sd(g)"],
        fit.predict({"x": [0.7]}, effects="averaged", interval=True),
    )
    gradient = found.estimate[0] * np.array([1, 0.7, sd])
    assert_allclose(found.se, np.sqrt(gradient @ fit._record.mixed.cov @ gradient), rtol=1e-6)


def test_a_fitted_prediction_has_the_error_of_the_mixed_model_equations():
    rng, g = np.random.default_rng(0), np.arange(600) // 4
    fit = cl.fit(rng.normal(size=150)[g] + rng.normal(size=600), family="normal", groups=g)
    sigma, sd = np.exp(fit.params[1]), fit.variance_components().estimate.iloc[0]
    W = np.c_[np.ones(600), np.eye(150)[g]]
    cov = np.linalg.inv(W.T @ W / sigma**2 + np.diag(np.r_[0, np.full(150, sd**-2)]))
    known_variances = np.sqrt(np.einsum("ij,jk,ik->i", W, cov, W))
    ratios = fit.predict(interval=True).se / known_variances
    assert ratios.min() > 1 - 1e-6 and ratios.max() < 1.05


def test_a_new_level_is_refused_unless_it_plays_no_part(sloped):
    fit, new = sloped.fit, pd.DataFrame({"x": 1.0, "h": "a", "g": [3, 99]})
    with pytest.raises(cl.DataError, match=r'level of g in row 1.*effects="averaged"'):
        fit.predict(new)
    for effects in ("zero", "averaged"):
        assert_array_equal(*(fit.predict(t, effects=effects) for t in (new, new[["x", "h"]])))
    a, b, r = fit.variance_components().estimate
    ratio = fit.predict(new, effects="averaged") / fit.predict(new, effects="zero")
    assert_allclose(ratio, np.exp((a * a + b * b + 2 * a * b * r) / 2))


def test_arrays_take_the_groups_of_new_rows(panel):
    table = panel.table
    X, y = np.c_[np.ones(len(table)), table.x], cl.Censored.left(table.y, table.low)
    fit = cl.fit(y, X, groups=table.g.to_numpy() * 10, **panel.options)
    assert_allclose(fit.predict(X[[50, 7]], groups=[100, 10]), panel.fit.predict().iloc[[50, 7]])
    assert_allclose(fit.predict(X, effects="averaged"), panel.fit.predict(effects="averaged"))
    assert_allclose(fit.marginal_effects(), panel.fit.marginal_effects())
    for groups, cause in ((None, "groups="), ([5], "no effect for the level")):
        with pytest.raises(ValueError, match=cause):
            fit.predict(X[:1], groups=groups)


@pytest.mark.parametrize("effects", ["averaged", "zero"])
@pytest.mark.parametrize("kind", ["latent_mean", "p_censored"])
@pytest.mark.parametrize("terms", ["x + h + (1 | g)", "x + h + (1 + x | g)"])
def test_marginal_effects_are_changes_in_the_average_prediction(terms, kind, effects):
    panel = Panel("poisson", terms)

    def at(**values):
        return panel.fit.predict(panel.table.assign(**values), kind, effects=effects).mean()

    found, x = panel.fit.marginal_effects(kind=kind, effects=effects), panel.table.x
    wanted = [(at(x=x + 1e-5) - at(x=x - 1e-5)) / 2e-5, at(h="c") - at(h="a")]
    assert_allclose(found.estimate[["x", "h[c]"]], wanted, rtol=1e-5)
    assert (found.se > 0).all()


def test_imputation_is_conditional_on_the_group(panel):
    table, filled = panel.table, panel.fit.impute(1500, level=0.8, seed=0)
    shares = table.groupby("g").low.mean()
    assert shares.max() == 1
    for group in (shares.idxmax(), shares[shares > 0].idxmin()):
        label = table.index[(table.g == group) & table.low][0]
        law, weights = panel.law(table.x[label]), panel.posterior(group)
        counts = panel.fit.family.counts
        y = np.arange(4.0) if counts else np.linspace(-9 if panel.model == "normal" else 0, 3, 801)
        with np.errstate(all="ignore"):
            cdf = np.nan_to_num(law.cdf(y[:, None]) / law.cdf(3)) @ weights
        mean = 3 - cdf[:-1].sum() if counts else 3 - (cdf.sum() - 0.5) * (y[1] - y[0])
        assert filled.mean[label] == pytest.approx(mean, abs=1e-3)
        ends, found = (
            y[np.searchsorted(cdf, [0.1, 0.9])],
            [filled.lower[label], filled.upper[label]],
        )
        assert_allclose(found, ends, atol=0 if counts else 0.08 * np.ptp(ends))
        draws = filled.draws[:, label - 100]
        assert draws.max() <= 3 and abs(draws.mean() - mean) < 0.15 * draws.std()


def test_the_naive_fits_keep_the_random_effects():
    panel = Panel("normal")
    naive = panel.fit.compare_naive()
    for method, rows in (("limit", panel.table), ("drop", panel.table[~panel.table.low])):
        wanted = cl.fit("y ~ x + (1 | g)", rows, family="normal")
        assert_allclose(naive.params[method], wanted.params, rtol=1e-4)


def test_what_has_no_meaning_is_refused_by_name(sloped):
    fit = sloped.fit
    for call in (fit.posterior, fit.profile, lambda: fit.conf_int(method="profile")):
        with pytest.raises(ValueError, match=r"(posterior|profile).* random effects"):
            call()
    with pytest.raises(ValueError, match='effects="fitted"'):
        fit.marginal_effects(effects="fitted")
    with pytest.raises(ValueError, match="effects must be one of"):
        fit.predict(effects="none")
    pooled = cl.fit("y ~ x", sloped.table, family="poisson")
    for call in (pooled.random_effects, pooled.variance_components):
        with pytest.raises(ValueError, match="needs random effects"):
            call()


def test_fitted_effects_are_covered_with_few_groups_and_at_a_variance_of_zero():
    rng, g, covered, zeros = np.random.default_rng(0), np.arange(40) // 5, [], 0
    for _ in range(100):
        effects = 0.6 * rng.normal(size=8)
        y = effects[g] + rng.normal(size=40)
        fit = cl.fit(cl.Censored.left(np.maximum(y, -0.3), y < -0.3), family="normal", groups=g)
        tables = fit.random_effects(), fit.predict(interval=True)[::5]
        covered.append([(table.lower < effects) & (effects < table.upper) for table in tables])
        zeros += fit.status == "zero_variance"
    assert zeros > 5
    assert (np.mean(covered, axis=(0, 2)) > 0.93).all()


@pytest.mark.parametrize("slope", ["z", "flag", "kind", "C(code)", "I(z > 0)"])
def test_a_variable_that_has_only_a_random_slope_has_a_marginal_effect(slope):
    rng, n = np.random.default_rng(3), 300
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "g": np.arange(n) % 20})
    table["flag"], table["kind"] = table.z > 0, np.where(table.z > 0, "b", "a")
    table["code"] = 1 + 4 * table.flag
    effects = rng.normal(0, 0.5, (2, 20))[:, table.g]
    table["y"] = rng.poisson(np.exp(1 + effects[0] + effects[1] * table.z))
    fit = cl.fit(f"y ~ x + (1 + {slope} | g)", table, family="poisson")
    assert list(fit.marginal_effects(effects="zero").index) == ["x"]
    if slope.startswith("I("):
        with pytest.raises(ValueError, match="jumps as z changes"):
            fit.marginal_effects(table)
        return
    ends = {
        "z": (table.z - 1e-5, table.z + 1e-5),
        "flag": (False, True),
        "kind": "ab",
        "C(code)": (1, 5),
    }[slope]
    name = slope.removeprefix("C(").removesuffix(")")
    low, high = (fit.predict(table.assign(**{name: end}), effects="averaged") for end in ends)
    expected = (high - low).mean() / (2e-5 if slope == "z" else 1)
    for new in (None, table):
        _, (estimate, se, lower, upper) = fit.marginal_effects(new).to_numpy()
        assert estimate == pytest.approx(expected, rel=1e-6)
        assert se > 0
        assert lower < estimate < upper
