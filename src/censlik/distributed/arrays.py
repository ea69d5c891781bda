"""Cutting a call's Dask arrays into partitions of checked rows, which stay on the workers.

Partitions are persisted with their lineage, so the scheduler rebuilds those of a lost worker.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias, TypeVar, cast

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from .._arguments import as_response, column_names, hidden_rows
from .._arrays import Flags, is_lazy, is_masked
from .._censoring_codes import check_ranges, code_ranges
from .._labels import check_alignment, label_codes
from .._reading import read_data
from .._rows import SIZE_KEYWORDS, ends_of
from ..data import ModelData, RandomTerm
from ..errors import DataError, RowLabels
from ..families import Family
from ..formula.missing import refuse_biased_drop
from ..response import Censored

T = TypeVar("T")
Array: TypeAlias = "np.ndarray | da.Array"

_LABELS = ("cluster", "strata", "by", "groups")
_PER_ROW = (*SIZE_KEYWORDS, "offset", "freq_weights", "sampling_weights", "X", "scale", *_LABELS)
# Dask's tasks that give rows in the order in which they happen to arrive.
_SHUFFLES = ("diskshuffle", "p2pshuffle", "hashjoinp2p")


def on_each(parts: Sequence[object], function: Callable[..., T], *arguments: object) -> list[T]:
    return list(dask.compute(*(dask.delayed(function)(part, *arguments) for part in parts)))


def opaque(value: object) -> Delayed:
    """Dask would otherwise take a dataclass apart in search of tasks."""
    return dask.delayed(value, traverse=False)


def by_rows(family: Family, arguments: Mapping[str, object]) -> tuple[list[Delayed], int]:
    """Each partition's ModelData, and how many rows there were before any was dropped."""
    arrays = _sized_arrays(arguments)
    starts, blocks = _blocks(arrays, [name for name, values in arrays.items() if values.ndim])
    settings = _settings(arguments)
    known = cast(dict[str, pd.CategoricalDtype], arguments.get("label_types", {}))
    labels = {
        name: known.get(name) or _label_type(name, arguments[name], blocks)
        for name in _LABELS
        if name in arrays
    }
    # A formula has its own record of the rows that it dropped.
    given = arguments.get("labels")
    whole = given if isinstance(given, RowLabels) else RowLabels()
    places = (whole.take(slice(*ends), starts[-1]) for ends in pairwise(starts))
    parts = _persisted(family, blocks, [settings | {"labels": at} for at in places], labels)
    if settings["missing"] == "drop" and given is None and arguments.get("truncation") is None:
        masks = dask.compute(*map(dask.delayed(_hidden_and_dropped), blocks, parts, starts))
        refuse_biased_drop(*np.concatenate(masks, axis=1))
    return parts, starts[-1]


def _hidden_and_dropped(arrays: dict[str, np.ndarray], kept: ModelData, start: int) -> Flags:
    hidden = hidden_rows(as_response(_response(arrays)))
    return np.stack(
        [hidden, ~np.isin(start + np.arange(len(hidden)), np.asarray(kept.labels.positions))]
    )


def _response(arrays: dict[str, np.ndarray]) -> object:
    return arrays["y"] if "y" in arrays else Censored(arrays["lower"], arrays["upper"])


def by_responses(family: Family, arguments: Mapping[str, object]) -> list[Delayed]:
    """The ModelData of each partition of a batch of responses, whose designs are in memory."""
    arrays = _sized_arrays(arguments)
    unbatched = {name: 2 for name in arrays if name.startswith(("y", "X", "scale", "design"))}
    split = [name for name, values in arrays.items() if values.ndim > unbatched.get(name, 1)]
    if not any(is_lazy(arrays[name]) for name in split):
        raise DataError(
            "fit_many on Dask arrays needs by=groups, or a Dask (fits, n, 3) stack of matrices."
        )
    arrays |= dask.compute({name: arrays[name].copy() for name in arrays if name not in split})[0]
    starts, blocks = _blocks(arrays, split)
    given, settings = arguments.get("labels"), _settings(arguments)
    whole = given if isinstance(given, RowLabels) else RowLabels()
    places = (whole._replace(first_response=start) for start in starts[:-1])
    return _persisted(family, blocks, [settings | {"labels": at} for at in places], {})


def _random(arguments: Mapping[str, object]) -> tuple[RandomTerm, ...]:
    return cast(tuple[RandomTerm, ...], arguments.get("random") or ())


def _settings(arguments: Mapping[str, object]) -> dict[str, object]:
    """What is not cut by rows."""
    terms = (replace(term, codes=np.zeros(0, np.int64), design=None) for term in _random(arguments))
    return {
        "missing": arguments.get("missing"),
        "notes": arguments.get("notes"),
        "mean_names": arguments.get("mean_names") or column_names(arguments.get("X")),
        "scale_names": arguments.get("scale_names") or column_names(arguments.get("scale")),
        "random": tuple(terms),
    }


def _persisted(
    family: Family,
    blocks: list[dict[str, object]],
    settings: list[dict[str, object]],
    labels: dict[str, pd.CategoricalDtype],
) -> list[Delayed]:
    read, shared = dask.delayed(_read), opaque(labels)
    parts = dask.persist(
        *(
            read(family, block, opaque(own), shared)
            for block, own in zip(blocks, settings, strict=True)
        )
    )
    check_ranges(np.min(on_each(parts, lambda data: code_ranges(data.matrix)), axis=0))
    return list(parts)


def _read(
    family: Family,
    arrays: dict[str, np.ndarray],
    settings: dict[str, object],
    labels: dict[str, pd.CategoricalDtype],
) -> ModelData:
    arguments: dict[str, object] = {**arrays, **settings}
    with cast(RowLabels, settings["labels"]).locating():
        arguments["y"] = _response(arrays)
    arguments["truncation"] = arrays.get("least"), arrays.get("most")
    arguments["random"] = tuple(
        replace(term, codes=arrays[f"codes {i}"], design=arrays.get(f"design {i}"))
        for i, term in enumerate(_random(settings))
    )
    for name, dtype in labels.items():  # so that a code means the same in every partition
        own, codes = label_codes(arrays[name], name, len(arrays[name]), gaps=True)
        codes = np.append(dtype.categories.get_indexer(own), -1)[codes]
        arguments[name] = pd.Categorical.from_codes(codes, dtype=dtype)
    return read_data(family, arguments)


def _label_type(name: str, given: object, blocks: list[dict[str, object]]) -> pd.CategoricalDtype:
    """All the labels, in the order that they would have in memory."""

    def distinct(labels: np.ndarray) -> pd.Index:
        return label_codes(labels, name, len(labels), gaps=True)[0]

    first, *others = on_each([block[name] for block in blocks], distinct)
    keys = first.append(others).unique().sort_values()
    if isinstance(dtype := getattr(given, "dtype", None), pd.CategoricalDtype):
        # Categories that Dask does not know yet match nothing, and leave the order as it is.
        keys = keys[dtype.categories.get_indexer(keys).argsort(kind="stable")]
    return pd.CategoricalDtype(keys)


def _sized_arrays(arguments: Mapping[str, object]) -> dict[str, Array]:
    """Every array of a call under its own name, as a NumPy, sparse or sized Dask array."""
    named, y = {name: arguments.get(name) for name in _PER_ROW}, arguments["y"]
    if arguments.get("truncation") is not None:
        named["least"], named["most"] = ends_of(arguments["truncation"])
    check_alignment(named | {"y": y})
    for i, term in enumerate(_random(arguments)):
        named[f"codes {i}"], named[f"design {i}"] = term.codes, term.design
    if isinstance(y, Censored):
        y = y.lower, y.upper
    named |= dict(zip(("lower", "upper"), y, strict=True)) if isinstance(y, tuple) else {"y": y}
    arrays = {name: _as_array(values) for name, values in named.items() if values is not None}
    lazy = {name: values for name, values in arrays.items() if isinstance(values, da.Array)}
    _check_one_shuffle(lazy)
    # All at once, since a graph that ran twice might give its rows in two orders.
    for name, values in zip(lazy, dask.persist(*lazy.values()), strict=True):
        arrays[name] = values.compute_chunk_sizes() if np.isnan(values.shape).any() else values
    return arrays


def _as_array(values: object) -> Array:
    if hasattr(values, "tocsr"):
        return values.tocsr()
    if not is_lazy(values):
        return np.asanyarray(values) if is_masked(values) else np.asarray(values)
    if isinstance(values, da.Array):
        return values
    # Optimised one by one, the columns of a frame would each get a shuffle of their own.
    parts, width = values.to_delayed(optimize_graph=False), values.shape[1:]  # type: ignore[attr-defined]
    convert = dask.delayed(np.asarray)
    return da.concatenate(
        [da.from_delayed(convert(part), (np.nan, *width), object) for part in parts]
    )


def _check_one_shuffle(arrays: Mapping[str, da.Array]) -> None:
    """Arrays that were taken from a frame one at a time may each repeat its shuffle."""
    seen: dict[frozenset[str], str] = {}
    for name, values in arrays.items():
        tasks = {str(key[0] if isinstance(key, tuple) else key) for key in values.__dask_graph__()}
        shuffles = frozenset(t for t in tasks if t.startswith(_SHUFFLES))
        if shuffles and seen.setdefault(shuffles, name) == name and len(seen) > 1:
            raise DataError(
                f"{next(iter(seen.values()))} and {name} come from separate runs of a shuffle, as "
                "after a merge, so their rows may be in different orders. Pass the frame's columns "
                "themselves, or persist() the frame before you take arrays from it."
            )


def _blocks(
    arrays: dict[str, Array], split: list[str]
) -> tuple[list[int], list[dict[str, object]]]:
    """Cut the arrays in `split` alike along their first axis: the cuts, and each block's arrays."""
    lazy = {name: values for name in split if isinstance(values := arrays[name], da.Array)}
    leader = "X" if "X" in lazy else next(iter(lazy))
    lengths = [length for length in lazy[leader].chunks[0] if length]
    if not lengths:
        raise DataError("y has no rows, so there is nothing to fit.")
    starts = np.cumsum([0, *lengths]).tolist()
    blocks: list[dict[str, object]] = [dict(arrays) for _ in lengths]
    for name in split:
        values = arrays[name]
        if values.shape[0] != starts[-1]:
            raise DataError(f"{name} has {values.shape[0]} rows, but {leader} has {starts[-1]}.")
        if isinstance(values, da.Array):
            whole_rows = (tuple(lengths), *(-1,) * (values.ndim - 1))
            pieces = values.rechunk(whole_rows).to_delayed().ravel()
        else:  # copies, since the caller may change the array after the fit
            pieces = [values[start:stop].copy() for start, stop in pairwise(starts)]
        for block, piece in zip(blocks, pieces, strict=True):
            block[name] = piece
    return starts, blocks
