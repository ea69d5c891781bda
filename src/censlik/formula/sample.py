"""The complete rows of a frame, or of one partition of it, read as a request says."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats, as_floats
from ..response import Censored
from ..tables.cells import Cells, float_type
from ..tables.frames import as_column
from ..tables.intervals import Conventions
from ..tables.markers import marker_key
from ..tables.rows import Rows
from ..wording import listing, marker_option, option, plural, quoted
from .request import GROUP_OPTIONS, Request
from .syntax import Use
from .variables import Values, Variable, read_variable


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
    kept: Any = None  # picks the complete rows out of those given


def read_sample(
    request: Request, frame: pd.DataFrame, rows: Rows, decided: Decisions | None = None
) -> Sample:
    """Read the columns and leave out the incomplete rows, which `gap_notes` must then judge."""
    gaps: dict[str, Gap] = {}

    def record(name: str, absent: Any, strays: tuple[str, ...] = ()) -> None:
        if absent.any():
            as_term = bool(request.uses.get(name, Use.VALUE) & Use.TERM)
            gaps.setdefault(name, Gap(np.flatnonzero(absent), strays, as_term))

    intervals = None
    if request.response.kind == "column":
        cells = Cells(frame[request.response.source], rows)
        intervals = request.read_response(cells, decided and decided.conventions)
        record(request.response.source, intervals.missing)
    read = {}
    for name, use in request.uses.items():
        known = decided.variables.get(name) if decided else None
        read[name] = read_variable(frame[name], use, rows, request.missing_markers, known)
        if not use & Use.NULLS:
            absent = read[name].absent
            if name in request.response.uses:
                absent = _declared(request, frame[name], read[name], rows)
            record(name, absent, read[name].strays)

    groups: dict[str, list[Any]] = {}
    arrays = {}
    labels = {name: [frame[c] for c in columns] for name, columns in request.groups.items()}
    for name, value in request.arrays.items():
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
            used = np.bincount(values.codes + np.intp(1), minlength=len(values.categories) + 1)[1:]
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
        kept,
    )


def _declared(request: Request, given: pd.Series, column: Values, rows: Rows) -> np.ndarray:
    """The rows of a part of the response that markers call missing. No other may be."""
    if (blank := np.flatnonzero(column.absent & ~column.declared)).size:
        texts = [t for t in column.strays if marker_key(t) not in request.missing_markers]
        raise ValueError(
            f"Column {quoted(given.name)} is {quoted(texts[0]) if texts else 'blank'} in "
            f"{rows.name(blank)}. A blank or marked response may be a hidden value, so it is "
            "never dropped unasked. Give its range, with -inf or inf for an open end, or write "
            f"{marker_option({texts[0] if texts else '': None})} if it is truly missing."
            + " For a flag that is blank in exact rows, write flag.notna()."
            * (request.response.kind in ("left", "right"))
        )
    codes = pd.to_numeric(list(request.missing_markers), errors="coerce")  # such as -999
    if column.variable.kind != "number" or not len(codes):
        return column.declared
    return column.declared | np.isin(column.values, codes.astype(float_type(given.dtype)))


def gap_notes(request: Request, gaps: Mapping[str, Gap], rows: Rows, total: int) -> tuple[str, ...]:
    """Say which of `total` rows were dropped, or refuse if that was not allowed."""
    if not total:
        raise ValueError("The data have no rows.")
    if not gaps:
        return ()
    report = describe_gaps(gaps, rows)
    if request.missing == "raise":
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


def observations(request: Request, sample: Sample) -> Censored:
    if sample.bounds:
        return Censored(*sample.bounds)
    columns = {name: sample.frame[name] for name in request.response.uses}
    value = request.scope.evaluate(request.response.source, columns)
    with sample.rows.renumbering(len(sample.frame)):
        if request.response.kind == "expression":
            return Censored(value, value)
        if request.response.kind == "interval":
            return Censored(*value)
        return getattr(Censored, request.response.kind)(*value)


def describe_gaps(gaps: Mapping[str, Gap], rows: Rows) -> str:
    return "; ".join(
        f"{quoted(name)} in {rows.name(gap.rows)}"
        + (f", where it holds {listing(map(quoted, gap.strays), 4)}" if gap.strays else "")
        for name, gap in gaps.items()
    )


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
