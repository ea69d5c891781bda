"""Whether the scale is identified: on a ridge, the mean makes up for any change in it."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .newton import Ascent, maximise
from .objective import Regression

FAR_DRIFT = 8.0  # of log_scale
_END_ROUNDING = 1e-7  # relative; a climb may end far outside a window, where digits are lost


def best_mean(
    objective: Regression, which: Indices, theta: Floats, to_beat: Floats | None = None
) -> Ascent:
    """Climb from `theta` with its scale held."""
    blocks = objective.blocks
    scale = np.eye(blocks.n_scale, blocks.size, blocks.n_mean)
    return maximise(objective, which, theta, to_beat=to_beat, held=scale)


def is_level(held: Ascent, value: Floats, share: float = 1e-11) -> Flags:
    """Whether a climb with the scale held elsewhere came back to the same value."""
    return np.abs(held.sums.value - value) < share * np.abs(value)


def on_ridge(objective: Regression, ascent: Ascent, first: Floats) -> Flags:
    """Whether two scales far apart both give the value of a patient climb that began at `first`."""
    p, level = objective.blocks.n_mean, objective.coordinates.scale_level(ascent.which)
    ridge = np.zeros(len(ascent), bool)
    if not level.any():
        return ridge

    def compare(chosen: Flags, one: Floats, other: Floats) -> None:
        some = np.flatnonzero(chosen & ~ridge & level.any(axis=1))
        if len(some):
            value = ascent.sums.value[some]
            held = best_mean(objective, ascent.which[some], one[some], value)
            near = is_level(held, value, _END_ROUNDING)
            some, value = some[near], held.sums.value[near]
        if len(some):
            ridge[some] = is_level(best_mean(objective, ascent.which[some], other[some]), value)

    # A likelihood is also flat where its scale has run off, but only a ridge is as high back at
    # the first scale.
    drift = np.einsum("bj,bj->b", ascent.theta - first, level) / np.square(level).sum(axis=1)
    near_home = np.abs(ascent.theta - first)[:, p:].max(axis=1) <= FAR_DRIFT
    compare(near_home | ascent.converged, ascent.theta + 2 * level, ascent.theta - 2 * level)

    def back(shift: float, share: Floats | float) -> Floats:
        theta = ascent.theta + (shift - drift)[:, None] * level
        theta[:, :p] = (first + (ascent.theta - first) * share)[:, :p]
        return theta

    everywhere = np.ones(len(ascent), bool)
    compare(everywhere, back(0, 0), back(-1, 0))
    if not objective.family.counts:  # with one threshold, only mean / sigma is identified
        shrunk = np.exp(-drift)[:, None]
        compare(everywhere, back(0, shrunk), back(-1, shrunk / np.e))
    return ridge
