"""Conversion of users' arrays."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Design: TypeAlias = "Floats | csr_array"

_FLOAT64 = np.dtype(np.float64)
_MARKERS = "Censored.parse reads a column with markers such as '<5'."


def as_floats(values: Any, name: str, remedy: str = _MARKERS) -> Floats:
    """`values` as an aligned float64 array, copied only if it is not one already."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.flags.aligned:
        return values
    if is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object and hasattr(values, "isna"):  # pandas.NA has no float
            array = np.where(values.isna(), np.nan, array)
        return np.require(array, np.float64, "A")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers ({error}). {remedy}") from None


def is_masked(values: Any) -> bool:
    """Whether this is a masked array, whose cells must not pass for the numbers beneath them."""
    return isinstance(values, np.ndarray) and hasattr(values, "filled")


def check_alignment(arguments: dict[str, Any]) -> None:
    """Rows are matched by position, which is wrong if pandas objects are sorted differently."""
    if "pandas" not in sys.modules:
        return
    labelled = [(name, v.index) for name, v in arguments.items() if hasattr(v, "iloc")]
    for name, index in labelled[1:]:
        first_name, first = labelled[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise ValueError(
                f"{first_name} and {name} have the same row labels in different orders. "
                "Sort them alike, or pass arrays to match rows by position."
            )


def dense(matrix: Any) -> Floats:
    """An array as it is, or a sparse matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def describe_row(index: tuple[Any, ...]) -> str:
    """'row 3', or 'row 3 of response 7' for an index into a batch."""
    return f"row {index[-1]}" + (f" of response {index[0]}" if len(index) > 1 else "")
