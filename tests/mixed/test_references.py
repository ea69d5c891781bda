"""Fits with random effects against published maxima and brute-force integration."""

import json

import numpy as np
import pandas as pd
import pytest
from mixed_sweep import APPROXIMATE, EXACT, discrepancy, problem
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import censlik as cl

CASES = """cbpp toenail epil_0to9 epil_negbin_1to4 uti simulated_panel sleepstudy sleepstudy_capped
dyestuff2 grouseticks_1to9 penicillin penicillin_capped discoveries_1to4 scotland_1to9
germany_1to9""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", CASES)
def test_published_maximum(shared, name):
    folder = shared / "mixed"
    case = json.loads((folder / "cases.json").read_text())[name]
    graph = {"graph": cl.read_graph(folder / case["graph"])} if "graph" in case else {}
    table = pd.read_csv(folder / case["csv"])
    fit = cl.fit(case["formula"], table, family=case["family"], **case["options"], **graph)
    ours, theirs = fit.variance_components(), pd.DataFrame(case["components"])
    assert list(ours.index) == list(theirs.name)
    distance = np.append(fit.params - case["params"], ours.estimate.to_numpy() - theirs.estimate)
    se = np.append(case["se"], theirs.se.astype(float))
    tolerance = EXACT if case["integrated_by"] == "quadrature" else APPROXIMATE
    assert (np.abs(distance) <= np.nan_to_num(tolerance[0] * se, nan=0.001)).all()
    assert_allclose(np.append(fit.se, ours.se), se, rtol=tolerance[1])
    assert fit.loglik == pytest.approx(case["loglik"], abs=tolerance[2])


@pytest.mark.parametrize(
    ("kind", "seeds", "tolerance"),
    [
        ("intercept", (*range(40), 534), EXACT),  # the last has a flat maximum at an sd of 19
        ("slope", (6, 14), EXACT),
        ("nested", (6, 70, 109, 272), APPROXIMATE),  # the last two have an sd near 0
    ],
)
def test_small_problems_match_brute_force(kind, seeds, tolerance):
    for seed in seeds:
        case = problem(seed, kind)
        assert (discrepancy(case, case.fit()) < tolerance).all(), seed


@pytest.mark.parametrize(("kind", "seed"), [("intercept", 8), ("slope", 5), ("crossed", 3)])
def test_every_instruction_set_agrees(isa, kind, seed):
    fit = problem(seed, kind).fit()
    with cl.use_isa("baseline"):
        plain = problem(seed, kind).fit()
    assert_allclose(fit.params, plain.params, atol=1e-6)
    assert_allclose(fit.se, plain.se, rtol=1e-4)


def centred(precision):
    """The covariance of an intrinsic field that sums to 0."""
    return np.linalg.pinv(precision, hermitian=True)


def laplacian(pairs, n, weights=1.0):
    differences = np.eye(n)[pairs[:, 0]] - np.eye(n)[pairs[:, 1]]
    return (differences.T * weights) @ differences


@pytest.mark.parametrize("items", [12, 230])  # the second's crossing is judged by its envelope
def test_every_kind_of_term_together_is_the_multivariate_normal(items):
    """Two components, an island, an empty area, uneven times, and slopes beside a crossing."""
    rng, n = np.random.default_rng(1), 700
    pairs = np.array([(i, i + 1) for i in range(11)] + [(0, 5), (12, 13), (13, 14), (16, 14)])
    graph = {area: [b for a, b in pairs.tolist() if a == area] for area in range(17)}
    times = np.array([0, 1, 2, 5, 6, 10.0])
    area, t, g, item = (rng.integers(count, size=n) for count in (16, 6, 130, items))
    x = rng.normal(size=n)
    table = pd.DataFrame({"area": area, "t": times[t], "g": g, "item": item, "x": x})
    table["y"] = rng.normal(size=n) + np.sin(area / 2) + 0.6 * rng.normal(size=16)[area] + t % 3
    table["y"] += (
        rng.normal(size=items)[item] + rng.normal(size=130)[g] + rng.normal(size=130)[g] * x
    )
    formula = "y ~ x + (1 + x | g) + (1 | item) + walk(t) + spatial(area)"
    fit = cl.fit(formula, table, family="normal", graph=graph)

    smooth = centred(laplacian(pairs, 17))
    smooth[15, 15] = 1
    for part in (np.arange(12), np.array([12, 13, 14, 16])):
        smooth[np.ix_(part, part)] /= np.exp(np.log(smooth.diagonal()[part]).mean())
    walk = centred(
        laplacian(np.column_stack([np.arange(5), np.arange(1, 6)]), 6, 1 / np.diff(times))
    )
    X = np.column_stack([np.ones(n), x])

    def random_cov(sd, slope_sd, cor, item_sd, walk_sd, area_sd, share):
        slopes = X @ [[sd**2, cor * sd * slope_sd], [cor * sd * slope_sd, slope_sd**2]] @ X.T
        areas = area_sd**2 * ((1 - share) * np.eye(17) + share * smooth)
        crossed = slopes * (g == g[:, None]) + item_sd**2 * (item == item[:, None])
        return crossed + walk_sd**2 * walk[np.ix_(t, t)] + areas[np.ix_(area, area)]

    def loglik(components):
        root = np.linalg.cholesky(random_cov(*components) + noise)
        standard = np.linalg.solve(root, residual)
        return multivariate_normal.logpdf(standard[:, None]).sum() - np.log(root.diagonal()).sum()

    components = fit.variance_components()
    estimate, residual = components.estimate.to_numpy(), table.y - X @ fit.params.iloc[:2]
    noise = np.exp(2 * fit.params.iloc[2]) * np.eye(n)
    assert fit.loglik == pytest.approx(loglik(estimate), abs=1e-4)
    for step in np.diag(0.01 * components.se.fillna(0)):
        assert abs(loglik(estimate + step) - loglik(estimate - step)) < 2e-4

    prior, effects, terms = random_cov(*estimate), fit._record.mixed, fit._record.rows("").random
    gain = np.linalg.solve(prior + noise, prior).T
    mean, variance, slopes = effects.fitted(terms)
    assert_allclose(mean, gain @ residual, atol=1e-4)
    assert_allclose(variance, (prior - gain @ prior).diagonal(), rtol=1e-2)
    assert_allclose(slopes[:, :2], -gain @ X, atol=1e-2)
    assert_allclose(effects.draw(terms, rng, 2000).var(axis=0), variance, rtol=0.2)
    by_term = fit.random_effects().estimate
    assert len(by_term["spatial(area)"]) == 17
    assert by_term["walk(t)"].sum() == pytest.approx(0, abs=1e-4)
