"""What `fit.posterior()` returns."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays import Floats
from .._blas import one_blas_thread
from .._cached import cached_property
from ..priors import JointPrior, Prior
from ..results.estimates import check_choice, normal_quantile, position_of
from ..results.functions import Function
from ..results.text import Printable, Report, number, percent
from .propriety import check_proper
from .quadrature import Quadrature, Unresolved

if TYPE_CHECKING:
    from ..results.fit import Fit
    from .importance import WeightedSample

DRAWS = 4000
_MOST_NUMBERS = 1 << 29
# By default, a small model gets the effective sample that this many row evaluations buy.
_AFFORDABLE_ROWS, _FEWEST_EFFECTIVE, _MOST_EFFECTIVE = 4e7, 2000, 40_000


class PosteriorSummary(NamedTuple):
    """A posterior mean, standard deviation and equal-tailed interval: numbers, or arrays alike."""

    mean: Any
    sd: Any
    lower: Any
    upper: Any


class Posterior(Printable):
    """The posterior of a fit's coefficients.

    `method` is "quadrature" or "importance". The latter has a `pareto_k` and an effective sample
    size `ess`, which are None for the former.
    """

    def __init__(self, fit: Fit, seed: Any, method: str, ess: int | None) -> None:
        check_choice("method", method, ("auto", "quadrature", "importance"))
        fit.require_likelihood("The posterior")
        self.fit, self.names = fit, fit.names
        size, p = len(self.names), fit._data.shape[0]
        if method == "quadrature" and size > 2:
            raise ValueError(f"Quadrature takes one or two parameters, and this model has {size}.")
        affordable = _AFFORDABLE_ROWS / fit._data.counts[0]
        default = int(min(max(affordable, _FEWEST_EFFECTIVE), _MOST_EFFECTIVE))
        ess = default if ess is None else _checked_count(ess, "ess", size)
        self.priors: tuple[Prior | None, ...] = (
            fit.prior.each if isinstance(fit.prior, JointPrior) else (None,) * size
        )
        if size > p:
            check_proper(fit.model, self.priors, self.names)
        surface, rng = fit.surface, np.random.default_rng(seed)
        self._seed = int(rng.integers(1 << 63))
        self.pareto_k: float | None = None
        self.ess: float | None = None
        self._density: Quadrature | WeightedSample
        if size <= 2 and method != "importance":
            try:
                self._density, self.method = Quadrature(surface), "quadrature"
                return
            except Unresolved:
                if method == "quadrature":
                    raise
        from .importance import sample

        self._density = found = sample(surface, p, self.priors, int(fit._data.counts[0]), ess, rng)
        self.method, self.pareto_k, self.ess = "importance", found.pareto_k, found.ess

    def summarize(
        self, function: Callable[[Any], Any] | None = None, level: float = 0.95
    ) -> PosteriorSummary:
        """The mean, sd and equal-tailed interval of ``function(params)``, or of the coefficients.

        The function takes one vector, indexed by position or by name, and returns a number or an
        array. A mean or sd that does not exist, as under a Cauchy tail, is NaN.
        """
        normal_quantile(level)
        wrapped = Function(np.asarray if function is None else function, self.names)
        with np.errstate(all="ignore"), one_blas_thread() if self.ess else nullcontext():
            rows = self._density.summarize(wrapped, np.array([1 - level, 1 + level]) / 2)
        if function is None:
            return PosteriorSummary(*map(self.fit._named, rows))
        if not wrapped.shape:
            return PosteriorSummary(*rows[:, 0].tolist())
        return PosteriorSummary(*rows.reshape(4, *wrapped.shape))

    @cached_property
    def _of_coefficients(self) -> PosteriorSummary:
        return self.summarize()

    @property
    def mean(self) -> Any:
        return self._of_coefficients.mean.copy()

    @property
    def sd(self) -> Any:
        return self._of_coefficients.sd.copy()

    @property
    def log_marginal_likelihood(self) -> float:
        """The log of the likelihood's integral over the prior, with all constants."""
        if flat := self._flat:
            listed = ", ".join(flat[:10]) + (", ..." if len(flat) > 10 else "")
            raise ValueError(
                f"The marginal likelihood needs every prior to be proper, but that of {listed} is "
                "flat (improper). Give each coefficient a prior."
            )
        return self._density.log_mass

    @property
    def marginal_likelihood(self) -> float:
        """It is 0 or inf for all but small samples: prefer `log_marginal_likelihood`."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_marginal_likelihood))

    @property
    def _flat(self) -> list[str]:
        return [name for name, prior in zip(self.names, self.priors, strict=True) if prior is None]

    def draws(self, count: int = DRAWS, seed: Any = None) -> Any:
        """Equally weighted draws, (count, parameters): a DataFrame if the design has names.

        Without a `seed` of its own, each call gives the same draws, and they are those behind
        `pointwise_loglik`, `predict` and `simulate`.
        """
        draws = self._draws(count, seed, len(self.names))[0]
        if not self.fit._labelled:
            return draws
        import pandas as pd

        return pd.DataFrame(draws, columns=self.names)

    def _draws(self, count: int, seed: Any, width: int) -> tuple[Floats, np.random.Generator]:
        rng = np.random.default_rng(self._seed if seed is None else seed)
        return self._density.draws(_checked_count(count, "count", width), rng), rng

    def pointwise_loglik(self, count: int = DRAWS, seed: Any = None) -> Floats:
        """Each row's log-likelihood at each draw, (count, rows), without `freq_weights`."""
        from .predictive import pointwise_loglik

        return pointwise_loglik(self.fit, self._draws(count, seed, self.fit.model.likelihood.n)[0])

    def predict(
        self,
        new: Any = None,
        kind: str = "latent_mean",
        level: float = 0.95,
        *,
        count: int = DRAWS,
        seed: Any = None,
        **options: Any,
    ) -> Any:
        """A DataFrame of each row's posterior mean, sd and interval, from `count` draws.

        `new`, `kind` and the options are those of `Fit.predict`. The further kind "response" is a
        new observation, before any censoring.
        """
        from .predictive import predict

        normal_quantile(level)
        draws, rng = self._draws(count, seed, len(self.names))
        return predict(self.fit, draws, rng, new, kind, level, options)

    def simulate(
        self, new: Any = None, *, count: int = DRAWS, seed: Any = None, **options: Any
    ) -> Floats:
        """Responses from the posterior predictive distribution, uncensored: (count, rows)."""
        from ..results.cases import cases_of
        from .predictive import simulate

        cases = cases_of(self.fit, new, options)
        return simulate(self.fit, *self._draws(count, seed, len(cases)), cases)

    def plot(
        self, term: Any = None, ax: Any = None, *, level: float = 0.95, label: str | None = None
    ) -> Any:
        """The posterior density of a coefficient, by name or position, or of a function.

        The interval is shaded, and `label` names the axis. The default is the first slope.
        """
        from .curve import plot

        if hasattr(term, "figure"):
            term, ax = None, term
        if not callable(term):
            place = position_of(term, self.names)
            term, label = (lambda params: params[place]), label or self.names[place]
        return plot(self, term, ax, level, label or "value of the function")

    def summary(self, level: float = 0.95) -> Report:
        """A table of the coefficients with their priors."""
        fit, found = (
            self.fit,
            self._of_coefficients if level == 0.95 else self.summarize(None, level),
        )
        title = [f"Posterior of a censored {fit.family.name} regression ({fit.family.link} link)"]
        if self.ess is None:
            title.append(f"{fit.nobs:,.0f} observations; by quadrature")
        else:
            title.append(
                f"{fit.nobs:,.0f} observations; by importance sampling, effective size "
                f"{self.ess:,.0f}, Pareto k {self.pareto_k:.2f}"
            )
        if not self._flat:
            title.append(f"Log marginal likelihood {self.log_marginal_likelihood:.4f}")
        table, notes = np.column_stack(found), list(fit.notes)
        cells = [
            [*map(number, row), str(prior or "flat")]
            for row, prior in zip(table, self.priors, strict=True)
        ]
        if np.isnan(table).any():
            notes.append("A blank mean or sd does not exist: the tails are too heavy.")
        if fit.cov_type != "observed":
            notes.append(
                f"The posterior trusts the model: the {fit.cov_type} covariance is unused."
            )
        return Report(title, ["mean", "sd", *percent(level), "prior"], self.names, cells, notes)


def _checked_count(count: Any, name: str, width: int) -> int:
    if not hasattr(count, "__index__") or index(count) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}.")
    if index(count) * width > _MOST_NUMBERS:
        raise ValueError(
            f"{count:,} draws of {width:,} values would take more than 4 GiB. "
            f"Ask for at most {name}={_MOST_NUMBERS // width}."
        )
    return index(count)
