"""The first climb: from least squares on a guess at each eta, or from the fit of a sample."""

from __future__ import annotations

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from .conditioning import collinear_columns
from .newton import Ascent, Search, maximise
from .objective import Regression
from .optimum import Status
from .problems import THINNING
from .sums import LEAST_PIVOT, Kind, Sums

_WEAK_PIVOT = 1e-4
_MOST_WEIGHT_DIGITS = 60  # so that squares of sums neither underflow nor overflow
_SAMPLE_STEP = 3e-2
_MOST_REFINEMENTS = 25
_CLOSE_ENOUGH = 1e-8  # a step after which one Newton pass is enough


def first_climb(search: Search) -> tuple[Floats, Ascent | None]:
    """Each problem's start in the users' coefficients, and the climbs of those that have one.

    This also sets the objective's sharpness, and straightens its coordinates if they need it.
    """
    objective, problems = search.objective, search.objective.problems
    everyone = np.arange(len(objective.counts))
    refinable = len(everyone) == 1 and problems.wide and not problems.sparse
    refinable &= objective.prior is None
    if (sampled := _fit_sample(objective)) is not None:
        if refinable:
            theta = _refined(objective, sampled.theta[0], sampled.sums.inverse()[0] / THINNING)
        else:
            theta = _third_order_step(objective, sampled.theta)
        return objective.coordinates.to_user(everyone, theta), _climb_large(search, theta)

    theta, pivot, live, sums = least_squares(objective, everyone)
    weak = (live & ~(pivot > _WEAK_PIVOT)).nonzero()[0]
    if len(weak) and problems.stays_sparse:
        # Only a singular design merits the search. Rounding can inflate its pivot, but the
        # inverse still shows it.
        inflation = np.einsum("bjj,bj->bj", sums[weak].inverse(), sums.diagonal[weak])
        weak = weak[~(inflation.max(axis=1) * LEAST_PIVOT < 1)]
    if len(weak):
        collinear = collinear_columns(objective, weak)
        failed = collinear.any(axis=1)
        search.fail(weak[failed], Status.COLLINEAR, collinear[failed])
        live[weak[failed]] = False
        if len(weak := weak[~failed]):
            theta[weak] = least_squares(objective, weak)[0]
    elif refinable and live[0]:
        # Without a scale, the weights of the least squares are close to the curvatures.
        sums = objective(everyone, theta) if objective.blocks.n_scale else sums
        theta = _refined(objective, theta[0], sums.inverse()[0])
    del sums  # it may take most of the memory
    which = live.nonzero()[0]
    ascent = search.climb(which, theta[which]) if len(which) else None
    return objective.coordinates.to_user(everyone, theta), ascent


def least_squares(objective: Regression, which: Indices) -> tuple[Floats, Floats, Flags, Sums]:
    """The start, the least pivot of its equations, whether there is anything to fit, the sums."""
    p, counts = objective.blocks.n_mean, objective.family.counts
    sums = _normal_equations(objective, which, np.zeros((len(which), objective.blocks.size)))
    informed = sums.weight > 0
    if objective.problems.weighted:
        _check_weights(sums.weight[informed] / objective.counts[which[informed]])
    if objective.prior is not None:
        informed |= objective.pinned.all()
    (theta, pivot), sharpness = sums.solve(), np.empty(len(which))
    if close := _kernels.finish_starts(p, counts, sums.data, sums.value, theta, sharpness):
        again = _normal_equations(objective, which[close], theta[close])
        rest = again.solve()[0]
        _kernels.finish_starts(p, counts, again.data, sums.value[close], rest, sharpness[close])
        rest[:, :p] += theta[close, :p]
        theta[close] = rest
    objective.sharpness[which] = sharpness
    return theta, pivot, informed, sums


def _check_weights(averages: Floats) -> None:
    extreme = averages[np.abs(np.log10(averages)) > _MOST_WEIGHT_DIGITS]
    if len(extreme):
        raise ValueError(
            f"The weights average {extreme[0]:.3g}, outside the range of 1e-{_MOST_WEIGHT_DIGITS} "
            f"to 1e{_MOST_WEIGHT_DIGITS}. Multiply them all by one number."
        )


def _normal_equations(objective: Regression, which: Indices, origin: Floats) -> Sums:
    """For the mean's step from `origin`, and for the coefficients that make log_scale 1."""
    sums = objective.sums(Kind.START, which, origin)
    if objective.prior is not None:
        slight = 1e-3 * np.maximum(sums.weight, 1) / objective.counts[which]
        sums.information[:] += slight[:, None, None] * objective.pinned_gram(which, sums.size)
    return sums


def _fit_sample(objective: Regression) -> Ascent | None:
    """The fit of a sample, to well within its own error."""
    sample = objective.problems.sample
    if sample is None:
        return None
    smaller = Regression(sample, objective.coordinates, objective.prior)
    only, smaller.sharpness = np.zeros(1, np.int64), objective.sharpness
    if (sampled := _fit_sample(smaller)) is not None:
        theta = sampled.theta
    else:
        theta, pivot, informed, _ = least_squares(smaller, only)
        if not (informed[0] and pivot[0] > _WEAK_PIVOT):
            return None
    ascent = maximise(smaller, only, theta, short_step=_SAMPLE_STEP)
    return ascent if ascent.converged[0] and ascent.pivot[0] > _WEAK_PIVOT else None


def _sample_ends(objective: Regression, base: Floats, step: Floats, weight: float) -> Sums:
    """The sample's sums before and after a step, scaled up to rows of this `weight`."""
    sample, points = objective.problems.sample, np.vstack([base, base + step])
    assert sample is not None
    ends = sample.sums(Kind.LIKELIHOOD, objective.coordinates, np.zeros(2, np.int64), points)
    ends.data *= weight / ends.weight[0]
    return ends


def _third_order_step(objective: Regression, theta: Floats) -> Floats:
    """Newton's step on all rows, and another for the gradient that the sample says it leaves."""
    sums = objective(np.zeros(1, np.int64), theta)
    step, pivot = sums.solve()
    if not (pivot[0] > _WEAK_PIVOT and sums.gradient[0] @ step[0] < 1e-2 * sums.weight[0]):
        return theta
    ends = _sample_ends(objective, theta, step, sums.weight[0])
    sums.gradient[:] = ends.gradient[1] - ends.gradient[0] + step @ ends.information[0]
    sums.information[:] += ends.information[1] - ends.information[0]
    correction = sums.solve()[0]
    return theta + step + (correction if np.abs(correction).max() < np.abs(step).max() else 0)


def _climb_large(search: Search, theta: Floats) -> Ascent:
    """Save a pass by a longer last step, over which the sample shows the information's change.

    A fair sample does so to about one part in the root of its rows, so the step may be that much
    longer. How fair it is shows in the variances that it gives.
    """
    objective, only = search.objective, np.zeros(1, np.int64)
    longer = objective.short_step * np.sqrt(objective.counts[0] // THINNING)
    ascent = search.climb(only, theta, short_step=longer)
    sums, step = ascent.sums, ascent.theta - ascent.base
    if not (ascent.converged[0] and (length := np.abs(step).max()) > objective.short_step):
        return ascent
    ends = _sample_ends(objective, ascent.base, step, sums.weight[0])
    ratios = sums.inverse()[0].diagonal() / ends[:1].inverse()[0].diagonal()
    if not length * np.abs(ratios - 1).max() < objective.short_step:
        return search.climb(only, ascent.theta)
    sums.information[:] += ends.information[1] - ends.information[0]
    return ascent


def _refined(objective: Regression, point: Floats, inverse: Floats) -> Floats:
    """Go most of the way by BFGS: a wide design's Hessian costs as much as a dozen gradients.

    `inverse` is a guess at that of the information.
    """
    only = np.zeros(1, np.int64)

    def slope(point: Floats) -> tuple[float, Floats]:
        sums = objective.sums(Kind.GRADIENT, only, point[None])
        return sums.value[0], sums.gradient[0]

    value, gradient = slope(point)
    for _ in range(_MOST_REFINEMENTS):
        step = inverse @ gradient
        if not _CLOSE_ENOUGH < np.abs(step).max() < np.inf:
            break
        new_value, new_gradient = slope(point + step)
        change = gradient - new_gradient
        if not (new_value >= value - 1e-13 * abs(value) and (curvature := step @ change) > 0):
            break
        point, value, gradient = point + step, new_value, new_gradient
        image = inverse @ change / curvature
        half = np.outer(step, 0.5 * (1 + change @ image) / curvature * step - image)
        inverse += half + half.T
    return point[None]
