"""A quantity's interval: its least and greatest values on the parameters' confidence ellipse.

The ellipse has the radius of the quantity's own t interval, so a linear function gets that interval
and a monotone function of eta the image of eta's. A profile interval is the same thing on a contour
of the likelihood, which the ellipse follows closely in the right coordinates.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from .predictor import Predictor
from .quantity import GIVEN_LIMITS, Quantity

# From this many observations, the ellipse is small enough for cheaper approximations.
LARGE_SAMPLE = 1000
_LEAST_SHRINK = 0.3  # of 1 / sqrt(sigma)
_ANGLES = np.pi / 6 * np.r_[1:6, 7:12]


def with_interval(
    predictor: Predictor, rows: ModelData, quantity: Quantity, level: float
) -> tuple[Floats, ...]:
    """The values, their errors, and their least and greatest values on each row's ellipse."""
    at, width = predictor.at(rows), quantity.width
    value, slopes = quantity.slopes(at)
    # Slopes are scaled first, since their squares underflow far sooner than they do.
    length = np.abs(slopes).sum(axis=0)
    direction = np.where(length > 0, slopes / length, np.eye(width, 1))
    spread, covariance = predictor.error(rows, direction)
    shifts = predictor.changes(rows, predictor.inference.shift[None], width)
    centre = [x + shift[0] for x, shift in zip(at, shifts, strict=False)]
    count = width if predictor.record.nobs < LARGE_SAMPLE else 1
    axes = _row_axes(covariance, direction, count)
    if _moves_with_sigma(quantity) and predictor.inference.cov_type == "observed":
        # Student's t allows for sigma's error, and so does the ellipse, as far as the quantity
        # moves with sigma. That part has the degrees of freedom of sigma's own interval.
        with_sigma = np.fmin(axes[0, 1] ** 2 / covariance[1, 1], 1)
        spread = spread._replace(df=spread.df * (1 + 1.5 * with_sigma))
    axes *= spread.reach(level) / np.maximum(spread.se, 1e-300)
    steps = np.einsum("pa,awn->wpn", _outline(count), axes)
    for step, multiple in zip(steps, _bend(quantity, steps[min(1, width - 1)]), strict=False):
        step *= multiple
    on_ellipse = quantity.at_each([*map(np.add, centre, steps)])
    return value, length * spread.se, *extremes(on_ellipse, value)


def ellipse_steps(
    predictor: Predictor, quantity: Quantity, gradient: Floats, of_fields: Floats, reach: float
) -> Floats:
    """Steps of the parameters to the ellipse of an average over rows, which has this `gradient`.

    They run along that, and along the gradients `of_fields` of the mean eta and log_scale.
    """
    root = predictor.inference.root
    directions = np.vstack([gradient, of_fields[of_fields.any(axis=1)][::-1]])
    axes, lengths = np.linalg.qr(root @ directions.T)
    steps = _outline(axes.shape[1]) @ axes.T @ root * (reach / abs(lengths[0, 0]))
    of_mean, of_scale = _bend(quantity, steps @ of_fields[1:2].T)
    steps[:, predictor.mean] *= of_mean
    steps[:, predictor.scale] *= of_scale
    return steps + predictor.inference.shift


@cache
def _outline(axes: int) -> Floats:
    """Unit vectors, a row each: both ways along the first axis, and round it through each other."""
    first, *others = np.eye(axes)
    circles = [np.outer(np.cos(_ANGLES), first) + np.outer(np.sin(_ANGLES), x) for x in others]
    return np.vstack([first, -first, *circles])


def _moves_with_sigma(quantity: Quantity) -> bool:
    """Whether it is a measurement's quantity that depends on both eta and sigma."""
    mixes = quantity.width > 1 and quantity.kind in ("latent_mean", *GIVEN_LIMITS)
    return mixes and not quantity.family.counts


def _bend(quantity: Quantity, by_scale: Floats) -> tuple[Floats | float, Floats | float]:
    """Multiples of steps' parts in the mean and in the scale, given their parts in log_scale.

    Sigma's likelihood is about symmetric in 1 / sqrt(sigma), and the mean's error grows with sigma.
    Near the Poisson the error of log alpha is huge while that of alpha is not, so a long step in it
    is shortened.
    """
    by_scale = np.where(np.abs(by_scale) > 1e-8, by_scale, 1e-8)
    if _moves_with_sigma(quantity):
        bent = -2 * np.log(np.maximum(1 - by_scale / 2, _LEAST_SHRINK))
        return np.expm1(bent) / by_scale, bent / by_scale
    if quantity.width > 1 and quantity.kind in GIVEN_LIMITS:
        return 1.0, 2 * np.arcsinh(by_scale / 2) / by_scale
    return 1.0, 1.0


def extremes(values: Floats, estimate: Floats) -> tuple[Floats, Floats]:
    """Along the first axis, with the estimate. A point so far out that it gives NaN is left out."""
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.minimum(least, estimate), np.maximum(most, estimate)


def _row_axes(covariance: Floats, slopes: Floats, count: int) -> Floats:
    """Each row's first conjugate axes, (count, width, rows), for a covariance (width, width, rows).

    The first moves the quantity most, and the others leave it still, to first order.
    """
    axes = []
    for direction in (slopes, *np.eye(len(slopes))[1:count, :, None]):
        along = (covariance * direction).sum(axis=1)
        variance = (along * direction).sum(axis=0)
        axes.append(np.where(variance > 0, along / np.sqrt(variance), 0))
        covariance = covariance - axes[-1] * axes[-1][:, None]
    return np.array(axes)
