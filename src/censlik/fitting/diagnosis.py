"""Why a patient climb found no maximum, when the cause is not separation."""

from __future__ import annotations

import numpy as np

from .._arrays import Floats
from .newton import Ascent
from .objective import Objective
from .ridge import FAR_DRIFT
from .status import Status
from .sums import LEAST_PIVOT, Flags, Indices, Kind


def diagnose(
    objective: Objective, ascent: Ascent, first: Floats, ridge: Flags
) -> tuple[Indices, Flags]:
    """Each problem's status, and the coefficients to name. The climbs began at `first`."""
    p, which = objective.p, ascent.which
    loose, flat = _loose_coefficients(objective, ascent)
    if objective.family.counts:  # every row has a probability of 1, to rounding
        flat = flat | (np.abs(ascent.sums.value) < 1e-9 * ascent.sums.weight)
    flat &= np.isfinite(ascent.sums.data).all(axis=1)  # an overflow says nothing of the shape
    status = np.where(flat | ridge, Status.NOT_IDENTIFIED, Status.NOT_CONVERGED)
    if first.shape[1] == p:
        return status, loose

    # Far down its road, a scale's last step is mostly rounding, and the road itself says more.
    drift = (ascent.theta - first)[:, p:]
    far = np.abs(drift).max(axis=1) > FAR_DRIFT
    course = np.zeros_like(ascent.theta)
    course[:, p:] = np.where(far[:, None], drift, ascent.heading[:, p:])
    reach = np.abs(course).max(axis=1)
    # On the way to an exponential, a truncated normal's mean goes flat before its sigma does.
    suspect = loose[:, p:].any(axis=1) | ~flat | objective.data.truncated
    # On a ridge, the heading is left over from the way up to it.
    running = (far | ((reach > 3e-3) & suspect)) & ~ridge
    loose[ridge] |= objective.coordinates.scale_level(which[ridge]) != 0
    rising = objective.data.sums(Kind.VALUE, objective.coordinates, which, course).extra > 0
    status[running] = np.where(rising, Status.SCALE_TO_INFINITY, Status.SCALE_TO_ZERO)[running]
    moves = objective.coordinates.to_user(which, course) / objective.coordinates.gain[which]
    loose[running] = (np.abs(moves) > 0.2 * reach[:, None])[running]
    return status, loose


def _loose_coefficients(objective: Objective, ascent: Ascent) -> tuple[Flags, Flags]:
    """Those that the flattest directions move, and whether any direction is quite flat."""
    p, sums, coordinates = objective.p, ascent.sums, objective.coordinates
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
