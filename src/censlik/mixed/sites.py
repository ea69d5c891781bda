"""The passes over sites' rows, and the ladder of quadrature rules that each site climbs."""

from __future__ import annotations

from functools import cache

import numpy as np

from .. import _kernels
from .._arrays import Floats, Indices
from .._threads import run_tasks, thread_count
from ..fitting.sums import Sums
from .rows import StandardRows

_TASK_ROWS = 1024  # its working arrays stay in cache; cuts never depend on the number of threads
_CALL_ROWS = 1 << 13  # Ctrl-C is heard between calls
# Nodes along each axis, for 1, 2 and 3 effects.
_LADDERS = (
    (8, 16, 24, 40, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 65536),
    (6, 9, 13, 19, 28, 40, 64, 96, 160, 256),
    (5, 7, 10, 14, 20, 28, 40, 64),
)
_FURTHER = ((), (400, 640, 1024), (96, 128))  # too slow for a climb that may be running off
_MOST_HERMITE = 40
_FAINT_CORNER = 1e-14
_TURN = np.array([[0.618034, -1], [1, 0.618034]]) / np.hypot(0.618034, 1)
_VECTOR = 8


class Sites:
    """Those from the first problem of `which` to the last: site_model in csrc/mixed/sites.h.

    Unless the rows have one factor, a site has one effect, with the mean `shift` and sd `spread`.
    """

    def __init__(self, rows: StandardRows, which: Indices, threads: int | None) -> None:
        bounds = np.append(0, rows.counts.cumsum())  # of each problem's rows
        start, end = np.searchsorted(rows.first, bounds[[which[0], which[-1] + 1]])
        self.rows, self.first = rows, rows.first[start : end + 1]
        self.threads = thread_count(threads)
        self.k = k = len(rows.z) if rows.one_factor else 1
        self.rules = rules(k, False)
        self.entries = rows.layout.entries[: None if rows.one_factor else 0]
        self.size = size = sum(rows.shape) + len(self.entries)
        self.shift: Floats | None = None
        self.spread: Floats | None = None
        self.count = count = end - start
        self.mode, self.rule = np.zeros((count, k)), np.zeros(count, np.int64)
        self.moments = np.zeros((count, 1 + k * (1 + k + size)))
        value, self.mean, cov, slopes = np.split(self.moments, [1, 1 + k, 1 + k + k * k], axis=1)
        self.value, self.cov = value[:, 0], cov.reshape(count, k, k)
        self.slopes = slopes.reshape(count, k, size)

        self.problem = rows.problem[self.first[:-1]]
        stretch = (self.first[:-1] - bounds[self.problem]) // _TASK_ROWS
        new = (np.diff(self.problem, prepend=-1) != 0) | (np.diff(stretch, prepend=-1) != 0)
        self._cuts = np.append(np.flatnonzero(new), count)
        self._tasks = np.searchsorted(self.problem[new], np.arange(len(bounds)))

    def integrate(self, which: Indices, theta: Floats, tolerance: Floats, derivatives: int) -> Sums:
        """A row for each problem, none twice: the sums of censlik_integrate_sites."""
        counts = self._tasks[which + 1] - self._tasks[which]
        starts, owner = counts.cumsum() - counts, np.repeat(np.arange(len(which)), counts)
        number = np.arange(len(owner)) + (self._tasks[which] - starts)[owner]
        tasks = np.column_stack([self._cuts[number], self._cuts[number + 1], owner])
        sums = np.zeros((len(tasks), Sums.width(self.size)))
        work = (self.first[tasks[:, 1]] - self.first[tasks[:, 0]]) * 8 ** (self.k - 1)
        length = _CALL_ROWS * (8 if self.threads == 1 else 1)
        calls = np.flatnonzero(np.diff(work.cumsum() // length, prepend=-1, append=-1))
        theta = np.ascontiguousarray(theta)

        def call(i: int) -> None:
            some = slice(calls[i], calls[i + 1])
            _kernels.integrate_sites(self, tasks[some], theta, tolerance, derivatives, sums[some])

        run_tasks(call, len(calls) - 1, self.threads)
        return Sums(np.add.reduceat(sums, starts), self.size)


@cache
def rules(k: int, finest: bool) -> tuple[Indices, Floats]:
    """site_rules in csrc/mixed/sites.h: each rule's first node, and the table of all nodes."""
    tables = [_product(k, count) for count in _LADDERS[k - 1] + _FURTHER[k - 1] * finest]
    first = np.cumsum([0, *(table.shape[1] for table in tables)], dtype=np.int64)
    return first, np.ascontiguousarray(np.hstack(tables))


def _product(k: int, count: int) -> Floats:
    nodes, log_weights = axis_rule(count)
    grid = np.indices((count,) * k).reshape(k, -1)
    table = np.vstack([nodes[grid], log_weights[grid].sum(axis=0)])
    squares = (table[:k] ** 2).sum(axis=0)
    if k > 1 and count <= _MOST_HERMITE:
        table = table[:, table[k] - squares / 2 > np.log(_FAINT_CORNER)]
    elif k > 1:
        table = table[:, squares <= 1.1 * nodes[-1] ** 2]
        for a in range(k - 1):  # an edge along the grid's lines would meet few distinct nodes
            table[a : a + 2] = _TURN @ table[a : a + 2]
    padding = np.zeros((k + 1, -table.shape[1] % _VECTOR))
    padding[k] = -np.inf
    return np.hstack([table, padding])


def axis_rule(count: int) -> tuple[Floats, Floats]:
    """Nodes z, and the log weights that integrate f(z) / sqrt(2 pi), for an f near exp(-z^2 / 2).

    A wholly censored group has a sharp edge and a long tail, for which Gauss-Hermite rules would
    need the square of the nodes that the trapezoid rule does on a stretched axis.
    """
    if count <= _MOST_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        return nodes, np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2
    bend, reach = 4, 2.5 * np.sqrt(count)
    t, step = np.linspace(-1, 1, count, retstep=True)
    end = np.arcsinh(reach / bend)
    weights = bend * np.cosh(end * t) * end * step
    return bend * np.sinh(end * t), np.log(weights / np.sqrt(2 * np.pi))
