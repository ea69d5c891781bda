"""Delimited text to columns, by pandas, once the table has been found in it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice, pairwise

import numpy as np
import pandas as pd

from .._threads import run_tasks, thread_count
from ..wording import option
from . import wonder
from .cells import is_numeric
from .footer import find_footer
from .layout import HEAD_ROWS, Record, filled, find_header, is_value, skipped, table_of
from .notation import Form, forms_of
from .numbers import KEPT_ZERO, RawTable

_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it also stands in numbers and names
_NUL_PADDING = re.compile(rb'(?<!\0)\0++([\t;|,"\r\n]|$)')  # as fixed-width exports leave
_PIECE_BYTES = 1 << 22  # that one thread reads at a time
_CACHED_BYTES = 1 << 17
_TAIL_BYTES = 1 << 12  # searched first for the footer


def read_delimited(
    data: bytes, delimiter: str | None, line: int | None, decimal: str | None
) -> RawTable:
    """The table in UTF-8 `data`. `line` is that of its header, if the user gave it."""
    data = _plain_lines(data)
    tail = max(0, len(data) - (1 << 20))
    stop, wonder_footer = wonder.split_footer(data[tail:])
    text = range(3 * (data[:3] == codecs.BOM_UTF8), tail + stop)
    delimiter = delimiter or _find_delimiter(list(islice(_lines(data, text), 100)))
    head, offsets = _records(data, text, delimiter, HEAD_ROWS + (line or 0))
    header = find_header(head, line)
    first, width = header.rows.stop, len(header.names)
    body = range(offsets[first], text.stop)
    body, footer = _without_footer(data, body, delimiter, width if filled(header.names) > 1 else 1)
    sample = head[first : sum(end <= body.stop for end in offsets[1:])]
    try:
        if any(any(record[width:]) for record in sample):
            raise pd.errors.ParserError
        frame, marks = _parse(data, body, [[""] * width, *sample], delimiter, decimal)
    except pd.errors.ParserError:
        raise _fault(_records(data, body, delimiter)[0], delimiter, width, first) from None
    notes = skipped(head, header, footer)
    return RawTable(table_of(frame, header, head), notes, wonder_footer, marks, delimiter)


def _plain_lines(data: bytes) -> bytes:
    """Without control characters as padding, and with a line feed at the end of each line."""
    if b"\0" in data and b"\0" in (data := _NUL_PADDING.sub(rb"\1", data)):
        raise ValueError(
            "The file holds NUL bytes, so it is damaged, not text, or UTF-16 without a byte-order "
            f"mark. For the last, give {option('encoding', 'utf-16-le')}."
        )
    data = data.replace(KEPT_ZERO.encode(), b"")
    if re.search(rb"\r(?!\n|\Z)", data[: 1 << 16]):
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def _lines(data: bytes, span: range, ends: list[int] | None = None) -> Iterator[str]:
    """The lines in a span. `ends` receives where each ends."""
    start = span.start
    while start < span.stop:
        stop = data.find(b"\n", start, span.stop) + 1 or span.stop
        if ends is not None:
            ends.append(stop)
        yield data[start:stop].decode()
        start = stop


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    usual = csv.field_size_limit(2**31 - 1)
    try:
        for record in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [" ".join(cell.split()) for cell in record]
    except csv.Error as error:
        raise ValueError(f"The file holds no table ({error}).") from None
    finally:
        csv.field_size_limit(usual)


def _records(
    data: bytes, span: range, delimiter: str, most: int | None = None
) -> tuple[list[Record], list[int]]:
    """The first records in a span, and the offset at which each starts and the last one ends."""
    records, offsets, ends = [], [span.start], [span.start]
    for record in islice(_split(_lines(data, span, ends), delimiter), most):
        records.append(record)
        offsets.append(ends[-1])
    return records, offsets


def _find_delimiter(lines: list[str]) -> str:
    """The one that makes the most rows of values, of one width and under a header."""

    def agreement(delimiter: str) -> tuple[int, int]:
        records = list(_split(lines, delimiter)) if delimiter in "".join(lines) else []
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
    split = (line.strip() for line in lines if best in line)
    within_numbers = all(map(is_value, split)) and "," not in "".join(lines[:1])  # as in 1,5
    is_one_column = within_numbers or scores[best][1] < min(2, len(lines))
    return "\t" if is_one_column else best


def _without_footer(
    data: bytes, body: range, delimiter: str, width: int
) -> tuple[range, list[Record]]:
    """The rows of data in what follows the header, and the records after them."""

    def line_before(offset: int) -> int:
        return max(body.start, data.rfind(b"\n", body.start, max(body.start, offset)) + 1)

    size = _TAIL_BYTES
    while True:
        tail = line_before(body.stop - size)
        if data[tail : body.stop].count(b'"') % 2 and data[body.start : tail].count(b'"') % 2:
            tail = line_before(data.rfind(b'"', body.start, tail))  # it was in a quoted cell
        records, offsets = _records(data, range(tail, body.stop), delimiter)
        at = find_footer(records, width)
        rows = (r for r in records[:at] if filled(r) >= min(2, width) and any(map(is_value, r)))
        if tail == body.start or len([*islice(rows, 3)]) > 2 or (at > 100 and size > 1 << 20):
            break
        size *= 8
    last = data[offsets[-2] : body.stop - 1] if records else b""
    if last.count(b'"') % 2 and b"\n" in last:
        at = len(records)  # an open quote has swallowed rows, which pandas will report
    return range(body.start, offsets[at]), records[at:]


def _parse(
    data: bytes, body: range, sample: list[Record], delimiter: str, decimal: str | None
) -> tuple[pd.DataFrame, set[str]]:
    """Columns of plain numbers as numbers, with the marks that they prove, and others as text."""
    width = max(map(len, sample))
    forms = [forms_of([*{row[k] for row in sample if k < len(row)}]) for k in range(width)]
    proven = [{form.marks for form in found if form and len(form.marks) == 1} for found in forms]
    mark = decimal or ("," if proven.count({","}) > proven.count({"."}) else ".")
    mark = "." if mark == delimiter else mark
    is_padded = delimiter == " " or f'{delimiter} "'.encode() in data[: 1 << 20]

    def is_bare(form: Form | None) -> bool:
        return bool(form and form.is_number and not form.padded and form.signs in ("", mark))

    def read_piece(start: int, stop: int) -> pd.DataFrame:
        # The first row is ours: it sets the table's width, and its letters make columns text.
        opening = delimiter.join("0x"[k in texts] for k in range(width)) + "\n"
        return pd.read_csv(
            _Stream(chain([opening.encode()], _disguised(data, range(start, stop), delimiter))),
            sep=delimiter,
            header=None,
            decimal=mark,
            keep_default_na=False,
            na_values=[" " * n for n in range(20)],
            skipinitialspace=is_padded,  # since it slows pandas by half
            skip_blank_lines=False,
            low_memory=False,
        ).iloc[1:]

    def read() -> list[pd.DataFrame]:
        most = max(_PIECE_BYTES, width << 15)  # so that a wide table's pieces have many rows
        step = 1 + (len(body) >> (len(body) // most).bit_length())  # which threads share evenly
        cuts = {data.find(b"\n", k, body.stop) + 1 or body.stop for k in body[step::step]}
        spans = list(pairwise([body.start, *sorted(cuts | {body.stop})]))
        try:
            return run_tasks(lambda k: read_piece(*spans[k]), len(spans), thread_count(None))
        except pd.errors.ParserError:  # perhaps from a cut within a quoted cell
            return [read_piece(body.start, body.stop)]

    def is_misread(k: int, column: pd.Series) -> bool:
        if not is_numeric(column):  # a late word, or integers past int64
            return True
        values = column.to_numpy()
        if values.dtype.kind in "fu" and np.isfinite(values[values >= 2**53]).any():
            return True  # pandas rounds long codes when a cell among them is blank
        in_doubt = decimal is None and not proven[k] and values.dtype.kind == "f"
        return in_doubt and _may_hide_thousands(values, mark, data)

    texts = {k for k in range(width) if not all(map(is_bare, forms[k]))}
    frame = pd.concat(read(), ignore_index=True)
    if misread := {k for k in frame if k not in texts and is_misread(k, frame[k])}:
        texts |= misread
        frame = pd.concat(read(), ignore_index=True)
    return frame, set().union(*(proven[k] for k in frame if k not in texts))


class _Stream(io.IOBase):
    """Blocks of UTF-8 as a file. pandas would decode a binary file, and then encode it again."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.blocks = blocks

    def read(self, size: int = -1) -> bytes:
        return next(self.blocks, b"")


def _disguised(data: bytes, span: range, delimiter: str) -> Iterator[bytes]:
    """Blocks in which the 0 that begins a code like 01001 is disguised, so that it stays text.

    A sample could not tell which columns hold codes, since the first such 0 may stand anywhere.
    """
    for start in span[::_CACHED_BYTES]:
        stop = min(start + _CACHED_BYTES, span.stop)
        chars = np.frombuffer(data[start - 1 : stop + 1].ljust(stop - start + 2), np.uint8)
        opens = (chars[:-2] <= ord('"')) | (chars[:-2] == ord(delimiter))  # also line ends
        opens &= (chars[1:-1] == ord("0")) & (chars[2:] - ord("0") < 10)
        yield (chars[1:-1] - opens.view(np.uint8) * np.uint8(ord("0") - ord(KEPT_ZERO))).tobytes()


def _may_hide_thousands(values: np.ndarray, mark: str, text: bytes) -> bool:
    """Whether pandas may have read thousands, such as 1.234, as decimals."""
    for part in (values[:1000], values):
        sizes = np.abs(part)
        if (sizes >= 1000).any() or ((sizes > 0) & (sizes < 1)).any():
            return False
        if (np.abs(sizes * 1000 - np.rint(sizes * 1000)) > 1e-6).any():
            return False
    return bool((sizes > np.floor(sizes)).any()) or f"{mark}000".encode() in text


def _fault(records: list[Record], delimiter: str, width: int, lines_above: int) -> ValueError:
    """Why pandas could not read the rows."""
    for line, record in enumerate(records, lines_above + 1):
        if any(record[width:]) or len(record) > max([width, *map(len, records[:1])]):
            return ValueError(
                f"Line {line} has {len(record)} fields, but the header has {width}. Put quotation "
                f"marks around a cell that holds {delimiter!r}, or name the missing column."
            )
    return ValueError(f"A quotation mark in line {lines_above + len(records)} is not closed.")
