"""From a column of numbers and markers to intervals."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Floats
from ..wording import listing, marker_option, plural, quoted
from .cells import Cells, Statements
from .frames import as_column
from .markers import Range, checked_markers, marker_key, match_texts, match_values
from .notation import Relation, check_decimal
from .rows import Rows

_MOST_LISTED = 12


class Conventions(NamedTuple):
    """What is decided once for a whole column, and then holds for each part of it."""

    decimal: str
    prints_zeros: bool
    covered: tuple[Range, ...]  # by markers, and so not by rounded values


class Intervals(NamedTuple):
    lower: Floats
    upper: Floats
    missing: np.ndarray  # rows of a marker mapped to None; their interval is the whole line
    notes: tuple[str, ...]
    conventions: Conventions


def parse_cells(cells: Any, markers: Mapping[Any, Any] | None, **options: Any) -> Intervals:
    """`read_intervals` for a column of any kind, or for a 2-D array as one column."""
    if getattr(cells, "ndim", 1) == 2 and isinstance(cells, np.ndarray):
        flat = parse_cells(cells.ravel(), markers, **options)
        lower, upper, missing = (array.reshape(cells.shape) for array in flat[:3])
        return flat._replace(lower=lower, upper=upper, missing=missing)
    column = as_column(cells)
    return read_intervals(Cells(column, Rows(column.index)), markers, **options)


def read_intervals(
    cells: Cells,
    markers: Mapping[Any, Any] | None,
    *,
    counts: bool,
    rounded_to: float | None = None,
    decimal: str | None = None,
    conventions: Conventions | None = None,
) -> Intervals:
    """Each row's interval. `conventions` are those of the column that `cells` is a part of."""
    given = checked_markers(markers)
    check_decimal(decimal)
    matches = match_texts(cells, given)
    if conventions:
        decimal = conventions.decimal
    elif decimal is None:
        decimal = cells.decimal_mark(counts=counts, settled=matches >= 0)
    said = cells.read(decimal)
    match_values(cells, said, given, decimal, matches)

    free = matches < 0
    exact = free & (said.relation == Relation.EQUAL) & np.isfinite(said.first)
    stated = np.flatnonzero(free & (said.relation > Relation.EQUAL))
    if exact.sum() + len(stated) < free.sum():
        raise _unknown_markers(cells, free & ~exact & (said.relation <= Relation.EQUAL))
    if counts:
        _check_counts(cells, said.first, exact)

    lower, upper = said.first, said.first.copy()
    missing = np.zeros(len(lower), bool)
    prints_zeros = bool((exact & (lower == 0)).any())
    notes = []
    for k, (text, ends) in enumerate(given.items()):
        if (matched := matches == k).any():
            lower[matched], upper[matched] = ends or (-np.inf, np.inf)
            missing[matched] = ends is None
            prints_zeros |= ends == (0, 0)
            notes.append(_note(text, ends, cells.counts[matched].sum()))
    if conventions:
        prints_zeros = conventions.prints_zeros
    lower[stated], upper[stated] = _stated_ranges(cells, said, stated, counts, prints_zeros)
    notes += _stated_notes(cells, stated, lower, upper, counts, said.relation)

    covered: tuple[Range, ...] = ()
    if rounded_to is not None:
        ranges = {*zip(lower[stated].tolist(), upper[stated].tolist(), strict=True)}
        ranges.update(filter(None, given.values()))
        rounded = _unround(cells, lower, exact, rounded_to, counts)
        covered = conventions.covered if conventions else _covered(ranges, *rounded, counts)
        lower[exact], upper[exact] = _without(covered, *rounded, counts)
        notes.append(
            f"numbers read as rounded to {rounded_to:g}"
            + (", less what a marker covers" if covered else "")
        )
    if decimal == ",":
        notes.append("the comma read as the decimal mark")
    prefix = "" if cells.name is None else f"{cells.name}: "
    return Intervals(
        cells.spread(lower),
        cells.spread(upper),
        cells.spread(missing),
        tuple(prefix + note for note in notes),
        Conventions(decimal, prints_zeros, covered),
    )


def _unknown_markers(cells: Cells, unknown: np.ndarray) -> ValueError:
    slots = np.flatnonzero(unknown)
    found: dict[str, list[Any]] = {}
    for slot in slots[cells.blank[slots]][:1]:
        found[""] = [slot, cells.counts[unknown & cells.blank].sum()]
    for slot in slots[~cells.blank[slots]][:100_000]:
        found.setdefault(marker_key(cells.text(slot)), [slot, 0])[1] += cells.counts[slot]
    commonest = sorted(found.values(), key=lambda entry: -entry[1])[:_MOST_LISTED]
    described = (
        f"{_marker_name(cells.text(slot))} ({plural(count, 'time')}, first in "
        f"{cells.first_row(slot)})"
        for slot, count in commonest
    )
    texts = [cells.text(slot)[:200] for slot, _ in commonest]
    return ValueError(
        f"{cells.title} has cells that state no number or range: "
        f"{listing(described, _MOST_LISTED, len(found))}. Look up what each hides in the "
        f"publisher's notes and write {marker_option(dict.fromkeys(texts, ('LOW', 'HIGH')))}, or "
        f"{marker_option({texts[0]: None})} for a value that is missing rather than hidden. "
        "Secondary suppression can hide large counts too; such a marker has no upper end (inf)."
    )


def _check_counts(cells: Cells, values: Floats, exact: np.ndarray) -> None:
    wrong = exact & ((values < 0) | (values != np.floor(values)))
    if wrong.any():
        slot = wrong.argmax()
        raise ValueError(
            f"{cells.title} has {cells.show(slot)}, but a count is a whole number and not "
            f"negative. If it is a code for a hidden value, write "
            f"{marker_option({cells.text(slot): ('LOW', 'HIGH')})}; measurements need a "
            "continuous family (counts=False)."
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
        raise ValueError(
            f"{cells.title} has {cells.show(slots[empty.argmax()])}, a range that holds no "
            f"{'count' if counts else 'number'}."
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
            raise ValueError(
                f"{cells.title} has {cells.show(slots[small][0])} and prints no zeros, so it is "
                f"ambiguous whether the marker hides zeros too. Write {with_zero} if it does, or "
                f"{without} if it does not."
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
        raise ValueError(
            f"{cells.title} has {cells.show(np.flatnonzero(exact)[odd.argmax()])}, which is not a "
            f"multiple of {unit:g}, the unit that it is said to be rounded to."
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


def _stated_notes(
    cells: Cells,
    slots: np.ndarray,
    lower: Floats,
    upper: Floats,
    counts: bool,
    relation: np.ndarray,
) -> list[str]:
    if not slots.size:
        return []
    slots = slots[np.argsort(-cells.counts[slots], kind="stable")]
    notes = []
    for slot in slots[:_MOST_LISTED].tolist():
        note = _note(cells.text(slot), (lower[slot], upper[slot]), cells.counts[slot])
        inferred = counts and lower[slot] == 1 and relation[slot] <= Relation.AT_MOST
        notes.append(note + ", since zeros are printed" * bool(inferred))
    if (rest := slots[_MOST_LISTED:]).size:
        rows = plural(cells.counts[rest].sum(), "row")
        notes.append(f"{plural(len(rest), 'other marker')} read in the same way in {rows}")
    return notes


def _marker_name(text: str) -> str:
    return quoted(text) if text.strip() else "a blank"


def _note(text: str, ends: Range | None, count: float) -> str:
    if ends is None:
        meaning = "missing"
    elif ends[0] == ends[1]:
        meaning = f"{ends[0]:.15g}"
    elif ends[1] == np.inf:
        meaning = "any value" if ends[0] == -np.inf else f"{ends[0]:.15g} or more"
    else:
        meaning = ("up" if ends[0] == -np.inf else f"{ends[0]:.15g}") + f" to {ends[1]:.15g}"
    return f"{_marker_name(text)} read as {meaning} in {plural(count, 'row')}"
