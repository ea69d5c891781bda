"""Which columns of text are numbers, and what their points and commas mean."""

from __future__ import annotations

import re
import unicodedata
from itertools import filterfalse
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Flags, Floats
from .cells import Cells, Table, is_numeric
from .markers import Declared, Markers, checked_markers
from .notation import Relation, forms_of, relation_of, to_numbers

KEPT_ZERO = "\x1a"  # stands for a code's leading 0 while pandas reads a file
CODE = re.compile(r"0\d[\d.]*")  # a leading zero shows that it is no amount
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
    """The number in each distinct cell of a column, and what stands in their place."""

    values: Floats  # NaN where a cell is no number
    declared: Flags  # the cells that are markers mapped to None
    strays: tuple[str, ...]  # the other texts
    is_code: bool  # some cell has a leading zero
    decimal: str


def read_numbers(
    cells: Cells, *, markers: Markers | None = None, decimal: str | None = None
) -> Numbers:
    """A column other than the response, in which markers can only be flags or missing values."""
    given = checked_markers(markers).items()
    flags = Declared(
        {
            text: m
            for text, m in given
            if m in (None, "exact") and relation_of(text) != Relation.EQUAL
        }
    )
    marker, said, decimal = flags.match(cells, decimal)
    missing = flags.missing[marker]
    is_number = (said.relation == Relation.EQUAL) & ~cells.where("percent") & ~missing
    strays = tuple(map(cells.text, np.flatnonzero(~(is_number | missing | cells.blank))))
    is_code = any(form.padded and form.plain for form, _ in cells.forms)
    return Numbers(np.where(is_number, said.first, np.nan), missing, strays, is_code, decimal)


def typed_columns(raw: RawTable, decimal: str | None) -> Table:
    """Numbers as numbers, and markers, codes and labels as text.

    ``attrs["strays"]`` has what kept each column with numbers from being one of integers.
    """
    given, table = Table(raw.frame), Table(raw.frame.copy(deep=False))
    names = [name for name, column in raw.frame.items() if not is_numeric(column)]
    texts = dict(zip(names, given.each(lambda name: _cleaned(given[name]), names), strict=True))
    mixed = [name for name in names if _has_numbers(texts[name])]
    proven = raw.marks.union(*(texts[name].proven_marks() for name in mixed))
    strays: dict[str, tuple[str, ...]] = {}
    for name, column in raw.frame.items():
        read: Cells | np.ndarray = texts[name] if name in texts else _whole(column.to_numpy())
        if name in mixed:
            mark = decimal or _decimal_mark(texts[name], proven, raw.delimiter)
            read = _retyped(texts[name], mark, decimal is not None or proven == {","})
        elif name in texts and all(
            text.lower() in ("true", "false") for text in texts[name].values
        ):
            read = texts[name].spread(np.array([text[0] in "tT" for text in texts[name].values]))
        if isinstance(read, Cells):
            table.frame[name], table.known[name] = read.column, read
            strays |= {name: words} if (words := _strays(read.values.tolist())) else {}
            continue
        if read.dtype != column.dtype:
            table.frame[name] = read
        strays |= {name: ()} if read.dtype.kind == "i" else {}
    table.frame.attrs["strays"] = strays
    return table


def _cleaned(cells: Cells) -> Cells:
    """A column of text with its zeros back, and without padding."""
    if not np.isnan(cells.stored).all() or not len(cells.values):  # a workbook's, which is clean
        return cells
    given = cells.values.tolist()
    joined = "\0".join(given).replace(KEPT_ZERO, "0").replace("\u00a0", " ")
    texts = list(map(str.strip, unicodedata.normalize("NFC", joined).split("\0")))
    return cells if texts == given and cells.column.dtype != object else cells.replaced(texts)


def _strays(texts: list[str]) -> tuple[str, ...]:
    """One code with a leading zero, or some words that stand among numbers."""
    if code := next(filter(CODE.fullmatch, texts[:_GLANCE]), None):
        return (code,)
    others = list(filterfalse(str.isdigit, texts))
    words = list(filterfalse(re.compile(r"-?[\d.]*").fullmatch, others))
    has_numbers = len(words) + ("" in others) < len(texts)
    return tuple(sorted(words, key=len)[-8:]) if has_numbers else ()


def _has_numbers(cells: Cells) -> bool:
    """Whether a column of text may turn out to be numbers, or to need its numbers rewritten."""
    if not np.isnan(cells.stored).all():
        return True
    texts = cells.values.tolist()
    joined = "\0".join(texts)
    if _NEVER_IN_A_NUMBER.search(joined) and not _WITHIN_A_NUMBER.search(joined):
        return False
    glance = forms_of(texts[:: max(1, len(texts) // _GLANCE)])
    return 4 * glance.count(None) <= 3 * len(glance) and not any(f and f.padded for f in glance)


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


def _retyped(cells: Cells, mark: str | None, rewrite: bool) -> np.ndarray | Cells:
    """Numbers if every cell is one. Else text, in which, with `rewrite`, they have plain points."""
    stored = ~np.isnan(cells.stored)  # a workbook's numbers
    forms = [(f, slots) for f, slots in cells.forms if mark and mark in f.marks and not f.padded]
    written = sum(len(slots) for form, slots in forms if form.is_number)
    if written + stored.sum() + cells.blank.sum() == len(cells.values):
        values = cells.read(mark).first
        if not (np.abs(values[cells.where("plain")]) >= 2**53).any():  # so long, they are codes
            return cells.spread(_whole(values))
    texts = cells.values.copy()
    texts[stored] = list(map(_written, texts[stored]))
    for form, slots in forms if rewrite or stored.any() else ():
        given = cells.texts[slots].tolist()
        rewritten = given
        for span in (span for span in reversed(form.spans) if not given[0][span].isdigit()):
            texts[slots] = rewritten = [
                text[: span.start] + repr(value).removesuffix(".0") + text[span.stop :]
                for text, value in zip(
                    rewritten, to_numbers(given, span, mark or ".").tolist(), strict=True
                )
            ]
    return cells if (texts == cells.values).all() else cells.replaced(texts.tolist())


def _written(number: float) -> str:
    """A number in full, and never like 1.234, whose point might mark thousands."""
    text = repr(number).removesuffix(".0")
    return text + "0" * (text[-4:-3] == "." and "e" not in text)


def _whole(values: np.ndarray) -> np.ndarray:
    """Integers where that loses nothing, so that 2019.0 and 2019 name the same level."""
    for part in (values[:100], values):
        if part.dtype.kind != "f" or not ((part == np.floor(part)) & (np.abs(part) <= 2**53)).all():
            return values
    return values.astype(np.int64)
