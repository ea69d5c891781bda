"""Users' responses, designs and options, each as an array of one form."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from ._arrays import Design, Flags, Floats, as_floats
from ._labels import FILL_OR_DROP, common_labels
from .errors import ROWS, DataError, error_at
from .response import Censored

LARGEST_ENTRY = 1e140  # of a design; the variance of its coefficient would soon underflow
_SUMMARY_LIMITS = np.array([[LARGEST_ENTRY], [LARGEST_ENTRY], [sys.float_info.max]])
_WIDEST_DENSIFIED = 16


def as_response(y: object) -> Censored | Floats:
    if isinstance(y, (list, tuple)) and y and isinstance(y[0], Censored):
        return _stacked(y)
    if isinstance(y, Censored):
        return y
    values = as_floats(y, "y")
    if values.ndim not in (1, 2, 3) or (values.ndim > 1 and values.shape[-1] != 3):
        raise DataError(
            f"y has shape {values.shape}. Give a 1-D array of exact values, an (n, 3) matrix "
            "of (Z, N, censored), or Censored(lower, upper). For a batch of exact "
            "responses, write Censored(Y, Y)."
        )
    return values


def response_shape(y: Censored | Floats) -> tuple[int, ...]:
    """(n,) or (fits, n)."""
    return y.shape if isinstance(y, Censored) or y.ndim == 1 else y.shape[:-1]


def hidden_rows(y: Censored | Floats) -> Flags:
    if isinstance(y, Censored):
        return y.lower < y.upper
    return np.zeros(len(y), bool) if y.ndim == 1 else y[:, 2] != 0


def _stacked(responses: Sequence[Censored]) -> Censored:
    if not all(isinstance(y, Censored) and y.shape == responses[0].shape for y in responses):
        raise DataError(
            "The responses in a list must all be Censored, and of one length. "
            "For different lengths, join them end to end and give by=."
        )
    stack = Censored([y.lower for y in responses], [y.upper for y in responses])
    stack._needs_counts = any(y._needs_counts for y in responses)
    first = next((y.axes[0] for y in responses if y.axes[0] is not None), None)
    for i, y in enumerate(responses):
        common_labels([("an earlier response", first), (f"response {i}", y.axes[0])])
    return stack._labelled((None, first))


def as_design(X: object, name: str, n: int | None) -> Design:
    design: Design
    if hasattr(X, "tocsr"):
        from scipy import sparse

        design = sparse.csr_array(X, dtype=np.float64)
        if design.shape[-1] <= _WIDEST_DENSIFIED:
            design = design.toarray()
        elif not design.has_canonical_format:
            design = design.copy()
            design.sum_duplicates()
    else:
        design = as_floats(X, name, "To code text columns as factors, use a formula.")
    if design.ndim == 1:
        design = design[:, None]
    if design.ndim != 2 or n not in (None, design.shape[0]) or design.shape[1] == 0:
        raise DataError(
            f"{name} has shape {design.shape}, but needs a row for each of the response's {n}, "
            "and at least one column."
        )
    return design


def in_range(summary: Floats) -> bool:
    """Whether designs with these least, greatest and total entries pass `check_design`."""
    within = np.abs(summary) <= _SUMMARY_LIMITS
    return np.count_nonzero(within) == within.size


def check_design(design: Design, names: Sequence[str]) -> None:
    rows = np.flatnonzero(~(abs(design) @ np.ones(design.shape[1]) <= LARGEST_ENTRY))
    if len(rows):
        row = design[rows[:1]]
        values = (row if isinstance(row, np.ndarray) else row.toarray())[0]
        j = int(np.abs(values).argmax())
        message = f"Column {names[j]} of the design is {values[j]:g} in {ROWS}. "
        raise DataError(message + _remedy(values[j]), rows[0], column=names[j])


def column_names(design: object) -> list[str] | None:
    """The names that a data frame or a named series carries."""
    if hasattr(design, "columns"):
        return [str(column) for column in design.columns]
    name = getattr(design, "name", None) if hasattr(design, "to_frame") else None
    return [str(name)] if name else None


def as_column(values: object, name: str, n: int) -> Floats:
    """An option with a value for each row, or for each row of each fit."""
    if isinstance(values, str):
        raise DataError(f"{name} can name a column only if the model is a formula.", option=name)
    array = as_floats(values, name, "Give a number, or one for each row.")
    if array.ndim > 2 or array.shape[-1:] not in ((), (n,)):
        raise DataError(
            f"{name} has shape {array.shape}. Give one number, or one for each of the {n} rows.",
            option=name,
        )
    return array if array.ndim else np.broadcast_to(array.copy(), n)


def check_finite(values: Floats, name: str, signed: bool) -> None:
    least = -sys.float_info.max if signed else 0
    if values.size and not (values.min() >= least and values.max() < np.inf):
        at = np.unravel_index(((values >= least) & (values < np.inf)).argmin(), values.shape)
        rule = "finite" if signed else "finite and not negative"
        message = f"{name} is {values[at]:g} in {ROWS}, but must be {rule}. "
        raise error_at(message + _remedy(values[at]), at, name)


def _remedy(value: float) -> str:
    return FILL_OR_DROP if np.isnan(value) else "Correct it, rescale it or remove the row."
