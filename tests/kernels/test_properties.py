"""Facts of probability, on seeded random rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import MODELS, evaluate, present, table
from scipy import special, stats

import censlik as cl

INF = np.inf
ALL_MODELS = [*MODELS, ("lognormal", None)]


def random_rows(family, link, n=3000):
    """Three increasing cuts within a few deviations of the mean, with eta and the options."""
    rng = np.random.default_rng(1)
    mean = np.exp(rng.uniform(-2, 12, n))
    options, eta, deviation = {"link": link}, np.log(mean), np.sqrt(mean)
    if family == "binomial":
        options["trials"] = np.ceil(mean * np.exp(rng.uniform(0.1, 6, n))) + 3
        p = mean / options["trials"]
        inverse = {"logit": special.logit, "probit": special.ndtri}
        eta = inverse[link](p) if link in inverse else np.log(-np.log1p(-p))
    elif family != "poisson":
        options["log_scale"] = rng.uniform(-8, 1, n)
        deviation = np.sqrt(mean + np.exp(options["log_scale"]) * mean**2)
    spread = np.sort(rng.normal(0, 2, n) + rng.normal(0, 1, (3, n)) * rng.uniform(0, 2, n), axis=0)
    if family in ("normal", "lognormal"):
        cuts = eta + spread * np.exp(options["log_scale"])
        return (cuts if family == "normal" else np.exp(cuts)), eta, options
    cuts = np.floor(np.clip(mean + spread * deviation, 0, options.get("trials", INF) - 2))
    return cuts + np.array([[0], [0], [1]]), eta, options


@pytest.mark.parametrize(("family", "link"), ALL_MODELS)
def test_adjacent_intervals_add_up(isa, family, link):
    (low, middle, high), eta, options = random_rows(family, link)
    after = middle + (family not in ("normal", "lognormal"))
    for start, stop in [(low, high), (-INF, high), (low, INF), (-INF, INF)]:
        left, right, whole = (
            cl.loglik(family, cl.Censored(a + 0 * eta, b), eta, **options)
            for a, b in [(start, middle), (after, stop), (start, stop)]
        )
        assert_allclose(np.logaddexp(left, right), whole, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(("family", "link"), ALL_MODELS)
def test_the_whole_support_gives_zero(isa, family, link):
    _, eta, options = random_rows(family, link)
    result = cl.derivatives(family, cl.Censored(np.full(len(eta), -INF), INF), 60 * eta, **options)
    assert not np.any(list(present(result).values()))


@pytest.mark.parametrize(("family", "link"), ALL_MODELS)
def test_derivatives_agree_with_differences(isa, family, link):
    (low, _, high), eta, options = random_rows(family, link)
    kind = np.arange(len(eta)) % 4
    y = cl.Censored(np.where(kind == 1, -INF, low), np.choose(kind, [low, high, INF, high]))
    log_scale = options.pop("log_scale", None)
    likelihood = cl.Likelihood(family, y, **options)
    at = likelihood.derivatives(eta, log_scale)

    def check(step, up, down, pairs):
        for value, derivative in pairs:
            difference = (getattr(up, value) - getattr(down, value)) / (2 * step)
            exact = getattr(at, derivative)
            noise = 1e-9 * (1 + np.abs(getattr(at, value))) / step
            error = np.abs(difference - exact) / (1e-5 * np.abs(exact) + noise)
            assert error.max() <= 1, derivative

    step = 1e-4 / np.sqrt(1 - cl.derivatives(family, low, eta, log_scale, **options).d_eta_eta)
    up, down = (likelihood.derivatives(eta + sign * step, log_scale) for sign in (1, -1))
    check(step, up, down, [("loglik", "d_eta"), ("d_eta", "d_eta_eta")])
    if log_scale is not None:
        up, down = (likelihood.derivatives(eta, log_scale + sign * 1e-4) for sign in (1, -1))
        pairs = [("loglik", "d_scale"), ("d_eta", "d_eta_scale"), ("d_scale", "d_scale_scale")]
        check(1e-4, up, down, pairs)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_row_ignores_its_neighbours_and_position(isa, family, link):
    columns = table(family, link)
    rng = np.random.default_rng(2)
    together = present(evaluate(family, link, columns))
    n = len(columns["eta"])
    for rows in [rng.permutation(n), rng.integers(0, n, 777), *rng.integers(0, n, (300, 1))]:
        for name, values in present(evaluate(family, link, columns, rows)).items():
            assert_array_equal(values, together[name][rows], err_msg=name)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_the_order_asked_for_changes_no_bit(isa, family, link):
    columns = table(family, link)
    full = present(evaluate(family, link, columns))
    for order in (0, 1):
        for name, values in present(evaluate(family, link, columns, order=order)).items():
            assert_array_equal(values, full[name], err_msg=name)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_nan_eta_spoils_only_its_row(isa, family, link):
    columns = table(family, link)
    spoiled = np.arange(len(columns["eta"])) % 7 == 3
    result = evaluate(family, link, columns | {"eta": np.where(spoiled, np.nan, columns["eta"])})
    for name, values in present(evaluate(family, link, columns)).items():
        assert_array_equal(getattr(result, name), np.where(spoiled, np.nan, values))


# (loglik, d_eta, d_eta_eta) for the rows 0, 3, [0, 4], [2, 4], [2, top] and [0, top], of 9 trials.
LOWER, UPPER = [0, 3, 0, 2, 2, 0], [0, 3, 4, 4, INF, INF]
AT_BOTTOM = [[0, -INF, 0, -INF, -INF, 0], [0, 3, 0, 2, 2, 0], [0] * 6]
UNREACHED = [-INF] * 4 + [0, 0]
LIMITS = [
    ("binomial", "logit", -INF, AT_BOTTOM),
    ("binomial", "cloglog", -INF, AT_BOTTOM),
    ("poisson", None, -INF, AT_BOTTOM),
    ("negative_binomial", None, -INF, AT_BOTTOM),
    ("binomial", "probit", -INF, [AT_BOTTOM[0], [0, INF, 0, INF, INF, 0], [0, -3, 0, -2, -2, 0]]),
    ("binomial", "logit", INF, [UNREACHED, [-9, -6, -5, -5, 0, 0], [0] * 6]),
    ("binomial", "probit", INF, [UNREACHED, UNREACHED, [-9, -6, -5, -5, 0, 0]]),
    ("binomial", "cloglog", INF, [UNREACHED] * 3),
    ("poisson", None, INF, [UNREACHED] * 3),
    ("negative_binomial", None, INF, [UNREACHED, [-1] * 4 + [0, 0], [0] * 6]),
    ("normal", None, INF, [UNREACHED, UNREACHED, [-1] * 4 + [0, 0]]),
    ("normal", None, -INF, [[-INF] * 6, [INF] * 6, [-1] * 6]),
]


@pytest.mark.parametrize(("family", "link", "eta", "expected"), LIMITS)
def test_an_infinite_eta_gives_the_limit(isa, family, link, eta, expected):
    options = (
        {"trials": 9} if family == "binomial" else {} if family == "poisson" else {"log_scale": 0}
    )
    result = cl.derivatives(family, cl.Censored(LOWER, UPPER), eta, link=link, **options)
    assert_allclose(result[:3], expected, rtol=1e-14)


def test_a_truncated_row_runs_to_the_edge_of_its_window(isa):
    likelihood = cl.Likelihood("poisson", cl.Censored([2, 3, 6], [4, 3, 9]), truncation=(2, 8))
    assert_array_equal(likelihood.derivatives(-INF)[:2], [[0, -INF, -INF], [0, 1, 4]])
    assert_array_equal(likelihood.derivatives(INF)[:2], [[-INF, -INF, 0], [-4, -5, 0]])


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("top", [4, INF])
@pytest.mark.parametrize("log_sigma", [15, 40, 200])
def test_a_normal_far_outside_its_window_is_an_exponential(isa, side, top, log_sigma):
    ends = np.array([[0.0, 0.5, 1, 0, 2], [0, 0.5, 3, 1, top]])
    law, eta = stats.expon(scale=1 / 2), -side * 2 * np.exp(2.0 * log_sigma)
    masses = np.log(law.sf(ends[0, 2:]) - law.sf(ends[1, 2:]))
    expected = np.append(law.logpdf(ends[0, :2]), masses) - law.logcdf(top)
    ends, window = np.sort(side * ends, axis=0), np.sort([0, side * top])
    found = cl.loglik("normal", cl.Censored(*ends), eta, log_sigma, truncation=tuple(window))
    assert_allclose(found, expected, rtol=1e-11)
    y, window = cl.Censored(*np.exp(ends)), tuple(np.exp(window))
    expected[:2] -= ends[0, :2]
    assert_allclose(cl.loglik("lognormal", y, eta, log_sigma, truncation=window), expected, 1e-11)


@pytest.mark.parametrize(
    ("family", "y", "window", "eta", "log_scale", "unit"),
    [
        ("normal", ([0, 0.5, 1, 2], [0, 0.5, 3, 4]), (0, 4), -1e18, 20.5, 1e18),
        ("normal", ([-0.5, -3, -INF], [-0.5, -1, -2]), (-INF, 0), 1e9, 10.0, 1e9),
        ("negative_binomial", ([3, 1, 5], [3, 2, 5]), (0, 5), 40.0, -39.0, 1),
    ],
)
def test_derivatives_far_outside_a_window(isa, family, y, window, eta, log_scale, unit):
    likelihood, step = cl.Likelihood(family, cl.Censored(*y), truncation=window), 1e-5

    def scaled(de, ds):
        found = likelihood.derivatives(eta + de * unit, log_scale + ds)
        return np.array(found) * np.array([[1], [unit], [unit**2], [1], [unit], [1]])

    in_eta = (scaled(step, 0) - scaled(-step, 0)) / (2 * step)
    in_scale = (scaled(0, step) - scaled(0, -step)) / (2 * step)
    expected = [in_eta[0], in_eta[1], in_scale[0], in_scale[1], in_scale[3]]
    assert_allclose(scaled(0, 0)[1:], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("eta", [25.0, 50, 700, 800])
def test_counts_far_above_a_ceiling_keep_their_ratios(isa, eta):
    y, options = cl.Censored([3, 1, 5, 4], [3, 3, 5, 5]), {"truncation": (0, 5)}
    expected = np.array([1, 1, 0, 0]) * (np.log(20) - 2 * eta)
    assert_allclose(cl.loglik("poisson", y, eta, **options), expected, atol=1e-8)
    found = cl.loglik("negative_binomial", y, eta, -24.0, **options)
    rate = -np.logaddexp(-eta, -24)
    assert_allclose(found, np.array([1, 1, 0, 0]) * (np.log(20) - 2 * rate), atol=1e-8)
    found = cl.loglik("binomial", y[2:], min(eta, 700), link="cloglog", trials=9, **options)
    assert_array_equal(found, 0)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_a_huge_eta_gives_no_nan(isa, family, link):
    columns = table(family, link)
    if family == "normal":
        columns = columns | {"log_scale": np.clip(columns["log_scale"], -5, 5)}
    for eta in (-1e100, -1e4, -750, -720, 705, 720, 1e4, 1e100):
        result = evaluate(family, link, columns | {"eta": np.full(len(columns["eta"]), eta)})
        assert not np.isnan(list(present(result).values())).any(), eta
        assert family == "normal" or np.all(result.loglik <= 0)


@pytest.mark.parametrize("truncation", [None, (1, 500)])
def test_alpha_of_zero_is_the_poisson_to_the_bit(isa, truncation):
    rng = np.random.default_rng(5)
    lower = 1.0 + rng.poisson(8, 301)
    y = cl.Censored(lower, lower + rng.choice([0, 4, INF], 301))
    eta = np.append(rng.normal(2, 1, 298), [INF, -INF, np.nan])
    options = {"exposure": rng.uniform(0.5, 2, 301), "truncation": truncation}
    poisson = cl.derivatives("poisson", y, eta, **options)
    for log_alpha in (-INF, np.full(301, -INF), np.where(np.arange(301) % 3, -INF, 0.3)):
        result = cl.derivatives("negative_binomial", y, eta, log_alpha, **options)
        at_zero = np.broadcast_to(log_alpha == -INF, 301)
        for ours, expected in zip(result[:3], poisson[:3], strict=True):
            np.testing.assert_array_equal(ours[at_zero], expected[at_zero])
        assert not np.any(np.array(result[3:])[:, at_zero & ~np.isnan(eta)])
        assert np.isnan(np.array(result)[:, -1]).all()
