"""Predictions, printing, plots and pickling, for every family."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import censlik as cl
from censlik import demo
from censlik.priors import Gamma, Normal


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.negative_binomial(8, 8 / (8 + np.exp(2 + 0.3 * x)))
    return pd.DataFrame(
        {"y": np.maximum(y, 4), "hidden": y <= 4, "x": x, "z": rng.normal(size=300)}
    )


@pytest.mark.parametrize("terms", ["1", "x + z"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("binomial", {"trials": 60, "link": "cloglog"}),
        ("poisson", {"exposure": 2}),
        ("negative_binomial", {}),
        ("normal", {}),
        ("lognormal", {}),
    ],
)
def test_every_family_from_a_formula(table, family, options, terms):
    prior = {"log_alpha": Normal(0, 3)} if family == "negative_binomial" else None
    fit = cl.fit(f"left(y, hidden) ~ {terms}", table, family=family, prior=prior, **options)
    post = pickle.loads(pickle.dumps(fit.posterior(seed=0, ess=4000)))
    assert (abs(post.mean - fit.params) < 0.4 * fit.se).all()
    assert_allclose(post.sd, fit.se, rtol=0.1)
    assert_allclose(post.summarize(lambda b: b["Intercept"]).upper, post.summarize().upper.iloc[0])

    draws, p = post.draws(50).to_numpy(), fit._record.data.model.shape[0]
    log_scale = draws[:, p:].repeat(300, axis=1) if draws.shape[1] > p else None
    y = cl.Censored.left(table.y, table.hidden)
    expected = cl.loglik(family, y, draws[:, :p] @ fit._record.data.model.X.T, log_scale, **options)
    assert_allclose(post.pointwise_loglik(50), expected, rtol=1e-10)

    new = table.iloc[[5, 9, 2]]
    for kind in ("latent_mean", "p_censored"):
        predicted = post.predict(new, kind)
        assert list(predicted.index) == [5, 9, 2]
        assert (abs(predicted["mean"] - fit.predict(new, kind=kind)) < 0.4 * predicted.sd).all()
    simulated = post.simulate(new)
    assert_allclose(simulated.mean(axis=0), post.predict(new)["mean"], atol=0.3)
    assert_allclose(post.predict(new, "response")["mean"], simulated.mean(axis=0))


def test_predictive_distribution_of_a_gamma_poisson_is_negative_binomial():
    post = cl.fit([2.0], family="poisson", prior=Gamma(1, 1)).posterior(seed=0)
    simulated = post.simulate(np.ones((1, 1)), exposure=4, count=50_000)[:, 0].astype(int)
    assert_allclose(
        np.bincount(simulated)[:12] / 50_000, stats.nbinom(3, 1 / 3).pmf(range(12)), atol=0.005
    )


def test_functions_that_do_not_broadcast_give_the_same_answers(table):
    post = cl.fit("y ~ x + z", table, family="poisson").posterior(seed=0, ess=1000)
    expected = post.summarize(lambda b: b[1] + b[2])
    for function in (
        lambda b: b[1:].sum(),
        lambda b: float(b.iloc[1]) + b.z,
        lambda b: b @ [0, 1, 1],
    ):
        assert_allclose(post.summarize(function), expected)
    assert_array_equal(post.summarize(lambda b: b - b.mean()).mean.sum().round(9), 0)
    with pytest.raises(KeyError, match="Intercept, x, z"):
        post.summarize(lambda b: b["w"])
    with pytest.raises(ValueError, match="NaN"):
        post.summarize(lambda b: np.log(b["z"] - post.mean["z"]))
    with pytest.raises(ValueError, match="level"):
        post.summarize(level=95)
    with pytest.raises(ValueError, match="at most count="):
        post.pointwise_loglik(10**8)


@pytest.fixture(scope="module")
def awkward(table):
    X = pd.DataFrame({"Intercept": 1.0, "<b>$x_{$\x1b[2J": table.x})
    return cl.fit(table.y, X, family="poisson", prior=Normal(0, 2)).posterior()


def test_labels_stay_text(awkward):
    assert "Normal(0, 2)" in repr(awkward) and "\x1b" not in repr(awkward)
    assert "&lt;b&gt;" in awkward._repr_html_() and "<b>" not in awkward._repr_html_()


def test_plot_draws_the_density_on_the_axes_given(awkward):
    figure = host("matplotlib.figure").Figure()
    ax = figure.subplots()
    assert awkward.plot(ax=ax) is ax
    figure.draw_without_rendering()
    x, density = ax.lines[0].get_data()
    law = stats.norm(awkward.mean.iloc[1], awkward.sd.iloc[1])
    assert_allclose(density, law.pdf(x), atol=0.01 * density.max())


def test_demo_shows_the_posterior(capsys):
    demo.run()
    assert "0.300515 [0.298367, 0.302665]" in capsys.readouterr().out


def test_a_marginal_likelihood_that_overflows_is_infinite():
    values = 1e-6 * np.random.default_rng(0).normal(size=100)
    prior = {"Intercept": cl.priors.Normal(0, 1), "log_sigma": cl.priors.Normal(-14, 2)}
    post = cl.fit(values, family="normal", prior=prior).posterior()
    assert 710 < post.log_marginal_likelihood < post.marginal_likelihood == np.inf
