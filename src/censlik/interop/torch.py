"""Censored log-likelihoods for PyTorch on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..likelihood import Likelihood
from ._shared import (
    NO_THIRD_DERIVATIVE,
    SLOPES,
    Packed,
    as_array,
    evaluate,
    needs_extra,
    outputs_of,
    pack,
    parameters_of,
    result_shape,
)

with needs_extra("torch"):
    import torch
    from torch import Tensor
    from torch.autograd import forward_ad

__all__ = ["loglik"]

Parameter: TypeAlias = Tensor | ArrayLike
_Context: TypeAlias = Any  # as in PyTorch's own signatures: each Function adds attributes to it
_Slopes: TypeAlias = tuple[Tensor | None, ...]

_WORKING = (torch.float64, torch.float32)


def loglik(likelihood: Likelihood, eta: Parameter, log_scale: Parameter | None = None) -> Tensor:
    """Each row's log-likelihood, twice differentiable, and open to `torch.func`.

    Parameters
    ----------
    likelihood : Likelihood
        The rows. For a minibatch, pass ``likelihood.take(rows)``.
    eta, log_scale : Tensor or array_like
        Scalars, or with last axis n. The result has their floating type, but the data and the
        arithmetic are float64.

    Examples
    --------
    >>> eta = torch.zeros(1, requires_grad=True)
    >>> loglik(cl.Likelihood("poisson", cl.Censored([0], [1])), eta).sum().backward()
    >>> eta.grad
    tensor([-0.5000])
    """
    parameters, dtype = _as_tensors(parameters_of(likelihood, eta, log_scale))
    result_shape(likelihood.n, *[p.shape for p in parameters])
    moving = parameters[0].requires_grad or parameters[-1].requires_grad
    moving = moving and torch.is_grad_enabled()
    transformed = torch._C._are_functorch_transforms_active()
    if torch.compiler.is_compiling() and not transformed:
        values = _traceable(likelihood, int(moving), *parameters)[0]
    elif moving and not (transformed or forward_ad._current_level >= 0 or _traced()):
        values = _Loglik.apply(likelihood, 0, *parameters)
    else:  # the general form of a Function, which takes twice as long to call
        values = _Derivatives.apply(likelihood, 0, *parameters)[0]
    return values if values.dtype is dtype else values.to(dtype)


def _as_tensors(given: tuple[Parameter, ...]) -> tuple[Sequence[Tensor], torch.dtype]:
    """All float32 or all float64, and the type of the result, on which numbers have no say."""
    first, last = given[0], given[-1]
    if isinstance(first, Tensor) and isinstance(last, Tensor):
        dtype = first.dtype
        if dtype in _WORKING and last.dtype is dtype and first.is_cpu and last.is_cpu:
            return (first, last)[: len(given)], dtype
    tensors = [*map(_as_tensor, given)]
    for p in tensors:
        if not p.is_cpu or p.is_complex():
            raise ValueError(
                f"eta and log_scale must be real and on the CPU, not {p.dtype} on {p.device}. "
                "Gradients pass through .cpu()."
            )
    typed = (t for t, p in zip(tensors, given, strict=True) if t.ndim or t is p)
    dtypes = [t.dtype for t in typed if t.is_floating_point()] or [torch.float64]
    dtype = torch.promote_types(dtypes[0], dtypes[-1])
    return [p.to(dtype if dtype in _WORKING else torch.float32) for p in tensors], dtype


def _as_tensor(values: Parameter) -> Tensor:
    if isinstance(values, (int, float)):
        return torch.tensor(values, dtype=torch.float64)
    return values if isinstance(values, Tensor) else torch.from_numpy(as_array(values).copy())


def _evaluate(rows: Packed, order: int, *parameters: Tensor) -> list[np.ndarray]:
    arrays = [p.numpy(force=True) for p in parameters]
    return evaluate(rows, arrays, outputs_of(order, len(arrays)), arrays[0].dtype)


class _Derivatives(torch.autograd.Function):
    """The outputs up to an order, whose slopes are among those of the next."""

    @staticmethod
    def forward(likelihood: Likelihood, order: int, *parameters: Tensor) -> tuple[Tensor, ...]:
        if _traced():
            return tuple(_traceable(likelihood, order, *parameters))
        return tuple(map(torch.from_numpy, _evaluate(pack(likelihood), order, *parameters)))

    @staticmethod
    def setup_context(ctx: _Context, inputs: tuple, output: object) -> None:
        ctx.likelihood, ctx.order, *parameters = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*parameters)
        ctx.save_for_forward(*parameters)

    @staticmethod
    def backward(ctx: _Context, *cotangents: Tensor | None) -> _Slopes:
        parameters = ctx.saved_tensors
        outputs, known = outputs_of(ctx.order, len(parameters)), _next_order(ctx, parameters)
        used = {j: c for j, c in zip(outputs, cotangents, strict=True) if c is not None}
        gradients = [
            _total([c * known[slopes[j]] for j, c in used.items()]) if needed else None
            for slopes, needed in zip(SLOPES, ctx.needs_input_grad[2:], strict=False)
        ]
        return None, None, *gradients  # autograd sums each over the axes that were broadcast

    @staticmethod
    def jvp(ctx: _Context, *tangents: Tensor | None) -> _Slopes:
        moves = [(s, t) for s, t in zip(SLOPES, tangents[2:], strict=False) if t is not None]
        # PyTorch turns forward mode off here, so an outer jvp would find a second derivative of 0.
        with forward_ad._set_fwd_grad_enabled(True):
            parameters = [forward_ad.unpack_dual(p).primal for p in ctx.saved_tensors]
            known = _next_order(ctx, parameters)
            return tuple(
                _total([tangent * known[slopes[j]] for slopes, tangent in moves])
                for j in outputs_of(ctx.order, len(parameters))
            )

    @staticmethod
    def vmap(
        info: object,
        in_dims: tuple[int | None, ...],
        likelihood: Likelihood,
        order: int,
        *parameters: Tensor,
    ) -> tuple[_Slopes, tuple[int, ...]]:
        leading = [
            p[None] if axis is None else p.movedim(axis, 0)
            for p, axis in zip(parameters, in_dims[2:], strict=True)
        ]
        rank = max(2, *(p.ndim for p in leading))
        aligned = [p[(slice(None), *[None] * (rank - p.ndim))] for p in leading]
        values = _Derivatives.apply(likelihood, order, *aligned)
        return values, (0,) * len(values)


class _Loglik(torch.autograd.Function):
    """The usual case in one pass: the slopes come with the values, and become the gradient.

    Any later or higher derivative is left to `_Derivatives`.
    """

    @staticmethod
    def forward(ctx: _Context, likelihood: Likelihood, order: int, *parameters: Tensor) -> Tensor:
        values, *ctx.slopes = _evaluate(pack(likelihood), 1, *parameters)
        ctx.likelihood, ctx.order = likelihood, order
        ctx.save_for_backward(*parameters)
        return torch.from_numpy(values)

    @staticmethod
    def backward(ctx: _Context, *cotangents: Tensor) -> _Slopes:
        slopes, ctx.slopes = ctx.slopes, None
        plain = slopes and not torch.is_grad_enabled() and forward_ad._current_level < 0
        try:
            weights = cotangents[0].numpy() if plain else None
        except (RuntimeError, TypeError):  # it stands for a batch
            weights = None
        if weights is None:
            return _Derivatives.backward(ctx, *cotangents)
        if any(weights.strides) or (weights.size and weights.item(0) != 1):  # not a plain sum's
            with np.errstate(all="ignore"):
                for slope in slopes:
                    slope *= weights
        return None, None, *map(_gradient, slopes, ctx.saved_tensors)


def _gradient(slopes: np.ndarray, parameter: Tensor) -> Tensor:
    gradient = torch.from_numpy(slopes)
    return gradient if parameter.ndim else gradient.sum()


def _next_order(ctx: _Context, parameters: Sequence[Tensor]) -> dict[int, Tensor]:
    if ctx.order == 2:
        raise NotImplementedError(NO_THIRD_DERIVATIVE)
    values = _Derivatives.apply(ctx.likelihood, ctx.order + 1, *parameters)
    return dict(zip(outputs_of(ctx.order + 1, len(parameters)), values, strict=True))


def _total(terms: list[Tensor]) -> Tensor | None:
    return sum(terms[1:], terms[0]) if terms else None


def _traced() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._get_tracing_state() is not None


def _traceable(likelihood: Likelihood, order: int, *parameters: Tensor) -> list[Tensor]:
    *header, columns = pack(likelihood)
    return _operator(torch.from_numpy(columns), header, order, [*parameters])


@torch.library.custom_op("censlik::derivatives", mutates_args=(), device_types="cpu")
def _operator(
    columns: Tensor, header: list[int], order: int, parameters: list[Tensor]
) -> list[Tensor]:
    """What a traced graph holds. A tracer cannot see into a Function's call to the kernels."""
    family, sized, truncated, threads = header
    rows = family, sized, truncated, threads, columns.contiguous().numpy()
    return [*map(torch.from_numpy, _evaluate(rows, order, *parameters))]


@_operator.register_fake
def _operator_shapes(
    columns: Tensor, header: list[int], order: int, parameters: list[Tensor]
) -> list[Tensor]:
    shape = torch.broadcast_shapes(columns.shape[1:], *(p.shape for p in parameters))
    return [parameters[0].new_empty(shape) for _ in outputs_of(order, len(parameters))]


def _operator_context(ctx: _Context, inputs: tuple, output: list[Tensor]) -> None:
    columns, ctx.header, ctx.order, parameters = inputs
    ctx.count = len(parameters)
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(columns, *parameters, *output[1:])


def _operator_backward(
    ctx: _Context, cotangents: list[Tensor]
) -> tuple[None, None, None, list[Tensor]]:
    columns, *saved = ctx.saved_tensors
    parameters, slopes = saved[: ctx.count], saved[ctx.count :]
    if torch.is_grad_enabled():
        raise NotImplementedError("A traced loglik has one derivative. For two, call it eagerly.")
    slopes = slopes or _operator(columns, ctx.header, 1, parameters)[1:]
    pairs = zip(slopes, parameters, strict=True)
    return None, None, None, [(cotangents[0] * s).sum_to_size(p.shape) for s, p in pairs]


_operator.register_autograd(_operator_backward, setup_context=_operator_context)
