"""Which columns of text are numbers, and what their points and commas mean."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Floats
from ..errors import RowLabels
from .cells import Cells, is_numeric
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
    """Numbers as numbers, and markers, codes and labels as text."""
    frame, labels = table.frame.copy(deep=False), RowLabels(table.frame.index)
    texts = {k: _cleaned(c) for k, (_, c) in enumerate(frame.items()) if not is_numeric(c)}
    mixed = {k: Cells(c, labels) for k, c in texts.items() if _has_numbers(c.cat.categories)}
    proven = table.marks.union(*(cells.proven_marks() for cells in mixed.values()))
    for k in range(frame.shape[1]):
        if k in mixed:
            mark = decimal or _decimal_mark(mixed[k], proven, table.delimiter)
            frame.isetitem(k, _from_cells(mixed[k], mark, decimal is not None or proven == {","}))
        elif k in texts:
            frame.isetitem(k, _labels_or_flags(texts[k].array))
        elif (column := frame.iloc[:, k]).dtype.kind == "f":
            frame.isetitem(k, _whole(column.to_numpy()))
    return frame


def _cleaned(column: pd.Series) -> pd.Series:
    """A column's distinct cells as categories, with their zeros back and without padding."""
    found = column.array if column.dtype == "category" else None
    codes, distinct = pd.factorize(column) if found is None else (found.codes, found.categories)
    cells = given = distinct.tolist()
    if pd.api.types.infer_dtype(distinct) == "string":  # and so not from a workbook
        joined = "\0".join(cells).replace(KEPT_ZERO, "0").replace("\u00a0", " ")
        cells = list(map(str.strip, unicodedata.normalize("NFC", joined).split("\0")))
    distinct = np.array(cells, object)
    if cells != given or "" in cells:
        merged, distinct = pd.factorize(np.where(distinct == "", None, distinct))
        codes = np.append(merged, -1)[codes]
    levels = pd.Categorical.from_codes(codes, pd.Index(distinct, object), validate=False)
    return pd.Series(levels, name=column.name, copy=False)


def _has_numbers(cells: pd.Index) -> bool:
    """Whether a column of text may turn out to be numbers, or to need its numbers rewritten."""
    if cells.inferred_type != "string":
        return True
    texts = cells.tolist()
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


def _labels_or_flags(cells: pd.Categorical) -> ArrayLike:
    texts = cells.categories.tolist()
    if all(text.lower() in ("true", "false") for text in texts) and cells.codes.min(initial=0) >= 0:
        return np.array([text.lower() == "true" for text in texts], bool)[cells.codes]
    return pd.Series(texts).array.take(cells.codes, allow_fill=True)


def _whole(values: np.ndarray) -> np.ndarray:
    """Integers where that loses nothing, so that 2019.0 and 2019 name the same level."""
    for part in (values[:100], values):
        if not ((part == np.floor(part)) & (np.abs(part) <= 2**53)).all():
            return values
    return values.astype(np.int64)
