"""The least upper bound of a likelihood that has no maximum, and its profile along a contrast.

Under separation some rows' probabilities rise to 1 as the coefficients run off, and the other rows
have an ordinary maximum. Newton's method cuts what the former still lack by a constant factor each
step, so it comes within 1e-8 of the supremum at a finite point.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .objective import Regression
from .profiles import DAMPING, LEVEL, Paths, climb, crossings
from .start import least_squares
from .sums import Kind, Sums

_SHORT_STEP = 1e-5
_FAR = 30  # in units of eta, or in sigmas
_TOLERANCE = 3e-3  # of `crossings`


class Supremum:
    """For each problem of `which`, a point at the supremum or as good as; NaN if none is `found`.

    It is climbed to from `start`, with any `held` normals, (len(which), r, P), as they are there.
    """

    def __init__(
        self, objective: Regression, which: Indices, start: Floats, held: Floats | None = None
    ) -> None:
        self.objective, self.which, self._start = objective, which, start
        self.theta, self.value, _, self.found = climb(objective, which, start, held, _SHORT_STEP)
        self._forget(~self.found)

    @classmethod
    def of(cls, objective: Regression, wanted: Flags) -> Supremum:
        """Of all the objective's problems, with NaN for those that are not `wanted`."""
        start = np.full((len(wanted), objective.blocks.size), np.nan)
        start[wanted] = least_squares(objective, np.flatnonzero(wanted))[0]
        limit = cls(objective, np.arange(len(wanted)), start)
        if not objective.family.counts:  # sigma must be measured by the rows that remain
            curvature = limit._sums.diagonal[:, objective.blocks.scale].max(axis=1)
            limit._forget(~(curvature > 1e-3 * limit._sums.weight / objective.counts))
        return limit

    def _forget(self, lost: Flags) -> None:
        self.found[lost], self.theta[lost], self.value[lost] = False, np.nan, np.nan

    @cached_property
    def params(self) -> Floats:
        return self.objective.coordinates.to_user(self.which, self.theta)

    @cached_property
    def free(self) -> Floats:
        """The projections on the directions that move only rows whose probability has reached 1."""
        objective, size = self.objective, self.theta.shape[1]
        free, some = np.zeros((len(self.which), size, size)), np.flatnonzero(self.found)
        gram = objective.sums(Kind.UNSATURATED, self.which[some], self.theta[some])
        if objective.prior is not None:
            gram.information[:] += objective.pinned_gram(self.which[some], size)
        singular = gram.singular()
        free[some[singular]] = gram[singular].onto_null_space()
        return free

    @property
    def cov(self) -> Floats:
        """Of theta: a generalised inverse of the information, good for what `determines` passes."""
        fixed = np.eye(self.theta.shape[1]) - self.free
        return np.where(self.found[:, None, None], fixed @ self._inverse @ fixed, np.nan)

    def determines(self, contrasts: Floats) -> Flags:
        """(k, r): whether the rows that do not run off fix each of r contrasts of params."""
        normals = self._normals(contrasts, np.arange(len(self.which)))
        loose = np.abs(normals @ self.free).max(axis=2)
        return self.found[:, None] & (loose <= 1e-7 * np.abs(normals).max(axis=2))

    def restricted(self, contrasts: Floats, values: ArrayLike, which: Indices) -> Supremum:
        """Some of the suprema, subject to ``contrasts @ params == values``.

        The contrasts, (r, P), must be linearly independent. `values` broadcasts to (len(which), r).
        """
        normals = self._normals(contrasts, which)
        change = np.asarray(values) - self.params[which] @ contrasts.T
        start = self.theta[which] + self._cheapest(which, normals, change)
        return Supremum(self.objective, self.which[which], start, normals)

    def bounds(
        self, contrast: Floats, drop: Floats, rows: Floats, which: Indices
    ) -> tuple[Floats, Floats]:
        """Where the contrast's profile has lost `drop`, and how steeply, each (len(which), 2).

        An end is infinite if it never does. `rows` is as for `crossings`.
        """
        both, drop, rows = which.repeat(2), drop.repeat(2), rows.repeat(2)
        sides = np.tile([-1.0, 1.0], len(which))
        normal = self._normals(contrast[None], both)[:, 0] * sides[:, None]
        heading = self._cheapest(both, normal[:, None], np.ones((len(both), 1)))
        theta, peak, free = self.theta[both], self.value[both], self.free[both]
        run_off = _times(free, theta - self._start[both])
        back = -(run_off * normal).sum(axis=1)
        sigma = (
            1
            if self.objective.family.counts
            else np.exp(self._sums.extra / self._sums.weight)[both]
        )
        least = np.linalg.norm(normal, axis=1) * sigma
        unit = np.maximum(least, np.abs(back) / 10)

        # One long jump, which moves only rows that have run off, settles most unbounded sides.
        jump = 2 * _FAR * (_times(free, heading) * (unit + back)[:, None] + run_off)
        lost = peak - self.objective(self.which[both], theta + jump, Kind.VALUE).value
        at = np.flatnonzero(~((lost < LEVEL) & ((jump * normal).sum(axis=1) > _FAR * unit)))

        # Rows that ran off began at their limits, and a bound lies a few errors past the way back.
        errors = np.sqrt(rows * np.expm1(2 * drop / rows))
        first = (np.maximum(back, 0) + errors * least / 4)[at]
        paths = Paths(
            self.objective, self.which[both[at]], theta[at], peak[at], normal[at], heading[at]
        )
        t, slopes = np.full((2, len(both)), np.inf)
        t[at], slopes[at] = crossings(
            paths.loss, drop[at], first, _FAR * unit[at], _FAR * unit[at], _TOLERANCE, rows[at]
        )
        return (self.params[both] @ contrast + sides * t).reshape(-1, 2), slopes.reshape(-1, 2)

    def _normals(self, contrasts: Floats, which: Indices) -> Floats:
        stacked = np.broadcast_to(contrasts, (len(which), *contrasts.shape))
        return self.objective.coordinates.pull_back(self.which[which], stacked)

    def _cheapest(self, which: Indices, normals: Floats, change: Floats) -> Floats:
        """The step that makes this change in ``normals @ theta`` at least cost to the quadratic."""
        p, ways = self.objective.blocks.n_mean, normals @ self._inverse[which]
        if not normals[..., p:].any():
            ways[..., p:] = 0  # far from the peak, the quadratic says nothing useful of the scale
        step = np.zeros((len(which), ways.shape[2]))
        for along in (ways, normals):  # the second makes up what rounding cost the first
            lacking = Sums.of(along @ normals.swapaxes(1, 2), change - _times(normals, step))
            step += _times(along.swapaxes(1, 2), lacking.solve()[0])
        return step

    @cached_property
    def _sums(self) -> Sums:
        size, found = self.theta.shape[1], self.found
        sums = Sums(np.full((len(self.which), Sums.width(size)), np.nan), size)
        sums.data[found] = self.objective(self.which[found], self.theta[found]).dense().data
        return sums

    @cached_property
    def _inverse(self) -> Floats:
        """Of the information, damped so that it has one."""
        sums, blocks = Sums(self._sums.data.copy(), self._sums.size), self.objective.blocks
        for block in blocks.mean, blocks.scale:
            diagonal = sums.diagonal[:, block]
            diagonal += DAMPING * np.abs(diagonal).max(axis=1, keepdims=True, initial=0)
        inverse = sums.inverse()
        lost = self.found & np.isnan(inverse[:, 0, 0])
        inverse[lost] = np.eye(sums.size) / (np.abs(sums.diagonal[lost, None]) + 1e-100)
        return inverse


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("bij,bj->bi", matrices, vectors)
