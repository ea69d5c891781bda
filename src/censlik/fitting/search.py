"""The best that the search of a batch has found so far for each problem."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .newton import Ascent, maximise
from .objective import Regression
from .status import Status
from .sums import LEAST_PIVOT


class Search:
    """Runs the climbs of a batch and records how they end. A later outcome replaces an earlier."""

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
        poisson: bool = False,
    ) -> Ascent:
        """As `maximise`, but counted, and not misled by a truncated normal's rounding."""
        objective, p = self.objective.without_scale() if poisson else self.objective, self.p
        ascent = maximise(objective, which, theta, patient=patient, to_beat=to_beat)
        self.iterations[which] += ascent.iterations
        if objective.truncated_normal:
            # With the mean z sigmas outside the window, the gain that remains is about 1 / z^2 and
            # the rounding 1e-16 z^2, so a climb towards an exponential can seem to converge.
            lost = (mean_curvatures(ascent, p).max(axis=1) < 1e-6) & (ascent.pivot < 1e-3)
            lost |= ~(ascent.sums.solve()[1] > LEAST_PIVOT)
            lost &= ascent.converged
            ascent.converged[lost] = False
            ascent.heading[lost, p:] = objective.coordinates.constant[which[lost], p:]
        return ascent

    def row_weight(self, ascent: Ascent) -> Floats:
        return ascent.sums.weight / self.objective.counts[ascent.which]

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


def mean_curvatures(ascent: Ascent, p: int) -> Floats:
    """In sigmas, for each unit of weight: 1 / z^2 if z sigmas outside a window."""
    sums = ascent.sums
    unit = np.exp(2 * sums.extra / sums.weight) / sums.weight
    return sums.diagonal[:, :p] * unit[:, None]
