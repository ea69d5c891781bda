"""Many fits, a chunk at a time, so that memory is bounded and threads have whole fits to run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from .. import _kernels
from .._arguments import in_range
from .._arrays import Indices
from .._threads import run_tasks, thread_count
from ..data import ModelData
from ..errors import DataError
from .problems import LocalProblems
from .sums import Sums

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_CHUNK_ROWS = 1 << 18
_CHUNK_SUMS = 1 << 18
_MIXED_COST = 2  # of a row with random effects, as far as the size of a chunk goes


class Batch(Protocol):
    """The rows of fits that have the same coefficients, in memory or on a cluster."""

    keys: pd.Index | Indices
    template: ModelData  # for the family, shape and names; it need not hold the rows
    ones: list[bool]  # for each coefficient, whether its column is an intercept

    def map_chunks(
        self,
        function: Callable[[LocalProblems, slice], T],
        done: Callable[[int], None] | None = None,
    ) -> list[T]:
        """``function(problems, their place among the keys)`` for each chunk of fits, in order.

        `done` hears how many more fits are finished.
        """

    def rows_of(self, fit: int) -> ModelData:
        """The prepared rows of the fit at this position."""

    def require_unchanged(self, designs: bool = True) -> None:
        """As `Problems.require_unchanged`."""


class LocalBatch:
    """Groups of rows, or responses that share the designs."""

    def __init__(self, data: ModelData, threads: int | None = 1) -> None:
        responses = data.responses
        if (data.by is None) == (responses is None):
            raise DataError(
                "fit_many needs either by=groups, or a batch of responses such as a Censored of "
                "shape (fits, n), and not both. For a single response, use fit."
            )
        if responses == 0:
            raise DataError("The batch has no responses, so there is nothing to fit.")
        self.template = self.data = data.retained(threads)
        self.threads, self.ones = threads, data.columns_of_ones()
        self.order: Indices | None = None  # lists the rows group by group, unless they are so
        self.keys: pd.Index | Indices
        if data.by is None or data.keys is None:
            self.counts = np.full(responses or 0, len(data))
            self.keys = np.arange(len(self.counts)) if data.keys is None else data.keys
        else:
            counts = np.bincount(data.by)
            self.counts, self.keys = counts[counts > 0], data.keys[np.flatnonzero(counts)]
            if (data.by[1:] < data.by[:-1]).any():
                self.order = _kernels.rows_by_group(data.by, counts.cumsum() - counts)
        self.starts = np.concatenate([[0], self.counts.cumsum()])

    def map_chunks(
        self,
        function: Callable[[LocalProblems, slice], T],
        done: Callable[[int], None] | None = None,
    ) -> list[T]:
        cuts = _chunk_cuts(self.counts * (_MIXED_COST if self.data.random else 1), len(self.ones))
        outer = min(thread_count(self.threads), len(cuts) - 1)

        def run(i: int) -> T:
            fits = slice(int(cuts[i]), int(cuts[i + 1]))
            result = function(self._problems(fits, self.threads if outer == 1 else 1), fits)
            if done:
                done(fits.stop - fits.start)
            return result

        return run_tasks(run, len(cuts) - 1, outer)

    def rows_of(self, fit: int) -> ModelData:
        self.require_unchanged()
        rows = self._rows(slice(fit, fit + 1)).prepared(self.threads)
        return replace(rows, by=None, keys=None).retained(self.threads)

    def require_unchanged(self, designs: bool = True) -> None:
        self.data.require_unchanged(designs, self.threads)

    def _problems(self, fits: slice, threads: int | None) -> LocalProblems:
        data, starts = (
            self._rows(fits).prepared(threads),
            self.starts[fits] - self.starts[fits.start],
        )
        design_rows = starts if self.data.by is not None else np.zeros_like(starts)
        spans = np.column_stack([starts, design_rows, self.counts[fits]])
        problems = LocalProblems(data, spans, threads)
        if not in_range(problems.summary):
            self.data.check_designs(self.data.coefficient_names(self.ones))
        return problems

    def _rows(self, fits: slice) -> ModelData:
        """These fits' rows end to end. Shared designs are not repeated."""
        data, count = self.data, fits.stop - fits.start
        if data.by is not None:
            span = slice(self.starts[fits.start], self.starts[fits.stop])
            return data.changed(by=None).take(span if self.order is None else self.order[span])

        def flat(values: np.ndarray, axis: int) -> np.ndarray:
            own = values[fits] if values.ndim + axis else values
            shape = values.shape[axis:]
            return np.broadcast_to(own, (count, *shape)).reshape(-1, *shape[1:])

        rows = data.map_columns(flat)
        rows.labels = data.labels._replace(
            first_response=(data.labels.first_response or 0) + fits.start
        )
        return rows


def _chunk_cuts(counts: Indices, size: int) -> Indices:
    """Where chunks of about equal work begin and end. A large fit has a chunk to itself."""
    share = np.maximum(counts / _CHUNK_ROWS, Sums.width(size) / _CHUNK_SUMS) * max(1, size / 16)
    work = share.cumsum()
    if work[-1] <= 0.25:
        return np.array([0, len(counts)])
    count = 1 if work[-1] < 0.5 else 2 * int(np.ceil(work[-1] / 2))
    even = np.searchsorted(work - share / 2, np.arange(count) * (work[-1] / count))
    large = np.flatnonzero(share > 0.25)
    return np.unique(np.concatenate([even, large, large + 1, [0, len(counts)]]))
