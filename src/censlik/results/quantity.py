"""The kinds of prediction, as functions of eta and log_scale, and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._arrays import Floats, Indices
from ..families import Family
from .distribution import Distribution, PerRow, Range, expit, pick, pick_range
from .limits import Limits

Kind = Literal[
    "linear",
    "latent_mean",
    "rate",
    "probability",
    "median",
    "sigma",
    "alpha",
    "p_censored",
    "recorded_mean",
    "mean_if_uncensored",
]
# The values of eta, log_scale and the sd of eta's random part: at least a quantity's `width`.
Point: TypeAlias = "Sequence[PerRow] | Floats"

GIVEN_LIMITS = ("p_censored", "recorded_mean", "mean_if_uncensored")
# Steps of the differences, as shares of the distance over which a quantity bends.
_SLOPE_STEP, _CURVATURE_STEP = 1e-5, 1e-3
_FARTHEST_SCORE = 7.5  # of a random effect that is averaged over


@dataclass
class Quantity:
    """One kind of prediction for some rows. The window and limits are on the kernels' scale."""

    kind: str
    family: Family
    size: PerRow | None = None
    window: Range | None = None
    limits: Limits = Limits()  # noqa: RUF009 (a tuple)
    averaged: bool = False  # over a normal random part of eta

    def take(self, rows: slice | Indices) -> Quantity:
        floor, ceiling, hidden = self.limits
        limits = Limits(pick(floor, rows), pick(ceiling, rows), pick_range(hidden, rows))
        size, window = pick(self.size, rows), pick_range(self.window, rows)
        return Quantity(self.kind, self.family, size, window, limits, self.averaged)

    @property
    def width(self) -> int:
        """How many of eta, log_scale and the random part's sd it depends on."""
        if self.averaged and self.effect_of_shift != "adds":
            return 3
        if self.kind == "latent_mean":
            return 1 + self.family.logged
        scaled = self.kind in ("sigma", "alpha", *GIVEN_LIMITS)
        return 1 + (scaled and self.family.scale_name is not None)

    @property
    def ends(self) -> list[PerRow]:
        """Every limit of censoring or truncation."""
        floor, ceiling, hidden = self.limits
        return [x for x in (floor, ceiling, *(hidden or ()), *(self.window or ())) if x is not None]

    @property
    def on_boundary(self) -> bool:
        """Alpha at the Poisson limit is 0, and has no Wald error."""
        return self.kind == "alpha" and self.family.scale_name is None

    @property
    def effect_of_shift(self) -> Literal["adds", "multiplies"] | None:
        """Whether raising eta by d adds d to the quantity, or multiplies it by exp(d)."""
        if self.kind == "linear":
            return "adds"
        if self.kind not in ("latent_mean", "rate", "median") or self.family.bounded:
            return None
        return "multiplies" if self.family.counts or self.family.logged else "adds"

    def __call__(self, at: Point) -> Floats:
        eta = np.asarray(at[0])
        if self.kind in ("linear", "median"):
            return eta if self.kind == "linear" else np.exp(eta)
        if self.kind in ("sigma", "alpha"):
            return np.full(len(eta), 0.0 if self.on_boundary else np.exp(at[1]))
        log_scale = at[1] if self.width > 1 else None
        if self.width == 3:
            return self._average(eta, at[1], at[2])
        return self._given(eta, log_scale)[0]

    def at_each(self, stacks: Point) -> Floats:
        """The values at several points for each row, given and returned as (points, rows)."""
        tiled, at = self.tiled(stacks)
        return tiled(at).reshape(np.shape(stacks[0]))

    def tiled(self, stacks: Point) -> tuple[Quantity, Point]:
        """For fields that broadcast to (points, rows), with the rows repeated for each point."""
        count, n = shape = np.shape(stacks[0])
        at = [np.broadcast_to(field, shape).ravel() for field in stacks]
        return self.take(np.tile(np.arange(n), count)), at

    def _given(self, eta: Floats, log_scale: PerRow | None) -> tuple[Floats, PerRow]:
        """The quantity, and the log probability of the event that it is conditional on."""
        law = Distribution(self.family, eta, log_scale, self.size, self.window)
        match self.kind:
            case "p_censored":
                return _p_censored(law, self.limits), 0.0
            case "recorded_mean":
                return _recorded_mean(law, self.limits), 0.0
            case "mean_if_uncensored":
                return _mean_if_uncensored(law, self.limits)
        return law.latent_mean if self.kind == "latent_mean" else law.unit_mean, 0.0

    def _average(self, eta: Floats, log_scale: PerRow, sd: PerRow) -> Floats:
        """The quantity in the population of groups."""
        if self.effect_of_shift == "multiplies":
            return self._given(eta + sd * sd / 2, log_scale)[0]
        if not self.family.counts and self.window is None:  # the variances add
            variance = np.exp(2 * log_scale) + sd * sd * (1 if self.size is None else self.size)
            return self._given(eta, np.log(variance) / 2)[0]
        # The trapezoid rule converges geometrically once its step resolves the quantity.
        widest = float(np.max(np.abs(sd)))
        step = 0.7 / max(1, math.ceil(widest / np.min(self._bend_length(log_scale))))
        last = math.ceil(
            (_FARTHEST_SCORE + widest * (self.family.counts or self.family.logged)) / step
        )
        total, mass = np.zeros((2, len(eta)))
        for score in step * np.arange(-last, last + 1):
            value, log_probability = self._given(eta + score * sd, log_scale)
            weight = np.exp(log_probability - score**2 / 2)
            total += np.where(weight > 0, weight * value, 0)
            mass += weight
        return total / mass

    def _bend_length(self, log_scale: PerRow) -> PerRow:
        """The least distance in eta over which the quantity can change its course."""
        if not self.family.counts:
            return np.exp(log_scale) / np.sqrt(1 if self.size is None else self.size)
        largest = (np.max(end, where=np.isfinite(end), initial=0) for end in self.ends)
        return 1 / math.sqrt(2 + max(largest, default=0))

    def slopes(self, at: Point) -> tuple[Floats, Floats]:
        """The values, and their derivatives, (width, rows)."""
        value = self(at)
        if self.width == 1 and self.effect_of_shift:
            multiplies = self.effect_of_shift == "multiplies"
            return value, (value if multiplies else np.ones(len(value)))[None]
        steps = self._steps(at, _SLOPE_STEP)
        return value, np.array(
            [self._across(at, {j: step})[0] / step for j, step in enumerate(steps)]
        )

    def curvatures(self, at: Point) -> tuple[Floats, Floats]:
        """First derivatives, to the fourth order in the step, and second, (width, width, rows)."""
        if self.width == 1 and self.effect_of_shift:
            first = self.slopes(at)[1]
            return first, first[None] * (self.effect_of_shift == "multiplies")
        value, steps = self(at), self._steps(at, _CURVATURE_STEP)
        first, second = (
            np.empty((self.width, len(value))),
            np.empty((self.width, self.width, len(value))),
        )
        for j, step in enumerate(steps):
            rise, mean = self._across(at, {j: step})
            first[j] = (8 * rise - self._across(at, {j: 2 * step})[0]) / (6 * step)
            second[j, j] = 2 * (mean - value) / step**2
            for i, other in enumerate(steps[:j]):
                bend = self._across(at, {i: other, j: step})[1] - mean - second[i, i] * other**2 / 2
                second[i, j] = second[j, i] = bend / (step * other)
        return first, second

    def _steps(self, at: Point, share: float) -> list[PerRow]:
        """For differences. Those in eta are powers of two, so that adding them is exact."""
        length = self._bend_length(at[1] if self.width > 1 else 0.0)
        if self.effect_of_shift:
            length = 1.0
        along_eta = np.exp2(np.round(np.log2(np.maximum(share * length, 1e-13 * np.abs(at[0])))))
        steps: list[PerRow] = [along_eta, share, along_eta]
        return steps[: self.width]

    def _across(self, at: Point, steps: dict[int, PerRow]) -> tuple[Floats, Floats]:
        """Half the difference, and the mean, of the values these steps ahead and behind."""
        ahead, behind = (
            self([x + sign * steps[j] if j in steps else x for j, x in enumerate(at)])
            for sign in (1, -1)
        )
        return (ahead - behind) / 2, (ahead + behind) / 2


def _p_censored(law: Distribution, limits: Limits) -> Floats:
    total = np.zeros(len(law.eta))
    for ends in limits.censored(law.family.counts):
        total += np.exp(law.log_mass(*ends) - law.log_total)
    return np.minimum(total, 1)


def _recorded_mean(law: Distribution, limits: Limits) -> Floats:
    log_mass, mean = law.log_mass_and_mean(*limits.between(law.family.counts))
    total = np.exp(log_mass - law.log_total) * mean
    for ends, limit in limits.tails():
        recorded = np.where(np.isfinite(limit), law.family.from_kernel_scale(limit), 0)
        if recorded.any():
            total += np.exp(law.log_mass(*ends) - law.log_total) * recorded
    return total


def _mean_if_uncensored(law: Distribution, limits: Limits) -> tuple[Floats, Floats]:
    (log_mass, mean), *others = (law.log_mass_and_mean(*e) for e in limits.shown(law.family.counts))
    for other_log_mass, other_mean in others:
        log_odds = other_log_mass - log_mass
        mean = expit(-log_odds) * mean + expit(log_odds) * other_mean
        log_mass = np.logaddexp(log_mass, other_log_mass)
    return np.where(log_mass > -np.inf, mean, np.nan), log_mass - law.log_total
