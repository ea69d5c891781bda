"""Profile likelihoods, and the intervals that they give."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from ..fitting.sums import Sums
from .estimates import normal_quantile
from .text import Printable, Report, number, percent

if TYPE_CHECKING:
    from .fit import Fit

_FARTHEST = 1e6  # standard errors
_BEYOND = 1e3  # stands for the root where the likelihood is 0 or cannot be evaluated
_NEARLY_POISSON = -60.0  # log alpha
_NEWTON_STEPS = 8
_BATCH_NUMBERS = 1 << 21


@dataclass(repr=False, eq=False)
class Profile(Printable):
    """`deviance` is twice the log-likelihood lost with the coefficient at each of `values`.

    With clusters it is divided by the coefficient's design effect.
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
        cells = [[*map(number, (self.estimate, self.lower, self.upper))]]
        header = ["estimate", *percent(self.level)]
        return Report(["Profile-likelihood interval"], header, [self.name], cells)

    def plot(self, ax: Any = None) -> Any:
        from .plots.diagnostics import plot_profile

        return plot_profile(self, ax)


class _Path:
    """The best fits with one coefficient held at ``origin + t * unit``."""

    def __init__(self, fit: Fit, index: int, peak: float) -> None:
        self.surface, self.index, self.peak = fit.surface, index, peak
        mode, size = self.surface.mode, len(fit.names)
        self.rival_scale: Floats | None = None
        self.regular = len(mode) == size  # not at the Poisson limit
        if index >= len(mode):  # log alpha, from the Poisson limit
            self.origin, self.unit = _NEARLY_POISSON, -_NEARLY_POISSON / 2
            mode, self.heading = np.append(mode, self.origin), np.eye(size)[index] * self.unit
        else:
            self.normal = normal = self.surface.to_user(np.eye(len(mode)))[:, index]
            heading = self.surface.cov @ normal
            self.origin, self.unit = fit._solution.params[0, index], math.sqrt(normal @ heading)
            self.heading = heading / self.unit
            if len(mode) < size:
                constant = fit._solution.coordinates.constant[0, len(mode) :]
                start = np.append(fit.predictors.params, -2 * constant)
                self.rival_scale = self.surface.from_user(start[None])[0, len(mode) :]
        # Clusters inflate the deviance as they do the coefficient's variance.
        self.design_effect = 1.0
        if fit.cov_type == "cluster" and index < len(self.surface.mode):
            self.design_effect = fit._solution.cov[0, index, index] / self.unit**2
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
            self._record(t, value)
        return self.roots[t]

    def _record(self, t: float, value: float) -> None:
        lost = 2 * (self.peak - value) / self.design_effect
        self.roots[t] = math.sqrt(max(lost, 0)) if lost < _BEYOND**2 else _BEYOND

    def curve(self, grid: list[float], together: bool) -> Floats:
        """The deviances. `together` tries all at once, from between the solutions at the ends."""
        if together and len(grid) * len(self.heading) ** 2 <= _BATCH_NUMBERS:
            starts = np.array([*map(self._start, grid)])
            found = self.surface.maximise_holding(self.index, starts)
            for t, point, value, strict in zip(grid, *found, strict=True):
                if strict:
                    self.solved[t] = point
                    self._record(t, value)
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
        (uphill, pivot), (along, _) = sums.solve(), Sums.of(sums.information, normal).solve()
        room = 2 * (sums.value - targets[going]) + (uphill * sums.gradient).sum(axis=1)
        step = (
            uphill + (sides[going] * np.sqrt(room / (along * normal).sum(axis=1)))[:, None] * along
        )
        theta[going] += step
        t = ((theta[going] - surface.mode) * normal).sum(axis=1) / units[going]
        sound = (pivot > 1e-8) & (np.abs(np.log(t / wald[going])) < math.log(2))
        length = np.einsum("ki,kij,kj->k", step, sums.information, step)
        for end, place in zip(*(x[sound & (length < 1e-9)] for x in (going, t)), strict=True):
            found[end], paths[end // 2].solved[place] = place, theta[end]
        if not len(going := going[sound & (length >= 1e-9)]):
            break
    return found.reshape(-1, 2)


def _paths(fit: Fit, indices: Any) -> Iterator[_Path]:
    fit.require_likelihood("A profile likelihood")
    fit.require_rows()
    peak = float(fit.surface.value(fit.surface.mode[None])[0])
    return (_Path(fit, j, peak) for j in indices)


def _meaningful(fit: Fit) -> int:
    """How many coefficients have a profile: at the Poisson limit, a scale model's terms do not."""
    return len(fit.surface.mode) if fit._data.modelled_scale else len(fit.names)


def profile_intervals(fit: Fit, level: float) -> Floats:
    reach, intervals = normal_quantile(level), np.full((len(fit.names), 2), np.nan)
    paths = _paths(fit, range(_meaningful(fit)))
    while batch := list(islice(paths, max(1, _BATCH_NUMBERS // len(intervals) ** 2))):
        with np.errstate(all="ignore"):
            known = _newton_ends(batch, reach)
        for path, ends in zip(batch, known, strict=True):
            intervals[path.index] = path.origin + path.unit * path.ends(reach, ends)
    return intervals


def profile(fit: Fit, index: int, level: float, points: int) -> Profile:
    if not hasattr(points, "__index__") or points < 2:
        raise ValueError(f"points must be a whole number of at least 2, not {points!r}.")
    if index >= _meaningful(fit):
        raise ValueError(f"Alpha is 0, so {fit.names[index]} has no profile.")
    reach, (path,) = normal_quantile(level), _paths(fit, [index])
    with np.errstate(all="ignore"):
        (known,) = _newton_ends([path], reach)
    ends = path.ends(reach, known)
    estimate, se = fit._solution.params[0, index], math.sqrt(fit._solution.cov[0, index, index])
    if math.isinf(estimate):
        top = min(ends[1], 3.0)
        grid = top + np.linspace(-5, 0.5, points) / path.unit
    else:
        first, last = np.where(np.isfinite(ends), 1.35 * ends, [-2 * reach, 2 * reach])
        grid = np.linspace(first, last, points)
    deviance = path.curve(grid.tolist(), together=bool(np.isfinite(known).all()))
    lower, upper = (path.origin + path.unit * ends).tolist()
    values = path.origin + path.unit * grid
    return Profile(fit.names[index], values, deviance, float(estimate), se, lower, upper, level)
