"""The course of a batch of fits: a quick climb for all, then a close look at the doubtful."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from .._arrays import Flags
from .._blas import one_blas_thread
from ..errors import DataError
from .covariance import assess
from .diagnosis import examine
from .newton import Ascent, Search
from .objective import LogPrior, Regression
from .optimum import Optimum, Status
from .peaks import seek_higher_peaks, without_plain_poissons
from .problems import Problems
from .start import first_climb

_THREADED_BLAS_COLUMNS = 1000


def solve(problems: Problems, prior: LogPrior | None = None, robust: bool = False) -> Optimum:
    """Maximise each problem's likelihood, or find out why it has no maximum."""
    try:
        search = Search(Regression(problems, problems.coordinates(), prior))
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


def _run(search: Search) -> None:
    objective = search.objective
    start, ascent = first_climb(search)
    if ascent is None:
        return
    if objective.may_be_poisson and not objective.problems.modelled_scale:
        ascent = without_plain_poissons(search, ascent)
    clear = _clear(search, ascent)
    if np.count_nonzero(clear) == len(clear):
        search.succeed(ascent)
    else:
        search.succeed(ascent[clear])
        examine(search, ascent[~clear], start)
    if objective.blocks.n_scale and (not objective.bend or objective.truncated_normal):
        seek_higher_peaks(search, start)


def _clear(search: Search, ascent: Ascent) -> Flags:
    """Which quick climbs need no closer look."""
    objective, p, clear = search.objective, search.p, ascent.clear
    if objective.truncated_normal:  # far outside its window, a mean's slope is rounding
        clear &= search.mean_curvatures(ascent).min(axis=1) * objective.counts[ascent.which] > 1e-8
    if objective.problems.modelled_scale:  # pivots are relative, and miss a curvature of 0
        curvatures = ascent.sums.diagonal[:, p:]
        clear &= curvatures.min(axis=1) > 1e-3 * search.row_weight(ascent)
    return clear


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
    if not problems.wide or sum(problems.shape) > _THREADED_BLAS_COLUMNS:
        return nullcontext()
    import scipy.linalg  # noqa: F401  (so that its BLAS is limited too)

    return one_blas_thread()
