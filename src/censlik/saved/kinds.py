"""The kinds of object that are stored, and the fields of each.

Classes are looked up by name when they are needed, so that a fit of plain arrays is stored
without importing pandas, formulaic or the mixed models.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

Fields = dict[str, Any]  # whatever a file holds; each class's constructor judges it

# By their fields: dataclasses and named tuples, but for those in _SPLITTERS and _JOINERS.
_IN_FILES = {
    "fit": "results.fit.Fit",
    "fits": "results.many.ManyFits",
    "record": "results.record.Record",
    "part": "results.part.Part",
    "batch facts": "results.part.BatchFacts",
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
    "scope": "formula.expression.Scope",
    "expression": "formula.expression.Expression",
    "use": "formula.expression.Use",
    "variable": "formula.columns.Variable",
    "grouping": "formula.parse.Grouping",
    "factor": "formula.design.Factor",
    "design": "formula.design.Design",
    "term": "formula.design.Term",
    "block": "formula._formulaic.Block",
}
# Any of these that is neither a dataclass nor a named tuple is stored by its attributes.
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


class Refusal(ValueError):
    """A sound file that cannot be opened as asked."""


class Options(NamedTuple):
    rows: bool
    pickling: bool
    functions: Mapping[str, Callable[..., object]] = MappingProxyType({})


@cache
def find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"censlik.{module}"), name)


def split(value: object, options: Options) -> tuple[str, Fields] | None:
    """The kind and fields of `value`, or None if it is of no kind that is stored."""
    cls = type(value)
    if not (kind := _KINDS.get(f"{cls.__module__}.{cls.__qualname__}")):
        from . import foreign

        return foreign.split(value)
    return kind, _SPLITTERS[kind](value, options) if kind in _SPLITTERS else _fields(value)


def join(kind: str, fields: Fields, options: Options) -> object:
    if not (path := (_IN_PICKLES if options.pickling else _IN_FILES).get(kind)):
        from . import foreign

        return foreign.join(kind, fields)
    cls = find(path)
    if kind in _JOINERS:
        return _JOINERS[kind](cls, fields, options)
    if kind in _IN_FILES or dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        return cls(**fields)
    vars(value := cls.__new__(cls)).update(fields)
    return value


def _fields(value: Any, *without: str) -> Fields:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if not dataclasses.is_dataclass(value):
        return dict(vars(value))
    names = (field.name for field in dataclasses.fields(value))
    return {name: getattr(value, name) for name in names if name not in without}


def _rows_wanted(rows: Callable[[], object], options: Options) -> object:
    """A pickle does without rows that are gone, as the fit itself must."""
    try:
        return rows() if options.rows else None
    except ValueError:
        if not options.pickling:
            raise
        return None


def _split_record(record: Any, options: Options) -> Fields:
    rows = _rows_wanted(lambda: record.rows("save(rows=True)"), options)
    return {
        **_fields(record, "data", "solution", "facts"),
        "rows": rows,
        "facts": record.facts.state() if rows is None else None,
        "solution": None if rows is None else record.solution,
        "threads": record.threads if options.pickling else None,
    }


def _join_record(cls: Any, fields: Fields, options: Options) -> object:
    rows, threads, facts = fields.pop("rows"), fields.pop("threads"), fields.pop("facts")
    size, row_facts = len(fields["names"]), find("results.facts.RowFacts")
    if fields["params"].shape != (size,) or fields["inference"].sampling.shape != (size, size):
        raise ValueError("the estimates do not match their names")
    if rows is None:
        return cls(**fields, facts=row_facts.from_state(facts))
    if sum(rows.shape) != size:
        raise ValueError("the rows do not match the estimates")
    data = _problems(rows, threads)
    at = fields["params"] if fields["mixed"] is None else None
    return cls(**fields, data=data, facts=row_facts(data, at))


def _problems(rows: Any, threads: int | None = None) -> object:
    return find("fitting.passes.LocalProblems")(rows.prepared(threads), threads=threads)


def _split_part(part: Any, options: Options) -> Fields:
    def batch_rows() -> object:
        if not hasattr(part.batch, "data"):
            raise ValueError("The rows of these fits are gone, or on Dask. Save them without rows.")
        part.batch.data.require_unchanged()
        return part.batch.data

    if (rows := _rows_wanted(batch_rows, options)) is not None:
        threads = part.batch.threads if options.pickling else None
        return {**_fields(part, "batch"), "rows": rows, "threads": threads}
    # The solver's coordinates are centred on each fit's covariates, and serve only with its rows.
    nothing, optimum = np.zeros((len(part), 0)), part.optimum
    coordinates = type(optimum.coordinates)(part.p, nothing, nothing, nothing)
    optimum = dataclasses.replace(optimum, coordinates=coordinates, theta=nothing)
    return {**_fields(part.without_rows(), "batch"), "optimum": optimum}


def _join_part(cls: Any, fields: Fields, options: Options) -> object:
    rows, threads = fields.pop("rows", None), fields.pop("threads", None)
    if fields["optimum"].params.shape != (len(fields["positions"]), len(fields["names"])):
        raise ValueError("the estimates do not match their names")
    batch = None if rows is None else find("fitting.batch.LocalBatch")(rows, threads)
    return cls(**fields, batch=batch)


def _join_rows(cls: Any, fields: Fields, options: Options) -> object:
    """The kernels take lengths and codes on trust."""
    rows = cls(**fields)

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


def _split_formula(formula: Any, options: Options) -> Fields:
    fields = _fields(formula, "table") | {"data": formula.data if options.rows else None}
    if not options.pickling:
        fields["scope"] = find("saved.whitelist.stored_scope")(formula)
    return fields


def _join_formula(cls: Any, fields: Fields, options: Options) -> object:
    formula = cls(**fields)
    if options.pickling:
        return formula
    scope = find("saved.whitelist.loaded_scope")(formula, options.functions)
    return dataclasses.replace(formula, scope=scope)


def _split_surface(surface: Any, options: Options) -> Fields:
    objective = surface._objective
    fields = {"coordinates": objective.coordinates, "prior": objective.prior, "theta": surface.mode}
    return {"rows": objective.problems.model, **fields}


def _join_censored(cls: Any, fields: Fields, options: Options) -> object:
    censored = cls(fields["lower"], fields["upper"], notes=fields["notes"])
    censored.axes, censored._needs_counts = fields["axes"], fields["needs_counts"]
    return censored


_SPLITTERS: dict[str, Callable[[Any, Options], Fields]] = {
    "fit": lambda fit, _: {"record": fit._record},
    "fits": lambda fits, _: {"parts": fits._parts, "keys": fits._keys, "notes": fits.notes},
    "record": _split_record,
    "part": _split_part,
    "family": lambda family, _: {"name": family.name, "link": family.link},
    "censored": lambda y, _: (
        {name: getattr(y, name) for name in ("lower", "upper", "notes", "axes")}
        | {"needs_counts": y._needs_counts}
    ),
    "joint prior": lambda prior, _: {"each": prior.each, "link": prior.link},
    "formula": _split_formula,
    "use": lambda use, _: {"value": use.value},
    "surface": _split_surface,
}
_JOINERS: dict[str, Callable[[Any, Fields, Options], object]] = {
    "record": _join_record,
    "part": _join_part,
    "family": lambda _, fields, __: find("families.find_family")(**fields),
    "rows": _join_rows,
    "censored": _join_censored,
    "formula": _join_formula,
    "surface": lambda cls, fields, _: cls(_problems(fields.pop("rows")), **fields),
}
