"""Censored log-likelihoods for PyMC, on PyTensor's C, Numba and JAX backends."""

from __future__ import annotations

from typing import Any

from ..likelihood import Likelihood
from ._shared import as_array, needs_extra, pack, parameters_of, result_shape

with needs_extra("pymc"):
    import pytensor.tensor as pt
    from pytensor.graph.basic import Variable
    from pytensor.tensor.blockwise import Blockwise

    from ._pytensor.op import CensoredDerivatives


def loglik(likelihood: Likelihood, eta: Any, log_scale: Any = None) -> Any:
    """Each row's log-likelihood as a twice differentiable float64 tensor, for `pymc.Potential`.

    `eta` and `log_scale` are scalars or have last axis n.
    """
    parameters = [
        pt.as_tensor_variable(p if _is_symbolic(p) else as_array(p)).astype("float64")
        for p in parameters_of(likelihood, eta, log_scale)
    ]
    n = likelihood.n
    for position, p in enumerate(parameters):  # unknown lengths are checked when the graph runs
        shape = tuple(n if size is None else size for size in p.type.shape)
        result_shape(n, *[()] * position, shape)
    parameters = [p[0] if p.type.shape == (1,) else p for p in parameters]

    packed = pack(likelihood)
    op: Any = CensoredDerivatives(packed[:4], 0, tuple(min(p.ndim, 1) for p in parameters))
    if any(p.ndim > 1 for p in parameters):
        op = Blockwise(op)
        parameters = [
            pt.broadcast_to(p, (*p.shape[:-1], n)) if p.type.shape[-1:] == (1,) else p
            for p in parameters
        ]
    return op(pt.constant(packed[4], name="rows"), *parameters)


def _is_symbolic(values: Any) -> bool:
    if isinstance(values, (list, tuple)):
        return any(map(_is_symbolic, values))
    return isinstance(values, Variable)
