"""Conversion of users' arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_FLOAT64 = np.dtype(np.float64)
_MARKERS = "Censored.parse reads a column with markers such as '<5'."


def as_floats(values: Any, name: str, remedy: str = _MARKERS) -> Floats:
    """`values` as an aligned float64 array, copied only if it is not one already."""
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.flags.aligned:
        return values
    if hasattr(values, "filled"):  # a masked cell must not pass for the number beneath it
        values = values.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return np.require(array, np.float64, "A")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers ({error}). {remedy}") from None


def dense(matrix: Any) -> Floats:
    """An array as it is, or a sparse matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def describe_row(index: tuple[Any, ...]) -> str:
    """'row 3', or 'row 3 of response 7' for an index into a batch."""
    return f"row {index[-1]}" + (f" of response {index[0]}" if len(index) > 1 else "")
