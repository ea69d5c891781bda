"""Why a patient climb found no maximum, when the cause is not separation."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .coordinates import Coordinates
from .identification import FAR_DRIFT
from .newton import Ascent
from .objective import Regression
from .partition import Partition
from .status import Status
from .sums import LEAST_PIVOT, WEIGHT, Kind


def diagnose(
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
    far = np.abs(_greatest_moves(objective, which, drift)) > FAR_DRIFT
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
    rows: Partition, coordinates: Coordinates, which: Indices, steps: Floats
) -> Floats:
    p, ends = coordinates.p, np.zeros((len(which), 2))
    for problem, step, end in zip(which, steps, ends, strict=True):
        for Z, terms in rows.blocks(Kind.GRAM, coordinates, problem, step):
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
