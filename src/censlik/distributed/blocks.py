"""Cutting arrays and frames, on Dask or in memory, into blocks of the same rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import combinations, pairwise
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from numpy.typing import ArrayLike

from .._arrays import is_lazy
from .._labels import row_index
from ..errors import DataError
from ..response import Censored

T = TypeVar("T")
Arrays = dict[str, Any]  # of NumPy, SciPy, pandas or Dask, which share no type

# Dask's tasks that give rows in the order in which they happen to arrive.
_SHUFFLES = ("diskshuffle", "p2pshuffle", "hashjoinp2p")


def on_each(parts: Sequence[object], function: Callable[..., T], *arguments: object) -> list[T]:
    return list(dask.compute(*(dask.delayed(function)(part, *arguments) for part in parts)))


def opaque(value: object) -> Delayed:
    """Dask would otherwise take a dataclass apart in search of tasks."""
    return dask.delayed(value, traverse=False)


def rank(values: ArrayLike) -> int:
    """As `numpy.ndim`, but it computes nothing."""
    return len(values.shape) if hasattr(values, "shape") else np.ndim(values)


def cut_alike(arrays: Arrays, split: list[str]) -> tuple[list[int], list[Arrays]]:
    """Cut those in `split` along their first axis: the cuts, and each block's arrays.

    Each keeps its type, and so its labels and missing values. Every block has the others whole.
    """
    (whole,) = dask.compute({name: arrays[name] for name in arrays if name not in split})
    pieces = _persisted({name: _pieces(arrays[name]) for name in split if is_lazy(arrays[name])})
    lengths = {name: [np.shape(arrays[name])[0]] for name in split if name not in pieces}
    lengths |= dask.compute({k: [*map(dask.delayed(len), own)] for k, own in pieces.items()})[0]
    leader = "X" if "X" in pieces else next(iter(pieces or split))
    starts = np.unique(np.cumsum([0, *lengths[leader]])).tolist()
    if not starts[-1]:
        raise DataError("y has no rows, so there is nothing to fit.")
    shared = {name: opaque(deepcopy(values)) for name, values in whole.items()}
    blocks: list[Arrays] = [dict(shared) for _ in starts[1:]]
    for name in split:
        if (length := sum(lengths[name])) != starts[-1]:
            raise DataError(f"{name} has {length} rows, but {leader} has {starts[-1]}.")
        lazy = name in pieces
        cut = _recut(pieces[name], lengths[name], starts) if lazy else _cut(arrays[name], starts)
        for block, piece in zip(blocks, cut, strict=True):
            block[name] = piece
    if not all(isinstance(arrays[name], da.Array) for name in pieces):
        _check_order([{name: block[name] for name in split} for block in blocks], starts)
    return starts, blocks


def _pieces(values: da.Array) -> list[Delayed]:
    """Of an array or a frame. Optimised, each column would get a shuffle of its own."""
    if isinstance(values, da.Array):
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        return list(values.to_delayed(optimize_graph=False).ravel())
    return values.to_delayed(optimize_graph=False)


def _persisted(pieces: dict[str, list[Delayed]]) -> dict[str, list[Delayed]]:
    """All at once, since a graph that ran twice might give its rows in two orders."""
    seen: dict[frozenset[str], str] = {}
    for name, own in pieces.items():
        tasks = {str(key[0] if isinstance(key, tuple) else key) for key in own[0].dask}
        shuffles = frozenset(t for t in tasks if t.startswith(_SHUFFLES))
        if shuffles and seen.setdefault(shuffles, name) == name and len(seen) > 1:
            raise DataError(
                f"{next(iter(seen.values()))} and {name} come from separate runs of a shuffle, as "
                "after a merge, so their rows may be in different orders. Pass the frame's columns "
                "themselves, or persist() the frame before you take arrays from it."
            )
    # Under new keys, so that releasing an earlier fit of the same collection cannot touch these.
    renamed = {k: [dask.delayed(_rows)(p, 0, None) for p in own] for k, own in pieces.items()}
    return dask.persist(renamed)[0]


def _rows(values: np.ndarray, start: int, stop: int | None) -> np.ndarray:
    return getattr(values, "iloc", values)[start:stop]


def _cut(values: np.ndarray, starts: list[int]) -> list[Delayed]:
    """Copies, since the caller may change an array after the fit."""
    if hasattr(values, "tocsr"):
        values = values.tocsr()
    elif not isinstance(values, (Censored, pd.Series, pd.DataFrame, pd.Categorical, pd.Index)):
        values = np.asanyarray(values)
    return [opaque(deepcopy(_rows(values, *ends))) for ends in pairwise(starts)]


def _recut(pieces: list[Delayed], lengths: list[int], starts: list[int]) -> list[Delayed]:
    firsts, cut = np.cumsum([0, *lengths]).tolist(), []
    for start, stop in pairwise(starts):
        some = [
            dask.delayed(_rows)(piece, max(start - first, 0), stop - first)
            for piece, (first, last) in zip(pieces, pairwise(firsts), strict=True)
            if max(first, start) < min(last, stop)
        ]
        # Within a list, Dask would let go of the pieces' futures, and the cluster of their data.
        cut.append(some[0] if len(some) == 1 else dask.delayed(_joined)(*some))
    return cut


def _joined(*pieces: np.ndarray) -> np.ndarray | pd.DataFrame:
    if hasattr(pieces[0], "iloc"):
        return pd.concat(pieces)
    return da.core.concatenate_lookup.dispatch(type(pieces[0]))(pieces)


def _check_order(blocks: list[Arrays], starts: list[int]) -> None:
    """Refuse the same labels in different orders, by their hashes, which the workers add up."""

    def sums(block: Arrays, start: int) -> dict[str, np.ndarray]:
        found = {}
        for name, values in block.items():
            if (index := row_index(values)) is not None:
                hashes = pd.util.hash_pandas_object(index).to_numpy()
                places = np.arange(start, start + len(hashes), dtype=np.uint64)
                found[name] = np.array([hashes.sum(), hashes @ places])
        return found

    each = dask.compute(*map(dask.delayed(sums), blocks, starts))
    totals = {name: np.sum([own[name] for own in each], axis=0) for name in each[0]}
    for first, second in combinations(totals, 2):
        same_labels, same_order = totals[first] == totals[second]
        if same_labels and not same_order:
            raise DataError(
                f"{first} and {second} have the same row labels in different orders. Sort them "
                "alike, or pass arrays to match rows by position."
            )
