"""Many fits, a chunk at a time, so that memory is bounded and threads have whole fits to run."""

from __future__ import annotations

import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._threads import run_tasks, thread_count
from .data import LocalData
from .inputs import Inputs, in_range
from .objective import LogPrior
from .positions import renumbered
from .solver import solve
from .sums import Sums

_CHUNK_ROWS = 1 << 18
_CHUNK_SUMS = 1 << 18
_QUIET_SECONDS = 1.0


@dataclass
class Estimates:
    """One row a fit; see `Solution`."""

    params: Floats
    cov: Floats
    loglik: Floats
    status: Indices
    iterations: Indices
    at_fault: Flags
    nobs: Floats

    @classmethod
    def empty(cls, count: int, size: int) -> Estimates:
        whole, real = np.empty((2, count), np.int64), np.empty((2, count))
        params, cov = np.empty((count, size)), np.empty((count, size, size))
        return cls(params, cov, real[0], whole[0], whole[1], np.empty((count, size), bool), real[1])

    @classmethod
    def joined(cls, parts: Sequence[Estimates]) -> Estimates:
        return cls(
            *(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(cls))
        )

    def put(self, fits: slice, source: Any) -> None:
        for field in fields(self):
            if hasattr(source, field.name):
                getattr(self, field.name)[fits] = getattr(source, field.name)


class Batch(ABC):
    """How the rows of `inputs` divide among fits."""

    inputs: Inputs
    counts: Indices

    @abstractmethod
    def chunk(self, fits: slice) -> tuple[Inputs, Indices]:
        """These fits' rows end to end, and the first row of each in the chunk's designs."""

    @abstractmethod
    def locate(self, fits: slice, row: int) -> tuple[int, int | None]:
        """A chunk's row as the user counts it, with its response if there are several."""


class SharedDesign(Batch):
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        count, self.n = inputs.shape
        self.counts = np.full(count, self.n)

    def chunk(self, fits: slice) -> tuple[Inputs, Indices]:
        count = fits.stop - fits.start

        def flat(values: np.ndarray, axis: int) -> np.ndarray:
            own = values[fits] if values.ndim + axis else values
            shape = values.shape[axis:]
            return np.broadcast_to(own, (count, *shape)).reshape(-1, *shape[1:])

        return self.inputs.map_rows(flat), np.zeros(count, np.int64)

    def locate(self, fits: slice, row: int) -> tuple[int, int | None]:
        return row % self.n, fits.start + row // self.n


class Groups(Batch):
    """`order` lists the rows group by group, or is None if they are in that order already."""

    def __init__(self, inputs: Inputs, counts: Indices, order: Indices | None) -> None:
        self.inputs, self.counts, self.order = inputs, counts, order
        self.starts = np.concatenate([[0], counts.cumsum()])

    def chunk(self, fits: slice) -> tuple[Inputs, Indices]:
        span = slice(self.starts[fits.start], self.starts[fits.stop])
        rows = span if self.order is None else self.order[span]
        whole = self.order is None and fits == slice(0, len(self.counts))
        return self.inputs if whole else self.inputs.take(rows), self.starts[fits] - span.start

    def locate(self, fits: slice, row: int) -> tuple[int, int | None]:
        row += self.starts[fits.start]
        return row if self.order is None else self.order[row], None


def fit_batch(
    batch: Batch,
    names: list[str],
    prior: LogPrior | None,
    robust: bool,
    threads: int | None,
    progress: bool | None = False,
) -> Estimates:
    cuts = _chunk_cuts(batch.counts, len(names))
    estimates = Estimates.empty(len(batch.counts), len(names))
    outer = min(thread_count(threads), len(cuts) - 1)
    inner = threads if outer == 1 else 1

    def fit_chunk(i: int) -> None:
        fits = slice(int(cuts[i]), int(cuts[i + 1]))
        inputs, design_rows = batch.chunk(fits)
        with renumbered(lambda row, _: batch.locate(fits, row)):
            model = inputs.model(inner)
        counts = batch.counts[fits]
        starts = counts.cumsum() - counts
        data = LocalData(model, np.column_stack([starts, design_rows, counts]), inner)
        if not in_range(data.summary):
            batch.inputs.check_designs(names)
        estimates.put(fits, solve(data, prior, robust))
        weights = model.freq_weights
        estimates.nobs[fits] = counts if weights is None else np.add.reduceat(weights, starts)
        bar.update(len(counts))

    bar = _Progress(len(batch.counts), progress)
    try:
        run_tasks(fit_chunk, len(cuts) - 1, outer)
    finally:
        bar.close()
    return estimates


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


class _Progress:
    """A bar that appears, and loads tqdm, only once a run has lasted a while."""

    def __init__(self, total: int, wanted: bool | None) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.wanted = on_terminal if wanted is None else wanted
        self.due = time.monotonic() + (_QUIET_SECONDS if wanted is None else 0)
        self.total, self.done, self.lock = total, 0, threading.Lock()
        self.bar: Any = None

    def update(self, count: int) -> None:
        with self.lock:
            self.done += count
            if self.bar is not None:
                self.bar.update(count)
            elif self.wanted and time.monotonic() >= self.due:
                from tqdm import tqdm

                self.bar = tqdm(total=self.total, initial=self.done, unit=" fits")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
