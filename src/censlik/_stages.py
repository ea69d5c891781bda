"""The way through a fit: from a call to its data, their optimum, and the result."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from ._arguments import as_response, hidden_rows, in_range
from ._arrays import Indices, is_lazy
from ._call import Arguments, Call
from ._censoring_codes import check_codes
from ._progress import Progress
from ._reading import ALL_MISSING, read_data
from .data import ModelData
from .errors import DataError
from .fitting.batch import Batch, LocalBatch
from .fitting.objective import LogPrior
from .fitting.optimum import Optimum
from .fitting.problems import LocalProblems, Problems
from .fitting.solver import solve
from .results.fit import Fit
from .results.many import ManyFits
from .results.record import Record

if TYPE_CHECKING:
    import pandas as pd


def fit_one(call: Call) -> Fit:
    ((arguments, formula),) = call.models
    problems, data = _problem(call, arguments)
    names = data.coefficient_names(problems.ones)
    if not in_range(problems.summary):
        problems.map(lambda part: part.model.check_designs(names))
    prior = _log_prior(call.prior, data, names, problems.ones)

    optimum = _solve(problems, bool(data.random), prior, call.robust, call.progress)
    record = Record(data, names, formula, prior, optimum, problems)
    if not optimum.ok[0]:
        raise record.error(0)
    return Fit(record)


def fit_batch(call: Call) -> ManyFits:
    batches = [_batch(call, arguments) for arguments, _ in call.models]
    keys, positions = _merged_keys(batches)
    names = [batch.template.coefficient_names(batch.ones) for batch in batches]
    anywhere = {name for own in names for name in own}
    with Progress(len(keys), "fits", call.progress) as bar:
        records = []
        for batch, own, model in zip(batches, names, call.models, strict=True):
            data, given = batch.template, _prior_without(call.prior, anywhere.difference(own))
            prior = _log_prior(given, data, own, batch.ones)
            optimum = _solve_batch(batch, prior, call.robust, bar)
            records.append(Record(data, own, model.formula, prior, optimum, batch))
    return ManyFits(records, positions, keys)


def _problem(call: Call, arguments: Arguments) -> tuple[Problems, ModelData]:
    """The rows of one fit, and a ModelData that has their shape and names."""
    if _distributed(arguments):
        from .distributed.fits import DaskProblem

        problem = DaskProblem(call.family, arguments)
        return problem, problem.template
    data = _read(call, arguments)
    if (responses := data.responses) is not None:
        raise DataError(f"The data have shape {responses, len(data)}. Only fit_many takes a batch.")
    data = data.prepared(call.threads).retained(call.threads)
    return LocalProblems(data, threads=call.threads), data


def _batch(call: Call, arguments: Arguments) -> Batch:
    if _distributed(arguments):
        from .distributed.fits import DaskBatch

        return DaskBatch(call.family, arguments)
    return LocalBatch(_read(call, arguments), call.threads)


def _distributed(arguments: Arguments) -> bool:
    return "dask" in sys.modules and any(map(is_lazy, arguments.values()))


def _read(call: Call, arguments: Arguments) -> ModelData:
    data = read_data(call.family, arguments)
    if not len(data):
        raise DataError(ALL_MISSING)
    kept = None if "labels" in arguments else data.labels.positions  # a formula judges its own
    if kept is not None and data.truncation is None and data.responses is None:
        from .formula.missing import refuse_biased_drop

        hidden = hidden_rows(as_response(arguments["y"]))
        refuse_biased_drop(hidden, np.bincount(kept, minlength=len(hidden)) == 0)
    scale = data.scale
    if scale is not None and scale.shape[1] == 1 and scale.min() == scale.max() == 1:
        data = data.changed(scale=None)
    check_codes(data.matrix)
    return data


def _solve(
    problems: Problems, mixed: bool, prior: LogPrior | None, robust: bool, progress: bool | None
) -> Optimum:
    if not mixed:
        return solve(problems, prior, robust)
    if not isinstance(problems, LocalProblems):
        raise ValueError(
            "One fit with random effects needs its rows in memory, not on Dask. Call compute() "
            "on the data, or fit each group with fit_many."
        )
    from .mixed.solve import solve_mixed

    with Progress(None, "passes", progress) as bar:
        return solve_mixed(problems.model, problems.spans, problems.threads, bar.update)


def _solve_batch(batch: Batch, prior: LogPrior | None, robust: bool, bar: Progress) -> Optimum:
    mixed = bool(batch.template.random)
    chunks = batch.map_chunks(
        lambda problems, _: _solve(problems, mixed, prior, robust, False), bar.update
    )
    return Optimum.joined(chunks)


def _merged_keys(batches: list[Batch]) -> tuple[pd.Index | Indices, list[Indices]]:
    """The keys of all the batches in order, and where each batch's stand among them."""
    if len(batches) == 1:
        return batches[0].keys, [np.arange(len(batches[0].keys))]
    first, *others = (cast("pd.Index", batch.keys) for batch in batches)
    keys, known = first.append(others), cast("pd.Index", batches[0].template.keys)
    order = known.get_indexer(keys).argsort()
    ends = np.cumsum([len(batch.keys) for batch in batches])
    return keys[order], np.split(order.argsort(), ends[:-1])


def _prior_without(prior: object, absent: set[str]) -> object:
    """A group may lack a level for which the others have a prior."""
    if not isinstance(prior, Mapping):
        return prior
    return {name: law for name, law in prior.items() if name not in absent}


def _log_prior(
    prior: object, data: ModelData, names: list[str], ones: list[bool]
) -> LogPrior | None:
    if prior is None:
        return None
    from .priors import resolve

    return resolve(prior, names, data.shape[0], data.family, ones)
