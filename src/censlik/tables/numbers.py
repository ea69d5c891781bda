"""Which columns of text are numbers, and what their points and commas mean."""

from __future__ import annotations

import re
import unicodedata
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Floats
from ..errors import RowLabels
from .cells import Cells, is_numeric
from .layout import as_text
from .markers import Markers, checked_markers, match_markers
from .notation import Relation, count_forms, relation_of, to_numbers

KEPT_ZERO = "\x1a"  # stands for a code's leading 0 while pandas reads a file
_NEVER_IN_A_NUMBER = re.compile(r"[a-dA-DsS<>*]")
_WITHIN_A_NUMBER = re.compile(r"[.,'\u2019\s]\d")
_GLANCE = 200  # cells that show whether a column is one of labels


class RawTable(NamedTuple):
    """A file's table, whose columns of text have yet to be judged by `typed_columns`."""

    frame: pd.DataFrame  # indexed by line
    notes: list[str]
    wonder_footer: str | None
    marks: set[str]  # the decimal marks that the columns of numbers prove
    delimiter: str


class Numbers(NamedTuple):
    """The numbers in a column, and what stands in their place."""

    values: Floats  # NaN where a cell is no number
    blank: np.ndarray
    declared: np.ndarray  # rows whose text is a marker mapped to None
    strays: tuple[str, ...]  # the other texts, commonest first
    is_code: bool  # some cell has a leading zero
    decimal: str


def read_numbers(
    column: pd.Series,
    *,
    markers: Markers | None = None,
    decimal: str | None = None,
    labels: RowLabels | None = None,
) -> Numbers:
    """A column other than the response, in which markers can only be flags or missing values."""
    given = {
        text: meaning
        for text, meaning in checked_markers(markers).items()
        if meaning in (None, "exact") and relation_of(text) != Relation.EQUAL
    }
    cells = Cells(column, labels)
    marker, said, decimal = match_markers(cells, given, decimal)
    declared = np.array([*(meaning is None for meaning in given.values()), False])[marker]
    is_number = (said.relation == Relation.EQUAL) & ~cells.where("percent") & ~declared
    strays = np.flatnonzero(~(is_number | declared | cells.blank))
    if strays.size:
        strays = strays[np.argsort(-cells.counts[strays], kind="stable")]
    return Numbers(
        cells.spread(np.where(is_number, said.first, np.nan)),
        cells.spread(cells.blank),
        cells.spread(declared),
        tuple(map(cells.text, strays)),
        bool((cells.where("padded") & cells.where("plain")).any()),
        decimal,
    )


def typed_columns(table: RawTable, decimal: str | None) -> pd.DataFrame:
    """Numbers as numbers, and markers, codes and labels as text.

    ``attrs["strays"]`` has, for each column with numbers or codes, the words among its numbers.
    """
    frame, labels = table.frame.copy(deep=False), RowLabels(table.frame.index)
    given = [column for _, column in frame.items()]
    texts = list(map(_distinct, given))
    mixed = {
        k: Cells(pd.Series(text.cells, name=given[k].name, dtype=object), labels, codes=text.codes)
        for k, text in enumerate(texts)
        if text and _has_numbers(text.cells)
    }
    proven = table.marks.union(*(cells.proven_marks() for cells in mixed.values()))
    frame.attrs["strays"] = strays = {}
    for k, (column, text) in enumerate(zip(given, texts, strict=True)):
        if k in mixed:
            mark = decimal or _decimal_mark(mixed[k], proven, table.delimiter)
            frame.isetitem(k, _from_cells(mixed[k], mark, decimal is not None or proven == {","}))
        elif text and all(map(_is_truth, text.cells)) and (text.codes >= 0).all():
            truths = np.array([cell.lower() == "true" for cell in text.cells], bool)
            frame.isetitem(k, truths[text.codes])
        elif text and text.changed:
            frame.isetitem(k, pd.Series(text.cells).array.take(text.codes, allow_fill=True))
        elif column.dtype.kind == "f" and (whole := _whole(column.to_numpy())).dtype.kind == "i":
            frame.isetitem(k, whole)
        words = _strays(text.cells) if text and not is_numeric(frame.iloc[:, k]) else ()
        if words is not None:
            strays[column.name] = words
    return frame


class _Distinct(NamedTuple):
    cells: list[str]  # a workbook's may be numbers too
    codes: np.ndarray
    changed: bool


def _distinct(column: pd.Series) -> _Distinct | None:
    """The cells of a column of text, with their zeros back and without padding."""
    if is_numeric(column):
        return None
    codes, distinct = pd.factorize(column)
    cells = given = distinct.tolist()
    if pd.api.types.infer_dtype(cells) == "string":
        joined = "\0".join(cells).replace(KEPT_ZERO, "0").replace("\u00a0", " ")
        cells = list(map(str.strip, unicodedata.normalize("NFC", joined).split("\0")))
    if changed := cells != given:
        merged, distinct = pd.factorize(np.array([cell or None for cell in cells], object))
        codes, cells = np.append(merged, -1)[codes], distinct.tolist()
    return _Distinct(cells, codes, changed or column.dtype == object)


def _is_truth(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def _strays(cells: list[str]) -> tuple[str, ...] | None:
    """Some words that stand among numbers: none for codes, and None for any other text."""
    texts = list(map(as_text, cells)) if pd.api.types.infer_dtype(cells) != "string" else cells
    if any(re.fullmatch(r"0\d[\d.]*", text) for text in texts[:_GLANCE]):
        return ()
    words = list(filterfalse(re.compile(r"-?[\d.]+").fullmatch, texts))
    return tuple(sorted(words, key=len)[-8:]) if 0 < len(words) < len(texts) else None


def _has_numbers(texts: list[str]) -> bool:
    """Whether a column of text may turn out to be numbers, or to need its numbers rewritten."""
    if pd.api.types.infer_dtype(texts) != "string":
        return True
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


def _from_cells(cells: Cells, mark: str | None, rewrite: bool) -> ArrayLike:
    """Numbers if every cell is one. Else text, in which, with `rewrite`, they have plain points."""
    stored = cells.texts == ""  # a workbook's numbers, and blanks
    numbers = stored.copy()
    for form, slots in cells.forms:
        numbers[slots] = form.is_number and not form.padded and (mark or "?") in form.marks
    if numbers.all():
        values = cells.read(mark or ".").first
        if not (np.abs(values[cells.where("plain")]) >= 2**53).any():  # so long, they are codes
            return cells.spread(_whole(values))
    texts = np.where(cells.blank, np.nan, cells.values)
    texts[stored & ~cells.blank] = list(map(_written, texts[stored & ~cells.blank]))
    rewrite |= bool((stored & ~cells.blank).any())
    for form, slots in cells.forms if rewrite else ():
        written = given = cells.texts[slots].tolist()
        for span in reversed(form.spans if mark and mark in form.marks and not form.padded else ()):
            if not given[0][span].isdigit():
                values = to_numbers(given, span, mark or ".").tolist()
                texts[slots] = written = [
                    text[: span.start] + repr(value).removesuffix(".0") + text[span.stop :]
                    for text, value in zip(written, values, strict=True)
                ]
    return pd.Series(texts).array.take(cells.codes)


def _written(number: float) -> str:
    """A number in full, and never like 1.234, whose point might mark thousands."""
    text = repr(number).removesuffix(".0")
    return text + "0" * (text[-4:-3] == "." and "e" not in text)


def _whole(values: np.ndarray) -> np.ndarray:
    """Integers where that loses nothing, so that 2019.0 and 2019 name the same level."""
    for part in (values[:100], values):
        if not ((part == np.floor(part)) & (np.abs(part) <= 2**53)).all():
            return values
    return values.astype(np.int64)
