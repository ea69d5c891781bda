"""One fitted problem's objective, for profiles and posteriors."""

from __future__ import annotations

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property
from .._threads import run_tasks, thread_count
from .coordinates import Coordinates
from .data import Data, LocalData
from .newton import maximise
from .objective import LogPrior, Objective
from .sums import Kind, Sums

_TASK_ROWS = 1 << 17


class Surface:
    """Log-likelihood plus log prior at a batch of points, (k, P), in the fit's own coordinates.

    Those are linear in the users' coefficients, and stay well conditioned when these are not.
    At the Poisson limit, `mode` has the mean's coordinates alone: such points mean alpha = 0.
    """

    def __init__(
        self, data: Data, coordinates: Coordinates, prior: LogPrior | None, theta: Floats
    ) -> None:
        self._objective = Objective(data, coordinates, prior)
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
        data, step, threads = self._objective.data, len(theta), 1
        if isinstance(data, LocalData) and len(data.parts) == 1:
            step, threads = max(1, _TASK_ROWS // data.counts[0]), thread_count(data.threads)

        def task(i: int) -> Floats:
            points = theta[i * step : (i + 1) * step]
            return self._objective(_only(points), points, kind).data

        with np.errstate(all="ignore"):
            parts = run_tasks(task, -(-len(theta) // step), threads)
        return Sums(np.concatenate(parts), theta.shape[1])

    def maximise_holding(self, index: int, start: Floats) -> tuple[Floats, Floats, Flags]:
        """From each start, climb with the user's coefficient `index` held where it is there.

        Returns the points reached, their values, and whether each is a strict maximum. If one is
        not, its value is the highest that was found.
        """
        if start.shape[1] == 1:
            return start, self.value(start), np.ones(len(start), bool)
        objective, size = self._objective, start.shape[1]
        normal = objective.coordinates.pull_back(np.zeros(1, np.int64), np.eye(size)[[index]])[0]
        held = _Held(objective, normal, start)
        with np.errstate(all="ignore"):
            which = np.arange(len(start))
            ascent = maximise(held, which, start[:, held.free])
            theta, value, converged = ascent.theta, ascent.sums.value, ascent.converged
            if not converged.all():
                again = np.flatnonzero(~converged)
                ascent = maximise(held, again, theta[again], patient=True)
                theta[again], value[again] = ascent.theta, ascent.sums.value
                converged[again] = ascent.converged
        return held.whole(which, theta), value, converged


class _Held:
    """The objective on the planes ``normal . theta = constant``, with one coordinate eliminated."""

    bend = 0

    def __init__(self, objective: Objective, normal: Floats, start: Floats) -> None:
        self.objective, self.family = objective, objective.family
        self.gone = int(np.abs(normal).argmax())
        self.free = np.delete(np.arange(len(normal)), self.gone)
        self.slopes = -normal[self.free] / normal[self.gone]
        self.intercepts = start[:, self.gone] - start[:, self.free] @ self.slopes
        self.p = objective.p - (self.gone < objective.p)
        self.sharpness = np.ones(len(start))
        self.counts = objective.counts.repeat(len(start))

    def whole(self, which: Indices, theta: Floats) -> Floats:
        return np.insert(theta, self.gone, self.intercepts[which] + theta @ self.slopes, axis=1)

    def _along(self, gradient: Floats) -> Floats:
        return gradient[..., self.free] + gradient[..., self.gone, None] * self.slopes

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        full = self.objective(_only(theta), self.whole(which, theta))
        information = self._along(self._along(full.information).swapaxes(1, 2))
        sums = Sums.of(information, self._along(full.gradient))
        sums.value[:], sums.weight[:], sums.extra[:] = full.value, full.weight, full.extra
        return sums


def _only(points: Floats) -> Indices:
    return np.zeros(len(points), np.int64)
