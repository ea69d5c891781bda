"""The posterior density of one quantity, as a curve."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from .weighted import weighted_quantiles

_BINS = 600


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
    start, stop = (
        min(max(least, low - reach), interval[0]),
        max(min(most, high + reach), interval[1]),
    )
    masses, edges = np.histogram(values, _BINS, (start, stop), weights=weights)
    step = edges[1] - edges[0]
    # Quadrature's points only need their spacing hidden; a sample's noise needs more.
    bandwidth = (third - first) * (0.04 if ess is None else 0.6 * ess**-0.2)
    return edges[:-1] + step / 2, gaussian_filter1d(masses, max(bandwidth / step, 1)) / step
