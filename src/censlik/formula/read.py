"""From a formula and a table to the arguments of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from .._arrays import Floats, Indices, as_floats, is_lazy
from ..errors import DataError
from ..families import Family
from ..tables.cells import Table
from ..tables.frames import as_column, select, with_labels
from ..tables.wonder import check_truncation
from ..wording import plural
from .columns import as_factor
from .design import Values
from .missing import dropping_notes, incomplete_rows
from .model import Formula
from .parse import GROUP_OPTIONS, Request
from .sample import (
    Arguments,
    Sample,
    all_arguments,
    groups_alike,
    hidden_and_shown,
    learn_formula,
    least_shown,
    read_sample,
    require_dropping,
    row_arguments,
    without_totals,
)


def read_formula(
    formula: str, data: object, family: Family, options: Mapping[str, object]
) -> list[tuple[Arguments, Formula]]:
    """The arguments of `read_data`, with the options that named columns as arrays.

    There is one entry, or with `by` one for each set of groups that share a design, which is the
    one that each of them would have alone.
    """
    request = Request(formula, data, family, **options)  # type: ignore[arg-type]
    if is_lazy(data):
        from ..distributed.frames import gathered, read_partitioned

        if lazy := read_partitioned(request, data):  # type: ignore[arg-type]
            return [lazy]
        data = gathered(request, data)  # type: ignore[arg-type]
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


def _complete_sample(request: Request, data: object) -> tuple[Sample, tuple[str, ...]]:
    """The rows to fit, and the notes on how they were read and on those left out."""
    frame = data if isinstance(data, pd.DataFrame) else select(data, request.columns)
    if not len(frame):
        raise DataError("The data have no rows.")
    arrays = _row_arrays(request, frame)
    table, on_totals = without_totals(request, Table(with_labels(frame, data)))
    if (rows := table.labels.positions) is not None:
        arrays = {name: value.take(rows, axis=0) for name, value in arrays.items()}

    sample, gaps = read_sample(request, table, arrays)
    counted, n = sample.intervals, len(sample.frame)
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
    columns = {name: sample.frame[name].array for name in formula.variables}
    for (grouping, _), groups in zip(formula.random, sample.random, strict=True):
        for k, name in enumerate(grouping.columns):
            own = groups
            if len(grouping.columns) > 1:  # its levels are tuples
                own = as_factor(pd.Series([level[k] for level in groups.categories]))[groups.codes]
            columns.setdefault(name, own)
    return pd.DataFrame(columns, sample.labels.of_rows(), copy=False)
