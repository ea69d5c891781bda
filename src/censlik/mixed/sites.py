"""The rows in the order of their sites, and the passes over them."""

from __future__ import annotations

import numpy as np

from .. import _kernels
from .._arrays import Floats, Indices
from .._threads import run_tasks, thread_count
from ..fitting.sums import Sums
from .quadrature import rules
from .rows import StandardRows, picked, picked_likelihood

_TASK_ROWS = 1024  # its working arrays stay in cache; cuts never depend on the number of threads
_CALL_ROWS = 1 << 13  # Ctrl-C is heard between calls


class Sites:
    """Rows in runs that share their random effects: site_model in csrc/mixed/sites.h.

    With `joined`, a site has one effect, whose mean and sd are `shift` and `spread`.
    """

    def __init__(
        self, rows: StandardRows, order: Indices, first: Indices, threads: int | None, joined: bool
    ) -> None:
        self.likelihood = picked_likelihood(rows.likelihood, order)
        self.prepared, self.design = self.likelihood._prepared, picked(rows.design, order)
        self.offset, self.weights = (
            None if part is None else picked(part, order) for part in (rows.offset, rows.weights)
        )
        self.order, self.first, self.one_scale = order, first, rows.one_scale
        self.threads = thread_count(threads)
        count, k = len(first) - 1, 1 if joined else len(rows.z)
        self.shape, self.rules = (*rows.shape, k), rules(k, False)
        self.entries = rows.layout.entries[: 0 if joined else None]
        self.size = size = sum(rows.shape) + len(self.entries)
        self.shift: Floats | None = None
        self.spread: Floats | None = None
        self.mode, self.rule = np.zeros((count, k)), np.zeros(count, np.int64)
        self.moments = np.zeros((count, 1 + k * (1 + k + size)))
        value, self.mean, cov, slopes = np.split(self.moments, [1, 1 + k, 1 + k + k * k], axis=1)
        self.value, self.cov = value[:, 0], cov.reshape(count, k, k)
        self.slopes = slopes.reshape(count, k, size)

        self.problem = rows.problem[order[first[:-1]]]
        start = first[np.searchsorted(self.problem, np.arange(len(rows.unit)))][self.problem]
        stretch = (first[:-1] - start) // _TASK_ROWS
        new = (np.diff(self.problem, prepend=-1) != 0) | (np.diff(stretch, prepend=-1) != 0)
        self._cuts = np.append(np.flatnonzero(new), count)
        self._tasks = np.searchsorted(self.problem[new], np.arange(len(rows.unit) + 1))

    def integrate(self, which: Indices, theta: Floats, tolerance: Floats, derivatives: int) -> Sums:
        """A row for each problem, none twice: the sums of censlik_integrate_sites."""
        counts = self._tasks[which + 1] - self._tasks[which]
        starts, owner = counts.cumsum() - counts, np.repeat(np.arange(len(which)), counts)
        number = np.arange(len(owner)) + (self._tasks[which] - starts)[owner]
        tasks = np.column_stack([self._cuts[number], self._cuts[number + 1], owner])
        sums = np.zeros((len(tasks), Sums.width(self.size)))
        work = (self.first[tasks[:, 1]] - self.first[tasks[:, 0]]) * 8 ** (self.shape[2] - 1)
        length = _CALL_ROWS * (8 if self.threads == 1 else 1)
        calls = np.flatnonzero(np.diff(work.cumsum() // length, prepend=-1, append=-1))
        theta = np.ascontiguousarray(theta)

        def call(i: int) -> None:
            some = slice(calls[i], calls[i + 1])
            _kernels.integrate_sites(self, tasks[some], theta, tolerance, derivatives, sums[some])

        run_tasks(call, len(calls) - 1, self.threads)
        return Sums(np.add.reduceat(sums, starts), self.size)
