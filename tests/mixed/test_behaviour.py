"""Boundaries, refusals and invariances of fits with random effects."""

import signal

import numpy as np
import pandas as pd
import pytest
from mixed_sweep import problem
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl
from censlik.mixed import objective
from censlik.mixed.solve import solve_mixed

TOBIT = "interval(lower, upper) ~ x + "
TERMS = ["(1 | g)", "(1 + x | g)", "(1 | g) + (1 | item)"]


def panel(groups=30, rows=6, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), rows)
    table = pd.DataFrame(
        {"g": g, "x": rng.normal(size=len(g)), "item": rng.integers(9, size=len(g))}
    )
    effects = rng.normal(size=(3, max(groups, 9)))
    y = 0.5 + table.x * (1 + 0.7 * effects[0, g]) + effects[1, g] + effects[2, table.item]
    y += rng.normal(size=len(g))
    return table.assign(y=y, lower=y.where(y > 0, -np.inf), upper=y.clip(lower=0))


def tobit(terms, table, **options):
    return cl.fit(TOBIT + terms, table, family="normal", **options)


def everything(fit):
    components = fit.variance_components()
    return np.concatenate([fit.params, fit.se, components.estimate, components.se, [fit.loglik]])


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | item)"])
def test_a_variance_of_zero_is_a_success_and_the_pooled_fit(terms):
    table = panel()
    for _ in range(20):
        for factor in ("g", "item"):
            table["y"] -= table.groupby(factor).y.transform("mean")
    fit, pooled = (cl.fit(f"y ~ {right}", table, family="normal") for right in (terms, "1"))
    assert fit.status == "zero_variance"
    assert (fit.variance_components().estimate == 0).all()
    assert fit.variance_components().se.isna().all()
    assert_allclose(
        [*fit.params, *fit.se, fit.loglik], [*pooled.params, *pooled.se, pooled.loglik], atol=1e-3
    )
    assert "sd(g)" in str(fit.summary())


def test_a_correlation_of_one_is_a_success():
    x, g = np.tile([0.0, 1, 2, 3], 12), np.repeat(np.arange(12), 4)
    y = np.random.default_rng(0).normal(size=12)[g] * (1 + x) + np.tile([0.5, -0.5, -0.5, 0.5], 12)
    fit = cl.fit("y ~ x + (1 + x | g)", pd.DataFrame({"y": y, "x": x, "g": g}), family="normal")
    correlation = fit.variance_components().loc["cor(Intercept, x | g)"]
    assert fit.status == "zero_variance"
    assert correlation.estimate == pytest.approx(1, abs=1e-12)
    assert np.isnan(correlation.se)


@pytest.mark.parametrize("terms", ["(1 | g)", "(1 | g) + (1 | item)"])
def test_groups_can_explain_all_of_a_negative_binomials_spread(terms):
    table, rng = panel(), np.random.default_rng(0)
    table["y"] = rng.binomial(30, np.clip(0.4 * np.exp(rng.normal(0, 0.4, 30)), 0, 0.9)[table.g])
    fit = cl.fit(f"y ~ x + {terms}", table, family="negative_binomial")
    poisson = cl.fit(f"y ~ x + {terms}", table, family="poisson")
    assert fit.params["log_alpha"] == -np.inf
    assert_allclose([*fit.params[:2], fit.loglik], [*poisson.params, poisson.loglik], atol=1e-4)
    assert_allclose(fit.se[:2], poisson.se, rtol=3e-3)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e7, 1), (1e-6, 1e8), (1, 1e-9)])
def test_units_change_nothing(terms, x_unit, y_unit):
    table = panel()
    fit = tobit(terms, table)
    scaled = table.assign(
        x=table.x * x_unit, lower=table.lower * y_unit, upper=table.upper * y_unit
    )
    other, units = tobit(terms, scaled), np.array([y_unit, y_unit / x_unit])
    assert_allclose(other.params[:2], fit.params[:2] * units, rtol=1e-3)
    assert_allclose(other.se[:2], fit.se[:2] * units, rtol=3e-3)
    first, second = (each.variance_components().iloc[0] for each in (fit, other))
    assert_allclose(second, first * y_unit, rtol=3e-3)


def test_the_origin_of_a_slope_changes_no_likelihood():
    table = panel()
    near, far = tobit("(1 + x | g)", table), tobit("(1 + x | g)", table.assign(x=table.x + 2020))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-5)
    assert_allclose(
        far.variance_components().iloc[1, :2], near.variance_components().iloc[1, :2], rtol=1e-4
    )


@pytest.mark.parametrize("terms", TERMS[:2])
def test_errors_do_not_depend_on_the_inner_tolerance(terms, monkeypatch):
    usual = everything(tobit(terms, panel()))
    monkeypatch.setattr(objective, "_TOLERANCE", 1e-9)
    assert_allclose(everything(tobit(terms, panel())), usual, rtol=1e-4)


@pytest.mark.parametrize("terms", TERMS)
def test_a_wholly_censored_group_has_a_low_finite_effect(terms):
    table = panel()
    table.loc[table.g == 3, ["lower", "upper"]] = -np.inf, -2.0
    effects = tobit(terms, table).random_effects().loc["g"]
    assert effects.estimate.idxmin() == 3
    assert 0 < effects.se[3] < 2


@pytest.mark.parametrize("terms", TERMS)
def test_frequency_weights_are_copies_in_any_order(terms):
    table = panel()
    table["w"] = np.arange(len(table)) % 3
    copies = table.loc[table.index.repeat(table.w)].sample(frac=1, random_state=0)
    weighted = tobit(terms, table, freq_weights="w")
    assert_allclose(everything(weighted), everything(tobit(terms, copies)), rtol=3e-3, atol=1e-4)


@pytest.mark.parametrize("terms", TERMS)
def test_an_offset_and_a_scale_model_reach_the_sites(terms):
    table = panel().assign(half=lambda t: t.index % 2, ones=1.0)
    plain, moved = tobit(terms, table), tobit(terms, table, offset=2 * table.x)
    assert_allclose(moved.params, plain.params - [0, 2, 0], atol=1e-3)
    modelled = tobit(terms, table, scale="half")
    flipped = tobit(terms, table.assign(half=1 - table.half), scale="half")
    assert modelled.loglik > plain.loglik
    assert modelled.params.iloc[3] == pytest.approx(-flipped.params.iloc[3], abs=1e-3)


@pytest.mark.parametrize(
    ("terms", "change", "status", "named"),
    [
        ("(1 | g)", {"g": 1}, "one_group", "sd(g)"),
        ("(1 | g)", {"g": np.arange(180)}, "one_row_a_group", "sd(g)"),
        ("(1 | item) + (1 | g)", {"g": np.arange(180)}, "one_row_a_group", "sd(g)"),
        ("(1 | g) + (1 | item)", {"item": lambda t: -t.g}, "not_identified", "sd(item)"),
        ("(1 + z | g)", {"z": 3.0}, "collinear", "sd(z | g)"),
        ("z + (1 | g)", {"z": lambda t: (t.y < -1) * 1.0}, "separation", "z"),
        (
            "(1 | g)",
            {"lower": lambda t: t.g**2, "upper": lambda t: t.g**2},
            "scale_to_zero",
            "log_sigma",
        ),
    ],
)
def test_a_model_with_no_maximum_is_a_named_error(terms, change, status, named):
    with pytest.raises(cl.FitError) as caught:
        tobit(terms, panel().assign(**change))
    assert caught.value.status == status
    assert named in str(caught.value)


def test_groups_that_are_each_on_one_side_have_no_finite_variance():
    table = panel().assign(y=lambda t: t.g % 2, n=1)
    with pytest.raises(cl.FitError, match=r"sd\(g\)") as caught:
        cl.fit("y ~ (1 | g)", table, family="binomial", trials="n")
    assert caught.value.status == "variance_to_infinity"


@pytest.mark.parametrize(
    ("kind", "seed"),
    [("crossed", 14), ("walk", 47), ("slope", 249), ("slope", 210), ("nested", 28)],
)
def test_saddles_ridges_and_truncation_do_not_stop_a_fit(kind, seed):
    case = problem(seed, kind)
    simpler = cl.fit(TOBIT + "(1 | g)", case.table, **case.options)
    assert case.fit().loglik > simpler.loglik - 1e-3


@pytest.mark.parametrize("terms", TERMS)
def test_threads_change_no_bit(terms):
    table = panel(groups=3600)
    one, three = (tobit(terms, table, threads=threads) for threads in (1, 3))
    assert_array_equal(everything(one), everything(three))


@pytest.mark.parametrize("terms", [*TERMS, "(1 | g) + walk(item)"])
def test_a_batch_is_its_fits_one_by_one(terms):
    tables = [panel(groups=12 + i, seed=i).assign(key=i) for i in range(3)]
    tables[1]["g"] = 0
    tables[2]["item"] *= 2
    fits = cl.fit_many(TOBIT + terms, pd.concat(tables), family="normal", by="key")
    assert list(fits.status)[1] == "one_group"
    for i in (0, 2):
        alone = tobit(terms, tables[i])
        assert_allclose(everything(fits[i]), everything(alone), rtol=1e-5)
        assert_allclose(fits[i].random_effects(), alone.random_effects(), atol=1e-5)


@pytest.mark.parametrize("terms", ["(1 | a) + (1 | b)", "walk(a) + walk(b)"])
def test_a_factor_too_large_for_memory_is_refused(terms):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(60_000, size=(300_000, 2)), columns=["a", "b"])
    with pytest.raises(MemoryError, match="too large"):
        cl.fit(f"y ~ {terms}", table.assign(y=table.a % 3), family="poisson")


@pytest.mark.parametrize("terms", TERMS)
def test_ctrl_c_ends_a_fit(terms, interruptible):
    rows = tobit(terms, panel())._record.rows("")
    with pytest.raises(KeyboardInterrupt):
        solve_mixed(rows, tick=lambda: signal.raise_signal(signal.SIGINT))
