"""Formulas on Dask frames: decide once for each whole column, then read each partition alike."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import filterfalse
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
from ..formula.build import (
    Arguments,
    all_arguments,
    groups_alike,
    learn,
    random_terms,
    require_dropping,
    row_arguments,
)
from ..formula.columns import read_column
from ..formula.design import Evaluator, Factor, probe_rows
from ..formula.missing import Gap, dropping_notes, incomplete_rows
from ..formula.model import Formula, require_row_wise
from ..formula.sample import Decisions, Request, Sample, hidden_and_shown, read_sample
from ..response import Censored
from ..tables.cells import is_numeric


class _Tally(NamedTuple):
    """What the client learns of one partition."""

    kept: int
    gaps: dict[str, Gap]
    hidden_and_shown: Flags  # (2, rows), unless no row may be dropped
    responses: pd.DataFrame  # the distinct ones that the notes count, from `_distinct`
    examples: pd.DataFrame  # complete rows as given: one for each level, and the extremes
    whole: pd.DataFrame  # the clean columns that splines, centring and the like must see in full


@dataclass(eq=False)
class _Reader:
    """What every task shares."""

    request: Request
    decided: Decisions
    formula: Formula | None = None
    levels: tuple[pd.Index, ...] = ()  # of each random term

    def read(self, part: pd.DataFrame, at: Indices) -> tuple[Sample, dict[str, Gap]]:
        return read_sample(self.request, part, RowLabels(None, at), {}, self.decided)

    def tally(self, part: pd.DataFrame, start: int) -> _Tally:
        request = self.request
        part = part.set_axis(at := np.arange(start, start + len(part)))
        whole, gaps = self.read(part, at)
        complete = ~incomplete_rows(gaps, len(part))
        sample, responses = whole.take(np.flatnonzero(complete)), pd.DataFrame()
        if whole.intervals and self.decided.conventions:
            responses = _distinct(
                part[request.response_columns][complete | whole.intervals.missing]
            )
        learning = {name for e in request.expressions if request.scope.learns(e) for name in e.uses}
        return _Tally(
            len(sample.frame),
            {name: gap._replace(rows=gap.rows + start) for name, gap in gaps.items()},
            hidden_and_shown(request, whole, gaps)
            if request.missing == "drop"
            else np.zeros(0, bool),
            responses,
            part[complete].iloc[_example_rows(request, sample) if complete.any() else []],
            sample.frame[sorted(learning)],
        )

    def arrays(self, part: pd.DataFrame, start: int) -> dict[str, np.ndarray | None]:
        assert self.formula
        sample, gaps = self.read(part, np.arange(start, start + len(part)))
        if gaps:
            sample = sample.take(np.flatnonzero(~incomplete_rows(gaps, len(part))))
        rows = row_arguments(
            self.request, sample, self.formula, self.formula.evaluator(sample.frame)
        )
        y = cast(Censored, rows.pop("y"))
        terms = cast(tuple[RandomTerm, ...], rows.pop("random", ()))
        arrays: dict[str, np.ndarray | None] = {
            k: np.asarray(v, object if k in self.request.groups else None) for k, v in rows.items()
        }
        for k, (term, levels) in enumerate(zip(terms, self.levels, strict=True)):
            arrays[f"codes {k}"] = levels.get_indexer(term.levels)[term.codes]
            arrays[f"design {k}"] = term.design
        return {**arrays, "lower": y.lower, "upper": y.upper}


def build_partitioned(request: Request, table: dd.DataFrame) -> tuple[Arguments, Formula] | None:
    """Dask arrays of equal, known chunks; or None if the model needs its rows in one place."""
    if request.arrays:
        name = next(iter(request.arrays))
        raise DataError(f"With a Dask frame, give {name} as the name of a column.", option=name)
    if request.totals == "drop":
        raise DataError("Totals are not sought in a Dask frame. Filter them out.", option="totals")
    if (request.random and "by" not in request.groups) or not request.response.text:
        return None
    table = table[request.columns]
    parts = table.to_delayed()
    starts, decided = _decide(request, table._meta, parts)
    reader = _Reader(request, decided)
    shared = dask.delayed(reader, traverse=False)
    tallies = dask.compute(*map(shared.tally, parts, starts))
    labels, notes = _rows_kept(reader, tallies, starts[-1])

    filled = [tally for tally in tallies if tally.kept]
    examples = pd.concat([tally.examples for tally in filled])
    sample = reader.read(examples, examples.index.to_numpy())[0].take(np.arange(len(examples)))
    values = Evaluator(sample.frame, request.scope, _learnt(request, filled, labels))
    formula = learn(request, sample, values)
    if groups_alike(sample, values):
        return None
    require_row_wise(values.factors.values())
    formula = replace(formula, mean=replace(formula.mean, sparse=False))

    terms = random_terms(sample, formula, values)
    levels = tuple(term.levels for term in terms)
    reader = _Reader(request, decided, replace(formula, factors=values.factors), levels)
    shared = dask.delayed(reader, traverse=False)
    blocks = [
        (shared.arrays(part, start), tally.kept)
        for part, start, tally in zip(parts, starts, tallies, strict=False)
        if tally.kept
    ]

    def gathered(key: str, *width: int, dtype: type = np.float64) -> np.ndarray:
        chunks = [da.from_delayed(b[key], (kept, *width), dtype) for b, kept in blocks]
        return cast(np.ndarray, da.concatenate(chunks))  # a Dask array, used as NumPy's would be

    rows: Arguments = {name: gathered(name) for name in request.sources}
    rows |= {name: gathered(name, dtype=object) for name in request.groups}
    rows |= {
        "y": (gathered("lower"), gathered("upper")),
        "X": gathered("X", len(formula.mean.names)),
    }
    rows["random"] = tuple(
        replace(
            term,
            codes=gathered(f"codes {k}", dtype=np.int64),
            design=None if term.design is None else gathered(f"design {k}", len(term.columns)),
        )
        for k, term in enumerate(terms)
    )
    if "by" in sample.options:  # the examples hold every group
        rows["label_types"] = {"by": sample.options["by"].dtype}
    if formula.scale:
        rows["scale"] = gathered("scale", len(formula.scale.names))
    return all_arguments(request, formula, rows, labels, notes), formula


def _distinct(frame: pd.DataFrame) -> pd.DataFrame:
    """The first of each set of equal rows, indexed by its position and by the size of its set."""
    sets = frame.groupby(list(frame), sort=False, observed=True, dropna=False).ngroup()
    _, first, counts = np.unique(sets, return_index=True, return_counts=True)
    return frame.take(first).set_index(counts, append=True)


def _census(part: pd.DataFrame, selections: list[list[str]]) -> tuple[int, list[pd.DataFrame]]:
    return len(part), [part[names].reset_index(drop=True).drop_duplicates() for names in selections]


def _decide(
    request: Request, meta: pd.DataFrame, parts: list[Delayed]
) -> tuple[list[int], Decisions]:
    """Where each partition starts, and how each column of text and the response are to be read."""
    uses, response = request.uses, request.response_columns
    texts = [
        name for name in uses if not is_numeric(meta[name]) and meta[name].dtype.kind not in "mM"
    ]
    marked = bool(response) and (
        not is_numeric(meta[response[0]]) or bool(request.markers) or request.rounded_to is not None
    )
    selections = [[name] for name in texts] + [response] * marked
    censuses = dask.compute(*(dask.delayed(_census)(part, selections) for part in parts))
    starts = np.cumsum([0, *(length for length, _ in censuses)]).tolist()
    if not starts[-1]:
        raise DataError("The data have no rows.")

    def whole(k: int) -> tuple[pd.DataFrame, RowLabels]:
        found = zip((distinct[k] for _, distinct in censuses), starts, strict=False)
        rows = pd.concat([own.set_axis(own.index + start) for own, start in found])
        return rows, RowLabels(None, rows.index.to_numpy())

    variables = {}
    for k, name in enumerate(texts):
        rows, labels = whole(k)
        column = rows[name].astype("category") if meta[name].dtype == "category" else rows[name]
        read = read_column(column, uses[name], labels, request.markers, header=request.header)
        variables[name] = read.variable
    conventions = request.read_intervals(*whole(-1)).conventions if marked else None
    return starts, Decisions(variables, conventions)


def _example_rows(request: Request, sample: Sample) -> Indices:
    """Rows that show every level and group, and whether a term looks at other rows."""
    values = Evaluator(sample.frame, request.scope, {})
    with sample.labels.locating():
        for expression in filterfalse(request.scope.learns, request.factors):
            values.learn(expression)
    columns = (column.array for _, column in sample.frame.items() if column.dtype == "category")
    coded = [*values.codings(), *columns]
    by = [pd.Categorical(sample.options["by"]).codes] if "by" in sample.options else []
    keys = [pd.DataFrame(dict(enumerate([*by, factor.codes]))) for factor in coded]
    groups = [term.codes for term in sample.random]
    firsts = [key.drop_duplicates().index for key in [*keys, *map(pd.Series, by + groups)]]
    return np.unique(np.concatenate([probe_rows(sample.frame), *firsts]))


def _rows_kept(
    reader: _Reader, tallies: tuple[_Tally, ...], n: int
) -> tuple[RowLabels, tuple[str, ...]]:
    """Where the complete rows stand, and the notes on their markers and on the other rows."""
    notes: tuple[str, ...] = ()
    if responses := [tally.responses for tally in tallies if len(tally.responses)]:
        rows = pd.concat(responses)
        at, counts = (rows.index.get_level_values(level).to_numpy() for level in (0, 1))
        labels, conventions = RowLabels(None, at), reader.decided.conventions
        notes = reader.request.read_intervals(rows, labels, conventions, counts).notes
    gaps = {}
    for name in dict.fromkeys(name for tally in tallies for name in tally.gaps):
        own = [tally.gaps[name] for tally in tallies if name in tally.gaps]
        texts = tuple(dict.fromkeys(text for gap in own for text in gap.texts))
        gaps[name] = Gap(np.concatenate([gap.rows for gap in own]), texts)
    if not gaps:
        return RowLabels(), notes
    require_dropping(reader.request, gaps, RowLabels())
    hidden, shown = np.hstack([tally.hidden_and_shown for tally in tallies])
    notes += dropping_notes(gaps, RowLabels(), n, hidden, shown)
    return RowLabels(None, np.flatnonzero(~incomplete_rows(gaps, n))), notes


def _learnt(request: Request, tallies: list[_Tally], labels: RowLabels) -> dict[str, Factor]:
    """The factors such as bs(x), from their whole columns."""
    whole = pd.concat([tally.whole for tally in tallies], ignore_index=True)
    values = Evaluator(whole, request.scope, {})
    with labels.locating():
        for expression in filter(request.scope.learns, request.expressions):
            values.learn(expression)
    return values.factors
