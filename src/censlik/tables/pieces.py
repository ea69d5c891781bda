"""The rows of a delimited file through pandas, in pieces that threads share."""

from __future__ import annotations

import io
import unicodedata
from collections.abc import Callable
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._threads import run_tasks, thread_count
from .cells import is_numeric
from .distinct import digit_rows, distinct_values

KEPT_ZERO = "\x1a"  # stands for a code's leading 0 while pandas reads the file
_PIECE_BYTES = 1 << 21
_LARGEST_PIECE_BYTES = 1 << 25
_MOST_PIECES = 8  # short of that size; each piece makes its own copy of every distinct text
_BYTES_A_COLUMN = 1 << 15  # so that a wide table's pieces still have many rows
_CACHED_BYTES = 1 << 18


class Column(NamedTuple):
    values: pd.Series  # numbers, or text without padding
    texts: list[str]  # every text in it, short of some that are only digits


class Pieces(NamedTuple):
    """The rows of `width` fields that stand at `span` in `data`."""

    data: bytes
    span: range
    width: int
    delimiter: str
    decimal: str

    def columns(
        self, texts: set[int], wants_text: Callable[[int, np.ndarray], bool]
    ) -> list[Column]:
        """Each column as numbers if it is plainly that, and otherwise as the texts in the file.

        `texts` are columns known to be text, and `wants_text` can turn down a column of numbers.
        A `ParserError` counts lines from 2.
        """
        step = max(_PIECE_BYTES, self.width * _BYTES_A_COLUMN, len(self.span) // _MOST_PIECES)
        step = min(step, _LARGEST_PIECE_BYTES) + 1
        start, stop = self.span.start, self.span.stop
        cuts = {self.data.find(b"\n", k, stop) + 1 or stop for k in range(start + step, stop, step)}
        spans = list(pairwise([start, *sorted(cuts | {stop})]))
        try:
            return self._columns(spans, set(texts), wants_text)
        except pd.errors.ParserError:  # perhaps from a cut within a quoted cell
            return self._columns([(start, stop)], set(texts), wants_text)

    def _columns(
        self,
        spans: list[tuple[int, int]],
        texts: set[int],
        wants_text: Callable[[int, np.ndarray], bool],
    ) -> list[Column]:
        def first_reading(i: int) -> list[Column]:
            piece = self._parse(*spans[i], texts.copy())
            texts.update([k for k, column in enumerate(piece) if not is_numeric(column.values)])
            return piece

        def second_reading(i: int) -> list[Column]:
            done = not any(is_numeric(pieces[i][k].values) for k in texts)
            return pieces[i] if done else self._parse(*spans[i], texts)

        def joined(k: int) -> Column:
            parts, vocabularies = zip(*(piece[k] for piece in pieces), strict=True)
            whole = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
            return Column(whole, list(chain(*vocabularies)))

        threads = thread_count(None)
        pieces = run_tasks(first_reading, len(spans), threads)
        numbers = {k: joined(k) for k in range(self.width) if k not in texts}
        texts.update(k for k, column in numbers.items() if wants_text(k, column.values.to_numpy()))
        pieces = run_tasks(second_reading, len(spans), threads)
        return [joined(k) if k in texts else numbers[k] for k in range(self.width)]

    def _parse(self, start: int, stop: int, texts: set[int]) -> list[Column]:
        # The first row is ours, since pandas does not check its length. Its letters make columns
        # text, which is quicker than naming a type.
        opening = self.delimiter.join("0x"[k in texts] for k in range(self.width)) + "\n"
        rows = io.BytesIO(b"".join([opening.encode(), memoryview(self.data)[start:stop]]))
        padded = _prepare(np.frombuffer(rows.getbuffer(), np.uint8), self.delimiter)
        frame = pd.read_csv(
            rows,
            sep=self.delimiter,
            header=None,
            decimal=self.decimal,
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=padded,  # since it slows pandas by half
            skip_blank_lines=False,
            low_memory=False,
        )
        columns = [column for _, column in frame.iloc[1:].items()]
        if long := {k for k, c in enumerate(columns) if k not in texts and _is_long(c)}:
            return self._parse(start, stop, texts | long)
        return [Column(c, []) if is_numeric(c) else _cleaned(c) for c in columns]


def _is_long(column: pd.Series) -> bool:
    """Whether pandas found integers past int64, which are codes."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) not in ("string", "empty")
    return column.dtype.kind == "u"


def _prepare(chars: np.ndarray, delimiter: str) -> bool:
    """Disguise each 0 that begins a code like 01001, and say whether spaces pad any cell.

    pandas then leaves that column as text. A sample could not tell which columns hold codes,
    since the first such 0 may stand anywhere.
    """
    padded = delimiter == " "
    for start in range(0, len(chars), _CACHED_BYTES):
        block = chars[start : start + _CACHED_BYTES + 2]
        edges = block <= ord('"')  # also spaces and line ends
        edges |= block == ord(delimiter)
        padded = padded or bool((edges[1:] & (block[:-1] == ord(" "))).any())
        opens = edges[:-2]
        opens &= block[1:-1] == ord("0")
        opens &= block[2:] - ord("0") < 10
        block[1 + np.flatnonzero(opens)] = ord(KEPT_ZERO)
    return padded


def _cleaned(column: pd.Series) -> Column:
    if (digits := digit_rows(column)) is not None:
        texts = distinct_values(column[~digits])[1].tolist()
        if _clean(texts) == texts and "" not in texts:
            return Column(column, texts)
    codes, distinct = distinct_values(column)
    texts = _clean(given := distinct.tolist())
    if texts != given or "" in texts:  # pandas leaves blanks as "" beside integers past int64
        cells = pd.array([text or np.nan for text in texts], column.dtype)
        column = pd.Series(cells.take(codes, allow_fill=True), dtype=column.dtype, copy=False)
    return Column(column, texts)


def _clean(texts: list[str]) -> list[str]:
    """Texts with their zeros back and without padding."""
    joined = "\0".join(texts)
    cleaned = joined.replace(KEPT_ZERO, "0")
    if not cleaned.isascii():
        cleaned = unicodedata.normalize("NFC", cleaned.replace("\u00a0", " "))
    return list(map(str.strip, texts if cleaned == joined else cleaned.split("\0")))
