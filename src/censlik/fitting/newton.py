"""Climbs by Newton's method, whose rules are in csrc/fitting/newton.h, and the best of them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from .objective import Objective, Regression
from .optimum import Status
from .sums import LAPACK_SIZE, LEAST_PIVOT, Sums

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
    short_step: float | None = None,
) -> Ascent:
    """Climb from `theta`. A problem may be listed in `which` more than once.

    By default a problem is given up at the first sign that it may have no maximum, or none above
    `to_beat`. A patient climb goes on until rounding stops it, and lengthens steps that gain more
    than they promise. With `held`, of shape (r, P) or (len(which), r, P), ``held @ theta`` stays
    as it is at the start. `damping`, a share of the mean's greatest curvature, lets a quick climb
    go on where some directions have gone flat. `short_step` stands in for the objective's.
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
    short_step = short_step or objective.short_step
    climbs = _kernels.Climbs(
        objective, which, theta, sums, held, wide_step, to_beat, patient, damping, short_step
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


class Search:
    """The best that a batch's climbs have found for each problem. A later outcome replaces it."""

    def __init__(self, objective: Regression) -> None:
        self.objective, self.p = objective, objective.blocks.n_mean
        count, size = objective.coordinates.gain.shape
        self.status = np.full(count, Status.NO_DATA.value)
        self.iterations = np.zeros(count, np.int64)
        self.at_fault = np.zeros((count, size), bool)
        self.theta = np.full((count, size), np.nan)
        self.inverse = np.full((count, size, size), np.nan)  # of the information at theta
        self.value = np.full(count, np.nan)  # of the objective, at a maximum or at a limit

    def climb(
        self,
        which: Indices,
        theta: Floats,
        *,
        patient: bool = False,
        to_beat: Floats | None = None,
        short_step: float | None = None,
        counted: bool = True,
    ) -> Ascent:
        """As `maximise`, but not misled by a truncated normal's rounding.

        A negative binomial's `theta` that stops after the mean's coordinates is at alpha = 0.
        """
        objective, p = self.objective, self.p
        if theta.shape[1] < objective.blocks.size:
            objective = objective.without_scale()
        ascent = maximise(
            objective, which, theta, patient=patient, to_beat=to_beat, short_step=short_step
        )
        if counted:
            self.iterations[which] += ascent.iterations
        if objective.truncated_normal:
            # With the mean z sigmas outside the window, the gain that remains is about 1 / z^2 and
            # the rounding 1e-16 z^2, so a climb towards an exponential can seem to converge.
            lost = (self.mean_curvatures(ascent).max(axis=1) < 1e-6) & (ascent.pivot < 1e-3)
            lost |= ~(ascent.sums.solve()[1] > LEAST_PIVOT)
            lost &= ascent.converged
            ascent.converged[lost] = False
            ascent.heading[lost, p:] = objective.coordinates.constant[which[lost], p:]
        return ascent

    def best_mean(self, which: Indices, theta: Floats, to_beat: Floats | None = None) -> Ascent:
        """Climb from `theta` with its scale held."""
        scale = np.eye(theta.shape[1] - self.p, theta.shape[1], self.p)
        return maximise(self.objective, which, theta, to_beat=to_beat, held=scale)

    def row_weight(self, ascent: Ascent) -> Floats:
        return ascent.sums.weight / self.objective.counts[ascent.which]

    def mean_curvatures(self, ascent: Ascent) -> Floats:
        """In sigmas, for each unit of weight: 1 / z^2 if z sigmas outside a window."""
        sums = ascent.sums
        unit = np.exp(2 * sums.extra / sums.weight) / sums.weight
        return sums.diagonal[:, : self.p] * unit[:, None]

    def fail(self, which: Indices, status: Status | Indices, at_fault: Flags | bool) -> None:
        self.theta[which] = self.inverse[which] = np.nan
        self.status[which], self.at_fault[which] = status, at_fault

    def succeed(self, ascent: Ascent) -> None:
        which = ascent.which
        self.status[which], self.at_fault[which] = Status.CONVERGED.value, False
        self.theta[which], self.value[which] = ascent.theta, ascent.sums.value
        if len(which) == len(self.status):  # in place, since it may take most of the memory
            ascent.sums.inverse(out=self.inverse)
        else:
            self.inverse[which] = ascent.sums.inverse()

    def succeed_at_poisson(self, ascent: Ascent) -> None:
        which, mean = ascent.which, self.objective.blocks.mean
        self.fail(which, Status.POISSON_LIMIT, False)
        self.theta[which, mean], self.value[which] = ascent.theta, ascent.sums.value
        self.inverse[which, mean, mean] = ascent.sums.inverse()
