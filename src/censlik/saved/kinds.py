"""The kinds of object that are stored.

Their classes import this module, for pickling, so it looks them up by name when they are needed.
That also stores a fit of plain arrays without importing pandas, formulaic or the mixed models.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from types import MappingProxyType
from typing import NamedTuple, cast

Fields = dict[str, object]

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


def find(path: str) -> Callable[..., object]:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"censlik.{module}"), name)


def split(value: object, options: Options) -> tuple[str, Fields] | None:
    """The kind and fields of `value`, or None if it is of no kind that is stored."""
    cls = type(value)
    if not (kind := _KINDS.get(f"{cls.__module__}.{cls.__qualname__}")):
        from . import foreign

        return foreign.split(value)
    return kind, cast(Fields, find("saved.fields.fields_of")(kind, value, options))


def join(kind: str, fields: Fields, options: Options) -> object:
    if not (path := (_IN_PICKLES if options.pickling else _IN_FILES).get(kind)):
        from . import foreign

        return foreign.join(kind, fields)
    return find("saved.fields.assembled")(kind, find(path), fields, options)
