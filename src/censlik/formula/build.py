"""The steps from clean rows to a fit's arguments, which tables in memory and on Dask share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .._arrays import Indices
from ..data import RandomTerm
from ..errors import DataError, RowLabels
from ..wording import option, quoted
from .columns import in_formula
from .design import Design, Evaluator
from .expression import Use
from .missing import Gap, refuse_gaps
from .model import Formula, random_term
from .sample import (
    PREDICTION_OPTIONS,
    WINDOW_ENDS,
    Request,
    Sample,
    response,
)

Arguments = dict[str, object]


def require_dropping(request: Request, gaps: Mapping[str, Gap], labels: RowLabels) -> None:
    if request.missing == "raise":
        advice = f" Fill them in, or leave those rows out with {option('missing', 'drop')}."
        for name, gap in gaps.items():
            if gap.texts and Use.TERM in request.uses.get(name, Use.VALUE):
                advice += f" If that is a level of {quoted(name)}, write C({in_formula(name)})."
        refuse_gaps(gaps, labels, advice=advice)


def learn(request: Request, sample: Sample, values: Evaluator) -> Formula:
    """Fix the designs from the rows of `sample`."""
    single = bool(request.response.text) and "by" not in sample.options  # a batch must be dense
    with sample.labels.locating():
        for expression in request.expressions:
            values.learn(expression)
        mean = Design.learn(request.mean, values, may_be_sparse=single)
        scale = None if request.scale is None else Design.learn(request.scale, values)
        random = tuple((g, Design.learn(s, values) if s else None) for g, s in request.random)
    if not mean.names:
        raise DataError(
            "The formula leaves the mean no coefficient. Keep the intercept, or a term."
        )
    sources = {k: e for k, e in request.sources.items() if k in PREDICTION_OPTIONS}
    kept = [*request.factors, *sources.values()]
    variables = {name: sample.variables[name] for expression in kept for name in expression.uses}
    for name, variable in variables.items():
        if variable.kind == "factor":
            levels = tuple(sample.frame[name].array.categories.tolist())
            variables[name] = variable._replace(levels=levels)
    return Formula(
        response=request.response.text or None,
        scope=request.scope,
        variables=variables,
        factors={expression.code: values.factors[expression.code] for expression in kept},
        mean=mean,
        scale=scale,
        sources={name: expression.code for name, expression in sources.items()},
        random=random,
    )


def row_arguments(
    request: Request, sample: Sample, formula: Formula, values: Evaluator
) -> Arguments:
    """Those of a fit's arguments that have a value for each row."""
    arguments: Arguments = dict(sample.options)
    with sample.labels.locating():
        if request.response.text:
            arguments["y"] = response(request, sample, values)
        arguments["X"] = formula.mean.matrix(values)
        if formula.scale:
            arguments["scale"] = formula.scale.matrix(values)
        for name, expression in request.sources.items():
            values.learn(expression)
            arguments[name] = values.numbers(expression.code)
        if formula.random:
            arguments["random"] = random_terms(sample, formula, values)
    return arguments


def random_terms(sample: Sample, formula: Formula, values: Evaluator) -> tuple[RandomTerm, ...]:
    return tuple(
        random_term(grouping, own.codes, own.categories, slopes, values)
        for own, (grouping, slopes) in zip(sample.random, formula.random, strict=True)
    )


def all_arguments(
    request: Request, formula: Formula, rows: Arguments, labels: RowLabels, notes: tuple[str, ...]
) -> Arguments:
    arguments = {**request.options, **rows, "labels": labels, "mean_names": formula.mean.names}
    if WINDOW_ENDS[0] in arguments:
        arguments["truncation"] = tuple(arguments.pop(end) for end in WINDOW_ENDS)
    if formula.scale:
        arguments["scale_names"] = formula.scale.names
    return {**arguments, "notes": notes}


def groups_alike(sample: Sample, values: Evaluator) -> list[Indices]:
    """The rows of each set of groups in `by` that have the same levels, unless all have.

    A transform that learns from the rows, such as center(), puts each group in a set of its own.
    """
    if "by" not in sample.options:
        return []
    by = pd.Categorical(sample.options["by"])
    groups, count = by.codes.astype(np.int64), len(by.categories)
    if any(factor.state or not factor.row_wise for factor in values.factors.values()):
        sets = np.arange(count)
    else:
        sets = np.zeros(count, np.int64)
        for factor in values.codings():
            width = len(factor.categories)
            if len(pairs := pd.unique(groups * width + factor.codes)) < count * width:
                group, level = np.divmod(np.sort(pairs), width)
                own = np.split(level, np.searchsorted(group, np.arange(1, count)))
                patterns = [(k, levels.tobytes()) for k, levels in zip(sets, own, strict=True)]
                sets = pd.factorize(pd.Index(patterns, tupleize_cols=False))[0]
    if not sets.any():
        return []
    order = np.argsort(row_sets := sets[groups], kind="stable")
    return np.split(order, np.cumsum(np.bincount(row_sets))[:-1])
