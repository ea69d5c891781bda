import pickle

import numpy as np
import pytest
from hosts import host, require
from interop_cases import BINOMIAL, CASES, NORMAL, every_case, gradient_of, make_case
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl

pm = host("pymc")
pytensor = host("pytensor")
pt = host("pytensor.tensor")
loglik = host("censlik.interop.pymc").loglik


def check_two_orders(case, mode):
    inputs = [pt.dvector() for _ in case.parameters]
    values = loglik(case.likelihood, *inputs)
    gradient = pytensor.grad(values.sum(), inputs)
    bends = pytensor.grad(gradient[-1].sum(), inputs)
    function = pytensor.function(inputs, [values, *gradient, *bends], mode=mode)
    d = case.expected()
    last_row = [d.d_eta_eta] if d.d_scale is None else [d.d_eta_scale, d.d_scale_scale]
    assert_array_equal(function(*case.parameters), [d.loglik, *gradient_of(d), *last_row])
    return function


@every_case
def test_value_and_derivatives_are_the_kernels(case):
    check_two_orders(case, "FAST_COMPILE")


@pytest.mark.parametrize("backend", ["CVM", "NUMBA", "JAX"])
@pytest.mark.parametrize("name", ["binomial-logit", "normal-truncated"])
def test_each_backend_makes_one_pass(backend, name, recwarn):
    if backend != "CVM":
        require(backend.lower())
    mode = pytensor.compile.Mode("cvm", "fast_run") if backend == "CVM" else backend
    function = check_two_orders(CASES[name], mode)
    operations = [type(node.op).__name__ for node in function.maker.fgraph.apply_nodes]
    assert operations.count("CensoredDerivatives") == 1
    assert not [warning for warning in recwarn if "object mode" in str(warning.message)]
    with pytest.raises(ValueError, match="one value a row"):
        function(*(p[1:] for p in CASES[name].parameters))


def test_scalars_and_draws():
    likelihood, (eta, _) = make_case(NORMAL)
    etas, scale = pt.dmatrix(), pt.dscalar()
    values = loglik(likelihood, etas, scale)
    function = pytensor.function([etas, scale], [values, pytensor.grad(values.sum(), scale)])
    draws = np.array([eta, eta + 1])
    expected = likelihood.derivatives(draws, 0.3)
    found = function(draws, 0.3)
    assert_array_equal(found[0], expected.loglik)
    assert_allclose(found[1], expected.d_scale.sum())
    assert_array_equal(loglik(likelihood, 2.1, [0.3]).eval(), likelihood.loglik(2.1, 0.3))


def test_a_model_has_the_density_of_pymcs_own_and_pickles():
    y = np.array([0.0, 0.0, 1.5, 2.5])
    with pm.Model() as ours:
        likelihood = cl.Likelihood("normal", cl.Censored.left(y, y == 0))
        pm.Potential("y", loglik(likelihood, pm.Normal("mean"), pm.Normal("log_sigma")))
    with pm.Model() as theirs:
        latent = pm.Normal.dist(pm.Normal("mean"), pt.exp(pm.Normal("log_sigma")))
        pm.Censored("y", latent, lower=0, upper=None, observed=y)
    point = {"mean": 0.4, "log_sigma": 0.2}
    assert_allclose(ours.compile_logp()(point), theirs.compile_logp()(point))
    gradient = pickle.loads(host("cloudpickle").dumps(ours.compile_dlogp()))
    # PyMC's own gradient is good to about single precision.
    assert_allclose(gradient(point), theirs.compile_dlogp()(point), rtol=1e-6)


def test_a_column_is_refused():
    with pytest.raises(ValueError, match="last axis 13"):
        loglik(make_case(BINOMIAL).likelihood, pt.dvector()[:, None])


def test_parameters_need_not_be_tensors():
    likelihood, (eta,) = make_case(BINOMIAL)
    packed = np.rec.fromarrays([eta, np.zeros(13, "i4")])["f0"]
    for given in (packed, eta.astype(">f8"), [*map(pt.constant, eta)]):
        assert_array_equal(
            loglik(likelihood, given).eval(mode="FAST_COMPILE"), likelihood.loglik(eta)
        )


def test_a_custom_distribution_has_pointwise_log_likelihoods():
    likelihood, (eta,) = make_case(BINOMIAL)
    with pm.Model():
        shifted = pm.Normal("shift") + eta
        pm.CustomDist("y", shifted, logp=lambda _, e: loglik(likelihood, e), observed=np.zeros(13))
        found = pm.sample(5, tune=5, chains=1, progressbar=False, compute_convergence_checks=False)
        pm.compute_log_likelihood(found, progressbar=False)
    shifts = found.posterior["shift"].to_numpy()
    assert_allclose(found.log_likelihood["y"], likelihood.loglik(shifts[..., None] + eta))
