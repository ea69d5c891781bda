"""With truncation or a model for the scale there may be several peaks: climb from other starts."""

from __future__ import annotations

from itertools import product

import numpy as np

from .._arrays import Flags, Floats, Indices
from .newton import Ascent
from .search import Search
from .status import Status
from .sums import Sums

_NO_PEAK_FOUND = (
    *(Status.SCALE_TO_ZERO, Status.SCALE_TO_INFINITY),
    *(Status.NOT_IDENTIFIED, Status.NOT_CONVERGED),
)
# In the random problems of tests/fit_sweep.py, nearly every fit that stops on a lower peak has few
# rows for each coefficient, or a long climb.
_FEW_ROWS, _FEW_ROWS_FOR_SCALE_MODEL, _LONG_CLIMB = 4, 8, 8
_MOST_ROWS = 1000  # of a fit that is doubted
_HIGHER = 1e-6  # in rows of average weight
_MOST_SUMS = 1 << 22


def doubtful_problems(search: Search) -> Indices:
    """Failures, and fits whose few rows or long climb show a likelihood far from a quadratic."""
    objective = search.objective
    few = _FEW_ROWS_FOR_SCALE_MODEL if objective.problems.modelled_scale else _FEW_ROWS
    rough = objective.counts < few * objective.coordinates.size
    rough = (rough | (search.iterations > _LONG_CLIMB)) & (objective.counts <= _MOST_ROWS)
    if objective.bend:  # with one sigma, a climb that is led astray does not end at a peak
        rough[:] = False
    succeeded = search.status <= Status.POISSON_LIMIT
    return np.flatnonzero((succeeded & rough) | np.isin(search.status, _NO_PEAK_FOUND))


def seek_higher(search: Search, which: Indices, start: Floats) -> list[Ascent]:
    """Take any higher peak, and return the climbs that passed a fit without reaching one.

    `start` is where each problem began, in the users' coefficients.
    """
    starts = _other_starts(search, which, start)
    size, escapes = starts.shape[2], []
    at_once = max(1, _MOST_SUMS // Sums.width(size))
    problems = max(1, at_once // starts.shape[1])
    for i, j in product(range(0, len(which), problems), range(0, starts.shape[1], at_once)):
        some, theta = which[i : i + problems], starts[i : i + problems, j : j + at_once]
        count, iterations = theta.shape[1], search.iterations[some]
        ends = search.climb(some.repeat(count), theta.reshape(-1, size))
        search.iterations[some] = iterations
        search.succeed(_highest(ends, count, ends.clear & ~(_lead(search, ends) <= _HIGHER)))
        fitted = search.status[ends.which] <= Status.POISSON_LIMIT
        escapes.append(_highest(ends, count, fitted & (_lead(search, ends) > 100 * _HIGHER)))
    return escapes


def _lead(search: Search, ends: Ascent) -> Floats:
    return (ends.sums.value - search.value[ends.which]) / search.row_weight(ends)


def _highest(ends: Ascent, count: int, eligible: Flags) -> Ascent:
    """Of each problem's `count` climbs, the best that is eligible, if any is."""
    values = np.where(eligible, ends.sums.value, -np.inf).reshape(-1, count)
    best = values.argmax(axis=1) + count * np.arange(len(values))
    return ends[best[eligible[best]]]


def _other_starts(search: Search, which: Indices, start: Floats) -> Floats:
    """(problems, starts, coordinates): the first start with its scale moved or tilted."""
    objective, p = search.objective, search.p
    coordinates = objective.coordinates
    start = coordinates.from_user(which, start)
    level = coordinates.scale_level(which)
    slopes = (np.arange(coordinates.size) >= p) & (coordinates.constant[which] == 0)
    shifts = [(shift, 0) for shift in (-4, -2, 2, 4)] if objective.problems.truncated else []
    if objective.problems.modelled_scale:
        shifts += product((0, -3), (-12, -4, 4, 12))
    stretch = 2 if objective.family.counts else 1  # alpha is a variance
    return np.stack([start + stretch * (a * level + b * slopes) for a, b in shifts], axis=1)
