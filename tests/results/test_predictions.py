"""Predictions, marginal effects, residuals and imputation."""

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal
from result_cases import MODELS, Case, delta_se
from scipy import optimize, sparse, stats

import censlik as cl
from censlik.results.distribution import draw

KINDS = ["linear", "latent_mean", "p_censored", "recorded_mean", "mean_if_uncensored"]
SHAPES = [(m, {}) for m in MODELS] + [(m, {"truncated": True}) for m in MODELS[:5]]
SHAPES += [(m, {"scaled": True}) for m in ("normal", "lognormal", "negative_binomial")]


@pytest.fixture(scope="module", params=SHAPES, ids=str)
def case(request):
    return Case(request.param[0], **request.param[1])


def test_which_mean_is_predicted():
    x = np.array([-1.0, -1, 1, 1])
    fit = cl.fit(-1 + 0.8 * x + [2, -2, 2, -2], np.column_stack([np.ones(4), x]), family="normal")
    found = [fit.predict([1, 0], kind, limits=(0, None))[0] for kind in KINDS[1:]]
    wanted = [-1, 1 - 0.3085375387259869, 0.3955931148026121, 1.282155540736129]
    assert_allclose(found, wanted, rtol=1e-11)
    effects = fit.marginal_effects([1, 0], "recorded_mean", limits=(0, None))
    assert_allclose(effects.estimate, 0.2468300309807895, rtol=1e-11)


def test_deviance_residuals_of_intervals():
    fit = cl.fit(cl.Censored([0, 1, 1, 2, 4], [1, 2, 3, 4, 5]), family="normal")
    wanted = [-1.28813260483645, -0.5682246950000724, -0.1944263487747035, 0.4773418038166007]
    assert_allclose(fit.residuals("deviance"), [*wanted, 1.591324485247421], rtol=1e-9)


def test_kinds_match_scipy(case):
    step, found = case.fit.family.counts, np.array([case.fit.predict(kind=k) for k in KINDS[1:]])
    for row in range(3):
        ranges = ((-np.inf, 2), (2 + step, 9 - step), (9, np.inf))
        (low, _), (shown, mean), (high, _) = (case.mass_and_mean(row, *r) for r in ranges)
        total = low + shown + high
        recorded = (2 * low + shown * mean + 9 * high) / total
        assert_allclose(
            found[:, row], [case.law(row).mean(), 1 - shown / total, recorded, mean], 1e-7
        )


@pytest.mark.parametrize("kind", KINDS)
def test_errors_and_effects_match_differences(case, kind):
    fit = case.fit
    table = fit.predict(kind=kind, interval=True)
    assert_allclose(table.se, delta_se(fit, lambda f: f.predict(kind=kind)), rtol=1e-5)
    assert ((table.lower <= table.estimate) & (table.estimate <= table.upper)).all()
    assert np.median((table.upper - table.lower) / table.se) == pytest.approx(3.92, rel=0.1)

    def average(shift):
        X = case.X + np.array([0, shift, 0])
        scale = None if case.scale is None else X[:, :2]
        return fit.predict(X, kind, scale=scale, **case.sized).mean()

    effects = fit.marginal_effects(kind=kind)
    assert_allclose(effects.estimate["x1"], (average(1e-5) - average(-1e-5)) / 2e-5, atol=1e-8)
    wanted = delta_se(fit, lambda f: f.marginal_effects(kind=kind).estimate)
    assert_allclose(effects.se, wanted, rtol=1e-4)


def test_imputation_matches_scipy(case):
    filled, y = case.fit.impute(4000, level=0.8, seed=1), case.y
    exact = y.lower == y.upper
    assert (filled.hidden == ~exact).all()
    assert (filled.draws[:, exact] == y.lower[exact]).all()
    assert ((y.lower <= filled.draws) & (filled.draws <= y.upper)).all()
    for row in np.flatnonzero(~exact)[:6]:
        mass, mean = case.mass_and_mean(row, y.lower[row], y.upper[row])
        law = case.law(row)
        ends = law.ppf(law.cdf(y.upper[row]) - mass * np.array([0.9, 0.1]))
        assert filled.mean[row] == pytest.approx(mean)
        found = [filled.lower[row], filled.upper[row]]
        if case.fit.family.counts:
            assert_array_equal(found, ends)
        else:  # a little wider, for the estimates' uncertainty
            assert_allclose(found, ends, atol=0.08 * np.ptp(ends))
        assert abs(filled.draws[:, row].mean() - mean) < 0.12 * filled.draws[:, row].std()
    assert_array_equal(case.fit.impute(2, seed=5).draws, case.fit.impute(2, seed=5).draws)


def test_residuals(case):
    fit = case.fit
    assert stats.kstest(fit.residuals("quantile", seed=0), "norm").pvalue > 0.01
    assert abs(fit.residuals("response").mean()) < 0.2
    eta, found = fit.predict(kind="linear"), fit.residuals()
    for row in range(8):
        one = fit._record.data.model.likelihood.take([row])
        log_scale = (
            fit.params[3:] @ case.X[row, : len(fit.params) - 3] if len(fit.params) > 3 else None
        )
        reach = 4000 if case.model == "normal" else 25
        grid = eta[row] + np.linspace(-reach, reach, 2001)
        start = grid[one.loglik(grid[:, None], log_scale).argmax()]
        best = optimize.minimize_scalar(
            lambda e, one=one, s=log_scale: -one.loglik(e, s)[0],
            bounds=(start - reach / 1000, start + reach / 1000),
            options={"xatol": 1e-9},
        )
        gain = -best.fun - one.loglik(eta[row], log_scale)[0]
        assert_allclose(found[row] ** 2 / 2, gain, atol=1e-7)


def test_draws_carry_the_uncertainty_of_the_estimates():
    y = cl.Censored.right(np.r_[0.1, 0.9, 1.7, 2.4, np.full(200, -50.0)], np.arange(204) > 3)
    fit = cl.fit(y, family="normal")
    between = fit.impute(500, seed=0).draws[:, 4:].mean(axis=1).std()
    assert between == pytest.approx(fit.se[0], rel=0.15)


def test_a_suppressed_range_and_large_counts():
    rng = np.random.default_rng(0)
    size = 10 ** rng.uniform(3, 10, 40_000)
    y = rng.poisson(size * 1e-3)
    hidden = (y >= 1) & (y <= 9)
    fit = cl.fit(
        cl.Censored(np.where(hidden, 1, y), np.where(hidden, 9, y)), family="poisson", exposure=size
    )
    law = stats.poisson(fit.predict())
    assert_allclose(fit.predict(kind="p_censored"), law.cdf(9) - law.cdf(0), atol=1e-12)
    assert_allclose(fit.predict([[1]], "mean_if_uncensored", exposure=1e12), 1e9, rtol=1e-4)
    with pytest.raises(ValueError, match="no recorded mean"):
        fit.predict(kind="recorded_mean")
    with pytest.raises(ValueError, match="exposure="):
        fit.predict([[1]])
    with pytest.raises(ValueError, match="'latent_mean', 'rate'"):
        fit.predict(kind="mean")
    wide = cl.fit(cl.Censored([1e9, 1e9 + 4e4, 0], [1e9, 1e9 + 4e4, np.inf]), family="poisson")
    assert wide.impute().upper[2] == stats.poisson(wide.predict()[0]).ppf(0.975)


def test_a_badly_scaled_covariate_changes_nothing():
    y = np.array([0, 0, 1.5, 0, 2.5, 2, 4.5, 4])
    near, far = (
        cl.fit(
            cl.Censored.left(y, y == 0),
            np.c_[np.ones(8), at + np.arange(8)],
            family="normal",
            cov="robust",
        )
        for at in (0, 1e9)
    )
    for call in ("predict", "marginal_effects"):
        found, wanted = (getattr(f, call)(kind="recorded_mean", level=0.9) for f in (far, near))
        assert_allclose(found, wanted, rtol=1e-5)
    assert_allclose(far.delta(lambda b: b[0] + 1e9 * b[1]).se, near.se[0], rtol=1e-3)


def test_sparse_designs_and_weights_equal_their_plain_forms():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.eye(20)[np.arange(400) % 20], rng.normal(size=400)])
    y, copies = rng.poisson(4, 400), rng.integers(1, 4, 400)
    y = cl.Censored(np.where((y > 0) & (y < 3), 1, y), np.where(y == 1, 2, y))
    light = cl.fit(y, sparse.csr_array(X), family="poisson", freq_weights=copies)
    rows = np.arange(400).repeat(copies)
    plain = cl.fit(y[rows], X[rows], family="poisson")
    assert_allclose(
        light.predict(interval=True).to_numpy()[rows], plain.predict(interval=True), 1e-6
    )
    assert_allclose(light.marginal_effects(), plain.marginal_effects(), rtol=1e-5)
    assert_allclose(light.impute(1).mean[rows], plain.impute().mean)
    assert_allclose(light.compare_naive().params, plain.compare_naive().params, atol=1e-8)


def test_formula_effects_follow_a_variable_through_its_terms():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(
        {"x": rng.uniform(1, 3, 300), "z": rng.normal(size=300)}, index=np.arange(300) + 7
    )
    data["g"], data["h"] = rng.choice(list("abc"), 300), rng.random(300) < 0.5
    data["y"] = np.maximum(data.x - 2 + (data.g == "b") + rng.normal(size=300), 0)
    formula = "left(y, y == 0) ~ x + I(x**2) + g + h:x + z"
    fit = cl.fit(formula, data, family="normal", scale="~ z + g")
    effects = fit.marginal_effects(kind="recorded_mean")

    def at(**values):
        return fit.predict(data.assign(**values), "recorded_mean").mean()

    wanted = {v: (at(**{v: data[v] + 1e-5}) - at(**{v: data[v] - 1e-5})) / 2e-5 for v in "xz"}
    wanted |= {"g[c]": at(g="c") - at(g="a"), "h[True]": at(h=True) - at(h=False)}
    assert_allclose(effects.estimate[list(wanted)], list(wanted.values()), rtol=1e-6)
    errors = delta_se(fit, lambda f: f.marginal_effects(kind="recorded_mean").estimate)
    assert_allclose(effects.se, errors, rtol=1e-4)
    assert_allclose(fit.marginal_effects(data, "recorded_mean"), effects, rtol=1e-6)
    assert fit.predict().index.equals(data.index)
    assert fit.impute().to_frame().index.equals(data.index[data.y == 0])


@pytest.mark.parametrize("model", MODELS[:5])
@pytest.mark.parametrize("kind", ["linear", "latent_mean"])
def test_a_factor_changes_the_average_prediction(model, kind):
    case = Case(model)
    data = pd.DataFrame({"lo": case.y.lower, "hi": case.y.upper, "x": case.X[:, 1]})
    data["g"], data["h"] = np.arange(300) % 3, case.X[:, 2] < 0.5
    fit = cl.fit("interval(lo, hi) ~ x + C(g, contr.sum) + h", data, **case.options)
    effects = fit.marginal_effects(kind=kind)
    for label, name, ends in (("g[2]", "g", (0, 2)), ("h[True]", "h", (False, True))):
        first, last = (fit.predict(data.assign(**{name: e}), kind, **case.sized) for e in ends)
        assert_allclose(effects.estimate[label], (last - first).mean())
    assert_allclose(
        effects.se, delta_se(fit, lambda f: f.marginal_effects(kind=kind).estimate), 1e-4
    )


@pytest.mark.parametrize("kind", KINDS[1:4])
@pytest.mark.parametrize("model", [*MODELS[:4], "probit"])
def test_many_levels_share_a_pass_and_lose_nothing(model, kind, monkeypatch):
    case = Case(model, 1200)
    data = pd.DataFrame({"lo": case.y.lower, "hi": case.y.upper, "x": case.X[:, 1]})
    data["g"] = np.arange(1200) % 8
    options = case.options | {"freq_weights": np.arange(1200) % 3}
    if model == "normal":
        options |= {"replicates": 2, "scale": "~ C(g)"}
    fit = cl.fit("interval(lo, hi) ~ x + C(g)", data, **options)
    shared = fit.marginal_effects(kind=kind)
    monkeypatch.setattr("censlik.results.effects._FEW_LEVELS", 8)
    assert_allclose(shared, fit.marginal_effects(kind=kind), rtol=1e-8)


@pytest.fixture(scope="module")
def plain_table():
    rng = np.random.default_rng(4)
    columns = {"x": rng.normal(size=60), "g": list("abc") * 20, "k": np.arange(60) % 4}
    return pd.DataFrame({**columns, "y": rng.normal(size=60)})


@pytest.mark.parametrize("rest", ["", " * center(x)"])
@pytest.mark.parametrize("term", ["C(g, contr.treatment('b'))", "C(g, levels=['b', 'a', 'c'])"])
def test_effects_are_from_the_reference_level(plain_table, term, rest):
    fit = cl.fit(f"y ~ {term}{rest}", plain_table, family="normal")
    effects = fit.marginal_effects(variables="g")
    assert list(effects.index) == ["g[a]", "g[c]"]
    assert_allclose(effects, fit.to_frame().iloc[1:3, :4])


def test_a_factor_leaves_an_array_for_the_scale_as_it_is(plain_table):
    scale = np.c_[np.ones(60), plain_table.k]
    fit = cl.fit("np.exp(y) ~ g * x", plain_table, family="lognormal", scale=scale)
    a, c = (fit.predict(plain_table.assign(g=level), scale=scale).mean() for level in "ac")
    assert fit.marginal_effects().estimate["g[c]"] == pytest.approx(c - a)


def test_terms_with_no_slope_are_refused(plain_table):
    for terms, cause in [("I(x > 0)", "jumps"), ("np.sqrt(k)", "infinite slope")]:
        fit = cl.fit(f"y ~ {terms}", plain_table, family="normal")
        for new in (None, plain_table[:1]):
            with pytest.raises(ValueError, match=cause):
                fit.marginal_effects(new)
    fit = cl.fit("y ~ np.maximum(x, 0) + np.log1p(k) + I(k**2)", plain_table, family="normal")
    found = fit.marginal_effects({"x": -1, "k": 0}).estimate
    assert_allclose(found, [0, fit.params.iloc[2]], rtol=1e-4)


def test_a_jump_is_found_in_large_values_and_in_one_row(plain_table):
    data = plain_table.assign(year=np.arange(1965, 2025))
    for terms, new in [("I(year // 10)", None), ("np.floor(x)", {"x": [1.0]})]:
        with pytest.raises(ValueError, match="jumps"):
            cl.fit(f"y ~ {terms}", data, family="normal").marginal_effects(new)


@pytest.mark.parametrize(("terms", "at"), [("x * g", 0), ("np.log(x + 4)", -3), ("I(x - 1)", 1)])
def test_a_term_has_a_slope_where_it_is_zero(plain_table, terms, at):
    fit = cl.fit(f"y ~ {terms}", plain_table, family="normal")
    below, above = (fit.predict(plain_table.assign(x=at + h)).mean() for h in (-1e-6, 1e-6))
    found = fit.marginal_effects(plain_table.assign(x=at)).estimate["x"]
    assert found == pytest.approx((above - below) / 2e-6)


@pytest.mark.parametrize("start", [-1, 0])
def test_a_value_that_is_zero_but_for_rounding_has_its_slope(plain_table, start):
    x = np.tile([start, 0.1 + 0.2 - 0.3, 0.5, 1], 15)
    fit = cl.fit("y ~ np.exp(x)", plain_table.assign(x=x), family="normal")
    wanted = fit.params.iloc[1] * np.exp(x).mean()
    assert fit.marginal_effects().estimate["x"] == pytest.approx(wanted, rel=1e-5)


def test_a_dask_fit_has_slopes_at_one_value(plain_table):
    lazy = host("dask.dataframe").from_pandas(plain_table, 2)
    fits = [cl.fit("y ~ x * g + I(x**2)", data, family="normal") for data in (lazy, plain_table)]
    for new in (plain_table[:1], plain_table.assign(x=0.1)):
        assert_allclose(*(fit.marginal_effects(new) for fit in fits), rtol=1e-6)


def test_alpha_has_no_error_at_the_poisson_limit():
    fit = cl.fit([3.0, 4, 4, 5], family="negative_binomial")
    assert_array_equal(fit.predict([[1]], "alpha", interval=True), [[0, np.nan, np.nan, np.nan]])


def test_rows_keep_their_labels_when_some_are_dropped():
    y = cl.Censored.left([1.0, 2, 4, 0, 3, 0], [0, 0, 0, 1, 0, 1])
    X = pd.DataFrame({"one": 1.0, "x": [1, np.nan, 3, 2, 5, 1]}, index=list("abcdef"))
    for design, labels in ((X, ["d", "f"]), (X.to_numpy(), [3, 5])):
        fit = cl.fit(y, design, family="normal", missing="drop")
        assert list(fit.impute().to_frame().index) == labels
        assert list(fit.predict(interval=True).index[[2, 4]]) == labels


def test_levels_of_a_sparse_factor_share_a_pass(monkeypatch):
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"x": rng.random(40_000), "g": np.arange(40_000) % 60})
    fit = cl.fit("y ~ x + C(g)", data.assign(y=rng.normal(data.x)), family="normal")
    assert fit._record.data.model.sparse
    asked = {"kind": "p_censored", "limits": (0, None), "variables": "g"}
    shared = fit.marginal_effects(**asked)
    monkeypatch.setattr("censlik.results.effects._FEW_LEVELS", 60)
    assert_allclose(shared, fit.marginal_effects(**asked), rtol=1e-7)


def test_effects_through_a_sparse_interaction(monkeypatch):
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"x": rng.random(400), "g": np.arange(400) % 40, "y": rng.normal(size=400)})
    data.loc[0, "x"], fits = 0, []
    for wide in (False, True):
        monkeypatch.setattr("censlik.formula.design._SMALL_CELLS", 0 if wide else 1e9)
        fits.append(cl.fit("y ~ x * C(g)", data, family="normal", scale="~ x"))
        assert fits[-1]._record.data.model.sparse == wide
    assert_allclose(*(f.marginal_effects(kind="p_censored", limits=(0, None)) for f in fits), 1e-5)


@pytest.mark.parametrize("terms", ["g * x", "C(g, contr.sum) * (x + h)", "g + g:np.exp(x)"])
def test_many_levels_in_interactions_need_no_design_each(terms, monkeypatch):
    rng = np.random.default_rng(6)
    data = pd.DataFrame({"x": rng.random(420), "g": list("abcdefg") * 60, "h": ["u", "v"] * 210})
    fit = cl.fit(
        f"y ~ {terms}", data.assign(y=data.x + rng.random(420)), family="lognormal", scale="~ g"
    )
    for new in (None, data[:1], data[:9]):
        with monkeypatch.context() as patch:
            patch.setattr("censlik.results.effects._FEW_LEVELS", 7)
            wanted = fit.marginal_effects(new, variables="g")
        with monkeypatch.context() as patch:
            patch.delattr("censlik.results.effects._Average.mean")
            assert_allclose(fit.marginal_effects(new, variables="g"), wanted, rtol=1e-9)


def test_draws_for_a_wholly_censored_group_follow_the_posterior():
    y = cl.Censored([31, 24, 28, 0, 0, 0], [31, 24, 28, 9, 9, 9])
    fit = cl.fit(y, np.eye(2).repeat(3, axis=0), family="poisson", prior=cl.priors.Normal(0, 10))
    eta = np.linspace(-60, 4, 4000)
    law = stats.poisson(np.exp(eta))
    density = stats.norm(0, 10).pdf(eta) * law.cdf(9) ** 3
    wanted = np.average(law.mean() * law.cdf(8) / law.cdf(9), weights=density)
    assert fit.impute(4000, seed=0).draws[:, 3:].mean() == pytest.approx(wanted, abs=0.08)


def test_one_wholly_censored_group_among_many_is_not_drawn_from_a_normal():
    group = np.arange(30).repeat(3)
    y = cl.Censored.left(np.where(group == 3, 9, 30), group == 3)
    fit = cl.fit(y, np.eye(30)[group], family="poisson", prior=cl.priors.Normal(0, 2.5))
    eta = np.linspace(-15, 4, 4000)
    law = stats.poisson(np.exp(eta))
    density = stats.norm(0, 2.5).pdf(eta) * law.cdf(9) ** 3
    wanted = np.average(law.mean() * law.cdf(8) / law.cdf(9), weights=density)
    assert fit.impute(4000, seed=0).draws[:, group == 3].mean() == pytest.approx(wanted, abs=0.12)


def test_a_missing_measurement_has_the_prediction_interval_of_least_squares():
    rng, n = np.random.default_rng(0), 60
    X = np.c_[np.ones(n + 1), rng.normal(size=(n + 1, 3))]
    X[n, 1], y = 6, rng.normal(size=n)
    filled = cl.fit(cl.Censored(np.r_[y, -np.inf], np.r_[y, np.inf]), X, family="normal").impute()
    coefficients, squares = np.linalg.lstsq(X[:n], y, rcond=None)[:2]
    leverage = X[n] @ np.linalg.solve(X[:n].T @ X[:n], X[n])
    law = stats.t(n - 4, X[n] @ coefficients, np.sqrt(squares[0] / (n - 4) * (1 + leverage)))
    assert_allclose(law.cdf([filled.lower[n], filled.upper[n]]), [0.025, 0.975], atol=0.003)


def test_slopes_that_a_prior_settles_do_not_widen_an_imputation():
    rng, n = np.random.default_rng(0), 60
    X, y = np.c_[np.ones(n + 1), rng.normal(size=(n + 1, 30))], rng.normal(size=n)
    response = cl.Censored(np.r_[y, -np.inf], np.r_[y, np.inf])
    filled = cl.fit(response, X, family="normal", prior=cl.priors.Normal(0, 1e-4)).impute()
    law = stats.t(n - 1, y.mean(), y.std(ddof=1) * np.sqrt(1 + 1 / n))
    assert_allclose(law.cdf([filled.lower[n], filled.upper[n]]), [0.025, 0.975], atol=0.001)


@pytest.mark.parametrize(
    "terms", ["C(k) + k:x", "C(k, levels=[7, 5, 0, 1, 2, 3, 4]) * x + I(k * x**2)"]
)
def test_a_factor_that_is_also_a_number_changes_by_its_levels(terms):
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"x": rng.random(210), "k": [0, 1, 2, 3, 4, 5, 7] * 30})
    fit = cl.fit(f"y ~ {terms}", data.assign(y=rng.poisson(4, 210)), family="poisson")
    base = 7 if "levels" in terms else 0
    change = (fit.predict(data.assign(k=3)) - fit.predict(data.assign(k=base))).mean()
    effects = fit.marginal_effects()
    assert effects.estimate["k[3]"] == pytest.approx(change)
    assert len(effects) == 7
    with pytest.raises(ValueError, match="jumps as k changes"):
        cl.fit("x ~ C(2 * k)", data, family="normal").marginal_effects()


def test_blas_gets_its_threads_back():
    from threadpoolctl import threadpool_info, threadpool_limits

    fit = Case("normal", 5000).fit
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        fit.predict(interval=True)
        assert threadpool_info() == before


@pytest.mark.parametrize("ends", [(-np.inf, np.inf), (2, 5), (9, np.inf)])
def test_random_values_follow_the_law_within_a_range(case, ends):
    family, twin, b = case.fit.family, case.law(0), case.fit.params
    eta = np.full(20_000, case.X[0] @ b[:3])
    log_scale = case.X[0, : len(b) - 3] @ b[3:] if len(b) > 3 else None
    window = max(ends[0], case.least), ends[1]
    window = None if np.isinf(window).all() else window
    size = case.size[0] if case.sized else None
    values = draw(family, eta, log_scale, size, window, np.random.default_rng(0))
    start = twin.cdf(max(ends[0], case.least) - family.counts)
    at = np.quantile(values, [0, 0.1, 0.5, 0.9, 1], method="lower")
    wanted = (twin.cdf(at) - start) / (twin.cdf(ends[1]) - start)
    assert_allclose((values[:, None] <= at).mean(axis=0), wanted, atol=0.012)


@pytest.mark.parametrize(("levels", "origin", "degree"), [(30, 2000, 3), (320, 1.7e9, 1)])
def test_errors_of_a_sparse_design_do_not_depend_on_its_origin(levels, origin, degree):
    rng = np.random.default_rng(0)
    level, t = np.arange(3000) % levels, rng.integers(0, 20, 3000).astype(float)
    y, effects = rng.normal(0.1 * t), sparse.csr_array(np.eye(levels)[level, 1:])

    def predictions(t):
        X = sparse.hstack([np.vander(t, degree + 1, increasing=True), effects])
        fit = cl.fit(y, X, family="normal", scale=np.vander(t, 2))
        return fit.predict(kind="p_censored", limits=(0, None), interval=True)

    assert_allclose(predictions(origin + t), predictions(t), rtol=1e-5)


def test_new_rows_of_a_sparse_formula_far_from_its_origin():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.arange(40_000) % 60, "t": rng.integers(0, 20, 40_000)})
    table["y"] = rng.normal(0.1 * table.t)
    found = []
    for data in (table, table.assign(t=table.t + 1.7e9)):
        fit = cl.fit("y ~ t + C(g)", data, family="normal")
        assert fit._record.data.model.sparse
        found.append((fit.predict(data[:5], interval=True), fit.marginal_effects()))
    for near, far in zip(*found, strict=True):
        assert_allclose(far, near, rtol=1e-6)


def test_imputations_and_predictions_say_which_rows_were_kept():
    table = pd.DataFrame({"y": ["3", "5", "<2", "7", "<2", "4"], "x": [1, np.nan, 0, 3, 1, 2]})
    fit = cl.fit("y ~ x", table.set_axis([*"abcdef"]), family="normal", missing="drop")
    filled = fit.impute()
    for values in (filled.mean, filled.lower, filled.upper, filled.hidden, fit.residuals()):
        assert list(values.index) == [*"acdef"]
    fit = cl.fit([3.0, 5, 1, 7, 2, 4], table.x.to_numpy(), family="normal", missing="drop")
    assert list(fit.impute().mean.index) == list(fit.predict().index) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("censored", [0.3, 0.8])
@pytest.mark.parametrize("n", [20, 30])
def test_intervals_cover_in_small_samples(n, censored):
    rng, covered = np.random.default_rng(n), {"impute": [], "predict": []}
    X = np.c_[np.ones(n), stats.norm.ppf((np.arange(n) + 0.5) / n)]
    eta, limit = X @ [0, 0.7], np.sqrt(1.49) * stats.norm.ppf(censored)
    for y in eta + rng.normal(size=(250, n)):
        if (y > limit).sum() < 3:
            continue
        fit = cl.fit(cl.Censored.left(np.maximum(y, limit), y <= limit), X, family="normal")
        for name, found, truth in (
            ("impute", fit.impute().to_frame(), y[y <= limit]),
            (
                "predict",
                fit.predict(kind="p_censored", limits=(limit, None), level=0.95),
                stats.norm.cdf(limit - eta),
            ),
        ):
            covered[name].extend((found.lower <= truth) & (truth <= found.upper))
        assert_allclose(fit.marginal_effects().iloc[0, 2:], fit.conf_int()[1])
    assert 0.93 <= np.mean(covered["impute"]) < 0.985
    assert np.mean(covered["predict"]) >= 0.93


def test_uncensored_predictions_have_the_intervals_of_least_squares(plain_table):
    fit = cl.fit("y ~ x", plain_table[:9], family="normal")
    X, y = np.c_[np.ones(9), plain_table.x[:9]], plain_table.y[:9]
    coefficients, squares = np.linalg.lstsq(X, y, rcond=None)[:2]
    se = np.sqrt(squares / 7 * np.einsum("ij,ji->i", X, np.linalg.pinv(X)))
    found = fit.predict(interval=True)
    assert_allclose(
        [found.lower, found.upper], stats.t.interval(0.95, 7, X @ coefficients, se), 1e-6
    )


def test_options_in_another_order_than_the_rows_are_refused(plain_table):
    table = plain_table.assign(n=np.arange(60) + 1)
    fit, backwards = cl.fit("k ~ x", table, family="poisson", exposure="n"), table.n[::-1]
    for new in (None, table):
        for options in ({"exposure": backwards}, {"limits": (backwards, None)}):
            with pytest.raises(cl.DataError, match="different orders"):
                fit.predict(new, "p_censored", **options)
    assert_allclose(fit.predict(exposure=table.n), fit.predict())
