import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hosts import ROOT, compile_c, program, run
from inla_caller import CDF, INITIAL, LOG_PRIOR, Model, arguments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import censlik as cl
from censlik.families import FAMILIES

STEP = 5e-4
MODELS = {
    family.name + (f"_{family.link}" if family.link in ("probit", "cloglog") else ""): family
    for family in FAMILIES
}


def direct(family, lower, upper, size, x, theta, **options):
    if family.size_keyword:
        options[family.size_keyword] = size
    y = cl.Censored(np.full(len(x), lower), upper)
    log_scale = theta if family.scale_name else None
    return cl.derivatives(family.name, y, x, log_scale, link=family.link, **options)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("nx", [1, 3, 5, 7, 61, 300])
def test_both_forms_of_row_give_the_kernels_values(name, nx):
    family, x = MODELS[name], np.linspace(-3, 1, nx)
    size = 12 if family.size_keyword else 1
    coded, interval = Model(f"censored_{name}"), Model(f"interval_{name}")
    for code, (lower, upper) in enumerate([(5, 5), (-np.inf, 5), (5, np.inf), (2, 5)]):
        expected = direct(family, lower, upper, size, x, 0.3).loglik
        assert_array_equal(interval([lower, upper, size], x, 0.3), expected)
        if code < 3:
            assert_array_equal(coded([5, size, code], x, 0.3), expected)
    truncated = direct(family, 0, 5, size, x, 0.3, truncation=(1, 9)).loglik
    assert_array_equal(coded([5, size, 1, 1, 9], x, 0.3), truncated)


def test_cdf_is_that_of_the_recorded_value():
    x = np.linspace(-2, 1, 5)
    laws = {
        "binomial": stats.binom(9, special.expit(x)),
        "poisson": stats.poisson(9 * np.exp(x)),
        "negative_binomial": stats.nbinom(np.exp(-0.3), 1 / (1 + 9 * np.exp(x + 0.3))),
        "normal": stats.norm(x, np.exp(0.3) / 3),
    }
    for name, law in laws.items():
        for row in ([2, 9, 0], [2, 9, 1], [2, 9, 2]):
            assert_allclose(Model(f"censored_{name}")(row, x, 0.3, CDF), law.cdf(2), rtol=1e-12)
        for row in ([2, 2, 9], [1, 2, 9], [2, np.inf, 9]):
            assert_allclose(Model(f"interval_{name}")(row, x, 0.3, CDF), law.cdf(2), rtol=1e-12)
    assert_array_equal(Model("censored_poisson")([-1, 1, 2], x, command=CDF), 0)


def test_a_missing_response_contributes_nothing():
    for name in MODELS:
        assert_array_equal(Model(f"censored_{name}")([np.nan, 10, 0], [0, 1], 0.0), 0)
        assert_array_equal(Model(f"interval_{name}")([np.nan, np.nan, 10], [0, 1], 0.0), 0)
    assert np.isnan(Model("censored_poisson")([np.nan, 1, 0], 0, command=CDF))
    assert Model("censored_binomial")([5, 4, 1], 0) == 0


def test_hyperparameter_has_the_documented_prior():
    assert Model("censored_poisson").ask(INITIAL, 1) == [0]
    for name, sd in (("normal", 10), ("lognormal", 10), ("negative_binomial", 3)):
        model = Model(f"interval_{name}")
        assert model.ask(INITIAL, 2) == [1, 0]
        assert_allclose(model.ask(LOG_PRIOR, 1, 0.7), stats.norm(0, sd).logpdf(0.7))

    data = arguments(prior_mean=2, prior_sd=0.5)
    assert model.ask(INITIAL, 2, data=data) == [1, 2]
    assert_allclose(model.ask(LOG_PRIOR, 1, 0.7, data), stats.norm(2, 0.5).logpdf(0.7))
    assert model.ask(INITIAL, 2, data=arguments(initial=-1.5, prior_mean=2.0)) == [1, -1.5]
    assert Model("censored_poisson").ask(INITIAL, 1, data=arguments()) == [0]


@pytest.mark.parametrize(
    "call, message",
    [
        ("Model('censored_binomial')([11, 10, 0], [0, 1])", r"\(11, 10, 0\): .*no value"),
        ("Model('censored_binomial')([1, 10, 3], 0, command=CDF)", r"\(1, 10, 3\): .*code"),
        ("Model('censored_binomial')([1, 10], 0)", "3 columns"),
        ("Model('censored_poisson')([1, 1, 0, nan, nan], 0)", "window"),
        ("Model('interval_binomial')([nan, 5, 10], 0)", "a bound is missing"),
        ("start('censored_normal', prior_sd=0)", "prior_sd is 0, but must be positive"),
        ("start('censored_normal', prior_sd=-1.5)", "must be positive"),
        ("start('censored_normal', prior_mean=nan)", "prior_mean must be one finite number"),
        ("start('censored_normal', initial=-(2**31))", "initial must be one finite number"),
        ("start('censored_normal', prior_sd=[1.0, 2.0])", "prior_sd must be one finite number"),
        ("start('censored_normal', prior_sd='2')", "prior_sd must be one finite number"),
        ("start('censored_normal', **{'prior.sd': 2.0})", "no argument prior.sd. Use"),
        ("start('censored_poisson', prior_sd=2.0)", "no hyperparameter"),
    ],
)
def test_a_bad_row_or_argument_ends_the_process_with_its_reason(call, message):
    script = f"from inla_caller import *; from math import nan; {call}"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert done.returncode == 1
    assert re.fullmatch(f"censlik: .*{message}.*\n", done.stderr)


COUNT_RANGES = [(0, 0), (7, 7), (0, 5), (1, 9), (6, np.inf), (0, 50), (40, 60), (300, np.inf)]
NORMAL_RANGES = [(1, 1), (-np.inf, 1), (1, np.inf), (1, 1.001), (1, 1.5), (1, 3), (0.1, 9)]


@pytest.mark.parametrize("name", MODELS)
def test_five_point_differences_are_smooth_across_algorithm_switches(name):
    """The stencils overlap, so some straddle each switch in the sweep."""
    family, model = MODELS[name], Model(f"interval_{name}")
    x = np.arange(-9, 2 if family.link == "cloglog" else 7, STEP)
    for lower, upper in COUNT_RANGES if family.counts else NORMAL_RANGES:
        for size in {"trials": (20, 1000), "exposure": (20,)}.get(family.size_keyword, (1,)):
            if family.size_keyword == "trials" and lower > size:
                continue
            for theta in (-3, -1, 1) if family.scale_name else (0,):
                f = model([lower, upper, size], x, theta)
                slope = (f[:-4] - f[4:] + 8 * (f[3:-1] - f[1:-3])) / (12 * STEP)
                rises = np.diff(f, 2)
                bend = (14 * rises[1:-1] - rises[:-2] - rises[2:]) / (12 * STEP**2)
                d = direct(family, lower, upper, size, x[2:-2], theta)
                # Rounding the value and x alone gives about 1e-8 of this in the curvature.
                noise = 1 + abs(d.loglik) + abs(d.d_eta) * (1 + abs(x[2:-2])) + abs(d.d_eta_eta)
                assert (abs(slope - d.d_eta) / noise).max() < 1e-9, (lower, upper, size, theta)
                assert (abs(bend - d.d_eta_eta) / noise).max() < 1e-6, (lower, upper, size, theta)


@pytest.fixture(scope="module")
def fit_in_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inla")
    source = ROOT / "tests/interop/inla_host.c"
    compile_c(source, "-pthread", "-ldl", "-lm", "-o", folder / "host")
    copy = shutil.copy(cl.inla_library(), folder / "file1a2b3c.so")
    # Nothing but what a sanitized build needs.
    env = {name: os.environ[name] for name in ("LD_PRELOAD", "ASAN_OPTIONS") if name in os.environ}

    def fit(model, rows):
        text = "\n".join(" ".join(map(repr, row)) for row in np.asarray(rows, float).tolist())
        printed = run(folder / "host", copy, f"inla_cloglike_{model}", input=text, env=env)
        return np.array(printed.split(), float).reshape(-1, 2)

    return fit


def test_host_recovers_the_posterior_of_the_simulated_binomial(fit_in_host):
    table = pd.read_csv(ROOT / "src/censlik/data/simulated_binomial.csv")
    (mode, _), *grid = fit_in_host("censored_binomial", table[["Z", "N", "censored"]])
    x, loglik = np.transpose(grid)
    p = special.expit(x)
    weights = special.softmax(loglik + np.log(p * (1 - p)))  # a uniform prior on p
    mean = weights @ p
    # From R's dbinom and pbinom.
    assert special.expit(mode) == pytest.approx(0.3005128, abs=1e-7)
    assert loglik.max() == pytest.approx(-15086.43620, abs=1e-5)
    assert mean == pytest.approx(0.300515, abs=1e-6)
    assert np.sqrt(weights @ (p - mean) ** 2) == pytest.approx(0.001096, abs=1e-6)
    ends = np.interp([0.025, 0.975], weights.cumsum() - weights / 2, p)
    assert_allclose(ends, [0.29837, 0.30267], atol=2e-5)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "normal"])
def test_host_finds_the_mode_of_interval_rows(fit_in_host, name):
    lower = np.random.default_rng(0).poisson(4, 200)
    upper = lower + np.arange(200) % 3
    (mode, curvature), *_ = fit_in_host(f"interval_{name}", np.c_[lower, upper, np.ones(200)])
    d = direct(MODELS[name], lower, upper, 1, np.full(200, mode), 0.0)
    assert d.d_eta.sum() == pytest.approx(0, abs=1e-6)
    assert d.d_eta_eta.sum() == pytest.approx(curvature, rel=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_library_stands_alone():
    dynamic = run(program("readelf"), "-d", cl.inla_library())
    assert set(re.findall(r"NEEDED.*\[(\w+)", dynamic)) == {"libc", "libm"}
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic
    exported = run(program("nm"), "-D", "--defined-only", cl.inla_library()).split()[2::3]
    forms = ("censored", "interval")
    assert set(exported) == {f"inla_cloglike_{form}_{name}" for form in forms for name in MODELS}
