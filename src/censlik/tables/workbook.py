"""A sheet of an xlsx workbook as CSV, so that one reader finds the table in either."""

from __future__ import annotations

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils import column_index_from_string

from ..wording import listing, option, quoted
from .layout import Record, filled, is_keyed_note, is_value
from .notation import count_forms

MOST_UNPACKED_BYTES = 500_000_000
MOST_CELLS = 50_000_000
_MOST_ROWS = 1 << 20  # the format's own limit
# openpyxl shows a formula that was never calculated as a blank, which may pass for a hidden count.
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):\1(\d+)"')
_FORMAT_PADDING = re.compile(r"[_*].|\[[^\]<>=]*\]")  # spacing, colours and locales
_FORMAT_PREFIX = re.compile(r'((?:"[^"]*"|\\.|[ <>=≤≥])*)[0#?G]')


class _Fraction(str):
    """The text of a stored number, whose point is ours and not the author's."""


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
    _fill_merged(rows, markup)
    _follow_decimal_commas(rows)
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


def _fill_merged(rows: list[Record], markup: bytes) -> None:
    """Repeat a label in each row that it is merged over, but not a count that the rows share."""
    merges = sorted(
        (column_index_from_string(letters.decode()) - 1, int(top), int(bottom))
        for letters, top, bottom in _MERGED_DOWN.findall(markup)
    )
    heading = next((at for at, row in enumerate(rows) if any(map(is_value, row))), 0)
    for k, top, bottom in reversed(merges):  # from the right, while the cells to the left are bare
        if top > len(rows) or k >= len(rows[top - 1]):
            continue
        label = rows[top - 1][k]
        # A column's name belongs in the last row of a header, and repeats would pass for data.
        for row in filter(any, rows[bottom - 1 if bottom <= heading else top : bottom]):
            if not (is_value(label) and any(row[:k])):
                row += [""] * (k + 1 - len(row))
                row[k] = label


def _follow_decimal_commas(rows: list[Record]) -> None:
    """Write the stored numbers with commas in a column whose text has them, as in <0,5."""
    texts: dict[int, set[str]] = {}
    for row in rows:
        if "," in "".join(row):
            for k, cell in enumerate(row):
                if "," in cell:
                    texts.setdefault(k, set()).add(cell)
    for k, cells in texts.items():
        if any(form and form.marks == "," for form, _ in count_forms(list(cells))):
            for row in rows:
                if k < len(row) and isinstance(row[k], _Fraction):
                    row[k] = row[k].replace(".", ",")


def _text(cell: Any) -> str:
    value = cell.value
    if type(value) in (int, float):
        return _number(value, cell.number_format or "")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _number(value: float, style: str) -> str:
    """A number in full, with the leading zeros or the < that its format shows."""
    sign, unsigned = _limit_sign(style, value < 0)
    value = abs(value) if unsigned else value
    if isinstance(value, float) and not value.is_integer():
        text = repr(value)
        like_thousands = text[-4:-3] == "." and "e" not in text
        return _Fraction(sign + text + "0" * like_thousands)
    return f"{sign}{value:0{len(style) if set(style) == {'0'} else 1}.0f}"


@lru_cache(maxsize=256)
def _limit_sign(style: str, negative: bool) -> tuple[str, bool]:
    """The < or > that a format puts before a number, and whether that replaces its minus."""
    sections = _FORMAT_PADDING.sub("", style).split(";")
    own_section = negative and len(sections) > 1
    prefix = _FORMAT_PREFIX.match(sections[own_section])
    sign = re.sub(r'["\\ ]', "", prefix[1]) if prefix else ""
    return (sign, own_section) if re.fullmatch("[<>]=?|[≤≥]", sign) else ("", False)
