"""The search for a higher peak, in the models that can have several.

The negative binomial can peak both at alpha = 0, where it is the Poisson, and further out. With
truncation or a model for the scale, peaks can differ in the scale, or in the rows that the mean
follows.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from .._arrays import Flags, Floats, Indices
from .diagnosis import examine, is_level
from .newton import Ascent, Search, maximise
from .optimum import Status, succeeded
from .sums import Sums

_HIGHER = 1e-6  # in rows of average weight
_MOST_SUMS = 1 << 20  # numbers, for the starts or subsets that are taken at once
_TINY_LOG_ALPHA = -60.0
_VAGUE_LOG_ALPHA = 30.0  # a standard error
# In the random problems of tests/fit_sweep.py, nearly every fit whose scale has a better value
# elsewhere has few rows for each coefficient, or a long climb.
_FEW_ROWS, _FEW_ROWS_FOR_SCALE_MODEL, _LONG_CLIMB = 4, 8, 8
_MOST_ROWS = 1000  # of a fit that is doubted
_CAUTION = 3 / 4  # of the least misfit that can hide another peak
_DISCOUNT = 6.0  # added to the log sigma of rows that the mean is to ignore
_ROUGH_STEP = 0.3
_MOST_SCALE_COLUMNS, _MOST_ROUNDS = 16, 5


def seek_higher_peaks(search: Search, start: Floats) -> None:
    """`start` is where each problem's first climb began, in the users' coefficients."""
    problems = search.objective.problems
    if search.objective.may_be_poisson:
        _try_alpha(search, 0)
        if problems.truncated:  # a ridge can then end before alpha is 1
            _try_alpha(search, -6)
    if problems.modelled_scale or problems.truncated:
        _try_other_scales(search, start)
    if problems.modelled_scale:
        which = (search.status == Status.CONVERGED.value).nonzero()[0]
        for _ in range(_MOST_ROUNDS):
            if len(which):
                which = _try_other_means(search, which)


def without_plain_poissons(search: Search, ascent: Ascent) -> Ascent:
    """Settle the problems whose one alpha is best at 0, and return the others."""
    objective, p = search.objective, search.p
    rivals = (ascent.converged | (ascent.heading[:, p] < -0.4)).nonzero()[0]
    if not len(rivals):
        return ascent
    value = ascent.sums.value[rivals]
    to_beat = np.where(ascent.converged[rivals], value, -np.inf)
    poisson = search.climb(ascent.which[rivals], ascent.theta[rivals, :p], to_beat=to_beat)
    better = poisson.converged & (poisson.sums.value > value)
    if not np.count_nonzero(better):
        return ascent
    rivals, poisson = rivals[better], poisson[better]
    beside = np.column_stack([poisson.theta, np.full(len(rivals), _TINY_LOG_ALPHA)])
    limit = poisson.clear & (objective(poisson.which, beside).gradient[:, p] <= 0)
    search.succeed_at_poisson(poisson[limit])
    # Where the Poisson is better but no peak, a small alpha is better still: start from one.
    typical = poisson.sums.diagonal[:, 0] / poisson.sums.weight
    beside[:, p] = -2 - np.log(np.maximum(typical, 1))
    ascent.theta[rivals], ascent.converged[rivals] = beside, False
    return ascent[np.delete(np.arange(len(ascent)), rivals[limit])]


def _try_alpha(search: Search, log_alpha: float) -> None:
    """Hold each fit that says little of alpha against about this one.

    If means differ widely, a dip can hide a higher peak there. If every row is on one side of
    a threshold, the value may be the same.
    """
    objective, p = search.objective, search.p
    vague = search.status == Status.POISSON_LIMIT.value
    if not objective.problems.modelled_scale:
        vague |= search.inverse[:, p, p] > _VAGUE_LOG_ALPHA**2
    which = vague.nonzero()[0]
    if not len(which):
        return
    start, value = search.theta[which], search.value[which]
    same = np.abs(start[:, p] - log_alpha) < 1
    start[:, p:] = (log_alpha - 2 * same)[:, None] * objective.coordinates.scale_level(which)[:, p:]
    held = search.best_mean(which, start, to_beat=value)
    level = is_level(held, value)
    search.fail(which[level], Status.NOT_IDENTIFIED, True)
    close = ~level & (held.sums.value + 0.5 * search.row_weight(held) > value)
    if close.any():
        other = search.climb(which[close], held.theta[close])
        search.succeed(other[other.clear & (other.sums.value > value[close])])


def _try_other_scales(search: Search, start: Floats) -> None:
    """Climb again from the first start, with its scale moved or tilted.

    That is for failures, and for fits whose likelihood seems far from a quadratic.
    """
    objective, coordinates, status = search.objective, search.objective.coordinates, search.status
    modelled, size = objective.problems.modelled_scale, coordinates.size
    rough = objective.counts < (_FEW_ROWS_FOR_SCALE_MODEL if modelled else _FEW_ROWS) * size
    rough = (rough | (search.iterations > _LONG_CLIMB)) & (objective.counts <= _MOST_ROWS)
    rough &= not objective.bend  # with one sigma, a climb that is led astray ends at no peak
    no_peak = (status >= Status.SCALE_TO_ZERO.value) & (status <= Status.NOT_CONVERGED.value)
    if not len(which := (no_peak | (rough & succeeded(status))).nonzero()[0]):
        return
    in_scale = np.arange(size) >= search.p
    constant = in_scale & (coordinates.constant[which] != 0)
    slopes = in_scale & ~(constant & (constant.cumsum(axis=1) == 1))  # all but an intercept
    shifts = [(shift, 0) for shift in (-4, -2, 2, 4)] if objective.problems.truncated else []
    if modelled:
        shifts += product((0, -3), (-12, -4, 4, 12))
    for some in _batches(len(shifts), len(which), size):
        first, level = coordinates.from_user(which, start[which]), coordinates.scale_level(which)
        theta = [first + _stretch(search) * (a * level + b * slopes) for a, b in shifts[some]]
        ends = search.climb(np.tile(which, len(theta)), np.concatenate(theta), counted=False)
        _take_highest(search, ends)
        # A model for the scale is often unbounded, by fitting a few rows exactly, so only its peaks
        # count. With one scale, a climb that passes the peak may be on its way to a limit.
        passed = succeeded(status[ends.which]) & (_lead(search, ends) > 100 * _HIGHER)
        if not modelled and passed.any():
            examine(search, _highest(ends, passed), start)


def _try_other_means(search: Search, which: Indices) -> Indices:
    """Where the mean cannot suit all rows, it may follow some, and leave the rest a wide scale.

    So each subset that the mean misfits has it to itself for a start. Returns the problems that
    have found a higher peak.
    """
    objective, coordinates, p = search.objective, search.objective.coordinates, search.p
    theta, all_shares, moved = search.theta[which], _subsets(search, which), [which[:0]]
    for some in _batches(all_shares.shape[1], len(which), coordinates.size):
        shares = all_shares[:, some]
        sums = objective.problems.subset_sums(coordinates, which, theta, shares, True)
        fits, subsets = _misfitted(search, sums).reshape(len(which), -1).nonzero()
        if not len(fits):
            continue
        shares, problems, start = shares[fits, subsets], which[fits], theta[fits]
        ignored = (1 - shares[:, :1]) * coordinates.scale_level(problems)[:, p:] - shares[:, 1:]
        start[:, p:] += _stretch(search) * _DISCOUNT * ignored
        axes = np.eye(coordinates.size)
        for held in axes[p:], axes[:p]:  # the best mean for that scale, then the reverse
            start = maximise(objective, problems, start, held=held, short_step=_ROUGH_STEP).theta
        moved.append(_take_highest(search, search.climb(problems, start, counted=False)))
    return np.unique(np.concatenate(moved))


def _subsets(search: Search, which: Indices) -> Floats:
    """The shares that are 1 at one end of a scale column's range, and 0 at the other.

    The last subset is at the lower end of all columns, as a factor's reference level is.
    """
    problems, coordinates, p = search.objective.problems, search.objective.coordinates, search.p
    low, high, total = problems.summary[which].swapaxes(0, 1)
    slopes = np.divide(1, high - low, out=np.zeros(low.shape), where=low < high)
    slopes[:, :p] = 0
    count = min(np.count_nonzero(slopes, axis=1).max(), _MOST_SCALE_COLUMNS)
    average = (total / problems.counts[which, None] - low) * slopes
    commonest = np.argsort(-average, axis=1, kind="stable")[:, :count, None]
    rising = slopes[:, None] * (commonest == np.arange(coordinates.size))
    if count > 1:
        rising = np.concatenate([rising, slopes[:, None]], axis=1)
    upper = np.concatenate(
        [-rising @ low[..., None], coordinates.from_user(which, rising)[..., p:]], axis=2
    )
    lower = -upper
    lower[..., 0] += 1
    return np.concatenate([upper[:, :count], lower], axis=1)


def _misfitted(search: Search, subsets: Sums) -> Flags:
    """Whether a subset could have a peak of its own, by what it would gain from its own mean.

    For normal rows, the subset's likelihood is concave unless that gain is a quarter for each of
    its rows. If it is concave, the rest can be given up only for a gain of 2 for each of theirs.
    """
    gain = np.einsum("bj,bj->b", subsets.gradient, subsets.solve()[0]) / 2
    rows = _stretch(search) ** 2 / 2  # for a unit of information on log_scale
    own, rest = rows * subsets.extra, rows * (subsets.value - subsets.extra)
    return ~(gain < _CAUTION * np.minimum(own / 4, 2 * rest))


def _batches(count: int, problems: int, size: int) -> list[slice]:
    """Slices of so many starts or subsets for each problem, whose sums fit in memory."""
    step = max(1, _MOST_SUMS // (max(problems, 8) * Sums.width(size)))
    return [slice(first, first + step) for first in range(0, count, step)]


def _take_highest(search: Search, ends: Ascent) -> Indices:
    """Record each problem's highest clear peak, if it beats the last. Returns those problems."""
    higher = _highest(ends, ends.clear & ~(_lead(search, ends) <= _HIGHER))
    search.succeed(higher)
    return higher.which


def _highest(ends: Ascent, eligible: Flags) -> Ascent:
    """The best of each problem's eligible climbs, in the order of the problems."""
    order = np.flatnonzero(eligible)
    order = order[np.argsort(-ends.sums.value[order], kind="stable")]
    return ends[order[np.unique(ends.which[order], return_index=True)[1]]]


def _lead(search: Search, ends: Ascent) -> Floats:
    return (ends.sums.value - search.value[ends.which]) / search.row_weight(ends)


def _stretch(search: Search) -> int:
    return 2 if search.objective.family.counts else 1  # alpha is a variance
