"""The fields under which each of censlik's objects is stored, and their checks on the way back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from ..families import Family, find_family
from ..fitting.batch import LocalBatch
from ..fitting.coordinates import Coordinates
from ..fitting.objective import LogPrior
from ..fitting.passes import LocalProblems
from ..fitting.surface import Surface
from ..priors import JointPrior
from ..response import Axes, Censored
from ..results.facts import RowFacts
from ..results.fit import Fit
from ..results.many import ManyFits
from ..results.part import Part
from ..results.record import Record
from .kinds import Fields, Options

if TYPE_CHECKING:
    from ..formula.model import Formula


def fields_of(kind: str, value: object, options: Options) -> Fields:
    if kind == "formula":  # importing its class would import pandas
        return _formula_fields(cast("Formula", value), options)
    match value:
        case Record():
            return _record_fields(value, options)
        case Part():
            return _part_fields(value, options)
        case Fit():
            return {"record": value._record}
        case ManyFits():
            return {"parts": value._parts, "keys": value._keys, "notes": value.notes}
        case Family():
            return {"name": value.name, "link": value.link}
        case JointPrior():
            return {"each": value.each, "link": value.link}
        case Censored():
            ends = {"lower": value.lower, "upper": value.upper, "axes": value.axes}
            return {**ends, "notes": value.notes, "needs_counts": value._needs_counts}
        case Surface(_objective=objective):
            fields = {"coordinates": objective.coordinates, "prior": objective.prior}
            return {**fields, "rows": objective.problems.model, "theta": value.mode}
        case Enum():
            return {"value": value.value}
        case tuple():
            return cast(NamedTuple, value)._asdict()
    return _declared(value) if dataclasses.is_dataclass(value) else dict(vars(value))


def assembled(kind: str, cls: type, fields: Fields, options: Options) -> object:
    if kind in _BY_ATTRIBUTES:
        bare: object = object.__new__(cls)
        vars(bare).update(fields)
        return bare
    value = _MAKERS.get(kind, cls)(**fields)
    if isinstance(value, ModelData):
        _check_rows(value)
    elif kind == "formula" and not options.pickling:
        from .whitelist import loaded_scope

        formula = cast("Formula", value)
        return dataclasses.replace(formula, scope=loaded_scope(formula, options.functions))
    return value


def _declared(value: object, *without: str) -> Fields:
    """A dataclass's fields, and nothing that it has cached."""
    assert dataclasses.is_dataclass(value)
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if name not in without}


def _rows_wanted(rows: Callable[[], ModelData], options: Options) -> ModelData | None:
    """Rows that are gone or changed stop `save`, but a pickle does without them."""
    try:
        return rows() if options.rows else None
    except ValueError:
        if not options.pickling:
            raise
        return None


def _record_fields(record: Record, options: Options) -> Fields:
    rows = _rows_wanted(lambda: record.rows("save(rows=True)"), options)
    return {
        **_declared(record, "data"),
        "rows": rows,
        "facts": record.facts.state() if rows is None else None,
        "solution": None if rows is None else record.solution,
        "threads": record.threads if options.pickling else None,
    }


def _record(rows: ModelData | None, threads: int | None, facts: Fields, **rest: object) -> Record:
    record = cast(Callable[..., Record], Record)(**rest, facts=None)
    size = len(record.names)
    if record.params.shape != (size,) or record.inference.sampling.shape != (size, size):
        raise ValueError("the estimates do not match their names")
    if rows is None:
        record.facts = RowFacts.from_state(facts)
    elif sum(rows.shape) != size:
        raise ValueError("the rows do not match the estimates")
    else:
        record.data = LocalProblems(rows.prepared(threads), threads=threads)
        record.facts = RowFacts(record.data, record.params if record.mixed is None else None)
    return record


def _part_fields(part: Part, options: Options) -> Fields:
    batch = part.batch if isinstance(part.batch, LocalBatch) else None

    def batch_rows() -> ModelData:
        if batch is None:
            raise ValueError("The rows of these fits are gone, or on Dask. Save them without rows.")
        batch.data.require_unchanged()
        return batch.data

    if (rows := _rows_wanted(batch_rows, options)) is not None:
        threads = batch.threads if batch is not None and options.pickling else None
        return {**_declared(part, "batch"), "rows": rows, "threads": threads}
    # The solver's coordinates are centred on each fit's covariates, and serve only with its rows.
    nothing = np.zeros((len(part), 0))
    coordinates = Coordinates(part.p, nothing, nothing, nothing)
    optimum = dataclasses.replace(part.optimum, coordinates=coordinates, theta=nothing)
    return {**_declared(part.without_rows(), "batch"), "optimum": optimum}


def _part(rows: ModelData | None = None, threads: int | None = None, **rest: object) -> Part:
    batch = None if rows is None else LocalBatch(rows, threads)
    part = cast(Callable[..., Part], Part)(**rest, batch=batch)
    if part.optimum.params.shape != (len(part.positions), len(part.names)):
        raise ValueError("the estimates do not match their names")
    return part


def _check_rows(rows: ModelData) -> None:
    """The kernels take lengths and codes on trust."""

    def checked(values: np.ndarray, axis: int) -> np.ndarray:
        wrong_codes = values.dtype.kind != "f" and (values.dtype != np.int64 or (values < 0).any())
        if values.shape[axis] != len(rows) or wrong_codes:
            raise ValueError("the columns of the rows do not match")
        return values

    rows.map_columns(checked)
    for design in (rows.X, rows.scale, *(term.design for term in rows.random)):
        if design is not None:
            checked(design, -2)
    if any((checked(term.codes, 0) >= len(term.levels)).any() for term in rows.random):
        raise ValueError("a row's group is not among the levels")


def _formula_fields(formula: Formula, options: Options) -> Fields:
    from .whitelist import stored_scope

    return {
        **_declared(formula, "table"),
        "data": formula.data if options.rows else None,
        "scope": formula.scope if options.pickling else stored_scope(formula),
    }


def _censored(
    lower: Floats, upper: Floats, notes: tuple[str, ...], axes: Axes, needs_counts: bool
) -> Censored:
    censored = Censored(lower, upper, notes=notes)
    censored.axes, censored._needs_counts = axes, needs_counts
    return censored


def _surface(
    rows: ModelData, coordinates: Coordinates, prior: LogPrior | None, theta: Floats
) -> Surface:
    return Surface(LocalProblems(rows.prepared()), coordinates, prior, theta)


# Their constructors would compute everything again. Only pickles hold them.
_BY_ATTRIBUTES = ("posterior", "weighted sample", "quadrature", "quadrature frame")
_MAKERS: dict[str, Callable[..., object]] = {
    "record": _record,
    "part": _part,
    "family": find_family,
    "censored": _censored,
    "surface": _surface,
}
