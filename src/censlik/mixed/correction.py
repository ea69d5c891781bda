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

from .._arrays import Floats

_NOTABLE_LEVEL = 5e-3  # a smaller correction, of any one level, moves no estimate
_NODES, _LEVEL_ERROR = (14, 28, 64, 128), 1e-3
_STEP = 0.2  # in standard errors
_NOTABLE_CURVATURE = 5e-3  # as a share of the information


class Quadratic(NamedTuple):
    centre: Floats
    value: float
    gradient: Floats
    information: Floats

    def at(self, theta: Floats) -> tuple[float, Floats]:
        step = theta - self.centre
        gradient = self.gradient - self.information @ step
        return self.value + float(step @ (self.gradient + gradient)) / 2, gradient


def quadratic_correction(
    by_level: Callable[[Floats, int], Floats], theta: Floats, axes: Floats
) -> Quadratic | None:
    """`by_level` takes a point and a number of nodes. Each of `axes` is one standard error long."""
    nodes, here, size = _NODES[0], by_level(theta, _NODES[0]), len(theta)
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    if np.abs(here).max() > _NOTABLE_LEVEL:
        for more in _NODES[1:]:
            finer = by_level(theta, more)
            if not np.abs(finer - here).max() > _LEVEL_ERROR:
                break
            nodes, here = more, finer

        def gain(step: Floats) -> float:
            return float((by_level(theta + step, nodes) - here).sum())

        steps = _STEP * axes
        up, down = np.array([(gain(step), gain(-step)) for step in steps]).T
        curvature[np.diag_indices(size)] = up + down
        for i, j in combinations(np.flatnonzero(abs(up + down) > _NOTABLE_CURVATURE * _STEP**2), 2):
            curvature[i, j] = curvature[j, i] = gain(steps[i] + steps[j]) - up[i] - up[j]
        back = np.linalg.inv(steps)
        gradient, curvature = back @ (up - down) / 2, back @ curvature @ back.T
    known = np.isfinite(here.sum() + curvature.sum())
    return Quadratic(theta, here.sum(), gradient, -curvature) if known else None
