"""The kernels inside ``@numba.njit`` functions, including those with ``cache=True``.

Make ``rows = pack(likelihood)`` in Python, and pass it to your function as an argument.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from .._arrays import Floats
from .._kernels import ABI_VERSION, evaluate_batch_address
from .._outputs import Derivatives
from ..families import FAMILIES
from ._shared import Packed, needs_extra, pack

with needs_extra("numba"):
    import llvmlite.binding
    from llvmlite.ir import IRBuilder, Value
    from numba import TypingError, njit, types
    from numba.core import cgutils
    from numba.core.base import BaseContext
    from numba.extending import intrinsic, overload, register_jitable

__all__ = ["derivatives", "loglik", "pack", "row_derivatives"]

# Cached code can refer to a symbol by name, whereas an address holds for one process only.
_SYMBOL = f"censlik_evaluate_batch_{ABI_VERSION}"
llvmlite.binding.add_symbol(_SYMBOL, evaluate_batch_address())
_DOUBLES = types.CPointer(types.float64)  # serves for any pointer
_evaluate_batch = types.ExternalFunction(_SYMBOL, types.void(_DOUBLES, _DOUBLES))

Parameter: TypeAlias = float | Floats

_FIRST_SCALED = min(family.code for family in FAMILIES if family.scale_name)


@intrinsic
def _on_stack(typing_context: object, members: types.BaseTuple) -> tuple[object, object]:
    """A pointer to a copy of the tuple on the caller's stack, laid out as C would."""

    def generate(context: BaseContext, builder: IRBuilder, _: object, given: list) -> Value:
        copy = cgutils.alloca_once_value(builder, given[0])
        return builder.bitcast(copy, context.get_value_type(_DOUBLES))

    return _DOUBLES(members), generate


@intrinsic
def _address(typing_context: object, pointer: types.Type) -> tuple[object, object]:
    def generate(context: BaseContext, builder: IRBuilder, _: object, given: list) -> Value:
        return builder.ptrtoint(given[0], cgutils.intp_t)

    return types.intp(pointer), generate


def _grid(values: Parameter | None, n: int) -> tuple[int, int, int]:
    """A parameter's censlik_grid. Must be inlined, since a scalar lives on the caller's stack."""
    raise TypeError("censlik.interop.numba needs Numba's compiler, which is turned off.")


@overload(_grid, inline="always")
def _compile_grid(values, n):  # type: ignore[no-untyped-def]
    def absent(values, n):  # type: ignore[no-untyped-def]
        return 0, 0, 0

    def scalar(values, n):  # type: ignore[no-untyped-def]
        return _address(_on_stack((np.float64(values),))), 0, 0

    def vector(values, n):  # type: ignore[no-untyped-def]
        if len(values) != n:
            raise ValueError("eta and log_scale must be scalars or have one value a row.")
        if values.strides[0] % 8:
            raise ValueError("eta and log_scale must be aligned. Copy a field of a packed array.")
        return np.intp(values.ctypes.data), 0, values.strides[0] // 8

    def boxed(values, n):  # type: ignore[no-untyped-def]
        return np.intp(values.ctypes.data), 0, 0

    if isinstance(values, (types.NoneType, types.Omitted)):
        return absent
    if isinstance(values, (types.Float, types.Integer)):
        return scalar
    if isinstance(values, types.Array) and values.ndim <= 1 and values.dtype == types.float64:
        return vector if values.ndim else boxed
    raise TypingError(f"eta and log_scale must be scalars or 1-D float64 arrays, not {values}.")


@register_jitable
def _evaluate(
    rows: Packed,
    first: int,
    n: int,
    eta: Parameter,
    log_scale: Parameter | None,
    out: tuple[int, ...],
) -> None:
    """`out` holds six addresses, with 0 for an output to skip."""
    family, sized, truncated, threads, columns = rows
    if (family >= _FIRST_SCALED) == (log_scale is None):
        raise ValueError("Give log_scale for a family that has one, and only then.")
    if eta is None:
        raise ValueError("eta must be a number or an array, not None.")
    if not columns.flags.c_contiguous:
        raise ValueError("rows must be as pack made them. For some, pack likelihood.take(rows).")
    start = np.intp(columns.ctypes.data) + 8 * np.intp(first)
    prepared = (np.int32(family), np.int32(sized), np.int32(truncated), columns.shape[1], start)
    options = (np.int32(0), np.int32(0), np.int32(threads))
    batch = (1, n, _grid(eta, n), _grid(log_scale, n), out, options)
    _evaluate_batch(_on_stack(prepared), _on_stack(batch))


@register_jitable
def _target(array: Floats) -> np.intp | int:
    return np.intp(array.ctypes.data) if array.size else 0


@njit(nogil=True)
def loglik(rows: Packed, eta: Parameter, log_scale: Parameter | None = None) -> Floats:
    """Each row's log-likelihood. `eta` and `log_scale` are scalars or 1-D float64 arrays.

    Examples
    --------
    >>> loglik(pack(cl.Likelihood("poisson", [0, 1])), 0.0)
    array([-1., -1.])
    """
    values = np.empty(rows[4].shape[1])
    _evaluate(rows, 0, len(values), eta, log_scale, (_target(values), 0, 0, 0, 0, 0))
    return values


@njit(nogil=True)
def derivatives(
    rows: Packed, eta: Parameter, log_scale: Parameter | None = None, order: int = 2
) -> Derivatives:
    """As `Likelihood.derivatives`, with an empty array where the order or family has none.

    Examples
    --------
    >>> derivatives(pack(cl.Likelihood("poisson", [0, 3])), 0.0).d_eta
    array([-1.,  2.])
    """
    if order not in (0, 1, 2):
        raise ValueError("order must be 0, 1 or 2.")
    n, scaled = rows[4].shape[1], log_scale is not None
    values = np.empty(n)
    none = values[:0]
    found = Derivatives(
        values,
        np.empty(n) if order > 0 else none,
        np.empty(n) if order > 1 else none,
        np.empty(n) if order > 0 and scaled else none,
        np.empty(n) if order > 1 and scaled else none,
        np.empty(n) if order > 1 and scaled else none,
    )
    in_eta = _target(found[0]), _target(found[1]), _target(found[2])
    in_scale = _target(found[3]), _target(found[4]), _target(found[5])
    _evaluate(rows, 0, n, eta, log_scale, in_eta + in_scale)
    return found


@njit(nogil=True)
def row_derivatives(
    rows: Packed, row: int, eta: float, log_scale: float | None = None
) -> Derivatives:
    """One row's log-likelihood and derivatives as numbers, for samplers that move one at a time.

    Examples
    --------
    >>> row_derivatives(pack(cl.Likelihood("poisson", [0, 3])), 1, 0.0).d_eta
    2.0
    """
    if not 0 <= row < rows[4].shape[1]:
        raise IndexError("row is out of range.")
    values = _on_stack((0.0, 0.0, 0.0, 0.0, 0.0, 0.0))  # so that nothing is allocated
    at = _address(values)
    _evaluate(rows, row, 1, eta, log_scale, (at, at + 8, at + 16, at + 24, at + 32, at + 40))
    return Derivatives(values[0], values[1], values[2], values[3], values[4], values[5])
