"""From a column of numbers and markers to intervals."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats
from ..errors import ROWS, DataError, RowLabels
from ..wording import listing, marker_option, option, plural, quoted
from .cells import Cells, Statements, located
from .frames import as_column, require_columns
from .markers import Markers, Meaning, checked_markers, marker_columns, marker_key, match_markers
from .notation import Relation, check_decimal, flag_of

Range = tuple[float, float]
_MOST_LISTED = 12


class Conventions(NamedTuple):
    """What is decided once for a whole column, and then holds for each part of it."""

    decimal: str
    prints_zeros: bool
    covered: tuple[Range, ...]  # by markers, and so not by rounded values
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
        if not self.readings:
            return tuple(self.remarks)
        rows = np.bincount(self.reading.ravel() + 1, self.repeats, len(self.readings) + 1)[1:]
        counted = zip(self.readings, rows, strict=True)
        return (*(f"{a} in {plural(n, 'row')}{b}" for (a, b), n in counted if n), *self.remarks)


def parse_cells(
    cells: object,
    markers: Markers | None,
    *,
    counts: bool,
    rounded_to: float | None = None,
    decimal: str | None = None,
) -> Intervals:
    """The intervals in a column of any kind, or in a 2-D array as one column."""
    if isinstance(cells, np.ndarray) and cells.ndim == 2:
        flat = parse_cells(
            cells.ravel(), markers, counts=counts, rounded_to=rounded_to, decimal=decimal
        )
        return flat.take(np.arange(cells.size).reshape(cells.shape))
    column = as_column(cells)
    if names := marker_columns(markers, None):
        raise ValueError(f"A marker's range names the column {quoted(names[0])}: use a formula.")
    check_decimal(decimal)
    distinct = Cells(column, RowLabels(column.index))
    return _read_cells(distinct, checked_markers(markers), counts, rounded_to, decimal, None)


def read_response(
    frame: pd.DataFrame,
    column: str,
    *,
    markers: Markers | None,
    marker_column: str | None = None,
    counts: bool,
    rounded_to: float | None = None,
    labels: RowLabels | None = None,
    conventions: Conventions | None = None,
    repeats: np.ndarray | None = None,
) -> Intervals:
    """The intervals in a column. `conventions` are those of the table that `frame` is part of."""
    given, labels, n = checked_markers(markers), labels or RowLabels(), len(frame)
    require_columns([column, *marker_columns(given, marker_column)], list(frame))
    if marker_column is None:
        cells = Cells(frame[column], labels, repeats)
        read = _read_cells(cells, given, counts, rounded_to, None, conventions)
    else:
        marker, coded = _read_marker_column(Cells(_as_flags(frame[marker_column]), labels), given)
        coded = conventions.coded_flags if conventions else coded
        free = np.flatnonzero(marker < 0)
        part = None if repeats is None else repeats[free]
        cells = Cells(frame[column].iloc[free], labels.take(free, n), part)
        # Where the flags are 0 and 1, a response of 1 is no marker.
        own = _read_cells(cells, given, counts, rounded_to, None, conventions, coded=not coded)
        lower, upper, missing = _marker_ranges(given, marker)
        lower[free], upper[free], missing[free], marker[free] = own[:4]
        read = own._replace(lower=lower, upper=upper, missing=missing, reading=marker)
        read = read._replace(conventions=own.conventions._replace(coded_flags=coded))
    _fill_limits(read, frame, given, labels)
    return read._replace(repeats=repeats)


def _as_flags(column: pd.Series) -> pd.Series:
    return column.astype("string") if pd.api.types.infer_dtype(column) == "boolean" else column


def _read_marker_column(cells: Cells, given: Mapping[str, Meaning]) -> tuple[np.ndarray, bool]:
    """The marker that replaces each row's response or -1, and whether markers here are numbers."""
    marker, said, _ = match_markers(cells, given, ".")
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
    marker[cells.blank | _is_exact(given, marker)] = -1
    return cells.spread(marker), cells.codes is None or bool(
        (said.relation == Relation.EQUAL).any()
    )


def _is_exact(given: Mapping[str, Meaning], marker: np.ndarray) -> np.ndarray:
    return np.array([*(meaning == "exact" for meaning in given.values()), False])[marker]


def _marker_ranges(
    given: Mapping[str, Meaning], marker: np.ndarray
) -> tuple[Floats, Floats, np.ndarray]:
    """The ends of each marker's range, NaN where they name a column, and whether it is missing."""
    ends = np.tile([-np.inf, np.inf], (len(given) + 1, 1))
    for k, meaning in enumerate(given.values()):
        if isinstance(meaning, tuple):
            ends[k] = [np.nan if isinstance(end, str) else end for end in meaning]
    missing = np.array([*(meaning is None for meaning in given.values()), False])
    return ends[:, 0][marker], ends[:, 1][marker], missing[marker]


def _fill_limits(
    read: Intervals, frame: pd.DataFrame, given: Mapping[str, Meaning], labels: RowLabels
) -> None:
    """Take the ends that name columns from the rows that have their marker."""
    for k, (text, meaning) in enumerate(given.items()):
        for bound, end in zip(
            read[:2], meaning if isinstance(meaning, tuple) else (), strict=False
        ):
            if not isinstance(end, str):
                continue
            rows = np.flatnonzero(read.reading == k)
            cells = Cells(frame[end].iloc[rows], labels.take(rows, len(frame)))
            said = match_markers(cells, {text: "exact"}).said
            if (bad := np.isnan(said.first) | ~np.isnan(said.second)).any():
                raise cells.error(
                    f"holds no limit in {ROWS}, where the marker {quoted(text)} needs one.",
                    np.flatnonzero(bad),
                )
            bound[rows] = cells.spread(said.first)
            if (reversed_rows := rows[read.lower[rows] > read.upper[rows]]).size:
                message = f"The range of the marker {quoted(text)} ends below its start in {ROWS}."
                raise located(DataError(message, reversed_rows, column=end), labels)


def _read_cells(
    cells: Cells,
    given: Mapping[str, Meaning],
    counts: bool,
    rounded_to: float | None,
    decimal: str | None,
    conventions: Conventions | None,
    coded: bool = True,
) -> Intervals:
    decimal = conventions.decimal if conventions else decimal
    reading, said, decimal = match_markers(cells, given, decimal, counts=counts, coded=coded)
    reading[_is_exact(given, reading)] = -1
    free = reading < 0
    exact = free & (said.relation == Relation.EQUAL) & np.isfinite(said.first)
    stated = np.flatnonzero(free & (said.relation > Relation.EQUAL))
    if exact.sum() + len(stated) < free.sum():
        raise _unknown_markers(cells, free & ~exact & (said.relation <= Relation.EQUAL))
    _check_units(cells, said.first, exact, free & cells.where("percent"), counts)

    lower, upper, missing = said.first, said.first.copy(), np.zeros(len(free), bool)
    marked = np.flatnonzero(~free)
    lower[marked], upper[marked], missing[marked] = _marker_ranges(given, reading[marked])
    prints_zeros = (
        conventions.prints_zeros
        if conventions
        else bool(((exact | ~free) & (lower == 0) & (upper == 0)).any())
    )
    ends = _stated_ranges(cells, said, stated, counts, prints_zeros)
    as_measured = _stated_ranges(cells, said, stated, False, prints_zeros)
    needs_counts = counts and (rounded_to is not None or not np.array_equal(ends, as_measured))
    lower[stated], upper[stated] = ends

    readings = _marker_readings(cells, given)
    commonest = stated[np.argsort(-cells.counts[stated], kind="stable")] if len(stated) else stated
    for slot in commonest[:_MOST_LISTED]:
        reading[slot] = len(readings)
        inferred = counts and lower[slot] == 1 and said.relation[slot] <= Relation.AT_MOST
        words = _reading(cells, cells.text(slot), (lower[slot], upper[slot]))
        readings.append((words, ", since zeros are printed" if inferred else ""))
    if (rest := commonest[_MOST_LISTED:]).size:
        reading[rest] = len(readings)
        readings.append((f"{_prefix(cells)}other markers read in the same way", ""))

    remarks = ["the comma read as the decimal mark"] * (decimal == ",")
    covered: tuple[Range, ...] = ()
    if rounded_to is not None:
        ranges = {*zip(lower[stated].tolist(), upper[stated].tolist(), strict=True)}
        declared = zip(*_marker_ranges(given, np.arange(len(given)))[:2], strict=True)
        ranges.update((a, b) for a, b in declared if np.isfinite([a, b]).any() and a <= b)
        rounded = _unround(cells, lower, exact, rounded_to, counts)
        covered = conventions.covered if conventions else _covered(ranges, *rounded, counts)
        lower[exact], upper[exact] = _without(covered, *rounded, counts)
        less = ", less what a marker covers" if covered else ""
        remarks.insert(0, f"numbers read as rounded to {rounded_to:g}{less}")
    return Intervals(
        cells.spread(lower),
        cells.spread(upper),
        cells.spread(missing),
        cells.spread(reading),
        None,
        readings,
        [_prefix(cells) + remark for remark in remarks],
        Conventions(decimal, prints_zeros, covered),
        needs_counts,
    )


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
                f"{without} if it does not.",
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
    slack = 1e-6 + (1e-7 if cells.float_type is np.float32 else 1e-15) * np.abs(steps)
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


def _prefix(cells: Cells) -> str:
    return "" if cells.name is None else f"{cells.name}: "


def _marker_name(text: str) -> str:
    return quoted(text) if text.strip() else "a blank"


def _marker_readings(cells: Cells, given: Mapping[str, Meaning]) -> list[tuple[str, str]]:
    return [(_reading(cells, text, meaning), "") for text, meaning in given.items()]


def _reading(cells: Cells, text: str, meaning: Meaning) -> str:
    words: str = "missing"
    if isinstance(meaning, tuple):
        low, high = (quoted(end) if isinstance(end, str) else f"{end:.15g}" for end in meaning)
        if low == high:
            words = low
        elif high == "inf":
            words = "any value" if low == "-inf" else f"{low} or more"
        else:
            words = f"{'up' if low == '-inf' else low} to {high}"
    return f"{_prefix(cells)}{_marker_name(text)} read as {words}"
