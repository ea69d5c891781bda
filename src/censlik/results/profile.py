"""Profile likelihoods, and the intervals that they give."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats
from ..fitting.inference import critical_value
from .record import Record
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FARTHEST = 1e6  # standard errors
_BEYOND = 1e3  # stands for the root where the likelihood is 0 or cannot be evaluated
_NEARLY_POISSON = -60.0  # log alpha


@dataclass(repr=False, eq=False)
class Profile(Printable):
    """The profile likelihood of one coefficient.

    Attributes
    ----------
    name : str
    values, deviance : ndarray
        Twice the log-likelihood that is lost with the coefficient at each value. With clusters it
        is scaled down by as much as they widen the coefficient's default interval.
    estimate, se, lower, upper, level : float
        An end is infinite if the data set none.

    Examples
    --------
    >>> curve = cl.fit([3, 5, 4, 8], family="poisson").profile("Intercept")
    >>> round(curve.lower, 2), round(curve.upper, 2)
    (1.14, 2.02)
    """

    name: str
    values: Floats
    deviance: Floats
    estimate: float
    se: float
    lower: float
    upper: float
    level: float

    def summary(self) -> Report:
        """The interval, as a table."""
        cells = [[*map(number, (self.estimate, self.lower, self.upper))]]
        header = ["estimate", *percent(self.level)]
        return Report(["Profile-likelihood interval"], header, [self.name], cells)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve and its interval, on `ax` or a new Matplotlib Axes, and return that."""
        from .plots.diagnostics import plot_profile

        return plot_profile(self, ax)


class _Path:
    """The best fits with one coefficient held at ``origin + t * unit``."""

    def __init__(self, record: Record, index: int, peak: float, level: float) -> None:
        self.surface, self.index, self.peak = record.surface, index, peak
        mode, size = self.surface.mode, len(record.names)
        self.rival_scale: Floats | None = None
        self.reach = float(critical_value(level))
        if index >= len(mode):  # log alpha, from the Poisson limit
            self.origin, self.unit = _NEARLY_POISSON, -_NEARLY_POISSON / 2
            mode, self.heading = np.append(mode, self.origin), np.eye(size)[index] * self.unit
        else:
            normal = self.surface.to_user(np.eye(len(mode)))[:, index]
            heading = self.surface.cov @ normal
            self.origin, self.unit = record.params[index], math.sqrt(normal @ heading)
            self.heading = heading / self.unit
            if len(mode) < size:
                start = np.nan_to_num(record.params, neginf=-2, posinf=2)
                self.rival_scale = self.surface.from_user(start[None])[0, len(mode) :]
        # Clusters inflate the deviance as they do the coefficient's variance.
        self.design_effect = 1.0
        if record.inference.clusters is not None and index < len(self.surface.mode):
            reach = record.inference.coefficients.reach(level)[index]
            self.design_effect = (reach / self.reach / self.unit) ** 2
        self.solved = {0.0: mode}
        self.roots = {0.0: 0.0}

    def root(self, t: float) -> float:
        """The square root of the deviance."""
        if t not in self.roots:
            points, values, strict = self.surface.maximise_holding(self.index, self._start(t)[None])
            value = values[0]
            if strict[0]:
                self.solved[t] = points[0]
            if self.rival_scale is not None:  # away from the estimate, some alpha may do better
                start = np.append(points[0], self.rival_scale)[None]
                value = np.fmax(value, self.surface.maximise_holding(self.index, start)[1][0])
            lost = 2 * (self.peak - value) / self.design_effect
            self.roots[t] = math.sqrt(max(lost, 0)) if lost < _BEYOND**2 else _BEYOND
        return self.roots[t]

    def curve(self, grid: list[float]) -> Floats:
        """The deviances, found from the estimate outwards."""
        roots = {t: self.root(t) for t in sorted(grid, key=abs)}
        return np.array([roots[t] for t in grid]) ** 2

    def _start(self, t: float) -> Floats:
        """On the line through the nearest solution and the estimate."""
        near = min(self.solved, key=lambda known: abs(known - t))
        heading = (self.solved[near] - self.solved[0]) / near if abs(near) > 0.1 else self.heading
        return self.solved[near] + (t - near) * heading

    def crossing(self, side: int) -> float:
        """The t at which the root reaches `reach`; infinite if it levels off below that."""
        from scipy.optimize import brentq

        reach, inside, t = self.reach, 0.0, side * self.reach
        while (root := self.root(t)) < reach:
            level = abs(root - self.roots[inside]) < 1e-9 and abs(t) > 30
            if level or abs(t) > _FARTHEST:
                return side * math.inf
            inside, t = t, t * min(3, 1.01 * (reach / max(root, 1e-9)) ** 1.5)
        return brentq(lambda t: self.root(t) - reach, inside, t, xtol=1e-9 / max(self.unit, 1))

    def ends(self) -> Floats:
        """The interval, in units of t. From the Poisson limit it has no lower end."""
        lower = -math.inf if self.origin == _NEARLY_POISSON else self.crossing(-1)
        return np.array([lower, self.crossing(1)])


def _meaningful(record: Record) -> list[int]:
    """The coefficients that have a profile: those with an error, and a lone alpha of 0."""
    known = ~np.isnan(record.inference.se)
    if not record.modelled_scale:
        known |= ~record.inference.estimated
    return np.flatnonzero(known).tolist()


def profile_intervals(record: Record, level: float) -> Floats:
    peak, intervals = _peak(record), np.full((len(record.names), 2), np.nan)
    for index in _meaningful(record):
        path = _Path(record, index, peak, level)
        intervals[index] = path.origin + path.unit * path.ends()
    return intervals


def _peak(record: Record) -> float:
    record.require_likelihood("A profile likelihood")
    record.require_rows("A profile likelihood")
    return float(record.surface.value(record.surface.mode[None])[0])


def profile(record: Record, index: int, level: float, points: int) -> Profile:
    if not hasattr(points, "__index__") or points < 2:
        raise ValueError(f"points must be a whole number of at least 2, not {points!r}.")
    if index not in _meaningful(record):
        cause = "The clusters give no error" if record.inference.estimated[index] else "Alpha is 0"
        raise ValueError(f"{cause}, so {record.names[index]} has no profile.")
    path = _Path(record, index, _peak(record), level)
    ends = path.ends()
    estimate, se = record.params[index], float(record.inference.se[index])
    if math.isinf(estimate):
        top = min(ends[1], 3.0)
        grid = top + np.linspace(-5, 0.5, points) / path.unit
    else:
        first, last = np.where(np.isfinite(ends), 1.35 * ends, [-2 * path.reach, 2 * path.reach])
        grid = np.linspace(first, last, points)
    deviance = path.curve(grid.tolist())
    lower, upper = (path.origin + path.unit * ends).tolist()
    values = path.origin + path.unit * grid
    return Profile(record.names[index], values, deviance, float(estimate), se, lower, upper, level)
