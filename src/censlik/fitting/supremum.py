"""The least upper bound of a likelihood, attained or not, and its profile along a contrast.

Under separation some rows' probabilities rise to 1 as the coefficients run off, and the other rows
have an ordinary maximum. Newton's method cuts what the former still lack by a constant factor each
step, so it comes within 1e-8 of the supremum at a finite point.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .newton import maximise
from .objective import LogPrior, Regression
from .optimum import Optimum
from .passes import Problems
from .start import least_squares
from .status import Status
from .sums import Kind, Sums

_DAMPING = 1e-10  # of the mean's greatest curvature
_SHORT_STEP = 1e-5
_REACHED = 1e-6  # the gain that may remain, in rows of average weight
_LOG_ALPHA_AT_ZERO, _LEAST_FIRST_LOG_ALPHA = -40.0, -3.0
_FAR = 30  # in units of eta, or in sigmas
_LEVEL = 1e-4  # a loss of log-likelihood that counts as none
_ROOT_ERROR = 5e-3  # before a last Newton step, which squares it
_PROFILE_STEPS = 40


@dataclass
class Supremum:
    """For each problem of `which`, a point at the supremum or as good as; NaN if none was found."""

    objective: Regression
    which: Indices
    theta: Floats
    travel: Floats  # from where the climb began
    sums: Sums
    found: Flags

    @property
    def value(self) -> Floats:
        return self.sums.value

    @cached_property
    def params(self) -> Floats:
        return self.objective.coordinates.to_user(self.which, self.theta)

    @cached_property
    def cov(self) -> Floats:
        """A generalised inverse of the observed information, good for what `determines` passes."""
        fixed = np.eye(self.theta.shape[1]) - self.free
        return self.objective.coordinates.covariance(self.which, fixed @ self._inverse @ fixed)

    def determines(self, contrasts: Floats) -> Flags:
        """(k, r): whether the rows that do not run off fix each of r contrasts of params."""
        normals = self._normals(contrasts, np.arange(len(self.which)))
        loose = np.abs(normals @ self.free).max(axis=2)
        return self.found[:, None] & (loose <= 1e-7 * np.abs(normals).max(axis=2))

    def restricted(
        self, contrasts: Floats, values: ArrayLike = 0, which: Indices | None = None
    ) -> Supremum:
        """The suprema subject to ``contrasts @ params == values``, for some or all of these.

        The contrasts, (r, P), must be linearly independent. `values` broadcasts to (len(which), r).
        """
        which = np.arange(len(self.which)) if which is None else which
        excess = self.params[which] @ contrasts.T - np.asarray(values)
        return self._moved(which, self._normals(contrasts, which), -excess)

    def bounds(self, contrast: Floats, drop: ArrayLike, which: Indices | None = None) -> Floats:
        """(m, 2): where the contrast's profile has fallen by `drop`; infinite if it never does."""
        which = np.arange(len(self.which)) if which is None else which
        both, sides = which.repeat(2), np.tile([-1.0, 1.0], len(which))
        reach = np.sqrt(2 * np.broadcast_to(np.asarray(drop), len(which))).repeat(2)
        normals = self._normals(contrast[None], both) * sides[:, None, None]
        with np.errstate(all="ignore"):
            ends = self.params[both] @ contrast + sides * self._distances(both, normals, reach)
        return ends.reshape(-1, 2)

    def _distances(self, which: Indices, normals: Floats, reach: Floats) -> Floats:
        """How far along each normal the root of the deviance is `reach`."""
        normal, sums = normals[:, 0], self.sums[which]
        way = (normals @ self._inverse[which])[:, 0]  # the cheapest that changes the contrast
        variance = np.einsum("bj,bj->b", way, normal)
        run_off = (self.free @ self.travel[..., None])[which, :, 0]
        back = -np.einsum("bj,bj->b", run_off, normal)
        sigma = 1 if self.objective.family.counts else np.exp(sums.extra / sums.weight)
        unit = np.maximum(np.linalg.norm(normal, axis=1) * sigma, np.abs(back) / 10)
        far = _FAR * unit

        # One long jump, which moves only rows that have run off, settles most unbounded sides.
        jump = 2 * _FAR * (way * ((unit + back) / variance)[:, None] + run_off)
        jump = (self.free[which] @ jump[..., None])[..., 0]
        value = self.objective(self.which[which], self.theta[which] + jump, Kind.VALUE).value
        unbounded = (sums.value - value < _LEVEL) & (np.einsum("bj,bj->b", jump, normal) > far)

        # Rows that ran off began at their limits, so the way back leads near to any bound.
        first = np.where(back > unit, back, np.minimum(reach * np.sqrt(variance), 4 * unit))
        distances, rest = np.full(len(which), np.inf), np.flatnonzero(~unbounded)
        distances[rest] = self._crossings(
            which[rest], normals[rest], reach[rest], first[rest], far[rest]
        )
        return distances

    def _crossings(
        self, which: Indices, normals: Floats, reach: Floats, t: Floats, far: Floats
    ) -> Floats:
        """By Newton's method from `t`, in a bracket. A profile level past `far` stays so."""
        inside, outside = np.zeros(len(which)), np.full(len(which), np.inf)
        distances, going = np.full(len(which), np.nan), np.flatnonzero(self.found[which])
        last, rows, last_t = self, which[going], inside[going]
        for _ in range(_PROFILE_STEPS):
            if not len(going):
                break
            here, normal = t[going], normals[going, 0]
            last = last._moved(rows, normals[going], (here - last_t)[:, None])
            root = np.sqrt(2 * np.maximum(self.value[which[going]] - last.value, 0))
            fall = -(last.sums.gradient * normal).sum(axis=1) / np.square(normal).sum(axis=1)
            short = reach[going] - root
            low = inside[going] = np.where(short > 0, here, inside[going])
            high = outside[going] = np.where(short > 0, outside[going], here)
            newton = here + short * root / fall
            sound = (newton > low) & (newton < np.minimum(high, 3 * here))
            t[going] = np.where(sound, newton, np.minimum(0.5 * (low + high), 3 * here))
            close = np.abs(short) < _ROOT_ERROR
            level = np.isinf(high) & (here > far[going]) & (fall * here < _LEVEL)
            distances[going[close]], distances[going[level]] = newton[close], np.inf
            rows = np.flatnonzero(last.found & ~close & ~level)
            going, last_t = going[rows], here[rows]
        return distances

    def _normals(self, contrasts: Floats, which: Indices) -> Floats:
        stacked = np.broadcast_to(contrasts, (len(which), *contrasts.shape))
        return self.objective.coordinates.pull_back(self.which[which], stacked)

    def _moved(self, which: Indices, normals: Floats, change: Floats) -> Supremum:
        """Change ``normals @ theta`` at the least cost to the quadratic, and climb with it held."""
        objective, p = self.objective, self.objective.blocks.n_mean
        ways = normals @ self._inverse[which]
        if not normals[..., p:].any():
            ways[..., p:] = 0  # far from the peak, the quadratic says nothing useful of the scale
        amounts = Sums.of(ways @ normals.swapaxes(1, 2), change).solve()[0]
        theta = self.theta[which] + (amounts[:, None] @ ways)[:, 0]
        lacking = change - (normals @ (theta - self.theta[which])[..., None])[..., 0]
        amounts = Sums.of(normals @ normals.swapaxes(1, 2), lacking).solve()[0]
        theta += (amounts[:, None] @ normals)[:, 0]
        if (
            objective.may_be_poisson and not normals[..., p:].any()
        ):  # alpha = 0 is too flat to leave
            vanished = self.sums.extra[which] < _LEAST_FIRST_LOG_ALPHA * self.sums.weight[which]
            level = objective.coordinates.scale_level(self.which[which[vanished]])
            theta[vanished, p:] = _LEAST_FIRST_LOG_ALPHA * level[:, p:]
        return _climb(objective, self.which[which], theta, normals)

    @cached_property
    def _inverse(self) -> Floats:
        """Of the information, or of its diagonal where a held point leaves it indefinite."""
        sums, blocks = Sums(self.sums.data.copy(), self.sums.size), self.objective.blocks
        for block in blocks.mean, blocks.scale:
            diagonal = sums.diagonal[:, block]
            diagonal += _DAMPING * np.abs(diagonal).max(axis=1, keepdims=True, initial=0)
        inverse = sums.inverse()
        lost = np.isnan(inverse[:, 0, 0])
        diagonal = np.abs(sums.diagonal[lost]) + 1e-100
        inverse[lost] = np.eye(self.sums.size) / diagonal[:, None]
        return inverse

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


def supremum(problems: Problems, optimum: Optimum, prior: LogPrior | None = None) -> Supremum:
    """The optimum where there is one, and its limit under separation."""
    objective = Regression(problems, optimum.coordinates, prior)
    objective.short_step = _SHORT_STEP
    everyone, theta = np.arange(len(optimum)), optimum.theta.copy()
    if optimum.at_boundary.any():
        level = objective.coordinates.scale_level(everyone)
        np.copyto(theta, _LOG_ALPHA_AT_ZERO * level, where=optimum.at_boundary)
    if len(separated := np.flatnonzero(optimum.status == Status.SEPARATION)):
        with np.errstate(all="ignore"):
            theta[separated] = least_squares(objective, separated)[0]
    limit = _climb(objective, everyone, theta)
    if not objective.family.counts:  # sigma must be measured by the rows that remain
        curvature = limit.sums.diagonal[:, objective.blocks.scale].max(axis=1)
        lost = ~optimum.ok & ~(curvature > 1e-3 * limit.sums.weight / objective.counts)
        limit.found[lost], limit.theta[lost], limit.sums.data[lost] = False, np.nan, np.nan
    return limit


def _climb(
    objective: Regression, which: Indices, theta: Floats, held: Floats | None = None
) -> Supremum:
    size, found = theta.shape[1], np.zeros(len(which), bool)
    sums = Sums(np.full((len(which), Sums.width(size)), np.nan), size)
    start, some = theta.copy(), np.flatnonzero(np.isfinite(theta).all(axis=1))
    for patient in (False, True):
        if not len(some):
            break
        normals = None if held is None else held[some]
        with np.errstate(all="ignore"):
            end = maximise(
                objective, which[some], theta[some], patient=patient, held=normals, damping=_DAMPING
            )
            reached = end.decrement < _REACHED * end.sums.weight / objective.counts[end.which]
        done, theta[some] = some[reached], end.theta
        found[done], sums.data[done], some = True, end.sums.dense().data[reached], some[~reached]
    theta[~found] = np.nan
    return Supremum(objective, which, theta, theta - start, sums, found)
