import pickle

import numpy as np
import pytest
from hosts import host, require, run_python
from interop_cases import BINOMIAL, CASES, NORMAL, every_case, gradient_of, make_case
from numpy.testing import assert_allclose, assert_array_equal
from observed_cases import CASES as LAWS
from observed_cases import OTHER, every_law

import censlik as cl

pm = host("pymc")
pytensor = host("pytensor")
pt = host("pytensor.tensor")
loglik = host("censlik.interop.pymc").loglik
observe = host("censlik.interop.pymc").observe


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


def model_of(case, sd=1):
    with pm.Model(coords={"row": list("abcdef")}) as model:
        eta = case.base + pm.Normal("shift", 0, sd)
        observe("y", case.likelihood, eta, *case.scales, dims="row")
    return model


@every_law
def test_data_log_likelihoods_and_draws_are_scipys(case):
    with model_of(case, 0.3) as model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        prior = pm.sample_prior_predictive(500, random_seed=0)
        assert_allclose(prior.observed_data["y"], case.recorded)
        case.check_draws(prior.prior["shift"][0], prior.prior_predictive["y"].values[0])
        pointwise = model.compile_logp(model["y"], sum=False)({"shift": 0.2})[0]
        assert_allclose(pointwise, case.loglik(0.2))
        other = pm.observe(model, {"y": OTHER})
        found = other.compile_logp(other["y"], sum=False)({"shift": 0.2})[0]
        assert_allclose(found, case.loglik(0.2, OTHER))


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:pymc")  # its first, wild steps
def test_loo_is_that_of_quadrature_and_the_posterior_predicts():
    case, quiet = LAWS["negative_binomial"], {"progressbar": False, "random_seed": 0}
    with model_of(case):
        found = pm.sample(2000, tune=300, chains=1, compute_convergence_checks=False, **quiet)
        pm.compute_log_likelihood(found, progressbar=False)
        new = pm.sample_posterior_predictive(found, **quiet).posterior_predictive["y"]
    assert found.log_likelihood["y"].dims == ("chain", "draw", "row")
    case.check_loo(host("arviz").loo(found, pointwise=True))
    case.check_draws(found.posterior["shift"][0], new.values[0])


def test_the_density_follows_observed_values_that_change():
    case = LAWS["normal"]
    values = pytensor.shared(np.array(case.recorded, float))
    model = pm.observe(model_of(case), {"y": values})
    logp = model.compile_logp(model["y"], sum=False, mode="FAST_COMPILE")
    slope = model.compile_dlogp(mode="FAST_COMPILE")
    assert_allclose(logp({"shift": 0.2})[0], case.loglik(0.2))
    values.set_value(OTHER + 0.0)
    assert_allclose(logp({"shift": 0.2})[0], case.loglik(0.2, OTHER))
    rise = case.loglik(1e-5, OTHER) - case.loglik(-1e-5, OTHER)
    assert_allclose(slope({"shift": 0.0}), rise.sum() / 2e-5, rtol=1e-6)


@pytest.mark.parametrize("backend", ["NUMBA", "JAX"])
def test_an_observed_variable_compiles_whole(backend, recwarn):
    require(backend.lower())
    case = LAWS["lognormal"]
    model = model_of(case)
    found = model.compile_logp(model["y"], mode=backend)({"shift": 0.2})
    assert_allclose(found, case.loglik(0.2).sum())
    assert not [warning for warning in recwarn if "object mode" in str(warning.message)]


def test_data_of_another_length_are_refused_with_advice():
    with pm.Model():
        y = observe("y", LAWS["poisson"].likelihood, pm.Data("x", np.zeros(6)))
        pm.set_data({"x": np.zeros(4)})
    with pytest.raises(ValueError, match=r"4 values.*6 rows\. To predict"):
        pm.draw(y, mode="FAST_COMPILE")


def test_single_precision_still_knows_the_censored_rows():
    case = LAWS["lognormal"]
    with pytensor.config.change_flags(floatX="float32", mode="FAST_COMPILE"):
        model = model_of(case)
        found = model.compile_logp(model["y"], sum=False)({"shift": np.float32(0.25)})[0]
    assert_allclose(found, case.loglik(0.25), rtol=1e-6)


def test_observe_takes_one_value_for_all_rows_but_no_batch():
    likelihood = LAWS["poisson"].likelihood
    with pm.Model() as model:
        y = observe("y", likelihood, pm.Normal("eta"))
        with pytest.raises(ValueError, match="scalars or vectors"):
            observe("z", likelihood, np.zeros((2, 6)))
    assert pm.draw(y, 3, mode="FAST_COMPILE").shape == (3, 6)
    found = model.compile_logp(y, mode="FAST_COMPILE")({"eta": -1.0})
    assert_allclose(found, likelihood.loglik(-1.0).sum())


WORKER = """
import pickle, sys, warnings
warnings.filterwarnings("error", ".*object mode")
print(*pickle.load(open(sys.argv[1], "rb"))(-0.7))
"""


@pytest.mark.parametrize("backend", ["NUMBA", "JAX"])
def test_a_new_process_runs_a_compiled_function(backend, tmp_path):
    """As the workers of pm.sample do, where they are spawned."""
    require(backend.lower())
    likelihood, eta = make_case(BINOMIAL).likelihood, pt.dscalar()
    function = pytensor.function([eta], loglik(likelihood, eta), mode=backend)
    (tmp_path / "function").write_bytes(host("cloudpickle").dumps(function))
    printed = run_python("-c", WORKER, tmp_path / "function")
    assert_allclose(np.array(printed.split(), float), likelihood.loglik(-0.7))
