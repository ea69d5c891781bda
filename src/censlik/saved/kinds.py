"""The kinds of object that are stored, their fields, and their checks on the way back.

Classes are looked up by name when they are needed, so that a fit of plain arrays is stored without
importing pandas, formulaic or the mixed models.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from enum import Enum
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from .._arrays import Floats, Indices
from ..data import ModelData
from ..errors import RowLabels
from ..families import Family, find_family
from ..fitting.batch import LocalBatch
from ..fitting.coordinates import Coordinates
from ..fitting.objective import LogPrior
from ..fitting.optimum import Optimum
from ..fitting.problems import LocalProblems, Problems
from ..fitting.surface import Surface
from ..priors import JointPrior
from ..response import Axes, Censored
from ..results.facts import RowFacts
from ..results.fit import Fit
from ..results.many import ManyFits
from ..results.record import Record
from .state import Fields, Functions

if TYPE_CHECKING:
    import pandas as pd

    from ..formula.model import Formula

_IN_FILES = {
    "fit": "results.fit.Fit",
    "fits": "results.many.ManyFits",
    "record": "results.record.Record",
    "row facts": "results.facts.RowFacts",
    "limits": "results.limits.Limits",
    "misfit": "results.misfit.Misfit",
    "family": "families.Family",
    "rows": "data.ModelData",
    "row labels": "errors.RowLabels",
    "random term": "data.RandomTerm",
    "censored": "response.Censored",
    "optimum": "fitting.optimum.Optimum",
    "blocks": "fitting.optimum.Blocks",
    "coordinates": "fitting.coordinates.Coordinates",
    "inference": "fitting.inference.Inference",
    "mixed optimum": "mixed.solve.MixedOptimum",
    "random effects": "mixed.effects.RandomEffects",
    "structure": "mixed.effects.Structure",
    "layout": "mixed.components.Layout",
    "entries": "mixed.latent.Entries",
    "joint prior": "priors.JointPrior",
    "normal prior": "priors.Normal",
    "t prior": "priors.StudentT",
    "beta prior": "priors.Beta",
    "gamma prior": "priors.Gamma",
    "formula": "formula.model.Formula",
    "expression": "formula.expression.Expression",
    "use": "formula.expression.Use",
    "variable": "formula.columns.Variable",
    "grouping": "formula.parse.Grouping",
    "design": "formula.design.Design",
}
_IN_PICKLES = {
    **_IN_FILES,
    "posterior": "posterior.result.Posterior",
    "posterior summary": "posterior.result.PosteriorSummary",
    "weighted sample": "posterior.importance.WeightedSample",
    "quadrature": "posterior.quadrature.Quadrature",
    "quadrature frame": "posterior.frame.Frame",
    "patches": "posterior.patches.Patches",
    "surface": "fitting.surface.Surface",
    "imputation": "results.impute.Imputation",
    "graph": "areas.graph.Graph",
}
_KINDS = {f"censlik.{path}": kind for kind, path in _IN_PICKLES.items()}


def find(path: str) -> type:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"censlik.{module}"), name)


def split(value: object, rows: bool, pickling: bool) -> tuple[str, Fields] | None:
    """The kind and fields of `value`, or None if it is of no kind that is stored."""
    if not (kind := _KINDS.get(f"{type(value).__module__}.{type(value).__qualname__}")):
        from . import foreign

        return foreign.split(value)
    if kind == "formula":
        from .formulas import formula_fields

        return kind, formula_fields(cast("Formula", value), rows, pickling)
    if isinstance(value, Record):
        return kind, _record_fields(value, rows, pickling)
    return kind, _fields(value)


def join(kind: str, fields: Fields, functions: Functions | None) -> object:
    """`functions` are for a file's formulas. A pickle, which is trusted, has None."""
    if not (path := (_IN_PICKLES if functions is None else _IN_FILES).get(kind)):
        from . import foreign

        return foreign.join(kind, fields)
    if kind == "formula":
        from .formulas import formula_from

        return formula_from(fields, functions)
    if kind in _BY_ATTRIBUTES:
        bare: object = object.__new__(find(path))
        vars(bare).update(fields)
        return bare
    return (_MAKERS.get(kind) or find(path))(**fields)


def _fields(value: object) -> Fields:
    match value:
        case RowFacts():
            return value.state()
        case Fit():
            return {"record": value._record}
        case ManyFits():
            return {"records": value._records, "positions": value._positions, "keys": value._keys}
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
        case RowLabels(given, positions, first) if given is not None and positions is not None:
            import pandas as pd

            if isinstance(given, pd.RangeIndex):  # it names no one, and gives the table's length
                return value._asdict()
            return RowLabels(given[positions], None, first)._asdict()  # none of an unfitted row
        case Enum():
            return {"value": value.value}
        case tuple():
            return cast(NamedTuple, value)._asdict()
    return _declared(value) if dataclasses.is_dataclass(value) else dict(vars(value))


def _declared(value: object, *without: str) -> Fields:
    """A dataclass's fields, and nothing that it has cached."""
    assert dataclasses.is_dataclass(value)
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if name not in without}


def _record_fields(record: Record, with_rows: bool, pickling: bool) -> Fields:
    """With `facts` in place of the rows, `rows` is a template that has none."""
    fields = _declared(record, "template", "source", "saved_facts")
    try:
        if with_rows:
            threads = record.threads if pickling else None
            return {**fields, "rows": _rows_of(record), "facts": None, "threads": threads}
    except ValueError:  # rows that are gone or changed stop `save`, but a pickle does without them
        if not pickling:
            raise
    # The solver's coordinates are centred on each fit's covariates, and serve only with its rows.
    nothing = np.zeros((len(record), 0))
    coordinates = Coordinates(record.p, nothing, nothing, nothing)
    optimum = dataclasses.replace(record.optimum, coordinates=coordinates, theta=nothing)
    rows = _emptied(record.template)
    return {**fields, "optimum": optimum, "rows": rows, "facts": record.facts, "threads": None}


def _rows_of(record: Record) -> ModelData:
    if isinstance(record.data, LocalBatch):
        record.data.data.require_unchanged()
        return record.data.data
    if record.data is None or isinstance(record.data, Problems):
        return record.rows("save(rows=True)")
    raise ValueError("The rows of these fits are on Dask. Save them without rows.")


def _emptied(data: ModelData) -> ModelData:
    """With no response, covariate or row label."""
    empty = data.take(np.arange(0))
    random = tuple(dataclasses.replace(term, neighbours=None) for term in empty.random)
    return dataclasses.replace(empty, labels=RowLabels(), keys=None, random=random)


def _record(
    rows: ModelData,
    names: list[str],
    formula: Formula | None,
    prior: LogPrior | None,
    optimum: Optimum,
    facts: RowFacts | None,
    threads: int | None,
) -> Record:
    count, size = len(optimum), len(names)
    shapes = optimum.params.shape, optimum.inference.sampling.shape, sum(rows.shape)
    if shapes != ((count, size), (count, size, size), size):
        raise ValueError("the estimates do not match their names or their rows")
    record = Record(rows, names, formula, prior, optimum, saved_facts=facts)
    if facts is None and rows.by is None and rows.responses is None:
        record.source = LocalProblems(rows.prepared(threads), threads=threads)
    elif facts is None:
        record.source = LocalBatch(rows, threads)
    return record


def _many(records: list[Record], positions: list[Indices], keys: pd.Index | Indices) -> ManyFits:
    if [*map(len, records)] != [*map(len, positions)]:
        raise ValueError("the estimates do not match their keys")
    return ManyFits(records, positions, keys)


def _rows(**fields: object) -> ModelData:
    """Checked, since the kernels take lengths and codes on trust."""
    rows = cast(Callable[..., ModelData], ModelData)(**fields)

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
    return rows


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
    "rows": _rows,
    "row facts": RowFacts.from_state,
    "fits": _many,
    "family": find_family,
    "censored": _censored,
    "surface": _surface,
}
