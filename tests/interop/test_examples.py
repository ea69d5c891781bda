"""The examples recover what they simulated, on the real hosts."""

import runpy

import numpy as np
import pytest
from hosts import ROOT, require, run_python


def example(name, *hosts):
    require(*hosts)
    return runpy.run_path(str(ROOT / "examples/backends" / name), run_name="__main__")


def test_jax():
    found = example("jax_tobit.py", "jax")
    assert (abs(found["params"] - np.array([0.5, 1, 0])) < 3 * found["errors"]).all()
    assert (found["errors"] < 0.04).all()


def test_torch():
    assert example("torch_network.py", "torch")["error"] < 0.15


def test_numba(tmp_path, monkeypatch):
    require("numba")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    _, mean, _, sd = run_python(ROOT / "examples/backends/numba_metropolis.py").split()
    assert abs(float(mean) - 4) < 3 * float(sd) < 0.6


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:pymc")  # its first, wild steps
def test_nuts_recovers_the_county_effects():
    found = example("pymc_counties.py", "pymc")
    for name, truth in (("intercept", -3), ("spread", 0.5)):
        draws = found["posterior"][name].values
        assert abs(draws.mean() - truth) < 3 * draws.std() < 0.3
    effects = found["posterior"]["log_odds"].values.mean((0, 1))
    assert np.corrcoef(effects, found["true_effects"])[0, 1] > 0.85
    assert abs(found["predicted"] - found["hidden"].mean()) < 0.03


def test_boosting_beats_every_way_of_filling_in():
    errors = example("boosted_rates.py", "xgboost", "lightgbm")["errors"]
    for library in ("XGBoost", "LightGBM"):
        filled = [errors[library, f"filled with {fill}"] for fill in (0, 5, 9)]
        assert errors[library, "censored"] < 0.6 * min(filled)


def test_sklearn():
    found = example("sklearn_pipeline.py", "sklearn")
    assert found["search"].best_params_["spline__n_knots"] == 6
    assert found["error"] < 0.05


WITHOUT = """
import sys
sys.modules.update(dict.fromkeys({blocked}))
import censlik
try:
    from censlik.interop import {module}
    {use}
except ImportError as error:
    print(error)
"""
LOSS = "boosting.{}(censlik.Likelihood('poisson', [1])).data([[0]])"


@pytest.mark.parametrize(
    "extra, module, use",
    [(name, name, "") for name in ("jax", "torch", "pymc", "numpyro", "numba", "sklearn")]
    + [(name.lower(), "boosting", LOSS.format(f"{name}Loss")) for name in ("XGBoost", "LightGBM")],
)
def test_an_absent_host_is_named(extra, module, use):
    script = WITHOUT.format(blocked=[extra, "pytensor"], module=module, use=use)
    assert f"pip install 'censlik[{extra}]'" in run_python("-c", script)
    assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
