"""From a formula and a table to the arguments of a fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from .._arrays import Indices
from ..data import RandomTerm
from ..errors import DataError, RowLabels
from ..families import Family
from ..tables.frames import is_dask, select
from ..tables.totals import judge_totals
from ..tables.wonder import check_truncation
from ..wording import option, quoted
from .columns import in_formula
from .design import Design, Evaluator
from .expression import Use
from .missing import Gap, dropping_notes, incomplete_rows, refuse_gaps
from .model import Formula, random_term
from .sample import (
    PREDICTION_OPTIONS,
    WINDOW_ENDS,
    Request,
    Sample,
    hidden_and_shown,
    read_sample,
    response,
    row_arrays,
)

Arguments = dict[str, object]


def build(
    formula: str, table: object, family: Family, options: Mapping[str, object]
) -> tuple[Arguments, Formula]:
    """The arguments of `ModelData.read`, with the options that named columns as arrays."""
    return _build(Request(formula, table, family, options), table, by_levels=False)[0]


def build_by_levels(
    formula: str, table: object, family: Family, options: Mapping[str, object]
) -> list[tuple[Arguments, Formula]]:
    """`build` for each set of the groups in `by` that can share a design, as each would alone."""
    return _build(Request(formula, table, family, options), table, by_levels=True)


def _build(request: Request, table: object, by_levels: bool) -> list[tuple[Arguments, Formula]]:
    if is_dask(table):
        from ..distributed.frames import build_partitioned

        if built := build_partitioned(request, table, by_levels):
            return [built]
        table = select(table, request.columns).reset_index(drop=True)
        request.totals = "keep"
    sample, notes = _complete_sample(request, table)
    values = Evaluator(sample.frame, request.scope, {})
    with sample.labels.locating():
        formula = learn(request, sample, values)
    parts = list(groups_alike(sample, values)) if by_levels else []
    built = [_alone(request, sample.take(rows), formula, notes) for rows in parts]
    for (arguments, _), rows in zip(built, parts, strict=True):
        arguments["by"] = sample.options["by"][rows]  # with all the keys, in their order
    table = table.copy(deep=False) if isinstance(table, pd.DataFrame) else table
    return [
        (arguments, replace(own, table=(table, arguments["labels"].positions)))
        for arguments, own in built or [_finished(request, sample, formula, values, notes)]
    ]


def _complete_sample(request: Request, table: object) -> tuple[Sample, tuple[str, ...]]:
    """The rows to fit, and the notes on how they were read and on those left out."""
    frame = table if isinstance(table, pd.DataFrame) else select(table, request.columns)
    if not len(frame):
        raise DataError("The data have no rows.")
    attrs, labels, arrays = frame.attrs, RowLabels(frame.index), row_arrays(request, frame)
    sizes = [request.sources[k].text for k in ("exposure", "trials") if k in request.sources]
    keep, on_totals = judge_totals(
        frame,
        request.response_columns[:1] and [request.response_columns[0], *sizes],
        totals=request.totals,
        by=request.groups.get("by", ()),
        labels=labels,
    )
    if keep is not None:
        rows = np.flatnonzero(keep)
        labels, frame = labels.take(rows, len(frame)), frame[request.columns].take(rows)
        arrays = {name: value.take(rows, axis=0) for name, value in arrays.items()}

    whole, gaps = read_sample(request, frame, labels, arrays)
    sample, on_gaps, counted = whole, (), whole.intervals
    if gaps:
        require_dropping(request, gaps, labels)
        on_gaps = dropping_notes(gaps, labels, len(frame), *hidden_and_shown(request, whole, gaps))
        kept = ~incomplete_rows(gaps, len(frame))
        sample = whole.take(np.flatnonzero(kept))
        counted = counted and counted.take(kept | counted.missing)
    if request.counts and sample.intervals:
        least = {**request.options, **sample.options}.get(WINDOW_ENDS[0])
        if source := request.sources.get(WINDOW_ENDS[0]):
            least = sample.frame[source.text].to_numpy()
        check_truncation(attrs, least, sample.intervals.upper)
    on_markers = counted.notes if counted else ()
    return sample, (*attrs.get("reading_notes", ()), *on_totals, *on_markers, *on_gaps)


def require_dropping(request: Request, gaps: Mapping[str, Gap], labels: RowLabels) -> None:
    if request.missing == "raise":
        advice = f" Fill them in, or leave those rows out with {option('missing', 'drop')}."
        for name, gap in gaps.items():
            if gap.texts and Use.TERM in request.uses.get(name, Use.VALUE):
                advice += f" If that is a level of {quoted(name)}, write C({in_formula(name)})."
        refuse_gaps(gaps, labels, advice=advice)


def learn(request: Request, sample: Sample, values: Evaluator) -> Formula:
    """Fix the designs from the rows of `sample`."""
    for expression in request.expressions:
        values.learn(expression)
    sources = {k: e for k, e in request.sources.items() if k in PREDICTION_OPTIONS}
    kept = [*request.factors, *sources.values()]
    variables = {name: sample.variables[name] for expression in kept for name in expression.uses}
    for name, variable in variables.items():
        if variable.kind == "factor":
            levels = tuple(sample.frame[name].array.categories.tolist())
            variables[name] = variable._replace(levels=levels)
    single = bool(request.response.text) and "by" not in sample.options  # a batch must be dense
    return Formula(
        request.response.text or None,
        request.scope,
        variables,
        {expression.code: values.factors[expression.code] for expression in kept},
        Design.learn(request.mean, values, may_be_sparse=single),
        None if request.scale is None else Design.learn(request.scale, values),
        {name: expression.code for name, expression in sources.items()},
        tuple((group, s and Design.learn(s, values)) for group, s in request.random),
    )


def row_arguments(
    request: Request, sample: Sample, formula: Formula, values: Evaluator
) -> Arguments:
    """Those of a fit's arguments that have a value for each row."""
    arguments: Arguments = dict(sample.options)
    with sample.labels.locating():
        if request.response.text:
            arguments["y"] = response(request, sample, values)
        arguments["X"] = formula.mean.matrix(values)
        if formula.scale:
            arguments["scale"] = formula.scale.matrix(values)
        for name, expression in request.sources.items():
            values.learn(expression)
            arguments[name] = values.numbers(expression.code)
        if formula.random:
            arguments["random"] = random_terms(sample, formula, values)
    return arguments


def random_terms(sample: Sample, formula: Formula, values: Evaluator) -> tuple[RandomTerm, ...]:
    return tuple(
        random_term(grouping, own.codes, own.categories, slopes, values)
        for own, (grouping, slopes) in zip(sample.random, formula.random, strict=True)
    )


def all_arguments(
    request: Request, formula: Formula, rows: Arguments, labels: RowLabels, notes: tuple[str, ...]
) -> Arguments:
    arguments = {**request.options, **rows, "labels": labels, "mean_names": formula.mean.names}
    if WINDOW_ENDS[0] in arguments:
        arguments["truncation"] = tuple(arguments.pop(end) for end in WINDOW_ENDS)
    if formula.scale:
        arguments["scale_names"] = formula.scale.names
    return {**arguments, "notes": notes}


def _finished(
    request: Request, sample: Sample, formula: Formula, values: Evaluator, notes: tuple[str, ...]
) -> tuple[Arguments, Formula]:
    rows = row_arguments(request, sample, formula, values)
    columns = {name: sample.frame[name].array for name in formula.variables}
    for (grouping, _), groups in zip(formula.random, sample.random, strict=True):
        if len(grouping.columns) == 1:
            columns.setdefault(grouping.columns[0], groups)
    data = pd.DataFrame(columns, sample.labels.of_rows(), copy=False)
    return all_arguments(request, formula, rows, sample.labels, notes), replace(formula, data=data)


def groups_alike(sample: Sample, values: Evaluator) -> Iterator[Indices]:
    """The rows of each set of groups in `by` that have the same levels of every factor.

    A transform that learns from the rows, such as center(), puts each group in a set of its own.
    """
    by = pd.Categorical(sample.options["by"])
    groups, count = by.codes.astype(np.int64), len(by.categories)
    if any(factor.state or not factor.row_wise for factor in values.factors.values()):
        sets = np.arange(count)
    else:
        coded = [values[code].data for code, factor in values.factors.items() if factor.levels]
        sets = np.zeros(count, np.int64)
        for factor in coded:
            width = len(factor.categories)
            if len(pairs := pd.unique(groups * width + factor.codes)) < count * width:
                group, level = np.divmod(np.sort(pairs), width)
                own = np.split(level, np.searchsorted(group, np.arange(1, count)))
                patterns = [(k, levels.tobytes()) for k, levels in zip(sets, own, strict=True)]
                sets = pd.factorize(pd.Index(patterns, tupleize_cols=False))[0]
    if sets.any():
        order = np.argsort(row_sets := sets[groups], kind="stable")
        yield from np.split(order, np.cumsum(np.bincount(row_sets))[:-1])


def _alone(
    request: Request, sample: Sample, shared: Formula, notes: tuple[str, ...]
) -> tuple[Arguments, Formula]:
    values = Evaluator(sample.frame, request.scope, {})
    try:
        return _finished(request, sample, learn(request, sample, values), values, notes)
    except DataError:
        # One group, with too few rows for a spline or without the reference level, must not stop
        # the others. Under the whole table's design its own fit fails, with a status.
        values = replace(shared, factors=dict(shared.factors)).evaluator(sample.frame)
        return _finished(request, sample, shared, values, notes)
