"""Profile likelihoods, and the intervals that they give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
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
_NEWTON_STEPS = 8
_BATCH_NUMBERS = 1 << 21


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
        self.regular = len(mode) == size  # not at the Poisson limit
        if index >= len(mode):  # log alpha, from the Poisson limit
            self.origin, self.unit = _NEARLY_POISSON, -_NEARLY_POISSON / 2
            mode, self.heading = np.append(mode, self.origin), np.eye(size)[index] * self.unit
        else:
            self.normal = normal = self.surface.to_user(np.eye(len(mode)))[:, index]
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
            self.design_effect = (reach / float(critical_value(level)) / self.unit) ** 2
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

    def crossing(self, reach: float, side: int) -> float:
        """The t at which the root reaches `reach`; infinite if it levels off below that."""
        from scipy.optimize import brentq

        inside, t = 0.0, side * reach
        while (root := self.root(t)) < reach:
            level = abs(root - self.roots[inside]) < 1e-9 and abs(t) > 30
            if level or abs(t) > _FARTHEST:
                return side * math.inf
            inside, t = t, t * min(3, 1.01 * (reach / max(root, 1e-9)) ** 1.5)
        return brentq(lambda t: self.root(t) - reach, inside, t, xtol=1e-9 / max(self.unit, 1))

    def ends(self, reach: float, known: Floats) -> Floats:
        """Those that are not yet `known` are searched for."""
        if self.origin == _NEARLY_POISSON:
            return np.array([-math.inf, self.crossing(reach, 1)])
        sides = zip(known.tolist(), (-1, 1), strict=True)
        return np.array([self.crossing(reach, side) if math.isnan(t) else t for t, side in sides])


def _newton_ends(paths: list[_Path], reach: float) -> Floats:
    """Both ends of every path at once, in its units; NaN where it is too far from a parabola.

    Each step goes to the end of the local quadratic's interval (Venzon and Moolgavkar, 1988).
    """
    found = np.full(2 * len(paths), np.nan)
    if not paths[0].regular:
        return found.reshape(-1, 2)
    surface, sides = paths[0].surface, np.tile([-1.0, 1.0], len(paths))
    normals, headings, effects, units = (
        np.repeat([getattr(path, name) for path in paths], 2, axis=0)
        for name in ("normal", "heading", "design_effect", "unit")
    )
    wald, targets = sides * reach * np.sqrt(effects), paths[0].peak - effects * reach**2 / 2
    theta, going = surface.mode + wald[:, None] * headings, np.arange(len(found))
    for _ in range(_NEWTON_STEPS):
        sums, normal = surface.sums(theta[going]), normals[going]
        (uphill, pivot), (along, _) = sums.solve(), sums.solve(normal)
        room = 2 * (sums.value - targets[going]) + (uphill * sums.gradient).sum(axis=1)
        pull = (sides[going] * np.sqrt(room / (along * normal).sum(axis=1)))[:, None]
        step = uphill + pull * along
        theta[going] += step
        t = ((theta[going] - surface.mode) * normal).sum(axis=1) / units[going]
        sound = (pivot > 1e-8) & (np.abs(np.log(t / wald[going])) < math.log(2))
        length = (step * (sums.gradient + pull * normal)).sum(axis=1)
        for end, place in zip(*(x[sound & (length < 1e-9)] for x in (going, t)), strict=True):
            found[end], paths[end // 2].solved[place] = place, theta[end]
        if not len(going := going[sound & (length >= 1e-9)]):
            break
    return found.reshape(-1, 2)


def _paths(record: Record, indices: Iterable[int], level: float) -> Iterator[_Path]:
    record.require_likelihood("A profile likelihood")
    record.require_rows("A profile likelihood")
    peak = float(record.surface.value(record.surface.mode[None])[0])
    return (_Path(record, j, peak, level) for j in indices)


def _meaningful(record: Record) -> list[int]:
    """The coefficients that have a profile: those with an error, and a lone alpha of 0."""
    known = ~np.isnan(record.inference.se)
    if not record.facts.modelled_scale:
        known |= ~record.inference.estimated
    return np.flatnonzero(known).tolist()


def profile_intervals(record: Record, level: float) -> Floats:
    reach, intervals = float(critical_value(level)), np.full((len(record.names), 2), np.nan)
    paths = _paths(record, _meaningful(record), level)
    while batch := list(islice(paths, max(1, _BATCH_NUMBERS // len(intervals) ** 2))):
        with np.errstate(all="ignore"):
            known = _newton_ends(batch, reach)
        for path, ends in zip(batch, known, strict=True):
            intervals[path.index] = path.origin + path.unit * path.ends(reach, ends)
    return intervals


def profile(record: Record, index: int, level: float, points: int) -> Profile:
    if not hasattr(points, "__index__") or points < 2:
        raise ValueError(f"points must be a whole number of at least 2, not {points!r}.")
    if index not in _meaningful(record):
        cause = "The clusters give no error" if record.inference.estimated[index] else "Alpha is 0"
        raise ValueError(f"{cause}, so {record.names[index]} has no profile.")
    reach, (path,) = float(critical_value(level)), _paths(record, [index], level)
    with np.errstate(all="ignore"):
        (known,) = _newton_ends([path], reach)
    ends = path.ends(reach, known)
    estimate, se = record.params[index], float(record.inference.se[index])
    if math.isinf(estimate):
        top = min(ends[1], 3.0)
        grid = top + np.linspace(-5, 0.5, points) / path.unit
    else:
        first, last = np.where(np.isfinite(ends), 1.35 * ends, [-2 * reach, 2 * reach])
        grid = np.linspace(first, last, points)
    deviance = path.curve(grid.tolist())
    lower, upper = (path.origin + path.unit * ends).tolist()
    values = path.origin + path.unit * grid
    return Profile(record.names[index], values, deviance, float(estimate), se, lower, upper, level)
