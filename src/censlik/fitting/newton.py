"""The optimiser, over a batch of problems. Its rules are in csrc/fitting/newton.h."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from .objective import Objective, Regression
from .sums import LAPACK_SIZE, Sums

# The columns of climb_state that are set or read here, of so many.
_ROWS, _SHARPNESS, _TO_BEAT, _VERDICT, _ITERATIONS, _PIVOT, _DECREMENT = range(7)
_STATE_COLUMNS = 11
_CONVERGED = 1
_CLEAR_PIVOT = 1e-5


@dataclass
class Ascent:
    """Where each problem of `which` ended. `sums` is at `base`, before a converged last step."""

    which: Indices
    theta: Floats
    base: Floats
    sums: Sums
    converged: Flags
    pivot: Floats
    decrement: Floats  # twice the gain that the last Newton step promised
    iterations: Indices
    heading: Floats  # the last step taken from a positive definite information

    @property
    def clear(self) -> Flags:
        """Converged, where the covariance has kept its digits and there is no sign of a ridge."""
        return self.converged & (self.pivot > _CLEAR_PIVOT)

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, chosen: Indices | Flags) -> Ascent:
        return Ascent(*(getattr(self, field.name)[chosen] for field in fields(self)))


def maximise(
    objective: Objective,
    which: Indices,
    theta: Floats,
    *,
    patient: bool = False,
    to_beat: Floats | float = -np.inf,
    held: Floats | None = None,
    damping: float = 0,
) -> Ascent:
    """Climb from `theta`. A problem may be listed in `which` more than once.

    By default a problem is given up at the first sign that it may have no maximum, or none above
    `to_beat`. A patient climb goes on until rounding stops it, and lengthens steps that gain more
    than they promise. With `held`, of shape (r, P) or (len(which), r, P), ``held @ theta`` stays
    as it is at the start. `damping`, a share of the mean's greatest curvature, lets a quick climb
    go on where some directions have gone flat.
    """
    (count, size), (p, q, _), bend = theta.shape, objective.blocks, objective.bend
    if held is not None:
        held = np.broadcast_to(_orthonormal(held), (count, *held.shape[-2:]))
        if held[..., p:].any():
            q = bend = 0  # the rules for a free scale do not apply
    state, points = np.zeros((count, _STATE_COLUMNS)), np.zeros((6, count, size))
    state[:, _ROWS], state[:, _SHARPNESS] = objective.counts[which], objective.sharpness[which]
    state[:, _TO_BEAT], points[0] = to_beat, theta
    trial, wide = points[0], size >= LAPACK_SIZE
    fused = objective.fused() if isinstance(objective, Regression) and not wide else None
    if fused is None:
        sums = objective(which, trial.copy())
    else:
        sums = Sums(np.empty((count, Sums.width(size))), size)
    climbs = _kernels.Climbs(
        *(p, 0 if damping else q, bend, objective.short_step, damping, objective.family.counts),
        *(patient, sums.diagonal_stride, state, points, sums.data, held),
        partial(_wide_step, sums, p, held) if wide else None,
    )
    if fused is None:
        going = np.arange(count)
        going = going[: climbs.advance(going, sums.data)]
        while len(going):
            going = going[: climbs.advance(going, objective(which[going], trial[going]).data)]
    else:
        climbs.finish(fused, which)
    converged, iterations = state[:, _VERDICT] == _CONVERGED, state[:, _ITERATIONS].astype(np.int64)
    pivot, decrement = state[:, _PIVOT], state[:, _DECREMENT]
    return Ascent(
        which, points[1], points[4], sums, converged, pivot, decrement, iterations, points[2]
    )


def maximise_fully(
    objective: Objective, which: Indices, theta: Floats, held: Floats | None = None
) -> Ascent:
    """A quick climb, then a patient one for the problems that it leaves."""
    ascent = maximise(objective, which, theta, held=held)
    if ascent.converged.all():
        return ascent
    left = np.flatnonzero(~ascent.converged)
    held = held if held is None or held.ndim == 2 else held[left]
    again = maximise(objective, which[left], ascent.theta[left], patient=True, held=held)
    ascent.sums.data[left] = again.sums.data
    ascent.iterations[left] += again.iterations
    for name in ("theta", "base", "converged", "pivot", "decrement", "heading"):
        getattr(ascent, name)[left] = getattr(again, name)
    return ascent


def _orthonormal(rows: Floats) -> Floats:
    """By Gram-Schmidt, which keeps zeros exact."""
    rows = np.array(rows, np.float64)
    for j in range(rows.shape[-2]):
        row, later = rows[..., j : j + 1, :], rows[..., j + 1 :, :]
        row /= np.abs(row).max(axis=-1, keepdims=True)
        row /= np.linalg.norm(row, axis=-1, keepdims=True)
        later -= (later * row).sum(axis=-1, keepdims=True) * row
    return rows


def _wide_step(
    sums: Sums, p: int, held: Floats | None, i: int, bend: int, damping: float, sigma_held: bool
) -> tuple[Floats, float]:
    from .linalg import newton_step

    rows = np.empty((0, sums.size)) if held is None else held[i]
    return newton_step(sums.matrix(i), sums.gradient[i], p, rows, bend, damping, sigma_held)
