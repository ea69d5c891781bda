"""The result of one fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from .._cached import cached_property
from ..data import ModelData
from ..fitting.surface import Surface
from ..response import Censored
from .cases import row_options
from .delta import delta
from .distribution import from_kernel_scale
from .effects import marginal_effects
from .estimates import Estimate, check_choice, estimate_frame, normal_quantile, position_of
from .impute import Imputation, impute
from .limits import Limits
from .naive import Comparison, compare_naive
from .nested import LikelihoodRatio, lr_test
from .predict import predict
from .predictors import Predictors
from .profile import Profile, profile, profile_intervals
from .record import Record
from .residuals import residuals
from .summary import coefficient_table, exponentiated, ratio_name, summary
from .text import Printable, Report

_LARGEST = np.finfo(float).max

if TYPE_CHECKING:
    from ..posterior import Posterior


class Fit(Printable):
    """A strict local maximum: the mean's coefficients, then those of log_scale."""

    def __init__(self, record: Record, response: Any = None, index: Any = None) -> None:
        self._record, self._index = record, index
        self._data, self._solution, self._labelled = record.data, record.solution, record.labelled
        self.names, self.prior, self.cov_type = record.names, record.prior, record.cov_type
        self.notes, self.encoder = record.notes, record.formula
        self.family, self.nobs = record.family, record.facts.nobs
        self.loglik, self.iterations, self.status = record.loglik, record.iterations, record.status
        logged = response is not None and self.family.name == "lognormal"
        self._unlogged = _bounds_as_given(response) if logged else None
        self._borrowed = record.borrowed

    @property
    def model(self) -> ModelData:
        return self._data.model

    @cached_property
    def surface(self) -> Surface:
        return Surface(self._data, self._solution.coordinates, self.prior, self._solution.theta[0])

    @property
    def params(self) -> Any:
        return self._named(self._solution.params[0])

    @property
    def se(self) -> Any:
        return self._named(np.sqrt(self._solution.cov[0].diagonal()))

    @property
    def cov(self) -> Any:
        return self._named(self._solution.cov[0], self.names)

    @property
    def aic(self) -> float:
        self.require_likelihood("AIC")
        return 2 * len(self.names) - 2 * self.loglik

    @property
    def bic(self) -> float:
        self.require_likelihood("BIC")
        return len(self.names) * math.log(self.nobs) - 2 * self.loglik

    @cached_property
    def censoring(self) -> dict[str, float]:
        """How many observations are exact, and how many are censored in each way."""
        if self._data.weighted:
            self.require_rows(designs=False)
        return self._data.censoring()

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors(self)

    @cached_property
    def row_options(self) -> dict[str, Floats]:
        self.require_rows(designs=False)
        return row_options(self._data)

    @cached_property
    def limits(self) -> Limits | None:
        return self._record.facts.limits

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        """Each row's range in the response's units, cut to the support and any window."""
        likelihood = self.model.likelihood
        lower, upper = (
            from_kernel_scale(self.family, b) for b in (likelihood.lower, likelihood.upper)
        )
        if self._unlogged is not None:
            lower, upper = (
                np.where(np.abs(given - end) < 1e-12 * end, given, end)
                for given, end in zip(
                    self._unlogged, (lower, np.minimum(upper, _LARGEST)), strict=True
                )
            )
            upper[upper == _LARGEST] = np.inf
        return lower, upper

    def require_rows(self, designs: bool = True) -> None:
        """Raise if the caller has since written to the arrays that were fitted."""
        if self._borrowed is not None:
            self._borrowed.check(designs)

    def require_likelihood(self, what: str) -> None:
        if self._data.sampled:
            raise ValueError(
                f"{what} needs a true likelihood, which a fit with sampling_weights does not have. "
                "Use the robust errors: conf_int(), delta() and the summary's z tests."
            )

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Any:
        """One row a coefficient. A "profile" interval's end is infinite if the data set none."""
        return self._named(self._intervals(level, method), ["lower", "upper"])

    def _intervals(self, level: float, method: str) -> Floats:
        check_choice("method", method, ("wald", "profile"))
        if method == "profile":
            return profile_intervals(self, level)
        se = np.sqrt(self._solution.cov[0].diagonal())
        return self._solution.params[0][:, None] + normal_quantile(level) * np.outer(se, [-1, 1])

    def profile(self, term: Any = None, level: float = 0.95, points: int = 41) -> Profile:
        """The profile likelihood of one coefficient, by name or position."""
        return profile(self, position_of(term, self.names), level, points)

    def lr_test(self, other: Fit) -> LikelihoodRatio:
        """The likelihood-ratio test of this fit and one that it nests or is nested in."""
        return lr_test(self, other)

    def delta(self, function: Callable[[Any], Any], level: float = 0.95) -> Estimate:
        """``function(params)``, a number or an array, with its error and Wald interval."""
        return delta(self, function, level)

    def to_frame(self, level: float = 0.95, method: str = "wald") -> Any:
        """The coefficients: estimate, se, lower and upper."""
        return estimate_frame(coefficient_table(self, level, method), self.names)

    def ratios(self, level: float = 0.95, method: str = "wald") -> Any:
        """As `to_frame` for the exponentials of the mean's coefficients, such as rate ratios."""
        ratio_name(self)
        p = self._data.shape[0]
        table = exponentiated(coefficient_table(self, level, method))
        return estimate_frame(table[:, :p], self.names[:p])

    def summary(self, level: float = 0.95, *, ratios: bool = False, method: str = "wald") -> Report:
        """The table of estimates, as a string. `ratios` shows rate, odds or hazard ratios."""
        return summary(self, level, ratios, method)

    def predict(
        self,
        new: Any = None,
        kind: str = "latent_mean",
        *,
        interval: bool = False,
        level: float | None = None,
        **options: Any,
    ) -> Any:
        """A value for each fitted row, or for each row of a `new` design or table.

        kind
            "linear", "latent_mean", "p_censored", "recorded_mean" or "mean_if_uncensored";
            by family, also "rate", "probability", "median", "sigma" or "alpha".
        interval, level
            Either gives a DataFrame of estimate, se, lower and upper. The level is 0.95 by default.
        limits, hidden
            Pairs (lower, upper). Y is censored at or beyond `limits`, and within `hidden`.
            By default, the rule that the fitted rows show.
        offset, trials, exposure, replicates, truncation, scale
            Those of the new rows, if not in the table and not one number in the fit.
        """
        return predict(self, new, kind, 0.95 if interval and level is None else level, options)

    def marginal_effects(
        self,
        new: Any = None,
        kind: str = "latent_mean",
        *,
        variables: Any = None,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """Each variable's average effect on a kind of prediction: estimate, se, lower and upper.

        That is a slope for a number, and for a formula's factor the change from its reference.
        `new`, `kind` and the options are as for `predict`.
        """
        return marginal_effects(self, new, kind, variables, level, options)

    def residuals(self, kind: str = "deviance", *, seed: Any = None) -> Any:
        """Of kind "deviance", "quantile" (randomised, by `seed`) or "response"."""
        return residuals(self, kind, seed)

    def impute(self, draws: int = 0, *, level: float = 0.95, seed: Any = None) -> Imputation:
        """Each hidden value's conditional mean and interval, and `draws` completed responses."""
        return impute(self, draws, level, seed)

    def compare_naive(self, level: float = 0.95) -> Comparison:
        """This fit beside those that drop hidden rows, or fill them with a bound or midpoint."""
        self.require_rows()
        return compare_naive(self, level)

    def posterior(
        self, seed: Any = None, *, method: str = "auto", ess: int | None = None
    ) -> Posterior:
        """The posterior under the fit's priors, or `FitError` if it is improper or out of reach.

        `method` is "quadrature", the default for one or two parameters, or "importance", which
        aims for an effective sample size of `ess`.
        """
        from ..posterior import Posterior

        self.require_rows()
        return Posterior(self, seed, method, ess)

    def plot(self, kind: Any = "data", ax: Any = None, *, term: Any = None) -> Any:
        """Draw "data", "naive", "residuals" or "profile" on a Matplotlib Axes, and return it.

        `term` is the variable along the data's axis, or the coefficient to compare or profile.
        """
        if hasattr(kind, "figure"):
            kind, ax = "data", kind
        check_choice("kind", kind, ("data", "naive", "residuals", "profile"))
        if kind == "naive":
            return self.compare_naive().plot(term, ax)
        if kind == "profile":
            return self.profile(term).plot(ax)
        from .plots import data, diagnostics

        self.require_rows()
        if kind == "data":
            return data.plot_data(self, term, ax)
        return diagnostics.plot_residuals(self, ax)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("surface", "predictors")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def _named(self, values: Floats, columns: list[str] | None = None) -> Any:
        if not self._labelled:
            return values.copy()
        import pandas as pd

        if columns is None:
            return pd.Series(values, self.names, copy=True)
        return pd.DataFrame(values, self.names, columns, copy=True)


def _bounds_as_given(y: Any) -> tuple[Floats, Floats]:
    """Copies of the values whose logs a lognormal likelihood keeps."""
    if isinstance(y, Censored):
        return y.lower.copy(), y.upper.copy()
    values = np.array(y if y.ndim == 1 else y[:, 0])
    return values, values
