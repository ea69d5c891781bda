"""A fit is a strict maximum or an error that says why, and a hard maximum is still found."""

import pickle

import numpy as np
import pandas as pd
import pytest
from fit_cases import NormalPrior, assert_same_fit, design, simulate
from fit_sweep import MISFITTED_GROUPS, draw, verdict
from numpy.testing import assert_allclose
from scipy import sparse, special

import censlik as cl
from censlik import Censored
from censlik.data import ModelData
from censlik.fitting.optimum import Status
from censlik.fitting.problems import LocalProblems
from censlik.fitting.solver import solve

INF = np.inf
TWO_GROUPS = np.column_stack([np.ones(6), [0, 0, 0, 1, 1, 1]])
STEPS = np.arange(8.0)
TOBIT = Censored.left([0, 0, 1.5, 0, 2.5, 2, 4.5, 4], [1, 1, 0, 1, 0, 0, 0, 0])


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def refusal(*arguments, **options):
    with pytest.raises(cl.FitError) as caught:
        cl.fit(*arguments, **options)
    error = caught.value
    assert all(name in str(error) for name in error.coefficients[:10])
    return error.status, list(error.coefficients)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    ("lower", "upper", "status", "names"),
    [
        ([1, 1, -INF], [1, 1, 2], "scale_to_zero", ["log_sigma"]),
        ([0, 0], [0, 0], "scale_to_zero", ["log_sigma"]),
        ([3], [3], "scale_to_zero", ["log_sigma"]),
        ([0, 1], [1, 2], "scale_to_zero", ["log_sigma"]),
        ([0, 1], [3, 2], "scale_to_zero", ["log_sigma"]),
        ([-INF, 1], [0, INF], "scale_to_infinity", ["log_sigma"]),
        ([-INF, 1, 1], [1, INF, INF], "not_identified", ["Intercept", "log_sigma"]),
        ([-INF, -INF], [1, 2], "separation", ["Intercept"]),
        ([-INF, -INF], [INF, INF], "no_data", []),
    ],
)
def test_normal_without_a_maximum(lower, upper, status, names, unit):
    y = Censored(unit * np.array(lower), unit * np.array(upper))
    assert refusal(y, family="normal") == (status, names)


def test_a_perfect_line_is_not_saved_by_its_rounding():
    x = np.random.default_rng(0).normal(size=50)
    assert refusal(0.1 + 0.3 * x, with_intercept(x), family="normal")[0] == "scale_to_zero"


def test_alpha_runs_to_infinity():
    y = [1] * 20 + [2] * 4 + [3, 4, 8, 30]
    found = refusal(y, family="negative_binomial", truncation=(1, INF))
    assert found == ("scale_to_infinity", ["log_alpha"])


def test_a_truncated_normal_that_is_flatter_than_any_normal():
    found = refusal([0.1, 0.2, 0.3, 0.5, 9], family="normal", truncation=(0, INF))
    assert found == ("scale_to_infinity", ["log_sigma"])


def test_one_part_of_a_scale_model_runs_to_zero():
    found = refusal([1, 2, 4, 5, 5, 5], TWO_GROUPS, family="normal", scale=TWO_GROUPS)
    assert found == ("scale_to_zero", ["log_sigma:x1"])


def test_separation():
    y = Censored([-INF, -INF, 2, 3], [2, 3, INF, INF])
    assert refusal(y, with_intercept([1, 2, 3, 4]), family="normal")[0] == "separation"


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_with_ties_on_the_boundary(link):
    X = with_intercept([0.1, 0.2, 0.37, 0.37, 0.9, 1.3])
    found = refusal([0, 0, 0, 1, 1, 1], X, family="binomial", trials=1, link=link)
    assert found == ("separation", ["Intercept", "x1"])


@pytest.mark.parametrize(
    ("family", "lower", "upper"),
    [
        ("normal", [1, 2, 4, -INF, -INF, -INF], [1, 2, 4, 0, 0, 0]),
        ("lognormal", [1, 2, 4, 0, 0, 0], [1, 2, 4, 0.5, 0.5, 0.5]),
        ("poisson", [11, 12, 14, 0, 0, 0], [11, 12, 14, 9, 9, 9]),
        ("poisson", [11, 12, 14, 1e12, 1e12, 1e12], [11, 12, 14, INF, INF, INF]),
        ("negative_binomial", [11, 42, 14, 0, 0, 0], [11, 42, 14, 9, 9, 9]),
    ],
)
def test_a_wholly_censored_group_is_named(family, lower, upper):
    X = pd.DataFrame(TWO_GROUPS, columns=["Intercept", "treated"])
    assert refusal(Censored(lower, upper), X, family=family) == ("separation", ["treated"])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_hidden_row_among_many_is_found(form):
    rng = np.random.default_rng(1)
    X = np.column_stack([design(rng, 70_000, 17), np.arange(70_000) == 5])
    y, options = simulate(rng, "poisson", X)
    y.lower[5], y.upper[5] = 0, 4
    assert refusal(y, form(X), **options) == ("separation", ["x17"])


def test_separation_along_no_axis_of_a_large_design():
    rng = np.random.default_rng(2)
    X = design(rng, 20_000, 4)
    y = X @ [0.3, 1, -0.7, 0.2] > 0
    assert refusal(y, X, family="binomial", trials=1)[0] == "separation"


@pytest.mark.parametrize("x", [STEPS, 0.1 * STEPS, 1e9 + STEPS, 2015.1 + STEPS / 3])
def test_collinear_columns_are_named(x):
    assert refusal(TOBIT, with_intercept(x, 3 - 2 * x), family="normal") == ("collinear", ["x2"])


def test_columns_that_only_uninformative_rows_use_are_collinear():
    y = Censored([1, 2, 4, 0, 0, 0], [1, 2, 4, INF, INF, INF])
    assert refusal(y, TWO_GROUPS, family="poisson") == ("collinear", ["x1"])
    found = refusal(np.arange(6), TWO_GROUPS, family="poisson", freq_weights=[1, 1, 1, 0, 0, 0])
    assert found == ("collinear", ["x1"])


def test_the_error_survives_pickling():
    with pytest.raises(cl.FitError) as caught:
        cl.fit([0, 0], family="poisson")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.status) == (str(caught.value), "separation")


@pytest.mark.parametrize("top", [9, 50, 99, 1000])
def test_every_row_in_one_range(top):
    # P(1 <= Y <= top) peaks where the masses at 0 and at top are equal.
    fit = cl.fit(Censored([1] * 5, [top] * 5), family="poisson")
    assert_allclose(fit.params, special.gammaln(top + 1) / top, rtol=1e-11)


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (2015, 1), (1e9, 1), (0, 1e9), (0, 1e-9)])
def test_badly_scaled_covariate(shift, stretch):
    fit = cl.fit(TOBIT, with_intercept(shift + stretch * STEPS), family="normal")
    slope = 0.8734895256794036 / stretch
    expected = [-1.681104971085451 - shift * slope, slope, np.log(0.9993837178727258)]
    assert_allclose(fit.params, expected, rtol=1e-10)
    assert_allclose(fit.se[1], 0.2084532850021018 / stretch, rtol=1e-7)
    assert_allclose(fit.loglik, -8.663288128099848, rtol=1e-13)


def test_a_distant_covariate_without_a_constant_column():
    near, far = (
        cl.fit(TOBIT, np.column_stack([STEPS % 2, 1 - STEPS % 2, x]), family="normal")
        for x in (STEPS, 1e9 + STEPS)
    )
    assert_allclose(far.params[2:], near.params[2:], rtol=1e-10)
    assert_allclose(far.se[2:], near.se[2:], rtol=1e-7)


def test_a_cubic_in_the_year():
    rng = np.random.default_rng(3)
    year = rng.integers(2000, 2021, 300).astype(float)
    y, options = simulate(rng, "poisson", design(rng, 300, 1))
    raw, centred = (
        cl.fit(y, np.vander(x, 4, increasing=True), **options) for x in (year, year - 2010)
    )
    assert_allclose(raw.params[3], centred.params[3], rtol=1e-7)
    assert_allclose(raw.se[3], centred.se[3], rtol=1e-7)


def test_a_response_far_from_zero():
    near = cl.fit(TOBIT, with_intercept(STEPS), family="normal")
    far = cl.fit(
        Censored(TOBIT.lower + 1e9, TOBIT.upper + 1e9), with_intercept(STEPS), family="normal"
    )
    assert_allclose(far.params - [1e9, 0, 0], near.params, atol=1e-6)


@pytest.mark.parametrize("large", [1e9, 1e14])
def test_huge_and_small_counts_together(large):
    y = np.array([large, large + 5, large - 5, 1, 0, 2])
    fit = cl.fit(y, np.column_stack([np.ones(6), 1 - TWO_GROUPS[:, 1]]), family="poisson")
    assert_allclose(fit.params, [0, np.log(large)], atol=1e-9)
    assert_allclose(fit.se, np.sqrt([1 / 3, 1 / 3 + 1 / (3 * large)]), rtol=1e-7)


def test_sigmas_that_differ_by_a_factor_of_1e8():
    y = np.array([-1, 0, 1, -1e8, 0, 1e8])
    fit = cl.fit(y, TWO_GROUPS, family="normal", scale=TWO_GROUPS)
    assert_allclose(fit.params[2:], [0.5 * np.log(2 / 3), np.log(1e8)], rtol=1e-9)
    assert_allclose(fit.se[:2], np.sqrt(2) / 3 * np.array([1, 1e8]), rtol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_rate_of_1e_minus_8(link):
    fit = cl.fit([0, 3, 0, 1], family="binomial", trials=1e8, link=link)
    expected = {"logit": special.logit, "probit": special.ndtri}.get(link, np.log)(1e-8)
    assert_allclose(fit.params, expected, rtol=1e-9)


def test_99_percent_censored():
    rng = np.random.default_rng(4)
    X = design(rng, 20_000, 2)
    y = rng.normal(X @ [1, 0.5], 2)
    limit = np.quantile(y, 0.99)
    fit = cl.fit(Censored.left(np.maximum(y, limit), y <= limit), X, family="normal")
    assert np.abs((fit.params - [1, 0.5, np.log(2)]) / fit.se).max() < 3


@pytest.mark.parametrize("end", [1e10, 1e28, 1e99, np.finfo(float).max])
def test_a_huge_number_standing_for_an_open_end(end):
    huge = Censored(np.maximum(TOBIT.lower, -end), TOBIT.upper)
    X = with_intercept(STEPS)
    assert_same_fit(cl.fit(huge, X, family="normal"), cl.fit(TOBIT, X, family="normal"))


def test_one_threshold_is_enough_when_an_offset_gives_the_unit():
    # At the start every row lies on its limit, where sigma has no curvature.
    above = np.array([0, 0, 1, 0, 1, 0, 1, 1], bool)
    y = Censored(np.where(above, 0, -INF), np.where(above, INF, 0))
    fit = cl.fit(y, family="normal", offset=STEPS)
    probit = cl.fit(above, with_intercept(STEPS), family="binomial", trials=1, link="probit")
    assert_allclose(np.exp(-fit.params[1]), probit.params[1], rtol=1e-9)


def test_no_overdispersion_gives_the_poisson_limit():
    y, X = [3, 4, 5, 7, 7, 8], TWO_GROUPS
    poisson = cl.fit(y, X, family="poisson", cov="robust")
    for scale in (None, TWO_GROUPS):
        fit = cl.fit(y, X, family="negative_binomial", scale=scale, cov="robust")
        assert fit.status == "poisson_limit"
        assert fit.params[2] == -INF and np.isnan(fit.se[2:]).all()
        assert_allclose(fit.params[:2], poisson.params, rtol=1e-10)
        assert_allclose(fit.se[:2], poisson.se, rtol=1e-6)
        assert_allclose(fit.loglik, poisson.loglik, rtol=1e-12)


def test_a_peak_at_the_poisson_limit_does_not_hide_a_higher_one():
    # The lone large count is fitted exactly, so alpha's score at 0 is negative.
    y = np.array([0, 1, 30, 2, 0, 45, 3, 0, 1e6])
    X = with_intercept(y == 1e6)
    fit = cl.fit(y, X, family="negative_binomial")
    assert fit.status == "converged"
    assert fit.loglik > cl.fit(y, X, family="poisson").loglik + 10


def test_a_prior_holds_a_separated_or_absent_group():
    y = Censored([11, 12, 14, 0, 0, 0], [11, 12, 14, 9, 9, 9])
    likelihood = cl.Likelihood("poisson", y)
    data = LocalProblems(
        ModelData(likelihood.family, y, np.column_stack([TWO_GROUPS, np.zeros(6)]))
    )
    held = solve(data, NormalPrior(np.array([0, 0.25, 4])))
    assert held.status[0] == Status.CONVERGED
    score = likelihood.derivatives(TWO_GROUPS @ held.params[0, :2]).d_eta @ TWO_GROUPS
    assert_allclose(score, [0, 0.25 * held.params[0, 1]], atol=1e-10)
    assert_allclose([held.params[0, 2], held.cov[0, 2, 2]], [0, 0.25], atol=1e-12)
    assert solve(data, NormalPrior(np.array([1, 0, 4]))).status[0] == Status.SEPARATION


def test_random_problems_against_scipy():
    verdicts = {seed: verdict(seed) for seed in (*range(200), 1321, 2966, 3029, 3375, 4639)}
    assert {seed: found for seed, found in verdicts.items() if found[1]} == {}
    assert len({status for status, _ in verdicts.values()}) >= 7


def test_groups_that_the_mean_misfits_against_scipy():
    verdicts = {seed: verdict(MISFITTED_GROUPS + seed)[1] for seed in range(40)}
    assert {seed: found for seed, found in verdicts.items() if found} == {}


@pytest.mark.parametrize("n", [200, 100_000])
@pytest.mark.parametrize("narrow", [0, 1])
def test_the_mean_follows_the_group_that_gains_most(n, narrow):
    rng = np.random.default_rng(0)
    group, x = (np.arange(n) % 5 < 2) == narrow, rng.normal(size=n)
    small = group == narrow  # the least-squares line is nearer the other
    y = rng.normal(x + 4 * small, np.where(small, 0.2, 1))
    fit = cl.fit(y, with_intercept(x), family="normal", scale=with_intercept(group))
    assert_allclose(fit.params[:2], [4, 1], atol=0.1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("coding", ["treatment", "sum", "full"])
def test_the_highest_peak_does_not_depend_on_the_coding_of_the_scale(coding, form):
    rng, levels = np.random.default_rng(0), np.eye(3)[np.arange(300) % 3]
    y = rng.normal(levels @ [0, 2, 5], levels @ [1, 1, 0.05])  # the mean of all is the second's
    columns = {"treatment": levels[:, 1:], "sum": levels[:, 1:] - levels[:, :1]}
    scale = levels if coding == "full" else np.column_stack([np.ones(300), columns[coding]])
    fit = cl.fit(y, family="normal", scale=form(scale))
    assert_allclose(fit.params[0], 5, atol=0.02)


def test_separation_beside_a_wide_sparse_scale():
    scale, hidden = sparse.csr_array(np.eye(301)[np.arange(3010) % 301]), np.arange(3010) < 20
    y = np.random.default_rng(0).normal(size=3010)
    y = cl.Censored(np.where(hidden, -np.inf, y), y)
    with pytest.raises(cl.FitError, match="no finite estimate of x1"):
        cl.fit(y, with_intercept(hidden), family="normal", scale=scale)


@pytest.mark.parametrize("offset", [100, 300, 600])
def test_a_gross_misfit_still_has_its_maximum(offset):
    # The counts are negligible beside the means, so 2 exp(2 b) = exp(-b).
    fit = cl.fit([3, 5], [2.0, -1.0], family="poisson", offset=offset)
    assert fit.params[0] == pytest.approx(-np.log(2) / 3, rel=1e-10)


def test_an_overflow_points_to_the_offset():
    with pytest.raises(cl.FitError, match="offset"):
        cl.fit([3, 5], [2.0, -1.0], family="poisson", offset=5000)


def test_a_peak_beyond_a_dip_beats_the_poisson_limit():
    counts, exposure = [0, 0, 0, 0, 13], [10.14, 1.113, 4.209, 9.292, 93.25]
    fit = cl.fit(counts, family="negative_binomial", exposure=exposure)
    assert fit.status == "converged"
    assert fit.loglik > cl.fit(counts, family="poisson", exposure=exposure).loglik + 0.03


def test_a_start_at_which_all_rows_but_one_are_flat():
    x = [[-0.4065, 1.9749, 0.0099, 2.7132, 1.9182], [-0.4408, 0.9563, 0.728, 2.2709, -3.0169]]
    y = cl.Censored([0, 25823, 0, 0, 0], [25619, 25823, 25619, 25619, 25619])
    for seed in range(20):  # whether the first steps are swamped depends on their rounding
        X = np.column_stack(
            [np.ones(5), *(x + np.random.default_rng(seed).normal(0, 1e-3, (2, 5)))]
        )
        fit = cl.fit(y, X, family="poisson")
        slopes = cl.derivatives("poisson", y, X @ fit.params).d_eta @ X
        assert np.abs(slopes * fit.se).max() < 1e-8


def test_a_start_that_overflows_in_a_far_row():
    x = np.array([0.0, 1.0, 2.0, 1000.0])
    fit = cl.fit([1e9, 2e10, 4e11, 0], np.column_stack([np.ones(4), x]), family="poisson")
    means = np.exp(fit.params[0] + fit.params[1] * x)
    assert [means.sum(), means @ x] == pytest.approx([4.21e11, 8.2e11], rel=1e-9)


@pytest.mark.parametrize(("family", "p"), [("normal", 10), ("negative_binomial", 2)])
def test_one_threshold_is_a_ridge_however_the_climb_reaches_it(family, p):
    rng = np.random.default_rng(3)
    X = np.column_stack([np.ones(200), rng.random((200, p - 1)) < 0.5])
    above = rng.random((300, 200)) < rng.uniform(0.4, 0.6, (300, 1))
    y = cl.Censored(np.where(above, 4, -np.inf), np.where(above, np.inf, 4 - (p == 2)))
    assert set(cl.fit_many(y, X, family=family).status) == {"not_identified"}


def test_a_window_of_two_counts_says_nothing_of_alpha():
    counts = 3.0 + (np.arange(40) < np.arange(8, 32)[:, None])
    fits = cl.fit_many(cl.Censored(counts, counts), family="negative_binomial", truncation=(3, 4))
    assert set(fits.status) == {"not_identified"}


def test_a_mean_that_runs_far_below_its_window_is_not_a_maximum():
    floor, limit = 0.6351129827926999, 2.828576752151256
    y = cl.Censored([floor] * 4 + [72.0], [limit] * 4 + [72.0])
    options = {"truncation": (floor, np.inf), "freq_weights": [1, 2, 5.5, 0, 0]}
    with pytest.raises(cl.FitError, match="separation"):
        cl.fit(y, family="lognormal", **options)


def test_a_normal_above_zero_has_a_maximum_just_if_it_is_less_spread_than_an_exponential():
    values = np.random.default_rng(0).gamma(0.7, size=(1500, 5))
    spread = values.std(axis=1) / values.mean(axis=1)
    fits = cl.fit_many(cl.Censored(values, values), family="normal", truncation=(0, np.inf))
    assert fits.ok[spread < 0.999].all()
    assert not fits.ok[spread > 1].any()


@pytest.mark.parametrize(
    ("seed", "loglik"),
    [(1041402, -65.985513), (1000035, -122.760742), (62, -0.38238), (531, -119.935278)],
)
def test_the_highest_of_several_peaks_is_found(seed, loglik):
    assert draw(seed).fit().loglik == pytest.approx(loglik, abs=1e-6)
    assert verdict(seed) == ("converged", None)


@pytest.mark.parametrize(
    ("seed", "status"),
    [(1042473, "scale_to_infinity"), (1100374, "scale_to_zero"), (1101181, "scale_to_infinity")],
)
def test_a_peak_below_a_limit_is_not_the_maximum(seed, status):
    assert verdict(seed) == (status, None)


@pytest.mark.parametrize("family", ["normal", "lognormal", "negative_binomial"])
@pytest.mark.parametrize("option", ["floor", "window", "scale"])
def test_one_threshold_is_called_a_ridge_under_truncation_or_a_scale_model(family, option):
    rng = np.random.default_rng(3)
    X = with_intercept(np.arange(60) % 2)
    above = rng.random((100, 60)) < rng.uniform(0.2, 0.8, (100, 1))
    top = 3 if family == "negative_binomial" else 4
    y = Censored(np.where(above, 4, -INF if family == "normal" else 0), np.where(above, INF, top))
    windows = {"floor": (1, INF), "window": (1, 9)}
    options = {"scale": X} if option == "scale" else {"truncation": windows[option]}
    assert set(cl.fit_many(y, X, family=family, **options).status) == {"not_identified"}


def test_a_slow_road_to_a_scale_of_zero_is_followed_to_its_end():
    assert verdict(768) == ("scale_to_zero", None)


@pytest.mark.parametrize("seed", [213, 410, 2164, 2165])
def test_a_climb_that_creeps_up_to_a_ridge_has_not_converged(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([12, 20, 30, 60, 200])
    x, z = rng.normal(size=n), rng.normal(size=n)
    limit, intercept, slope = rng.choice([0, 1.0, 5]), rng.normal(), rng.choice([0, 0.3, 1])
    above = intercept + slope * x + np.exp(0.3 * z) * rng.normal(size=n) > 0
    y = Censored(np.where(above, limit, -INF), np.where(above, INF, limit))
    with pytest.raises(cl.FitError):
        cl.fit(y, with_intercept(x), family="normal", scale=with_intercept(z if seed % 2 else x))


def test_a_hidden_reference_level_of_one_row_among_many():
    rng = np.random.default_rng(0)
    level = rng.permutation(np.repeat(np.arange(5), [1, 2, 200_000, 5, 2]))
    x = rng.normal(size=len(level))
    counts = rng.poisson(np.exp(3.5 + 0.2 * x))
    y = Censored.left(np.where(level == 0, 3, counts), level == 0)
    found = refusal(y, with_intercept(x, np.eye(5)[level, 1:]), family="poisson")
    assert found == ("separation", ["Intercept", "x2", "x3", "x4", "x5"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reference", [False, True])
def test_the_sigma_of_one_row_among_many_runs_to_zero(seed, reference):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=50_000)
    X = with_intercept((np.arange(50_000) == 0) != reference, x)
    z = np.append(4, rng.normal(3 + 0.2 * x[1:]))
    y = Censored.left(np.maximum(z, 2), z <= 2)
    found = refusal(y, X, family="normal", scale=X[:, :2])
    assert found == ("scale_to_zero", ["log_sigma"] * reference + ["log_sigma:x1"])
