"""Where a table begins among the titles above it, and what its columns are called."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import filterfalse, zip_longest
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from ..wording import option, plural, quoted
from .cells import is_numeric
from .notation import Relation, flag_of, relation_of

Record = list[str]
Kind = Literal["blank", "number", "marker", "year", "band", "unit", "word"]

HEAD_ROWS = 200  # that show where the header is, and what each column holds
LABELLED = re.compile(
    r"#+ |(sources?|notes?|footnotes?|key|legend|quellen?|fuente|fonte|bron)\b[^:]{0,12}:", re.I
)
_MARKER = re.compile(
    r"suppress\w*|not? \w+|too (few|small).*|missing|withheld|masked|confidential|secret|redacted"
    r"|censored|trace|unreliable|non-?detect\w*|n\W?[adps]\W?|<? ?(b[dq]l|b?lo[dq]|[dr]l)"
    r"|\[\w+\]|[-\u2013—.:*…/]{1,3}",
    re.I,
)
_YEAR = re.compile(r"(19|20)\d\d([-\u2013/]\d{2,4})?( ?\(?[a-z*]\)?)?")
_UNIT = re.compile(
    r"\((?![a-z]\)).+\)|[$£€']*000s?|\D{0,3}[%‰]|[µμa-z]{1,4}/\d* ?\w{1,3}|pp[mbt]|(in|per) .+",
    re.I,
)
_MEASURE = re.compile(r"no\.|number|count|rate|persons|per ?cent|thousands?|anzahl|nombre", re.I)
_STUB = re.compile(r"area|region|place|state|countr?y|district|name|group|age|sex|gebiet", re.I)
_PERIOD = re.compile(r"years?|period|time|jahr|année|año|anno", re.I)


class Header(NamedTuple):
    rows: range  # among the file's records
    names: list[str]  # "" for a column without one
    first: Record  # its top row
    valued: list[int]  # the columns that hold numbers


def filled(record: Record) -> int:
    return len(record) - record.count("")


def first_cell(record: Record) -> str:
    return next(filter(None, record), "")


def is_number(cell: str) -> bool:
    return len(cell) < 40 and any(map(str.isdigit, cell)) and relation_of(cell) == Relation.EQUAL


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a range or a common marker."""
    return _kind(cell) in ("number", "marker", "year", "band")


def _kind(cell: str) -> Kind:
    return "word" if len(cell) > 40 else _short_kind(cell) if cell else "blank"


@lru_cache(maxsize=4096)
def _short_kind(cell: str) -> Kind:
    if _YEAR.fullmatch(cell):
        return "year"
    relation = relation_of(cell)
    if relation == Relation.EQUAL or re.fullmatch(r"\S{1,2}|\(.+\)", flag_of(cell) or ""):
        return "unit" if cell == "000" else "number" if any(map(str.isdigit, cell)) else "word"
    if relation:
        return "band" if relation == Relation.BETWEEN else "marker"
    return "marker" if _MARKER.fullmatch(cell) else "unit" if _UNIT.fullmatch(cell) else "word"


def is_keyed_note(record: Record) -> bool:
    """Whether a row is a note's number or sign, with the note in the next cell."""
    if filled(record) != 2:
        return False
    key, note = filter(None, record)
    is_sign = (len(key) < 3 or _kind(key) == "marker") and not relation_of(key)
    explains_sign = is_sign and len(note) > 4 and note[0].islower()
    return explains_sign or (len(key) < 10 and note.count(" ") > 1 and note.endswith("."))


class _Columns:
    """What the columns of a table hold, learnt from its first rows of data."""

    def __init__(self, records: list[Record]) -> None:
        rows = [r for r in records if any(_kind(cell) in ("number", "marker") for cell in r)]
        rows = list(filterfalse(is_keyed_note, rows)) or rows
        self.rows = rows or [r for r in records if any(map(is_value, r))][1:]
        sizes = sorted(map(filled, self.rows or filter(any, records)))
        self.typical = sizes[len(sizes) // 2] if sizes else 0  # cells in a row
        self.cells = [Counter(filter(None, cells)) for cells in zip_longest(*self.rows)]
        self.valued = [
            k
            for k, cells in enumerate(self.cells)
            if 2 * sum(n for cell, n in cells.items() if is_value(cell)) >= cells.total() > 0
        ]
        self.usual = [k for k, cells in enumerate(self.cells) if 2 * cells.total() > len(self.rows)]
        self.stub = min(self.usual, default=0)  # the column that names the rows

    def lacks_stub(self, record: Record) -> bool:
        return not any(record[self.stub : self.stub + 1])

    def values(self, record: Record) -> dict[int, str]:
        return {k: record[k] for k in self.valued if k < len(record) and record[k]}

    def is_filler(self, record: Record) -> bool:
        """Whether a row only numbers the columns, or holds dashes and no label."""
        cells = [cell.strip("()") for cell in record if cell]
        is_filler = (cells[:1] == ["1"] and _count_up(cells)) or set("".join(cells)) == {"-"}
        return is_filler and self.stub not in self.valued

    def may_name(self, record: Record) -> bool:
        """Whether a row could be part of a header: where the data have values, it has none."""
        values, own = self.values(record), record in self.rows
        if self.is_filler(record):
            return True
        if filled(record) < min(2, self.typical) and not (values and self.lacks_stub(record)):
            return False
        if numbers := [cell for k, cell in values.items() if self._is_datum(k, cell)]:
            # But for ages, or a unit of 1000.
            is_scale = _count_up(numbers) or {*numbers} <= {"1000", "1 000"}
            return is_scale and self.lacks_stub(record)
        kinds = Counter(map(_kind, values.values()))
        recurs = sum(cells[cell] > own for cells, cell in zip(self.cells, record, strict=False))
        are_bands = kinds["band"] or (
            self.lacks_stub(record) and all(map(relation_of, values.values()))
        )
        if are_bands and len(set(values.values())) > 1:
            return not recurs
        is_hidden = kinds["marker"] + kinds["band"] == len(values) and self.valued
        return not is_hidden and 2 * recurs < filled(record)

    def _is_datum(self, k: int, cell: str) -> bool:
        """Whether a cell is a number, or a year in a column of years."""
        if _kind(cell) != "year":
            return _kind(cell) == "number"
        years = sum(n for other, n in self.cells[k].items() if _kind(other) == "year")
        return 2 * years > self.cells[k].total() and years > 1

    def continues(self, above: Record, record: Record) -> bool:
        """Whether a row that may name columns belongs to a header, joined, that is above it."""
        names, values = self.values(above), list(self.values(record).values())
        kinds = set(map(_kind, values))
        is_measure = len(values) > 1 and all(map(_MEASURE.fullmatch, values))
        are_units = kinds == {"unit"} or (is_measure and len({*values}) == 1)
        if self.lacks_stub(record) or are_units or self.is_filler(record):
            return bool(values)
        if len(set(names.values())) < len(self.valued):  # some columns still lack a name
            return True
        if kinds == {"year"}:
            years = {int(value[:4]) for value in values}
            in_a_row = len(values) > 1 and max(years) - min(years) < len(years)
            several = self.lacks_stub(above) and (
                len(values) > 1 or _STUB.fullmatch(first_cell(record))
            )
            return bool(in_a_row or several or _PERIOD.fullmatch(first_cell(record)))
        return self.lacks_stub(above) and min(map(len, values), default=0) > 2


def _count_up(numbers: list[str]) -> bool:
    steps = np.diff([int(n) for n in numbers]) if all(map(str.isdecimal, numbers)) else [0]
    return len(numbers) > 2 and len(set(steps)) == 1 and steps[0] > 0


def _joined(rows: list[Record]) -> Record:
    return [" ".join(filter(None, cells)) for cells in zip_longest(*rows, fillvalue="")]


def find_header(records: list[Record], line: int | None) -> Header:
    """The header among a file's first records. `line` is that of its last row, if it is known."""
    if not any(map(any, records)):
        raise ValueError("The file is empty.")
    if line is None:
        columns = _Columns(records)
        rows = _header_rows(records, columns)
    elif any(map(any, records[line - 1 : line])):
        columns, at = _Columns(records[line:]), line - 1
        while at and any(records[at - 1]) and columns.may_name(records[at - 1]):
            at -= 1
        rows = range(at, line)
    else:
        raise ValueError(f"Found no column names. Give their line, as in {option('header', 3)}.")
    top, *below = filter(any, records[rows.start : rows.stop])
    block = [top, *filterfalse(columns.is_filler, below)]
    return Header(rows, _names(block, columns), top, columns.valued)


def _header_rows(records: list[Record], columns: _Columns) -> range:
    """Of the runs of rows that may name columns, the widest above the first full row of data."""
    runs: list[range] = []
    for at, record in enumerate(records):
        if not any(record) or _is_remark(records, at):
            continue
        if not columns.may_name(record):
            if filled(record) >= columns.typical:
                break
        elif runs and _extends(runs[-1], at, records, columns):
            runs[-1] = range(runs[-1].start, at + 1)
        else:
            runs.append(range(at, at + 1))
    best, widest = range(0), 0
    for run in runs:
        names = _joined(records[run.start : run.stop])
        width = min(filled(names) + columns.lacks_stub(names), columns.typical)
        # Rows of data whose markers are words are as wide, but they follow the header at once.
        replaces = not any(records[run.start - 1]) or _is_title(records[best.start])
        later = (columns.values(row).items() for row in records[run.stop :] if row != names)
        replaces = replaces and all(map(columns.values(names).items().isdisjoint, later))
        if width > widest or (width == widest and replaces and columns.valued):
            best, widest = run, width
    if 2 * widest > columns.typical:
        return best
    # Names may look like data, as in "id,censored" or "Age,0,1,2".
    values = list(columns.values(record).values())
    numbers = list(filter(is_number, values))
    are_years = len(values) > 1 and set(map(_kind, values)) == {"year"}
    are_names = (are_years or _count_up(numbers)) and not is_number(first_cell(record))
    if numbers and all(map(is_value, values)) and not are_names:
        raise ValueError(
            f"Line {at + 1} holds numbers where the column names should be. Add a line of names, "
            f"or give the line that has them, as in {option('header', at + 1)}."
        )
    at = at if any(record) else next(k for k, row in enumerate(records) if any(row))
    return range(at, at + 1)


def _extends(run: range, at: int, records: list[Record], columns: _Columns) -> bool:
    between = records[run.stop : at]
    if any(map(any, between)) or (between and not columns.lacks_stub(records[at])):
        return False
    return columns.continues(_joined(records[run.start : run.stop]), records[at])


def _is_title(record: Record) -> bool:
    """Whether a row reads as a sentence that its commas cut up: Deaths by county, 2020."""
    last = first_cell(record[::-1])
    is_phrase = _kind(last) == "year" or (" " in last and last.islower())
    return len(first_cell(record).split()) > 2 and is_phrase


def _is_remark(records: list[Record], at: int) -> bool:
    """Whether a row is a comment or 'Source: ...', and no header such as '# of cases,Place'."""
    record, below = records[at], (records[at + 1 : at + 2] or [[]])[0]
    labelled = [
        first_cell(r).endswith(":") or LABELLED.match(first_cell(r)) for r in (record, below)
    ]
    heads_data = len(below) == len(record) == filled(record) and any(map(is_value, below))
    return bool(labelled[0]) and (bool(labelled[1]) or not heads_data)


def _names(block: list[Record], columns: _Columns) -> list[str]:
    """Each column's cells in the header, joined. A cell spans the blanks to its right."""
    width = max(map(len, block))
    *upper, last = (row + [""] * (width - len(row)) for row in block)
    are_units = set(map(_kind, columns.values(last).values())) == {"unit"}
    if (
        upper
        and upper[-1][columns.stub]
        and (are_units or (_PERIOD.fullmatch(last[columns.stub]) and _kind(last[-1]) == "year"))
    ):
        last[columns.stub] = ""  # it names its row, not its column
    spanning = [row.copy() for row in upper]
    for depth, row in enumerate(spanning):
        for k in range(1, width):
            opens = any(above[k] for above in upper[:depth])
            if not (row[k] or opens) and any(below[k] for below in [*upper[depth + 1 :], last]):
                row[k] = row[k - 1]
    names, repeats = _joined([*spanning, last]), Counter(last)
    shared = Counter(spanning[-1] if upper else ())
    for k, cell in enumerate(last if upper else ()):
        # A name that tells its column from the others needs no group before it.
        suffices = not columns.lacks_stub(last) or shared[spanning[-1][k]] > 1
        if cell and repeats[cell] == 1 and _kind(cell) != "unit" and suffices:
            names[k] = cell
    return [unicodedata.normalize("NFC", name) for name in names]


def table_of(frame: pd.DataFrame, header: Header, head: list[Record]) -> pd.DataFrame:
    """The rows between header and footer, named and indexed by line, without empty ones."""
    start = header.rows.stop + 1
    frame.index = pd.RangeIndex(start, start + len(frame), name="line")
    valued = [k for k in header.valued if k < frame.shape[1]]
    gaps = _blank_rows(frame, valued or list(frame)) if frame.shape[1] > 1 else np.empty(0, int)
    _refuse_second_table(frame, header, head, gaps)
    if gaps.size and (blank := gaps[_blank_rows(frame.iloc[gaps], list(frame))]).size:
        frame = frame.take(np.delete(np.arange(len(frame)), blank))
    names = header.names + [""] * (frame.shape[1] - len(header.names))
    kept = [k for k in frame if names[k] or frame[k].notna().any()]
    frame = frame if len(kept) == frame.shape[1] else frame[kept]
    return frame.set_axis(_distinct([names[k] or f"column_{k + 1}" for k in kept]), axis=1)


def _distinct(names: list[str]) -> list[str]:
    """Names that repeat, numbered. None keeps the bare name, which would be a guess."""
    repeats, seen = Counter(names), Counter[str]()
    for k, name in enumerate(names):
        while repeats[name] > 1 and names[k] in repeats:
            seen[name] += 1
            names[k] = f"{name}_{seen[name]}"
    return names


def _blank_rows(frame: pd.DataFrame, columns: list[int]) -> np.ndarray:
    first, *others = sorted(columns, key=lambda k: not is_numeric(frame[k]))  # the quickest
    rows = np.flatnonzero(frame[first].isna())
    for k in others:
        rows = rows[pd.isna(frame[k].array[rows])] if rows.size else rows
    return rows


def _refuse_second_table(
    frame: pd.DataFrame, header: Header, head: list[Record], gaps: np.ndarray
) -> None:
    """Look for another header wherever the first is repeated, or rows without values end."""
    gaps = gaps if header.valued else gaps[:0]
    suspects = np.setdiff1d(gaps + 1, np.append(gaps, len(frame)))[:HEAD_ROWS]
    suspects = suspects[suspects > gaps.searchsorted(suspects)]  # below some row of data
    for k in [k for k, name in enumerate(header.first) if name and not is_numeric(frame[k])][:1]:
        suspects = np.union1d(suspects, np.flatnonzero(frame[k] == header.first[k])[:1])
    if not suspects.size:
        return
    columns = _Columns(head[header.rows.stop :])
    for at, cells in zip(suspects, frame.take(suspects).to_numpy(object), strict=True):
        record = ["" if pd.isna(cell) else as_text(cell) for cell in cells]
        values = list(columns.values(record).values())
        again = sum(bool(a) and a == b for a, b in zip(record, header.first, strict=False))
        # A letter or two may be a marker, unless the rows from here on are narrower.
        below = frame.iloc[at : at + 4, [k for k in columns.usual if k < frame.shape[1]]]
        narrows = len(below) > 2 and below.isna().all().any() and values
        are_names = len(set(values)) == len(values) and (narrows or any(len(v) > 2 for v in values))
        if again == filled(header.first) > 1 or ((again or are_names) and columns.may_name(record)):
            raise ValueError(
                f"A second table begins in line {frame.index[at]}. Save each table on its own, "
                f"or read the last with {option('header', int(frame.index[at]))}, or with the "
                "line on which its column names end."
            )


def as_text(cell: object) -> str:
    """A cell as it stands in a record."""
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


def skipped(head: list[Record], header: Header, footer: list[Record]) -> list[str]:
    """Notes on what stands around the table."""
    notes = []
    if above := sum(map(any, head[: header.rows.start])):
        line = header.rows.start + 1
        notes.append(f"Skipped {plural(above, 'line')} above the header in line {line}")
    if len(header.rows) > 1:
        notes.append(f"Took lines {header.rows.start + 1} to {header.rows.stop} for the header")
    if below := list(filter(any, footer)):
        opening = quoted(first_cell(below[0]), 40)
        notes.append(f"Skipped a footer of {plural(len(below), 'line')}, from {opening}")
    return notes
