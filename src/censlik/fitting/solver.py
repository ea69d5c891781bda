"""The course of a batch of fits: a quick climb for all, then a close look at the doubtful."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from .._arrays import Flags, Floats
from .._blas import one_blas_thread
from ..errors import DataError
from .conditioning import all_levels, straighten
from .coordinates import Coordinates
from .covariance import assess
from .diagnosis import diagnose
from .identification import on_ridge
from .newton import Ascent
from .objective import SHORT_STEP, LogPrior, Regression
from .optimum import Optimum
from .partition import needs_blas
from .passes import Problems
from .peaks import try_other_means, try_other_scales
from .poisson_limit import accept_vanished_alphas, compare_alpha, without_plain_poissons
from .search import Search, mean_curvatures
from .separation import separated_coefficients
from .start import starting_point
from .status import Status
from .sums import Kind

_RAN_FAR = 30.0  # of log_scale
_THREADED_BLAS_COLUMNS = 1000


def solve(problems: Problems, prior: LogPrior | None = None, robust: bool = False) -> Optimum:
    """Maximise each problem's likelihood, or find out why it has no maximum."""
    try:
        search = Search(regression(problems, prior))
        # Trial points may overflow; the tests that follow them all fail on NaN.
        with np.errstate(all="ignore"), _blas_threads(problems):
            _run(search)
            return _optimum(search, robust)
    except MemoryError:
        size = sum(problems.shape)
        if size**2 < problems.counts.sum():
            raise
        raise DataError(
            f"There is not enough memory for {size:,} coefficients: each copy of their covariance "
            f"takes {8e-9 * size**2:.2g} GB. Merge levels, make the factor a random effect, as in "
            "(1 | g), or fit each group with fit_many."
        ) from None


def regression(problems: Problems, prior: LogPrior | None = None) -> Regression:
    levels = all_levels(problems)
    coordinates = Coordinates.of(problems.summary, problems.counts, problems.shape[0], levels)
    return Regression(problems, coordinates, prior)


def _optimum(search: Search, robust: bool) -> Optimum:
    objective, coordinates = search.objective, search.objective.coordinates
    blocks, everyone = objective.blocks, np.arange(len(search.status))
    at_boundary = np.zeros(search.theta.shape, bool)
    if objective.may_be_poisson:
        at_boundary[search.status == Status.POISSON_LIMIT.value, blocks.scale] = True
    inference = assess(objective, search.theta, search.inverse, robust)
    if inference.clusters is not None:
        lone = np.flatnonzero(inference.clusters == 1)
        lone = lone[inference.estimated[lone, 0]]
        search.fail(lone, Status.ONE_CLUSTER, False)
        inference.estimated[lone], at_boundary[lone] = False, False
    theta = search.theta
    if bounded := np.count_nonzero(at_boundary):  # NaNs would spread through the map
        theta = np.where(at_boundary, 0, theta)
    params = coordinates.to_user(everyone, theta)
    loglik = np.where(np.isnan(theta[:, 0]), np.nan, search.value)
    if objective.prior is not None:
        loglik -= objective.log_prior(everyone, theta)[0]
    if bounded:
        constant = coordinates.constant[at_boundary]
        params[at_boundary] = np.where(constant != 0, -np.inf * constant, 0)
    return Optimum(
        blocks=blocks,
        coordinates=coordinates,
        params=params,
        theta=search.theta,
        inference=inference,
        loglik=loglik,
        status=search.status,
        iterations=search.iterations,
        nobs=objective.problems.observations(),
        at_boundary=at_boundary,
        at_fault=search.at_fault,
    )


def _blas_threads(problems: Problems) -> AbstractContextManager[None]:
    """Threads over partitions beat BLAS's own, until the matrices are very large."""
    size = sum(problems.shape)
    if not needs_blas(size) or size > _THREADED_BLAS_COLUMNS:
        return nullcontext()
    import scipy.linalg  # noqa: F401  (so that its BLAS is limited too)

    return one_blas_thread()


def _run(search: Search) -> None:
    objective, problems = search.objective, search.objective.problems
    theta, live, collinear, sampled = starting_point(objective)
    if np.count_nonzero(collinear):
        failed = collinear.any(axis=1)
        search.fail(np.flatnonzero(failed), Status.COLLINEAR, collinear[failed])
        live &= ~failed
    which = live.nonzero()[0]
    if not len(which):
        return
    # In the users' coefficients, since the coordinates may change.
    start = objective.coordinates.to_user(np.arange(len(theta)), theta)
    ascent = _climb_large(search, theta) if sampled else search.climb(which, theta[which])
    if objective.may_be_poisson and not problems.modelled_scale:
        ascent = without_plain_poissons(search, ascent)
    clear = _clear(search, ascent)
    if np.count_nonzero(clear) == len(clear):
        search.succeed(ascent)
    else:
        search.succeed(ascent[clear])
        _examine(search, ascent[~clear], start)
    if objective.may_be_poisson:
        compare_alpha(search, 0)
        if problems.truncated:  # a ridge can then end before alpha is 1
            compare_alpha(search, -6)
    if problems.modelled_scale:
        # Such a likelihood is often unbounded, by fitting a few rows exactly: only peaks count.
        try_other_scales(search, start)
        try_other_means(search)
    elif problems.truncated and problems.shape[1]:
        for escape in try_other_scales(search, start):
            if len(escape):
                _examine(search, escape, start)


def _climb_large(search: Search, theta: Floats) -> Ascent:
    """Save a pass by a longer last step, over which the sample shows the information's change.

    It does so to about one part in the root of its rows, so the step may be that much longer.
    """
    objective, sample = search.objective, search.objective.problems.sample
    assert sample is not None
    which = np.zeros(1, np.int64)
    objective.short_step = SHORT_STEP * np.sqrt(sample.counts[0])
    ascent = search.climb(which, theta)
    objective.short_step = SHORT_STEP
    if ascent.converged[0] and np.abs(ascent.theta - ascent.base).max() > SHORT_STEP:
        points = np.vstack([ascent.base, ascent.theta])
        ends = sample.sums(Kind.LIKELIHOOD, objective.coordinates, which.repeat(2), points)
        change = ends.information[1] - ends.information[0]
        ascent.sums.information[0] += change * ascent.sums.weight[0] / ends.weight[0]
    return ascent


def _clear(search: Search, ascent: Ascent) -> Flags:
    """Which quick climbs need no closer look."""
    objective, p, clear = search.objective, search.p, ascent.clear
    if objective.truncated_normal:  # far outside its window, a mean's slope is rounding
        clear &= mean_curvatures(ascent, p).min(axis=1) * objective.counts[ascent.which] > 1e-8
    if objective.problems.modelled_scale:  # pivots are relative, and miss a curvature of 0
        curvatures = ascent.sums.diagonal[:, p:]
        clear &= curvatures.min(axis=1) > 1e-3 * search.row_weight(ascent)
    return clear


def _examine(search: Search, ascent: Ascent, start: Floats) -> None:
    """Test for separation, then climb patiently to a maximum or to the reason for none."""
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
        ran_far = np.abs(ascent.theta - first)[:, p:].max(axis=1, initial=0) > _RAN_FAR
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
    ridge = on_ridge(objective, ascent, first)  # a point near a ridge can pass for a peak
    found = ascent.converged & ~ridge
    search.succeed(ascent[found])
    if found.all():
        return
    ascent = ascent[~found]
    status, at_fault = diagnose(objective, ascent, first[~found], ridge[~found])
    search.fail(ascent.which, status, at_fault)
    search.value[ascent.which] = ascent.sums.value
    if objective.may_be_poisson:
        accept_vanished_alphas(search, ascent[status == Status.SCALE_TO_ZERO])
