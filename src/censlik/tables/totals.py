"""Rows of totals, which would count every other row twice."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..wording import listing, option, plural, quoted
from .cells import is_numeric

Label = tuple[str, Any]  # a column, and a cell that tells one row from the others

_WORDS = ("total", "totals", "grand total", "gesamt", "insgesamt", "totaal", "totale")
_LABELS = {
    case(word) + colon
    for word in _WORDS
    for case in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
}
_FEW_ROWS = 10  # among so few, one may well be the sum of the rest by chance
_HINT = re.compile(rf"\b({'|'.join(_WORDS)}|all|sum|summe|overall|ensemble)\b", re.I)


def judge_totals(frame, columns, *, totals="raise", by=(), labels=None):  # type: ignore[no-untyped-def]
    if totals == "raise":
        refuse_grand_total(frame)
    return None, ()


def file_totals(
    frame: pd.DataFrame, totals: str, texts: Mapping[str, list[str]]
) -> tuple[pd.DataFrame, list[str], int | None]:
    """The rows to keep, notes on them, and the position of a grand total that is still among them.

    Unasked, only the rows that WONDER flags go: elsewhere Total may be a firm or an analyte.
    `texts` are those in some of the columns, which spare a search of their rows.
    """
    if totals == "keep":
        return frame, [], None
    suspects = [name for name in frame if not _LABELS.isdisjoint(texts.get(name, _LABELS))]
    flags = [name for name in suspects if str(name).casefold() == "notes"]
    is_total = _labelled(frame, flags, everywhere=True)
    drop = is_total.any() or totals == "drop"
    if not is_total.any():
        is_total = _labelled(frame, suspects, everywhere=False)
    if not is_total.any() and (row := _summing_row(frame)) is not None:
        hinted = any(isinstance(cell, str) and _HINT.search(cell) for cell in frame.iloc[row])
        is_total[row] = hinted or len(frame) > _FEW_ROWS
    lines = frame.index[is_total]
    if len(lines) == 0:
        return frame, [], None
    where = (lines.name or "row") + "s" * (len(lines) > 1)
    where += f" {listing(map(str, lines[:5]), 5, len(lines))}"
    if drop:
        note = f"Dropped {plural(len(lines), 'Total row')}: {where}"
        return frame.take(np.flatnonzero(~is_total)), [note], None
    if len(lines) == 1 and (is_total[0] or is_total[-1]):
        return frame, [], int(is_total.argmax())
    return frame, [f"The file has what look like totals, which were not dropped: {where}"], None


def refuse_grand_total(frame: pd.DataFrame) -> None:
    """Stop a fit whose rows still include what `read_table` took for their total."""
    name, cell = frame.attrs.get("grand_total", (None, None))
    if name in frame and 0 < frame[name].isin([cell]).sum() < len(frame):
        raise ValueError(
            f"The row with {quoted(cell)} in column {quoted(name)} looks like the total of the "
            f"others, which it would count twice. Read the file with {option('totals', 'drop')} "
            f"to leave it out, or with {option('totals', 'keep')} if it is a row like any other."
        )


def row_label(frame: pd.DataFrame, row: int) -> Label | None:
    """A text that this row alone holds, or else its largest number."""
    cells = [
        (name, cell if isinstance(cell, str) else float(cell))
        for name, cell in frame.iloc[row].dropna().items()
        if isinstance(cell, str | Real)
    ]
    cells.sort(key=lambda item: -np.inf if isinstance(item[1], str) else -item[1])
    return next(((name, c) for name, c in cells if (frame[name] == c).sum() == 1), None)


def _labelled(frame: pd.DataFrame, names: list[str], everywhere: bool) -> np.ndarray:
    """Rows labelled as totals, though not by a column that says so in every row."""
    found = np.zeros(len(frame), bool)
    for name in names:
        if not is_numeric(frame[name]):
            labelled = frame[name].isin(_LABELS).to_numpy()
            if everywhere or not labelled.all():
                found |= labelled
    return found


def _summing_row(frame: pd.DataFrame) -> int | None:
    """The first or last row, if in some column it is the sum of the others beyond coincidence."""
    for _, column in frame.items():
        if len(column) > 3 and is_numeric(column):
            ends = column.array[[-1, 0]].to_numpy(np.float64, na_value=np.nan)
            for row, value in zip((len(column) - 1, 0), ends, strict=True):
                if 100 <= value < 2**53 and 2 * value == column.sum():
                    return row
    return None
