"""Summaries of values with weights that add up to one."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats

LARGEST = 1e140  # stands in for an overflow, and can still be squared
_NEGLIGIBLE = 1e-7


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
