"""Writing to the arrays of a fit never changes what the result says."""

import pickle

import numpy as np
import pytest
from fit_cases import design, simulate
from numpy.testing import assert_array_equal
from scipy import sparse

import censlik as cl

N = 140_000
METHODS = ["predict", "residuals", "impute", "marginal_effects", "profile", "compare_naive"]


@pytest.fixture
def fitted():
    rng = np.random.default_rng(0)
    X = design(rng, N, 6)[:, ::2]
    y, options = simulate(rng, "normal", X)
    arrays = {"X": X, "offset": rng.normal(size=N), "freq_weights": rng.uniform(1, 2, N)}
    return cl.fit(y, **arrays, **options), arrays


@pytest.mark.parametrize("name", ["X", "offset", "freq_weights"])
@pytest.mark.parametrize("change", ["edit", "reverse", "swap", "nan"])
def test_a_change_to_a_large_array_is_refused(fitted, name, change):
    fit, arrays = fitted
    values, before = arrays[name], fit.residuals()
    kept = values.copy()
    if change == "reverse":
        values[:] = kept[::-1]
    elif change == "swap":
        values[[1, 4097]] = kept[[4097, 1]]
    else:
        values[1:2].T[-1] += 1e-3 if change == "edit" else np.nan
    for method in (*METHODS, "posterior"):
        with pytest.raises(ValueError, match=f"{name} has been changed"):
            getattr(fit, method)()
    values[:] = kept
    assert_array_equal(fit.residuals(), before)


def test_new_rows_and_pickles_are_not_refused(fitted):
    fit, arrays = fitted
    restored = pickle.loads(pickle.dumps(fit))
    assert restored.predict() == pytest.approx(fit.predict())
    arrays["X"][:] = 0
    assert fit.predict(np.eye(3), offset=0) == pytest.approx(fit.params[:3])
    assert str(fit.summary()) == str(restored.summary())


def test_a_small_sparse_design_is_copied():
    rng = np.random.default_rng(1)
    X = sparse.csr_array(np.eye(20)[np.arange(400) % 20])
    fit = cl.fit(rng.poisson(9, 400), X, family="poisson")
    before = fit.predict()
    X.data[:] = 2
    assert_array_equal(fit.predict(), before)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_two_rows_that_trade_groups_are_noticed(form):
    rng = np.random.default_rng(2)
    X = form(np.eye(20)[np.arange(N) % 20])
    fit = cl.fit(rng.poisson(9, N), X, family="poisson")
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(), fit.predict())
    rows = X.indices if sparse.issparse(X) else X
    for first in range(0, 200, 7):
        rows[[first, first + 1]] = rows[[first + 1, first]]
        with pytest.raises(ValueError, match="X has been changed"):
            fit.predict()
        rows[[first, first + 1]] = rows[[first + 1, first]]


def misaligned(buffer):
    return memoryview(bytearray(1) + bytes(buffer))[1:]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_result_whose_arrays_arrive_misaligned(form):
    rng = np.random.default_rng(3)
    X = design(rng, 400, 20)
    y, options = simulate(rng, "normal", X)
    fit = cl.fit(y, form(X), offset=X[:, 1] ** 2, freq_weights=np.arange(400) % 3, **options)
    buffers = []
    stream = pickle.dumps(fit, 5, buffer_callback=buffers.append)
    moved = pickle.loads(stream, buffers=[misaligned(buffer.raw()) for buffer in buffers])
    assert_array_equal(moved.conf_int(method="profile"), fit.conf_int(method="profile"))


def test_misaligned_labels():
    rng = np.random.default_rng(4)
    y, by = rng.poisson(9, 400), rng.integers(0, 7, 400)
    moved = np.frombuffer(misaligned(by), np.int64)
    found, expected = (cl.fit_many(y, family="poisson", by=labels) for labels in (moved, by))
    assert_array_equal(found.params, expected.params)


def test_observations_are_not_counted_with_changed_weights(fitted):
    fit, arrays = fitted
    arrays["freq_weights"] *= 2
    with pytest.raises(ValueError, match="freq_weights has been changed"):
        fit.summary()
