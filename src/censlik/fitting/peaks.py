"""With truncation or a model for the scale there may be several peaks: climb from other starts."""

from __future__ import annotations

from copy import copy
from itertools import product

import numpy as np

from .._arrays import Flags, Floats, Indices
from .newton import Ascent, maximise
from .search import Search
from .status import Status, succeeded
from .sums import Sums

_NO_PEAK_FOUND = (
    Status.SCALE_TO_ZERO,
    Status.SCALE_TO_INFINITY,
    Status.NOT_IDENTIFIED,
    Status.NOT_CONVERGED,
)
# In the random problems of tests/fit_sweep.py, nearly every fit whose scale has a better value
# elsewhere has few rows for each coefficient, or a long climb.
_FEW_ROWS, _FEW_ROWS_FOR_SCALE_MODEL, _LONG_CLIMB = 4, 8, 8
_MOST_ROWS = 1000  # of a fit that is doubted
_HIGHER = 1e-6  # in rows of average weight
_DISCOUNT = 6.0  # added to the log sigma of rows that the mean is to ignore
_CAUTION = 1 / 4  # of the least move that can lead to another peak
_ROUGH_STEP = 0.3
_MOST_SCALE_COLUMNS, _MOST_ROUNDS = 16, 5


def try_other_scales(search: Search, start: Floats) -> list[Ascent]:
    """Climb again from the first start, in the users' coefficients, with its scale moved or tilted.

    That is for failures, and for fits whose likelihood seems far from a quadratic. Returns the
    climbs that passed a fit without reaching a peak.
    """
    objective, coordinates = search.objective, search.objective.coordinates
    modelled, size = objective.problems.modelled_scale, coordinates.size
    rough = objective.counts < (_FEW_ROWS_FOR_SCALE_MODEL if modelled else _FEW_ROWS) * size
    rough = (rough | (search.iterations > _LONG_CLIMB)) & (objective.counts <= _MOST_ROWS)
    rough &= not objective.bend  # with one sigma, a climb that is led astray ends at no peak
    doubted = (succeeded(search.status) & rough) | np.isin(search.status, _NO_PEAK_FOUND)
    if not len(which := np.flatnonzero(doubted)):
        return []
    start, level = coordinates.from_user(which, start[which]), coordinates.scale_level(which)
    slopes = (np.arange(size) >= search.p) & (coordinates.constant[which] == 0)
    shifts = [(shift, 0) for shift in (-4, -2, 2, 4)] if objective.problems.truncated else []
    if modelled:
        shifts += product((0, -3), (-12, -4, 4, 12))
    moves = [_stretch(search) * (a * level + b * slopes) for a, b in shifts]
    climbs = [_take_if_higher(search, which, start + move)[0] for move in moves]
    values = np.nan_to_num([ends.sums.value for ends in climbs], nan=-np.inf)
    fitted = succeeded(search.status[which])
    return [
        ends[fitted & (values.argmax(axis=0) == i) & (_lead(search, ends) > 100 * _HIGHER)]
        for i, ends in enumerate(climbs)
    ]


def try_other_means(search: Search) -> None:
    """Where the mean cannot suit all rows, it may follow one part, and leave the rest a wide scale.

    So each part that the scale's design marks out has the mean to itself for a step. Only if that
    moves the mean far can there be a valley on the way, and another peak beyond.
    """
    which = np.flatnonzero(search.status == Status.CONVERGED)
    for _ in range(_MOST_ROUNDS):
        if not len(which):
            return
        theta = search.theta[which]
        information = search.objective(which, theta).information
        moved = np.zeros(len(which), bool)
        for ignored in _ways_to_ignore_rows(search, which, information):
            tilted = theta + _stretch(search) * _DISCOUNT * ignored
            if len(far := _far_movers(search, which, tilted, ignored, information)):
                start = _by_blocks(search, which[far], tilted[far])
                moved[far] |= _take_if_higher(search, which[far], start)[1]
        which = which[moved]


def _ways_to_ignore_rows(search: Search, which: Indices, information: Floats) -> list[Floats]:
    """Steps that add 0 to log_scale at one end of a column's range, and 1 at the other.

    The last spares only rows at the lower end of all columns, such as a factor's reference level.
    """
    coordinates, p = search.objective.coordinates, search.p
    low, high = search.objective.problems.summary[which, :2].swapaxes(0, 1)
    varying = (low < high) & (np.arange(coordinates.size) >= p)
    slopes = np.divide(1, high - low, out=np.zeros(low.shape), where=varying)
    constant = coordinates.constant[which] * (np.arange(coordinates.size) >= p)

    def rising(slope: Floats, zero_at: Floats) -> Floats:
        at_zero = (slope * zero_at).sum(axis=1, keepdims=True)
        return coordinates.from_user(which, slope - at_zero * constant)

    count = min(varying.sum(axis=1).max(), _MOST_SCALE_COLUMNS)
    largest = np.argsort(-np.einsum("bjj->bj", information) * varying, axis=1)[:, :count]
    ways = []
    for column in largest.T:
        slope = slopes * (np.arange(coordinates.size) == column[:, None])
        ways += [rising(slope, low), rising(-slope, high)]
    return [*ways, rising(slopes, low)] if count > 1 else ways


def _far_movers(
    search: Search, which: Indices, tilted: Floats, ignored: Floats, information: Floats
) -> Indices:
    """A normal part of m rows has a peak of its own only if the move costs the rest over 2 m.

    Under censoring a wider scale alone moves the mean. So a far move is tried again, with all the
    scales shrunk until the rows have as much precision in all as they had.
    """
    mean, level = search.objective.blocks.mean, search.objective.coordinates.scale_level(which)
    rows = np.minimum(_form(information, ignored), _form(information, level - ignored))
    rows *= _stretch(search) ** 2 / 2  # the information of log sigma is 2 a row
    far, information = np.arange(len(which)), information[:, mean, mean]
    for _ in range(2):
        sums = search.objective(which[far], tilted)
        part = Sums.of(sums.information[:, mean, mean], sums.gradient[:, mean])
        kept = ~(_form(information[far], part.solve()[0]) / 2 < _CAUTION * 2 * rows[far])
        precision = part.diagonal.sum(axis=1) / np.einsum("bjj->b", information[far])
        shrink = _stretch(search) * np.log(precision)[:, None] / 2 * level[far]
        far, tilted = far[kept], (tilted + shrink)[kept]
        if not len(far):
            break
    return far


def _form(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("bj,bjk,bk->b", vectors, matrices, vectors)


def _by_blocks(search: Search, which: Indices, theta: Floats) -> Floats:
    """The best mean for this scale, and then the best scale for that mean."""
    objective, axes = copy(search.objective), np.eye(theta.shape[1])
    objective.short_step = _ROUGH_STEP
    for held in objective.blocks.scale, objective.blocks.mean:
        theta = maximise(objective, which, theta, held=axes[held]).theta
    return theta


def _take_if_higher(search: Search, which: Indices, theta: Floats) -> tuple[Ascent, Flags]:
    iterations = search.iterations[which]
    ends = search.climb(which, theta)
    search.iterations[which] = iterations
    higher = ends.clear & ~(_lead(search, ends) <= _HIGHER)
    search.succeed(ends[higher])
    return ends, higher


def _lead(search: Search, ends: Ascent) -> Floats:
    return (ends.sums.value - search.value[ends.which]) / search.row_weight(ends)


def _stretch(search: Search) -> int:
    return 2 if search.objective.family.counts else 1  # alpha is a variance
