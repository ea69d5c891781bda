"""Fits on partitions equal those in memory, on a real cluster too."""

import os

import numpy as np
import pandas as pd
import pytest
from fit_cases import FAMILIES, assert_same_fit, design, simulate
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl

da = host("dask.array")
distributed = host("distributed")


def split(values, rows=700):
    return da.from_array(values, chunks=(rows, *(2,) * (values.ndim - 1)))


def left_censored(n=3000):
    rng = np.random.default_rng(0)
    X = design(rng, n, 3) + np.array([0, 0, 1e6])
    z = rng.poisson(np.exp(2 + 0.3 * X[:, 1]))
    return np.column_stack([np.maximum(z, 5), np.ones(n), z <= 5]), X


def assert_same_fits(found, expected):
    assert_array_equal(found.keys, expected.keys)
    assert_array_equal(found.status, expected.status)
    assert found.names == expected.names
    assert_allclose(found.params, expected.params, rtol=1e-9)
    assert_allclose(found.se, expected.se, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_options_in_any_partitioning(family):
    rng = np.random.default_rng(1)
    X = design(rng, 3000, 3)
    y, options = simulate(rng, family, X)
    options |= {"offset": X[:, 1] ** 2 / 9, "cluster": rng.choice(list("abcdefg"), 3000)}
    options |= {"truncation": (0, np.full(3000, 500))}
    options |= {} if family in ("binomial", "poisson") else {"scale": X[:, :2]}
    weights = rng.integers(0, 3, 3000)
    fit = cl.fit(
        (split(y.lower), split(y.upper)), split(X, 1100), freq_weights=split(weights), **options
    )
    expected = cl.fit(y, X, freq_weights=weights, **options)
    assert_same_fit(fit, expected)
    assert (fit.nobs, str(fit.summary())) == (expected.nobs, str(expected.summary()))
    assert_array_equal(fit._record.data.model.X, X)


def test_unknown_and_empty_partitions():
    matrix, X = left_censored()
    kept = np.arange(3000) >= 1000
    fit = cl.fit(split(matrix)[split(kept)], split(X)[split(kept)], family="poisson")
    assert_same_fit(fit, cl.fit(matrix[kept], X[kept], family="poisson"))


def test_a_formula_on_a_dask_frame():
    dd = host("dask.dataframe")
    matrix, X = left_censored()
    table = pd.DataFrame({"z": matrix[:, 0], "hidden": matrix[:, 2], "x": X[:, 1]})
    table["g"] = np.array(["a", "b", "c"])[np.arange(3000) % 3]
    frame, formula = dd.from_pandas(table, npartitions=3), "left(z, hidden) ~ x"
    fits = [
        cl.fit(f"{formula} + g", data, family="poisson", cluster="g") for data in (frame, table)
    ]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-9)
    assert_same_fits(
        *(cl.fit_many(formula, data, family="poisson", by="g") for data in (frame, table))
    )


def test_refusals_name_the_row_or_coefficient():
    matrix, X = left_censored()
    with pytest.raises(cl.FitError, match="no finite estimate of x3"):
        cl.fit(split(matrix), split(np.column_stack([X, matrix[:, 2]])), family="poisson")
    with pytest.raises(cl.FitError, match="separation"):
        cl.fit(split(X[:, 1] > 0.123), split(X), family="binomial", trials=1)
    with pytest.raises(ValueError, match="which is code 1"):
        cl.fit(split(matrix * [1, 1, 2]), split(X), family="poisson")
    X[2500, 1] = np.nan
    with pytest.raises(ValueError, match="x1 of the design is nan in row 2500"):
        cl.fit(split(matrix), split(X), family="poisson")
    X[:700] = np.nan
    dropped = [cl.fit(y, X, family="poisson", missing="drop") for y in (split(matrix), matrix)]
    assert_same_fit(*dropped)
    assert dropped[0].notes == dropped[1].notes
    matrix[2900, 2] = 5
    with pytest.raises(ValueError, match="in row 2900"):
        cl.fit(split(matrix), X, family="poisson", missing="drop")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_many_fits_on_a_cluster(client):
    matrix, X = left_censored()
    for by in (np.arange(3000) // 45, np.arange(3000) % 700):
        fits = cl.fit_many(split(matrix), split(X), family="poisson", by=split(by))
        assert_same_fits(fits, cl.fit_many(matrix, X, family="poisson", by=by))
    stack = matrix.reshape(60, 50, 3)
    fits = cl.fit_many(split(stack, 25), X[:50], family="poisson")
    assert_same_fits(fits, cl.fit_many(stack, X[:50], family="poisson"))


def test_chunks_that_differ_stay_on_the_cluster_until_they_are_read(client):
    matrix, X = left_censored()
    X[7, 1], options = np.nan, {"family": "poisson", "missing": "drop"}
    found = cl.fit(
        split(matrix), split(X, 1100), cluster=split(np.arange(3000) % 9, 400), **options
    )
    assert_same_fit(found, cl.fit(matrix, X, cluster=np.arange(3000) % 9, **options))


def test_a_worker_killed_in_mid_fit(client, monkeypatch):
    from censlik.distributed.fits import DaskProblem

    passes, sums = [], DaskProblem.sums

    def sums_with_a_death(data, *arguments):
        passes.append(None)
        if len(passes) == 3:
            holder = next(iter(client.who_has(data.parts).values()))[0]
            with pytest.raises(OSError):
                client.run(os._exit, 1, workers=[holder])
        return sums(data, *arguments)

    matrix, X = left_censored()
    undisturbed = cl.fit(split(matrix), split(X), family="poisson")
    monkeypatch.setattr(DaskProblem, "sums", sums_with_a_death)
    fit = cl.fit(split(matrix), split(X), family="poisson")
    client.wait_for_workers(2)  # so that no later test, nor the cluster's end, meets the restart
    assert len(passes) > 3
    assert_array_equal(fit.params, undisturbed.params)
    assert_same_fit(fit, cl.fit(matrix, X, family="poisson"))


@pytest.mark.parametrize("form", ["array", "series", "formula"])
def test_groups_keep_the_order_of_their_categories(form):
    matrix, X = left_censored()
    by = pd.Categorical.from_codes(np.arange(3000) % 3, ["low", "middle", "high", "absent"])
    table = pd.DataFrame({"z": matrix[:, 0], "hidden": matrix[:, 2], "x": X[:, 1], "by": by})
    lazy = host("dask.dataframe").from_pandas(table, npartitions=3)
    if form == "formula":
        found, expected = (
            cl.fit_many("left(z, hidden) ~ x", data, family="poisson", by="by")
            for data in (lazy, table)
        )
    else:
        given = by if form == "array" else lazy["by"]
        found = cl.fit_many(split(matrix), split(X), family="poisson", by=given)
        expected = cl.fit_many(matrix, X, family="poisson", by=by)
    assert list(found.keys) == ["low", "middle", "high"]
    assert_same_fits(found, expected)


def test_a_masked_option_stays_masked():
    y, X = left_censored()
    offset = np.ma.array(np.zeros(3000), mask=np.arange(3000) == 800)
    with pytest.raises(ValueError, match="offset is nan in row 800"):
        cl.fit(split(y), split(X), family="poisson", offset=offset)


def test_clusters_with_no_weight_are_not_counted():
    y, X = left_censored()
    cluster = np.arange(3000) // 300
    options = {"family": "poisson", "cluster": cluster, "freq_weights": cluster % 5}
    fit = cl.fit(split(y), split(X), **options)
    assert_same_fit(fit, cl.fit(y, X, **options))
    assert "from 8 clusters" in fit.summary()


@pytest.fixture(params=["disk", "p2p"])
def merged(request, client):
    dd, rng = host("dask.dataframe"), np.random.default_rng(0)
    left = pd.DataFrame({"id": np.arange(4000), "one": 1.0, "x": rng.normal(size=4000)})
    right = pd.DataFrame({"id": left.id, "y": 0.5 * left.x + rng.normal(size=4000)})
    lazy = (
        dd.from_pandas(t.sample(frac=1, random_state=len(t.T)), 6, sort=False)
        for t in (left, right)
    )
    expected = cl.fit(right.y, left[["one", "x"]], family="normal")
    with host("dask").config.set(scheduler="threads" if request.param == "disk" else client):
        yield dd.merge(*lazy, on="id", broadcast=False, shuffle_method=request.param), expected


def test_the_columns_of_a_merged_frame_stay_paired(merged):
    frame, expected = merged
    fit = cl.fit(frame["y"], frame[["one", "x"]], family="normal")
    pd.testing.assert_series_equal(fit.params, expected.params)


def test_arrays_from_separate_shuffles_are_refused(merged):
    frame, expected = merged
    with pytest.raises(cl.DataError, match="separate runs of a shuffle"):
        cl.fit(frame["y"].values, frame[["one", "x"]].values, family="normal")
    frame = frame.persist()
    fit = cl.fit(frame["y"].values, frame[["one", "x"]].values, family="normal")
    assert_allclose(fit.params, expected.params)


def test_an_array_beside_a_dask_one_may_change_after_the_fit():
    y, X = left_censored()
    offset = X[:, 1] ** 2 / 9
    expected = cl.fit(y, X, family="poisson", offset=offset).residuals()
    with host("dask").config.set(scheduler="threads"):
        fit = cl.fit(split(y), X, family="poisson", offset=offset)
        X[:], offset[:] = 0, 0
        assert_allclose(fit.residuals(), expected, atol=1e-7)


def test_what_is_in_memory_keeps_its_labels_and_notes():
    matrix, X = left_censored()
    texts = np.where(matrix[:, 2], "Hidden", matrix[:, 0].astype(str))
    y = cl.Censored.parse(texts, markers={"Hidden": (0, 5)})
    for design_given in (X, pd.DataFrame(X, np.arange(3000) + 7, list("abc"))):
        found, expected = (
            cl.fit(y, design_given, family="poisson", offset=offset)
            for offset in (split(np.zeros(3000)), np.zeros(3000))
        )
        assert found.notes == expected.notes != []
        assert type(found.predict()) is type(expected.predict())
        pd.testing.assert_series_equal(pd.Series(found.predict()), pd.Series(expected.predict()))
    wide = pd.DataFrame(matrix[:, 0].reshape(60, 50), [f"p{i}" for i in range(60)])
    options = {"family": "poisson", "offset": split(np.zeros((60, 50)), 25)}
    assert_array_equal(cl.fit_many(cl.Censored(wide, wide), **options).keys, wide.index)


def test_a_response_read_as_counts_is_no_measurement():
    y = cl.Censored.parse(["<5", "0", "7", "9"], counts=True)
    with pytest.raises(cl.DataError, match="read as counts"):
        cl.fit(y, split(np.ones((4, 1)), 2), family="normal")


def test_a_scale_of_ones_is_no_model_of_the_scale():
    y, X = left_censored()
    found = cl.fit(split(y), split(X), family="normal", scale=np.ones((3000, 1)))
    assert_allclose(found.conf_int(), cl.fit(y, X, family="normal").conf_int(), rtol=1e-7)


def test_a_dask_scalar_is_a_number():
    matrix, X = left_censored()
    y = matrix[:, 0]
    expected = cl.fit(y, X, family="poisson", exposure=2)
    for given in (y, split(y)):
        assert_same_fit(cl.fit(given, X, family="poisson", exposure=da.ones(2).sum()), expected)


def test_frames_keep_their_missing_values_and_their_order_is_checked():
    dd, (y, X) = host("dask.dataframe"), left_censored()
    table = pd.DataFrame({"y": y[:, 0], "one": 1, "x": pd.array(X[:, 1], "Float64")})
    table.loc[[5, 2000], "x"] = pd.NA
    options = {"family": "poisson", "missing": "drop"}
    response, lazy = dd.from_pandas(table.y, 4), dd.from_pandas(table[["one", "x"]], 3)
    expected = cl.fit(table.y, table[["one", "x"]], **options)
    pd.testing.assert_series_equal(cl.fit(response, lazy, **options).params, expected.params)
    backwards = table[["one", "x"]].iloc[::-1]
    for given in (backwards, dd.from_pandas(backwards, 3, sort=False)):
        with pytest.raises(cl.DataError, match="same row labels in different orders"):
            cl.fit(response, given, **options)
