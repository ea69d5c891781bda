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
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..data import ModelData
from ..errors import FitError, RowLabels
from ..families import find_family
from ..fitting.coordinates import Coordinates
from ..fitting.covariance import assess
from ..fitting.inference import Inference
from ..fitting.objective import Regression
from ..fitting.optimum import Blocks, Optimum
from ..fitting.passes import LocalProblems
from ..fitting.status import Status
from ..fitting.surface import Surface
from ..formula._formulaic import Block
from ..formula.columns import Variable
from ..formula.design import Design, Evaluator, Factor, Term
from ..formula.expression import Expression, Scope, Use, masked, syntax_tree, unmasked
from ..formula.model import Formula
from ..likelihood import Likelihood, _restored
from ..posterior.frame import Frame
from ..posterior.importance import WeightedSample
from ..posterior.patches import Patches
from ..posterior.quadrature import Quadrature
from ..posterior.result import Posterior, PosteriorSummary
from ..response import Censored
from ..results.fit import Fit
from ..results.likelihood_ratio import LikelihoodRatio
from ..results.many import ManyFits
from ..results.naive import Comparison
from ..results.part import BatchFacts, Part
from ..results.record import Record

Old = Any  # the attributes that 0.1.0 gave it
# Notes named dropped rows by their labels, which a file that is saved without rows must not hold.
_ROW_LABELS = re.compile(r"( in rows? [\d, ]+(?:and [\d,]+ more)?) \(.*?\)(?=;|, where|$)")


class _Bag:
    """An object of a class that is gone: its constructor's arguments, and its attributes."""

    given: tuple[Old, ...]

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

    def __setstate__(self, state: tuple[None, dict[str, Old]]) -> None:
        fields = state[1]
        self.__class__ = Censored
        Censored.__init__(self, fields["lower"], fields["upper"], notes=fields["notes"])


def _likelihood(prepared: Old, threads: int | None, kind: type = Likelihood) -> Likelihood:
    code, sized, truncated, columns = prepared.given
    half = len(columns) // 2
    window = (columns[half], columns[half + 1]) if truncated else None
    return _restored(code, *columns[:2], columns[2] if sized else None, window, threads, kind)


def _rows(model: Old) -> ModelData:
    likelihood, family = model.likelihood, model.likelihood.family
    lower, upper = map(family.from_kernel_scale, (likelihood.lower, likelihood.upper))
    window = likelihood.window and tuple(map(family.from_kernel_scale, likelihood.window))
    names = ("X", "scale", "offset", "freq_weights", "sampling_weights", "cluster")
    columns = {name: getattr(model, name) for name in names}
    y = Censored(lower, upper)
    return ModelData(family, y, size=likelihood.size, truncation=window, **columns)


def _problems(old: Old) -> LocalProblems:
    """A fit to Dask holds its partitions, unless they were on a cluster."""
    if hasattr(old, "_model"):
        return LocalProblems(_rows(old._model).prepared(), threads=old.threads)
    parts = [_rows(part.compute().rows.given[0]) for part in old.parts]
    return LocalProblems(ModelData.joined(parts).prepared())


def _coordinates(old: Old, problems: LocalProblems) -> Coordinates:
    constant = Coordinates.of(old._summary, problems.counts, old.p, old._levels).constant
    return Coordinates(old.p, old.centre, old.gain, constant, old.basis)


def _fit(old: Old) -> Fit:
    """The estimates are the stored ones. What today's intervals need is found at them."""
    problems, solution = _problems(old._data), old._solution
    formula, p = old.encoder and _formula(old.encoder), problems.shape[0]
    index = old._index if formula is None or formula.data is None else formula.data.index
    notes = [
        _ROW_LABELS.sub(r"\1", note) if "missing values:" in note else note for note in old.notes
    ]
    rows = replace(problems.model, notes=tuple(notes))
    rows.labels = RowLabels(index) if isinstance(index, pd.Index) else RowLabels(None, index)
    rows.mean_names = old.names[:p] if old._labelled else None
    if old._unlogged is not None:  # the values as given, in place of the exponentials of logs
        ends = zip(old._unlogged, (rows.y.lower, rows.y.upper), strict=True)
        rows.y = Censored(*(np.where(np.isclose(a, b, 1e-12, 0), a, b) for a, b in ends))
    problems = LocalProblems(rows.prepared(problems.threads), threads=problems.threads)

    coordinates, theta = _coordinates(solution.coordinates, problems), solution.theta
    known = ~np.isnan(theta[0])  # the scale is not, at the Poisson limit
    cov = np.full(solution.cov.shape, np.nan)
    with np.errstate(all="ignore"):
        cov[0][np.ix_(known, known)] = Surface(problems, coordinates, old.prior, theta[0]).cov
        objective = Regression(problems, coordinates, old.prior)
        inference = assess(objective, theta, cov, old.cov_type != "observed")
    if inference.basis is None:  # to the last digit
        inference = replace(inference, sampling=np.where(np.isnan(solution.cov), 0, solution.cov))
    optimum = Optimum(
        *(Blocks(*problems.shape), coordinates, solution.params, theta, inference, solution.loglik),
        *(
            solution.status,
            solution.iterations,
            np.array([old.nobs]),
            ~known[None],
            solution.at_fault,
        ),
    )
    named = {"names": old.names, "labelled": old._labelled, "notes": notes}
    return Fit(Record.of(problems, optimum, prior=old.prior, formula=formula, **named))


def _many(old: Old) -> ManyFits:
    """It kept no rows, nor any facts about them, so its intervals stay Wald's."""
    (count, size), p = old.params.shape, old._p
    nothing = np.zeros((count, 0))
    at_boundary = (old._codes == Status.POISSON_LIMIT)[:, None] & (np.arange(size) >= p)
    optimum = Optimum(
        *(Blocks(p, size - p), Coordinates(p, nothing, nothing, nothing), old.params, nothing),
        *(Inference.asymptotic(old.cov, "observed"), old.loglik, old._codes, old.iterations),
        *(old.nobs, at_boundary, old._at_fault),
    )
    unknown = dict.fromkeys(filter(None, [old.family.size_keyword]))
    shared = {"sampled": False, "truncated": False, "modelled_scale": size > p + 1}
    shared |= {"common": unknown, "limits": None, "varying": []}
    part = Part(
        family=old.family,
        names=old.names,
        labelled=False,
        formula=None,
        prior=None,
        optimum=optimum,
        positions=np.arange(count),
        known_facts=BatchFacts(shared, {}, ()),
    )
    return ManyFits([part], pd.Index(old.keys, tupleize_cols=False), old.notes)


def _posterior(old: Old) -> Old:
    old._record = vars(old).pop("fit")._record
    del old.given
    return old


def _comparison(old: Old) -> Comparison:
    table = old.table
    if len(table) == 4:  # it had no p-values, and its intervals were Wald's
        table = np.concatenate([table, [2 * ndtr(-abs(table[0] / table[1]))]])
    return Comparison(old.names, old.methods, old.level, old.status, table)


def _surface(old: Old) -> Surface:
    problems = _problems(old._objective.data)
    coordinates = _coordinates(old._objective.coordinates, problems)
    return Surface(problems, coordinates, old._objective.prior, old.mode)


def _formula(old: Old) -> Formula:
    scope, columns = Scope(old._scope._borrowed, old._scope._modules), list(old.variables)
    data = old._rows and pd.DataFrame(*old._rows)
    factors: dict[str, Factor] = {}

    def factor(expression: Expression, states: Old = (), levels: Old = None) -> str:
        state = _transform_state(expression, dict(states))
        row_wise = data is None or Evaluator(data, scope, {}).learn(expression, state).row_wise
        factors[expression.code] = Factor(expression, state, levels and tuple(levels), row_wise)
        return expression.code

    def design(spec: Old) -> Design:
        def code(stored: Old) -> str:
            if stored._eval_method.given == ("lookup",):
                expression = Expression.of_column(stored.expr, Use.TERM)
            else:
                expression = scope.expression(masked(stored.expr), columns, Use.TERM)
            levels = spec.encoder_state.get(stored.expr, (None, {}))[1].get("categories")
            return factor(expression, spec.transform_state, levels)

        names: list[str] = []
        terms = []
        for term, parts, own in (entry.given for entry in spec.structure):
            codes = {f.expr: code(f) for f in term.factors if f._eval_method.given != ("literal",)}
            blocks = tuple(
                Block(
                    part.scale,
                    tuple((codes[f.factor.factor.expr], f.reduced) for f in part.factors),
                )
                for part in parts
            )
            name = ":".join(f.expr for f in term.factors) if codes else "Intercept"
            terms.append(Term(name, tuple(codes.values()), blocks, len(names), len(names + own)))
            names += own
        return Design(tuple(terms), names, spec.output == "sparse")

    sources = {
        option: factor(
            Expression.of_column(source, Use.NUMBER)
            if source in columns
            else scope.expression(masked(source), columns)
        )
        for option, source in old.sources.items()
    }
    mean, scale = design(old.mean.spec), old.scale and design(old.scale.spec)
    variables = {
        name: Variable(Use(*old._uses[name].given), *variable.given)
        for name, variable in old.variables.items()
    }
    return Formula(old.response, scope, variables, factors, mean, scale, sources, (), data)


def _transform_state(expression: Expression, states: dict[str, Old]) -> dict[str, Old]:
    """0.1.0 keyed a transform's state by its call, with an underscore for each sign in a name."""

    def key(call: str) -> str:
        return re.sub(r"[\W_]", "_", re.sub(r"_plain\((\w+)\)", r"\1", call))

    found = {}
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
    def find_class(self, module: str, name: str) -> Old:
        if moved := _MOVED.get(f"{module}.{name}"):
            return moved
        return _Bag if _GONE.match(module) else super().find_class(module, name)
