"""The optimiser, over a batch of problems. Its rules are in csrc/fitting/newton.h."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from .objective import Objective, Regression
from .sums import LAPACK_SIZE, Sums

_CLEAR_PIVOT = 1e-5


@dataclass
class Ascent:
    """Where each problem of `which` ended. `sums` is at `base`, before a converged last step."""

    which: Indices
    theta: Floats
    base: Floats
    heading: Floats  # the last step taken from a positive definite information
    sums: Sums
    converged: Flags
    pivot: Floats
    decrement: Floats  # twice the gain that the last Newton step promised
    iterations: Indices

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
    to_beat: Floats | None = None,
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
    count, size = theta.shape
    if held is not None:
        held = np.broadcast_to(_orthonormal(held), (count, *held.shape[-2:]))
    wide = size >= LAPACK_SIZE
    fused = objective.fused() if isinstance(objective, Regression) and not wide else None
    if fused is None:
        sums = objective(which, np.array(theta, order="C"))
    else:
        sums = Sums(np.empty((count, Sums.width(size))), size)
    wide_step = partial(_wide_step, sums, objective.blocks.n_mean, held) if wide else None
    climbs = _kernels.Climbs(
        objective, which, theta, sums, held, wide_step, to_beat, patient, damping
    )
    if fused is None:
        going = np.arange(count)
        going = going[: climbs.advance(going, sums.data)]
        while len(going):
            at_trial = objective(which[going], climbs.trial[going])
            going = going[: climbs.advance(going, at_trial.data)]
    else:
        climbs.finish(fused)
    return Ascent(which, climbs.theta, climbs.base, climbs.heading, sums, *climbs.verdicts())


def _orthonormal(rows: Floats) -> Floats:
    """By Gram-Schmidt, which keeps zeros exact."""
    rows = np.array(rows, np.float64, order="C")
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
