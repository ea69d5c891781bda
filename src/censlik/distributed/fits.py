"""One fit, or a batch, on partitions. Only coefficients and sums travel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from .._arrays import Indices
from .._cached import cached_property
from ..data import ModelData
from ..families import Family
from ..fitting.batch import LocalBatch
from ..fitting.problems import LocalProblems, Problems
from .arrays import by_responses, by_rows
from .blocks import on_each, opaque

T = TypeVar("T")


class DaskProblem(Problems):
    """One problem whose rows are partitioned."""

    def __init__(self, family: Family, arguments: Mapping[str, object]) -> None:
        parts, self.template, rows, self._complete = by_rows(family, arguments)
        prepare = dask.delayed(lambda data: LocalProblems(data.prepared(1)))
        self.parts = dask.persist(*map(prepare, parts))
        nobs, clusters, self._censoring = zip(*self.map(_totals), strict=True)
        super().__init__(self.template, np.array([rows]))
        self.nobs, self.clusters = sum(nobs), max(clusters)

    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        def quietly(part: LocalProblems, *args: object) -> T:
            with np.errstate(all="ignore"):
                return function(part, *args)

        # What has travelled may be read-only or misaligned, and sums are added to in place.
        return deepcopy(on_each(self.parts, quietly, *args))

    def censoring(self) -> dict[str, float]:
        return {kind: sum(part[kind] for part in self._censoring) for kind in self._censoring[0]}

    @cached_property
    def model(self) -> ModelData:
        whole = ModelData.joined(on_each(self.parts, lambda part: part.model))
        labels = whole.labels._replace(positions=None) if self._complete else whole.labels
        return replace(whole, labels=labels, notes=self.template.notes).prepared()


def _totals(part: LocalProblems) -> tuple[float, int, dict[str, float]]:
    return part.nobs, part.clusters, part.censoring()


class DaskBatch:
    """Many fits, each wholly on one worker. It is a `Batch`."""

    def __init__(self, family: Family, arguments: Mapping[str, object]) -> None:
        grouped = arguments.get("by") is not None
        # The cluster keeps these partitions only for as long as we refer to them.
        self._read, self.template, *_ = (by_rows if grouped else by_responses)(family, arguments)
        parts = _whole_groups(self._read) if grouped else self._read
        self.parts = dask.persist(*map(dask.delayed(LocalBatch), parts))
        keys, ones = zip(*on_each(self.parts, lambda batch: (batch.keys, batch.ones)), strict=True)
        self.starts = np.cumsum([0, *map(len, keys)])
        self.ones = np.all(ones, axis=0).tolist()
        named = self.template.keys is not None
        self.keys = keys[0].append(list(keys[1:])) if named else np.arange(self.starts[-1])

    def map_chunks(
        self,
        function: Callable[[LocalProblems, slice], T],
        done: Callable[[int], None] | None = None,
    ) -> list[T]:
        def run(batch: LocalBatch, first: int) -> list[T]:
            return batch.map_chunks(
                lambda problems, fits: function(
                    problems, slice(first + fits.start, first + fits.stop)
                )
            )

        tasks = map(dask.delayed(run), self.parts, self.starts.tolist())
        found = [result for results in dask.compute(*tasks) for result in results]
        if done:  # Dask has a display of its own meanwhile
            done(len(self.keys))
        return found

    def require_unchanged(self, designs: bool = True) -> None:
        """The cluster holds its own rows."""

    def rows_of(self, fit: int) -> ModelData:
        i = int(np.searchsorted(self.starts, fit, "right")) - 1
        (rows,) = on_each(self.parts[i : i + 1], LocalBatch.rows_of, int(fit - self.starts[i]))
        rows.notes = self.template.notes
        return rows


def _whole_groups(parts: list[Delayed]) -> list[Delayed]:
    """Deal the groups, in order, into buckets of about a partition's size."""
    present = on_each(parts, lambda data: np.unique(data.by, return_counts=True))
    counts = np.zeros(max(codes[-1] for codes, _ in present) + 1, np.int64)
    for codes, rows in present:
        counts[codes] += rows
    buckets = (counts.cumsum() - counts) * len(parts) // counts.sum()

    def within(data: ModelData, members: Indices) -> ModelData:
        return data.take(np.flatnonzero(np.isin(data.by, members)))  # type: ignore[arg-type]

    joined = []
    for bucket in np.unique(buckets[counts > 0]):
        members = opaque(np.flatnonzero(buckets == bucket))
        pieces = [
            dask.delayed(within)(part, members)
            for part, (codes, _) in zip(parts, present, strict=True)
            if (buckets[codes] == bucket).any()
        ]
        joined.append(dask.delayed(ModelData.joined)(pieces))
    return joined
