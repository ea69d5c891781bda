"""Rows with missing values: reporting them, and judging whether they may be dropped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Flags, Indices
from ..errors import DataError, RowLabels
from ..wording import listing, on_command_line, option, plural, quoted

if TYPE_CHECKING:
    import pandas as pd


class Gap(NamedTuple):
    """The missing values of one column."""

    rows: Indices
    texts: tuple[str, ...] = ()  # such as NA


def gap_in(given: pd.Series, absent: Flags) -> Gap:
    texts = (cell.strip() for cell in given[absent].unique() if isinstance(cell, str))
    return Gap(np.flatnonzero(absent), tuple(filter(None, texts)))


def describe_gaps(gaps: Mapping[str, Gap], labels: RowLabels) -> str:
    return "; ".join(
        f"{quoted(name)} in {labels.describe(gap.rows)}"
        + (f", where it holds {listing(map(quoted, gap.texts), 4)}" if gap.texts else "")
        for name, gap in gaps.items()
    )


def incomplete_rows(gaps: Mapping[str, Gap], n: int) -> Flags:
    incomplete = np.zeros(n, bool)
    for gap in gaps.values():
        incomplete[gap.rows] = True
    return incomplete


def refuse_gaps(
    gaps: Mapping[str, Gap], labels: RowLabels, where: str = "", advice: str = ""
) -> None:
    if gaps:
        with labels.locating():
            raise DataError(
                f"Values are missing{where}: {describe_gaps(gaps, labels)}.{advice}",
                np.unique(np.concatenate([gap.rows for gap in gaps.values()])),
                column=next(iter(gaps)),
                option="missing",
            )


def dropping_notes(
    gaps: Mapping[str, Gap], labels: RowLabels, n: int, hidden: Flags, shown: Flags
) -> tuple[str, ...]:
    """Say which of n rows are dropped, or refuse if that would bias the fit."""
    if not gaps:
        return ()
    # Notes are saved even without the rows, so they give positions or lines, and never labels.
    by_line = labels.given is not None and labels.given.name == "line"
    report = describe_gaps(gaps, labels if by_line else labels._replace(given=None))
    dropped = incomplete_rows(gaps, n)
    if dropped.all():
        raise DataError(f"Every row has a missing value: {report}.")
    known = hidden | shown
    with labels.locating():
        for name, gap in gaps.items():
            refuse_biased_drop(hidden, incomplete_rows({name: gap}, n), known, name)
        refuse_biased_drop(hidden, dropped, known)
    note = f"Dropped {dropped.sum():,} of {plural(n, 'row')} for missing values: {report}"
    if lost := np.count_nonzero(hidden & dropped):
        note += f". They hold {lost:,} of the {plural(hidden.sum(), 'hidden value')}"
    return (note,)


def refuse_biased_drop(
    hidden: Flags, dropped: Flags, known: Flags | bool = True, column: str | None = None
) -> None:
    """Refuse to drop over three quarters of the hidden rows with under a quarter of the others.

    The rows that are left were then chosen by their response. `known` marks those that have one.
    """
    shown = ~hidden & known
    lost, others = np.count_nonzero(hidden & dropped), np.count_nonzero(shown & dropped)
    if 4 * lost > 3 * hidden.sum() and 4 * others < shown.sum():
        window = "--truncation LEAST-inf" if on_command_line.get() else "truncation=(LEAST, np.inf)"
        raise DataError(
            f"{option('missing', 'drop')} would remove {lost:,} of the "
            f"{plural(hidden.sum(), 'row')} with a hidden response, but {others:,} of the "
            f"{shown.sum():,} others"
            + (f", because {quoted(column)} is missing there" if column else "")
            + ". The rest would be chosen by their response, which biases the fit. Fill in the "
            "missing values, or leave out every hidden row and give the range that is shown as a "
            f"truncation, such as {window}.",
            np.flatnonzero(hidden & dropped),
            column=column,
            option="truncation",
        )
