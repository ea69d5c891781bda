"""The negative binomial can peak both at alpha = 0, where it is the Poisson, and further out."""

from __future__ import annotations

import numpy as np

from .identification import best_mean, is_level
from .newton import Ascent
from .search import Search
from .status import Status

_TINY_LOG_ALPHA = -60.0
_VAGUE_LOG_ALPHA = 30.0  # a standard error


def without_plain_poissons(search: Search, ascent: Ascent) -> Ascent:
    """Settle the problems whose one alpha is best at 0, and return the others."""
    objective, p = search.objective, search.p
    rivals = (ascent.converged | (ascent.heading[:, p] < -0.4)).nonzero()[0]
    if not len(rivals):
        return ascent
    value = ascent.sums.value[rivals]
    to_beat = np.where(ascent.converged[rivals], value, -np.inf)
    poisson = search.climb(
        ascent.which[rivals], ascent.theta[rivals, :p], to_beat=to_beat, poisson=True
    )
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


def accept_vanished_alphas(search: Search, ascent: Ascent) -> None:
    """Of climbs on which alpha ran to 0, those that the Poisson matches are successes."""
    constant = search.objective.coordinates.constant[ascent.which, search.p :]
    ascent = ascent[np.flatnonzero(constant.any(axis=1))]
    if len(ascent):
        poisson = search.climb(
            ascent.which, ascent.theta[:, : search.p], patient=True, poisson=True
        )
        slack = 1e-7 * search.row_weight(ascent) + 1e-12 * np.abs(ascent.sums.value)
        as_good = poisson.sums.value >= ascent.sums.value - slack
        search.succeed_at_poisson(poisson[poisson.converged & as_good])


def compare_alpha(search: Search, log_alpha: float) -> None:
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
    start[:, p:] = 0
    start[:, p] = log_alpha - 2 * same
    held = best_mean(objective, which, start, to_beat=value)
    level = is_level(held, value)
    search.fail(which[level], Status.NOT_IDENTIFIED, True)
    close = ~level & (held.sums.value + 0.5 * held.sums.weight / objective.counts[which] > value)
    if close.any():
        other = search.climb(which[close], held.theta[close])
        search.succeed(other[other.clear & (other.sums.value > value[close])])
