"""Conversion of users' arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import DataError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Design: TypeAlias = "Floats | csr_array"

_FLOAT64 = np.dtype(np.float64)
_MARKERS = "Censored.parse reads a column with markers such as '<5'."


class Shaped(Protocol):
    """A sparse matrix, or a table or array of polars, Arrow or Dask."""

    @property
    def shape(self) -> object: ...


def as_floats(values: object, name: str, remedy: str = _MARKERS) -> Floats:
    """`values` as an aligned float64 array, copied only if it is not one already."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.flags.aligned:
        return values
    if is_masked(values):
        values = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object and hasattr(values, "isna"):  # pandas.NA has no float
            array = np.where(values.isna(), np.nan, array)
        return np.require(array, np.float64, "A")
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} must hold real numbers ({error}). {remedy}") from None


def is_masked(values: object) -> bool:
    """Whether this is a masked array, whose cells must not pass for the numbers beneath them."""
    return isinstance(values, np.ndarray) and hasattr(values, "filled")


def dense(matrix: Design) -> Floats:
    """An array as it is, or a sparse matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def is_lazy(values: object) -> bool:
    """Whether this is a Dask collection, or a pair of ends that holds one."""
    if isinstance(values, tuple) and len(values) == 2:
        return any(map(is_lazy, values))
    return hasattr(values, "__dask_graph__")
