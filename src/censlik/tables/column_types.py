"""Which of a file's columns are numbers, and what their points and commas mean."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from ..errors import RowLabels
from .cells import Cells
from .delimited import TextTable
from .notation import Relation, count_forms, to_numbers

_NEVER_IN_A_NUMBER = re.compile(r"[a-dA-DsS<>*]")
_WITHIN_A_NUMBER = re.compile(r"[.,'\u2019\s]\d")
_GLANCE = 200  # cells that show whether a column is one of labels


def typed_columns(table: TextTable, decimal: str | None) -> pd.DataFrame:
    """Numbers as numbers, and markers, codes and labels as text."""
    frame = table.frame
    mixed = {
        name: Cells(frame[name], RowLabels(frame.index))
        for name, texts in table.texts.items()
        if _has_numbers(texts)
    }
    proven = table.marks.union(*(cells.proven_marks() for cells in mixed.values()))
    for k, (name, column) in enumerate(list(frame.items())):
        if name in mixed:
            mark = decimal or _decimal_mark(mixed[name], proven, table.delimiter)
            values = _from_cells(mixed[name], mark, rewrite=decimal is not None or proven == {","})
        elif name in table.texts:
            values = _flags(column, table.texts[name])
        else:
            values = _whole(column.to_numpy()) if column.dtype.kind == "f" else None
        if values is not None:
            frame.isetitem(k, values)
    return frame


def _has_numbers(texts: list[str]) -> bool:
    """Whether a column of text may turn out to be numbers, or to need its numbers rewritten."""
    joined = "\0".join(texts)
    if _NEVER_IN_A_NUMBER.search(joined) and not _WITHIN_A_NUMBER.search(joined):
        return False
    glance = count_forms(list(set(texts[:: max(1, len(texts) // _GLANCE)])))
    if any(form and form.padded for form, _ in glance):
        return False
    return 4 * sum(n for form, n in glance if form) >= sum(n for _, n in glance)


def _decimal_mark(cells: Cells, proven_in_file: set[str], delimiter: str) -> str | None:
    """A column's decimal mark, or None to leave its text for whoever uses it to judge."""
    if own := cells.proven_marks():
        return own.pop() if len(own) == 1 else None
    pointed, with_comma = cells.ambiguous_with("."), cells.ambiguous_with(",")
    if not (pointed.size or with_comma.size):
        return "."
    if proven_in_file == {","}:
        sure = delimiter != ","
    elif delimiter == "," or proven_in_file == {"."}:
        sure = True
    else:  # semicolons go with either mark, and tabs mostly with a point
        sure = delimiter != ";" and (not with_comma.size or cells.seems_grouped(with_comma))
    if not sure:
        raise cells.ambiguity(np.concatenate([pointed, with_comma]).min())
    if proven_in_file == {","}:
        return ","
    round_thousands = all(text.endswith(".000") for text in cells.texts[pointed])
    return None if pointed.size and (round_thousands or cells.seems_grouped(pointed)) else "."


def _from_cells(cells: Cells, mark: str | None, rewrite: bool) -> Any:
    """Numbers if every cell is one. Else, with `rewrite`, text in which they have plain points."""
    if mark is None or cells.where("padded").any():
        return None
    numbers = cells.blank.copy()
    for form, slots in cells.forms:
        numbers[slots] = form.relation == Relation.EQUAL and mark in form.marks
        numbers[slots] &= not form.percent
    if numbers.all():
        values = cells.read(mark).first
        if not (np.abs(values[cells.where("plain")]) >= 2**53).any():  # so long, they are codes
            whole = _whole(values)
            return cells.spread(values if whole is None else whole)
    if not rewrite:
        return None
    texts = np.where(cells.blank, np.nan, cells.values)
    for form, slots in cells.forms:
        if mark in form.marks and not form.plain:
            written = given = cells.texts[slots].tolist()
            for span in reversed(form.spans):
                written = [
                    text[: span.start] + repr(value).removesuffix(".0") + text[span.stop :]
                    for text, value in zip(
                        written, to_numbers(given, span, mark).tolist(), strict=True
                    )
                ]
            texts[slots] = written
    return pd.Series(texts).array.take(cells.codes)


def _flags(column: pd.Series, texts: list[str]) -> np.ndarray | None:
    """A column of True and False as that."""
    if all(text.lower() in ("true", "false", "") for text in texts) and not column.hasnans:
        return column.isin([text for text in texts if text.lower() == "true"]).to_numpy()
    return None


def _whole(values: np.ndarray) -> np.ndarray | None:
    """Integers where that loses nothing, so that 2019.0 and 2019 name the same level."""
    for part in (values[:100], values):
        if not ((part == np.floor(part)) & (np.abs(part) <= 2**53)).all():
            return None
    return values.astype(np.int64)
