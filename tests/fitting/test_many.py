"""Each fit of a batch is the fit that its rows give alone."""

import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from fit_cases import FAMILIES, assert_same_fit, design, of_rows, simulate
from hosts import host
from numpy.testing import assert_array_equal
from scipy import sparse

import censlik as cl
from censlik import _stages
from censlik.fitting import batch


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(batch, "_CHUNK_ROWS", 500)


def assert_as_alone(fits, at, y, X, options):
    try:
        alone = cl.fit(y, X, **options)
    except cl.FitError as error:
        assert fits.status[at] == error.status
        assert np.isnan([*fits.params[at], *fits.cov[at].ravel(), fits.loglik[at]]).all()
    else:
        assert (fits.status[at], fits.nobs[at]) == (alone.status, alone.nobs)
        assert_same_fit(fits, alone, at)


def extras(name, rng, n):
    return {
        "plain": {},
        "robust": {"cov": "robust", "offset": rng.normal(0, 0.1, n), "truncation": (0, 1000)},
        "cluster": {"cluster": rng.integers(0, 6, n), "freq_weights": rng.integers(0, 3, n)},
    }[name]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extra", ["plain", "robust", "cluster"])
def test_shared_design(family, extra):
    rng = np.random.default_rng(0)
    X = design(rng, 41, 3)
    Y, options = simulate(rng, family, X, (25,))
    Y.lower[3], Y.upper[3] = -np.inf, 4
    options |= extras(extra, rng, 41)
    fits = cl.fit_many(Y, X, **options)
    assert fits.status[3] == "separation" and fits.ok.sum() == 24
    for i in range(25):
        own = {name: v[i] if np.ndim(v) == 2 else v for name, v in options.items()}
        assert_as_alone(fits, i, Y[i], X, own)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extra", ["plain", "robust", "cluster"])
def test_groups_of_any_size_and_order(family, extra):
    rng = np.random.default_rng(1)
    by = rng.permutation(np.repeat(np.arange(30) * 3 - 7, [1, 2, 3, 700, *range(4, 56, 2)]))
    X = np.column_stack([design(rng, len(by), 2), rng.random(len(by)) < 0.15])
    y, options = simulate(rng, family, X)
    options |= extras(extra, rng, len(by))
    if extra == "robust" and family not in ("binomial", "poisson"):
        options["scale"] = X[:, :2]
    fits = cl.fit_many(y, X, by=by, **options)
    assert_array_equal(fits.keys, np.unique(by))
    assert {"converged", "collinear"} <= set(fits.status)
    for i, key in enumerate(fits.keys):
        assert_as_alone(fits, i, y[by == key], X[by == key], of_rows(options, by == key))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([5, 6, 9]),
        np.array([100, -100, 3], np.int8),
        np.array([2**63 + 1, 2**63, 2**63 + 5], np.uint64),
        np.array([2.5, -1, 7]),
        np.array(["b", "c", "a"]),
        np.array(["2021", "2019", "2020"], "datetime64[s]"),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, pd.Series, pd.Categorical, list])
@pytest.mark.parametrize("rows", [np.arange(300) % 3, np.arange(300) // 100])
def test_keys_are_sorted_labels(labels, form, rows):
    fits = cl.fit_many(rows + 1, family="poisson", by=form(labels[rows]))
    assert_array_equal(fits.keys, np.sort(labels))
    assert_array_equal(np.exp(fits.params[:, 0]).round(9), np.argsort(labels) + 1)


def test_a_stack_of_matrices_and_bootstrap_weights():
    rng = np.random.default_rng(2)
    X = design(rng, 50, 2)
    z = rng.binomial(20, 0.3, (12, 50))
    stack = np.stack([np.maximum(z, 5), np.full(z.shape, 20), z <= 5], axis=-1)
    weights = rng.poisson(1, (12, 50))
    stacked = cl.fit_many(stack, X, family="binomial")
    resampled = cl.fit_many(stack[0], X, family="binomial", freq_weights=weights)
    for i in range(12):
        assert_as_alone(stacked, i, stack[i], X, {"family": "binomial"})
        assert_as_alone(
            resampled, i, stack[0], X, {"family": "binomial", "freq_weights": weights[i]}
        )


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "normal"])
def test_a_prior_makes_a_hidden_group_and_an_absent_level_estimable(family):
    rng = np.random.default_rng(5)
    by = np.arange(300) // 50
    X = np.column_stack([design(rng, 300, 2), (rng.random(300) < 0.3) & (by != 1)])
    X[:, 1] += 30
    y, options = simulate(rng, family, X - [0, 30, 0])
    y.lower[by == 2], y.upper[by == 2] = -np.inf, 4
    assert list(cl.fit_many(y, X, by=by, **options).status[1:3]) == ["collinear", "separation"]
    names = cl.fit(y, X, **options).names
    options["prior"] = dict.fromkeys(names, cl.priors.Normal(0, 3))
    fits = cl.fit_many(y, X, by=by, **options)
    assert fits.ok.all()
    for i in range(6):
        assert_as_alone(fits, i, y[by == i], X[by == i], of_rows(options, by == i))


def test_sparse_designs():
    rng = np.random.default_rng(3)
    X = np.column_stack([design(rng, 1200, 2), rng.random((1200, 18)) < 0.2])
    y, options = simulate(rng, "normal", X)
    by = np.arange(1200) % 4
    fits = cl.fit_many(y, sparse.csr_array(X), by=by, **options)
    for i in range(4):
        assert_as_alone(fits, i, y[by == i], X[by == i], options)


def test_threads_change_no_bit():
    rng = np.random.default_rng(4)
    X = design(rng, 6000, 2)
    y, options = simulate(rng, "negative_binomial", X)
    by = rng.integers(0, 300, 6000)
    one, four = (cl.fit_many(y, X, by=by, threads=count, **options) for count in (1, 4))
    for name in ("params", "cov", "loglik", "status"):
        assert_array_equal(getattr(one, name), getattr(four, name))


def test_table_and_failures():
    fits = cl.fit_many([3, 5, 0, 0], family="poisson", by=["b", "b", "a", "a"])
    table = fits.to_frame()
    assert table[["key", "term", "status"]].to_numpy().tolist() == [
        ["a", "Intercept", "separation"],
        ["b", "Intercept", "converged"],
    ]
    assert table["se"][1] == pytest.approx(8**-0.5)
    assert list(fits.failures()) == ["a"] and "Intercept" in fits.failures()["a"]
    assert "1 converged, 1 separation" in repr(fits)


def test_errors_name_the_users_row():
    y = np.ones((40, 50))
    y[31, 7] = 1.5
    with pytest.raises(ValueError, match="in row 7 of response 31 "):
        cl.fit_many(cl.Censored(y, y), family="poisson")
    by = np.arange(2000) % 37
    with pytest.raises(ValueError, match="in row 1557 "):
        cl.fit_many(y.ravel(), family="poisson", by=by)
    with pytest.raises(ValueError, match="nan in row 1557"):
        cl.fit_many(y.ravel(), np.where(y.ravel() > 1, np.nan, 1), family="normal", by=by)
    with pytest.raises(ValueError, match=r"Censored\(Y, Y\)"):
        cl.fit_many(y, family="normal")
    with pytest.raises(ValueError, match="either by=groups"):
        cl.fit_many(y[0], family="normal")


@pytest.mark.parametrize("progress", [None, True])
def test_the_bar_shows_only_when_wanted(capsys, progress):
    cl.fit_many(np.ones(2000), family="poisson", by=np.arange(2000) // 20, progress=progress)
    assert ("100/100" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_the_run(monkeypatch, threads):
    here, elsewhere, solve = [], [], _stages.solve

    def interrupted(*arguments):
        if threading.current_thread() is threading.main_thread():
            here.append(None)
            signal.raise_signal(signal.SIGINT)
        elsewhere.append(None)
        time.sleep(0.2)  # or this thread could run every chunk before the main one has a turn
        return solve(*arguments)

    monkeypatch.setattr(_stages, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cl.fit_many(np.ones(10**5), family="poisson", by=np.arange(10**5) // 20, threads=threads)
    assert len(here) == 1
    assert len(elsewhere) < 100  # of 200


@pytest.mark.parametrize("name", ["trials", "offset", "freq_weights", "sampling_weights"])
def test_a_gap_in_one_fit_drops_no_row_of_another(name):
    rng = np.random.default_rng(21)
    X = design(rng, 60, 2)
    Y, options = simulate(rng, "binomial", X, (4,))
    options[name] = options.get(name, rng.integers(1, 4, (4, 60)) / 4).astype(float)
    options[name][1, 5:9] = options[name][3] = np.nan
    fits = cl.fit_many(Y, X, missing="drop", **options)
    for at in range(3):
        assert_as_alone(fits, at, Y[at], X, of_rows(options, at) | {"missing": "drop"})
    assert fits.status[3] == "no_data"


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_with_no_label_can_be_dropped(lazy):
    rng = np.random.default_rng(22)
    X = design(rng, 300, 2)
    y, options = simulate(rng, "normal", X)
    by, cluster = rng.integers(0, 3, 300).astype(float), rng.integers(0, 9, 300).astype(float)
    by[:4] = cluster[4:9] = np.nan
    given = host("dask.array").from_array(X, (100, 2)) if lazy else X
    with pytest.raises(ValueError, match=r"by is missing in row 0.*drop"):
        cl.fit_many(y, given, by=by, **options)
    fits = cl.fit_many(y, given, by=by, cluster=cluster, missing="drop", **options)
    assert fits.keys.tolist() == [0, 1, 2]
    rows = (by == 1) & (cluster >= 0)
    assert_as_alone(fits, 1, y[rows], X[rows], options | {"cluster": cluster[rows]})


def test_a_list_of_responses_is_a_batch_and_an_empty_batch_is_refused():
    rng = np.random.default_rng(23)
    X = design(rng, 60, 2)
    Y, options = simulate(rng, "normal", X, (2,))
    assert_as_alone(cl.fit_many([Y[0], Y[1]], X, **options), 1, Y[1], X, options)
    with pytest.raises(ValueError, match="one length"):
        cl.fit_many([Y[0], Y[1][:9]], X, **options)
    with pytest.raises(ValueError, match="nothing to fit"):
        cl.fit_many(Y[:0], X, **options)


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]"])
def test_failures_are_found_by_keys_that_are_times(dtype):
    by = np.array([1, 2] * 3).astype("timedelta64[D]" if "delta" in dtype else "datetime64[D]")
    fits = cl.fit_many([0, 3, 0, 4, 0, 5], family="poisson", by=by.astype(dtype))
    assert "no maximum" in fits.failures()[fits.keys[0]]


@pytest.mark.parametrize("lazy", [False, True])
def test_each_group_has_the_design_of_its_own_levels(lazy):
    rng = np.random.default_rng(24)
    site = rng.permutation(np.arange(360) % 12)
    region = pd.Categorical.from_codes(site // 3, ["west", "north", "east", "south"])
    table = pd.DataFrame(
        {"site": [f"s{i}" for i in site], "region": region, "x": rng.normal(size=360)}
    )
    table["y"] = rng.poisson(np.exp(2 + 0.3 * table.x + site / 9))
    given = host("dask.dataframe").from_pandas(table, 3) if lazy else table
    prior = {"site[T.s1]": cl.priors.Normal(0, 0.01)}
    fits = cl.fit_many("y ~ x + site", given, family="poisson", by="region", prior=prior)
    assert list(fits.keys) == list(region.categories) and fits.ok.all()
    for i, key in enumerate(fits.keys):
        rows = table[table.region == key]
        alone = cl.fit("y ~ x + site", rows, family="poisson", prior=prior if i == 0 else None)
        pd.testing.assert_series_equal(fits[key].params, alone.params)
        pd.testing.assert_series_equal(fits[key].residuals(), alone.residuals())
        found = pd.Series(fits.se[i], fits.names).dropna()
        pd.testing.assert_series_equal(found, alone.se, check_like=True)


@pytest.mark.parametrize("lazy", [False, True])
def test_dropping_just_the_hidden_rows_is_refused(lazy):
    z = np.random.default_rng(25).poisson(9, 200)
    matrix, offset = (
        np.column_stack([np.maximum(z, 7), np.ones(200), z <= 7]),
        np.where(z <= 7, np.nan, 0),
    )
    y = host("dask.array").from_array(matrix, (70, 3)) if lazy else matrix
    with pytest.raises(cl.DataError, match="truncation"):
        cl.fit(y, family="poisson", offset=offset, missing="drop")


def wide_table():
    rng = np.random.default_rng(26)
    sheet = pd.DataFrame(
        {"cond": list("abc") * 6, "dose": rng.normal(size=18)}, [f"s{i}" for i in range(18)]
    )
    wide = pd.DataFrame(np.exp(rng.normal(size=(4, 18))), list("pqrs"), sheet.index)
    return cl.Censored.below(wide, 0.4), sheet


def test_a_wide_table_is_matched_to_its_sheet_by_label():
    Y, sheet = wide_table()
    sheet.loc["s4", "dose"] = np.nan
    shuffled = pd.concat([sheet[::-1], sheet[:1].set_axis(["spare"])])
    options = {"family": "lognormal", "missing": "drop"}
    fits = cl.fit_many(Y, "~ cond + dose", data=shuffled, **options)
    assert list(fits.keys) == list("pqrs")
    alone = cl.fit(
        "interval(lo, hi) ~ cond + dose", sheet.assign(lo=Y.lower[2], hi=Y.upper[2]), **options
    )
    pd.testing.assert_series_equal(fits["r"].params, alone.params)
    pd.testing.assert_series_equal(
        cl.fit(Y[2], "~ cond + dose", data=shuffled, **options).se, alone.se
    )


def test_a_wide_table_may_be_a_pair_of_dask_arrays():
    Y, sheet = wide_table()
    sheet.loc["s4", "dose"] = np.nan
    ends = tuple(host("dask.array").from_array(end, (2, 18)) for end in (Y.lower, Y.upper))
    options = {"data": sheet, "family": "lognormal", "missing": "drop"}
    lazy, local = (cl.fit_many(y, "~ cond + dose", **options) for y in (ends, Y))
    np.testing.assert_allclose(lazy.params, local.params, rtol=1e-9)
    assert local.ok.any()


def test_a_sheet_that_does_not_match_is_refused():
    Y, sheet = wide_table()
    for data, options, message in [
        (sheet.reset_index(drop=True), {}, "lacks the samples 's0'"),
        (sheet.drop("s7"), {}, "lacks the samples 's7'"),
        (pd.concat([sheet, sheet[:1]]), {}, "'s0' is in the data twice"),
        (sheet[::-1], {"offset": np.arange(18.0)}, "ambiguous which offset"),
        (sheet[::-1], {"offset": list(range(18))}, "ambiguous which offset"),
        (sheet[::-1], {"truncation": (None, np.full(18, 1e9))}, "ambiguous which truncation"),
        (sheet[::-1].reset_index(names="id").to_dict("list"), {}, "column id of data lists"),
        ({"cond": list("ab")}, {}, "18 samples, but data has 2"),
    ]:
        with pytest.raises(cl.DataError, match=message):
            cl.fit_many(Y, "~ cond", data=data, family="lognormal", **options)
