"""Predictions, each kind named for what it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from ..families import Family
from .blocks import by_row
from .cases import Cases, cases_of, kernel_pair
from .distribution import Distribution, from_kernel_scale
from .dual import Dual, exp, expit, replaced, value_of
from .estimates import check_choice, estimate_frame, normal_quantile
from .limits import Limits

if TYPE_CHECKING:
    from .fit import Fit

_GIVEN_LIMITS = ("p_censored", "recorded_mean", "mean_if_uncensored")
_OF_FAMILY = {
    "binomial": ("probability",),
    "poisson": ("rate",),
    "negative_binomial": ("rate", "alpha"),
    "normal": ("sigma",),
    "lognormal": ("median", "sigma"),
}


@dataclass
class Quantity:
    """One kind of prediction for some rows, as a function of their eta and log_scale."""

    kind: str
    family: Family
    cases: Cases
    limits: Limits

    @classmethod
    def asked(cls, fit: Fit, new: Any, kind: str, options: dict[str, Any]) -> Quantity:
        kinds = ("linear", "latent_mean", *_OF_FAMILY[fit.family.name], *_GIVEN_LIMITS)
        check_choice(f"For the {fit.family.name} family, kind", kind, kinds)
        limits, hidden = options.pop("limits", None), options.pop("hidden", None)
        censored = kind in _GIVEN_LIMITS
        sized = censored or (kind == "latent_mean" and fit.family.counts)
        cases = cases_of(fit, new, options, sized=sized, windowed=censored)
        rule = _rule(fit, kind, limits, hidden, len(cases)) if censored else Limits()
        return cls(kind, fit.predictors.family, cases, rule)

    def take(self, rows: Any) -> Quantity:
        return replace(self, cases=self.cases.take(rows), limits=self.limits.take(rows))

    @property
    def uses_scale(self) -> bool:
        if self.kind == "latent_mean":
            return self.family.name == "lognormal"
        return self.family.scale_name is not None and self.kind in (
            "sigma",
            "alpha",
            *_GIVEN_LIMITS,
        )

    @property
    def on_boundary(self) -> bool:
        """Alpha at the Poisson limit is 0, and has no Wald error."""
        return self.kind == "alpha" and self.family.name == "poisson"

    @property
    def effect_of_shift(self) -> str | None:
        """Whether raising eta by d "adds" d to the quantity, or "multiplies" it by exp(d)."""
        if self.kind not in ("linear", "latent_mean", "rate", "median"):
            return None
        if self.kind == "linear" or self.family.name == "normal":
            return "adds"
        return None if self.family.name == "binomial" else "multiplies"

    def __call__(self, eta: Floats, log_scale: Any, slopes: bool = False) -> Any:
        """With `slopes`, a `Dual`, whose slope has a second row only if `uses_scale`."""
        cases, log_scale = self.cases, log_scale if self.uses_scale else None
        law = Distribution(self.family, eta, log_scale, cases.size, cases.window, slopes)
        match self.kind:
            case "linear":
                return law.eta
            case "latent_mean":
                return law.latent_mean
            case "rate" | "probability":
                return law.unit_mean
            case "median":
                return exp(law.eta)
            case "sigma" | "alpha":
                return 0.0 * law.eta + (0.0 if log_scale is None else exp(law.log_scale))
            case "p_censored":
                return _p_censored(law, self.limits)
            case "recorded_mean":
                return _recorded_mean(law, self.limits)
        return _mean_if_uncensored(law, self.limits)


def _rule(fit: Fit, kind: str, limits: Any, hidden: Any, n: int) -> Limits:
    if limits is None and hidden is None:
        rule = fit.limits
        if rule is None:
            raise ValueError(
                f"{kind!r} depends on where values are censored, and the fitted rows follow no "
                "one rule. Give limits=(lower, upper), with None for no limit, or "
                "hidden=(lower, upper) for a suppressed range."
            )
    else:
        floor, ceiling = kernel_pair(fit, (None, None) if limits is None else limits, "limits", n)
        if (floor == ceiling).any():
            raise ValueError("The two limits must differ. For one alone, make the other None.")
        rule = Limits(
            floor if (floor > -np.inf).any() else None,
            ceiling if (ceiling < np.inf).any() else None,
            None if hidden is None else kernel_pair(fit, hidden, "hidden", n),
        )
    if kind == "recorded_mean" and rule.hidden is not None:
        raise ValueError(
            "A suppressed range is not recorded as any one value, so there is no recorded mean. "
            'Use kind="mean_if_uncensored", or give limits=(lower, upper).'
        )
    return rule


def _p_censored(law: Distribution, limits: Limits) -> Any:
    ranges = limits.censored(law.family.counts)
    total = sum((exp(law.log_mass(*ends) - law.log_total) for ends in ranges), 0.0 * law.eta)
    return replaced(total, value_of(total) > 1, 1.0)


def _recorded_mean(law: Distribution, limits: Limits) -> Any:
    log_mass, mean = law.log_mass_and_mean(*limits.between(law.family.counts))
    total = exp(log_mass - law.log_total) * mean
    for ends, limit in limits.tails():
        recorded = np.where(np.isfinite(limit), from_kernel_scale(law.family, limit), 0)
        if recorded.any():
            total = total + exp(law.log_mass(*ends) - law.log_total) * recorded
    return total


def _mean_if_uncensored(law: Distribution, limits: Limits) -> Any:
    parts = [law.log_mass_and_mean(*ends) for ends in limits.shown(law.family.counts)]
    (log_mass, mean), (other_log_mass, other_mean) = parts[0], parts[-1]
    if len(parts) > 1:
        log_odds = other_log_mass - log_mass
        mean = expit(-1.0 * log_odds) * mean + expit(log_odds) * other_mean
    never = np.maximum(value_of(log_mass), value_of(other_log_mass)) == -np.inf
    return replaced(mean, never, np.nan)


def predict(fit: Fit, new: Any, kind: str, level: float | None, options: dict[str, Any]) -> Any:
    quantity, predictors = Quantity.asked(fit, new, kind, options), fit.predictors
    reach = None if level is None else normal_quantile(level)

    def block(rows: slice) -> tuple[Floats, ...]:
        part = quantity.take(rows)
        eta, log_scale = predictors.at(part.cases)
        if reach is None:
            return (part(eta, log_scale),)
        covariance = predictors.covariance(part.cases, part.uses_scale)
        return _with_interval(part, eta, log_scale, covariance, reach)

    cases = quantity.cases
    columns = by_row(fit, len(cases), 1 if reach is None else 4, block)
    if quantity.on_boundary:
        columns[1:] = np.nan
    return (
        cases.labelled(columns[0], kind) if reach is None else estimate_frame(columns, cases.index)
    )


def _with_interval(
    quantity: Quantity, eta: Floats, log_scale: Any, covariance: tuple[Any, ...], reach: float
) -> tuple[Floats, ...]:
    """The ends are the quantity's values `reach` errors away, in the direction that moves it most.

    So they are values that it can take, and for a function of eta alone they are those at the ends
    of eta's own interval.
    """
    found: Dual = quantity(eta, log_scale, slopes=True)
    of_eta, between, of_scale = covariance
    if quantity.uses_scale:
        # Slopes are scaled first, since their squares underflow far sooner than they do.
        length = np.abs(found.slope).sum(axis=0)
        a, b = np.where(length > 0, found.slope / length, [[1], [0]])
        towards_eta, towards_scale = of_eta * a + between * b, between * a + of_scale * b
        spread = np.sqrt(np.maximum(a * towards_eta + b * towards_scale, 1e-300))
        se, step = length * spread, reach / spread
        by_eta, by_scale = step * towards_eta, step * towards_scale
        ends = [quantity(eta + s * by_eta, log_scale + s * by_scale) for s in (-1, 1)]
    else:
        spread = np.sqrt(np.maximum(of_eta, 0))
        se, step = np.abs(found.slope[0]) * spread, reach * spread
        ends = [quantity(eta - step, None), quantity(eta + step, None)]
    value = found.value
    return value, se, np.minimum(np.minimum(*ends), value), np.maximum(np.maximum(*ends), value)
