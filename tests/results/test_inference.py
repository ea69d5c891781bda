"""Profiles, tests, the delta method and the naive comparison."""

import numpy as np
import pytest
from fitting.test_published import load
from numpy.testing import assert_allclose
from result_cases import MODELS, Case
from scipy import optimize, sparse, stats

import censlik as cl

PROFILED = ["simulated_tobit", "tobin", "ships_1to9", "menarche_logit", "menarche_cloglog"]


@pytest.mark.parametrize("name", [*PROFILED, "menarche_probit"])
def test_profile_intervals_match_references(shared, name):
    case, y, X, options = load(shared, name)
    assert_allclose(cl.fit(y, X, **options).conf_int(method="profile"), case["profile_ci95"], 1e-7)


@pytest.mark.parametrize("model", MODELS)
def test_a_profile_end_is_where_the_test_rejects(model):
    case = Case(model, truncated=True)
    for end in case.fit.conf_int(0.9, "profile")[2]:
        held = cl.fit(case.y, case.X[:, :2], offset=end * case.X[:, 2], **case.options)
        assert cl.lr_test(held, case.fit).p_value == pytest.approx(0.1, rel=1e-6)


def test_the_poisson_limit():
    y = np.array([3.0, 4, 4, 5, 4, 3, 5, 4, 1, 6])
    y = cl.Censored.left(np.maximum(y, 2), y <= 2)
    fit, poisson = (cl.fit(y, family=f) for f in ("negative_binomial", "poisson"))
    assert fit.status == "poisson_limit"
    assert fit.lr_test(poisson) == (0, 1, 1)
    own, plain = (each.predict(kind="recorded_mean", level=0.9) for each in (fit, poisson))
    assert_allclose(own[["estimate", "se"]], plain[["estimate", "se"]])
    assert (own.lower < plain.lower).all()  # ten rows do not show that alpha is 0
    assert_allclose(fit.impute().mean, poisson.impute().mean)
    assert_allclose(fit.delta(lambda b: np.exp(b)).se, [poisson.predict(level=0.9).se[0], np.nan])
    lower, upper = fit.conf_int(method="profile")[1]
    best = optimize.minimize_scalar(lambda e: -cl.loglik("negative_binomial", y, e, upper).sum())
    assert lower == -np.inf
    assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1))
    assert "Poisson fit" in fit.summary()
    assert fit.profile("log_alpha").deviance[-1] > 3.84


def test_slight_overdispersion_has_an_open_interval_and_sane_draws():
    y = np.array([2.0, 2, 3, 4, 4, 5, 7, 8, 1, 6, 0, 5])
    fit = cl.fit(cl.Censored.right(y, y == 8), family="negative_binomial")
    assert fit.status == "converged"
    assert fit.conf_int(method="profile")[1, 0] == -np.inf
    assert fit.impute(2000, seed=0).draws.max() < 200


def test_poisson_against_negative_binomial_halves_the_p_value():
    case = Case("negative_binomial", n=40)
    poisson = cl.fit(case.y, case.X, family="poisson", exposure=case.size)
    statistic, df, p_value = poisson.lr_test(case.fit)
    assert (statistic, df) == (2 * (case.fit.loglik - poisson.loglik), 1)
    assert p_value == pytest.approx(stats.chi2.sf(statistic, 1) / 2)


def test_fits_that_are_not_nested_are_refused():
    case = Case("lognormal")
    for y, X, family in [
        (case.y, np.column_stack([case.X[:, 0], case.size]), "lognormal"),
        (case.y[::-1], None, "lognormal"),
        (case.y, None, "normal"),
    ]:
        with pytest.raises(ValueError, match="not nested"):
            case.fit.lr_test(cl.fit(y, X, family=family))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_rare_group_that_the_larger_fit_lacks_is_noticed(form):
    rng, n = np.random.default_rng(0), 20_000
    X = np.c_[np.isin(np.arange(n), [7, 90]), np.ones(n), rng.normal(size=(n, 2))]
    y = rng.poisson(np.exp(1 + 0.1 * X[:, 2]))
    small, other, large = (cl.fit(y, form(x), family="poisson") for x in (X[:, :2], X[:, 1:], X))
    assert small.lr_test(large).df == 2
    with pytest.raises(ValueError, match="larger lacks"):
        small.lr_test(other)


def test_too_few_points_or_variables_are_refused():
    fit = Case("normal").fit
    with pytest.raises(ValueError, match="points must be"):
        fit.profile(points=0)
    with pytest.raises(ValueError, match="variables is empty"):
        fit.marginal_effects(variables=[])


def test_sampling_weights_refuse_what_needs_a_likelihood():
    fit = Case("normal", sampling_weights=np.linspace(1, 2, 300)).fit
    asks = [lambda: fit.aic, lambda: fit.bic, fit.profile, lambda: fit.lr_test(fit)]
    for ask in [*asks, lambda: fit.conf_int(method="profile")]:
        with pytest.raises(ValueError, match="sampling_weights"):
            ask()
    assert "AIC" not in fit.summary()


@pytest.mark.parametrize("options", [{}, {"cluster": np.arange(300) % 3}])
def test_delta(options):
    fit = Case("normal", **options).fit
    b, found = fit.params, fit.delta(lambda b: b[1] / np.exp(b["log_sigma"]))
    gradient = np.array([0, 1, 0, -b[1]]) / np.exp(b[3])
    assert_allclose(found[:2], [b[1] / np.exp(b[3]), np.sqrt(gradient @ fit.cov @ gradient)], 1e-7)
    assert_allclose(np.transpose(fit.delta(lambda b: b, 0.9)[2:]), fit.conf_int(0.9), rtol=1e-7)


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_naive_fits_are_those_of_the_altered_data(model, truncated):
    case = Case(model, truncated=truncated)
    found, exact = case.fit.compare_naive(), case.y.lower == case.y.upper
    filled = np.clip(case.values, 2, 9)
    dropped = (
        cl.fit(filled, case.X, freq_weights=exact, **case.options)
        if not truncated or model != "normal"
        else None
    )
    if dropped:
        assert_allclose(found.params["drop"], dropped.params, rtol=1e-6)
    if "limit" not in found.methods and case.options["family"] == "binomial":
        filled = np.where(case.values >= 9, case.size, filled)
    wanted = cl.fit(filled, case.X, **case.options)
    assert_allclose(
        found[found.methods[-1] if "upper" in found.methods else "limit"], wanted.to_frame(), 1e-5
    )
    assert_allclose(found.se["censored"], case.fit.se)


def test_a_fractional_midpoint_and_a_method_with_no_estimate():
    found = cl.fit(cl.Censored([1, 1, 5], [4, 4, 9]), family="poisson").compare_naive()
    assert_allclose(np.exp(found.params.iloc[0, 1:]), [np.nan, 7 / 3, 4, 17 / 3])
    assert found.status["drop"] == "no_data"


def test_copies_within_a_cluster_do_not_narrow_a_profile():
    case, rows = Case("lognormal"), np.arange(300)
    once, thrice = (
        cl.fit(case.y[at], case.X[at], family="lognormal", cluster=at)
        for at in (rows, rows.repeat(3))
    )
    assert_allclose(thrice.conf_int(method="profile"), once.conf_int(method="profile"), 1e-6)
    assert_allclose(np.diff(thrice.conf_int(method="profile")), np.diff(thrice.conf_int()), 0.02)
    with pytest.raises(ValueError, match="with clusters"):
        once.lr_test(cl.fit(case.y, family="lognormal"))


@pytest.mark.parametrize("model", MODELS)
def test_a_profile_curve_crosses_its_level_at_the_intervals_ends(model):
    fit = Case(model, scaled=model in ("normal", "lognormal")).fit
    curve, ends = fit.profile(1), np.asarray(fit.conf_int(method="profile"))[1]
    assert_allclose([curve.lower, curve.upper], ends, atol=1e-7)
    assert_allclose(np.interp(ends, curve.values, curve.deviance), 3.8415, rtol=2e-3)


def test_a_profile_that_levels_off_has_no_end():
    """As sigma grows this truncated normal becomes an exponential, which fits nearly as well."""
    y = np.array([0.1, 0.3, 0.4, 0.6, 0.9, 1.1, 1.5, 2.2])
    fit = cl.fit(y, family="normal", truncation=(0, np.inf))
    assert 2 * (fit.loglik - stats.expon.logpdf(y, scale=y.mean()).sum()) < 3
    (lowest, _), (_, widest) = fit.conf_int(method="profile")
    assert (lowest, widest) == (-np.inf, np.inf)
    for y in np.random.default_rng(0).gamma(1.6, size=(20, 12)):
        if y.std() < y.mean():
            fit = cl.fit(y, family="normal", truncation=(0, np.inf))
            limit = 2 * (fit.loglik - stats.expon.logpdf(y, scale=y.mean()).sum())
            assert np.isinf(fit.conf_int(method="profile")[1, 1]) == (limit < 3.8415)
