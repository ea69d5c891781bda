from functools import partial

import numpy as np
import pytest
from hosts import host
from interop_cases import BINOMIAL, NORMAL, every_case, gradient_of, hessian_of, make_case
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl

torch = host("torch")
loglik = host("censlik.interop.torch").loglik


def leaves(arrays, dtype=None):
    return tuple(torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays)


@every_case
def test_value_and_gradient_are_the_kernels(case):
    expected, parameters = case.expected(), leaves(case.parameters)
    values = loglik(case.likelihood, *parameters)
    values.sum().backward()
    assert_array_equal(values.detach(), expected.loglik)
    assert_array_equal([p.grad.numpy() for p in parameters], gradient_of(expected))


@every_case
def test_gradcheck_and_gradgradcheck(case):
    function, parameters = partial(loglik, case.likelihood), leaves(case.parameters)
    assert torch.autograd.gradcheck(
        function, parameters, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, parameters, check_fwd_over_rev=True)


@pytest.mark.parametrize("shapes", [((), ()), ((13,), (1,)), ((2, 13), ()), ((2, 1, 13), (3, 1))])
def test_gradients_are_summed_over_broadcast_axes(shapes):
    function = partial(loglik, make_case(NORMAL).likelihood)
    parameters = leaves(np.random.default_rng(0).uniform(0.5, 1, shape) for shape in shapes)
    assert torch.autograd.gradcheck(function, parameters)
    assert torch.autograd.gradgradcheck(function, parameters)


def test_functional_transforms():
    case = make_case(NORMAL)
    likelihood, (eta, log_scale) = case.likelihood, map(torch.tensor, case.parameters)
    blocks = torch.func.hessian(lambda p: loglik(likelihood, *p).sum())((eta, log_scale))
    assert_array_equal([[b.numpy() for b in row] for row in blocks], hessian_of(case.expected()))
    scales = torch.linspace(-1, 1, 4, dtype=torch.float64)
    slopes = torch.vmap(torch.func.grad(lambda s: loglik(likelihood, eta, s).sum()))(scales)
    assert_allclose(slopes, [likelihood.derivatives(eta, s.item()).d_scale.sum() for s in scales])


def test_repeated_backward_passes_accumulate():
    case = make_case(BINOMIAL)
    (eta,) = leaves(case.parameters)
    total = loglik(case.likelihood, eta).sum()
    for _ in range(3):
        total.backward(retain_graph=True)
    assert_allclose(eta.grad, 3 * case.expected().d_eta)


def test_result_has_the_parameters_type():
    likelihood, (eta, _) = make_case(NORMAL)
    strided = torch.tensor(np.repeat(eta, 2), dtype=torch.float32)[::2]
    found = loglik(likelihood, strided, 0.5)
    assert found.dtype == torch.float32
    assert_array_equal(found, likelihood.loglik(strided, 0.5).astype(np.float32))
    assert loglik(likelihood, strided.bfloat16(), 0.5).dtype == torch.bfloat16
    assert_array_equal(loglik(likelihood, eta, 1), likelihood.loglik(eta, 1))


def test_misuse_is_named():
    likelihood, (eta,) = make_case(BINOMIAL)
    with pytest.raises(ValueError, match="last axis 13"):
        loglik(likelihood, torch.tensor(eta)[:, None])
    with pytest.raises(ValueError, match="CPU"):
        loglik(likelihood, torch.empty(13, device="meta"))
    grad = torch.func.grad
    with pytest.raises(NotImplementedError, match="no third"):
        grad(grad(grad(lambda e: loglik(likelihood, e).sum())))(torch.tensor(0.0))


@pytest.mark.parametrize("outer", ["jacfwd", "jacrev"])
@pytest.mark.parametrize("inner", ["jacfwd", "jacrev"])
def test_every_nesting_of_modes_gives_the_hessian(outer, inner):
    case = make_case(NORMAL)
    slopes = getattr(torch.func, inner)(lambda p: loglik(case.likelihood, *p).sum())
    blocks = getattr(torch.func, outer)(slopes)(tuple(map(torch.tensor, case.parameters)))
    assert_array_equal([[b.numpy() for b in row] for row in blocks], hessian_of(case.expected()))


def test_one_whole_graph_serves_any_likelihood():
    total = torch.compile(lambda *a: loglik(*a).sum(), backend="aot_eager", fullgraph=True)
    for n in (13, 7):
        likelihood, (eta, _) = make_case(NORMAL, n)
        parameters, expected = leaves([eta, np.array(0.3)]), likelihood.derivatives(eta, 0.3)
        total(likelihood, *parameters).backward()
        assert_array_equal(parameters[0].grad, expected.d_eta)
        assert_allclose(parameters[1].grad, expected.d_scale.sum())


def test_traced_graphs_follow_new_parameters():
    from torch.fx.experimental.proxy_tensor import make_fx

    likelihood, (eta,) = make_case(BINOMIAL)

    class Total(torch.nn.Module):
        def forward(self, eta):
            return loglik(likelihood, eta).sum()

    start, expected = torch.zeros(13, dtype=torch.float64), likelihood.derivatives(eta)
    assert_array_equal(make_fx(torch.func.grad(Total()))(start)(torch.tensor(eta)), expected.d_eta)
    (leaf,) = leaves([eta])
    torch.export.export(Total(), (start,)).module()(leaf).backward()
    assert_array_equal(leaf.grad, expected.d_eta)


def test_numpy_parameters_keep_their_digits_and_their_masks():
    likelihood = cl.Likelihood("normal", [1e9 + 1, 0.0])
    eta = np.ma.array([1e9 + 1, 0.0], mask=[False, True])
    assert_allclose(loglik(likelihood, eta, torch.tensor(0.0)), [-np.log(2 * np.pi) / 2, np.nan])
    with pytest.raises(ValueError, match="real numbers"):
        loglik(likelihood, np.ones(2) + 1j, 0.0)
    with pytest.raises(ValueError, match="not None"):
        loglik(likelihood, None, 0.0)
    with pytest.raises(ValueError, match="differ in shape"):
        loglik(likelihood, torch.ones(3, 2), torch.ones(4, 2))
