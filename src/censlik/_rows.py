"""From a response and its options to the columns that C checks, and from its verdict to words."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Floats, as_floats
from ._kernels import Rows
from .errors import ROWS, DataError
from .families import Family
from .response import Censored, Truncation, unordered_message

SIZE_KEYWORDS = ("trials", "exposure", "replicates")

# censlik_status in censlik.h
BAD_CODE, BAD_SIZE, NAN_BOUND, REVERSED, IMPOSSIBLE, TOO_LARGE, BAD_WINDOW, OUTSIDE = range(2, 10)


def rows_of(
    family: Family,
    y: Censored | ArrayLike,
    trials: ArrayLike | None,
    exposure: ArrayLike | None,
    replicates: ArrayLike | None,
    truncation: Truncation | None,
) -> Rows:
    given = None
    if trials is not None or exposure is not None or replicates is not None:
        given = size_of(family, {"trials": trials, "exposure": exposure, "replicates": replicates})

    upper = code = size = None
    if isinstance(y, Censored):
        check_support(family, y)
        lower, upper = as_floats(y.lower, "y"), as_floats(y.upper, "y")  # a pickle may misalign
        if lower.ndim != 1:
            raise DataError(f"y has bounds of shape {lower.shape}. Only fit_many takes a batch.")
    else:
        lower = as_floats(y, "y")
        if lower.ndim == 2 and lower.shape[1] == 3:
            if given is not None:
                raise DataError(
                    f"N is given twice: as the second column of y and as {family.size_keyword}=."
                )
            lower, size, code = lower[:, 0], lower[:, 1], lower[:, 2]
        elif lower.ndim != 1:
            raise DataError(
                f"y has shape {lower.shape}. Give a 1-D array of exact values, an (n, 3) matrix "
                "of (Z, N, censored), or Censored(lower, upper)."
            )
    n = len(lower)
    if given is not None:
        size = _per_row(given, str(family.size_keyword), n)
    if size is None and family.size_keyword == "trials":
        raise DataError("The binomial needs its numbers of trials: give trials=.")
    start = stop = None
    if truncation is not None:
        start, stop = (
            None if end is None else _per_row(end, "truncation", n) for end in ends_of(truncation)
        )
    return Rows(family, n, (lower, upper, code, size, start, stop), row_error)


def size_of(family: Family, options: Mapping[str, object]) -> object:
    """N, under the keyword that the family has for it."""
    for keyword in SIZE_KEYWORDS:
        if keyword != family.size_keyword and options.get(keyword) is not None:
            instead = f" Its N is {family.size_keyword}=." if family.size_keyword else ""
            raise DataError(
                f"The {family.name} family takes no {keyword}.{instead}", option=keyword
            )
    return options.get(str(family.size_keyword))


def ends_of(truncation: object) -> Truncation:
    if not isinstance(truncation, (tuple, list)) or len(truncation) != 2:
        raise DataError(
            "truncation must be a pair (lower, upper), such as (1, np.inf).", option="truncation"
        )
    return truncation[0], truncation[1]


def check_support(family: Family, y: Censored) -> None:
    if y._needs_counts and not family.counts:
        raise DataError(
            f"The response was read as counts, for which '<5' is at most 4, but the {family.name} "
            "family is for measurements. Pass counts=False to Censored.parse.",
            option="counts",
        )


def _per_row(values: object, name: str, n: int) -> Floats:
    array = as_floats(values, name)
    if array.shape not in ((), (n,)):
        raise DataError(
            f"{name} has shape {array.shape}. Give one number, or one for each of the {n} rows."
        )
    return array


def row_error(rows: Rows, row: int, status: int) -> DataError:
    """What is wrong with the row, and how to put it right."""
    family = rows.family
    absent = (np.nan, np.nan, 0, 1, -np.inf, np.inf)
    lower, upper, code, size, start, stop = (
        default if column is None else np.broadcast_to(column, rows.n)[row]
        for column, default in zip(rows.columns, absent, strict=True)
    )
    if rows.columns[1] is None:
        lower, upper = (-np.inf if code == 1 else lower), (np.inf if code == 2 else lower)
    value = f"{lower:.15g}" if lower == upper else f"[{lower:.15g}, {upper:.15g}]"
    window = f"[{start:.15g}, {stop:.15g}]"

    if status == BAD_CODE:
        message = (
            f"The censoring code in {ROWS} is {code:g}. In a (Z, N, censored) matrix, write "
            "0 for Y = Z, 1 for Y <= Z and 2 for Y >= Z."
        )
    elif status == BAD_SIZE:
        rule = {
            "trials": "It must be a whole number from 0 to 1e15.",
            None: "The lognormal has no N: fill that column with 1.",
        }.get(family.size_keyword, "It must be positive and finite: correct or remove the row.")
        message = f"{family.size_keyword or 'N'} is {size:.15g} in {ROWS}. {rule}"
    elif status in (NAN_BOUND, REVERSED):
        message = unordered_message(lower, upper)
    elif status == IMPOSSIBLE:
        message = f"Y = {value} in {ROWS} is impossible. {_support(family, size)}"
    elif status == TOO_LARGE:
        message = f"Y = {value} in {ROWS} is past the limit of 1e15. Write inf for an open end."
    elif status == BAD_WINDOW:
        message = (
            f"The truncation window {window} in {ROWS} has no probability, or a count past "
            f"1e15. Give (lower, upper), with inf for an open end. {_support(family, size)}"
        )
    else:
        message = (
            f"Y = {value} in {ROWS} lies outside the truncation window {window}, or is a range "
            "that only touches it. Such a row could not have been recorded: widen the window or "
            "remove the row."
        )
    return DataError(message, row)


def _support(family: Family, size: float) -> str:
    if family.logged:
        return "The lognormal is positive: a non-detect is the range from 0 to a limit above 0."
    if not family.counts:
        return "A value must be finite: write a censored one as a range with one infinite end."
    top = f"to the {size:.15g} trials" if family.bounded else "upward"
    return f"A count is a whole number from 0 {top}: correct it, or give a range that holds one."
