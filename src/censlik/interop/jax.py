"""Censored log-likelihoods for JAX on the CPU, through its foreign function interface."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NoReturn, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from .._kernels import Prepared, xla_handler
from ..likelihood import Likelihood, _around
from ._shared import (
    NO_THIRD_DERIVATIVE,
    SLOPES,
    Header,
    as_array,
    needs_extra,
    outputs_of,
    pack,
    parameters_of,
    result_shape,
)

with needs_extra("jax"):
    import jax
    import jax.numpy as jnp
    from jax.extend.core import Primitive
    from jax.interpreters import ad, batching, mlir

__all__ = ["loglik"]

_TARGET = "censlik_evaluate"
jax.ffi.register_ffi_target(_TARGET, xla_handler(), platform="cpu")

_Arrays = Sequence[jax.Array]
_Layout = tuple[Header, int, int]  # with the numbers of columns and rows
_on_device: WeakKeyDictionary[Likelihood, tuple[tuple[jax.Array], _Layout]] = WeakKeyDictionary()


def loglik(
    likelihood: Likelihood,
    eta: ArrayLike,
    log_scale: ArrayLike | None = None,
    *,
    rows: ArrayLike | slice | None = None,
) -> jax.Array:
    """Each row's log-likelihood, twice differentiable, and open to `jit` and `vmap`.

    Parameters
    ----------
    likelihood : Likelihood
        The rows. It may be an argument of a jitted function.
    eta, log_scale : array_like
        Scalars, or with last axis n. The result has their floating type, but the data and the
        arithmetic are float64 even where JAX's 64-bit mode is off.
    rows : array_like of int, optional
        A minibatch, whose length is then n. A position out of range raises IndexError or, if it
        is traced, gives NaN.

    Examples
    --------
    >>> likelihood = cl.Likelihood("poisson", cl.Censored([0], [1]))
    >>> slope = jax.jit(jax.grad(lambda eta, rows: loglik(rows, eta).sum()))
    >>> print(slope(0.0, likelihood))
    -0.5
    """
    likelihood, parameters = _arguments(likelihood, eta, log_scale, rows)
    (words,), (header, _, _) = _flatten(likelihood)
    return _derivatives(header, 0, words, *parameters)[0]


def _arguments(
    likelihood: Likelihood,
    eta: ArrayLike,
    log_scale: ArrayLike | None,
    rows: ArrayLike | slice | None,
) -> tuple[Likelihood, list[jax.Array]]:
    """The likelihood of those rows, and its parameters, checked."""
    parameters = [_as_jax(p) for p in parameters_of(likelihood, eta, log_scale)]
    (words,), (header, count, n) = _flatten(likelihood)
    if words.shape != (count, 2 * n) or words.dtype != np.uint32:
        raise ValueError("A Likelihood's array must stay as it is. For a minibatch, pass rows=.")
    if rows is not None:
        rows = jnp.asarray(rows).ravel() if _is_traced(rows) else _checked_positions(rows, n)
        words = words.reshape(count, n, 2)[:, rows].reshape(count, -1)
        likelihood = _unflatten((header, count, words.shape[1] // 2), (words,))
    result_shape(likelihood.n, *(p.shape for p in parameters))
    if isinstance(rows, jax.Array):  # JAX clamps positions. A product spoils the gradient too.
        ones = jnp.ones(n, jnp.result_type(float, *parameters))
        inside = ones.at[rows].get(mode="fill", fill_value=np.nan)
        parameters[0] = jnp.multiply(*jnp.broadcast_arrays(parameters[0], inside))
    return likelihood, parameters


def _is_traced(values: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _checked_positions(rows: ArrayLike | slice, n: int) -> np.ndarray | slice:
    picks = rows if isinstance(rows, slice) else np.ravel(rows) if np.size(rows) else slice(0)
    np.broadcast_to(0, n)[picks]  # raises IndexError
    return picks


class _Traced(Prepared):
    """Stands in for the prepared rows of a Likelihood that is an argument of a traced function."""

    n: int = 0

    def _refuse(self) -> NoReturn:
        raise TypeError("A traced Likelihood has no values. Use censlik.interop.jax.loglik on it.")

    columns = property(_refuse)
    __index__ = _refuse  # it is also the number of threads, which the kernels ask for first


def _flatten(likelihood: Likelihood) -> tuple[tuple[jax.Array], _Layout]:
    if likelihood not in _on_device:
        packed = pack(likelihood)
        count, n = packed[4].shape
        with jax.ensure_compile_time_eval():
            _on_device[likelihood] = (_as_words(packed[4]),), (packed[:4], count, n)
    return _on_device[likelihood]


def _unflatten(layout: _Layout, leaves: tuple[jax.Array]) -> Likelihood:
    ((family, sized, truncated, threads), count, n), (words,) = layout, leaves
    kind = family, bool(sized), bool(truncated)
    known = isinstance(words, jax.Array | np.ndarray) and not _is_traced(words)
    if known and words.shape == (count, 2 * n) and words.dtype == np.uint32:
        columns = np.ascontiguousarray(words).view(np.float64)
        likelihood = _around(Prepared(*kind, columns), threads or None)
    else:
        traced = _Traced(*kind, np.empty((count, 0)))
        traced.n = n
        likelihood = _around(traced, cast(int, traced))
    _on_device[likelihood] = (words,), layout
    return likelihood


jax.tree_util.register_pytree_node(Likelihood, _flatten, _unflatten)


def _as_jax(values: ArrayLike) -> jax.Array:
    if isinstance(values, jax.Array):
        return values
    # JAX lets a Python number take the other parameter's type, and a list may hold tracers.
    return jnp.asarray(
        values if isinstance(values, (int, float, list, tuple)) else as_array(values)
    )


def _as_words(columns: np.ndarray) -> jax.Array:
    """The doubles as pairs of 32-bit words, which JAX will not round to float32."""
    return jnp.asarray(np.ascontiguousarray(columns).view(np.uint32))


@partial(jax.jit, static_argnums=(0, 1))
def _derivatives(
    header: Header, order: int, words: jax.Array, *parameters: jax.Array
) -> tuple[jax.Array, ...]:
    dtype = jnp.result_type(float, *parameters)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"eta and log_scale must be real, not {dtype}.")
    working = dtype if dtype.itemsize >= 4 else jnp.float32
    rank = max(1, *(p.ndim for p in parameters))
    operands = [p.astype(working)[(None,) * (rank - p.ndim)] for p in parameters]
    values = _primitive.bind(words, *operands, header=header, order=order)
    return tuple(value.astype(dtype) for value in values)


def _call(words: jax.Array, *parameters: jax.Array, header: Header, order: int) -> _Arrays:
    """The parameters have one type and one rank."""
    wanted = outputs_of(order, len(parameters))
    # Never computed: it gives the results their shape, and their mesh axes under shard_map.
    shape = *[1] * (parameters[0].ndim - 1), words.shape[-1] // 2
    like = jax.typeof(sum(parameters, jnp.zeros(shape, parameters[0].dtype)))
    request = np.array([*header, sum(1 << j for j in wanted)], np.int32)
    return jax.ffi.ffi_call(_TARGET, [like] * len(wanted))(words, *parameters, request=request)


def _types(*operands: object, header: Header, order: int) -> Sequence[object]:
    return jax.make_jaxpr(partial(_call, header=header, order=order))(*operands).out_avals


def _jvp(
    primals: _Arrays, tangents: _Arrays, header: Header, order: int
) -> tuple[_Arrays, _Arrays]:
    """One call of the next order gives both the values and their slopes."""
    if order == 2:
        raise NotImplementedError(NO_THIRD_DERIVATIVE)
    count, values = len(primals) - 1, _primitive.bind(*primals, header=header, order=order + 1)
    known = dict(zip(outputs_of(order + 1, count), values, strict=True))
    moves = [(s, t) for s, t in zip(SLOPES, tangents[1:], strict=False) if type(t) is not ad.Zero]

    def change(output: int) -> jax.Array:
        terms = [known[slopes[output]] * tangent for slopes, tangent in moves]
        return sum(terms[1:], terms[0]) if terms else jnp.zeros_like(known[output])

    wanted = outputs_of(order, count)
    return [known[j] for j in wanted], [change(j) for j in wanted]


def _batch(
    operands: _Arrays, axes: Sequence[int | None], **settings: object
) -> tuple[_Arrays, list[int]]:
    pairs = zip(operands, axes, strict=True)
    words, *leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
    if axes[0] is None:
        values = _primitive.bind(operands[0], *leading, **settings)
    else:  # each has rows of its own
        spread = [jnp.broadcast_to(p, (len(words), *p.shape[1:])) for p in leading]
        values = jax.lax.map(lambda each: _primitive.bind(*each, **settings), (words, *spread))
    return values, [0] * len(values)


# Not a custom_jvp, whose rule JAX drops inside a scan after the first derivative.
_primitive = Primitive(_TARGET)
_primitive.multiple_results = True
_primitive.def_impl(_call)
_primitive.def_abstract_eval(_types)
ad.primitive_jvps[_primitive] = _jvp
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_call, multiple_results=True))
