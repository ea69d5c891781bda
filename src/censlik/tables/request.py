"""A formula and its options, and how they read one frame or one partition of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats, as_floats
from ..families import find_family
from ..response import Censored
from .cells import Cells
from .frames import as_column, column_names, is_dask, require_columns
from .intervals import Conventions, read_intervals
from .markers import checked_markers, marker_key
from .syntax import Scope, Terms, Use, Uses, merge_uses, parse_response, parse_terms, split_sides
from .variables import Values, Variable, read_variable
from .wording import Rows, listing, marker_option, option, plural, quoted

PREDICTION_OPTIONS = ("offset", "trials", "exposure", "replicates")
WINDOW_ENDS = ("truncation lower", "truncation upper")
GROUP_OPTIONS = ("by", "cluster")
_NUMBER_OPTIONS = (*PREDICTION_OPTIONS, "freq_weights", "sampling_weights", *WINDOW_ENDS)


class Gap(NamedTuple):
    """The missing values of one column."""

    rows: np.ndarray
    strays: tuple[str, ...]
    as_term: bool


class Decisions(NamedTuple):
    """What a whole frame showed, for reading each of its partitions."""

    variables: Mapping[str, Variable]
    conventions: Conventions | None


@dataclass
class Sample:
    """The complete rows of a frame, with every column read."""

    frame: pd.DataFrame  # numbers and Categoricals, under a fresh index
    variables: dict[str, Variable]
    rows: Rows
    gaps: dict[str, Gap]
    bounds: tuple[Floats, Floats] | None = None  # of a response of one column
    groups: dict[str, list[pd.Categorical]] = field(default_factory=dict)
    arrays: dict[str, Floats] = field(default_factory=dict)  # options that were given as arrays
    notes: tuple[str, ...] = ()


class Request:
    """What the user asked to fit, checked against the names of the data's columns."""

    def __init__(self, formula: str, data: Any, family: str, options: dict[str, Any]) -> None:
        self.counts = find_family(family).counts
        self.markers = checked_markers(options.pop("markers", None))
        self.missing_markers = {marker_key(t) for t, ends in self.markers.items() if ends is None}
        self.rounded_to = options.pop("rounded_to", None)
        self.missing = options.pop("missing", None) or "raise"
        if self.missing not in ("raise", "drop"):
            raise ValueError(f"missing must be 'raise' or 'drop', not {self.missing!r}.")

        self.scope = Scope(column_names(data))
        left, right = split_sides(formula)
        self.response = parse_response(left, self.scope)
        if self.response.kind != "column" and (
            self.rounded_to is not None or any(self.markers.values())
        ):
            raise ValueError(
                f"Rounding and the ranges of markers apply to a response of one column, as in "
                f"'Deaths ~ x', not to {quoted(left)}."
            )
        self.uses: Uses = dict(self.response.uses)
        self.sources: dict[str, str] = {}  # option -> a column, or an expression in columns
        self.source_uses: Uses = {}
        self.groups: dict[str, list[str]] = {}
        self.arrays: dict[str, Any] = {}
        self._take_row_options(options)

        taken = {self.response.source, *self.uses, *(c for g in self.groups.values() for c in g)}
        self.mean = parse_terms(right, self.scope, taken)
        self.scale: Terms | None = None
        if isinstance(options.get("scale"), str):
            terms = options.pop("scale").strip().removeprefix("~")
            self.scale = parse_terms(terms, self.scope, taken)
        elif options.get("scale") is not None:
            self.arrays["scale"] = options.pop("scale")
        for side in filter(None, (self.mean, self.scale)):
            merge_uses(self.uses, side.uses)
        self.options = options
        require_columns(self.columns, self.scope.columns)

    def _take_row_options(self, options: dict[str, Any]) -> None:
        window = options.get("truncation")
        if isinstance(window, tuple | list) and len(window) == 2:
            options.update(zip(WINDOW_ENDS, options.pop("truncation"), strict=True))
        for name in (*_NUMBER_OPTIONS, *GROUP_OPTIONS):
            value: Any = options.get(name)
            if name in GROUP_OPTIONS and self._names_columns(value):
                self.groups[name] = [value] if isinstance(value, str) else list(value or ())
            elif isinstance(value, str):
                computed = value not in self.scope.columns and name == "offset" and "(" in value
                uses = self.scope.uses_in(value) if computed else {value: Use.NUMBER}
                merge_uses(self.uses, uses)
                if name in PREDICTION_OPTIONS:
                    merge_uses(self.source_uses, uses)
                self.sources[name] = value
            elif is_dask(value) or np.ndim(value) > 0:
                self.arrays[name] = value
            else:
                continue
            del options[name]

    def _names_columns(self, value: Any) -> bool:
        return isinstance(value, str) or (
            isinstance(value, list | tuple)
            and 0 < len(value) <= len(self.scope.columns)
            and isinstance(value[0], str)
            and value[0] in self.scope.columns
        )

    @property
    def columns(self) -> list[str]:
        """Every column that the fit reads."""
        response = [self.response.source] if self.response.kind == "column" else []
        grouping = [column for columns in self.groups.values() for column in columns]
        return list(dict.fromkeys([*response, *self.uses, *grouping]))

    def read_response(self, cells: Cells, conventions: Conventions | None = None) -> Any:
        return read_intervals(
            cells,
            self.markers,
            counts=self.counts,
            rounded_to=self.rounded_to,
            conventions=conventions,
        )

    def sample(self, frame: pd.DataFrame, rows: Rows, decided: Decisions | None = None) -> Sample:
        """Read the columns and leave out the incomplete rows, which `gap_notes` must then judge."""
        gaps: dict[str, Gap] = {}

        def record(name: str, absent: Any, strays: tuple[str, ...] = ()) -> None:
            if absent.any():
                as_term = bool(self.uses.get(name, Use.VALUE) & Use.TERM)
                gaps.setdefault(name, Gap(np.flatnonzero(absent), strays, as_term))

        intervals = None
        if self.response.kind == "column":
            cells = Cells(frame[self.response.source], rows)
            intervals = self.read_response(cells, decided and decided.conventions)
            record(self.response.source, intervals.missing)
        read = {}
        for name, use in self.uses.items():
            known = decided.variables.get(name) if decided else None
            read[name] = read_variable(frame[name], use, rows, self.missing_markers, known)
            if not use & Use.NULLS:
                in_response = name in self.response.uses
                absent = (
                    self._declared(name, read[name], rows) if in_response else read[name].absent
                )
                record(name, absent, read[name].strays)

        groups: dict[str, list[Any]] = {}
        arrays = {}
        labels = {name: [frame[c] for c in columns] for name, columns in self.groups.items()}
        for name, value in self.arrays.items():
            _check_alignment(name, value, frame)
            if name in GROUP_OPTIONS:
                labels[name] = [as_column(value, name)]
            else:
                arrays[name] = as_floats(value, name)
                record(name, np.isnan(arrays[name]).reshape(len(frame), -1).any(axis=1))
        for name, columns in labels.items():
            for column in columns:
                factor = read_variable(column, Use.FACTOR, rows)
                groups.setdefault(name, []).append(factor.values)
                record(str(column.name), factor.absent)

        kept: Any = slice(None)
        if gaps:
            kept = np.ones(len(frame), bool)
            for gap in gaps.values():
                kept[gap.rows] = False
            rows = Rows(rows.index, rows.start, np.flatnonzero(~kept))

        def complete(values: Any) -> Any:
            if gaps and isinstance(values, pd.Categorical):
                values = values[kept]
                used = np.bincount(values.codes, minlength=len(values.categories))
                return values if used.all() else values.remove_unused_categories()
            return values[kept]

        clean = pd.DataFrame(
            {name: complete(column.values) for name, column in read.items()},
            index=pd.RangeIndex(kept.sum() if gaps else len(frame)),
            copy=False,
        )
        variables = {name: column.variable for name, column in read.items()}
        for name, variable in variables.items():
            if gaps and variable.kind == "factor":
                variables[name] = variable._replace(levels=tuple(clean[name].cat.categories))
        return Sample(
            clean,
            variables,
            rows,
            gaps,
            intervals and (intervals.lower[kept], intervals.upper[kept]),
            {name: [complete(part) for part in parts] for name, parts in groups.items()},
            {name: array[kept] for name, array in arrays.items()},
            intervals.notes if intervals else (),
        )

    def _declared(self, name: str, column: Values, rows: Rows) -> np.ndarray:
        """The rows of a part of the response that markers call missing. No other may be."""
        if (blank := np.flatnonzero(column.absent & ~column.declared)).size:
            texts = [t for t in column.strays if marker_key(t) not in self.missing_markers]
            raise ValueError(
                f"Column {quoted(name)} is {quoted(texts[0]) if texts else 'blank'} in "
                f"{rows.name(blank)}. A blank or marked response may be a hidden value, so it is "
                "never dropped unasked. Give its range, with -inf or inf for an open end, or write "
                f"{marker_option({texts[0] if texts else '': None})} if it is truly missing."
                + " For a flag that is blank in exact rows, write flag.notna()."
                * (self.response.kind in ("left", "right"))
            )
        codes = pd.to_numeric(list(self.missing_markers), errors="coerce")  # such as -999
        if column.variable.kind != "number" or not len(codes):
            return column.declared
        return column.declared | np.isin(column.values, codes)

    def gap_notes(self, gaps: Mapping[str, Gap], rows: Rows, total: int) -> tuple[str, ...]:
        """Say which of `total` rows were dropped, or refuse if that was not allowed."""
        if not total:
            raise ValueError("The data have no rows.")
        if not gaps:
            return ()
        report = describe_gaps(gaps, rows)
        if self.missing == "raise":
            factors = [name for name, gap in gaps.items() if gap.strays and gap.as_term]
            raise ValueError(
                f"Values are missing: {report}. Fill them in, or leave those rows out with "
                f"{option('missing', 'drop')}."
                + (f" If {quoted(factors[0])} is a factor, put it in C()." if factors else "")
            )
        dropped = len(np.unique(np.concatenate([gap.rows for gap in gaps.values()])))
        if dropped == total:
            raise ValueError(f"Every row has a missing value: {report}.")
        return (f"Dropped {dropped:,} of {plural(total, 'row')} for missing values: {report}",)

    def observations(self, sample: Sample) -> Censored:
        if sample.bounds:
            return Censored(*sample.bounds)
        columns = {name: sample.frame[name] for name in self.response.uses}
        value = self.scope.evaluate(self.response.source, columns)
        with sample.rows.renumbering(len(sample.frame)):
            if self.response.kind == "expression":
                return Censored(value, value)
            if self.response.kind == "interval":
                return Censored(*value)
            return getattr(Censored, self.response.kind)(*value)


def describe_gaps(gaps: Mapping[str, Gap], rows: Rows) -> str:
    return "; ".join(
        f"{quoted(name)} in {rows.name(gap.rows)}"
        + (f", where it holds {listing(map(quoted, gap.strays), 4)}" if gap.strays else "")
        for name, gap in gaps.items()
    )


def resolve_sources(
    sources: Mapping[str, str], scope: Scope, frame: pd.DataFrame
) -> dict[str, Floats]:
    """The options that were given as columns or expressions, as arrays."""
    return {
        name: as_floats(
            frame[source] if source in frame else scope.evaluate(source, dict(frame.items())), name
        )
        for name, source in sources.items()
    }


def _check_alignment(name: str, value: Any, frame: pd.DataFrame) -> None:
    if len(value) != len(frame):
        raise ValueError(
            f"{name} has {plural(len(value), 'row')}, but the data have {len(frame):,}."
        )
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(frame.index):
        raise ValueError(
            f"{name} has another index than the data, so their rows may not match. Make it a "
            "column of the data, or give a plain array."
        )
