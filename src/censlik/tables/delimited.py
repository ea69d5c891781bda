"""Delimited text to columns, by pandas, once the table has been found in it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import accumulate, compress, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..wording import option, plural, quoted
from .cells import is_numeric
from .layout import Record, column_names, filled, find_footer, find_header, is_number, is_value
from .notation import Form, Relation, count_forms
from .pieces import KEPT_ZERO, Column, Pieces

_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it also stands in numbers and names
_NUL_PADDING = re.compile(rb'(?<!\0)\0++([\t;|,"\r\n]|$)')  # as fixed-width exports leave
_HEAD_LINES = 200
_TAIL_BYTES = 1 << 15


class Body(NamedTuple):
    """The rows between header and footer."""

    data: bytes
    span: range
    names: list[str]
    first_line: int
    sample: list[Record]
    notes: list[str]


class TextTable(NamedTuple):
    """A table whose columns of text have yet to be judged by `typed_columns`."""

    frame: pd.DataFrame  # indexed by line
    texts: dict[str, list[str]]  # what each column of text holds, short of some bare digits
    marks: set[str]  # the decimal marks that the columns of numbers prove
    delimiter: str
    notes: list[str]


def read_delimited(
    data: bytes, delimiter: str | None, header: int | None, decimal: str | None
) -> TextTable:
    """The table in UTF-8 `data`."""
    if b"\0" in data and b"\0" in (data := _NUL_PADDING.sub(rb"\1", data)):
        raise ValueError(
            "The file holds NUL bytes, so it is damaged, not text, or UTF-16 without a byte-order "
            f"mark. For the last, give {option('encoding', 'utf-16-le')}."
        )
    data = data.replace(KEPT_ZERO.encode(), b"")
    if data.count(b"\r", 0, _TAIL_BYTES) > data.count(b"\r\n", 0, _TAIL_BYTES + 1):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    head = list(islice(io.BytesIO(data), _HEAD_LINES + (header or 0)))
    delimiter = delimiter or _find_delimiter(head)
    body = _find_body(data, head, delimiter, header)
    columns, marks = _parse(body, delimiter, decimal)
    named = {
        name or f"column_{k + 1}": column
        for k, (name, column) in enumerate(zip(body.names, columns, strict=True))
        if name or column.values.notna().any()
    }
    lines = pd.RangeIndex(body.first_line, body.first_line + len(columns[0].values), name="line")
    frame = pd.DataFrame({name: c.values.array for name, c in named.items()}, lines, copy=False)
    if len(columns) > 1 and (blank := _blank_rows([c.values for c in named.values()])).size:
        frame = frame.take(np.delete(np.arange(len(frame)), blank))
    texts = {name: column.texts for name, column in named.items() if not is_numeric(column.values)}
    return TextTable(frame, texts, marks, delimiter, body.notes)


def _blank_rows(columns: list[pd.Series]) -> np.ndarray:
    first, *others = sorted(columns, key=is_numeric, reverse=True)  # numbers are the quickest
    rows = np.flatnonzero(pd.isna(first.array))
    for column in others if rows.size else ():
        rows = rows[pd.isna(column.array[rows])]
    return rows


def _records(lines: list[bytes], delimiter: str) -> tuple[list[Record], list[int]]:
    """The records in some lines, and the offset at which each starts and the last one ends."""
    ends = [0, *accumulate(map(len, lines))]
    reader = csv.reader(
        (line.decode() for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    records, offsets = [], [0]
    try:
        for record in reader:
            spaced = " ".join("\0".join(record).split())
            records.append([*map(str.strip, spaced.split("\0"))] if record else [])
            offsets.append(ends[reader.line_num])
    except csv.Error as error:
        raise ValueError(
            f"This is no table, or a quotation mark is not closed ({error})."
        ) from None
    return records, offsets


def _find_delimiter(head: list[bytes]) -> str:
    """The one that makes the most rows of values, of one width and under a header."""
    opening = b"".join(head[:100])

    def agreement(delimiter: str) -> tuple[int, int]:
        try:
            records, _ = _records(head[:100] if delimiter.encode() in opening else [], delimiter)
        except ValueError:
            return 0, 0
        widths = Counter(len(r) for r in records if len(r) > 1)
        valued = [len(r) > 1 and any(map(is_value, r)) for r in records]
        rows = Counter(len(r) for r in compress(records, valued))
        width = max(rows, key=rows.__getitem__, default=0)
        first = next((k for k, r in enumerate(records) if len(r) == width and valued[k]), 0)
        headed = any(len(r) == width for r in records[:first])
        # A title with a comma in it can pass for a header and for a row.
        credit = 1 if delimiter == "," else min(3, rows[width])
        return rows[width] + credit * headed, max(widths.values(), default=0)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    split = (line.decode().strip() for line in head if best.encode() in line)
    within_numbers = all(map(is_value, split)) and b"," not in b"".join(head[:1])  # as in 1,5
    is_one_column = within_numbers or scores[best][1] < min(2, len(head))
    return "\t" if is_one_column else best


def _find_body(data: bytes, head: list[bytes], delimiter: str, header: int | None) -> Body:
    records, offsets = _records(head, delimiter)
    at = find_header(records) if header is None else header - 1
    if at is None or at >= len(records) or not any(records[at]):
        if not any(map(any, records)):
            raise ValueError("The file is empty.")
        raise ValueError(f"Found no column names. Give their line, as in {option('header', 3)}.")
    below_groups = at > 0 and filled(records[at - 1]) > 1
    if header is None and not below_groups and all(map(is_number, filter(None, records[at]))):
        raise ValueError(
            f"Line {at + 1} holds numbers where the column names should be. Add a line of names, "
            f"or give the line that has them, as in {option('header', at + 1)}."
        )
    start = offsets[at + 1]
    blank = f"\r\n{delimiter}".encode()
    if not data[-_TAIL_BYTES // 8 :].strip(blank):  # a sheet's empty rows would hide its footer
        data = data[: data.find(b"\n", len(data.rstrip(blank))) + 1 or None]
    tail = _find_tail(data, start)
    last, last_offsets = _records(data[tail:].splitlines(keepends=True), delimiter)
    width = len(records[at])
    footer = find_footer(last, width if filled(records[at]) > 1 else 1)
    if (
        last
        and data.count(b'"', tail + last_offsets[-2]) % 2
        and b"\n" in data[tail + last_offsets[-2] : -1]
    ):
        footer = len(last)  # an open quote has swallowed rows, which pandas will report
    stop = tail + last_offsets[footer]

    sample = [r for r, end in zip(records, offsets[1:], strict=True) if start < end <= stop]
    for line, record in enumerate(sample, at + 2):
        if any(record[len(records[at]) :]):
            raise _too_many_fields(line, len(records[at]), len(record), delimiter)
        width = max(width, len(record))
    notes = []
    if above := sum(map(any, records[:at])):
        notes.append(f"Skipped {plural(above, 'line')} above the header in line {at + 1}")
    if below := [record for record in last[footer:] if any(record)]:
        opening = quoted(next(filter(None, below[0])), 40)
        notes.append(f"Skipped a footer of {plural(len(below), 'line')}, from {opening}")
    names = [unicodedata.normalize("NFC", name) for name in column_names(records, at, width)]
    return Body(data, range(start, stop), names, at + 2, sample, notes)


def _find_tail(data: bytes, start: int) -> int:
    """Where a row begins that is far enough from the end to precede any footer."""
    tail = max(start, data.find(b"\n", max(0, len(data) - _TAIL_BYTES)) + 1)
    if tail > start and data.count(b'"', tail) % 2:  # it began inside a quoted cell
        # Further on, an odd quotation mark is a stray, such as one for inches in a footnote.
        early = data[tail : data.rfind(b"\n", tail, tail + _TAIL_BYTES // 2) + 1]
        lines = early.splitlines(keepends=True)
        ends = compress(accumulate(map(len, lines)), (line.count(b'"') % 2 for line in lines))
        return tail + next(ends, 0)
    return tail


def _too_many_fields(line: int, expected: int, found: int, delimiter: str) -> ValueError:
    return ValueError(
        f"Line {line} has {found} fields, but the header has {expected}. Put quotation marks "
        f"around a cell that holds {delimiter!r}, or name the missing column."
    )


def _parse(body: Body, delimiter: str, decimal: str | None) -> tuple[list[Column], set[str]]:
    """Columns of plain numbers as numbers, with the marks that they prove, and others as text."""
    samples = [
        [form for form, _ in count_forms([row[k] for row in body.sample if k < len(row)])]
        for k in range(len(body.names))
    ]
    proven = [{f.marks for f in forms if f and len(f.marks) == 1} for forms in samples]
    mark = decimal or ("," if proven.count({","}) > proven.count({"."}) else ".")
    mark = "." if mark == delimiter else mark

    def is_bare(form: Form | None) -> bool:
        is_number = form and form.relation == Relation.EQUAL and not form.padded
        return bool(form and is_number and form.signs in ("", mark))

    def wants_text(k: int, values: np.ndarray) -> bool:
        if _may_have_lost_digits(values):
            return True
        return decimal is None and not proven[k] and _may_hide_thousands(values, mark, body.data)

    texts = {k for k, forms in enumerate(samples) if not all(map(is_bare, forms))}
    pieces = Pieces(body.data, body.span, len(samples), delimiter, mark)
    try:
        columns = pieces.columns(texts, wants_text)
    except pd.errors.ParserError as error:
        raise _parser_error(str(error), body, delimiter) from None
    return columns, set().union(*compress(proven, (is_numeric(c.values) for c in columns)))


def _may_have_lost_digits(values: np.ndarray) -> bool:
    """Whether pandas may have rounded long codes, as it does when a cell among them is blank."""
    return values.dtype.kind == "f" and bool(np.isfinite(values[values >= 2**53]).any())


def _may_hide_thousands(values: np.ndarray, mark: str, text: bytes) -> bool:
    """Whether pandas may have read thousands, such as 1.234, as decimals."""
    if values.dtype.kind != "f":
        return False
    for part in (values[:1000], values):
        sizes = np.abs(part)
        if (sizes >= 1000).any() or ((sizes > 0) & (sizes < 1)).any():
            return False
        if (np.abs(sizes * 1000 - np.rint(sizes * 1000)) > 1e-6).any():
            return False
    return bool((sizes > np.floor(sizes)).any()) or f"{mark}000".encode() in text


def _parser_error(message: str, body: Body, delimiter: str) -> ValueError:
    if counts := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
        expected, line, found = map(int, counts.groups())
        return _too_many_fields(body.first_line + line - 2, expected, found, delimiter)
    if opened := re.search(r"EOF inside string starting at row (\d+)", message):
        return ValueError(
            f"A quotation mark in line {body.first_line + int(opened[1]) - 1} is not closed."
        )
    return ValueError(f"The table cannot be read: {message.strip()}")
