import gc

import numpy as np
import pandas as pd
import pytest
from hosts import ROOT, compile_c, host
from interop_cases import (
    BINOMIAL,
    NORMAL,
    every_case,
    gradient_of,
    hessian_of,
    make_case,
    reference_cases,
)
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl

jax = host("jax")
jnp = jax.numpy
loglik = host("censlik.interop.jax").loglik


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def summed(likelihood):
    return lambda parameters: loglik(likelihood, *parameters).sum()


@every_case
def test_value_gradient_and_hessian_are_the_kernels(case):
    expected, total = case.expected(), summed(case.likelihood)
    assert_array_equal(loglik(case.likelihood, *case.parameters), expected.loglik)
    assert_array_equal(jax.jit(jax.grad(total))(case.parameters), gradient_of(expected))
    assert_array_equal(jax.jit(jax.hessian(total))(case.parameters), hessian_of(expected))


def test_far_tails_keep_every_bit():
    for case in reference_cases():
        expected = case.expected()
        assert_array_equal(loglik(case.likelihood, *case.parameters), expected.loglik)
        gradient = jax.grad(summed(case.likelihood))(case.parameters)
        assert_allclose(gradient, gradient_of(expected), rtol=0, atol=1e-307)


def test_every_mode_of_differentiation_agrees_with_differences():
    from jax.test_util import check_grads

    likelihood, (eta, _) = make_case(NORMAL)
    check_grads(lambda *p: loglik(likelihood, *p), (jnp.array(eta), jnp.array(0.3)), order=2)
    check_grads(lambda mean: loglik(likelihood, mean, 0.3), (jnp.array(2.0),), order=2)


def test_nested_vmaps_cross_eta_with_log_scale():
    likelihood, (eta, _) = make_case(NORMAL)
    etas, scales = eta + np.arange(24).reshape(2, 3, 4, 1) / 9, np.linspace(-1, 1, 5)
    over_etas = jax.vmap(jax.vmap(lambda e, s: loglik(likelihood, e, s), (1, None)), (0, None))
    found = jax.jit(jax.vmap(over_etas, (None, 0)))(etas, scales)
    assert_array_equal(found, [likelihood.loglik(etas.swapaxes(1, 2), s) for s in scales])
    slopes = jax.vmap(jax.grad(lambda s: loglik(likelihood, eta, s).sum()))(scales)
    assert_allclose(slopes, [likelihood.derivatives(eta, s).d_scale.sum() for s in scales])


def test_default_precision_rounds_the_results_but_not_the_data():
    likelihood = cl.Likelihood("normal", cl.Censored([1.0, 2.0], [1 + 1e-9, np.inf]))
    with jax.enable_x64(False):
        found = jax.jit(lambda eta: loglik(likelihood, eta, 0.5))(jnp.ones(2))
    assert found.dtype == np.float32
    assert_array_equal(found, likelihood.loglik(1.0, 0.5).astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_share_large_work(dtype):
    likelihood, (eta,) = make_case(BINOMIAL, 70_001, threads=3)
    etas = np.array([eta, eta + 1, eta - 1], dtype)
    assert_array_equal(loglik(likelihood, etas), likelihood.loglik(etas).astype(dtype))


def test_other_kinds_of_parameter():
    likelihood, (eta,) = make_case(BINOMIAL)
    for given in (1, list(eta), pd.Series(eta), eta.astype(">f8"), np.ma.masked_less(eta, -1)):
        assert_array_equal(loglik(likelihood, given), likelihood.loglik(given))
    assert loglik(likelihood, jnp.zeros(13, jnp.bfloat16)).dtype == jnp.bfloat16
    assert loglik(likelihood.take(slice(0)), 0.0).shape == (0,)
    assert loglik(likelihood, np.zeros((0, 13))).shape == (0, 13)


def test_compiled_function_outlives_its_likelihood():
    likelihood, (eta,) = make_case(BINOMIAL, 5000)
    expected = likelihood.loglik(eta)
    compiled = jax.jit(loglik, static_argnums=0).lower(likelihood, eta).compile()
    del likelihood
    jax.clear_caches()
    gc.collect()
    assert_array_equal(compiled(eta), expected)


def test_misuse_is_named():
    likelihood, (eta,) = make_case(BINOMIAL)
    with pytest.raises(ValueError, match="last axis 13"):
        loglik(likelihood, eta[:, None])
    with pytest.raises(ValueError, match="no log_scale"):
        loglik(likelihood, eta, 0.0)
    with pytest.raises(TypeError, match="Likelihood"):
        loglik("binomial", eta)
    with pytest.raises(NotImplementedError, match="no third"):
        jax.grad(jax.grad(jax.grad(lambda e: loglik(likelihood, e).sum())))(0.0)


def test_our_view_of_the_ffi_is_the_installed_one():
    source = ROOT / "tests/interop/xla_layout.c"
    compile_c("-fsyntax-only", "-isystem", jax.ffi.include_dir(), "-I", ROOT / "csrc", source)


def test_hessian_through_a_scan_of_minibatches():
    case = make_case(NORMAL, 12)
    batches = np.random.default_rng(0).permutation(12).reshape(3, 4)

    def of_batch(parameters, rows):
        return loglik(case.likelihood, *(p[rows] for p in parameters), rows=rows).sum()

    def scanned(parameters):
        return jax.lax.map(lambda rows: of_batch(parameters, rows), batches).sum()

    def mapped(parameters):
        return jax.vmap(of_batch, (None, 0))(parameters, batches).sum()

    for total in (scanned, mapped):
        found = jax.jit(jax.hessian(total))(case.parameters)
        assert_array_equal(found, hessian_of(case.expected()))


def test_gradient_under_shard_map():
    likelihood, (eta, _) = make_case(NORMAL)
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], "draws"), jax.P("draws")
    sharded = jax.shard_map(
        lambda etas: loglik(likelihood, etas, 0.3), mesh=mesh, in_specs=split, out_specs=split
    )
    found = jax.grad(lambda etas: sharded(etas).sum())(eta[None])
    assert_array_equal(found[0], likelihood.derivatives(eta, 0.3).d_eta)


def test_positions_out_of_range_are_never_clamped():
    likelihood, (eta,) = make_case(BINOMIAL)
    for rows in ([0, 13], np.array([-14]), jnp.array([2, 99]), np.array([2**32])):
        with pytest.raises(IndexError):
            loglik(likelihood, 0.0, rows=rows)
    for rows in ([0, -1], eta > -0.7, slice(2, 9, 3)):
        assert_array_equal(loglik(likelihood, 0.1, rows=rows), likelihood.loglik(0.1)[rows])

    def values(etas, rows):
        return loglik(likelihood, etas, rows=rows)

    rows, d = jnp.array([12, 13, -1, -14]), likelihood.derivatives(0.0)
    assert_array_equal(jax.jit(values)(0.0, rows), [d.loglik[12], np.nan] * 2)
    slopes = jax.jit(jax.grad(lambda *given: values(*given).sum()))(jnp.zeros(4), rows)
    assert_array_equal(slopes, [d.d_eta[12], np.nan] * 2)


def test_strict_promotion():
    likelihood, (eta, _) = make_case(NORMAL)
    etas = np.array([eta, eta + 1])
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        slopes = jax.grad(lambda e: loglik(likelihood, e, 0.25).sum())(etas)
        mapped = jax.vmap(lambda e, rows: loglik(likelihood, e, 0.25, rows=rows), (None, 0))
        picked = mapped(etas[:, :2], np.array([[0, 1]]))
    assert_array_equal(slopes, likelihood.derivatives(etas, 0.25).d_eta)
    assert_array_equal(picked[0], likelihood.loglik(etas, 0.25)[:, :2])


def test_a_likelihood_is_an_argument_like_any_other():
    likelihood, (eta, _) = make_case(NORMAL, truncated=True)
    other, traces = likelihood.take(slice(None, None, -1)), []

    @jax.jit
    def mean(rows, eta):
        traces.append(rows)
        return loglik(rows, eta, 0.3).sum() / len(rows)

    expected = [each.loglik(eta, 0.3).mean() for each in (likelihood, other)]
    assert_allclose([mean(likelihood, eta), mean(other, eta)], expected)
    assert len(traces) == 1
    stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), likelihood, other)
    assert_allclose(jax.vmap(mean, (0, None))(stack, eta), expected)
    carried = jax.lax.fori_loop(0, 2, lambda _, rows: rows, likelihood)
    assert_array_equal(carried.loglik(eta, 0.3), likelihood.loglik(eta, 0.3))
    with pytest.raises(ValueError, match="rows="):
        mean(jax.tree.map(lambda leaf: leaf[:3], likelihood), eta)
    for misuse in (lambda rows: rows.loglik(0.0, 0.0), lambda rows: rows.lower):
        with pytest.raises(TypeError, match="traced Likelihood"):
            jax.jit(misuse)(likelihood)
