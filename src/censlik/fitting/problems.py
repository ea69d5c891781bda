"""The rows of a batch of problems, and passes over them, on threads or on a cluster."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .. import _kernels
from .._arrays import Design, Flags, Floats, Indices
from .._cached import cached_property
from .._threads import run_tasks, thread_count
from ..data import ModelData
from .coordinates import Coordinates
from .products import Products
from .sums import Kind, Sums

T = TypeVar("T")

WIDE_COLUMNS = 200  # from which a Hessian costs many times as much as a gradient
BLAS_COLUMNS = 360  # from which BLAS sums a dense design faster than the fused pass does
THINNING = 17  # a prime, so as not to fall in step with the months or age groups of a table
_LEAST_SAMPLE = 2000
_WIDEST_DENSIFIED = 300  # columns of a sparse design
_PART_ROWS, _WIDE_PART_ROWS, _MOST_PARTS = 1 << 16, 1 << 12, 64
_PARTIAL_SUM_BYTES = 1 << 25


class Problems(ABC):
    """Fits of one model to different rows. The rows lie in parts, each a `LocalProblems`."""

    nobs: float  # the sum of the frequency weights
    clusters: int  # 0 if there are none
    threads: int | None = None

    def __init__(self, template: ModelData, counts: Indices) -> None:
        """`template` has the model's columns, if not its rows. `counts` are each problem's rows."""
        self.family, self.shape, self.counts = template.family, template.shape, counts
        self.sparse, self.modelled_scale = template.sparse, template.scale is not None
        self.truncated = template.truncation is not None
        self.weighted = template.weights is not None

    @property
    @abstractmethod
    def model(self) -> ModelData:
        """All the rows, in this process's memory."""

    @abstractmethod
    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        """``function(part, *args)`` for each part, always in the same order."""

    @abstractmethod
    def censoring(self) -> dict[str, float]:
        """As `ModelData.censoring`."""

    def require_unchanged(self, designs: bool = True) -> None:  # noqa: B027
        """Raise if the caller has since written to the arrays. A cluster holds its own."""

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

    @property
    def stays_sparse(self) -> bool:
        """Whether the designs are too wide to be filled in, as a change of basis would do."""
        return self.sparse and sum(self.shape) > _WIDEST_DENSIFIED

    @property
    def wide(self) -> bool:
        return sum(self.shape) >= WIDE_COLUMNS

    @cached_property
    def summary(self) -> Floats:
        """The least, greatest and total of each column, for each problem: (problems, 3, P)."""
        summary, *others = self.map(_summary)
        for other in others:
            np.minimum(summary[:, 0], other[:, 0], out=summary[:, 0])
            np.maximum(summary[:, 1], other[:, 1], out=summary[:, 1])
            summary[:, 2] += other[:, 2]
        return summary

    @cached_property
    def ones(self) -> list[bool]:
        """For each coefficient of one problem, whether its column is an intercept."""
        return [low == high == 1 for low, high in self.summary[0, :2].T.tolist()]

    def coordinates(self) -> Coordinates:
        """New coordinates that centre and scale these designs."""
        summary, (p, q) = self.summary, self.shape
        coordinates = Coordinates.of(summary, self.counts, p)
        if np.count_nonzero(coordinates.constant) == len(summary) * (1 + (q > 0)):
            return coordinates
        levels = [_full_factor(self, "X", summary[..., :p])]
        if self.modelled_scale:
            levels.append(_full_factor(self, "scale", summary[..., p:]))
        return Coordinates.of(summary, self.counts, p, np.hstack(levels))

    def sums(self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats) -> Sums:
        """For problem ``which[i]`` at ``theta[i]``."""
        return Sums(self._total(_sums, kind, coordinates, which, theta), theta.shape[1])

    def subset_sums(
        self, coordinates: Coordinates, which: Indices, theta: Floats, shares: Floats, sharp: bool
    ) -> Sums:
        """The mean's gradient and information in K subsets of each problem's rows, in one pass.

        `shares` is (problems, K, 1 + q): a constant, and slopes in the scale's coordinates. They
        give a row's weight, as csrc/fitting/accumulate.h says. Row ``i * K + k`` is for subset k.
        """
        total = self._total(_subset_sums, coordinates, which, theta, shares, sharp)
        return Sums(total.reshape(-1, total.shape[2]), self.shape[0])

    def _total(self, function: Callable[..., Floats], *args: object) -> Floats:
        total, *others = self.map(function, *args)
        for other in others:
            total += other
        return total


class LocalProblems(Problems):
    """Rows in memory.

    `spans` has a row for each problem: its first row of the response, its first row of the
    designs, and how many it has. With a `period`, only one block of rows in so many is used.
    """

    def __init__(
        self,
        model: ModelData,
        spans: Indices | None = None,
        threads: int | None = 1,
        period: int = 1,
    ) -> None:
        self._model, self.threads, self.period = model, threads, period
        self.spans = np.array([[0, 0, model.likelihood.n]]) if spans is None else spans
        super().__init__(model, self.spans[:, 2] // period)
        self._slices = self._cut() if self.spans[0, 2] == model.likelihood.n else []

    def __reduce__(self) -> tuple[object, ...]:
        return LocalProblems, (self.model, self.spans, self.threads, self.period)

    def _cut(self) -> list[LocalProblems]:
        """Slices of one large problem, the same for any number of threads, as is the result."""
        count = int(self.counts[0]) // (_WIDE_PART_ROWS if self.wide else _PART_ROWS)
        if not count or self.sparse:
            return []
        affordable = _PARTIAL_SUM_BYTES // (8 * Sums.width(sum(self.shape)))
        count = 2 * max(1, min(count, _MOST_PARTS, affordable) // 2)
        cuts = np.arange(count + 1) * self.spans[0, 2] // count
        spans = np.column_stack([cuts[:-1], cuts[:-1], np.diff(cuts)])
        return [LocalProblems(self.model, span[None], 1, self.period) for span in spans]

    @property
    def model(self) -> ModelData:
        return self._model

    @cached_property
    def nobs(self) -> float:
        return self.model.nobs

    @cached_property
    def clusters(self) -> int:
        return 0 if self.model.cluster is None else int(self.model.cluster.max()) + 1

    @cached_property
    def products(self) -> Products:
        return Products(self.model, self.spans, self.period)

    def censoring(self) -> dict[str, float]:
        return self.model.censoring()

    def require_unchanged(self, designs: bool = True) -> None:
        self.model.require_unchanged(designs, self.threads)

    def observations(self) -> Floats:
        weights = self.model.copies
        totals = self.counts if weights is None else np.add.reduceat(weights, self.spans[:, 0])
        return totals.astype(np.float64)

    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        if not self._slices:
            return [function(self, *args)]
        threads = thread_count(self.threads)
        return run_tasks(lambda i: function(self._slices[i], *args), len(self._slices), threads)

    def sums(self, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats) -> Sums:
        too_wide = self.sparse and len(self.counts) == 1 and theta.shape[1] > _WIDEST_DENSIFIED
        if too_wide and len(which) and kind != Kind.VALUE:
            return self.products.sparse_sums(kind, coordinates, 0, theta)
        return super().sums(kind, coordinates, which, theta)

    def fused(self, coordinates: Coordinates) -> _kernels.FusedPass | None:
        return None if self._slices or self.sparse else _fused(self, coordinates)

    @cached_property
    def sample(self) -> Problems | None:
        enough = self.counts[0] // THINNING >= max(_LEAST_SAMPLE, 20 * sum(self.shape))
        if len(self.counts) > 1 or self.sparse or not enough:
            return None
        return LocalProblems(self.model, None, self.threads, self.period * THINNING)


def _fused(part: LocalProblems, coordinates: Coordinates) -> _kernels.FusedPass:
    return _kernels.FusedPass(part.model, part.spans, part.period, coordinates)


def _sums(
    part: LocalProblems, kind: Kind, coordinates: Coordinates, which: Indices, theta: Floats
) -> Floats:
    sums = np.zeros((len(which), Sums.width(theta.shape[1], kind)))
    if part.sparse or (sum(part.shape) >= BLAS_COLUMNS and kind is not Kind.GRADIENT):
        part.products.fill(kind, coordinates, which, theta, sums)
    else:
        _fused(part, coordinates).fill(kind, which, np.ascontiguousarray(theta), sums)
    return sums


def _subset_sums(
    part: LocalProblems,
    coordinates: Coordinates,
    which: Indices,
    theta: Floats,
    shares: Floats,
    sharp: bool,
) -> Floats:
    sums = np.zeros((*shares.shape[:2], Sums.width(part.shape[0])))
    if part.sparse or sum(part.shape) >= BLAS_COLUMNS:
        part.products.fill_subsets(coordinates, which, theta, shares, sharp, sums)
    else:
        theta, shares = np.ascontiguousarray(theta), np.ascontiguousarray(shares)
        _fused(part, coordinates).fill_subsets(which, theta, shares, sharp, sums)
    return sums


def _summary(part: LocalProblems) -> Floats:
    model, spans = part.model, part.spans
    shared = len(spans) > 1 and spans[-1, 1] == spans[0, 1]
    spans = spans[:1] if shared else spans
    summary, p = np.ones((len(spans), 3, sum(part.shape))), part.shape[0]
    summary[..., :p] = _summarise(model.X, spans)
    if model.scale is not None:
        summary[..., p:] = _summarise(model.scale, spans)
    return summary.repeat(len(part.spans), axis=0) if shared else summary


def _summarise(design: Design, spans: Indices) -> Floats:
    summary = np.empty((len(spans), 3, design.shape[1]))
    if isinstance(design, np.ndarray):
        _kernels.summarise(design, spans, summary)
        return summary
    for (_, first, count), (low, high, total) in zip(spans, summary, strict=True):
        entries = slice(design.indptr[first], design.indptr[first + count])
        columns, values = design.indices[entries], design.data[entries]
        full = np.bincount(columns, minlength=len(low)) == count
        low[:], high[:] = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
        np.fmin.at(low, columns, values)
        np.fmax.at(high, columns, values)
        total[:] = np.bincount(columns, values, minlength=len(low))
    return summary


def _full_factor(problems: Problems, design: str, summary: Floats) -> Flags:
    """In a design with no intercept, the indicators of a factor that stands in for one."""
    (low, high, total), counts = summary.swapaxes(0, 1), problems.counts
    indicator, levels = (low == 0) & ((high == 1) | (high == 0)), np.zeros(low.shape, bool)
    lacking = ~((low == high) & (high != 0)).any(axis=1)
    lacking &= (total * indicator).sum(axis=1) >= counts
    tried: set[tuple[int, int]] = set()  # problems mostly share a factor, and so one pass
    while lacking.any():
        # Look for neighbouring indicators whose totals make up the number of rows.
        first = lacking.argmax()
        running = np.append(0, np.where(indicator[first], total[first], 2 * counts[first]).cumsum())
        starts = np.flatnonzero(np.isin(running + counts[first], running))[:3]
        stops = np.searchsorted(running, running[starts] + counts[first])
        for run in sorted(set(zip(starts.tolist(), stops.tolist(), strict=True)) - tried):
            found = lacking & np.all(problems.map(_add_up_to_one, design, slice(*run)), axis=0)
            levels[found, slice(*run)], lacking[found] = True, False
            tried.add(run)
        lacking[first] = False
    return levels


def _add_up_to_one(part: LocalProblems, design: str, columns: slice) -> Flags:
    _, first, count = part.spans.T
    rows = getattr(part.model, design)[first[0] : first[-1] + count[-1], columns]
    others = np.append(0, np.cumsum(rows @ np.ones(rows.shape[1]) != 1))
    return others[first - first[0]] == others[first - first[0] + count]
