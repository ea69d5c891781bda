"""From a formula and a table to the arguments of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from .._arrays import Indices, is_lazy
from ..errors import DataError, RowLabels
from ..families import Family
from ..tables.cells import Table
from ..tables.frames import select, with_labels
from ..tables.totals import judge_totals
from ..tables.wonder import check_truncation
from .build import Arguments, all_arguments, groups_alike, learn, require_dropping, row_arguments
from .design import Evaluator
from .missing import dropping_notes, incomplete_rows
from .model import Formula
from .sample import (
    Request,
    Sample,
    hidden_and_shown,
    least_shown,
    read_sample,
    row_arrays,
)


def read_formula(
    formula: str, table: object, family: Family, options: Mapping[str, object]
) -> list[tuple[Arguments, Formula]]:
    """The arguments of `ModelData.read`, with the options that named columns as arrays.

    There is one entry, or with `by` one for each set of groups that share a design, which is the
    one that each of them would have alone.
    """
    request = Request(formula, table, family, **options)  # type: ignore[arg-type]
    if is_lazy(table):
        from ..distributed.frames import build_partitioned

        if lazy := build_partitioned(request, table):  # type: ignore[arg-type]
            return [lazy]
        table = select(table, request.columns).reset_index(drop=True)
        request.totals = "keep"
    sample, notes = _complete_sample(request, table)
    table = table.copy(deep=False) if isinstance(table, pd.DataFrame) else table

    def finished(own: Sample, formula: Formula, values: Evaluator) -> tuple[Arguments, Formula]:
        rows = row_arguments(request, own, formula, values)
        formula = replace(formula, data=_kept(own, formula), table=(table, own.labels.positions))
        return all_arguments(request, formula, rows, own.labels, notes), formula

    def alone(rows: Indices) -> tuple[Arguments, Formula]:
        own = sample.take(rows)
        own.options["by"] = sample.options["by"][rows]  # with all the keys, in their order
        try:
            values = Evaluator(own.frame, request.scope, {})
            return finished(own, learn(request, own, values), values)
        except DataError:
            # One group, with too few rows for a spline or without the reference level, must not
            # stop the others. Under the whole table's design its own fit fails, with a status.
            return finished(own, shared, shared.evaluator(own.frame))

    values = Evaluator(sample.frame, request.scope, {})
    shared = learn(request, sample, values)
    return list(map(alone, groups_alike(sample, values))) or [finished(sample, shared, values)]


def _complete_sample(request: Request, table: object) -> tuple[Sample, tuple[str, ...]]:
    """The rows to fit, and the notes on how they were read and on those left out."""
    frame = table if isinstance(table, pd.DataFrame) else select(table, request.columns)
    if not len(frame):
        raise DataError("The data have no rows.")
    attrs, labels, arrays = frame.attrs, RowLabels(frame.index), row_arrays(request, frame)
    sizes = [request.sources[k].text for k in ("exposure", "trials") if k in request.sources]
    keep, on_totals = judge_totals(
        Table(with_labels(frame, table), labels),
        request.response_columns[:1] and [request.response_columns[0], *sizes],
        totals=request.totals,
        by=request.groups.get("by", ()),
    )
    if keep is not None:
        rows = np.flatnonzero(keep)
        labels, frame = labels.take(rows, len(frame)), frame[request.columns].take(rows)
        arrays = {name: value.take(rows, axis=0) for name, value in arrays.items()}

    whole, gaps = read_sample(request, frame, labels, arrays)
    sample, counted = whole, whole.intervals
    on_gaps: tuple[str, ...] = ()
    if gaps:
        require_dropping(request, gaps, labels)
        on_gaps = dropping_notes(gaps, labels, len(frame), *hidden_and_shown(request, whole, gaps))
        kept = ~incomplete_rows(gaps, len(frame))
        sample = whole.take(np.flatnonzero(kept))
        counted = counted and counted.take(kept | counted.missing)
    if request.counts and sample.intervals:
        check_truncation(attrs, least_shown(request, sample), sample.intervals.upper)
    on_markers = counted.notes if counted else ()
    return sample, (*attrs.get("reading_notes", ()), *on_totals, *on_markers, *on_gaps)


def _kept(sample: Sample, formula: Formula) -> pd.DataFrame:
    """The columns that results need of the fitted rows."""
    columns = {name: sample.frame[name].array for name in formula.variables}
    for (grouping, _), groups in zip(formula.random, sample.random, strict=True):
        if len(grouping.columns) == 1:
            columns.setdefault(grouping.columns[0], groups)
    return pd.DataFrame(columns, sample.labels.of_rows(), copy=False)
