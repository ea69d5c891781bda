"""The ranges that real tables hide, at means on both sides of every change of method."""

from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import present

import censlik as cl

INF = np.inf
RANGES = [(0, 1), (0, 5), (0, 10), (1, 9), (1, 60), (0, 100), (5, 19), (1, INF), (20, INF)]
LAWS = [
    ("poisson", {}),
    ("binomial", {"trials": 103}),
    ("binomial", {"trials": 10**6}),
    ("negative_binomial", {"log_scale": -5.0}),
    ("negative_binomial", {"log_scale": 0.5}),
]


def etas_around(lower, upper, trials=None):
    bound = lower if upper == INF else upper
    near = np.linspace(-4, 1, 16) / np.sqrt(bound + 1)
    return np.log(bound / (trials - bound if trials else 1)) + np.append(near, [-13, -8, -3, 2, 5])


@cache
def by_decimals(lower, upper, eta, trials=None, log_scale=None):
    """The log-likelihood and its two derivatives in eta, by differences of long sums."""

    def loglik(eta):
        rate, step = eta.exp(), Decimal(0)  # f(k + 1) / f(k) = (rate + step k) / (k + 1)
        if trials:
            mass, rate, step = (1 + rate) ** -trials, trials * rate, -rate
        elif log_scale is None:
            mass = (-rate).exp()
        else:
            p = 1 / (1 + alpha * rate)
            mass, rate, step = p ** (1 / alpha), rate * p, 1 - p
        first, last = (0, lower - 1) if upper == INF else (lower, upper)
        total = Decimal(0)
        for k in range(last + 1):
            total += mass * (k >= first)
            mass *= (rate + step * k) / (k + 1)
        inside = 1 - total if upper == INF else total
        with localcontext() as context:  # only the distance from 1 needs so many digits
            context.prec = 70
            return inside - 1 if abs(inside - 1) < 1e-50 else inside.ln()

    with localcontext() as context:
        context.prec = 200
        alpha, h = Decimal(log_scale or 0).exp(), Decimal("1e-15")
        down, at, up = (loglik(Decimal(eta) + j * h) for j in (-1, 0, 1))
        return float(at), float((up - down) / (2 * h)), float((up - 2 * at + down) / h**2)


@pytest.mark.parametrize(("family", "options"), LAWS)
def test_against_long_decimals(isa, family, options):
    for lower, upper in RANGES:
        eta = etas_around(lower, upper, options.get("trials"))
        result = cl.derivatives(family, cl.Censored(lower + 0 * eta, upper), eta, **options)
        loglik, d_eta, d_eta_eta = np.transpose(
            [by_decimals(lower, upper, float(value), **options) for value in eta]
        )
        rounding = 16 * 2.0**-52 * np.maximum(1, np.abs(eta))
        for ours, exact, rel, slope in [
            (result.loglik, loglik, 1e-13, d_eta),
            (result.d_eta, d_eta, 1e-11, d_eta_eta),
            (result.d_eta_eta, d_eta_eta, 1e-9, 0),
        ]:
            tolerance = rel * np.abs(exact) + rounding * np.abs(slope) + 1e-150
            assert np.all(np.abs(ours - exact) <= tolerance), (lower, upper)


@pytest.mark.parametrize("hidden", [0.03, 0.5, 1.0])
@pytest.mark.parametrize(("family", "options"), LAWS)
def test_a_table_of_one_range_has_the_bits_of_a_mixture(isa, family, options, hidden):
    rng = np.random.default_rng(3)
    n = 1001 * len(RANGES)
    lower, upper = np.repeat(RANGES, 1001, axis=0).T
    eta = np.concatenate([rng.choice(etas_around(*r, options.get("trials")), 1001) for r in RANGES])
    exact = rng.random(n) > hidden
    lower[exact] = upper[exact] = rng.integers(0, 100, exact.sum())
    together = cl.derivatives(family, cl.Censored(lower, upper), eta, **options)
    rows = rng.permutation(n)
    mixed = cl.derivatives(family, cl.Censored(lower[rows], upper[rows]), eta[rows], **options)
    for name, values in present(mixed).items():
        assert_array_equal(values, getattr(together, name)[rows], err_msg=name)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "normal"])
def test_a_stretch_where_n_is_one_changes_no_bit(isa, family):
    rng = np.random.default_rng(4)
    size = np.where(np.arange(2000) < 1100, 1.0, rng.choice([1, 2.5], 2000))
    matrix = np.column_stack([rng.integers(1, 700, 2000), size, rng.integers(0, 3, 2000)])
    parameters = rng.normal(4, 1, 2000), None if family == "poisson" else 0.3
    for options in ({}, {"truncation": (0.5, 5000)}):
        kept = present(cl.Likelihood(family, matrix, **options).derivatives(*parameters))
        for name, values in present(cl.derivatives(family, matrix, *parameters, **options)).items():
            assert_array_equal(values, kept[name], err_msg=name)


def test_a_density_that_underflows_still_shows_when_sigma_is_tiny(isa):
    z, log_sigma = 40.0, -300.0
    bound = z * np.exp(log_sigma)
    result = cl.derivatives("normal", cl.Censored([-bound, -INF], [INF, bound]), 0.0, log_sigma)
    slope = np.exp(-z * z / 2 - log_sigma) / np.sqrt(2 * np.pi)
    assert_allclose(result.d_eta, [slope, -slope], rtol=1e-11)
