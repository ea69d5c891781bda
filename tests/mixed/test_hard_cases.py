"""Invariances, and maxima that lie far from the pooled fit or at the edge of rounding."""

import numpy as np
import pandas as pd
import pytest
from mixed_sweep import EXACT, Problem, discrepancy, problem
from numpy.testing import assert_allclose

import censlik as cl
from censlik.fitting.newton import maximise
from censlik.mixed.objective import OneFactor
from censlik.mixed.propagation import Propagation
from censlik.mixed.rows import StandardRows


def summary(fit):
    components = fit.variance_components()
    return np.concatenate([fit.params, fit.se, components.estimate, components.se, [fit.loglik]])


def layout():
    """20 groups of 6 rows crossed with 7 items; the groups' effects, the items', and noise."""
    rng, g = np.random.default_rng(0), np.arange(120) // 6
    table = pd.DataFrame({"g": g, "item": rng.integers(7, size=120), "x": rng.normal(size=120)})
    return table, rng.normal(size=20)[g], rng.normal(size=7)[table.item], rng.normal(size=120)


@pytest.mark.parametrize("kind", ["intercept", "slope", "nested", "crossed", "walk"])
@pytest.mark.parametrize("seed", [3, 5, 12])
def test_the_order_of_rows_and_the_labels_of_groups_change_nothing(kind, seed):
    case, rng = problem(seed, kind), np.random.default_rng(seed)
    order, labels = rng.permutation(len(case.table)), rng.permutation(25).astype(str)
    options = {name: v[order] if np.ndim(v) else v for name, v in case.options.items()}
    permuted = Problem(kind, case.table.iloc[order], options)
    renamed = case.table.assign(g=labels[case.table.g], top=labels[case.table.top])
    expected = summary(case.fit())
    for other in (permuted, Problem(kind, renamed, case.options)):
        assert_allclose(summary(other.fit()), expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 + x || g)", "(1 | g) + walk(item)"])
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5, 6, 15])
def test_groups_that_are_copies_give_the_fixed_fit(seed, terms):
    """Every group's score is then 0 at the fixed fit, so the variances are too."""
    case = problem(seed)
    table = pd.concat([case.table.assign(g=i // 2, item=i % 2) for i in range(6)])
    options = {name: np.tile(v, 6) if np.ndim(v) else v for name, v in case.options.items()}
    fixed = cl.fit("interval(lower, upper) ~ x", table, **options)
    fit = cl.fit(f"interval(lower, upper) ~ x + {terms}", table, **options)
    assert (fit.variance_components().estimate == 0).all()
    assert_allclose([*fit.params, fit.loglik], [*fixed.params, fixed.loglik], atol=1e-4)
    assert_allclose(fit.se, fixed.se, rtol=5e-3)


HELD_TERMS = [
    *("(1 | g)", "(1 + x | g)", "(1 + x || g)", "(0 + x | g)", "(1 | top/g)"),
    *("(1 | g) + (1 | item)", "walk(item)", "spatial(g)"),
]


@pytest.mark.parametrize("terms", HELD_TERMS)
@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5, 6, 15, 35])  # each family and link; truncation
def test_variances_held_at_zero_give_the_fixed_fit(seed, terms):
    case = problem(seed, "slope")
    graph = {"graph": {g: [g + 1] for g in range(24)}} if "spatial" in terms else {}
    formula = "interval(lower, upper) ~ x"
    fixed = cl.fit(formula, case.table, **case.options)
    model = cl.fit(f"{formula} + {terms}", case.table, **case.options, **graph)._record.rows("")
    rows, only = StandardRows(model, None, fixed._record.optimum), np.arange(1)
    objective = (OneFactor if rows.one_factor else Propagation)(rows, only, 1, lambda: None)
    held = np.eye(objective.size)[objective.fixed :]
    start = np.append(rows.from_coordinates(fixed._record.optimum.theta)[0] + 0.1, 0 * held[:, 0])
    with np.errstate(all="ignore"):
        ascent = maximise(objective, only, start[None], held=held)
    assert ascent.converged[0] and not ascent.theta[0, objective.fixed :].any()
    params = rows.coordinates.to_user(only, rows.to_coordinates(only, ascent.theta))[0]
    assert np.abs((params - fixed.params) / fixed.se).max() < 1e-3
    assert ascent.sums.value[0] == pytest.approx(fixed.loglik, abs=1e-4)


@pytest.mark.parametrize("sigma", [1e-5, 1e-6, 1e-7])
def test_a_small_sigma_leaves_the_errors_of_the_groups_means(sigma):
    table, effects, _, noise = layout()
    fit = cl.fit("y ~ (1 | g)", table.assign(y=effects + sigma * noise), family="normal")
    sd = fit.variance_components().iloc[0]
    expected = effects.std() / np.sqrt([1, 40, 20])
    assert_allclose([sd.estimate, sd.se, fit.se.iloc[0]], expected, rtol=2e-3)


def test_huge_counts_leave_the_errors_of_the_groups_means():
    table, effects, *_ = layout()
    table["y"] = np.random.default_rng(0).poisson(np.exp(21 + effects))
    sd = cl.fit("y ~ (1 | g)", table, family="poisson").variance_components().iloc[0]
    assert_allclose([sd.estimate, sd.se], effects.std() / np.sqrt([1, 40]), rtol=2e-3)


@pytest.mark.parametrize("sigma", [1e-4, 1e-5])
def test_a_small_sigma_in_a_crossing_is_that_of_the_dummies_residuals(sigma):
    table, first, second, noise = layout()
    table["y"] = first + second + sigma * noise
    fit = cl.fit("y ~ (1 | g) + (1 | item)", table, family="normal")
    dummies = np.hstack([np.eye(20)[table.g], np.eye(7)[table.item, 1:]])
    squares = np.linalg.lstsq(dummies, table.y, rcond=None)[1][0]
    assert fit.params["log_sigma"] == pytest.approx(np.log(squares / (120 - 26)) / 2, abs=1e-3)


def test_slopes_whose_groups_have_sharp_edges_get_finer_rules():
    """Counts are known only to lie from 3 to 3,128, but for a few that are far outside."""
    case = problem(323, "slope")
    kept = (case.table.g < 6) & (case.table.groupby("g").cumcount() < 3)
    options = case.options | {"exposure": case.options["exposure"][kept]}
    case = Problem("slope", case.table[kept], options)
    simpler = cl.fit("interval(lower, upper) ~ x + (1 | g)", case.table, **options)
    assert case.fit().loglik > simpler.loglik - 1e-3


def test_a_maximum_is_found_where_the_pooled_sigma_is_infinite():
    """Each row is only above or below a limit, and the groups that are high have high limits."""
    table, effects, _, noise = layout()
    rng = np.random.default_rng(4)
    limit = 1.3 * effects + rng.normal(0, 0.5, 120)
    above = 2 * effects + 0.5 * noise > limit
    table = table.assign(
        top=0, lower=np.where(above, limit, -np.inf), upper=np.where(above, np.inf, limit)
    )
    with pytest.raises(cl.FitError) as caught:
        cl.fit("interval(lower, upper) ~ x", table, family="normal")
    assert caught.value.status == "scale_to_infinity"
    case = Problem("intercept", table, {"family": "normal"})
    assert (discrepancy(case, case.fit()) < EXACT).all()


def test_a_crossing_whose_groups_are_each_on_one_side_has_no_finite_variance():
    table, effects, *_ = layout()
    table = table.assign(y=(effects > 0) * 1, n=1)[::2]
    with pytest.raises(cl.FitError, match=r"sd\(g\)") as caught:
        cl.fit("y ~ (1 | g) + (1 | item)", table, family="binomial", trials="n")
    assert caught.value.status == "variance_to_infinity"
