"""Profile likelihoods, and the intervals that they give."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from ..fitting.inference import critical_value
from ..fitting.objective import Regression
from ..fitting.profiles import LOG_ALPHA_AT_ZERO, Paths, crossings
from .record import Record
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FAR = 30  # standard errors
_TOLERANCE = 1e-4  # of `crossings`
_BATCH_NUMBERS = 1 << 21
_LOG_ALPHA_UNIT = 2.0  # stands for its standard error at the Poisson limit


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
        from .plots.canvas import GREY, RED, draw_curve, legend_below

        x, ends = self.values, (self.lower, self.upper)
        ax = draw_curve(ax, x, self.deviance, ends, xlabel=self.name, label="profile", shade=False)
        if np.isfinite(self.se):
            wald = ((x - self.estimate) / self.se) ** 2
            ax.plot(x, wald, "--", color=GREY, linewidth=1, label="Wald approximation")
        cutoff = float(critical_value(self.level)) ** 2
        label = f"{100 * self.level:g}% interval: {self.lower:.4g} to {self.upper:.4g}"
        ax.axhline(cutoff, color=RED, linewidth=1, label=label)
        ax.set(ylabel="twice the fall in log-likelihood", ylim=(0, 2.2 * cutoff))
        legend_below(ax)
        return ax


class _Profiles:
    """Those of some coefficients of a fit. Each has a path down from its `origin`, then one up."""

    def __init__(self, record: Record, indices: Indices, level: float) -> None:
        problems, surface = record.require_rows("A profile likelihood"), record.surface
        coordinates, only = record.optimum.coordinates, np.zeros(2 * len(indices), np.int64)
        self._objective = Regression(problems, coordinates, record.prior)
        size, estimated = len(record.names), len(surface.mode)
        # At the Poisson limit, paths start from an alpha that is as good as 0.
        self._mode = LOG_ALPHA_AT_ZERO * coordinates.scale_level(only[:1])
        self._mode[0, :estimated] = surface.mode
        self._peak = surface.value(surface.mode[None])
        self._indices, self.sides = indices.repeat(2), np.tile([-1.0, 1.0], len(indices))
        self.origin = surface.to_user(self._mode)[0, self._indices]
        self._normals = coordinates.pull_back(only, self._indices[:, None] == np.arange(size))
        ways = _LOG_ALPHA_UNIT**2 * self._normals
        ways[:, :estimated] = self._normals[:, :estimated] @ surface.cov
        variance = (ways * self._normals).sum(axis=1)
        self._headings, self.se = ways / variance[:, None], np.sqrt(variance)
        self._from_limit = self._indices >= estimated
        # Clusters inflate the deviance as they do the coefficient's variance.
        self.reach = critical_value(level) * self.se
        if record.inference.clusters is not None:
            clustered = record.inference.coefficients.reach(level)[self._indices]
            self.reach = np.where(self._from_limit, self.reach, clustered)

    def paths(self, which: Indices) -> Paths:
        only, sides = np.zeros(len(which), np.int64), self.sides[which, None]
        normals, headings = sides * self._normals[which], sides * self._headings[which]
        return Paths(self._objective, only, self._mode[only], self._peak[only], normals, headings)

    @property
    def drop(self) -> Floats:
        """The log-likelihood that is lost at the intervals' ends."""
        return (self.reach / self.se) ** 2 / 2

    def ends(self) -> Floats:
        """The search starts at Wald's ends, or from the Poisson limit at an alpha near 1."""
        first = self.reach - np.where(self._from_limit, LOG_ALPHA_AT_ZERO + 2 * self.se, 0)
        loss = self.paths(np.arange(len(first))).loss
        with np.errstate(all="ignore"):
            t, _ = crossings(loss, self.drop, first, self.reach, _FAR * self.se, _TOLERANCE)
        return self.origin + self.sides * t


def _batches(wanted: Indices, record: Record) -> list[Indices]:
    """Each climb holds a matrix of the coefficients, so not all can run at once."""
    step = max(_BATCH_NUMBERS // len(record.names) ** 2, 1)
    return [wanted[start : start + step] for start in range(0, len(wanted), step)]


def _meaningful(record: Record) -> Indices:
    """The coefficients that have a profile: those with an error, and a lone alpha of 0."""
    record.require_likelihood("A profile likelihood")
    known = ~np.isnan(record.inference.se)
    return np.flatnonzero(known if record.modelled_scale else known | ~record.inference.estimated)


def profile_intervals(record: Record, level: float) -> Floats:
    intervals = np.full((len(record.names), 2), np.nan)
    for some in _batches(_meaningful(record), record):
        intervals[some] = _Profiles(record, some, level).ends().reshape(-1, 2)
    return intervals


def profile(record: Record, index: int, level: float, points: int) -> Profile:
    if not hasattr(points, "__index__") or points < 2:
        raise ValueError(f"points must be a whole number of at least 2, not {points!r}.")
    if index not in _meaningful(record):
        cause = "The clusters give no error" if record.inference.estimated[index] else "Alpha is 0"
        raise ValueError(f"{cause}, so {record.names[index]} has no profile.")
    both = _Profiles(record, np.array([index]), level)
    estimate, origin, ends = float(record.params[index]), both.origin[0], both.ends()
    if np.isinf(estimate):
        values = min(ends[1], 30) + np.linspace(-5, 0.5, points)
    else:
        shown = np.where(np.isfinite(ends), 1.35 * (ends - origin), 2 * both.sides * both.reach)
        values = origin + np.linspace(shown[0], shown[1], points)
    lost = np.empty(points)
    for some in _batches(np.arange(points), record):
        paths, t = both.paths((values[some] > origin).astype(int)), np.abs(values[some] - origin)
        with np.errstate(all="ignore"):
            lost[some] = paths.loss(np.arange(len(some)), t)[0]
    deviance = np.maximum(lost, 0) * critical_value(level) ** 2 / both.drop[0]
    se, (lower, upper) = float(record.inference.se[index]), ends.tolist()
    return Profile(record.names[index], values, deviance, estimate, se, lower, upper, level)
