"""Quantiles of any function under a density on boxes.

Boxes that lie wholly above or below the quantile are counted and dropped. Those that its level
set may cross are cut finer, until the function is linear and the density flat on each.
"""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from .patches import Patches, flat
from .weighted import LARGEST, reaching

_NODES_BY_DEPTH = (7, 5, 4, 3, 3, 3, 3, 3, 3, 3)  # smaller cells need fewer
_TOLERANCE = 1e-9  # of the probability that a cell may put on the wrong side
_MOST_CELLS = 4000


def quantile(patches: Patches, tail: float) -> float:
    at_nodes, settled = patches.values.ravel(), np.empty((6, 0))
    for count in (*_NODES_BY_DEPTH, None):
        cells, error = _described(patches)
        cells = np.hstack([cells, settled])
        mass, low, high = cells[:3]
        least, most = float(reaching(low, mass, tail)), float(reaching(high, mass, tail))
        tail -= mass[high < least].sum()
        crossed = (high >= least) & (low <= most)
        finer = np.flatnonzero(crossed[: len(error)] & (error > _TOLERANCE))
        finer = finer[np.argsort(-error[finer])[:_MOST_CELLS]]
        if count is None or not len(finer) or least == most:
            break
        crossed[finer] = False
        settled, patches = cells[:, crossed], patches[finer].subdivided(4, count)
    found = _solve(cells[:, crossed], tail, least, most)
    # Interpolation blurs the values of a step function by a rounding error.
    nearest = at_nodes[np.abs(at_nodes - found).argmin()]
    found = nearest if abs(nearest - found) <= 1e-12 * abs(nearest) else found
    return found if abs(found) < LARGEST / 2 else found * np.inf


def _described(patches: Patches) -> tuple[Floats, Floats]:
    """Each cell's mass, bounds, mean and greater and lesser rise; and the error of that model."""
    # With the boxes on the last axis, each reduction runs over long rows.
    values, log = (np.moveaxis(part, 0, -1).copy() for part in (patches.values, patches.log))
    nodes, mass = tuple(range(values.ndim - 1)), patches.mass
    low, high = values.min(axis=nodes), values.max(axis=nodes)
    above = np.einsum("kn,kn->k", flat(patches.values) - low[:, None], patches.weights)
    mean, rises = low + above / (mass + 1e-300), np.zeros((2, len(mass)))
    for axis in nodes:
        rise = values.take(-1, axis=axis) - values.take(0, axis=axis)
        rises[axis] = np.abs(rise.mean(axis=nodes[:-1]))
    span = high - low
    # The rest of the span is curvature, by which the function may also exceed its nodes' values.
    bend = np.abs(span - rises.sum(axis=0)) + np.abs(low + high - 2 * mean)
    error = mass * np.minimum(np.ptp(log, axis=nodes) / 8 + bend / (span + 1e-300), 1)
    error[span <= 1e-13 * np.abs(mean)] = 0
    margin = bend * (2 / patches.values.shape[1]) ** 2
    cells = np.stack(
        [mass, low - margin, high + margin, mean, rises.max(axis=0), rises.min(axis=0)]
    )
    return cells, error


def _solve(cells: Floats, tail: float, least: float, most: float) -> float:
    """Bisect, taking the function in each cell as a sum of two uniform variables."""
    mass, _, _, mean, greater, lesser = cells
    greater, lesser = greater + 1e-300, lesser + 1e-300

    def ramp(x: Floats) -> Floats:
        corner = np.maximum(lesser / 2 - np.abs(x), 0)
        return np.maximum(x, 0) + corner * (corner / lesser) / 2

    for _ in range(40):
        middle = (least + most) / 2
        x = np.clip(middle - mean, -greater, greater)
        if mass @ ((ramp(x + greater / 2) - ramp(x - greater / 2)) / greater) < tail:
            least = middle
        else:
            most = middle
    return most
