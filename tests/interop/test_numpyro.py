import numpy as np
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal
from observed_cases import CASES, OTHER, every_law

import censlik as cl

jax = host("jax")
numpyro = host("numpyro")
observe = host("censlik.interop.numpyro").observe
infer, handlers = numpyro.infer, numpyro.handlers
KEY = jax.random.key(0)
SHIFTS = np.linspace(-0.3, 0.3, 500)


@pytest.fixture(autouse=True)
def single_precision():
    """NumPyro's default, which PyTensor changes for the process."""
    with jax.enable_x64(False):
        yield


def model_of(case, sd=1):
    def model(likelihood=case.likelihood):
        shift = numpyro.sample("shift", numpyro.distributions.Normal(0, sd))
        with numpyro.plate("rows", len(likelihood)):
            observe("y", likelihood, case.base + shift, *case.scales)

    return model


@every_law
def test_data_log_likelihoods_and_draws_are_scipys(case):
    model = model_of(case)
    site = handlers.trace(handlers.seed(model, 0)).get_trace()["y"]
    assert site["is_observed"]
    assert_allclose(site["value"], case.recorded)
    assert site["fn"].support(site["value"]).all()
    pointwise = infer.log_likelihood(model, {"shift": SHIFTS})["y"]
    assert_allclose(pointwise, case.loglik(SHIFTS), rtol=1e-5)
    case.check_draws(SHIFTS, np.asarray(infer.Predictive(model, {"shift": SHIFTS})(KEY)["y"]))

    conditioned = handlers.condition(model, {"y": OTHER})
    found = infer.log_likelihood(conditioned, {"shift": SHIFTS})["y"]
    assert_allclose(found, case.loglik(SHIFTS, OTHER), rtol=1e-5)


@pytest.mark.parametrize("way", ["plain", "parallel", "unconditioned", "jitted"])
def test_prior_predictive(way):
    case = CASES["poisson"]
    model = model_of(case, 0.3)
    model = handlers.uncondition(model) if way == "unconditioned" else model
    predict = infer.Predictive(model, num_samples=500, parallel=way == "parallel")
    found = (jax.jit(predict) if way == "jitted" else predict)(KEY, case.likelihood)
    case.check_draws(found["shift"], np.asarray(found["y"]))


def test_a_mask_of_the_models_own_leaves_the_predictive_draws():
    case, kept = CASES["poisson"], np.arange(6) < 4
    model = handlers.mask(model_of(case), mask=kept)
    case.check_draws(SHIFTS, np.asarray(infer.Predictive(model, {"shift": SHIFTS})(KEY)["y"]))
    found = infer.log_likelihood(model, {"shift": SHIFTS})["y"]
    assert_allclose(found, case.loglik(SHIFTS) * kept, rtol=1e-5)


def test_each_step_of_a_scan_observes_its_own_rows():
    from numpyro.contrib.control_flow import scan

    case = CASES["negative_binomial"]
    halves = (case.likelihood.take(rows) for rows in np.arange(6).reshape(2, 3))
    steps = jax.tree.map(lambda *a: jax.numpy.stack(a), *halves), case.base.reshape(2, 3)

    def step(shift, given):
        return shift, observe("y", given[0], given[1] + shift, *case.scales)

    def model():
        scan(step, numpyro.sample("shift", numpyro.distributions.Normal()), steps)

    found = infer.log_likelihood(model, {"shift": SHIFTS[:3]})["y"]
    assert_allclose(found.reshape(3, 6), case.loglik(SHIFTS[:3]), rtol=1e-5)
    draws = infer.Predictive(model, {"shift": SHIFTS})(KEY)["y"]
    case.check_draws(SHIFTS, np.asarray(draws).reshape(-1, 6))


def test_a_subsample_is_scaled_up_and_stays_in_compiled_code():
    case, rows = CASES["normal"], np.array([4, 1, 2])

    def model():
        with numpyro.plate("rows", 6, subsample_size=3) as at:
            observe("y", case.likelihood, jax.numpy.asarray(case.base)[at], *case.scales, rows=at)

    density = jax.jit(lambda at: infer.util.log_density(model, (), {}, {"rows": at})[0])
    assert_allclose(density(rows), 2 * case.loglik(0.0)[rows].sum(), rtol=1e-5)
    assert "callback" not in density.lower(rows).as_text()


def test_double_precision_reaches_the_draws():
    def model():
        observe("y", cl.Likelihood("normal", [1e12]), 1e12 + 7, -9.0)

    with jax.enable_x64(True):
        found = np.asarray(infer.Predictive(model, num_samples=2)(KEY)["y"])
    assert_allclose(found - 1e12, 7, atol=0.01)


def test_a_vague_prior_gives_no_negative_counts():
    def model():
        observe("y", cl.Likelihood("poisson", [1, 2]), np.array([25.0, 900.0]))

    assert_array_equal(infer.Predictive(model, num_samples=2)(KEY)["y"], 2**31 - 1)


@pytest.mark.parametrize("traced", [False, True])
def test_loo_is_that_of_quadrature(traced):
    az, case = host("arviz"), CASES["negative_binomial"]
    options = {"num_warmup": 300, "num_samples": 2000, "progress_bar": False}
    mcmc = infer.MCMC(infer.NUTS(model_of(case)), **options, jit_model_args=traced)
    mcmc.run(KEY, case.likelihood)
    data = az.from_numpyro(mcmc, log_likelihood=True)
    assert_array_equal(data.observed_data["y"], case.recorded)
    case.check_loo(az.loo(data, pointwise=True))


def test_the_distribution_scores_its_own_draws_and_can_be_inspected():
    case = CASES["lognormal"]
    model = handlers.substitute(model_of(case), {"shift": 0.25})
    law = handlers.trace(model).get_trace()["y"]["fn"]
    draws = np.asarray(law.sample(KEY, (3,)))
    assert_allclose(jax.jit(law.log_prob)(draws), case.loglik(0.25, draws), rtol=1e-5)
    relations = infer.inspect.get_model_relations(model_of(case))
    assert relations["sample_sample"]["y"] == ["shift"]
