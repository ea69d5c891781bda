"""Censored regression as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .._arrays import Design, Floats, as_floats
from .._labels import check_alignment
from ..api import fit
from ..errors import FitError
from ..families import FamilyName, Link, find_family
from ..likelihood import Likelihood, loglik
from ..priors import Normal, Prior
from ..response import Censored
from ..results.distribution import Distribution
from ..wording import listing
from ._shared import needs_extra, weighted_mean

with needs_extra("sklearn"):
    from joblib import effective_n_jobs
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.sparsefuncs import mean_variance_axis
    from sklearn.utils.validation import (
        _check_sample_weight,
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

__all__ = ["CensoredRegressor", "make_target"]

Features: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix
Target: TypeAlias = Censored | ArrayLike

_TARGET = np.dtype([("lower", float), ("upper", float), ("size", float)])


def make_target(y: Target, size: ArrayLike) -> np.ndarray:
    """Ranges or exact values with their trials, exposure or replicates, so folds keep both.

    Examples
    --------
    >>> make_target(cl.Censored([1, 12], [9, 12]), [800, 2500])["size"]
    array([ 800., 2500.])
    """
    check_alignment({"y": y, "size": size})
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

    Examples
    --------
    >>> y = cl.Censored([1, 1, 12, 30], [9, 9, 12, 30])
    >>> CensoredRegressor("poisson").fit([[0], [1], [2], [3]], y).coef_.round(1)
    array([0.9])
    """

    coef_: Floats
    intercept_: float
    log_scale_: float | None

    def __init__(
        self,
        family: FamilyName = "normal",
        *,
        link: Link | None = None,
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

    def fit(
        self, X: Features, y: Target, sample_weight: ArrayLike | None = None
    ) -> CensoredRegressor:
        """Fit the model. `sample_weight` multiplies each row's log-likelihood."""
        family = find_family(self.family, self.link)
        if not (isinstance(self.alpha, Real) and 0 <= float(self.alpha) < np.inf):
            raise ValueError(f"alpha must be finite and at least 0, not {self.alpha!r}.")
        features = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        y, options = self._response(X, y)
        weights = _weights(sample_weight, features)
        stretch = np.ones(self.n_features_in_)
        prior: dict[str, Prior] = {}
        if self.alpha:
            unit = 1.0
            if not family.counts:
                unit = _response_variance(Likelihood(self.family, y, **options), weights)
                prior["log_sigma"] = _AddedSquares(self.alpha * unit)
            # One prior serves all columns once their sd is 2. At 1, a constant one is an intercept.
            stretch = 2 / np.sqrt(_variances(features, weights))
            prior["slopes"] = Normal(0, np.sqrt(unit / self.alpha) / 2)
        threads = None if self.n_jobs in (None, -1) else effective_n_jobs(self.n_jobs)
        first = int(self.fit_intercept)
        design, options["freq_weights"] = _design(features, stretch, first), weights
        try:
            found = fit(
                y, design, family=self.family, prior=prior or None, threads=threads, **options
            )
        except FitError as error:
            raise self._about_features(error) from None
        params = np.asarray(found.params)
        self.coef_ = params[first : first + len(stretch)] * stretch
        self.intercept_ = float(params[0]) if first else 0.0
        self.log_scale_ = float(params[-1]) if family.scale_name else None
        self.n_iter_ = found.iterations
        return self

    def predict(self, X: Features) -> Floats:
        """The mean of Y before censoring or truncation, for each trial or unit of exposure."""
        eta, family = self._eta(X), find_family(self.family, self.link)
        return Distribution(family, eta, self.log_scale_).unit_mean

    def score(self, X: Features, y: Target, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood of the rows. R squared has no meaning for an interval."""
        eta = self._eta(X)
        y, options = self._response(X, y)
        values = loglik(self.family, y, eta, self.log_scale_, **options)
        return weighted_mean(values, _weights(sample_weight, eta))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = self.family != "normal"
        tags.regressor_tags.poor_score = True  # meaning that `score` is not on R squared's scale
        return tags

    def _eta(self, X: Features) -> Floats:
        check_is_fitted(self)
        features = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return features @ self.coef_ + self.intercept_

    def _response(self, X: Features, y: Target) -> tuple[Target, dict]:
        """The response and the options of its likelihood."""
        if y is None:
            raise ValueError("CensoredRegressor requires y to be passed, but the target y is None.")
        options: dict = {"link": self.link, "truncation": self.truncation}
        names = getattr(getattr(y, "dtype", None), "names", None) or getattr(y, "columns", ())
        if set(names) == {"lower", "upper", "size"}:
            fields = cast(np.ndarray, y)  # or a data frame made of it
            options[find_family(self.family).size_keyword or "exposure"] = fields["size"]
            y = Censored(fields["lower"], fields["upper"])
        elif isinstance(y, Censored):
            check_alignment({"X": X, "y": y})
        else:
            values = check_array(y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False)
            y = column_or_1d(values, warn=True) if values.shape[1:] == (1,) else values
        check_consistent_length(X, y)
        if self.family == "binomial" and "trials" not in options and getattr(y, "ndim", 1) == 1:
            raise ValueError(
                "The binomial needs its numbers of trials: pass make_target(y, trials), with 1 "
                "for yes or no, or a (Z, N, censored) matrix."
            )
        return y, options

    def _about_features(self, error: FitError) -> FitError:
        """The design's columns are numbered from its intercept."""
        numbered = [f"x{j}" for j in range(self.n_features_in_)]
        features = enumerate(getattr(self, "feature_names_in_", numbered), int(self.fit_intercept))
        known = {f"x{j}": name for j, name in features}
        names = [known.get(name, name) for name in error.coefficients]
        message = f"There is no estimate of {listing(names) or 'this model'} ({error.status})."
        remedy = "censlik.fit explains why." if self.alpha else "Set alpha above 0."
        return FitError(f"{message} {remedy}", error.status, names)


@dataclass(frozen=True)
class _AddedSquares(Prior):
    """The prior on log sigma that adds `squares` to the residual sum of squares."""

    squares: float

    def terms(self, x: Floats, link: str) -> tuple[Floats, Floats, Floats]:
        pull = self.squares * np.exp(-2 * x)
        return -pull / 2, pull, -2 * pull


def _design(features: Design, stretch: Floats, ones: int) -> Design:
    n, p = features.shape
    if sparse.issparse(features):
        stretched = features @ sparse.diags_array(stretch)
        return sparse.hstack([np.ones((n, ones)), stretched], format="csr")
    design = np.ones((n, ones + p), order="F")  # much the quicker to fill and sum
    np.multiply(features, stretch, out=design[:, ones:])
    return design


def _weights(given: ArrayLike | None, X: Design) -> Floats | None:
    if given is None:
        return None
    return _check_sample_weight(given, X, dtype=np.float64, ensure_non_negative=True)


def _variances(X: Design, weights: Floats | None) -> Floats:
    """Of each column; a constant one takes its square instead, or else 1."""
    if sparse.issparse(X):
        means, variances = mean_variance_axis(X, 0, weights)
    else:
        means = np.average(X, axis=0, weights=weights)
        variances = np.average(np.square(X - means), axis=0, weights=weights)
    constant = variances <= (1e-14 * means) ** 2
    return np.where(constant, np.where(means == 0, 1, means**2), variances)


def _response_variance(likelihood: Likelihood, weights: Floats | None) -> float:
    """The variance of each row's finite bound, or its lower, which need only give the units."""
    bounds = np.where(likelihood.lower > -np.inf, likelihood.lower, likelihood.upper)
    if not (finite := bounds < np.inf).all():
        bounds, weights = bounds[finite], None if weights is None else weights[finite]
    if not (len(bounds) if weights is None else weights.any()):
        return 1.0
    return float(_variances(bounds[:, None], weights)[0])
