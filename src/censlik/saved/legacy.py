"""Opens what release 0.1.0 pickled, as today's objects.

Its internals unpickle as bags of attributes. Each public object turns into today's class as soon
as its state is whole, so it may lie anywhere in the user's own containers.
"""

from __future__ import annotations

import ast
import pickle
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from .._arrays import Flags, Floats, Indices
from ..data import ModelData
from ..errors import FitError, RowLabels
from ..families import find_family
from ..fitting.coordinates import Coordinates
from ..fitting.covariance import assess
from ..fitting.inference import Inference
from ..fitting.objective import Regression
from ..fitting.optimum import Blocks, Optimum, Status
from ..fitting.problems import LocalProblems
from ..fitting.surface import Surface
from ..formula.columns import Variable
from ..formula.design import Design, evaluate, is_row_wise
from ..formula.expression import Expression, State, Use, mask, masked, syntax_tree, unmasked
from ..formula.model import Formula
from ..formula.parse import read_expression
from ..likelihood import Likelihood, _restored
from ..posterior.frame import Frame
from ..posterior.importance import WeightedSample
from ..posterior.patches import Patches
from ..posterior.quadrature import Quadrature
from ..posterior.result import Posterior, PosteriorSummary
from ..response import Censored
from ..results.facts import RowFacts
from ..results.fit import Fit
from ..results.likelihood_ratio import LikelihoodRatio
from ..results.many import ManyFits
from ..results.misfit import Misfit
from ..results.naive import Comparison
from ..results.record import Record
from .state import Refusal

Old = Any  # an object of a class of 0.1.0, which is gone and so cannot be named as a type
# Notes named dropped rows by their labels, which a file that is saved without rows must not hold.
_ROW_LABELS = re.compile(r"( in rows? [\d, ]+(?:and [\d,]+ more)?) \(.*?\)(?=;|, where|$)")


class _Bag:
    """An object of a class that is gone: its constructor's arguments, and its attributes."""

    given: tuple[object, ...]

    def __new__(cls, *given: object) -> _Bag:
        bag = super().__new__(cls)
        bag.given = given
        return bag


def _becoming(cls: type, convert: Callable[[Old], object]) -> type:
    """A stand-in, which takes on the class and the attributes of what `convert` returns."""

    def set_state(self: object, state: dict[str, object]) -> None:
        vars(old := _Bag()).update(state)
        vars(self).update(vars(convert(old)))
        self.__class__ = cls

    return type(cls.__name__, (cls,), {"__setstate__": set_state})


class _OldCensored(Censored):
    __slots__ = ()

    def __setstate__(self, state: Old) -> None:
        Censored.__init__(self, state[1]["lower"], state[1]["upper"])  # sets today's new slots
        for name, value in state[1].items():
            setattr(self, name, value)
        self.__class__ = Censored  # type: ignore[assignment]


def _likelihood(prepared: Old, threads: int | None, kind: type = Likelihood) -> Likelihood:
    code, sized, truncated, columns = prepared.given
    half = len(columns) // 2
    window = (columns[half], columns[half + 1]) if truncated else None
    size = columns[2] if sized else None
    return _restored(code, columns[0], columns[1], size, window, threads, kind)


def _rows(model: Old) -> ModelData:
    likelihood, family = model.likelihood, model.likelihood.family
    lower, upper = map(family.from_kernel_scale, (likelihood.lower, likelihood.upper))
    window = likelihood.window and tuple(map(family.from_kernel_scale, likelihood.window))
    names = ("X", "scale", "offset", "freq_weights", "sampling_weights", "cluster")
    columns = {name: getattr(model, name) for name in names}
    y = Censored(lower, upper)
    return ModelData(family, y, size=likelihood.size, truncation=window, **columns)


def _problems(old: Old) -> LocalProblems | None:
    """A fit to Dask holds its partitions, unless they stayed on a cluster."""
    if hasattr(old, "_model"):
        return LocalProblems(_rows(old._model).prepared(), threads=old.threads)
    parts = [dict(part.dask)[part.key] for part in old.parts]
    if not all(isinstance(part, _Bag) for part in parts):
        return None
    return LocalProblems(ModelData.joined([_rows(part.rows.given[0]) for part in parts]).prepared())


def _coordinates(old: Old, problems: LocalProblems) -> Coordinates:
    constant = Coordinates.of(old._summary, problems.counts, old.p, old._levels).constant
    return Coordinates(old.p, old.centre, old.gain, constant, old.basis)


def _fit(old: Old) -> Fit:
    """The estimates are the stored ones. What today's intervals need is found at them."""
    solution, p = old._solution, old._data.shape[0]
    inference = Inference.asymptotic(solution.cov, old.cov_type)
    found = np.atleast_1d(old.loglik, Status[old.status.upper()].value, old.iterations, old.nobs)
    optimum = _optimum(p, solution.params, inference, np.zeros(solution.params.shape, bool), *found)
    formula = old.encoder and _formula(old.encoder)
    notes = (_ROW_LABELS.sub(r"\1", n) if "missing values:" in n else n for n in old.notes)
    described = {"notes": tuple(notes), "mean_names": old.names[:p] if old._labelled else None}
    if (problems := _problems(old._data)) is None:
        record = _without_rows(old, optimum, old._data.modelled_scale, _censoring(old._data))
        weights = np.zeros(0) if old._data.sampled else None
        template = record.template.changed(sampling_weights=weights, **described)
        return Fit(replace(record, template=template, formula=formula, prior=old.prior))
    table = formula.data if formula else None
    index, rows = old._index if table is None else table.index, problems.model.changed(**described)
    rows.labels = RowLabels(index) if isinstance(index, pd.Index) else RowLabels(None, index)
    if old._unlogged is not None:  # the values as given, in place of the exponentials of logs
        assert isinstance(rows.y, Censored)
        ends = zip(old._unlogged, (rows.y.lower, rows.y.upper), strict=True)
        rows.y = Censored(*(np.where(np.isclose(a, b, 1e-12, 0), a, b) for a, b in ends))
    problems = LocalProblems(rows.prepared(), threads=problems.threads)

    coordinates, theta = _coordinates(solution.coordinates, problems), solution.theta
    known = ~np.isnan(theta[0])  # the scale is not, at the Poisson limit
    cov = np.full(solution.cov.shape, np.nan)
    with np.errstate(all="ignore"):
        cov[0][np.ix_(known, known)] = Surface(problems, coordinates, old.prior, theta[0]).cov
        objective = Regression(problems, coordinates, old.prior)
        inference = assess(objective, theta, cov, old.cov_type != "observed")
    if inference.basis is None:  # keep the stored covariance to its last digit
        inference = replace(inference, sampling=optimum.inference.sampling)
    optimum = replace(optimum, coordinates=coordinates, theta=theta, inference=inference)
    return Fit(Record(problems.model, old.names, formula, old.prior, optimum, problems))


def _censoring(old: Old) -> dict[str, Floats]:
    counts = pd.DataFrame([part["censoring"] for part in getattr(old, "facts", ())]).sum()
    return {kind: np.array([count], float) for kind, count in counts.items()}


def _optimum(
    p: int,
    params: Floats,
    inference: Inference,
    at_fault: Flags,
    loglik: Floats,
    status: Indices,
    iterations: Indices,
    nobs: Floats,
) -> Optimum:
    count, size = params.shape
    nothing = np.zeros((count, 0))
    return Optimum(
        blocks=Blocks(p, size - p),
        coordinates=Coordinates(p, nothing, nothing, nothing),
        params=params,
        theta=nothing,
        inference=inference,
        loglik=loglik,
        status=status,
        iterations=iterations,
        nobs=nobs,
        at_boundary=(status == Status.POISSON_LIMIT)[:, None] & (np.arange(size) >= p),
        at_fault=at_fault,
    )


def _without_rows(
    old: Old, optimum: Optimum, modelled_scale: bool, counts: dict[str, Floats]
) -> Record:
    """Without the rows, new ones must bring their own exposure, trials and limits."""
    family, (p, q, _) = old.family, optimum.blocks
    scale = np.zeros((0, q)) if modelled_scale else None
    template = ModelData(family, np.zeros(0), np.zeros((0, p)), scale, notes=tuple(old.notes))
    common = dict.fromkeys([family.size_keyword] if family.counts else [])
    facts = RowFacts.from_state(
        counts=counts, common=common, limits=None, varying=[], misfit=Misfit()
    )
    return Record(template, old.names, None, None, optimum, saved_facts=facts)


def _many(old: Old) -> ManyFits:
    """It kept no rows, nor any facts about them, so its intervals stay Wald's."""
    inference = Inference.asymptotic(old.cov, "observed")
    found = old.loglik, old._codes, old.iterations, old.nobs
    optimum = _optimum(old._p, old.params, inference, old._at_fault, *found)
    record = _without_rows(old, optimum, optimum.blocks.n_scale > 1, {})
    return ManyFits([record], [np.arange(len(record))], pd.Index(old.keys, tupleize_cols=False))


def _posterior(old: Old) -> Old:
    old._record = old.fit._record
    del old.fit, old.given
    return old


def _comparison(old: Old) -> Comparison:
    table = old.table
    if len(table) == 4:  # it had no p-values, and its intervals were Wald's
        table = np.concatenate([table, [2 * ndtr(-abs(table[0] / table[1]))]])
    return Comparison(old.names, old.methods, old.level, old.status, table)


def _surface(old: Old) -> Surface:
    if (problems := _problems(old._objective.data)) is None:
        raise Refusal("This posterior needs rows that stayed on a Dask cluster. Fit it again.")
    coordinates = _coordinates(old._objective.coordinates, problems)
    return Surface(problems, coordinates, old._objective.prior, old.mode)


def _formula(old: Old) -> Formula:
    scope = old._scope._borrowed | {k: import_module(v) for k, v in old._scope._modules.items()}
    variables = {k: Variable(Use(*old._uses[k].given), *v.given) for k, v in old.variables.items()}
    data, expressions = old._rows and pd.DataFrame(*old._rows), {}

    def added(text: str, use: Use, spec: Old = None) -> str:
        found = Expression(mask(text), {text: use})
        if text not in variables:
            found = read_expression(masked(text), variables, scope, use)
        levels = spec and spec.encoder_state.get(text, (None, {}))[1].get("categories")
        state = _transform_state(found, spec.transform_state if spec else {})
        found = found._replace(state=state, levels=tuple(levels) if levels else None)
        if data is not None:
            given = found, scope, old._rows[0], len(data)
            found = found._replace(row_wise=is_row_wise(*given, evaluate(*given)))
        expressions[found.code] = found
        return found.code

    def design(spec: Old) -> Design:
        new = Design([], [], [], spec.output == "sparse")
        for term, parts, names in (entry.given for entry in spec.structure):
            texts = [f.expr for f in term.factors if f._eval_method.given != ("literal",)]
            codes = {text: added(text, Use.TERM, spec) for text in texts}
            name = ":".join(f.expr for f in term.factors) if codes else "Intercept"
            new.terms.append((name, tuple(codes.values()), len(names)))
            for part in parts:
                factors = tuple((codes[f.factor.factor.expr], f.reduced) for f in part.factors)
                new.products.append((part.scale, factors))
            new.names.extend(names)
        return new

    sources = {option: added(text, Use.VALUE) for option, text in old.sources.items()}
    mean, scale = design(old.mean.spec), old.scale and design(old.scale.spec)
    return Formula(old.response, scope, variables, expressions, mean, scale, sources, (), data)


def _transform_state(expression: Expression, states: State) -> State:
    """0.1.0 keyed a transform's state by its call, with an underscore for each sign in a name."""

    def key(call: str) -> str:
        return re.sub(r"[\W_]", "_", re.sub(r"_plain\((\w+)\)", r"\1", call))

    found: State = {}
    for node in ast.walk(syntax_tree(expression.code)):
        if isinstance(node, ast.Call):
            shown = re.sub(r"`(\d)", r"_\1", unmasked(call := ast.unparse(node))).replace("`", "")
            found.update((call, state) for old, state in states.items() if key(old) == key(shown))
    return found


_MOVED = {
    "censlik.families.Family": type(
        "Family", (), {"__new__": lambda _, name, link, *rest: find_family(name, link)}
    ),
    "censlik.response.Censored": _OldCensored,
    "censlik.likelihood._around": _likelihood,
    "censlik.fitting.status.FitError": FitError,
    "censlik.fitting.surface.Surface": _becoming(Surface, _surface),
    "censlik.results.fit.Fit": _becoming(Fit, _fit),
    "censlik.results.many.ManyFits": _becoming(ManyFits, _many),
    "censlik.results.naive.Comparison": _becoming(Comparison, _comparison),
    "censlik.results.nested.LikelihoodRatio": LikelihoodRatio,
    "censlik.results.posterior.result.Posterior": _becoming(Posterior, _posterior),
    "censlik.results.posterior.result.PosteriorSummary": PosteriorSummary,
    "censlik.results.posterior.importance.WeightedSample": WeightedSample,
    "censlik.results.posterior.quadrature.Quadrature": Quadrature,
    "censlik.results.posterior.frame.Frame": Frame,
    "censlik.results.posterior.patches.Patches": Patches,
}
_GONE = re.compile(
    r"formulaic(\.|$)|censlik\.(_kernels|fitting|tables|interop\.dask|results\.(cases|predictors))"
)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if moved := _MOVED.get(f"{module}.{name}"):
            return moved
        return _Bag if _GONE.match(module) else super().find_class(module, name)
