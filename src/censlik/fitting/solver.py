"""The course of a batch of fits: a quick climb for all, then a close look at the doubtful."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from .._arrays import Flags, Floats
from .._blas import one_blas_thread
from .conditioning import all_levels, straighten
from .coordinates import Coordinates
from .data import Data
from .diagnosis import diagnose
from .newton import Ascent
from .objective import LogPrior, Objective
from .outcomes import Outcomes, Solution, mean_curvatures
from .peaks import doubtful_problems, seek_higher
from .poisson_limit import accept_vanished_alphas, compare_alpha, without_plain_poissons
from .reweighted import Reweighted, weight_gains
from .ridge import on_ridge
from .rows import needs_blas
from .separation import separated_coefficients
from .start import starting_point
from .status import Status

_RAN_FAR = 30.0  # of log_scale
_THREADED_BLAS_COLUMNS = 1000


def solve(data: Data, prior: LogPrior | None = None, robust: bool = False) -> Solution:
    coordinates = Coordinates(data.summary, data.counts, data.shape[0], all_levels(data))
    gains = weight_gains(data) if data.weighted and prior is None else None
    used = data if gains is None else Reweighted(data, gains)
    outcomes = Outcomes(Objective(used, coordinates, prior), robust)
    # Trial points may overflow; the tests that follow them all fail on NaN.
    with np.errstate(all="ignore"), _blas_threads(data):
        _run(outcomes)
        if gains is not None:
            outcomes.solution.loglik /= gains
            outcomes.solution.cov *= 1 if robust else gains[:, None, None]
    return outcomes.solution


def _blas_threads(data: Data) -> AbstractContextManager[None]:
    """Ours share a wide design's rows better than BLAS's, until the matrices are very large."""
    size = sum(data.shape)
    if not needs_blas(size) or size > _THREADED_BLAS_COLUMNS:
        return nullcontext()
    import scipy.linalg  # noqa: F401  (so that its BLAS is limited too)

    return one_blas_thread()


def _run(outcomes: Outcomes) -> None:
    objective, data = outcomes.objective, outcomes.objective.data
    theta, live, collinear = starting_point(objective)
    if np.count_nonzero(collinear):
        failed = collinear.any(axis=1)
        outcomes.mark(np.flatnonzero(failed), Status.COLLINEAR, collinear[failed])
        live &= ~failed
    which = live.nonzero()[0]
    if not len(which):
        return
    # In the users' coefficients, since the coordinates may change.
    start = objective.coordinates.to_user(np.arange(len(theta)), theta)
    ascent = outcomes.climb(which, theta.take(which, axis=0))
    if objective.may_be_poisson and not data.modelled_scale:
        ascent = without_plain_poissons(outcomes, ascent)
    clear = _clear(outcomes, ascent)
    if np.count_nonzero(clear) == len(clear):
        outcomes.succeed(ascent)
    else:
        outcomes.succeed(ascent[clear])
        _examine(outcomes, ascent[~clear], start)
    if objective.may_be_poisson:
        compare_alpha(outcomes, 0)
        if data.truncated:  # a ridge can then end before alpha is 1
            compare_alpha(outcomes, -6)
    several_peaks = data.modelled_scale or (data.truncated and data.shape[1])
    if several_peaks and len(which := doubtful_problems(outcomes)):
        for escape in seek_higher(outcomes, which, start[which]):
            # A model for the scale can often do better still by fitting a few rows exactly.
            if len(escape) and not data.modelled_scale:
                _examine(outcomes, escape, start)


def _clear(outcomes: Outcomes, ascent: Ascent) -> Flags:
    """Which quick climbs need no closer look."""
    objective, p, clear = outcomes.objective, outcomes.p, ascent.clear
    if objective.windowed:  # far outside its window, a mean's slope is rounding
        clear &= mean_curvatures(ascent, p).min(axis=1) * objective.counts[ascent.which] > 1e-8
    if objective.data.modelled_scale:  # a pivot does not show that a whole row has faded
        curvatures = np.einsum("bjj->bj", ascent.sums.information)[:, p:]
        clear &= curvatures.min(axis=1) > 1e-3 * outcomes.row_weight(ascent)
    return clear


def _examine(outcomes: Outcomes, ascent: Ascent, start: Floats) -> None:
    """Test for separation, then climb patiently to a maximum or to the reason for none."""
    objective, p = outcomes.objective, outcomes.p
    at_fault = np.zeros(ascent.theta.shape, bool)
    at_fault[:, :p] = separated_coefficients(objective, ascent.which, ascent.heading, ascent.theta)
    separated = at_fault.any(axis=1)
    outcomes.mark(ascent.which[separated], Status.SEPARATION, at_fault[separated])
    if separated.all():
        return
    ascent = _clear_of_overflow(objective, ascent[~separated])
    # The Hessian that the columns are straightened by may change much on the way: so twice.
    for last in (False, True):
        heading = ascent.heading
        theta = straighten(objective, ascent.which, ascent.theta, ascent.sums.information)
        ascent = outcomes.climb(ascent.which, theta, patient=True)
        first = objective.coordinates.from_user(ascent.which, start[ascent.which])
        unheaded = ~ascent.heading.any(axis=1)
        ascent.heading[unheaded, p:] = heading[unheaded, p:]
        found = ascent.converged if last else ascent.clear
        ran_far = np.abs(ascent.theta - first)[:, p:].max(axis=1, initial=0) > _RAN_FAR
        over = found | last | (~ascent.converged & ran_far)
        if over.any():
            _conclude(outcomes, ascent[over], first[over])
        if over.all():
            return
        ascent = ascent[~over]


def _clear_of_overflow(objective: Objective, ascent: Ascent) -> Ascent:
    """A row far out in the design can make the start overflow: draw the mean in towards 0."""
    for shrink in (0.3, 0.1, 1e-2, 0):
        lost = np.flatnonzero(~np.isfinite(ascent.sums.data).all(axis=1))
        if not len(lost):
            break
        ascent.theta[lost, : objective.p] *= shrink
        ascent.sums.data[lost] = objective(ascent.which[lost], ascent.theta[lost]).data
    return ascent


def _conclude(outcomes: Outcomes, ascent: Ascent, first: Floats) -> None:
    """Record the ends of patient climbs that began at `first`."""
    objective = outcomes.objective
    ridge = on_ridge(objective, ascent, first)  # beside one, a point can pass for a peak
    found = ascent.converged & ~ridge
    outcomes.succeed(ascent[found])
    if found.all():
        return
    ascent = ascent[~found]
    status, at_fault = diagnose(objective, ascent, first[~found], ridge[~found])
    outcomes.mark(ascent.which, status, at_fault)
    outcomes.value[ascent.which] = ascent.sums.value
    if objective.may_be_poisson:
        accept_vanished_alphas(outcomes, ascent[status == Status.SCALE_TO_ZERO])
