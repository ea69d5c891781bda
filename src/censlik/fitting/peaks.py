"""With truncation or a model for the scale there may be several peaks: climb from other starts."""

from __future__ import annotations

from itertools import product

import numpy as np

from .._arrays import Floats
from .newton import Ascent
from .outcomes import Outcomes
from .status import Status
from .sums import Flags, Indices, Sums

_UNEXPLAINED = (
    *(Status.SCALE_TO_ZERO, Status.SCALE_TO_INFINITY),
    *(Status.NOT_IDENTIFIED, Status.NOT_CONVERGED),
)
_FEW_ROWS = 8  # for each coefficient
_SOME_ROWS = 200
_LONG_CLIMB = 10
_HIGHER = 1e-6  # in rows of average weight
_MOST_SUMS = 1 << 22


def doubtful_problems(outcomes: Outcomes) -> Indices:
    """Failures, and fits whose few rows or long climb show a likelihood far from a quadratic."""
    objective, solution = outcomes.objective, outcomes.solution
    rows = objective.counts / objective.coordinates.size
    rough = (rows < _FEW_ROWS) | ((rows < _SOME_ROWS) & (solution.iterations > _LONG_CLIMB))
    if objective.bend:  # with one sigma, a climb that is led astray does not end at a peak
        rough[:] = False
    succeeded = solution.status <= Status.POISSON_LIMIT
    return np.flatnonzero((succeeded & rough) | np.isin(solution.status, _UNEXPLAINED))


def seek_higher(outcomes: Outcomes, which: Indices, start: Floats) -> list[Ascent]:
    """Take any higher peak, and return the climbs that passed a fit without reaching one.

    `start` is where each problem began, in the users' coefficients.
    """
    starts = _other_starts(outcomes, which, start)
    count, size = starts.shape[1:]
    at_once = max(1, _MOST_SUMS // (count * Sums.width(size)))
    escapes = []
    for first in range(0, len(which), at_once):
        some = slice(first, first + at_once)
        iterations = outcomes.solution.iterations[which[some]]
        ends = outcomes.climb(which[some].repeat(count), starts[some].reshape(-1, size))
        outcomes.solution.iterations[which[some]] = iterations
        outcomes.succeed(_highest(ends, count, ends.clear & ~(_lead(outcomes, ends) <= _HIGHER)))
        fitted = outcomes.solution.status[ends.which] <= Status.POISSON_LIMIT
        escapes.append(_highest(ends, count, fitted & (_lead(outcomes, ends) > 100 * _HIGHER)))
    return escapes


def _lead(outcomes: Outcomes, ends: Ascent) -> Floats:
    return (ends.sums.value - outcomes.value[ends.which]) / outcomes.row_weight(ends)


def _highest(ends: Ascent, count: int, eligible: Flags) -> Ascent:
    """Of each problem's `count` climbs, the best that is eligible, if any is."""
    values = np.where(eligible, ends.sums.value, -np.inf).reshape(-1, count)
    best = values.argmax(axis=1) + count * np.arange(len(values))
    return ends[best[eligible[best]]]


def _other_starts(outcomes: Outcomes, which: Indices, start: Floats) -> Floats:
    """(problems, starts, coordinates): the first start with its scale moved or tilted."""
    objective, p = outcomes.objective, outcomes.p
    coordinates = objective.coordinates
    start = coordinates.from_user(which, start)
    level = coordinates.scale_level(which)
    slopes = (np.arange(coordinates.size) >= p) & (coordinates.constant[which] == 0)
    shifts = [(shift, 0) for shift in (-4, -2, 2, 4)] if objective.data.truncated else []
    if objective.data.modelled_scale:
        shifts += product((0, -3), (-12, -4, 4, 12))
    stretch = 2 if objective.family.counts else 1  # alpha is a variance
    return np.stack([start + stretch * (a * level + b * slopes) for a, b in shifts], axis=1)
