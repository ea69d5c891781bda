"""A sheet of an xlsx workbook as CSV, so that one reader finds the table in either."""

from __future__ import annotations

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import openpyxl

from ..wording import listing, option, quoted
from .layout import Record, filled, is_keyed_note, is_value

MOST_UNPACKED_BYTES = 500_000_000
MOST_CELLS = 50_000_000
_MOST_ROWS = 1 << 20  # the format's own limit
# openpyxl shows a formula that was never calculated as a blank, which may pass for a hidden count.
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_LIMIT_FORMAT = re.compile(r'["\\]?([<>≤≥]=?)[" \\]*(?:General|[0#][0#.,]*)')  # shows 5 as <5


def sheet_as_csv(data: bytes, sheet: str | int | None) -> tuple[bytes, list[str]]:
    """The sheet's cells, and a note on which sheet was read."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            size = sum(member.file_size for member in archive.infolist())
            if size > MOST_UNPACKED_BYTES:
                raise _Refusal(
                    f"The workbook unpacks to {size / 1e6:,.0f} MB, past the limit of "
                    f"{MOST_UNPACKED_BYTES / 1e6:,.0f} MB. Save the sheet as CSV."
                )
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that we skip
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            chosen = _choose(book.worksheets, sheet)
            markup = archive.read(chosen._worksheet_path)
            unsaved = _UNSAVED_FORMULA.findall(markup) if b"</f>" in markup else []
            rows = list(_rows(chosen, {place.decode() for place in unsaved}))
    except _Refusal as refusal:
        raise ValueError(*refusal.args) from None
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise ValueError(
            f"This is a damaged workbook, or an archive of another kind ({error}). "
            "Save the table as xlsx or CSV."
        ) from error
    width = max(map(len, rows), default=0)
    if width * len(rows) > MOST_CELLS:
        raise ValueError(_TOO_MANY_CELLS)
    text = io.StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) if row else () for row in rows)
    notes = [f"Read the sheet {quoted(chosen.title)}"] if len(book.worksheets) > 1 else []
    return text.getvalue().encode(errors="replace"), notes


class _Refusal(Exception):
    """A message of ours, on its way past the handler of openpyxl's errors."""


_TOO_MANY_CELLS = f"The sheet spans more than the limit of {MOST_CELLS:,} cells. Save it as CSV."


def _choose(sheets: list[Any], wanted: str | int | None) -> Any:
    if wanted is not None:
        for position, sheet in enumerate(sheets):
            if wanted in (sheet.title, position):
                return sheet
        titles = listing((quoted(sheet.title) for sheet in sheets), 30)
        raise _Refusal(f"The workbook has no sheet {wanted!r}. Its sheets are {titles}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(visible) == 1:
        return visible[0]
    heads = {sheet: list(islice(_rows(sheet), 100)) for sheet in visible}
    candidates = [sheet for sheet, rows in heads.items() if sum(map(_is_table_row, rows)) > 1] or [
        sheet for sheet, rows in heads.items() if any(rows)
    ]
    if len(candidates) > 1:
        raise _Refusal(
            f"Several sheets hold a table: {listing((quoted(s.title) for s in candidates), 30)}. "
            f"Choose one, as in {option('sheet', candidates[0].title)}."
        )
    return (candidates or visible)[0]


def _is_table_row(row: Record) -> bool:
    return filled(row) > 1 and any(map(is_value, row)) and not is_keyed_note(row)


def _rows(sheet: Any, unsaved: Collection[str] = ()) -> Iterator[Record]:
    sheet.reset_dimensions()  # some writers state them wrongly
    cells = 0
    for number, row in enumerate(sheet.iter_rows()):
        cells += len(row)
        if cells > MOST_CELLS or number >= _MOST_ROWS:
            raise _Refusal(_TOO_MANY_CELLS)
        texts = ["" if cell.value is None else _text(cell) for cell in row]
        for k, cell in enumerate(row if unsaved else ()):
            if getattr(cell, "coordinate", None) in unsaved:
                texts[k] = "(formula without a saved value)"
        while texts and not texts[-1]:
            texts.pop()
        yield texts


def _text(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _number(value: float, style: str) -> str:
    """A number in full, with the leading zeros or the < that its format shows."""
    if limit := _LIMIT_FORMAT.fullmatch(style):
        return limit[1] + _number(value, "")
    if isinstance(value, float) and not value.is_integer():
        text = repr(value)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # not thousands
    return f"{value:0{len(style) if set(style) == {'0'} else 1}.0f}"
