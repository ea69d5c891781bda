"""Fits on Dask arrays. Rows stay on the workers; only coefficients and sums travel.

Partitions are persisted with their lineage, so the scheduler rebuilds those of a lost worker.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
import pandas as pd

from .._arrays import Floats, Indices, is_masked
from .._cached import cached_property
from ..data import ModelData
from ..families import Family
from ..fitting.batch import Estimates, Groups, SharedDesign, fit_batch
from ..fitting.codes import check_ranges, code_ranges
from ..fitting.data import Data
from ..fitting.groups import group_rows
from ..fitting.inputs import ALL_MISSING, ROW_OPTIONS, Inputs, drops, window_ends
from ..fitting.labels import label_codes
from ..fitting.objective import LogPrior
from ..fitting.positions import renumbered
from ..fitting.rows import Rows
from ..response import Censored

T = TypeVar("T")

_LABELS = ("cluster", "by")


def _lazy(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def _named_arrays(y: Any, X: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Every array of a call under its own name, each as a NumPy, sparse or sized Dask array."""
    arrays = {name: options.get(name) for name in (*ROW_OPTIONS, *_LABELS, "scale")} | {"X": X}
    if isinstance(y, Censored):
        y = y.lower, y.upper
    arrays |= dict(zip(("lower", "upper"), y, strict=True)) if isinstance(y, tuple) else {"y": y}
    arrays["least"], arrays["most"] = window_ends(options).values()

    def sized(values: Any) -> Any:
        if not _lazy(values):
            return values if hasattr(values, "tocsr") or is_masked(values) else np.asarray(values)
        if not isinstance(values, da.Array):
            plain = values.astype(object) if hasattr(values, "cat") and values.ndim == 1 else values
            return plain.to_dask_array(lengths=True)
        return values.copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values

    return {name: sized(values) for name, values in arrays.items() if values is not None}


def _blocks(arrays: dict[str, Any], split: list[str]) -> list[tuple[int, dict[str, Any]]]:
    """Cut the arrays in `split` alike along their first axis: each block's start and arrays."""
    leader = next(name for name in ("X", *split) if name in split and _lazy(arrays[name]))
    lengths = [length for length in arrays[leader].chunks[0] if length]
    if not lengths:
        raise ValueError("y has no rows, so there is nothing to fit.")
    starts = np.cumsum([0, *lengths])
    blocks = [dict(arrays) for _ in lengths]
    for name in split:
        values = arrays[name]
        if values.shape[0] != starts[-1]:
            raise ValueError(f"{name} has {values.shape[0]} rows, but {leader} has {starts[-1]}.")
        if _lazy(values):
            whole_rows = (tuple(lengths), *(-1,) * (values.ndim - 1))
            pieces = values.rechunk(whole_rows).to_delayed().ravel()
        else:
            values = values.tocsr() if hasattr(values, "tocsr") else values
            pieces = [values[start:stop] for start, stop in pairwise(starts)]
        for block, piece in zip(blocks, pieces, strict=True):
            block[name] = piece
    return list(zip(starts.tolist(), blocks, strict=False))


def _read(family: Family, arrays: dict[str, Any]) -> Inputs:
    y = arrays["y"] if "y" in arrays else Censored(arrays["lower"], arrays["upper"])
    window = arrays.get("least"), arrays.get("most")
    return Inputs.read(family, y, arrays.get("X"), {**arrays, "truncation": window})


def _ranges(inputs: Inputs) -> Floats:
    return np.full(4, np.inf) if inputs.matrix is None else code_ranges(inputs.matrix)


@dataclass
class _Partition:
    """A block of rows on a worker. `rows` is None if all were dropped."""

    inputs: Inputs
    rows: Rows | None
    positions: range | Indices
    labels: dict[str, tuple[np.ndarray, Indices]]  # by option: this block's labels, and codes

    @classmethod
    def read(cls, family: Family, start: int, arrays: dict[str, Any], drop: bool) -> _Partition:
        with renumbered(lambda row, _: (start + row, None)):
            inputs = _read(family, {**arrays, "cluster": None})
            n = inputs.X.shape[0]
            labels = {
                name: label_codes(arrays[name], name, n, drop) for name in _LABELS if name in arrays
            }
        positions: range | Indices = range(start, start + n)
        kept = inputs.complete_rows() if drop else np.ones(n, bool)
        for _, codes in labels.values():
            kept &= codes >= 0
        if not kept.all():
            positions = start + np.flatnonzero(kept)
            if not kept.any():
                return cls(inputs, None, positions, labels)
            inputs = inputs.take(np.flatnonzero(kept))
            labels = {name: (keys, codes[kept]) for name, (keys, codes) in labels.items()}
        with renumbered(lambda row, _: (positions[row], None)):
            inputs.check_columns()
            return cls(inputs, Rows(inputs.model(1)), positions, labels)

    def facts(self) -> dict[str, Any]:
        if self.rows is None:
            return {}
        model = self.rows.model
        counted = {"by": None, "cluster": model.weights}
        return {
            "n": model.likelihood.n,
            "nobs": model.nobs,
            "shape": model.shape,
            "sparse": model.sparse,
            "censoring": model.censoring(),
            "ranges": _ranges(self.inputs),
            **{
                name: pd.Series(np.bincount(codes, counted[name], len(keys)), keys)
                for name, (keys, codes) in self.labels.items()
            },
        }

    def codes(self, name: str, keys: pd.Index) -> Indices:
        own_keys, codes = self.labels[name]
        return keys.get_indexer(own_keys)[codes]

    def clustered(self, keys: pd.Index) -> _Partition:
        assert self.rows is not None
        cluster = np.maximum(self.codes("cluster", keys), 0)  # keys omit those with no weight
        inputs = replace(self.inputs, columns={**self.inputs.columns, "cluster": cluster})
        return replace(self, inputs=inputs, rows=Rows(replace(self.rows.model, cluster=cluster)))

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        with np.errstate(all="ignore"):
            return function(self.rows, *args)

    def check_designs(self, names: list[str]) -> None:
        with renumbered(lambda row, _: (self.positions[row], None)):
            self.inputs.check_designs(names)

    def groups(self, keys: pd.Index) -> tuple[Inputs, Indices]:
        """The rows of these groups, and each one's place among them."""
        codes = self.codes("by", keys)
        return self.inputs.take(np.flatnonzero(codes >= 0)), codes[codes >= 0]


class DaskData(Data):
    """One problem whose rows are partitioned."""

    def __init__(self, family: Family, y: Any, X: Any, options: dict[str, Any]) -> None:
        arrays = _named_arrays(y, X, options)
        blocks = _blocks(arrays, [name for name, values in arrays.items() if values.ndim])
        drop, read = drops(options), dask.delayed(_Partition.read)
        self.parts = dask.persist(*(read(family, start, block, drop) for start, block in blocks))
        facts = self._each(_Partition.facts)
        self.parts = [part for part, known in zip(self.parts, facts, strict=True) if known]
        self.facts = facts = [known for known in facts if known]
        if not facts:
            raise ValueError(ALL_MISSING)
        check_ranges(np.min([known["ranges"] for known in facts], axis=0))

        self.family, self.shape = family, facts[0]["shape"]
        self.counts = np.array([sum(known["n"] for known in facts)])
        self.dropped = arrays["y" if "y" in arrays else "lower"].shape[0] - self.counts[0]
        self.nobs = sum(known["nobs"] for known in facts)
        self.sparse = any(known["sparse"] for known in facts)
        self.truncated = "least" in arrays or "most" in arrays
        self.modelled_scale, self.sampled = "scale" in arrays, "sampling_weights" in arrays
        self.weighted = self.sampled or "freq_weights" in arrays
        self.clusters = 0
        if "cluster" in arrays:
            keys = self._label_counts("cluster").index
            self.clusters, shared = len(keys), _opaque(keys)
            self.parts = dask.persist(*(part.clustered(shared) for part in self.parts))

    def _each(self, method: Callable[..., T], *args: Any) -> list[T]:
        return list(dask.compute(*(dask.delayed(method)(part, *args) for part in self.parts)))

    def _label_counts(self, name: str) -> pd.Series:
        counts = pd.concat([known[name] for known in self.facts]).groupby(level=0).sum()
        return counts[counts > 0]

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        # What has travelled may be read-only or misaligned, and sums are added to in place.
        return deepcopy(self._each(_Partition.apply, function, *args))

    def censoring(self) -> dict[str, float]:
        return pd.DataFrame([known["censoring"] for known in self.facts]).sum().to_dict()

    def check_designs(self, names: list[str]) -> None:
        self._each(_Partition.check_designs, names)

    @cached_property
    def model(self) -> ModelData:
        return Inputs.joined(dask.compute(*(part.inputs for part in self.parts))).model(None)

    def group_counts(self, by: Any) -> pd.Series:
        """Each group's rows, sorted as in memory. `by` is as given, with any categories."""
        counts = self._label_counts("by")
        dtype = getattr(by, "dtype", None)
        if not isinstance(dtype, pd.CategoricalDtype):
            return counts
        # Categories that Dask does not know yet match nothing, and leave the order as it is.
        return counts.iloc[dtype.categories.get_indexer(counts.index).argsort(kind="stable")]

    def fit_groups(
        self, counts: pd.Series, names: list[str], prior: LogPrior | None, robust: bool
    ) -> Estimates:
        """Deal whole groups into buckets of a partition's size, and fit each on a worker."""
        buckets = (counts.cumsum() - counts) * len(self.parts) // counts.sum()
        tasks = []
        for _, members in counts.groupby(buckets):
            keys = _opaque(members.index)
            pieces = [
                part.groups(keys)
                for part, known in zip(self.parts, self.facts, strict=True)
                if known["by"][known["by"].index.isin(members.index)].any()
            ]
            tasks.append(dask.delayed(_fit_bucket)(pieces, names, _opaque(prior), robust))
        return Estimates.joined(dask.compute(*tasks))


def _opaque(value: Any) -> Any:
    """Dask would otherwise take a dataclass apart in search of tasks."""
    return dask.delayed(value, traverse=False)


def _fit_bucket(
    pieces: list[tuple[Inputs, Indices]], names: list[str], prior: LogPrior | None, robust: bool
) -> Estimates:
    codes = np.concatenate([codes for _, codes in pieces])
    inputs = Inputs.joined([inputs for inputs, _ in pieces])
    return fit_batch(Groups(inputs, *group_rows(codes, len(codes))[1:]), names, prior, robust, 1)


class DaskResponses:
    """A batch of responses, partitioned by fit, on one design in memory."""

    def __init__(self, family: Family, y: Any, X: Any, options: dict[str, Any]) -> None:
        arrays = _named_arrays(y, X, options)
        unbatched = {"y": 2, "X": 2, "scale": 2}
        split = [name for name, values in arrays.items() if values.ndim > unbatched.get(name, 1)]
        if not any(_lazy(arrays[name]) for name in split):
            raise ValueError(
                "fit_many on Dask arrays needs by=groups, or a Dask (fits, n, 3) stack of matrices."
            )
        arrays |= dask.compute({name: arrays[name] for name in arrays if name not in split})[0]
        drop, read = drops(options), dask.delayed(_read_responses)
        blocks = _blocks(arrays, split)
        self.count = arrays[split[0]].shape[0]
        self.starts = [start for start, _ in blocks]
        self.parts = dask.persist(*(read(family, start, block, drop) for start, block in blocks))
        first = self.parts[0]
        self.p, self.ones, *ranges = dask.compute(
            first.X.shape[1], first.columns_of_ones(), *map(dask.delayed(_ranges), self.parts)
        )
        check_ranges(np.min(ranges, axis=0))

    def fit(self, names: list[str], prior: LogPrior | None, robust: bool) -> Estimates:
        tasks = (
            dask.delayed(_fit_responses)(part, start, names, _opaque(prior), robust)
            for part, start in zip(self.parts, self.starts, strict=True)
        )
        return Estimates.joined(dask.compute(*tasks))


def _from_response(start: int) -> Any:
    return renumbered(lambda row, response: (row, None if response is None else start + response))


def _read_responses(family: Family, start: int, arrays: dict[str, Any], drop: bool) -> Inputs:
    with _from_response(start):
        inputs = _read(family, arrays)
        if drop:
            if not inputs.complete_rows().all():
                raise ValueError("A Dask batch cannot drop rows that all fits share. Remove them.")
            inputs.drop_own_gaps()
        inputs.check_columns()
    return inputs


def _fit_responses(
    inputs: Inputs, start: int, names: list[str], prior: LogPrior | None, robust: bool
) -> Estimates:
    with _from_response(start):
        return fit_batch(SharedDesign(inputs), names, prior, robust, 1)
