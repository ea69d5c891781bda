"""Intervals of predictions and marginal effects that are not linear in the coefficients."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import censlik as cl

X = np.c_[np.ones(30), stats.norm.ppf((np.arange(30) + 0.5) / 30)]
ETA, SIGMA, LIMIT = X @ [2, 0.4], 0.8, 2.75  # which hides 80% of the logarithms


def test_a_heavily_censored_lognormal_has_its_means_and_effects_covered():
    y = np.exp(ETA + SIGMA * np.random.default_rng(0).normal(size=(300, 30)))
    limit, covered = np.exp(LIMIT), []
    fits = cl.fit_many(cl.Censored.left(np.maximum(y, limit), y <= limit), X, family="lognormal")
    above = np.exp(ETA + SIGMA**2 / 2) * stats.norm.cdf((ETA + SIGMA**2 - LIMIT) / SIGMA)
    truth = np.array([np.exp(1.6 + SIGMA**2 / 2), 0.4 * above.mean()])
    for fit in (fits[i] for i in np.flatnonzero(fits.ok)):
        found = fit.predict([1, -1], interval=True), fit.marginal_effects(kind="recorded_mean")
        _, _, lower, upper = np.vstack(found).T
        covered.append((lower <= truth) & (truth <= upper))
    assert (np.mean(covered, axis=0) >= 0.93).all()
    assert (np.mean(covered, axis=0) <= 0.99).all()


def test_a_difference_of_two_rates_has_its_extremes_on_the_ellipse():
    table = pd.DataFrame({"y": [2, 4, 9, 11], "g": list("aabb")})
    found = cl.fit("y ~ g", table, family="poisson").marginal_effects()
    angle, z = np.linspace(0, 2 * np.pi, 1000), stats.norm.ppf(0.975)
    change = 10 * np.exp(z * np.cos(angle) / 20**0.5) - 3 * np.exp(z * np.sin(angle) / 6**0.5)
    assert_allclose(found.iloc[0, 2:], [change.min(), change.max()], atol=0.02 * np.ptp(change))


@pytest.mark.parametrize("kind", ["latent_mean", "p_censored"])
def test_intervals_meet_the_symmetric_ones_of_a_large_sample(kind):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=1000), "g": list("ab") * 500})
    table["y"] = np.exp(0.5 * table.x + (table.g == "b") + rng.normal(size=1000)).clip(1)
    small, large = (
        cl.fit("left(y, y == 1) ~ x + g", rows, family="lognormal").marginal_effects(kind=kind)
        for rows in (table[:999], table)
    )
    assert (abs(small - large).max(axis=1) < 0.4 * large.se).all()


def test_the_mean_over_a_population_of_few_groups_is_covered():
    rng, groups = np.random.default_rng(3), np.arange(8).repeat(4)
    y = rng.poisson(np.exp(2 + rng.normal(size=(400, 8))[:, groups]))
    fits = cl.fit_many(cl.Censored(y, y), family="poisson", groups=groups)
    found = [fits[i].predict([[1]], effects="averaged", level=0.95) for i in range(len(y))]
    _, _, lower, upper = np.vstack(found).T
    assert 0.93 <= np.mean((lower <= np.exp(2.5)) & (np.exp(2.5) <= upper)) < 0.985
