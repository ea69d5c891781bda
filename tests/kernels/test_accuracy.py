import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import MODELS, assert_within, evaluate, present, table

import censlik as cl

INF = np.inf


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_reference_tables(isa, family, link, order):
    columns = table(family, link)
    assert_within(evaluate(family, link, columns, order=order), columns, columns)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_exposure_shifts_eta(isa, family):
    columns = table(family)
    exposure = 2.0 ** np.random.default_rng(0).integers(-3, 20, len(columns["eta"]))
    eta = columns["eta"] - np.log(exposure)
    result = evaluate(family, None, columns | {"eta": eta}, order=0, exposure=exposure)
    rounding = 16 * 2.0**-52 * (np.abs(eta) + np.log(8 * exposure)) * np.abs(columns["d_eta"])
    assert_within(result, columns, {"loglik_tol": columns["loglik_tol"] + rounding})


def test_replicates_shrink_sigma(isa):
    y = cl.Censored([1, -INF, 0, 0.5], [1, 0, 2, 0.501])
    replicates = np.array([4, 9, 0.25, 1])
    result = cl.derivatives("normal", y, 0.3, 0.2, replicates=replicates)
    assert_allclose(result, cl.derivatives("normal", y, 0.3, 0.2 - np.log(replicates) / 2), 1e-13)


# Values from mpmath at 60 digits: loglik, then derivatives in eta.
HARD_CASES = [
    ("normal", 27, INF, 2, {"log_scale": np.log(0.5)},
     [-1254.83136113942, 100.0399680638113, -3.998403827252784]),
    ("poisson", 1, 9, np.log(850), {},
     [-802.0840683394427, -841.0106759167952, -849.9892359167981]),
    ("binomial", 0, 10, -2, {"trials": 20000},
     [-2474.628306600301, -2374.062147585161, -2099.867989952583]),
    ("negative_binomial", 1, INF, np.log(1e-20), {"log_scale": -np.log(3)}, [-46.05170185988091]),
    ("normal", 11, 12, 0, {"log_scale": 0},
     [-63.82494339220964, 11.08945579930322, -0.9921284707276506]),
    ("normal", 1.5, 1.5 + 2**-48, 0, {"log_scale": 0}, [-35.31500320008205, 1.500000000000002, -1]),
    ("normal", -INF, 0, 1e6, {"log_scale": 0},
     [-500000000014.7344, -1000000.000001, -0.999999999999]),
    ("normal", -INF, INF, 0.7, {"log_scale": np.log(1.3)}, [0, 0, 0, 0, 0, 0]),
    ("poisson", 3, 8, np.log(4), {}, [-0.3003847307414688]),
    ("poisson", 6, INF, np.log(4), {}, [-1.537723886124658]),
    ("poisson", 0, 3, np.log(0.2), {"truncation": (1, INF)}, [-0.0003136172032929776]),
]  # fmt: skip


@pytest.mark.parametrize(("family", "lower", "upper", "eta", "options", "expected"), HARD_CASES)
def test_inputs_that_break_other_software(isa, family, lower, upper, eta, options, expected):
    result = cl.derivatives(family, cl.Censored(lower, upper), eta, **options)
    rtol = 2e-12 if "truncation" in options else 1e-13
    assert_allclose(np.ravel(result[: len(expected)]), expected, rtol=rtol)


def test_lognormal_is_the_normal_of_the_log(isa):
    lower, upper = np.array([0, 2.0, 0.5, 3, -1]), np.array([0.7, 2.0, 4, INF, INF])
    result = cl.derivatives("lognormal", cl.Censored(lower, upper), 0.4, -0.3)
    logged = cl.Censored([-INF, *np.log(lower[1:4]), -INF], np.log(upper))
    expected = cl.derivatives("normal", logged, 0.4, -0.3)
    expected.loglik[1] -= np.log(2.0)
    assert_allclose(result, expected, rtol=1e-13)


@pytest.mark.parametrize("y", [1e-300, 3.0, 1e9, 1e300])
def test_a_lognormal_interval_one_float_wide_is_density_times_width(isa, y):
    upper = np.nextafter(y, INF)
    interval, point = cl.loglik("lognormal", cl.Censored(y, [upper, y]), np.log(y) + 0.5, 0.0)
    assert_allclose(interval, point + np.log(upper - y), rtol=1e-13)


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_truncation_is_a_ratio_of_probabilities(isa, family, link):
    columns = table(family, link)
    lower, upper = columns["lower"], columns["upper"]
    window = (lower - np.abs(lower) / 4 - 2, np.where(np.arange(len(upper)) % 2, INF, upper + 3))
    truncated = evaluate(family, link, columns, truncation=window)
    whole = present(evaluate(family, link, columns))
    of_window = present(evaluate(family, link, columns | {"lower": window[0], "upper": window[1]}))
    # Where the logs cancel their difference is no reference: test_properties.py has those rows.
    sound = np.maximum(abs(truncated.loglik), 1) * 1e5 > -of_window["loglik"]
    assert sound.mean() > 0.8
    for name, values in present(truncated).items():
        assert_array_equal(values[sound], (whole[name] - of_window[name])[sound])


def test_no_overdispersion_is_the_poisson(isa):
    columns = table("poisson")
    ordinary = np.flatnonzero(np.abs(columns["eta"]) < 25)
    result = evaluate(
        "negative_binomial", None, columns | {"log_scale": -INF + columns["eta"]}, ordinary
    )
    assert not np.any(result[3:])
    expected = {name: values[ordinary] for name, values in columns.items()}
    assert_within(cl.Derivatives(*result[:3]), expected, expected)


# From tools/make_oracle.py: lower, upper, eta, log alpha, loglik, d_eta, d_scale.
ENORMOUS_DISPERSION = [
    (1, INF, 28.9, 14.9, -11.120373586436694, 0.022830881191553482, -0.977161714998489),
    (1492, INF, 7.8, 10.9, -8.519140496134881, 0.09245156266568037, -0.9074500281670598),
    (141, INF, 3.3, 19.8, -16.933376094405272, 0.056890667737835444, -0.9431093102536896),
    (0, 218, 2.0, 14.2, -6.9686620832388706e-06, -6.807843975472187e-07, 6.287878065823521e-06),
    (0, 21, 82.3, 11.8, -0.0006788221392979663, -7.504557915076858e-06, 0.0006713176263930758),
    (
        0,
        25000000000.0,
        23.8,
        12.0,
        -6.93107386328324e-05,
        -6.144168836266157e-06,
        6.316660084535009e-05,
    ),
    (13, 606675, 9.0, 6.9, -4.535779530213912, 0.00580447448012275, -0.9867098325760961),
]


def test_tails_of_enormous_dispersion(isa):
    """A fit whose alpha runs away passes through these, far outside the reference tables."""
    lower, upper, eta, log_alpha, *expected = np.transpose(ENORMOUS_DISPERSION)
    result = cl.derivatives("negative_binomial", cl.Censored(lower, upper), eta, log_alpha)
    assert_allclose([result.loglik, result.d_eta, result.d_scale], expected, rtol=1e-12)


@pytest.mark.parametrize("log_alpha", [-3.0, 7.0, 45.0, 150.0])
@pytest.mark.parametrize("eta", [400.0, 690.0, 1e4, 1e30])
def test_a_positive_count_when_the_odds_overflow(isa, eta, log_alpha):
    log_zero = -np.exp(-log_alpha) * (eta + log_alpha)
    positive = np.log1p(-np.exp(log_zero)) if log_zero < -1 else np.log(-np.expm1(log_zero))
    result = cl.loglik("negative_binomial", cl.Censored([0, 1], [0, INF]), eta, log_alpha)
    assert_allclose(result, [log_zero, positive], rtol=1e-12)
