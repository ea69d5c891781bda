"""From a request and a table to a fit's arguments, in steps that Dask's partitions take too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices, as_floats
from ..errors import ROWS, DataError, RowLabels
from ..response import Censored
from ..tables.cells import Table, float_type
from ..tables.frames import as_column, select, with_labels
from ..tables.intervals import Intervals, read_response
from ..tables.markers import marker_key
from ..tables.totals import judge_totals
from ..tables.wonder import check_truncation
from ..wording import marker_option, option, plural, quoted
from .columns import Column, Variable, as_factor, crossed, pruned, read_column, read_labels
from .design import Design, Values, learn
from .expression import Expression, Use, in_formula
from .missing import Gap, dropping_notes, gap_in, incomplete_rows, refuse_gaps
from .model import Formula, read_groups
from .parse import GROUP_OPTIONS, PREDICTION_OPTIONS, WINDOW_ENDS, Request

Arguments = dict[str, object]


class Sample(NamedTuple):
    """Rows of a table, with every column read."""

    n: int
    columns: dict[str, Column]
    variables: dict[str, Variable]
    labels: RowLabels
    intervals: Intervals | None  # of a response with markers
    options: dict[str, Floats | pd.Categorical]  # arrays, and the groups of options
    random: list[pd.Categorical]  # the groups of each random term

    def take(self, rows: Indices) -> Sample:
        """These rows, with only their own levels."""

        def taken(values: Column) -> Column:
            return pruned(values[rows]) if isinstance(values, pd.Categorical) else values[rows]

        return Sample(
            len(rows),
            {name: taken(column) for name, column in self.columns.items()},
            self.variables,
            self.labels.take(rows, self.n),
            self.intervals and self.intervals.take(rows),
            {name: taken(values) for name, values in self.options.items()},
            [taken(groups) for groups in self.random],
        )


def read_request(request: Request, data: object) -> list[tuple[Arguments, Formula]]:
    """The arguments of `read_data`, with the options that named columns as arrays.

    There is one entry, or with `by` one for each set of groups that share a design, which is the
    one that each of them would have alone.
    """
    sample, notes = _complete_sample(request, data)
    data = data.copy(deep=False) if isinstance(data, pd.DataFrame) else data

    def finished(
        own: Sample, formula: Formula, values: Mapping[str, Values] | None = None
    ) -> tuple[Arguments, Formula]:
        rows, formula = row_arguments(request, own, formula, values), formula.trimmed()
        formula = replace(formula, data=_kept(own, formula), table=(data, own.labels.positions))
        return all_arguments(request, formula, rows, own.labels, notes), formula

    def alone(rows: Indices) -> tuple[Arguments, Formula]:
        own = sample.take(rows)
        own.options["by"] = sample.options["by"][rows]  # with all the keys, in their order
        try:
            return finished(own, *learn_formula(request, own))
        except DataError:
            # One group, with too few rows for a spline or without the reference level, must not
            # stop the others. Under the whole table's design its own fit fails, with a status.
            return finished(own, shared)

    single = bool(request.response) and "by" not in sample.options  # a batch must be dense
    shared, values = learn_formula(request, sample, may_be_sparse=single)
    sets = groups_alike(sample, shared, values)
    return list(map(alone, sets)) or [finished(sample, shared, values)]


def without_totals(request: Request, table: Table) -> tuple[Table, tuple[str, ...]]:
    """Refuse the rows that sum others, or leave them out with a note."""
    sizes = [request.sources[name] for name in ("exposure", "trials") if name in request.sources]
    summed = [request.response, *(request.expressions[code].text for code in sizes)]
    by = request.groups.get("by", ())
    keep, notes = judge_totals(
        table, summed if request.marked else [], totals=request.totals, by=by
    )
    return table if keep is None else table.take(np.flatnonzero(keep)), notes


def read_sample(
    request: Request, table: Table, arrays: Mapping[str, Floats | pd.Series]
) -> tuple[Sample, dict[str, Gap]]:
    """Every row, and which of them lack a value."""
    gaps: dict[str, Gap] = {}

    def record(name: str, absent: Flags, given: pd.Series | None = None) -> None:
        if absent.any():
            absent = absent | incomplete_rows({name: gaps[name]} if name in gaps else {}, n)
            gaps[name] = Gap(np.flatnonzero(absent)) if given is None else gap_in(given, absent)

    def groups(parts: Mapping[str, pd.Categorical]) -> pd.Categorical:
        for name, part in parts.items():
            record(name, part.codes < 0)
        return crossed(list(parts.values()))

    n, intervals = len(table.frame), None
    if request.marked:
        intervals = read_intervals(request, table)
        record(request.response, intervals.missing)
    columns, variables = {}, {}
    for name, variable in request.variables.items():
        columns[name], variables[name] = read_column(table, name, variable, request.markers)
        if name in request.response_columns and not request.marked:
            record(name, _missing_response(request, table, name, columns[name]), table.frame[name])
        elif not variable.use & Use.NULLS:
            record(name, pd.isna(columns[name]), table.frame[name])
    options = {k: groups({c: read_labels(table, c) for c in v}) for k, v in request.groups.items()}
    for name, value in arrays.items():
        if isinstance(value, pd.Series):
            options[name] = groups({name: as_factor(value)})
        else:
            options[name] = value
            record(name, np.isnan(value.reshape(n, -1)).sum(axis=1) > 0)
    random = [
        groups({name: read_groups(table, name, term, request.markers) for name in term.columns})
        for term, _ in request.random
    ]
    return Sample(n, columns, variables, table.labels, intervals, options, random), gaps


def read_intervals(request: Request, table: Table, repeats: Indices | None = None) -> Intervals:
    return read_response(
        table,
        request.response,
        markers=request.markers,
        marker_column=request.marker_column,
        counts=request.counts,
        rounded_to=request.rounded_to,
        conventions=request.conventions,
        repeats=repeats,
    )


def require_dropping(request: Request, gaps: Mapping[str, Gap], labels: RowLabels) -> None:
    if request.missing == "raise":
        advice = f" Fill them in, or leave those rows out with {option('missing', 'drop')}."
        for name, variable in request.variables.items():
            if name in gaps and gaps[name].texts and Use.TERM in variable.use:
                advice += f" If that is a level of {quoted(name)}, write C({in_formula(name)})."
        refuse_gaps(gaps, labels, advice=advice)


def hidden_and_shown(request: Request, sample: Sample, gaps: Mapping[str, Gap]) -> Flags:
    """(2, rows): those with a censored response and those with a plain one, whatever they lack.

    Rows that a truncation leaves out are neither, since dropping them is right.
    """
    kinds = np.zeros((2, n := sample.n), bool)
    known = ~incomplete_rows({k: gaps[k] for k in request.response_columns if k in gaps}, n)
    if request.response and known.any():
        sample = sample if known.all() else sample.take(np.flatnonzero(known))
        codes = [*request.ends, *(code for _, code in request.flags)]
        with sample.labels.locating():
            values = {
                c: learn(request.expressions[c], request.scope, sample.columns, sample.n)[1]
                for c in codes
            }
            y = _response(request, sample, values)
        hidden = y.lower < y.upper
        if sample.intervals:  # a rounded number is not hidden
            hidden &= sample.intervals.reading >= 0
        least = np.asarray(least_shown(request, sample), np.float64)  # NaN if there is none
        inside = ~(y.upper < least if request.counts else y.upper <= least)
        kinds[0][known], kinds[1][known] = hidden & inside, ~hidden & inside
    return kinds


def least_shown(request: Request, sample: Sample) -> ArrayLike | None:
    """The lower end of the truncation."""
    if code := request.sources.get(WINDOW_ENDS[0]):
        return sample.columns[request.expressions[code].text]
    return {**request.options, **sample.options}.get(WINDOW_ENDS[0])


def learn_formula(
    request: Request,
    sample: Sample,
    learnt: Mapping[str, Expression] | None = None,
    may_be_sparse: bool = False,
) -> tuple[Formula, dict[str, Values]]:
    """The formula that these rows fix, but for what is `learnt`; and its expressions on them."""
    expressions: dict[str, Expression] = {}
    values: dict[str, Values] = {}
    with sample.labels.locating():
        for code, expression in {**request.expressions, **(learnt or {})}.items():
            expressions[code], values[code] = learn(
                expression, request.scope, sample.columns, sample.n
            )
    mean = Design.learn(request.mean, values, sample.n * may_be_sparse)
    if not mean.names:
        raise DataError(
            "The formula leaves the mean no coefficient. Keep the intercept, or a term."
        )
    variables = dict(sample.variables)
    for name, variable in variables.items():
        if isinstance(column := sample.columns[name], pd.Categorical):  # dropped rows take levels
            variables[name] = variable._replace(levels=tuple(column.categories.tolist()))
    formula = Formula(
        response=request.response or None,
        scope=request.scope,
        variables=variables,
        expressions=expressions,
        mean=mean,
        scale=None if request.scale is None else Design.learn(request.scale, values),
        sources={k: code for k, code in request.sources.items() if k in PREDICTION_OPTIONS},
        random=tuple((g, Design.learn(s, values) if s else None) for g, s in request.random),
    )
    return formula, values


def row_arguments(
    request: Request, sample: Sample, formula: Formula, values: Mapping[str, Values] | None = None
) -> Arguments:
    """Those of a fit's arguments that have a value for each row."""
    rows: Arguments = dict(sample.options)
    with sample.labels.locating():
        values = values or formula.evaluate(sample.columns, sample.n, formula.expressions)
        if request.response:
            rows["y"] = _response(request, sample, values)
        rows["X"] = formula.mean.matrix(values, sample.n)
        if formula.scale:
            rows["scale"] = formula.scale.matrix(values, sample.n)
        rows |= {name: values[code].numbers() for name, code in request.sources.items()}
        rows["random"] = tuple(
            formula.random_term(k, groups.codes, groups.categories, values)
            for k, groups in enumerate(sample.random)
        )
    return rows


def all_arguments(
    request: Request, formula: Formula, rows: Arguments, labels: RowLabels, notes: tuple[str, ...]
) -> Arguments:
    arguments = {**request.options, **rows, "labels": labels, "mean_names": formula.mean.names}
    if WINDOW_ENDS[0] in arguments:
        arguments["truncation"] = tuple(arguments.pop(end) for end in WINDOW_ENDS)
    if formula.scale:
        arguments["scale_names"] = formula.scale.names
    return {**arguments, "notes": notes}


def groups_alike(sample: Sample, formula: Formula, values: Mapping[str, Values]) -> list[Indices]:
    """The rows of each set of groups in `by` that have the same levels, unless all have.

    A transform that learns from the rows, such as center(), puts each group in a set of its own.
    """
    if "by" not in sample.options:
        return []
    by = pd.Categorical(sample.options["by"])
    groups, count = by.codes.astype(np.int64), len(by.categories)
    if any(e.state or not e.row_wise for e in formula.expressions.values()):
        sets = np.arange(count)
    else:
        sets = np.zeros(count, np.int64)
        for factor in (v.data for v in values.values() if not isinstance(v.data, dict)):
            width = len(factor.categories)
            if len(pairs := pd.unique(groups * width + factor.codes)) < count * width:
                group, level = np.divmod(np.sort(pairs), width)
                own = np.split(level, np.searchsorted(group, np.arange(1, count)))
                patterns = [(k, levels.tobytes()) for k, levels in zip(sets, own, strict=True)]
                sets = pd.factorize(pd.Index(patterns, tupleize_cols=False))[0]
    if not sets.any():
        return []
    order = np.argsort(row_sets := sets[groups], kind="stable")
    return np.split(order, np.cumsum(np.bincount(row_sets))[:-1])


def _complete_sample(request: Request, data: object) -> tuple[Sample, tuple[str, ...]]:
    """The rows to fit, and the notes on how they were read and on those left out."""
    frame = data if isinstance(data, pd.DataFrame) else select(data, request.columns)
    if not len(frame):
        raise DataError("The data have no rows.")
    arrays = _row_arrays(request, frame)
    table, on_totals = without_totals(
        request, Table(with_labels(frame, data), None, request.threads)
    )
    if (rows := table.labels.positions) is not None:
        arrays = {name: value.take(rows, axis=0) for name, value in arrays.items()}

    sample, gaps = read_sample(request, table, arrays)
    counted, n = sample.intervals, sample.n
    on_gaps: tuple[str, ...] = ()
    if gaps:
        require_dropping(request, gaps, table.labels)
        on_gaps = dropping_notes(gaps, table.labels, n, *hidden_and_shown(request, sample, gaps))
        kept = ~incomplete_rows(gaps, n)
        sample = sample.take(np.flatnonzero(kept))
        counted = counted and counted.take(kept | counted.missing)
    if request.counts and sample.intervals:
        check_truncation(frame.attrs, least_shown(request, sample), sample.intervals.upper)
    on_markers = counted.notes if counted else ()
    return sample, (*frame.attrs.get("reading_notes", ()), *on_totals, *on_markers, *on_gaps)


def _row_arrays(request: Request, frame: pd.DataFrame) -> dict[str, Floats | pd.Series]:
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
        arrays[name] = as_column(value, name) if name in GROUP_OPTIONS else as_floats(value, name)
    return arrays


def _kept(sample: Sample, formula: Formula) -> pd.DataFrame:
    """The columns that results need of the fitted rows."""
    columns = {name: sample.columns[name] for name in formula.variables}
    for (grouping, _), groups in zip(formula.random, sample.random, strict=True):
        for k, name in enumerate(grouping.columns):
            own = groups
            if len(grouping.columns) > 1:  # its levels are tuples
                own = as_factor(pd.Series([level[k] for level in groups.categories]))[groups.codes]
            columns.setdefault(name, own)
    return pd.DataFrame(columns, sample.labels.of_rows(), copy=False)


def _response(request: Request, sample: Sample, values: Mapping[str, Values]) -> Censored:
    if sample.intervals:
        return Censored(sample.intervals.lower, sample.intervals.upper)
    lower, upper = values[request.ends[0]].numbers(), values[request.ends[-1]].numbers()
    for side, code in request.flags:
        if not isinstance((flag := values[code]).data, dict):
            name = in_formula(flag.text) if request.expressions[code].is_column else flag.text
            texts = flag.data.categories.tolist()
            raise DataError(
                f"The flag {quoted(flag.text)} holds text. Say which text marks a censored row, as "
                f"in {name} == {side if side in texts else texts[0]!r}, or write {name}.notna() "
                "if it is blank in exact rows."
            )
        if side == "left":
            lower = Censored.left(lower, flag.numbers()).lower
        else:
            upper = Censored.right(upper, flag.numbers()).upper
    if len(request.flags) > 1 and (both := np.isinf(lower) & np.isinf(upper)).any():
        raise DataError(f"The response is censored on both sides in {ROWS}.", np.flatnonzero(both))
    return Censored(lower, upper)


def _missing_response(request: Request, table: Table, name: str, values: Column) -> Flags:
    """The rows of a part of the response that markers call missing. No other may lack a value."""
    keys = [marker_key(text) for text, meaning in request.markers.items() if meaning is None]
    given, filled = table.frame[name], bool(request.variables[name].use & Use.NULLS)
    rows = np.flatnonzero(missing := np.array(pd.isna(values)))
    codes, cells = pd.factorize(given.iloc[rows]) if rows.size else (rows, ())
    for code in pd.unique(codes):
        text = str(cells[code]).strip() if code >= 0 else ""
        if filled:
            missing[rows[codes == code]] = bool(text) and marker_key(text) in keys
        elif marker_key(text) not in keys:
            with table.labels.locating():
                raise DataError(
                    f"Column {quoted(name)} is {quoted(text) if text else 'blank'} in {ROWS}. A "
                    "blank or marked response may be a hidden value, so it is never dropped "
                    "unasked. Give its range, with -inf or inf for an open end, or write "
                    f"{marker_option({text: None})} if it is truly missing."
                    + " For a flag that is blank in exact rows, write flag.notna()."
                    * bool(request.flags),
                    rows[codes == code],
                    column=name,
                )
    if keys and isinstance(values, np.ndarray):
        numbers = pd.to_numeric(keys, errors="coerce")  # such as -999
        return missing | np.isin(values, numbers.astype(float_type(given.dtype)))
    return missing
