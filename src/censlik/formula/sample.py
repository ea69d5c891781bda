"""A call's formula and options, and the complete rows of a table as they ask for them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices, as_floats, is_lazy
from ..errors import ROWS, DataError, RowLabels
from ..families import Family
from ..response import Censored
from ..tables.cells import Table, float_type
from ..tables.frames import as_column, column_names, require_columns
from ..tables.intervals import Conventions, Intervals, read_response
from ..tables.markers import Markers, checked_markers, marker_columns, marker_key
from ..wording import marker_option, plural, quoted
from .columns import Column, Variable, as_factor, crossed, in_formula, read_column
from .design import Evaluator
from .expression import Expression, Use, masked, merged
from .missing import Gap, incomplete_rows
from .model import read_groups
from .parse import Grouping, Parser, Response, Terms, is_literal, split_sides

PREDICTION_OPTIONS = ("offset", "trials", "exposure", "replicates")
WINDOW_ENDS = ("truncation lower", "truncation upper")
_GROUP_OPTIONS = ("by", "cluster", "strata")
_NUMBER_OPTIONS = (*PREDICTION_OPTIONS, "freq_weights", "sampling_weights", *WINDOW_ENDS)


class Request:
    """What the user asked to fit, and how it uses each column."""

    def __init__(
        self,
        formula: str,
        table: object,
        family: Family,
        *,
        markers: Markers | None = None,
        marker_column: str | None = None,
        rounded_to: float | None = None,
        totals: Literal["raise", "drop", "keep"] = "raise",
        missing: Literal["raise", "drop"] = "raise",
        **options: ArrayLike,
    ) -> None:
        self.counts, self.totals, self.missing = family.counts, totals, missing
        self.markers, self.marker_column = checked_markers(markers), marker_column
        self.rounded_to = rounded_to

        parser = Parser(column_names(table))
        self.scope, self.header = parser.scope, parser.columns
        left, right = split_sides(formula, parser.columns)
        self.response = parser.response(left) if left else Response("")
        self.response_columns = []  # those of a response with markers
        if self.response.column is not None:
            further = marker_columns(self.markers, self.marker_column)
            self.response_columns = list(dict.fromkeys([self.response.column, *further]))
        elif (
            self.marker_column
            or self.rounded_to is not None
            or any(meaning not in (None, "exact") for meaning in self.markers.values())
        ):
            raise DataError(
                "Rounding, a marker column and the ranges of markers apply to a response of one "
                f"column, as in 'Deaths ~ x', not to {quoted(left or formula)}."
            )
        self.sources: dict[str, Expression] = {}  # options that are computed from columns
        self.groups: dict[str, list[str]] = {}  # options that name columns of labels
        self.arrays: dict[str, ArrayLike] = {}  # options that have a value for each row
        self._take_row_options(options, parser)

        self.mean: Terms = ()
        self.scale: Terms | None = None
        self.random: list[tuple[Grouping, Terms | None]] = []
        self.mean, self.random = parser.right_side(right, taken := self.columns)
        if isinstance(scale := options.pop("scale", None), str):
            self.scale, misplaced = parser.right_side(scale.strip().removeprefix("~"), taken)
            if misplaced:
                raise DataError("The scale's formula cannot have random terms.", option="scale")
        elif scale is not None:
            self.arrays["scale"] = scale
        self.options = options
        require_columns(self.columns, parser.columns)

    def _take_row_options(self, options: dict[str, ArrayLike], parser: Parser) -> None:
        if isinstance(window := options.get("truncation"), tuple | list) and len(window) == 2:
            del options["truncation"]
            options.update(zip(WINDOW_ENDS, window, strict=True))
        for name in filter(options.__contains__, (*_NUMBER_OPTIONS, *_GROUP_OPTIONS)):
            value = options[name]
            if name in _GROUP_OPTIONS and (columns := _named_columns(value, parser.columns)):
                self.groups[name] = columns
            elif isinstance(value, str):
                self.sources[name] = Expression.of_column(value, Use.NUMBER)
                if name == "offset" and value not in parser.columns and set(value) & set("(*/+"):
                    self.sources[name] = parser.expression(masked(value))
            elif is_lazy(value) or np.ndim(value) > 0:
                self.arrays[name] = value
            else:
                continue
            del options[name]

    @property
    def factors(self) -> list[Expression]:
        """Those of every design."""
        sides: list[Terms] = [self.mean, self.scale or (), *(s or () for _, s in self.random)]
        return [f for terms in sides for term in terms for f in term if not is_literal(f)]

    @property
    def expressions(self) -> list[Expression]:
        return [*self.response.expressions, *self.sources.values(), *self.factors]

    @property
    def uses(self) -> dict[str, Use]:
        return merged(*(expression.uses for expression in self.expressions))

    @property
    def columns(self) -> list[str]:
        """Every column that the fit reads."""
        groups = (*self.groups.values(), *(grouping.columns for grouping, _ in self.random))
        return list(
            dict.fromkeys([*self.response_columns, *self.uses, *(c for g in groups for c in g)])
        )

    def read_intervals(
        self,
        frame: pd.DataFrame,
        labels: RowLabels,
        conventions: Conventions | None = None,
        repeats: np.ndarray | None = None,
    ) -> Intervals:
        return read_response(
            Table(frame, labels),
            self.response_columns[0],
            markers=self.markers,
            marker_column=self.marker_column,
            counts=self.counts,
            rounded_to=self.rounded_to,
            conventions=conventions,
            repeats=repeats,
        )


class Decisions(NamedTuple):
    """What a whole table showed, for reading each of its partitions."""

    variables: Mapping[str, Variable]
    conventions: Conventions | None


@dataclass
class Sample:
    """Rows of a table, with every column read."""

    frame: pd.DataFrame  # numbers and Categoricals, under a fresh index
    variables: dict[str, Variable]
    labels: RowLabels
    intervals: Intervals | None  # of a response of one column
    options: dict[str, Floats | pd.Categorical]  # arrays, and the groups of options
    random: list[pd.Categorical]  # the groups of each random term

    def take(self, rows: Indices) -> Sample:
        """These rows, with only their own levels."""

        def taken(values: np.ndarray | pd.Categorical) -> np.ndarray | pd.Categorical:
            own = values[rows]
            return own.remove_unused_categories() if isinstance(own, pd.Categorical) else own

        columns = {name: taken(column.array) for name, column in self.frame.items()}
        return Sample(
            pd.DataFrame(columns, pd.RangeIndex(len(rows)), copy=False),
            self.variables,
            self.labels.take(rows, len(self.frame)),
            self.intervals and self.intervals.take(rows),
            {name: taken(values) for name, values in self.options.items()},
            [taken(groups) for groups in self.random],
        )


def read_sample(
    request: Request,
    frame: pd.DataFrame,
    labels: RowLabels,
    arrays: Mapping[str, Floats | pd.Series],
    decided: Decisions | None = None,
) -> tuple[Sample, dict[str, Gap]]:
    """Every row, and which of them lack a value."""
    gaps: dict[str, Gap] = {}

    def record(name: str, absent: Flags, texts: tuple[str, ...] = ()) -> None:
        if absent.any():
            earlier = gaps[name].rows if name in gaps else np.empty(0, np.int64)
            gaps[name] = Gap(np.union1d(earlier, np.flatnonzero(absent)), texts)

    def groups(parts: Mapping[str, pd.Categorical]) -> pd.Categorical:
        for name, part in parts.items():
            record(name, part.codes < 0)
        return crossed(list(parts.values()))

    intervals = None
    if request.response_columns:
        intervals = request.read_intervals(frame, labels, decided and decided.conventions)
        record(request.response_columns[0], intervals.missing)
    in_response = merged(*(expression.uses for expression in request.response.expressions))
    columns = {}
    for name, use in request.uses.items():
        known = decided.variables.get(name) if decided else None
        read = read_column(frame[name], use, labels, request.markers, known, request.header)
        columns[name] = read
        if name in in_response:
            record(name, _missing_response(request, frame[name], read, labels), read.texts)
        elif not use & Use.NULLS:
            record(name, read.absent, read.texts)

    options = {k: groups({c: as_factor(frame[c]) for c in v}) for k, v in request.groups.items()}
    for name, value in arrays.items():
        if isinstance(value, pd.Series):
            options[name] = groups({name: as_factor(value)})
        else:
            options[name] = value
            record(name, np.isnan(value.reshape(len(frame), -1)).sum(axis=1) > 0)
    random = [
        groups({c: read_groups(frame[c], term, labels, request.markers) for c in term.columns})
        for term, _ in request.random
    ]
    values = {name: column.values for name, column in columns.items()}
    clean = pd.DataFrame(values, pd.RangeIndex(len(frame)), copy=False)
    variables = {name: column.variable for name, column in columns.items()}
    return Sample(clean, variables, labels, intervals, options, random), gaps


def row_arrays(request: Request, frame: pd.DataFrame) -> dict[str, Floats | pd.Series]:
    """The options that were given with a value for each row."""
    arrays = {}
    for name, value in request.arrays.items():
        if (n := np.shape(value)[0]) != len(frame):
            counts = f"{plural(n, 'row')}, but the data have {len(frame):,}"
            raise DataError(f"{name} has {counts}.", option=name)
        if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(frame.index):
            raise DataError(
                f"{name} has another index than the data, so their rows may not match. Make it a "
                "column of the data, or give a plain array.",
                option=name,
            )
        arrays[name] = as_column(value, name) if name in _GROUP_OPTIONS else as_floats(value, name)
    return arrays


def response(request: Request, sample: Sample, values: Evaluator) -> Censored:
    if sample.intervals:
        return Censored(sample.intervals.lower, sample.intervals.upper)
    ends = [values.numbers(values.learn(end).expression.code) for end in request.response.ends]
    lower, upper = ends[0], ends[-1]
    for side, flag in request.response.flags:
        if levels := values.learn(flag).levels:
            name = in_formula(flag.text) if flag.is_column else flag.text
            raise DataError(
                f"The flag {quoted(flag.text)} holds text. Say which text marks a censored row, as "
                f"in {name} == {side if side in levels else levels[0]!r}, or write {name}.notna() "
                "if it is blank in exact rows."
            )
        if side == "left":
            lower = Censored.left(lower, values.numbers(flag.code)).lower
        else:
            upper = Censored.right(upper, values.numbers(flag.code)).upper
    if len(request.response.flags) > 1 and (both := np.isinf(lower) & np.isinf(upper)).any():
        raise DataError(f"The response is censored on both sides in {ROWS}.", np.flatnonzero(both))
    return Censored(lower, upper)


def least_shown(request: Request, sample: Sample) -> ArrayLike | None:
    """The lower end of the truncation."""
    if source := request.sources.get(WINDOW_ENDS[0]):
        return sample.frame[source.text].to_numpy(np.float64)
    return {**request.options, **sample.options}.get(WINDOW_ENDS[0])


def hidden_and_shown(request: Request, sample: Sample, gaps: Mapping[str, Gap]) -> Flags:
    """(2, rows): those with a censored response and those with a plain one, whatever they lack.

    Rows that a truncation leaves out are neither, since dropping them is right.
    """
    kinds = np.zeros((2, len(sample.frame)), bool)
    used = {*request.response_columns, *(c for e in request.response.expressions for c in e.uses)}
    own = {name: gap for name, gap in gaps.items() if name in used}
    if used and (rows := np.flatnonzero(~incomplete_rows(own, len(sample.frame)))).size:
        known = sample.take(rows)
        with known.labels.locating():
            y = response(request, known, Evaluator(known.frame, request.scope, {}))
        hidden = y.lower < y.upper
        if known.intervals:  # a rounded number is not hidden
            hidden &= known.intervals.reading >= 0
        least = np.asarray(least_shown(request, known), np.float64)  # NaN if there is none
        left_out = y.upper < least if request.counts else y.upper <= least
        kinds[:, rows] = np.array([hidden, ~hidden]) & ~left_out
    return kinds


def _named_columns(value: object, columns: Collection[object]) -> list[str]:
    """Nothing if `value` is the rows' own labels."""
    if isinstance(value, list | tuple) and 0 < len(value) <= len(columns):
        return list(value) if isinstance(value[0], str) and value[0] in columns else []
    return [value] if isinstance(value, str) else []


def _missing_response(request: Request, given: pd.Series, read: Column, labels: RowLabels) -> Flags:
    """The rows of a part of the response that markers call missing. No other may be."""
    markers = [marker_key(text) for text, meaning in request.markers.items() if meaning is None]
    filled = read.variable.use & Use.NULLS
    missing = read.absent & read.declared if filled else read.absent
    stray = next((text for text in read.texts if marker_key(text) not in markers), "")
    if (stray or "" not in markers) and (unasked := missing & ~np.asarray(read.declared)).any():
        with labels.locating():
            raise DataError(
                f"Column {quoted(given.name)} is {quoted(stray) if stray else 'blank'} in {ROWS}. "
                "A blank or marked response may be a hidden value, so it is never dropped unasked. "
                "Give its range, with -inf or inf for an open end, or write "
                f"{marker_option({stray: None})} if it is truly missing."
                + " For a flag that is blank in exact rows, write flag.notna()."
                * bool(request.response.flags),
                np.flatnonzero(given.astype(str).str.strip() == stray if stray else unasked),
                column=str(given.name),
            )
    if read.variable.kind == "number" and markers:
        codes = pd.to_numeric(markers, errors="coerce")  # such as -999
        return missing | np.isin(read.values, codes.astype(float_type(given.dtype)))
    return missing
