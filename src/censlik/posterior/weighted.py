"""Summaries of values with weights that add up to one."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats

LARGEST = 1e140  # stands in for an overflow, and can still be squared
_NEGLIGIBLE = 1e-7
_BINS = 600


def checked_values(values: Floats, weights: Floats) -> Floats:
    """Finite values, or an error if the function is undefined where the posterior has mass."""
    undefined = np.isnan(values)
    if undefined.any():
        if (share := weights[undefined].sum()) > _NEGLIGIBLE:
            raise ValueError(
                f"The function is NaN, or fails, on {share:.2g} of the posterior. It must give a "
                "number for any coefficients: look for a log or root of a negative value, or an "
                "overflow."
            )
        values = np.where(undefined, np.nan_to_num(values[(weights * ~undefined).argmax()]), values)
    return np.clip(values, -LARGEST, LARGEST)


def moments(values: Floats, weights: Floats, remote: Flags) -> tuple[float, float]:
    """The mean and standard deviation, each NaN if it rests on the `remote` points."""
    centre, total = values[weights.argmax()], weights.sum()
    mean = centre + weights @ (values - centre) / total
    distance = np.abs(values - mean)
    remote = remote | (np.abs(values) == LARGEST)
    first, second = weights * distance, weights * distance * distance
    # An event too rare to be seen elsewhere has a mean all the same: nearly 0.
    if distance.max() > 1e100 or np.ptp(values[~remote]) > 0:
        if first[remote].sum() > 0.02 * first.sum():
            return np.nan, np.nan
        if second[remote].sum() > 0.02 * second.sum():
            return mean, np.nan
    return mean, np.sqrt(second.sum() / total)


def reaching(values: Floats, weights: Floats, mass: Floats | float) -> Floats:
    """The least value at or below which the weights add up to `mass`."""
    order = np.argsort(values)
    return values[order[np.minimum(np.searchsorted(weights[order].cumsum(), mass), len(order) - 1)]]


def weighted_quantiles(values: Floats, weights: Floats, tails: Floats) -> Floats:
    found = reaching(values, weights, tails * weights.sum())
    return np.where(np.abs(found) < LARGEST, found, np.copysign(np.inf, found))


def density_curve(
    values: Floats, weights: Floats, interval: Floats, ess: float | None
) -> tuple[Floats, Floats]:
    """A smoothed histogram, reflected at its ends so that it keeps its height at a boundary."""
    from scipy.ndimage import gaussian_filter1d

    shares = np.array([2e-4, 0.025, 0.25, 0.75, 0.975, 1 - 2e-4])
    least, low, first, third, high, most = weighted_quantiles(values, weights, shares)
    if not 0 < third - first < np.inf:
        raise ValueError("The function is constant over much of the posterior: it has no density.")
    reach = 0.45 * (high - low)
    start = min(max(least, low - reach), interval[0])
    stop = max(min(most, high + reach), interval[1])
    masses, edges = np.histogram(values, _BINS, (start, stop), weights=weights)
    step = edges[1] - edges[0]
    # Quadrature's points only need their spacing hidden; a sample's noise needs more.
    bandwidth = (third - first) * (0.04 if ess is None else 0.6 * ess**-0.2)
    return edges[:-1] + step / 2, gaussian_filter1d(masses, max(bandwidth / step, 1)) / step
