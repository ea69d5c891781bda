"""Profile likelihoods: the best fits with a contrast held, and where they lose a given amount."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from .newton import maximise
from .objective import Regression

DAMPING = 1e-10  # of the mean's greatest curvature
LEVEL = 1e-4  # a loss of log-likelihood that counts as none
LOG_ALPHA_AT_ZERO = -40.0
_LEAST_FIRST_LOG_ALPHA = -3.0
_REACHED = 1e-6  # the gain that may remain, in rows of average weight
_SHORT_STEP = 1e-3  # a last step's gain is known to about its cube
_MOST_STEPS = 60


class Top(NamedTuple):
    """The highest points that some climbs reached, and whether there was no more to gain."""

    theta: Floats
    value: Floats
    gradient: Floats
    found: Flags


def climb(
    objective: Regression,
    which: Indices,
    theta: Floats,
    held: Floats | None = None,
    short_step: float | None = None,
) -> Top:
    """To a maximum, or as near to a supremum as matters. `held` is (len(which), r, P)."""
    p, count = objective.blocks.n_mean, len(which)
    top = Top(theta.copy(), np.full(count, np.nan), np.zeros(theta.shape), np.zeros(count, bool))
    if held is not None and objective.may_be_poisson:  # alpha = 0 is too flat to leave
        level = objective.coordinates.scale_level(which)[:, p:]
        log_alpha = (theta[:, p:] * level).sum(axis=1) / np.square(level).sum(axis=1)
        vanished = (log_alpha < _LEAST_FIRST_LOG_ALPHA) & ~held[..., p:].any(axis=(1, 2))
        top.theta[vanished, p:] = _LEAST_FIRST_LOG_ALPHA * level[vanished]
    left = np.flatnonzero(np.isfinite(theta).all(axis=1))
    for patient in (False, True):
        if not len(left):
            break
        normals = None if held is None else held[left]
        end = maximise(
            objective,
            which[left],
            top.theta[left],
            patient=patient,
            held=normals,
            damping=DAMPING,
            short_step=short_step,
        )
        row_weight = end.sums.weight / objective.counts[end.which]
        found = end.converged | (end.decrement < _REACHED * row_weight)
        for field, values in zip(
            top, (end.theta, end.sums.value, end.sums.gradient, found), strict=True
        ):
            field[left] = values
        left = left[~found]
    return top


class Paths:
    """Each leads from a peak through the best points with ``normal @ theta`` raised by t.

    A path sets out along its `heading`, which raises that by 1. Later climbs start on the line
    through its last two points.
    """

    def __init__(
        self,
        objective: Regression,
        which: Indices,
        theta: Floats,
        peak: Floats,
        normals: Floats,
        headings: Floats,
    ) -> None:
        self._objective, self._which, self._peak = objective, which, peak
        self._normals, self._at_peak = normals, (theta, headings)
        self._t, self._theta, self._headings = np.zeros(len(which)), theta.copy(), headings.copy()

    def loss(self, paths: Indices, t: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood that these paths lose by t, and its derivative."""
        # A point far past t may lie on another ridge, so that path starts again.
        again = paths[t < 0.7 * self._t[paths]]
        self._t[again] = 0
        self._theta[again], self._headings[again] = (x[again] for x in self._at_peak)
        run, last, headings = t - self._t[paths], self._theta[paths], self._headings[paths]
        start = last + run[:, None] * headings
        top = climb(
            self._objective, self._which[paths], start, self._normals[paths, None], _SHORT_STEP
        )
        # Beside rounding, a very short run would show no direction.
        moved = top.found & (np.abs(run) > 1e-6 * t)
        headings[moved] = (top.theta - last)[moved] / run[moved, None]
        self._headings[paths] = headings
        self._theta[paths[moved]], self._t[paths[moved]] = top.theta[moved], t[moved]
        return self._peak[paths] - top.value, -(top.gradient * headings).sum(axis=1)


def crossings(
    loss: Callable[[Indices, Floats], tuple[Floats, Floats]],
    drop: Floats,
    first: Floats,
    stride: Floats,
    far: Floats,
    tolerance: float,
    rows: Floats | float = 1e9,
) -> tuple[Floats, Floats]:
    """The t > 0 at which each profile's `loss` reaches `drop`, and its derivative there.

    Newton's method runs from `first` on the t statistic that the loss would stand for with so many
    exact normal `rows`, which is nearly straight. It keeps within a bracket, and within a `stride`
    that doubles. Once that statistic is right to the relative `tolerance`, a last step squares its
    error. A profile that levels off, or has not begun to fall by `far`, gives infinity. A loss that
    cannot be evaluated counts as too great.
    """
    t, slopes, going = first.copy(), np.zeros(len(first)), np.arange(len(first))
    inside, outside, rows = np.zeros(len(t)), np.full(len(t), np.inf), rows * np.ones(len(t))
    lost_inside = np.zeros(len(t))
    for steps in range(_MOST_STEPS):
        if not len(going):
            break
        here, longest = t[going], stride[going] * 2**steps
        lost, slope = loss(going, here)
        spent, goal = (2 * x / rows[going] for x in (np.maximum(lost, 0), drop[going]))
        root = np.sqrt(np.expm1(spent) / np.expm1(goal))
        rise = root * slope / (rows[going] * -np.expm1(-spent))
        # Far out, the slope is mostly the last climb's error, and the secant is the better guide.
        secant = (lost - lost_inside[going]) / (here - inside[going])
        lost_inside[going] = np.where(root < 1, lost, lost_inside[going])
        low = inside[going] = np.where(root < 1, here, inside[going])
        high = outside[going] = np.where(root < 1, outside[going], here)
        newton = here + np.clip((1 - root) / rise, -longest, longest)
        close = np.abs(root - 1) < tolerance
        bisection = np.clip((low + high) / 2, here - longest, here + longest)
        sound = (low < newton) & (newton < high)
        t[going], slopes[going] = np.where(sound, newton, np.where(close, here, bisection)), slope
        plateau = (lost > LEVEL) & (np.fmin(abs(slope), abs(secant)) * here < LEVEL * lost)
        level = plateau | ((here > far[going]) & (slope * here < LEVEL))
        level &= np.isinf(high) & ~close
        t[going[level]] = np.inf
        going = going[~(close | level | (high - low < tolerance**2 * here))]
    return t, slopes
