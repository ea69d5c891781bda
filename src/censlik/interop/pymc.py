"""Censored observations and log-likelihoods for PyMC, on PyTensor's C, Numba and JAX backends."""

from __future__ import annotations

from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from ..likelihood import Likelihood
from ._observed import recorded, replicated
from ._shared import as_array, needs_extra, pack, parameters_of, result_shape

with needs_extra("pymc"):
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.graph.basic import Variable
    from pytensor.tensor import TensorVariable
    from pytensor.tensor.blockwise import Blockwise

    from ._pytensor.op import CensoredDerivatives, PreparedColumns

__all__ = ["loglik", "observe"]

Parameter: TypeAlias = TensorVariable | ArrayLike


def observe(
    name: str,
    likelihood: Likelihood,
    eta: Parameter,
    log_scale: Parameter | None = None,
    *,
    dims: str | None = None,
) -> TensorVariable:
    """Add the rows to the current model as an observed variable, with one log-likelihood a row.

    Parameters
    ----------
    name : str
        The variable's name.
    likelihood : Likelihood
        The rows.
    eta, log_scale : tensor_like
        Scalars, or one value a row.
    dims : str, optional
        The model's dimension for the rows.

    Returns
    -------
    TensorVariable
        Its data are each row's value, its one limit, or the middle of its range. Its predictive
        draws are new values of Y, before any censoring.

    Examples
    --------
    >>> likelihood = cl.Likelihood("poisson", cl.Censored([1, 12], [9, 12]))
    >>> with pm.Model():
    ...     deaths = observe("deaths", likelihood, pm.Normal("log_rate", 2, 1))
    >>> pm.draw(deaths, 50).shape
    (50, 2)
    """
    parameters, record = _as_tensors(likelihood, eta, log_scale), recorded(likelihood)
    if any(p.ndim > 1 for p in parameters):
        raise ValueError("To observe rows, eta and log_scale must be scalars or vectors.")

    def logp(value: TensorVariable, *given: TensorVariable) -> TensorVariable:
        return _loglik(
            likelihood, PreparedColumns(likelihood)(value), _as_tensors(likelihood, *given)
        )

    def random(*given: np.ndarray, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        return replicated(likelihood, rng, size, record.dtype, *given)

    methods = {"logp": logp, "random": random, "class_name": "Censlik"}
    return pm.CustomDist(
        name, *parameters, **methods, observed=record, dtype=record.dtype.name, dims=dims
    )


def loglik(
    likelihood: Likelihood, eta: Parameter, log_scale: Parameter | None = None
) -> TensorVariable:
    """Each row's log-likelihood, as a twice differentiable float64 tensor.

    Parameters
    ----------
    likelihood : Likelihood
        The rows.
    eta, log_scale : tensor_like
        Scalars, or with last axis n.

    Examples
    --------
    >>> loglik(cl.Likelihood("poisson", cl.Censored([0], [1])), 0.0).eval().round(4)
    array([-0.3069])
    """
    parameters = _as_tensors(likelihood, eta, log_scale)
    return _loglik(likelihood, pt.constant(pack(likelihood)[4], name="rows"), parameters)


def _loglik(
    likelihood: Likelihood, columns: object, parameters: list[TensorVariable]
) -> TensorVariable:
    op = CensoredDerivatives(pack(likelihood)[:4], 0, tuple(min(p.ndim, 1) for p in parameters))
    parameters = [
        pt.broadcast_to(p, (*p.shape[:-1], likelihood.n)) if p.type.shape[-1:] == (1,) else p
        for p in parameters
    ]
    batched = any(p.ndim > 1 for p in parameters)
    return cast(TensorVariable, (Blockwise(op) if batched else op)(columns, *parameters))


def _as_tensors(
    likelihood: Likelihood, eta: Parameter, log_scale: Parameter | None = None
) -> list[TensorVariable]:
    parameters = [
        pt.as_tensor_variable(p if _is_symbolic(p) else as_array(p)).astype("float64")
        for p in parameters_of(likelihood, eta, log_scale)
    ]
    n = likelihood.n
    for position, p in enumerate(parameters):  # unknown lengths are checked when the graph runs
        shape = tuple(n if size is None else size for size in p.type.shape)
        result_shape(n, *[()] * position, shape)
    return [p[0] if p.type.shape == (1,) else p for p in parameters]


def _is_symbolic(values: object) -> bool:
    if isinstance(values, (list, tuple)):
        return any(map(_is_symbolic, values))
    return isinstance(values, Variable)
