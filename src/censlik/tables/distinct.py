"""The few values behind a long column, so that Python never has to visit every row."""

from __future__ import annotations

import numpy as np
import pandas as pd

_GLANCE = 2000  # first rows, which show how often a column's cells repeat
_MOST_DIGITS = 18  # that an int64 holds


def distinct_values(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code (-1 for a null), and the values that occur as an array of objects."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = column.array.codes, column.dtype.categories.to_numpy(object)
        used = np.bincount(codes + np.intp(1), minlength=len(levels) + 1)[1:] > 0
        return np.append(np.cumsum(used) - 1, -1)[codes], levels[used]
    if column.dtype == object or getattr(column.dtype, "storage", None) == "python":
        return _distinct_objects(np.asarray(column.array))
    codes, values = column.array.factorize()
    return codes, np.asarray(values, dtype=object)


def _distinct_objects(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # CSV parsers give equal cells one object, and addresses compare several times faster than text.
    if len(values) <= _GLANCE or not _shares_objects(values[:_GLANCE]):
        return pd.factorize(values)
    codes, addresses = pd.factorize(np.frombuffer(values.tobytes(), np.intp), size_hint=_GLANCE)
    rows = np.empty(len(addresses), np.intp)
    rows[codes] = np.arange(len(values))
    merged, distinct = pd.factorize(values[rows])
    return codes if len(distinct) == len(merged) else merged[codes], distinct


def _shares_objects(values: np.ndarray) -> bool:
    counts = np.unique(np.frombuffer(values.tobytes(), np.intp), return_counts=True)[1]
    return bool(len(counts) < 0.4 * len(values) or (counts > 1).sum() > 0.02 * len(values))


def digit_rows(column: pd.Series) -> np.ndarray | None:
    """In a column of whole numbers that seldom repeat, the rows that are digits and no more.

    They need no reading. Codes like 01001 are left out, and the first rows, to stand for the rest.
    """
    if len(column) <= 10 * _GLANCE or column.dtype == "category":
        return None
    first = column.array[:_GLANCE].unique()
    if len(first) < 0.85 * _GLANCE or sum(map(_is_digits, first[:20])) < 10:
        return None
    if _is_arrow(column):
        found = column.str.isdecimal() & ~column.str.startswith("0")
        digits = found.to_numpy(bool, na_value=False, copy=True)
    else:
        try:
            text = "\0".join(column.to_numpy(object, na_value="").tolist())
        except TypeError:  # not all are text
            return None
        chars = np.frombuffer(f"\0{text}\0".encode("ascii", "replace"), np.uint8)
        ends = np.flatnonzero(chars == 0)
        if len(ends) != len(column) + 1:
            return None
        digits = (chars[ends[:-1] + 1] > ord("0")) & (np.diff(ends) <= _MOST_DIGITS + 1)
        others = np.flatnonzero((chars - ord("0") > 9) & (chars != 0))
        digits[ends.searchsorted(others) - 1] = False
    digits[:_GLANCE] = False
    return digits


def digits_as_numbers(column: pd.Series) -> np.ndarray:
    """The values of `digit_rows`."""
    if not _is_arrow(column):
        return np.fromstring(" ".join(np.asarray(column.array).tolist()), np.int64, sep=" ")
    try:
        return column.astype("float64[pyarrow]").to_numpy(np.float64)
    except ValueError:  # Arrow reads only ASCII digits
        return column.to_numpy(object).astype(np.float64)


def _is_digits(cell: object) -> bool:
    return isinstance(cell, str) and cell.isdecimal()


def _is_arrow(column: pd.Series) -> bool:
    return getattr(column.dtype, "storage", None) == "pyarrow" and column.dtype.type is str
