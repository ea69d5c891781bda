"""Formulas on Dask frames: decide once for each whole column, then read each partition alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .._arrays import Flags, Indices
from ..data import RandomTerm
from ..errors import DataError, RowLabels
from ..formula import read
from ..formula.columns import read_column, recoded
from ..formula.design import learn, learns, probe_rows
from ..formula.missing import Gap, dropping_notes, incomplete_rows
from ..formula.model import Formula, require_row_wise
from ..formula.parse import Request
from ..formula.read import (
    Arguments,
    Sample,
    all_arguments,
    groups_alike,
    hidden_and_shown,
    learn_formula,
    read_intervals,
    read_sample,
    require_dropping,
    row_arguments,
    without_totals,
)
from ..response import Censored
from ..tables.cells import Table, is_numeric

_RUN = 1_000_000  # rows of consecutive partitions that one worker searches for totals


class _Tally(NamedTuple):
    """What the client learns of one partition."""

    kept: int
    gaps: dict[str, Gap]
    hidden_and_shown: Flags | None  # if rows may be dropped
    responses: pd.Series | None  # how often each occurs, for the notes
    examples: pd.DataFrame  # complete rows as given: one for each level, and the extremes
    whole: pd.DataFrame  # the clean columns that splines, centring and the like must see in full


def read_request(request: Request, data: object) -> list[tuple[Arguments, Formula]]:
    """As for a table in memory, to which it is gathered if the model needs all its rows at once."""
    frame = cast(dd.DataFrame, data)
    if not request.marked or request.totals == "keep":  # else any column may name the totals
        frame = frame[request.columns or request.header[:1]]
    one_mixed_fit = request.random and "by" not in request.groups
    apart = request.response and request.totals != "drop" and not one_mixed_fit
    if apart and (lazy := _partitioned(request, frame)):
        return [lazy]
    return read.read_request(request, frame.compute().reset_index(drop=True))


def _partitioned(request: Request, data: dd.DataFrame) -> tuple[Arguments, Formula] | None:
    """Dask arrays of equal, known chunks; or None if the groups of `by` need different designs."""
    for name in request.arrays:
        raise DataError(f"With a Dask frame, give {name} as the name of a column.", option=name)
    parts = data[request.columns].to_delayed()
    starts = _decide(request, data._meta, parts)
    shared = dask.delayed(request, traverse=False)
    if request.marked and request.totals != "keep":
        _refuse_totals(shared, data.to_delayed(), starts[-1])
    tallies = dask.compute(*map(partial(dask.delayed(_tally), shared), parts, starts))
    labels, notes = _rows_kept(request, tallies, starts[-1])

    filled = [tally for tally in tallies if tally.kept]
    whole, learnt = pd.concat([tally.whole for tally in filled], ignore_index=True), {}
    columns = {name: column.array for name, column in whole.items()}
    with labels.locating():
        for code, expression in request.expressions.items():
            if learns(expression, request.scope):
                learnt[code] = learn(expression, request.scope, columns, len(whole))[0]
    examples = pd.concat([tally.examples for tally in filled])
    sample = _complete(*read_sample(request, _located(examples), {}))
    formula, values = learn_formula(request, sample, learnt)
    if groups_alike(sample, formula, values):
        return None
    require_row_wise(formula.expressions.values())

    rows = row_arguments(request, sample, formula, values)
    terms = cast(tuple[RandomTerm, ...], rows["random"])
    fixed = dask.delayed((request, formula, [term.levels for term in terms]), traverse=False)
    blocks = [
        (dask.delayed(_arrays)(fixed, part, start), tally.kept)
        for part, start, tally in zip(parts, starts, tallies, strict=False)
        if tally.kept
    ]
    lazy = {
        key: da.concatenate(
            [da.from_delayed(b[key], (n, *a.shape[1:]), a.dtype) for b, n in blocks]
        )
        for key, a in _flat(rows).items()
    }
    rows["y"] = lazy.pop("lower"), lazy.pop("upper")
    rows["random"] = tuple(
        replace(term, codes=lazy.pop(f"codes {k}"), design=lazy.pop(f"design {k}", None))
        for k, term in enumerate(terms)
    )
    if "by" in sample.options:  # the examples hold every group
        rows["label_types"] = {"by": sample.options["by"].dtype}
    return all_arguments(request, formula, rows | lazy, labels, notes), formula.trimmed()


def _located(rows: pd.DataFrame) -> Table:
    """Rows that are indexed by their positions in the whole table."""
    return Table(rows, RowLabels(None, rows.index.to_numpy()), threads=1)


def _numbered(part: pd.DataFrame, start: int) -> pd.DataFrame:
    return part.set_axis(pd.RangeIndex(start, start + len(part)))


def _complete(sample: Sample, gaps: dict[str, Gap]) -> Sample:
    return sample.take(np.flatnonzero(~incomplete_rows(gaps, sample.n)))


def _census(part: pd.DataFrame, selections: list[list[str]]) -> tuple[int, list[pd.DataFrame]]:
    return len(part), [_numbered(part[names], 0).drop_duplicates() for names in selections]


def _decide(request: Request, meta: pd.DataFrame, parts: list[Delayed]) -> list[int]:
    """Settle how text and the response are read, and give where each partition starts."""
    texts = [name for name in request.variables if meta[name].dtype.kind not in "biufmM"]
    marked = bool(request.marked) and (
        not is_numeric(meta[request.response]) or bool(request.markers or request.rounded_to)
    )
    selections = [[name] for name in texts] + [request.marked] * marked
    censuses = dask.compute(*(dask.delayed(_census)(part, selections) for part in parts))
    starts = np.cumsum([0, *(length for length, _ in censuses)]).tolist()
    if not starts[-1]:
        raise DataError("The data have no rows.")

    def whole(k: int) -> pd.DataFrame:
        found = zip((distinct[k] for _, distinct in censuses), starts, strict=False)
        return pd.concat([own.set_axis(own.index + start) for own, start in found])

    for k, name in enumerate(texts):
        table = _located(
            whole(k).astype("category") if meta[name].dtype == "category" else whole(k)
        )
        variable = request.variables[name]
        request.variables[name] = read_column(table, name, variable, request.markers)[1]
    if marked:
        request.conventions = read_intervals(request, _located(whole(-1))).conventions
    return starts


def _refuse_totals(request: Delayed, parts: list[Delayed], n: int) -> None:
    """Search each run of partitions. With all the columns, Dask may cut them in other places."""

    def search(request: Request, run: list[pd.DataFrame], earlier: list[int]) -> None:
        without_totals(request, _located(_numbered(pd.concat(run), sum(earlier))))

    lengths = list(map(dask.delayed(len), parts))
    runs = np.array_split(np.arange(len(parts)), min(len(parts), math.ceil(n / _RUN)))
    dask.compute(
        *(dask.delayed(search)(request, parts[r[0] : r[-1] + 1], lengths[: r[0]]) for r in runs)
    )


def _tally(request: Request, part: pd.DataFrame, start: int) -> _Tally:
    whole, gaps = read_sample(request, _located(part := _numbered(part, start)), {})
    complete, sample = ~incomplete_rows(gaps, len(part)), _complete(whole, gaps)
    responses = None
    if whole.intervals and request.conventions:
        counted = part[request.marked][complete | whole.intervals.missing]
        responses = counted.groupby(request.marked, sort=False, observed=True, dropna=False).size()
    learning = [e for e in request.expressions.values() if learns(e, request.scope)]
    return _Tally(
        sample.n,
        {name: gap._replace(rows=gap.rows + start) for name, gap in gaps.items()},
        hidden_and_shown(request, whole, gaps) if request.missing == "drop" else None,
        responses,
        part[complete].iloc[_example_rows(request, sample) if complete.any() else []],
        pd.DataFrame(
            {name: sample.columns[name] for e in learning for name in e.uses}, range(sample.n)
        ),
    )


def _example_rows(request: Request, sample: Sample) -> Indices:
    """Rows that show every level and group, and whether a term looks at other rows."""
    found = list(sample.columns.values())
    with sample.labels.locating():
        for expression in request.expressions.values():
            if not learns(expression, request.scope):
                found.append(learn(expression, request.scope, sample.columns, sample.n)[1].data)
    by = [pd.Categorical(sample.options["by"]).codes] if "by" in sample.options else []
    keys = [[*by, factor.codes] for factor in found if isinstance(factor, pd.Categorical)]
    keys += [[codes] for codes in (*by, *(groups.codes for groups in sample.random))]
    firsts = [pd.DataFrame(dict(enumerate(key))).drop_duplicates().index for key in keys]
    return np.unique(np.concatenate([probe_rows(sample.columns, sample.n), *firsts]))


def _rows_kept(
    request: Request, tallies: Sequence[_Tally], n: int
) -> tuple[RowLabels, tuple[str, ...]]:
    """Where the complete rows stand, and the notes on their markers and on the other rows."""
    notes: tuple[str, ...] = ()
    if counts := [t.responses for t in tallies if t.responses is not None and len(t.responses)]:
        cells = pd.concat([own.index.to_frame() for own in counts], ignore_index=True)
        notes = read_intervals(request, Table(cells), np.concatenate(counts)).notes
    gaps = {}
    for name in dict.fromkeys(name for tally in tallies for name in tally.gaps):
        own = [tally.gaps[name] for tally in tallies if name in tally.gaps]
        texts = tuple(dict.fromkeys(text for gap in own for text in gap.texts))
        gaps[name] = Gap(np.concatenate([gap.rows for gap in own]), texts)
    if not gaps:
        return RowLabels(), notes
    require_dropping(request, gaps, RowLabels())
    hidden, shown = np.hstack([cast(Flags, tally.hidden_and_shown) for tally in tallies])
    notes += dropping_notes(gaps, RowLabels(), n, hidden, shown)
    return RowLabels(None, np.flatnonzero(~incomplete_rows(gaps, n))), notes


def _arrays(
    fixed: tuple[Request, Formula, list[pd.Index]], part: pd.DataFrame, start: int
) -> dict[str, np.ndarray]:
    request, formula, levels = fixed
    sample = _complete(*read_sample(request, _located(_numbered(part, start)), {}))
    groups = [recoded(*own) for own in zip(sample.random, levels, strict=True)]
    return _flat(row_arguments(request, sample._replace(random=groups), formula))


def _flat(rows: Arguments) -> dict[str, np.ndarray]:
    """The arguments as plain arrays."""
    rows = dict(rows)
    y, terms = cast(Censored, rows.pop("y")), cast(tuple[RandomTerm, ...], rows.pop("random"))
    rows |= {"lower": y.lower, "upper": y.upper}
    for k, term in enumerate(terms):
        rows |= {f"codes {k}": term.codes, f"design {k}": term.design}
    return {
        key: np.asarray(value, object if isinstance(value, pd.Categorical) else None)
        for key, value in rows.items()
        if value is not None
    }
