"""The cells of a sheet in an xlsx, xls or ods workbook."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, repeat
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ..wording import listing, option, quoted
from . import layout, wonder
from .footer import find_footer
from .formats import Cell, Percent, as_displayed, as_formatted
from .notation import relation_of
from .numbers import RawTable

if TYPE_CHECKING:
    from odfdo import Element
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

MOST_CELLS = 50_000_000
_UNSAVED = "(formula without a saved value)"  # as a blank, it might pass for a hidden count
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED_DOWN = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):\1(\d+)"')
_CONDITIONAL_LIMIT = re.compile(r'<dxf>(?:(?!</dxf>).)*formatCode="[^"\[]*(&[lg]t;|[≤≥])', re.S)


class Sheet(NamedTuple):
    title: str
    visible: bool
    rows: Callable[[], Iterator[list[Cell]]]
    merges: list[tuple[int, int, int]]  # column, top row and the row after; whole once rows are


class _Refusal(ValueError):
    """A message of ours, on its way past the handler of the libraries' errors."""


def read_workbook(data: bytes, kind: str, sheet: str | int | None, line: int | None) -> RawTable:
    try:
        sheets = list({"xlsx": _xlsx_sheets, "xls": _xls_sheets, "ods": _ods_sheets}[kind](data))
        chosen = _choose(sheets, sheet)
        rows = list(_limited(chosen.rows()))
    except (_Refusal, ImportError):
        raise
    except Exception as error:  # the libraries pass on whatever their parsers raise
        raise ValueError(
            f"This workbook is damaged or encrypted ({error}). Save it as xlsx or CSV."
        ) from error
    table = read_rows(rows, line, chosen.merges)
    table.notes[:0] = [f"Read the sheet {quoted(chosen.title)}"] * (len(sheets) > 1)
    return table


def read_rows(
    rows: list[list[Cell]], line: int | None, merges: Iterable[tuple[int, int, int]] = ()
) -> RawTable:
    """The table among rows of numbers and text."""
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) if row else row for row in rows]
    records = [list(map(layout.as_text, row)) for row in rows]
    text = "\n".join("\t".join(record[:2]) for record in records).encode()
    end, wonder_footer = wonder.split_footer(text)
    records = records[: text.count(b"\n", 0, end)] if wonder_footer else records
    head = records[: layout.HEAD_ROWS + (line or 0)]
    header = layout.find_header(head, line)
    first = header.rows.stop
    stop = first + find_footer(records[first:], width if layout.filled(header.names) > 1 else 1)
    # From the right, while the cells to the left are bare. Rows may share one count.
    for k, top, bottom in sorted(merges, reverse=True):
        label = rows[top][k] if first <= top < stop and k < len(rows[top]) else ""
        for at in range(top + 1, min(bottom, stop)):
            shared = layout.is_value(layout.as_text(label)) and any(records[at][:k])
            if label != "" and rows[at] and not shared:
                rows[at][k] = label
    frame = pd.DataFrame(
        [row or [""] * width for row in rows[first:stop]], columns=range(width), dtype=object
    )
    for k, column in frame.items():
        if Percent in map(type, column) and any(
            isinstance(c, str) and relation_of(c) for c in column
        ):
            column = column.map(lambda c: f"{100 * c:.15g}%" if isinstance(c, Percent) else c)
        frame[k] = column.where(column != "")
    notes = layout.skipped(head, header, records[stop:])
    return RawTable(layout.table_of(frame, header, head), notes, wonder_footer, set(), ",")


def _limited(rows: Iterator[list[Cell]]) -> Iterator[list[Cell]]:
    width = 1
    for count, row in enumerate(rows, 1):
        while row and row[-1] == "":
            row.pop()
        _check_size(count * (width := max(width, len(row))))
        yield row


def _check_size(cells: int) -> None:
    if cells > MOST_CELLS:
        raise _Refusal(
            f"The sheet spans more than the limit of {MOST_CELLS:,} cells. Save it as CSV."
        )


def _choose(sheets: list[Sheet], wanted: str | int | None) -> Sheet:
    if wanted is not None:
        for position, sheet in enumerate(sheets):
            if wanted in (sheet.title, position):
                return sheet
        titles = listing((quoted(sheet.title) for sheet in sheets), 30)
        raise _Refusal(f"The workbook has no sheet {wanted!r}. Its sheets are {titles}.")
    visible = [sheet for sheet in sheets if sheet.visible] or sheets
    if len(visible) == 1:
        return visible[0]
    heads = [(sheet, list(islice(_limited(sheet.rows()), 100))) for sheet in visible]
    candidates = [sheet for sheet, rows in heads if sum(map(_is_table_row, rows)) > 1]
    candidates = candidates or [sheet for sheet, rows in heads if any(rows)]
    if len(candidates) > 1:
        raise _Refusal(
            f"Several sheets hold a table: {listing((quoted(s.title) for s in candidates), 30)}. "
            f"Choose one, as in {option('sheet', candidates[0].title)}."
        )
    return (candidates or visible)[0]


def _is_table_row(cells: list[Cell]) -> bool:
    row = list(map(layout.as_text, cells))
    return (
        layout.filled(row) > 1 and any(map(layout.is_value, row)) and not layout.is_keyed_note(row)
    )


def _xlsx_sheets(data: bytes) -> Iterator[Sheet]:
    import warnings

    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(data))
    styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    if _CONDITIONAL_LIMIT.search(styles.decode()):
        raise _Refusal(
            "Conditional formatting shows some numbers as limits. Save the sheet as CSV."
        )

    def rows(sheet: ReadOnlyWorksheet, merges: list[tuple[int, int, int]]) -> Iterator[list[Cell]]:
        markup = archive.read(sheet._worksheet_path)
        unsaved = {place.decode() for place in _UNSAVED_FORMULA.findall(markup)}
        merges[:] = [
            (
                openpyxl.utils.column_index_from_string(letters.decode()) - 1,
                int(top) - 1,
                int(bottom),
            )
            for letters, top, bottom in _MERGED_DOWN.findall(markup)
        ]
        sheet.reset_dimensions()  # some writers state them wrongly
        for row in sheet.iter_rows():
            yield [
                _UNSAVED
                if unsaved and getattr(cell, "coordinate", None) in unsaved
                else as_formatted(cell.value, cell.number_format or "")
                for cell in row
            ]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that we skip
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet in book.worksheets:
        merges: list[tuple[int, int, int]] = []
        yield Sheet(
            sheet.title, sheet.sheet_state == "visible", partial(rows, sheet, merges), merges
        )


def _xls_sheets(data: bytes) -> Iterator[Sheet]:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, logfile=io.StringIO())

    def read(cell: xlrd.sheet.Cell) -> Cell:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return as_formatted(xlrd.xldate_as_datetime(cell.value, book.datemode), "")
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return as_formatted(value, getattr(style, "format_str", None) or "")

    def rows(sheet: xlrd.sheet.Sheet) -> Iterator[list[Cell]]:
        return (list(map(read, row)) for row in sheet.get_rows())

    for sheet in book.sheets():
        merges = [(k, top, end) for top, end, k, after in sheet.merged_cells if after == k + 1]
        yield Sheet(sheet.name, not sheet.visibility, partial(rows, sheet), merges)


def _ods_sheets(data: bytes) -> Iterator[Sheet]:
    import odfdo

    def count(element: Element, attribute: str) -> int:
        return int(element.get_attribute_string(f"table:number-{attribute}") or 1)

    def read(cell: Element) -> Cell:
        shown = " ".join(p.inner_text for p in cell.children if p.tag == "text:p")
        if (number := cell.get_attribute_string("office:value")) is not None:
            return as_displayed(float(number), shown.strip() or number)
        if date := cell.get_attribute_string("office:date-value"):
            return date.replace("T", " ").removesuffix(" 00:00:00")
        unsaved = cell.get_attribute_string("table:formula") and not cell.children
        truth = cell.get_attribute_string("office:boolean-value")
        return _UNSAVED if unsaved else as_formatted(truth or shown, "")

    def rows(table: Element, merges: list[tuple[int, int, int]]) -> Iterator[list[Cell]]:
        at = done = 0  # empty rows and cells are repeated to the sheet's edge, so they wait
        for element in table.get_elements(".//table:table-row"):
            row: list[Cell] = []
            k = 0
            for cell in element.children:
                after = k + count(cell, "columns-repeated")
                if (value := read(cell)) != "":
                    _check_size(after * (at + count(element, "rows-repeated")))
                    row += [""] * (k - len(row)) + [value] * (after - k)
                    if count(cell, "columns-spanned") == 1 < count(cell, "rows-spanned"):
                        merges.append((k, at, at + count(cell, "rows-spanned")))
                k = after
            after = at + count(element, "rows-repeated")
            if row:
                yield from map(list, [*repeat([], at - done), *repeat(row, after - at)])
                done = after
            at = after

    for table in odfdo.Document(io.BytesIO(data)).body.tables:
        merges: list[tuple[int, int, int]] = []
        yield Sheet(table.name or "", True, partial(rows, table, merges), merges)
