"""Three or more parameters, against closed forms, quadrature and stored Metropolis runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import censlik as cl
from censlik.posterior import importance
from censlik.posterior.pareto import smoothed
from censlik.priors import Normal, StudentT

RUNS = json.loads(Path(__file__).with_name("mcmc.json").read_text())  # benchmarks/posterior_mcmc.py


def regression(n, p):
    rng = np.random.default_rng(n)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return X.sum(axis=1) + rng.normal(size=n), X


def assert_within_sds(found, expected, sd):
    gaps = np.abs(np.array(found) - expected) / sd
    assert gaps[:2].max() < 0.04
    assert gaps[2:].max() < 0.1


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["family"])
def test_small_sample_matches_a_long_metropolis_run(run):
    prior = {name: getattr(cl.priors, kind)(*args) for name, (kind, *args) in run["priors"].items()}
    y = cl.Censored(run["lower"], run["upper"])
    post = cl.fit(y, np.array(run["X"]), family=run["family"], prior=prior).posterior(seed=0)
    found, expected = post.summarize(), np.array(run["mean_sd_lower_upper"])
    assert post.method == "importance" and post.pareto_k < 0.7
    assert_within_sds(found, expected, expected[1])
    assert found.mean[6] - found.lower[6] > 1.5 * (found.upper[6] - found.mean[6])


def test_regression_with_few_degrees_of_freedom_gives_t():
    y, X = regression(14, 8)
    beta, (squares,) = np.linalg.lstsq(X, y, rcond=None)[:2]
    law = stats.t(6, beta, np.sqrt(squares / 6 * np.linalg.inv(X.T @ X).diagonal()))
    found = cl.fit(y, X, family="normal").posterior(seed=0).summarize(lambda b: b[:8])
    assert_within_sds(found, [law.mean(), law.std(), *law.interval(0.95)], law.std())


def test_marginal_likelihood_matches_the_closed_form():
    y, X = regression(20, 4)
    prior = {"Intercept": Normal(0, 3), "slopes": Normal(0, 3), "log_sigma": Normal(0, 1e-4)}
    post = cl.fit(y, X, family="normal", prior=prior).posterior(seed=0)
    expected = stats.multivariate_normal(cov=9 * X @ X.T + np.eye(20)).logpdf(y)
    assert_allclose(post.log_marginal_likelihood, expected, atol=0.01)


@pytest.mark.parametrize("prior", [Normal(0, 50), StudentT(1, 0, 2.5)], ids=str)
@pytest.mark.parametrize("group", [[0, 0, 0, 1, 1], [1, 1, 1, 0, 0]])
def test_long_tail_agrees_with_quadrature(prior, group):
    y = cl.Censored([12, 15, 11, 0, 0], [12, 15, 11, 4, 4])
    fit = cl.fit(y, np.column_stack([np.ones(5), group]), family="poisson", prior=prior)
    sampled = fit.posterior(seed=0, method="importance").summarize()
    assert_allclose(sampled[2:], fit.posterior().summarize()[2:], rtol=0.1, atol=0.05)


def test_seed_fixes_the_result_for_any_threads():
    y, X = regression(50, 3)
    first, second, other = (
        cl.fit(y, X, family="normal", threads=threads).posterior(seed=seed, ess=3000)
        for seed, threads in ((0, 1), (0, 2), (1, 1))
    )
    assert_array_equal(first.draws(), second.draws())
    assert first.ess >= 3000 and (first.mean != other.mean).all()


def test_raises_if_the_diagnostic_cannot_pass(monkeypatch):
    monkeypatch.setattr(importance, "_ROUNDS", 2)
    monkeypatch.setattr(importance, "_MOST_DRAWS", 4000)
    y, X = regression(60, 40)
    fit = cl.fit((y > 1) * 1.0, X, family="binomial", trials=1, prior=StudentT(1, 0, 10))
    with pytest.raises(cl.FitError, match="Pareto k"):
        fit.posterior(seed=0, ess=1000)


@pytest.mark.parametrize("k", [-0.3, 0.3, 0.9])
def test_pareto_shape_is_recovered(k):
    weights = stats.genpareto(k).ppf((np.arange(100_000) + 0.5) / 100_000)
    assert_allclose(smoothed(np.log(weights))[1], k, atol=0.02)


def test_heavy_tailed_prior_finds_no_false_peak_where_the_kernels_overflow():
    y = cl.Censored([1, 1, 1, 14], [12, 12, 12, 14])
    prior = {"Intercept": StudentT(1, 0, 2.5), "log_alpha": Normal(0, 3)}
    fit = cl.fit(y, family="negative_binomial", truncation=(1, np.inf), prior=prior)
    sampled = fit.posterior(seed=0, method="importance").summarize()
    assert_allclose(fit.posterior().summarize()[2:], sampled[2:], atol=0.2)


@pytest.mark.parametrize("x", [[0, 1, 0, 1, 0, 1, 0, 1], [0.93, 0.03, -0.72, 1.76]])
@pytest.mark.parametrize("heavy", ["a", "b"])
def test_cauchy_tails_along_each_coefficient_are_found(x, heavy):
    """A third coefficient with rows of its own leaves the posterior of the first two as it was."""
    n, prior = len(x), {"a": StudentT(3, 0, 2.5), "b": StudentT(3, 0, 2.5), heavy: StudentT(1)}
    y = cl.Censored([0] * n + [4, 5], [4] * n + [4, 5])
    X = pd.DataFrame({"a": [1] * n + [0, 0], "b": [*x, 0, 0], "c": [0] * n + [1, 1]})
    exact = cl.fit(y[:n], X.iloc[:n, :2], family="poisson", prior=prior).posterior()
    found = cl.fit(y, X, family="poisson", prior=prior).posterior(seed=0, ess=100_000).summarize()
    draws = exact.draws(200_000, seed=0)
    shares = [(draws < found.lower[:2]).mean(), (draws > found.upper[:2]).mean()]
    assert_allclose(shares, 0.025, atol=0.004)


def test_the_transport_has_an_inverse():
    rng = np.random.default_rng(0)
    fit = cl.fit(rng.normal(size=9), rng.normal(size=(9, 2)), family="normal")
    transport, x = importance.Transport(fit._record.surface, 2), 3 * rng.normal(size=(100, 3))
    assert_allclose(transport.inverse(transport(x)[0]), x, atol=1e-8)


@pytest.mark.parametrize("rare", [False, True])
def test_a_cubic_stands_in_for_many_rows_unless_a_group_is_rare(rare):
    rng, n = np.random.default_rng(0), 20_000
    X = np.eye(3)[np.r_[np.arange(n - 2) % (2 if rare else 3), 2, 2]]
    counts = rng.poisson(2, n)
    fit = cl.fit(counts, X, family="poisson")
    assert importance.Cubic(fit._record.surface).holds != rare
    found, law = fit.posterior(seed=0).summarize(np.exp), stats.gamma(counts @ X, 0, 1 / X.sum(0))
    assert_allclose(law.cdf([found.lower, found.upper]).T, [[0.025, 0.975]] * 3, atol=0.011)
    if not rare:
        cubic, x = importance.Cubic(fit._record.surface), rng.standard_t(3, (200, 3))
        assert_allclose(cubic.value(x), fit._record.surface.value(cubic(x)[0]), rtol=0, atol=0.01)


@pytest.mark.parametrize("scale", [10, 100])
def test_the_space_between_two_wholly_censored_groups_is_covered(scale):
    y = cl.Censored([0] * 6 + [20, 23, 19], [4] * 6 + [20, 23, 19])
    X = np.column_stack([np.ones(9), np.repeat([0, 1, 0], 3), np.repeat([0, 0, 1], 3)])
    prior = {"Intercept": Normal(0, scale), "slopes": Normal(0, scale)}
    found = cl.fit(y, X, family="poisson", prior=prior).posterior(seed=0).summarize()
    # Given the intercept, the other coefficients are independent.
    a = np.linspace(-5 * scale, 4, 3000)[:, None]
    b, eta = np.linspace(-5 * scale, 5 * scale, 1500), np.linspace(2, 4, 100)
    law, hidden = stats.norm(0, scale), lambda e: special.pdtr(4, np.exp(np.minimum(e, 9))) ** 3
    third = law.pdf(eta - a) @ stats.poisson.pmf([[20], [23], [19]], np.exp(eta)).prod(axis=0)
    mass = (third * (law.pdf(a) * hidden(a))[:, 0]) @ hidden(a + b) * law.pdf(b)
    ends = np.interp([found.lower[1], found.upper[1]], b, mass.cumsum() / mass.sum())
    assert_allclose(ends, [0.025, 0.975], atol=0.004)
