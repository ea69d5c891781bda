"""What expectation propagation misses where a level's effect is far from normal.

Each site sees the others as normal. If they all bend one way, as those of a wholly censored level
do, the errors add up. Given that level's effect its sites are nearly independent, so one integral
over the effect puts this right (Cseke and Heskes 2011). The sum of these corrections is small and
smooth, so a quadratic stands in for it near the optimum.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats

_NOTABLE_LEVEL = 5e-3  # a smaller correction, of any one level, moves no estimate
_NODES, _LEVEL_ERROR = (14, 28, 64, 128), 1e-3
_STEP, _FAINT_STEP = 0.2, 0.05  # in standard errors
_NOTABLE_CURVATURE = 5e-3  # as a share of the information


class Quadratic(NamedTuple):
    """In theta, but for the coordinates that are `squared` first."""

    squared: Flags
    centre: Floats
    value: float
    gradient: Floats
    information: Floats

    def at(self, theta: Floats) -> tuple[float, Floats, Floats]:
        """The value, and the gradient and information in theta."""
        step = np.where(self.squared, theta**2, theta) - self.centre
        gradient = self.gradient - self.information @ step
        turn = np.where(self.squared, 2 * theta, 1)
        value = self.value + float(step @ (self.gradient + gradient)) / 2
        information = turn[:, None] * self.information * turn - np.diag(2 * self.squared * gradient)
        return value, turn * gradient, information


def quadratic_correction(
    corrections: Callable[[Floats, int], Floats], theta: Floats, information: Floats, faint: Flags
) -> Quadratic | None:
    """`corrections` gives each level's, from a point and a number of nodes.

    A small correction is taken as constant, unless a loading is `faint`. That loading's error goes
    as one over its size, so the least correction tells, and it is smoother in the square.
    """
    turn = np.where(faint, 2 * theta, 1)
    length = _FAINT_STEP if faint.any() else _STEP
    steps = length * standard_steps(information / turn[:, None] / turn)
    centre = np.where(faint, np.maximum(theta**2, 2 * np.abs(steps).max(axis=0)), theta)

    def by_level(point: Floats, nodes: int) -> Floats:
        return corrections(np.where(faint, np.copysign(np.abs(point) ** 0.5, theta), point), nodes)

    nodes, here, size = _NODES[0], by_level(centre, _NODES[0]), len(theta)
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    if faint.any() or np.abs(here).max() > _NOTABLE_LEVEL:
        for more in _NODES[1:]:
            finer = by_level(centre, more)
            if not np.abs(finer - here).max() > _LEVEL_ERROR:
                break
            nodes, here = more, finer

        def gain(step: Floats) -> float:
            return float((by_level(centre + step, nodes) - here).sum())

        up, down = np.array([(gain(step), gain(-step)) for step in steps]).T
        curvature[np.diag_indices(size)] = up + down
        curved = faint.any() | (abs(up + down) > _NOTABLE_CURVATURE * length**2)
        for i, j in combinations(np.flatnonzero(curved), 2):
            curvature[i, j] = curvature[j, i] = gain(steps[i] + steps[j]) - up[i] - up[j]
        back = np.linalg.inv(steps)
        gradient, curvature = back @ (up - down) / 2, back @ curvature @ back.T
    known = np.isfinite(here.sum() + curvature.sum())
    return Quadratic(faint, centre, here.sum(), gradient, -curvature) if known else None


def standard_steps(information: Floats) -> Floats:
    """Uncorrelated steps, a row each, of one standard error or else of at most 1."""
    units = np.maximum(np.abs(information.diagonal()), 1e-100) ** -0.5
    sizes, axes = np.linalg.eigh(units[:, None] * information * units)
    steps = units * ((axes * np.maximum(np.abs(sizes), 1e-8) ** -0.5) @ axes.T)
    return steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)
