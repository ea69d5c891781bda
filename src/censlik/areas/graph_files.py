"""Files that list neighbours: pairs, the Census Bureau's adjacency files, and GAL."""

from __future__ import annotations

import csv
import io
from itertools import islice
from pathlib import Path

from ..errors import DataError
from ..tables.read import read_text
from ..wording import quoted

Pairs = tuple[list[str], list[str]]

_DELIMITERS = "\t|;,"  # names may hold the later ones


def read_pairs(path: Path) -> Pairs:
    text = read_text(path)
    if path.suffix.lower() == ".gal":
        return _gal(text)
    records = _records(text)
    width = max(map(len, records.values()), default=0)
    if width < 2:
        raise DataError(f"{path.name} holds no pairs of areas. Give two columns of IDs.")
    # Titles and footnotes fill one cell, where even an island has its delimiter.
    full = [line for line, cells in records.items() if len(cells) > 1]
    rows = {line: cells for line, cells in records.items() if full[0] <= line <= full[-1]}
    for line, cells in rows.items():
        if len(cells) != len(rows[full[0]]):
            raise DataError(
                f"Line {line} of {path.name} has {len(cells)} fields, but line {full[0]} has "
                f"{len(rows[full[0]])}. Each line must hold one pair of areas."
            )
    columns = [list(column) for column in zip(*rows.values(), strict=True) if any(column)]
    if len(columns) == 3 and not columns[0][0]:  # the row numbers that R and pandas write
        return columns[1][1:], columns[2][1:]
    if len(columns) != 2:
        return _census(columns, path)
    first, second = columns
    skipped = _header_rows(first, second)
    return first[skipped:], second[skipped:]


def _records(text: str) -> dict[int, list[str]]:
    """The cells of each line that has any, by its number."""
    lines = io.StringIO(text, newline=None).readlines()
    counts = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    delimiter = next((mark for mark, n in counts.items() if 2 * n > max(counts.values())), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        records = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"Line {reader.line_num} of the graph cannot be read: {error}.") from None
    return {line: cells for line, cells in records if any(cells) and cells[0] != "sep="}


def _header_rows(first: list[str], second: list[str]) -> int:
    """Titles hold no pair. The first pair is a header if it is two words found nowhere below."""
    for row, names in enumerate(zip(first, second, strict=True), 1):
        if len(set(names) - {""}) == 2:
            words = not any(name.isdecimal() for name in names)
            return row * (words and set(names).isdisjoint(first[row:] + second[row:]))
    return 0


def _census(columns: list[list[str]], path: Path) -> Pairs:
    """A name and a code for each of the pair. The older files give the first only once."""
    first, second = (columns[1], columns[3]) if len(columns) >= 4 else ([], [])
    start = next((row for row, code in enumerate(first) if code.isdecimal()), len(first))
    first, second = first[start:], second[start:]
    if not first or not all(code.isdecimal() for code in first + second if code):
        raise DataError(
            f"{path.name} has {len(columns)} columns, and is not laid out as the Census Bureau's "
            "adjacency files are. Keep only the two columns of IDs."
        )
    for row in range(1, len(first)):
        first[row] = first[row] or first[row - 1]
    return first, second


def _gal(text: str) -> Pairs:
    """After a line with the number of areas: each one's ID, its count, and its neighbours."""
    header, *lines = text.strip().splitlines() or [""]
    fields, words = header.split(), iter(" ".join(lines).split())
    stated = (fields[1:] or fields or [""])[0]
    first, second, areas = [], [], 0
    for area in words:
        count = next(words, "")
        listed = count.isdecimal() and len(count) < 10
        others = list(islice(words, int(count))) if listed else []
        if not listed or len(others) != int(count):
            raise DataError(f"In the GAL file, {quoted(area)} lacks its count or its neighbours.")
        first += [area] * (len(others) + 1)
        second += [area, *others]
        areas += 1
    if stated != str(areas):
        raise DataError(
            f"The GAL file lists {areas:,} areas, but its first line says {quoted(stated)}."
        )
    if strays := set(second).difference(first):
        raise DataError(f"The GAL file has the neighbour {quoted(min(strays))}, but no such area.")
    return first, second
