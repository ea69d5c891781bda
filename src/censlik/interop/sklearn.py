"""Censored regression as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._arrays import Floats, as_floats
from ..data import ModelData
from ..families import Family, find_family
from ..fitting.codes import check_codes
from ..fitting.data import LocalData
from ..fitting.inputs import Inputs
from ..fitting.solver import solve
from ..fitting.status import Status, fit_error
from ..likelihood import Likelihood, loglik
from ..response import Censored
from ._shared import needs_extra, weighted_mean

with needs_extra("sklearn"):
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.sparsefuncs import mean_variance_axis
    from sklearn.utils.validation import (
        _check_sample_weight,
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

_TARGET = np.dtype([("lower", float), ("upper", float), ("size", float)])


def make_target(y: Censored | ArrayLike, size: ArrayLike) -> np.ndarray:
    """Ranges or exact values with their trials, exposure or replicates, so folds keep both."""
    y, size = y if isinstance(y, Censored) else Censored(y, y), as_floats(size, "size")
    if y.lower.ndim != 1 or size.shape not in ((), y.lower.shape):
        raise ValueError(
            f"y has shape {y.lower.shape} and size {size.shape}. Give one response a row, and "
            "one size or one a row."
        )
    target = np.empty(len(y), _TARGET)
    target["lower"], target["upper"], target["size"] = y.lower, y.upper, size
    return target


class CensoredRegressor(RegressorMixin, BaseEstimator):
    """A linear model for exact and censored responses, by lightly penalised maximum likelihood.

    `y` is a 1-D array of exact values, a `Censored`, a (Z, N, censored) matrix, or what
    `make_target` returns.

    Parameters
    ----------
    family, link, truncation
        As for `censlik.Likelihood`. The ends of the truncation window are numbers.
    alpha
        The precision of a normal prior on each standardised coefficient. It also adds alpha times
        the response's variance to the residual sum of squares, which keeps sigma from 0.
        The default barely moves a regular fit, but gives collinear or separated features an
        answer. With 0 the fit is that of `censlik.fit`, and those raise `censlik.FitError`.
    fit_intercept
        Whether to add an intercept, which is not penalised.
    n_jobs
        The most threads to use. By default, or if -1, the CPUs that the process may use;
        -2 leaves one of them free.

    Attributes
    ----------
    coef_, intercept_
        The coefficients of eta.
    log_scale_
        Log sigma or log alpha, or None if the family has neither.
    n_iter_
        The number of Newton steps.
    """

    coef_: Floats
    intercept_: float
    log_scale_: float | None

    def __init__(
        self,
        family: str = "normal",
        *,
        link: str | None = None,
        truncation: tuple[float, float] | None = None,
        alpha: float = 1e-4,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.link = link
        self.truncation = truncation
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> CensoredRegressor:
        """`sample_weight` multiplies each row's log-likelihood."""
        family = find_family(self.family, self.link)
        if not (isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf):
            raise ValueError(f"alpha must be finite and at least 0, not {self.alpha!r}.")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        y, options = self._response(X, y)
        if sample_weight is not None:
            options["freq_weights"] = _weights(sample_weight, X)
        inputs = Inputs.read(family, y, _with_ones(X) if self.fit_intercept else X, options)
        inputs.check_columns()
        if inputs.matrix is not None:
            check_codes(inputs.matrix)
        threads = None if self.n_jobs in (None, -1) else effective_n_jobs(self.n_jobs)
        model = inputs.model(threads)
        penalty = _Ridge.of(model, int(self.fit_intercept), self.alpha) if self.alpha else None
        solution = solve(LocalData(model, threads=threads), penalty)

        status, params = Status(solution.status[0]), solution.params[0]
        if status > Status.POISSON_LIMIT:
            at_fault = self._names(family)[solution.at_fault[0]]
            raise fit_error(status, list(at_fault), family, modelled=False)
        first = int(self.fit_intercept)
        self.intercept_ = float(params[0]) if first else 0.0
        self.coef_ = params[first : first + X.shape[1]]
        self.log_scale_ = float(params[-1]) if family.scale_name else None
        self.n_iter_ = int(solution.iterations[0])
        return self

    def predict(self, X: Any) -> Floats:
        """The mean of Y before censoring or truncation, for each trial or unit of exposure."""
        eta = self._eta(X)
        if self.family == "binomial":
            return np.exp(loglik("binomial", np.ones(len(eta)), eta, trials=1, link=self.link))
        if self.family == "lognormal" and self.log_scale_ is not None:
            eta += np.exp(2 * self.log_scale_) / 2
        return eta if self.family == "normal" else np.exp(eta)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean log-likelihood of the rows. R squared has no meaning for an interval."""
        eta = self._eta(X)
        y, options = self._response(eta, y)
        values = loglik(self.family, y, eta, self.log_scale_, link=self.link, **options)
        return weighted_mean(
            values, None if sample_weight is None else _weights(sample_weight, eta)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = self.family != "normal"
        tags.regressor_tags.poor_score = True  # meaning that `score` is not on R squared's scale
        return tags

    def _eta(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return X @ self.coef_ + self.intercept_

    def _response(self, X: Any, y: Any) -> tuple[Any, dict[str, Any]]:
        """The response and the options of its likelihood."""
        if y is None:
            raise ValueError("CensoredRegressor requires y to be passed, but the target y is None.")
        options: dict[str, Any] = {"truncation": self.truncation}
        fields = y.dtype.names if isinstance(y, np.ndarray) else getattr(y, "columns", None)
        if fields is not None and set(fields) == set(_TARGET.names or ()):
            options[find_family(self.family).size_keyword or "exposure"] = y["size"]
            y = Censored(y["lower"], y["upper"])
        elif not isinstance(y, Censored):
            y = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
            if y.ndim == 2 and y.shape[1] == 1:
                y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        if self.family == "binomial" and "trials" not in options and getattr(y, "ndim", 1) == 1:
            raise ValueError(
                "The binomial needs its numbers of trials: pass make_target(y, trials), with 1 "
                "for yes or no, or a (Z, N, censored) matrix."
            )
        return y, options

    def _names(self, family: Family) -> np.ndarray:
        numbered = [f"x{j}" for j in range(self.n_features_in_)]
        names = ["Intercept"] if self.fit_intercept else []
        names += [*getattr(self, "feature_names_in_", numbered)]
        return np.array(names + ([family.scale_name] if family.scale_name else []), object)


@dataclass
class _Ridge:
    """The log prior that `alpha` describes."""

    precision: Floats  # of each parameter
    added_squares: float

    @classmethod
    def of(cls, model: ModelData, first: int, alpha: float) -> _Ridge:
        """The mean's coefficients from `first` on are penalised."""
        p, q = model.shape
        continuous = not model.likelihood.family.counts
        unit = _response_variance(model.likelihood, model.weights) if continuous else 1.0
        precision = np.zeros(p + q)
        precision[first:p] = alpha / unit * _variances(model.X[:, first:], model.weights)
        return cls(precision, alpha * unit if continuous else 0.0)

    @property
    def proper(self) -> np.ndarray:
        proper = self.precision > 0
        proper[-1] |= self.added_squares > 0
        return proper

    def evaluate(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        penalised = np.where(self.precision > 0, params, 0)  # log alpha may be -inf
        gradient = -self.precision * penalised
        value = (gradient * penalised).sum(axis=1) / 2
        curvature = np.tile(-self.precision, (len(params), 1))
        if self.added_squares:
            pull = self.added_squares * np.exp(-2 * params[:, -1])
            value -= pull / 2
            gradient[:, -1], curvature[:, -1] = pull, -2 * pull
        return value, gradient, curvature


def _weights(sample_weight: Any, X: Any) -> Floats:
    return _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)


def _with_ones(X: Any) -> Any:
    if sparse.issparse(X):
        return sparse.hstack([np.ones((X.shape[0], 1)), X], format="csr")
    design = np.empty((len(X), 1 + X.shape[1]), order="F")  # much the quicker to fill and sum
    design[:, 0], design[:, 1:] = 1, X
    return design


def _variances(X: Any, weights: Floats | None) -> Floats:
    """Of each column; a constant one takes its square instead, or else 1."""
    if sparse.issparse(X):
        means, variances = mean_variance_axis(X, 0, weights)
    else:
        means, variances = np.transpose([_moments(column, weights) for column in X.T])
    constant = variances <= (1e-14 * means) ** 2
    return np.where(constant, np.where(means == 0, 1, means**2), variances)


def _moments(values: Floats, weights: Floats | None) -> tuple[float, float]:
    mean = values.mean() if weights is None else np.average(values, weights=weights)
    squares = values - mean
    squares *= squares
    return mean, squares.mean() if weights is None else np.average(squares, weights=weights)


def _response_variance(likelihood: Likelihood, weights: Floats | None) -> float:
    """The variance of each row's finite bound, or its lower, which need only give the units."""
    bounds = np.where(likelihood.lower > -np.inf, likelihood.lower, likelihood.upper)
    if not (finite := bounds < np.inf).all():
        bounds, weights = bounds[finite], None if weights is None else weights[finite]
    if not (len(bounds) if weights is None else weights.any()):
        return 1.0
    return float(_variances(bounds[:, None], weights)[0])
