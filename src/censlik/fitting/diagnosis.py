"""A close look at doubtful climbs: each ends at a maximum, or with the reason for none."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .conditioning import straighten
from .coordinates import Coordinates
from .newton import Ascent, Search
from .objective import Regression
from .optimum import Status
from .problems import LocalProblems
from .separation import separated_coefficients
from .sums import LEAST_PIVOT, WEIGHT, Kind

_FAR_DRIFT, _RAN_OFF = 8.0, 30.0  # of log_scale
_END_ROUNDING = 1e-7  # relative; a climb may end far outside a window, where digits are lost


def examine(search: Search, ascent: Ascent, start: Floats) -> None:
    """Test for separation, then climb patiently. `start` is in the users' coefficients."""
    objective, p = search.objective, search.p
    at_fault = np.zeros(ascent.theta.shape, bool)
    at_fault[:, :p] = separated_coefficients(objective, ascent.which, ascent.heading, ascent.theta)
    separated = at_fault.any(axis=1)
    search.fail(ascent.which[separated], Status.SEPARATION, at_fault[separated])
    if separated.all():
        return
    ascent = _clear_of_overflow(objective, ascent[np.flatnonzero(~separated)])
    # Two rounds, since the Hessian that the columns are straightened by may change on the way.
    for last in (False, True):
        heading = ascent.heading
        theta = straighten(objective, ascent.which, ascent.theta, ascent.sums)
        ascent = search.climb(ascent.which, theta, patient=True)
        first = objective.coordinates.from_user(ascent.which, start[ascent.which])
        unheaded = ~ascent.heading.any(axis=1)
        ascent.heading[unheaded, p:] = heading[unheaded, p:]
        found = ascent.converged if last else ascent.clear
        ran_far = np.abs(ascent.theta - first)[:, p:].max(axis=1, initial=0) > _RAN_OFF
        over = found | last | (~ascent.converged & ran_far)
        if over.any():
            _conclude(search, ascent[over], first[over])
        if over.all():
            return
        ascent = ascent[~over]


def _clear_of_overflow(objective: Regression, ascent: Ascent) -> Ascent:
    """A row far out in the design can make the start overflow: draw the mean in towards 0."""
    for shrink in (0.3, 0.1, 1e-2, 0):
        lost = np.flatnonzero(~np.isfinite(ascent.sums.data).all(axis=1))
        if not len(lost):
            break
        ascent.theta[lost, : objective.blocks.n_mean] *= shrink
        ascent.sums.data[lost] = objective(ascent.which[lost], ascent.theta[lost]).data
    return ascent


def _conclude(search: Search, ascent: Ascent, first: Floats) -> None:
    """Record the ends of patient climbs that began at `first`."""
    objective = search.objective
    ridge = _on_ridge(search, ascent, first)  # a point near a ridge can pass for a peak
    found = ascent.converged & ~ridge
    search.succeed(ascent[found])
    if found.all():
        return
    ascent = ascent[~found]
    status, at_fault = _cause(objective, ascent, first[~found], ridge[~found])
    search.fail(ascent.which, status, at_fault)
    search.value[ascent.which] = ascent.sums.value
    if objective.may_be_poisson:
        _accept_vanished_alphas(search, ascent[status == Status.SCALE_TO_ZERO])


def _accept_vanished_alphas(search: Search, ascent: Ascent) -> None:
    """Of climbs on which alpha ran to 0, those that the Poisson matches are successes."""
    constant = search.objective.coordinates.constant[ascent.which, search.p :]
    ascent = ascent[np.flatnonzero(constant.any(axis=1))]
    if len(ascent):
        poisson = search.climb(ascent.which, ascent.theta[:, : search.p], patient=True)
        slack = 1e-7 * search.row_weight(ascent) + 1e-12 * np.abs(ascent.sums.value)
        as_good = poisson.sums.value >= ascent.sums.value - slack
        search.succeed_at_poisson(poisson[poisson.converged & as_good])


def is_level(held: Ascent, value: Floats, share: float = 1e-11) -> Flags:
    """Whether a climb with the scale held elsewhere came back to the same value."""
    return np.abs(held.sums.value - value) < share * np.abs(value)


def _on_ridge(search: Search, ascent: Ascent, first: Floats) -> Flags:
    """Whether the mean makes up for any change in the scale: two far apart give the same value."""
    p, level = search.p, search.objective.coordinates.scale_level(ascent.which)
    ridge = np.zeros(len(ascent), bool)
    if not level.any():
        return ridge

    def compare(chosen: Flags, one: Floats, other: Floats) -> None:
        some = np.flatnonzero(chosen & ~ridge & level.any(axis=1))
        if len(some):
            value = ascent.sums.value[some]
            held = search.best_mean(ascent.which[some], one[some], value)
            near = is_level(held, value, _END_ROUNDING)
            some, value = some[near], held.sums.value[near]
        if len(some):
            ridge[some] = is_level(search.best_mean(ascent.which[some], other[some]), value)

    # A likelihood is also flat where its scale has run off, but only a ridge is as high back at
    # the first scale.
    drift = np.einsum("bj,bj->b", ascent.theta - first, level) / np.square(level).sum(axis=1)
    near_home = np.abs(ascent.theta - first)[:, p:].max(axis=1) <= _FAR_DRIFT
    compare(near_home | ascent.converged, ascent.theta + 2 * level, ascent.theta - 2 * level)

    def back(shift: float, share: Floats | float) -> Floats:
        theta = ascent.theta + (shift - drift)[:, None] * level
        theta[:, :p] = (first + (ascent.theta - first) * share)[:, :p]
        return theta

    everywhere = np.ones(len(ascent), bool)
    compare(everywhere, back(0, 0), back(-1, 0))
    if not search.objective.family.counts:  # with one threshold, only mean / sigma is identified
        shrunk = np.exp(-drift)[:, None]
        compare(everywhere, back(0, shrunk), back(-1, shrunk / np.e))
    return ridge


def _cause(
    objective: Regression, ascent: Ascent, first: Floats, ridge: Flags
) -> tuple[Indices, Flags]:
    """Each problem's status, and the coefficients to name. The climbs began at `first`."""
    p, which = objective.blocks.n_mean, ascent.which
    loose, flat = _loose_coefficients(objective, ascent)
    if objective.family.counts:  # every row has a probability of 1, to rounding
        flat = flat | (np.abs(ascent.sums.value) < 1e-9 * ascent.sums.weight)
    flat &= np.isfinite(ascent.sums.data).all(axis=1)  # an overflow says nothing of the shape
    status = np.where(flat | ridge, Status.NOT_IDENTIFIED, Status.NOT_CONVERGED)
    if first.shape[1] == p:
        return status, loose

    # Once a scale has drifted far, its last step is mostly rounding: judge by the whole drift.
    drift = ascent.theta - first
    far = np.abs(_greatest_moves(objective, which, drift)) > _FAR_DRIFT
    course = np.where(far[:, None], drift, ascent.heading)
    course[:, :p] = 0
    greatest = _greatest_moves(objective, which, course)
    reach = np.abs(greatest)
    # On the way to an exponential, a truncated normal's mean goes flat before its sigma does.
    suspect = loose[:, p:].any(axis=1) | ~flat | objective.problems.truncated
    # On a ridge, the last definite step was taken before it, and says nothing of a limit.
    running = (far | ((reach > 3e-3) & suspect)) & ~ridge
    loose[ridge] |= objective.coordinates.scale_level(which[ridge]) != 0
    rising = greatest > 0
    status[running] = np.where(rising, Status.SCALE_TO_INFINITY, Status.SCALE_TO_ZERO)[running]
    moves = np.abs(objective.coordinates.to_user(which, course) / objective.coordinates.gain[which])
    loose[running] = (moves > 0.2 * moves.max(axis=1, keepdims=True))[running]
    return status, loose


def _greatest_moves(objective: Regression, which: Indices, steps: Floats) -> Floats:
    """Each step's greatest change to any row's log_scale, with its sign.

    An average would hide a rare group that runs off behind the slight drift of all other rows.
    """
    if not objective.problems.modelled_scale:
        return steps[:, objective.blocks.n_mean]
    ends = np.array(objective.problems.map(_extreme_moves, objective.coordinates, which, steps))
    least, most = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
    return np.where(most > -least, most, least)


def _extreme_moves(
    part: LocalProblems, coordinates: Coordinates, which: Indices, steps: Floats
) -> Floats:
    p, ends = coordinates.p, np.zeros((len(which), 2))
    for problem, step, end in zip(which, steps, ends, strict=True):
        for Z, terms in part.products.blocks(Kind.GRAM, coordinates, problem, step):
            moves = (Z[:, p:] @ step[p:])[terms[WEIGHT] > 0]
            end[:] = moves.min(initial=end[0]), moves.max(initial=end[1])
    return ends


def _loose_coefficients(objective: Regression, ascent: Ascent) -> tuple[Flags, Flags]:
    """Those that the flattest directions move, and whether any direction is quite flat."""
    p, sums, coordinates = objective.blocks.n_mean, ascent.sums, objective.coordinates
    unit = np.ones(ascent.theta.shape)
    if not objective.family.counts:
        unit[:, :p] = np.exp(np.clip(sums.extra / sums.weight, -300, 300))[:, None]
    information = sums.information * unit[:, :, None] * unit[:, None, :]
    information[~np.isfinite(information)] = 0
    values, vectors = np.linalg.eigh(information)
    values = np.abs(values)
    row_weight = sums.weight / objective.counts[ascent.which]
    level = np.maximum(10 * LEAST_PIVOT * values.max(axis=1), 1e-7 * row_weight)
    flattest = values <= np.maximum(level, values.min(axis=1))[:, None]
    directions = vectors.swapaxes(1, 2) * flattest[:, :, None]
    moves = np.abs(coordinates.to_user(ascent.which, directions)).max(axis=1)
    return moves / coordinates.gain[ascent.which] > 1e-3, values.min(axis=1) <= level
