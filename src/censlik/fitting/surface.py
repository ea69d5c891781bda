"""One fitted problem's objective, for profiles and posteriors."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .._threads import run_tasks, thread_count
from .coordinates import Coordinates
from .objective import LogPrior, Regression
from .problems import Problems
from .profiles import climb
from .sums import Kind, Sums

_TASK_ROWS = 1 << 17


class Surface:
    """Log-likelihood plus log prior at a batch of points, (k, P), in the fit's own coordinates.

    Those are linear in the users' coefficients, and stay well conditioned when these are not.
    At the Poisson limit, `mode` has the mean's coordinates alone: such points mean alpha = 0.
    """

    def __init__(
        self, problems: Problems, coordinates: Coordinates, prior: LogPrior | None, theta: Floats
    ) -> None:
        self._objective = Regression(problems, coordinates, prior)
        self.mode = theta[~np.isnan(theta)]

    def to_user(self, theta: Floats) -> Floats:
        return self._objective.coordinates.to_user(_only(theta), theta)

    def from_user(self, params: Floats) -> Floats:
        return self._objective.coordinates.from_user(_only(params), params)

    @property
    def log_jacobian(self) -> float:
        """log |d params / d theta|."""
        coordinates = self._objective.coordinates
        stretch = 1 if coordinates.basis is None else coordinates.basis[0].diagonal()
        return float(np.log(coordinates.gain[0] * stretch).sum())

    @cached_property
    def cov(self) -> Floats:
        """The inverse of the observed information at the mode, in these coordinates."""
        return self.sums(self.mode[None]).inverse()[0]

    def value(self, theta: Floats) -> Floats:
        return self.sums(theta, Kind.VALUE).value

    def sums(self, theta: Floats, kind: Kind = Kind.LIKELIHOOD) -> Sums:
        """With `.value`, `.gradient` and `.information`, which is minus the Hessian."""
        problems, step, threads = self._objective.problems, len(theta), 1
        if problems.fused(self._objective.coordinates) is not None:
            step, threads = max(1, _TASK_ROWS // problems.counts[0]), thread_count(problems.threads)

        def task(i: int) -> Sums:
            points = theta[i * step : (i + 1) * step]
            return self._objective(_only(points), points, kind)

        with np.errstate(all="ignore"):
            parts = run_tasks(task, -(-len(theta) // step), threads)
        return Sums(np.concatenate([part.data for part in parts]), theta.shape[1], parts[0].pattern)

    def maximise_holding(self, index: int, start: Floats) -> tuple[Floats, Floats, Flags]:
        """From each start, climb with the user's coefficient `index` held where it is there.

        Returns the points reached, their values, and whether there was no more to gain.
        """
        only = _only(start)
        axis = np.tile(np.eye(1, start.shape[1], index), (len(start), 1, 1))
        with np.errstate(all="ignore"):
            top = climb(
                self._objective, only, start, self._objective.coordinates.pull_back(only, axis)
            )
        return top.theta, top.value, top.found


def _only(points: Floats) -> Indices:
    return np.zeros(len(points), np.int64)
