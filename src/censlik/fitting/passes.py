"""A batch of problems whose rows lie in partitions: slices for threads, or blocks on a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .. import _kernels
from .._arrays import Floats, Indices
from .._cached import cached_property
from .._threads import run_tasks, thread_count
from ..data import ModelData
from ..families import Family
from .coordinates import Coordinates
from .partition import Partition, needs_blas
from .sums import Kind, Sums

T = TypeVar("T")

_PART_ROWS = 1 << 16
_WIDE_PART_ROWS = 1 << 12
_MOST_PARTS = 64
_PARTIAL_SUM_BYTES = 1 << 25
THINNING = 17  # a prime, so as not to fall in step with the months or age groups of a table
_THIN_ROWS = 2000
WIDEST_DENSIFIED = 300  # columns of a sparse design


class Problems(ABC):
    family: Family
    shape: tuple[int, int]  # the numbers of coefficients for the mean and for log_scale
    counts: Indices  # of each problem's rows
    sparse: bool
    truncated: bool
    modelled_scale: bool
    clusters: int  # 0 if there are none
    nobs: float  # the sum of the frequency weights
    weighted: bool
    sampled: bool  # whether there are sampling weights

    @property
    @abstractmethod
    def model(self) -> ModelData:
        """All the rows, in this process's memory."""

    @abstractmethod
    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        """``function(rows, *args)`` for each partition, always in the same order."""

    @abstractmethod
    def censoring(self) -> dict[str, float]:
        """As `ModelData.censoring`."""

    @cached_property
    def sample(self) -> Problems | None:
        """A sample of one large problem, from which to take a start."""
        return None

    def fused(self, coordinates: Coordinates) -> _kernels.FusedPass | None:
        """The rows, if they are all in one place where C can pass over them unaided."""
        return None

    def observations(self) -> Floats:
        """Each problem's `nobs`."""
        return np.array([self.nobs], np.float64)

    @cached_property
    def summary(self) -> Floats:
        """As `Partition.summary`."""
        summary, *others = self.map(Partition.summary)
        for other in others:
            np.minimum(summary[:, 0], other[:, 0], out=summary[:, 0])
            np.maximum(summary[:, 1], other[:, 1], out=summary[:, 1])
            summary[:, 2] += other[:, 2]
        return summary

    @cached_property
    def ones(self) -> list[bool]:
        """For each coefficient, whether its column is an intercept."""
        return (self.summary[:, :2] == 1).all(axis=(0, 1)).tolist()

    def sums(self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats) -> Sums:
        total, *others = self.map(Partition.sums, kind, coordinates, which, theta)
        for other in others:
            total += other
        return Sums(total, theta.shape[1])


class LocalProblems(Problems):
    """One model in memory: a single problem, or those that `spans` marks out (see `Partition`)."""

    def __init__(
        self,
        model: ModelData,
        spans: Indices | None = None,
        threads: int | None = 1,
        period: int = 1,
    ) -> None:
        self._model, self.threads, self.period = model, threads, period
        self.nobs, self.sampled = model.nobs, model.sampling_weights is not None
        self.weighted = model.weights is not None
        self.family, self.shape, self.sparse = model.likelihood.family, model.shape, model.sparse
        self.truncated = model.likelihood.window is not None
        self.modelled_scale = model.scale is not None
        self.clusters = 0 if model.cluster is None else int(model.cluster.max()) + 1
        whole = Partition(model, spans, period)
        self.spans, self.counts = whole.spans, whole.spans[:, 2] // period
        self.parts = [whole]
        n = model.likelihood.n
        part_rows = _WIDE_PART_ROWS if needs_blas(sum(self.shape)) else _PART_ROWS
        if len(self.counts) == 1 and n // period >= part_rows and not self.sparse:
            # The cuts do not depend on the number of threads, so neither does the result.
            affordable = _PARTIAL_SUM_BYTES // (8 * Sums.width(sum(self.shape)))
            count = 2 * max(1, min(n // period // part_rows, _MOST_PARTS, affordable) // 2)
            cuts = np.arange(count + 1) * n // count
            spans = np.column_stack([cuts[:-1], cuts[:-1], np.diff(cuts)])
            self.parts = [Partition(model, span[None], period) for span in spans]

    @property
    def model(self) -> ModelData:
        return self._model

    def censoring(self) -> dict[str, float]:
        return self.model.censoring()

    def observations(self) -> Floats:
        weights = self.model.freq_weights
        totals = self.counts if weights is None else np.add.reduceat(weights, self.spans[:, 0])
        return totals.astype(np.float64)

    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        if len(self.parts) == 1:
            return [function(self.parts[0], *args)]
        threads = thread_count(self.threads)
        return run_tasks(lambda i: function(self.parts[i], *args), len(self.parts), threads)

    def sums(self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats) -> Sums:
        stays_sparse = self.sparse and len(self.counts) == 1 and theta.shape[1] > WIDEST_DENSIFIED
        if stays_sparse and len(which) and kind != Kind.VALUE:
            return self.parts[0].sparse_sums(kind, coordinates, 0, theta)
        return super().sums(kind, coordinates, which, theta)

    def fused(self, coordinates: Coordinates) -> _kernels.FusedPass | None:
        if len(self.parts) > 1 or self.sparse:
            return None
        return self.parts[0].fused(coordinates)

    @cached_property
    def sample(self) -> Problems | None:
        enough = self.counts[0] // THINNING >= max(_THIN_ROWS, 20 * sum(self.shape))
        if len(self.counts) > 1 or self.sparse or not enough:
            return None
        return LocalProblems(self.model, None, self.threads, self.period * THINNING)
