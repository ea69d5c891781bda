"""The arguments of `fit` or `fit_many`, checked, and with any formula turned into arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ._arrays import Floats, is_lazy
from ._threads import checked_threads
from ._wide import matched_sheet, of_samples, split_batched
from .data import RandomTerm
from .errors import RowLabels
from .families import Family, find_family

if TYPE_CHECKING:
    from .formula.model import Formula

Arguments = dict[str, object]

_OF_SAMPLING = ("sampling_weights", "cluster", "strata")
_FORMULA_ONLY = ("markers", "marker_column", "rounded_to")
_NOT_OF_ROWS = ("family", "link", "cov", "prior", "threads", "progress", "graph", "unmatched")
_CHOICES = {
    "missing": ("raise", "drop"),
    "cov": ("observed", "robust", None),
    "unmatched": ("raise", "island"),
}


class Model(NamedTuple):
    arguments: Arguments  # for `read_data`
    formula: Formula | None


class Call(NamedTuple):
    family: Family
    models: list[Model]  # several if groups of rows need designs of their own
    prior: object
    robust: bool
    threads: int | None
    progress: bool | None

    @classmethod
    def read(cls, given: Mapping[str, object]) -> Call:
        family = find_family(cast(str, given["family"]), cast(str | None, given["link"]))
        for name, choices in _CHOICES.items():
            if not isinstance(value := given[name], str | None) or value not in choices:
                raise ValueError(f'{name} must be "{choices[0]}" or "{choices[1]}", not {value!r}.')
        robust = [name for name in _OF_SAMPLING if given[name] is not None]
        if robust and given["cov"] == "observed":
            raise ValueError(f'{robust[0]} needs a robust covariance: remove cov="observed".')
        robust += ['cov="robust"'] * (given["cov"] == "robust")
        threads = checked_threads(cast(int | None, given["threads"]))
        models = _models(family, given)
        if models[0].arguments.get("random") or given["groups"] is not None:
            for name in (*robust, *["prior"] * (given["prior"] is not None)):
                raise ValueError(
                    f"{name} is not available with random effects. Remove one of them."
                )
        _put_on_graph(models, given["graph"], cast(str, given["unmatched"]))
        progress = cast(bool | None, given["progress"])
        return cls(family, models, given["prior"], bool(robust), threads, progress)


def _models(family: Family, given: Mapping[str, object]) -> list[Model]:
    options = {k: v for k, v in given.items() if v is not None and k not in _NOT_OF_ROWS}
    y, X, table = options.pop("y", None), options.pop("X", None), options.pop("data", None)
    if "groups" in options and (isinstance(y, str) or isinstance(X, str)):
        raise ValueError("groups is for arrays. In a formula, add the term (1 | column).")
    threads = {"threads": given["threads"]}
    if isinstance(y, str):
        if X is not None and table is not None:
            raise TypeError("The table is given twice: as the second argument and as data=.")
        if not y.partition("~")[0].strip():
            raise ValueError("The formula needs a response on its left, as in 'y ~ x'.")
        return _built(family, y, X if table is None else table, options | threads)
    if isinstance(X, str):
        return _on_sheet(family, y, X, table, options | threads)
    if table is not None:
        raise TypeError("data needs a formula. Give one, or give a design as the second argument.")
    if isinstance(options.get("scale"), str):
        raise ValueError("scale can be a formula only if the model is one. Give a design.")
    if options.pop("totals") not in ("raise", "keep"):
        raise TypeError("totals needs a formula and its table: arrays are fitted as they are.")
    for name in _FORMULA_ONLY:
        if name in options:
            raise TypeError(f"{name} needs a formula. For arrays, use Censored.parse.")
    return [Model({"y": np.nan if y is None else y, "X": X, **options}, None)]


def _built(family: Family, text: str, table: object, options: Arguments) -> list[Model]:
    from .formula.parse import Request

    if is_lazy(table):
        from .distributed.frames import read_request
    else:
        from .formula.read import read_request

    request = Request(text, table, family, **options)  # type: ignore[arg-type]
    return [Model(*built) for built in read_request(request, table)]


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
    n = cast(Floats, arguments["X"]).shape[0] if labels.given is None else len(labels.given)
    return [Model(arguments | of_samples(own, n, labels.positions), formula)]


def _put_on_graph(models: list[Model], graph: object, unmatched: str) -> None:
    """Match each spatial term's areas to the graph."""
    designs = [list(cast(Sequence[RandomTerm], model[0].get("random", ()))) for model in models]
    spatial = [i for i, term in enumerate(designs[0]) if term.kind == "spatial"] if models else []
    for i in spatial:
        from .areas.graph import on_graph

        matched = on_graph([terms[i] for terms in designs], graph, unmatched)
        for (arguments, _), terms, term in zip(models, designs, matched, strict=True):
            terms[i] = term
            arguments["random"] = tuple(terms)
    if not spatial and (graph is not None or unmatched != "raise"):
        raise ValueError("graph and unmatched need a spatial(area) term in the formula.")
