"""One and two parameters, against posteriors known in closed form or by SciPy's integration."""

import math
from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import censlik as cl
from censlik.priors import Beta, Gamma, Normal, StudentT

INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}


def summary_of(law, level=0.95):
    return law.mean(), law.std(), *law.interval(level)


def test_simulated_binomial():
    with files("censlik").joinpath("data", "simulated_binomial.csv").open() as lines:
        Z, N, censored = np.loadtxt(lines, delimiter=",", skiprows=1, usecols=(1, 2, 3)).T
    options = {"family": "binomial", "prior": {"Intercept": Beta(1, 1)}}
    post = cl.fit(np.column_stack([Z, N, censored]), **options).posterior(seed=0)
    expected = [0.30051458128, 0.00109637665, 0.29836741823, 0.30266512986]
    assert_allclose(post.summarize(lambda b: special.expit(b[0])), expected, atol=1e-9, rtol=0)
    naive = cl.fit(Z, trials=N, **options).posterior()
    assert_allclose(naive.summarize(lambda b: special.expit(b[0])).mean, 0.3262905402, atol=1e-9)


@pytest.mark.parametrize("link", INVERSE_LINKS)
@pytest.mark.parametrize(("y", "a", "b"), [(0, 1, 1), (3, 2, 5), (10, 0.5, 0.5), (0, 0.2, 3)])
def test_beta_is_conjugate_under_every_link(link, y, a, b):
    post = cl.fit([y], family="binomial", trials=10, link=link, prior=Beta(a, b)).posterior()
    found = post.summarize(lambda beta: INVERSE_LINKS[link](beta[0]), level=0.9)
    assert_allclose(found, summary_of(stats.beta(a + y, b + 10 - y), 0.9), rtol=2e-6)
    assert_allclose(post.log_marginal_likelihood, stats.betabinom(10, a, b).logpmf(y), atol=1e-7)


def test_gamma_is_conjugate_and_functions_may_take_numbers_only():
    post = cl.fit([1.0], family="poisson", exposure=3, prior=Gamma(0.5, 2)).posterior()
    found = post.summarize(lambda b: math.exp(b["Intercept"]))
    assert_allclose(found, summary_of(stats.gamma(1.5, scale=1 / 5)), rtol=2e-6)
    assert_allclose(post.marginal_likelihood, stats.nbinom(0.5, 2 / 5).pmf(1), rtol=1e-7)
    falling = post.summarize(lambda b: -np.exp(b[0]))
    assert_allclose([falling.lower, falling.upper], [-found.upper, -found.lower])


@pytest.mark.parametrize("n", [2, 3, 5, 40])
def test_normal_sample_gives_t_and_chi_squared(n):
    y = np.random.default_rng(n).normal(3, 2, n)
    post = cl.fit(y, family="normal").posterior()
    mean = stats.t(n - 1, y.mean(), stats.sem(y))
    found = post.summarize(lambda b: b[0])
    assert_allclose(found[2:], mean.interval(0.95), atol=1e-5 * mean.ppf(0.975) - 1e-5 * y.mean())
    assert_allclose(
        found[:2], [mean.mean() if n > 2 else np.nan, mean.std() if n > 3 else np.nan], rtol=2e-5
    )
    precision = stats.gamma((n - 1) / 2, scale=2 / (n * y.var()))
    assert_allclose(post.summarize(lambda b: np.exp(-2 * b[1])), summary_of(precision), rtol=2e-5)
    t_squared = post.summarize(lambda b: (b[0] - y.mean()) ** 2 / stats.sem(y) ** 2)
    assert_allclose(t_squared[2:], stats.f(1, n - 1).interval(0.95), rtol=2e-5, atol=1e-5)


@pytest.fixture(scope="module")
def standard_pair():
    """Rows censored over their whole range leave the prior as it is."""
    y = cl.Censored([0.0, 0.0], np.inf)
    prior = {"Intercept": Normal(), "slopes": Normal()}
    return cl.fit(y, np.array([[1.0, 2], [1, 5]]), family="poisson", prior=prior).posterior()


@pytest.mark.parametrize(
    ("function", "law"),
    [
        (lambda b: b[0] + b[1], stats.norm(0, 2**0.5)),
        (lambda b: b[1], stats.norm()),
        (lambda b: b @ b, stats.chi2(2)),
        (lambda b: np.hypot(b[0], b[1]), stats.rayleigh()),
        (lambda b: b[0] ** 2, stats.chi2(1)),
        (lambda b: abs(b[0] - b[1]), stats.halfnorm(0, 2**0.5)),
        (lambda b: special.ndtr(np.maximum(b[0], b[1])), stats.beta(2, 1)),
    ],
)
def test_any_function_of_two_parameters(standard_pair, function, law):
    assert_allclose(standard_pair.summarize(function), summary_of(law), atol=1e-5)


def test_ratio_with_a_pole(standard_pair):
    found = standard_pair.summarize(lambda b: b[0] / b[1])
    assert_allclose(found[2:], stats.cauchy.interval(0.95), rtol=1e-5)


def test_indicator_gives_a_probability(standard_pair):
    for event, chance in [
        (lambda b: b[1] > 0.3, stats.norm.sf(0.3)),
        (lambda b: b[0] + 0.7 * b[1] > 1, stats.norm.sf(1 / np.hypot(1, 0.7))),
    ]:
        found = standard_pair.summarize(event)
        assert_allclose(found.mean, chance, atol=5e-5)
        assert (found.lower, found.upper) == (0, 1)
    assert standard_pair.summarize(lambda b: b[1] > 7).mean < 1e-9


def test_function_that_turns_within_one_parameter():
    post = cl.fit([4], family="binomial", trials=10, prior=Beta(1, 1)).posterior()
    found, law = post.summarize(lambda b: abs(special.expit(b[0]) - 0.5)), stats.beta(5, 7)
    for end, share in ((found.lower, 0.025), (found.upper, 0.975)):
        assert_allclose(law.cdf(0.5 + end) - law.cdf(0.5 - end), share, atol=1e-6)


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (Normal(0, 3), stats.norm(0, 3)),
        (Normal(0, 1000), stats.norm(0, 1000)),
        (StudentT(1, 0, 2.5), stats.cauchy(0, 2.5)),
    ],
)
@pytest.mark.parametrize("hidden_baseline", [False, True])
def test_wholly_censored_group_comes_out_skewed(prior, law, hidden_baseline):
    y = cl.Censored([12, 15, 11, 0, 0], [12, 15, 11, 4, 4])
    group = np.array([0, 0, 0, 1, 1]) ^ hidden_baseline
    X = np.column_stack([np.ones(5), group])
    post = cl.fit(y, X, family="poisson", prior=prior).posterior()
    found = post.summarize(lambda b: -b[1] if hidden_baseline else b[1])
    rates = stats.gamma(38, scale=1 / 3).ppf(special.ndtr(np.linspace(-6, 6, 49)))
    weights = stats.norm.pdf(np.linspace(-6, 6, 49))

    def density(slope):
        return law.pdf(slope) * (weights @ special.pdtr(4, rates * np.exp(slope)) ** 2)

    def above(slope):
        return integrate.quad(density, slope, 3, points=[-8] * (slope < -8), limit=200)[0]

    total = above(-30) + law.cdf(-30) * weights.sum()
    expected = [
        optimize.brentq(lambda s, q=q: above(s) - q * total, -3000, 2) for q in (0.975, 0.025)
    ]
    assert post.method == "quadrature"
    assert_allclose(found[2:], expected, rtol=2e-5)
    assert np.isnan(found.mean) == isinstance(prior, StudentT)


def test_second_mode_from_a_conflicting_prior_is_found():
    law = stats.t(3, 0, 0.01)
    post = cl.fit(
        [30.0], family="poisson", exposure=10, prior={"Intercept": StudentT(3, 0, 0.01)}
    ).posterior()

    def moment(power):
        def term(eta):
            return eta**power * law.pdf(eta) * stats.poisson.pmf(30, 10 * np.exp(eta))

        return integrate.quad(term, -3, 4, points=[-0.1, 0, 0.1, 1], epsabs=0, limit=200)[0]

    assert_allclose(post.mean[0], moment(1) / moment(0), atol=1e-6)
    assert_allclose(post.log_marginal_likelihood, np.log(moment(0)), atol=1e-6)


def test_draws_follow_the_density():
    y = np.array([1.0, 2.5, 0.3, 4.0])
    draws = cl.fit(y, family="normal").posterior(seed=1).draws(20_000)
    assert stats.kstest(draws[:, 0], stats.t(3, y.mean(), stats.sem(y)).cdf).pvalue > 0.01
    assert stats.kstest(4 * y.var() * np.exp(-2 * draws[:, 1]), stats.chi2(3).cdf).pvalue > 0.01


def test_badly_scaled_covariate():
    y, x = np.array([1.0, 3, 2, 6, 9]), np.arange(5.0)
    slopes = [
        cl.fit(y, np.column_stack([np.ones(5), x + shift]), family="poisson")
        .posterior()
        .summarize(lambda b: b[1])
        for shift in (0, 1e9)
    ]
    assert_allclose(*slopes, atol=1e-6)


def test_rounding_far_outside_a_window_makes_no_peak():
    # Counts of 0 or 1 are a logistic regression.
    found = cl.fit([0, 1], family="poisson", truncation=(0, 1)).posterior().summarize()
    assert_allclose([found.lower[0], found.upper[0]], stats.logistic.interval(0.95), rtol=1e-4)
    # The exponentials that fit span means in proportion to sigma^2, which tilts the prior.
    y, prior = [0.9, 1.4, 2.2, 1.7, 2.9, 0.4, 1.9, 2.4], {"log_sigma": Normal(0, 3)}
    found = cl.fit(y, family="normal", truncation=(0, np.inf), prior=prior).posterior().summarize()
    assert_allclose([found.lower[1], found.upper[1]], stats.norm(18, 3).interval(0.95), rtol=1e-4)
