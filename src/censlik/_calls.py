"""From a call's arguments to a result, by way of data, objective and optimum."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from ._arguments import in_range
from ._arrays import Indices, is_lazy
from ._censoring_codes import check_codes
from ._progress import Progress
from ._threads import checked_threads
from ._wide import matched_sheet, of_samples, split_batched
from .data import ALL_MISSING, ModelData, RandomTerm
from .errors import DataError, RowLabels
from .families import Family, find_family
from .fitting.batch import Batch, LocalBatch
from .fitting.objective import LogPrior
from .fitting.optimum import Optimum
from .fitting.passes import LocalProblems, Problems
from .fitting.solver import solve
from .fitting.status import Status, fit_error
from .results.fit import Fit
from .results.many import ManyFits
from .results.part import Part
from .results.record import Record

if TYPE_CHECKING:
    import pandas as pd

    from .formula.model import Formula

Arguments = dict[str, object]
Model: TypeAlias = "tuple[Arguments, Formula | None]"

_OF_SAMPLING = ("sampling_weights", "cluster", "strata")
_FORMULA_ONLY = ("markers", "marker_column", "rounded_to", "totals")
_NOT_OF_ROWS = ("family", "link", "cov", "prior", "threads", "progress", "graph", "unmatched")


def fit_one(given: Arguments) -> Fit:
    family, robust, threads = _settings(given)
    ((arguments, formula),) = _on_graph(_as_arrays(family, given), given)
    problems: Problems
    if _distributed(arguments):
        from .distributed.fits import DaskProblem

        problems = lazy = DaskProblem(family, arguments)
        data = lazy.template
    else:
        data = _read(family, arguments)
        if (responses := data.responses) is not None:
            shape = responses, len(data)
            raise DataError(f"The data have shape {shape}. Only fit_many takes a batch.")
        data = data.prepared(threads).retained(threads)
        problems = LocalProblems(data, threads=threads)
    names = data.coefficient_names(problems.ones)
    if not in_range(problems.summary):
        problems.map(lambda part: part.model.check_designs(names))
    prior = _log_prior(given["prior"], data, names, problems.ones)
    with Progress(None, "passes", cast(bool | None, given["progress"])) as bar:
        optimum = _solver(data, given, prior, robust, bar.update)(problems)
    if not optimum.ok[0]:
        at_fault = list(compress([*names, *_component_names(data)], optimum.at_fault[0]))
        raise fit_error(Status(optimum.status[0]), at_fault, family, data.scale is not None)
    record = Record.of(
        problems,
        optimum,
        names=names,
        labelled=data.mean_names is not None,
        prior=prior,
        notes=list(data.notes),
        formula=formula,
        mixed=getattr(optimum, "effects", [None])[0],
    )
    return Fit(record)


def fit_batch(given: Arguments) -> ManyFits:
    family, robust, threads = _settings(given)
    designs = _on_graph(_as_arrays(family, given), given)
    progress = cast(bool | None, given["progress"])
    parts, batches = [], []
    for arguments, formula in designs:
        batch: Batch
        if _distributed(arguments):
            from .distributed.fits import DaskBatch

            batch = DaskBatch(family, arguments)
        else:
            batch = LocalBatch(_read(family, arguments), threads)
        data = batch.template
        names = data.coefficient_names(batch.ones)
        prior = _log_prior(given["prior"], data, names, batch.ones)
        solver = _solver(data, given, prior, robust)
        chunks = batch.map_chunks(
            lambda problems, _, solver=solver: solver(problems), len(designs) == 1 and progress
        )
        part = Part(
            family=family,
            names=names,
            labelled=data.mean_names is not None,
            formula=formula,
            prior=prior,
            optimum=Optimum.joined(chunks),
            positions=np.arange(len(batch.keys)),
            batch=batch,
        )
        parts.append(part)
        batches.append(batch)
    notes = list(dict.fromkeys(note for batch in batches for note in batch.template.notes))
    return ManyFits(parts, _merged_keys(parts, batches), notes)


def _merged_keys(parts: list[Part], batches: list[Batch]) -> pd.Index | Indices:
    """The keys of several designs' groups in order. Each part is told where its own stand."""
    if len(parts) == 1:
        return batches[0].keys
    first, *others = (cast("pd.Index", batch.keys) for batch in batches)
    keys, order = first.append(others).sort_values(return_indexer=True)
    places = np.split(order.argsort(), np.cumsum([*map(len, parts)]))
    for part, positions in zip(parts, places, strict=False):
        part.positions = positions
    return keys


def _settings(given: Arguments) -> tuple[Family, bool, int | None]:
    """The family, whether the covariance is robust, and the threads."""
    family = find_family(cast(str, given["family"]), cast(str | None, given["link"]))
    for name, choices in (
        ("missing", ("raise", "drop")),
        ("cov", ("observed", "robust", None)),
        ("unmatched", ("raise", "island")),
    ):
        if given[name] not in choices:
            raise ValueError(
                f'{name} must be "{choices[0]}" or "{choices[1]}", not {given[name]!r}.'
            )
    designed = [name for name in _OF_SAMPLING if given[name] is not None]
    if designed and given["cov"] == "observed":
        raise ValueError(f'{designed[0]} needs a robust covariance: remove cov="observed".')
    robust = bool(designed) or given["cov"] == "robust"
    return family, robust, checked_threads(cast(int | None, given["threads"]))


def _solver(
    data: ModelData,
    given: Arguments,
    prior: LogPrior | None,
    robust: bool,
    tick: Callable[[], None] = lambda: None,
) -> Callable[[Problems], Optimum]:
    if not data.random:
        return lambda problems: solve(problems, prior, robust)
    from .mixed.solve import solve_mixed

    for name in (*_OF_SAMPLING, "prior", *("cov",) * robust):
        if given[name] is not None:
            raise ValueError(f"{name} is not available with random effects. Remove one of the two.")

    def mixed(problems: Problems) -> Optimum:
        if not isinstance(problems, LocalProblems):
            raise ValueError(
                "One fit with random effects needs its rows in memory, not on Dask. Call "
                "compute() on the data, or fit each group with fit_many."
            )
        spans = problems.parts[0].spans if len(problems.counts) > 1 else None
        return solve_mixed(problems.model, spans, problems.threads, tick)

    return mixed


def _component_names(data: ModelData) -> Sequence[str]:
    if not data.random:
        return ()
    from .mixed.components import component_names

    return component_names(data.random)


def _as_arrays(family: Family, given: Arguments) -> list[Model]:
    """The arguments with any formula turned into arrays: one set for each distinct design."""
    options = {k: v for k, v in given.items() if v is not None and k not in _NOT_OF_ROWS}
    y, X, table = options.pop("y", None), options.pop("X", None), options.pop("data", None)
    if isinstance(y, str):
        if X is not None and table is not None:
            raise TypeError("The table is given twice: as the second argument and as data=.")
        return _built(family, y, X if table is None else table, options)
    if isinstance(X, str):
        return _on_sheet(family, y, X, table, options)
    if table is not None:
        raise TypeError("data needs a formula. Give one, or give a design as the second argument.")
    if isinstance(options.get("scale"), str):
        raise ValueError("scale can be a formula only if the model is one. Give a design.")
    if options.get("totals") == "raise":
        del options["totals"]
    for name in _FORMULA_ONLY:
        if name in options:
            raise TypeError(f"{name} needs a formula. For arrays, use Censored.parse.")
    return [({"y": np.nan if y is None else y, "X": X, **options}, None)]


def _built(family: Family, text: str, table: object, options: Arguments) -> list[Model]:
    from .formula.build import build, build_by_levels

    if "by" in options:
        return build_by_levels(text, table, family, options)
    return [build(text, table, family, options)]


def _on_sheet(
    family: Family, y: object, text: str, table: object, options: Arguments
) -> list[Model]:
    """A response of its own, with a formula such as "~ condition" on a sheet of samples."""
    if text.partition("~")[0].strip() and "~" in text:
        raise ValueError("The response is given twice. Leave the formula's left side out: '~ x'.")
    if options.get("by") is not None:
        raise ValueError("by needs the response in the table, and on the formula's left side.")
    sheet = matched_sheet(y, table)
    options, own = split_batched(y, options, reordered=sheet is not table)
    ((arguments, formula),) = _built(family, text if "~" in text else f"~ {text}", sheet, options)
    labels = cast(RowLabels, arguments["labels"])
    n = np.shape(arguments["X"])[0] if labels.given is None else len(labels.given)  # type: ignore[arg-type]
    return [(arguments | of_samples(own, n, labels.positions), formula)]


def _on_graph(models: list[Model], given: Arguments) -> list[Model]:
    """With each spatial term's areas matched to the graph."""
    graph, used = given["graph"], False
    for arguments, _ in models:
        terms = list(cast(Sequence[RandomTerm], arguments.get("random", ())))
        for i in (i for i, term in enumerate(terms) if term.kind == "spatial"):
            from .areas.graph import on_graph

            terms[i], used = on_graph(terms[i], graph, cast(str, given["unmatched"])), True
            arguments["random"] = tuple(terms)
    if not used and (graph is not None or given["unmatched"] != "raise"):
        raise ValueError("graph and unmatched need a spatial(area) term in the formula.")
    return models


def _distributed(arguments: Arguments) -> bool:
    if "dask" not in sys.modules:
        return False
    return any(
        is_lazy(array)
        for value in arguments.values()
        for array in (value if isinstance(value, tuple) and len(value) == 2 else (value,))
    )


def _read(family: Family, arguments: Arguments) -> ModelData:
    data = ModelData.read(family, arguments)
    if not len(data):
        raise DataError(ALL_MISSING)
    if (
        (scale := data.scale) is not None
        and scale.shape[1] == 1
        and scale.min() == scale.max() == 1
    ):
        data = replace(data, scale=None)
    check_codes(data.matrix)
    return data


def _log_prior(
    prior: object, data: ModelData, names: list[str], ones: list[bool]
) -> LogPrior | None:
    if prior is None:
        return None
    from .priors import resolve

    return resolve(prior, names, data.shape[0], data.family, ones)
