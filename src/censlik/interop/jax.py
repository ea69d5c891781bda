"""Censored log-likelihoods for JAX on the CPU, through its foreign function interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._kernels import xla_handler
from ..likelihood import Likelihood
from ._shared import (
    NO_THIRD_DERIVATIVE,
    SLOPES,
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

_TARGET = "censlik_evaluate"
jax.ffi.register_ffi_target(_TARGET, xla_handler(), platform="cpu")

_on_device: WeakKeyDictionary[Likelihood, jax.Array] = WeakKeyDictionary()


def loglik(
    likelihood: Likelihood, eta: Any, log_scale: Any = None, *, rows: Any = None
) -> jax.Array:
    """Each row's log-likelihood, twice differentiable, and open to `jit` and `vmap`.

    `eta` and `log_scale` are scalars or have last axis n. The result has their floating type,
    but the data and the arithmetic are float64 even where JAX's 64-bit mode is off.
    `rows` picks a minibatch by positions, which may be traced; n is then their number.
    """
    parameters = [_as_jax(p) for p in parameters_of(likelihood, eta, log_scale)]
    packed = pack(likelihood)
    if likelihood not in _on_device:
        with jax.ensure_compile_time_eval():
            _on_device[likelihood] = _as_words(packed[4])
    words = _on_device[likelihood]
    if rows is not None:
        words = words.reshape(len(words), -1, 2)[:, rows].reshape(len(words), -1)
    result_shape(words.shape[1] // 2, *(p.shape for p in parameters))
    return _derivatives(packed[:4], 0, words, *parameters)[0]


def _as_jax(values: Any) -> jax.Array:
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
    header: tuple[int, ...], order: int, words: jax.Array, *parameters: jax.Array
) -> tuple[jax.Array, ...]:
    dtype = jnp.result_type(float, *parameters)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"eta and log_scale must be real, not {dtype}.")
    working = dtype if dtype.itemsize >= 4 else jnp.float32
    rank = max(1, *(p.ndim for p in parameters))
    operands = [p.astype(working)[(None,) * (rank - p.ndim)] for p in parameters]
    values = _primitive.bind(words, *operands, header=header, order=order)
    return tuple(value.astype(dtype) for value in values)


def _call(words: Any, *parameters: Any, header: tuple[int, ...], order: int) -> Sequence[jax.Array]:
    """The parameters have one type and one rank."""
    wanted = outputs_of(order, len(parameters))
    # Never computed: it gives the results their shape, and their mesh axes under shard_map.
    like = jax.typeof(sum(parameters, jnp.zeros(words.shape[-1] // 2, parameters[0].dtype)))
    request = np.array([*header, sum(1 << j for j in wanted)], np.int32)
    target: Callable[..., Any] = jax.ffi.ffi_call(_TARGET, [like] * len(wanted))
    return target(words, *parameters, request=request)


def _types(*operands: Any, **settings: Any) -> Any:
    return jax.make_jaxpr(partial(_call, **settings))(*operands).out_avals


def _jvp(primals: Any, tangents: Any, header: tuple[int, ...], order: int) -> tuple[Any, Any]:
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


def _batch(operands: Any, axes: Any, **settings: Any) -> tuple[Any, Any]:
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
