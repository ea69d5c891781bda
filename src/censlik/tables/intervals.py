"""From a column of numbers and markers to intervals."""

from __future__ import annotations

from numbers import Real
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from .._arrays import Floats, Indices
from ..errors import ROWS, DataError, RowLabels
from ..wording import listing, marker_option, option, plural, quoted
from .cells import Cells, Statements, Table, float_type, located
from .frames import as_column, require_columns
from .markers import Declared, Markers, Meaning, marker_columns, marker_key
from .notation import Relation, check_decimal, flag_of, relation_of

Range = tuple[float, float]
_MOST_LISTED = 12


class Conventions(NamedTuple):
    """What is decided once for a whole column, and then holds for each part of it."""

    decimal: str | None = None
    prints_zeros: bool = False
    covered: tuple[Range, ...] | None = None  # by markers, and so not by rounded values
    coded_flags: bool = False  # the marker column holds numbers


class Intervals(NamedTuple):
    """Each row's interval, and how it was read."""

    lower: Floats
    upper: Floats
    missing: np.ndarray  # rows of a marker mapped to None; their interval is the whole line
    reading: np.ndarray  # a position in `readings`, or -1 for a number
    repeats: np.ndarray | None  # how many rows each stands for
    readings: list[tuple[str, str]]  # a note's words before and after its count of rows
    remarks: list[str]  # notes on the whole column
    conventions: Conventions
    needs_counts: bool  # as measurements, the cells would mean something else

    def take(self, rows: np.ndarray | slice) -> Intervals:
        return self._replace(
            lower=self.lower[rows],
            upper=self.upper[rows],
            missing=self.missing[rows],
            reading=self.reading[rows],
            repeats=None if self.repeats is None else self.repeats[rows],
        )

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        for k, (before, after) in enumerate(self.readings):
            rows = self.reading == k
            if n := np.count_nonzero(rows) if self.repeats is None else self.repeats[rows].sum():
                notes.append(f"{before} in {plural(int(n), 'row')}{after}")
        return (*notes, *self.remarks)


def parse_cells(
    values: object,
    markers: Markers | None,
    *,
    counts: bool,
    rounded_to: float | None = None,
    decimal: str | None = None,
) -> Intervals:
    """The intervals in a column of any kind, or in a 2-D array as one column."""
    if names := marker_columns(markers, None):
        raise ValueError(f"A marker's range names the column {quoted(names[0])}: use a formula.")
    check_decimal(decimal)
    matrix = values if isinstance(values, np.ndarray) and values.ndim == 2 else None
    column = as_column(values if matrix is None else matrix.ravel())
    cells = Cells(column, RowLabels(column.index))
    read = _read_cells(cells, Declared(markers), counts, rounded_to, Conventions(decimal))
    return read if matrix is None else read.take(np.arange(matrix.size).reshape(matrix.shape))


def read_response(
    table: Table,
    name: str,
    *,
    markers: Markers | None,
    marker_column: str | None = None,
    counts: bool,
    rounded_to: float | None = None,
    conventions: Conventions | None = None,
    repeats: np.ndarray | None = None,
) -> Intervals:
    """The intervals in a column. `conventions` are those of a whole that `table` is part of."""
    declared, conventions = Declared(markers), conventions or Conventions()
    require_columns([name, *marker_columns(markers, marker_column)], list(table.frame))
    if marker_column is None:
        cells = _repeated(table[name], repeats)
        read = _read_cells(cells, declared, counts, rounded_to, conventions)
    else:
        marker, coded = _read_marker_column(table, marker_column, declared)
        conventions = conventions._replace(coded_flags=conventions.coded_flags or coded)
        free = np.flatnonzero(marker < 0)
        cells = _repeated(_some_rows(table, name, free), None if repeats is None else repeats[free])
        own = _read_cells(cells, declared, counts, rounded_to, conventions)
        lower, upper = declared.lower[marker], declared.upper[marker]
        missing = declared.missing[marker]
        lower[free], upper[free], missing[free], marker[free] = own[:4]
        read = own._replace(lower=lower, upper=upper, missing=missing, reading=marker)
    _fill_limits(read, table, declared)
    return read._replace(repeats=repeats)


def _repeated(cells: Cells, repeats: np.ndarray | None) -> Cells:
    if repeats is not None and cells.codes is not None:
        cells.counts = np.bincount(cells.codes, repeats, len(cells.values))
    return cells


def _some_rows(table: Table, name: str, rows: Indices) -> Cells:
    return Cells(table.frame[name].iloc[rows], table.labels.take(rows, len(table.frame)))


def _read_marker_column(table: Table, name: str, declared: Declared) -> tuple[np.ndarray, bool]:
    """The marker that replaces each row's response or -1, and whether markers here are numbers."""
    is_truth = pd.api.types.infer_dtype(table.frame[name]) == "boolean"
    cells = Cells(table.frame[name].astype("string"), table.labels) if is_truth else table[name]
    marker, said, _ = declared.match(cells, ".")
    if (unknown := (marker < 0) & ~cells.blank).any():
        texts, described = _listed_markers(cells, unknown)
        raise cells.error(
            f"has markers that are not declared: {described}. Look up each in the publisher's "
            f"notes and write {marker_option(dict.fromkeys(texts, ('LOW', 'HIGH')))}, or "
            f"{marker_option({texts[0]: None})} if the value is missing, or "
            f"{marker_option({texts[0]: 'exact'})} if it stands as it is.",
            np.flatnonzero(unknown),
            "markers",
        )
    marker[cells.blank | declared.exact[marker]] = -1
    return cells.spread(marker), cells.codes is None or Relation.EQUAL in said.relation


def _fill_limits(read: Intervals, table: Table, declared: Declared) -> None:
    """Take the ends that name columns from the rows that have their marker."""
    for k, (text, meaning) in enumerate(declared.meanings.items()):
        ends = meaning if isinstance(meaning, tuple) else ()
        for bound, end in zip((read.lower, read.upper), ends, strict=False):
            if not isinstance(end, str):
                continue
            rows = np.flatnonzero(read.reading == k)
            cells = _some_rows(table, end, rows)
            _, said, _ = Declared(cast(Markers, {text: "exact"})).match(cells)
            if (bad := np.isnan(said.first) | ~np.isnan(said.second)).any():
                raise cells.error(
                    f"holds no limit in {ROWS}, where the marker {quoted(text)} needs one.",
                    np.flatnonzero(bad),
                )
            bound[rows] = cells.spread(said.first)
            if (reversed_rows := rows[read.lower[rows] > read.upper[rows]]).size:
                message = f"The range of the marker {quoted(text)} ends below its start in {ROWS}."
                raise located(DataError(message, reversed_rows, column=end), table.labels)


def _read_cells(
    cells: Cells, declared: Declared, counts: bool, rounded_to: float | None, known: Conventions
) -> Intervals:
    reading, said, decimal = declared.match(cells, known.decimal, counts=counts)
    # Where the marker column holds 0 and 1, a response of 1 is no marker.
    are_numbers = [relation_of(text) == Relation.EQUAL for text in [*declared.meanings, ""]]
    reading[(declared.exact | (np.array(are_numbers) & known.coded_flags))[reading]] = -1
    free = reading < 0
    exact = free & (said.relation == Relation.EQUAL) & np.isfinite(said.first)
    if (unknown := free & ~exact & (said.relation <= Relation.EQUAL)).any():
        raise _unknown_markers(cells, unknown)
    _check_units(cells, said.first, exact, free & cells.where("percent"), counts)

    lower, upper = said.first, said.first.copy()
    marked, stated = np.flatnonzero(~free), cells.commonest(free & ~exact)
    lower[marked], upper[marked] = declared.lower[reading[marked]], declared.upper[reading[marked]]
    prints_zeros = known.prints_zeros or bool(((exact | ~free) & (lower == 0) & (upper == 0)).any())
    ends = _stated_ranges(cells, said, stated, counts, prints_zeros)
    as_measured = _stated_ranges(cells, said, stated, False, prints_zeros)
    needs_counts = counts and (rounded_to is not None or not np.array_equal(ends, as_measured))
    lower[stated], upper[stated] = ends
    missing = declared.missing[reading]

    prefix = "" if cells.name is None else f"{cells.name}: "
    readings = [(prefix + _reading(*marker), "") for marker in declared.meanings.items()]
    reading[stated] = len(readings) + np.minimum(np.arange(len(stated)), _MOST_LISTED)
    for slot in stated[:_MOST_LISTED].tolist():
        inferred = counts and lower[slot] == 1 and said.relation[slot] <= Relation.AT_MOST
        words = prefix + _reading(cells.text(slot), (lower.item(slot), upper.item(slot)))
        readings.append((words, ", since zeros are printed" if inferred else ""))
    readings += [(f"{prefix}other markers read in the same way", "")] * (len(stated) > _MOST_LISTED)

    remarks, covered = [f"{prefix}the comma read as the decimal mark"] * (decimal == ","), None
    if rounded_to is not None:
        ranges = {*zip(lower[stated].tolist(), upper[stated].tolist(), strict=True)}
        given = zip(declared.lower.tolist(), declared.upper.tolist(), strict=True)
        ranges.update((a, b) for a, b in given if np.isfinite([a, b]).any() and a <= b)
        rounded = _unround(cells, lower, exact, rounded_to, counts)
        covered = _covered(ranges, *rounded, counts) if known.covered is None else known.covered
        lower[exact], upper[exact] = _without(covered, *rounded, counts)
        less = ", less what a marker covers" if covered else ""
        remarks.insert(0, f"{prefix}numbers read as rounded to {rounded_to:g}{less}")
    lower, upper, missing, reading = map(cells.spread, (lower, upper, missing, reading))
    found = Conventions(decimal, prints_zeros, covered, known.coded_flags)
    return Intervals(lower, upper, missing, reading, None, readings, remarks, found, needs_counts)


def _listed_markers(cells: Cells, unknown: np.ndarray) -> tuple[list[str], str]:
    """The commonest of some distinct cells, and a list of them with their counts."""
    slots = np.flatnonzero(unknown)
    found = {}
    if (blank := unknown & cells.blank).any():
        found[""] = [blank.argmax(), cells.counts[blank].sum()]
    for slot in slots[~cells.blank[slots]][:100_000]:
        found.setdefault(marker_key(cells.text(slot)), [slot, 0])[1] += cells.counts[slot]
    commonest = sorted(found.values(), key=lambda entry: -entry[1])[:_MOST_LISTED]
    described = (
        f"{_marker_name(cells.text(slot))} ({plural(count, 'time')}, first in "
        f"{cells.first_row(slot)})"
        for slot, count in commonest
    )
    texts = [cells.text(slot)[:200] for slot, _ in commonest]
    return texts, listing(described, _MOST_LISTED, len(found))


def _unknown_markers(cells: Cells, unknown: np.ndarray) -> DataError:
    texts, described = _listed_markers(cells, unknown)
    flags = dict.fromkeys(filter(None, map(flag_of, texts)), "exact")
    advice = []
    if flags:
        advice.append(
            f"If a flag leaves its number as it is, write {marker_option(flags)}. If it makes the "
            "number a limit, give it a range that ends in this column's name."
        )
    if texts := [text for text in texts if not flag_of(text)]:
        advice.append(
            "Look up what each hides in the publisher's notes and write "
            f"{marker_option(dict.fromkeys(texts, ('LOW', 'HIGH')))}, or "
            f"{marker_option({texts[0]: None})} for a value that is missing rather than hidden. "
            "Secondary suppression can hide large counts too; such a marker has no upper end (inf)."
        )
    if "" in texts:
        advice.append(f"If another column explains blanks, give {option('marker_column', 'NAME')}.")
    predicate = f"has cells that state no number or range: {described}. {' '.join(advice)}"
    return cells.error(predicate, np.flatnonzero(unknown), "markers")


def _check_units(
    cells: Cells, values: Floats, exact: np.ndarray, percent: np.ndarray, counts: bool
) -> None:
    if counts and (wrong := percent | exact & ((values < 0) | (values != np.floor(values)))).any():
        slot = wrong.argmax()
        raise cells.error(
            f"has {cells.show(slot)}, but a count is a whole number and not negative. If it is a "
            f"code for a hidden value, write {marker_option({cells.text(slot): ('LOW', 'HIGH')})}; "
            "measurements and percentages need a continuous family (counts=False).",
            np.flatnonzero(wrong),
        )
    if (values[percent] > 1).any() and 0 < values[(bare := exact & ~percent)].max(initial=0) < 1:
        raise cells.error(
            f"has both {cells.show(percent.argmax())} and {cells.show(bare.argmax())}, which may "
            "be a fraction or a percentage. Write them on one scale.",
            np.flatnonzero(bare),
        )


def _stated_ranges(
    cells: Cells, said: Statements, slots: np.ndarray, counts: bool, prints_zeros: bool
) -> tuple[Floats, Floats]:
    """The ranges of markers that state their own."""
    relation, first, second = (array[slots] for array in said)
    open_below = (relation == Relation.BELOW) | (relation == Relation.AT_MOST)
    lower = np.where(open_below, -np.inf, first)
    upper = np.where(open_below, first, np.where(relation == Relation.BETWEEN, second, np.inf))
    if counts:
        lower = np.maximum(
            np.where(relation == Relation.ABOVE, np.floor(lower) + 1, np.ceil(lower)), 0
        )
        upper = np.where(relation == Relation.BELOW, np.ceil(upper) - 1, np.floor(upper))
    if (empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        raise cells.error(
            f"has {cells.show(slots[empty.argmax()])}, a range that holds no "
            f"{'count' if counts else 'number'}.",
            slots[empty],
        )
    if counts and (small := open_below & (upper >= 1)).any():
        if not prints_zeros:
            tops = {
                cells.text(s): f"{u:.0f}"
                for s, u in zip(slots[small][:_MOST_LISTED], upper[small], strict=False)
            }
            without, with_zero = (
                marker_option({text: (low, top) for text, top in tops.items()}) for low in (1, 0)
            )
            raise cells.error(
                f"has {cells.show(slots[small][0])} and prints no zeros, so it is "
                f"ambiguous whether the marker hides zeros too. Write {with_zero} if it does, or "
                f"{without} if it does not. Measurements need a continuous family (counts=False).",
                slots[small],
                "markers",
            )
        lower[small] = 1
    return lower, upper


def _unround(
    cells: Cells, values: Floats, exact: np.ndarray, unit: float, counts: bool
) -> tuple[Floats, Floats]:
    """The ranges that round to the exact cells, with halves rounded up."""
    if not (isinstance(unit, Real) and 0 < unit < np.inf) or (counts and unit != int(unit)):
        raise ValueError(f"rounded_to must be a positive {'whole ' * counts}number, not {unit!r}.")
    published = values[exact]
    steps = published / unit
    slack = 1e-6 + (1e-7 if float_type(cells.column.dtype) is np.float32 else 1e-15) * np.abs(steps)
    if (odd := np.abs(steps - np.rint(steps)) > slack).any():
        slots = np.flatnonzero(exact)[odd]
        raise cells.error(
            f"has {cells.show(slots[0])}, which is not a multiple of {unit:g}, the unit that it "
            "is said to be rounded to.",
            slots,
            "rounded_to",
        )
    lower, upper = published - unit / 2, published + unit / 2
    if counts:
        lower, upper = np.maximum(np.ceil(lower), 0), np.ceil(upper) - 1
    return lower, upper


def _covered(ranges: set[Range], lower: Floats, upper: Floats, counts: bool) -> tuple[Range, ...]:
    """The markers' ranges in which no rounded number, from `lower` to `upper`, is printed.

    The others, such as those of secondary suppression, hide only some of the values in them.
    """
    return tuple(
        (low, high)
        for low, high in sorted(ranges)
        if (counts and low == 1)  # whatever else it hides, a printed 0 is exact
        or not ((low <= lower) & (upper <= high)).any()
    )


def _without(
    covered: tuple[Range, ...], lower: Floats, upper: Floats, counts: bool
) -> tuple[Floats, Floats]:
    gap = 1 if counts else 0
    for low, high in covered:
        if counts:
            low, high = np.ceil(low), np.floor(high)
        lower, upper = (
            np.where((low <= lower) & (lower <= high) & (high < upper), high + gap, lower),
            np.where((lower < low) & (low <= upper) & (upper <= high), low - gap, upper),
        )
    return lower, upper


def _marker_name(text: str) -> str:
    return quoted(text) if text.strip() else "a blank"


def _reading(text: str, meaning: Meaning) -> str:
    words: str = "missing"
    if isinstance(meaning, tuple):
        low, high = (quoted(end) if isinstance(end, str) else f"{end:.15g}" for end in meaning)
        if low == high:
            words = low
        elif high == "inf":
            words = "any value" if low == "-inf" else f"{low} or more"
        else:
            words = f"{'up' if low == '-inf' else low} to {high}"
    return f"{_marker_name(text)} read as {words}"
