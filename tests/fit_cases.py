"""Simulated regressions for the tests of the fitting layer."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import censlik as cl

FAMILIES = ["binomial", "poisson", "negative_binomial", "normal", "lognormal"]


def design(rng, n, p):
    return np.column_stack([np.ones(n), rng.standard_normal((n, p - 1))])


def simulate(rng, family, X, fits=()):
    """A response with all four kinds of row, and the options that it needs."""
    eta = 0.5 * (X @ np.resize([1.0, -0.5], X.shape[1])) / np.sqrt(X.shape[1])
    shape, options = (*fits, X.shape[0]), {"family": family}
    if family == "binomial":
        options["trials"] = rng.integers(15, 30, shape)
        y = rng.binomial(options["trials"], special.expit(eta - 1))
    elif family in ("poisson", "negative_binomial"):
        options["exposure"] = rng.uniform(4, 8, X.shape[0])
        spread = 1 if family == "poisson" else rng.gamma(3, 1 / 3, shape)
        y = rng.poisson(options["exposure"] * np.exp(eta) * spread, shape)
    else:
        y = np.exp(rng.normal(eta + 1.6, 0.5, shape))
        y = y if family == "lognormal" else rng.normal(7 + 3 * eta, 3, shape)
    kinds = [y <= 4, (y >= 7) & (y <= 9), y >= 13]
    lower, upper = np.select(kinds, [-np.inf, 7, 13], y), np.select(kinds, [4, 9, np.inf], y)
    return cl.Censored(lower, upper), options


def of_rows(options, rows):
    return {name: v[rows] if isinstance(v, np.ndarray) else v for name, v in options.items()}


def assert_same_fit(found, expected, at=..., tolerance=1e-7):
    """`at` picks one fit of a batch."""
    params, se = np.asarray(found.params)[at], np.asarray(found.se)[at]
    least = np.nanmin([*expected.se, 1])  # two clusters give no errors
    assert_allclose(params, expected.params, rtol=1e-12, atol=tolerance * least)
    assert_allclose(se, expected.se, rtol=10 * tolerance)
    assert_allclose(np.asarray(found.loglik)[at], expected.loglik, rtol=1e-11)


@dataclass
class NormalPrior:
    """Mean 0, with a precision of 0 for a flat prior."""

    precision: np.ndarray

    @property
    def proper(self):
        return self.precision > 0

    def evaluate(self, params):
        slope = -self.precision * params
        return 0.5 * (slope * params).sum(axis=1), slope, 0 * params - self.precision
