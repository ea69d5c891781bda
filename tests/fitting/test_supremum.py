"""The limit of a separated fit, refits under constraints, and profile bounds."""

import numpy as np
import pytest
from fit_cases import FAMILIES, design, of_rows, simulate
from numpy.testing import assert_allclose

import censlik as cl
from censlik._reading import read_data
from censlik.families import find_family
from censlik.fitting.objective import Regression
from censlik.fitting.problems import LocalProblems
from censlik.fitting.supremum import Supremum

GROUP, ONLY = np.arange(48) % 4, np.array([0])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # callers silence NumPy


def limit_of(y, X, family, **options):
    problems = LocalProblems(read_data(find_family(family), {"y": y, "X": X, **options}))
    return Supremum.of(Regression(problems, problems.coordinates()), np.array([True]))


def hiding(groups, family, seed):
    """Columns: an intercept, a covariate, and groups 1 to 3. `groups` are wholly "at most 4"."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([design(rng, 48, 2), np.eye(4)[GROUP, 1:]])
    y, options = simulate(rng, family, X)
    hidden = np.isin(GROUP, groups)
    return cl.Censored(np.where(hidden, -np.inf, y.lower), np.where(hidden, 4, y.upper)), X, options


def bounds(limit, *weights):
    return limit.bounds(contrast(limit, *weights), np.array([1.92]), np.array([30.0]), ONLY)[0][0]


def contrast(limit, *weights):
    return np.pad(weights, (0, limit.theta.shape[1] - len(weights))).astype(float)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(3))
def test_the_finite_part_is_the_fit_of_the_other_groups(family, seed):
    y, X, options = hiding([0], family, seed)
    limit, rest = limit_of(y, X, **options), GROUP > 0
    fit = cl.fit(y[rest], X[rest][:, [0, 1, 3, 4]], **of_rows(options, rest))
    assert_allclose(limit.value, fit.loglik, atol=1e-7)
    contrasts = np.array([contrast(limit, 0, 1), contrast(limit, 0, 0, -1, 1)])
    assert limit.determines(contrasts).all()
    assert not limit.determines(np.eye(len(contrasts.T))[[0, 2, 3]]).any()
    assert_allclose(contrasts @ limit.params[0], fit.params[1:3], atol=1e-6)
    normals = limit.objective.coordinates.pull_back(ONLY.repeat(2), contrasts)
    assert_allclose(normals @ limit.cov[0] @ normals.T, fit.cov[1:3, 1:3], rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("groups", [[], [0], [1, 2]])
def test_a_restricted_supremum_is_that_of_the_smaller_model(family, groups):
    y, X, options = hiding(groups, family, 0)
    limit = limit_of(y, X, **options)
    terms = np.eye(limit.theta.shape[1])
    assert_allclose(
        limit.restricted(terms[2:5], 0, ONLY).value, cl.fit(y, X[:, :2], **options).loglik
    )
    smaller = limit_of(y, X[:, [0, 2, 3, 4]], offset=0.5 * X[:, 1], **options)
    assert_allclose(limit.restricted(terms[1:2], 0.5, ONLY).value, smaller.value, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_infinite_contrast_has_one_bound(family):
    y, X, options = hiding([1, 2], family, 1)
    limit = limit_of(y, X, **options)
    lower, upper = bounds(limit, 0, 0, 1)
    assert lower == -np.inf
    held = limit_of(y, X[:, [0, 1, 3, 4]], offset=upper * X[:, 2], **options)
    assert_allclose(limit.value - held.value, 1.92, atol=1e-4)
    assert bounds(limit, 0, 0, 1, -1).tolist() == [-np.inf, np.inf]
    for end in bounds(limit, 0, 1):
        held = limit_of(y, X[:, [0, 2, 3, 4]], offset=end * X[:, 1], **options)
        assert_allclose(limit.value - held.value, 1.92, atol=1e-4)


@pytest.mark.parametrize("values", [[], [5], [5, 5]])
def test_no_supremum_is_reported_without_a_spread(values):
    upper = np.array([*values, 4, 4, 4, 4][:4] + [4] * 2, float)
    X = np.column_stack([np.ones(6), np.arange(6) >= max(len(values), 1)])
    limit = limit_of(cl.Censored(np.where(upper > 4, upper, -np.inf), upper), X, "normal")
    assert not limit.found[0] and np.isnan(limit.value[0])
