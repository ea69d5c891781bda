"""Rows keep their labels, and rows that are labelled in different orders are refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl

RNG = np.random.default_rng(0)
X = pd.DataFrame({"one": 1.0, "x": RNG.normal(size=40)}, [f"s{i}" for i in range(40)])
Z = 2 * X.x + RNG.normal(size=40)
WIDE = pd.DataFrame(Z.to_numpy() + RNG.normal(size=(3, 40)), list("abc"), X.index)
RESPONSES = {
    "bounds": lambda: cl.Censored(Z, Z),
    "one bound": lambda: cl.Censored(Z.to_numpy() - 1, Z),
    "left": lambda: cl.Censored.left(Z.clip(lower=0), Z < 0),
    "right": lambda: cl.Censored.right(np.minimum(Z.to_numpy(), 1), Z > 1),
    "below": lambda: cl.Censored.below(Z, 0),
    "parsed": lambda: cl.Censored.parse(Z.astype(str), counts=False),
    "sliced": lambda: cl.Censored(Z[::-1], Z[::-1])[::-1],
    "of a batch": lambda: cl.Censored.below(WIDE, 0)[1],
    "pickled": lambda: pickle.loads(pickle.dumps(cl.Censored(Z, Z))),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_a_sorted_design_is_refused(name):
    y = RESPONSES[name]()
    assert cl.fit(y, X, family="normal").params["x"] == pytest.approx(2, abs=0.5)
    with pytest.raises(cl.DataError, match="same row labels in different orders"):
        cl.fit(y, X.sort_values("x"), family="normal")
    with pytest.raises(cl.DataError, match="same row labels in different orders"):
        cl.loglik("normal", y, X.x.sort_values(), 0.0)


def test_both_axes_of_a_batch_are_checked():
    Y, ones = cl.Censored.below(WIDE, 0), WIDE * 0 + 1
    assert list(cl.fit_many(Y, X, family="normal", freq_weights=ones).keys) == list("abc")
    for given in ({"X": X[::-1]}, {"offset": X.x[::-1]}, {"offset": ones.iloc[:, ::-1]}):
        with pytest.raises(cl.DataError, match="row labels in different orders"):
            cl.fit_many(Y, family="normal", **given)
    with pytest.raises(cl.DataError, match="response labels in different orders"):
        cl.fit_many(Y, X, family="normal", offset=ones[::-1])
    with pytest.raises(cl.DataError, match="row labels in different orders"):
        cl.Censored(WIDE, WIDE.iloc[:, ::-1] + 99)
    with pytest.raises(cl.DataError, match="row labels in different orders"):
        cl.fit_many([Y[0], Y[1, ::-1]], X.to_numpy(), family="normal")


def test_labels_follow_an_index():
    Y = cl.Censored.below(WIDE, 0)
    assert [list(axis) for axis in Y[[2, 0], :2].axes] == [["c", "a"], ["s0", "s1"]]
    assert list(Y[..., 3].axes[0]) == list("abc")
    assert Y[[0, 1], [2, 3]].axes == (None,)
    with pytest.raises(cl.DataError, match="different orders"):
        Y[0][(Z > 0)[::-1]]


def test_limits_are_matched_by_label():
    wide = pd.DataFrame([[np.nan, 5, 2], [1, np.nan, 9]], ["p", "q"], ["a", "b", "c"])
    by_feature = cl.Censored.below(wide, pd.Series({"q": 1, "p": 3}))
    assert_array_equal(by_feature.upper, [[3, 5, 3], [1, 1, 9]])
    assert_array_equal(by_feature.lower, [[-np.inf, 5, -np.inf], [-np.inf, -np.inf, 9]])
    by_sample = cl.Censored.below(wide, pd.Series({"c": 3, "b": 2, "a": 0.5}))
    assert_array_equal(by_sample.upper, [[0.5, 5, 3], [1, 2, 9]])
    by_cell = cl.Censored.below(wide, pd.DataFrame(by_sample.upper, wide.index, wide.columns)[::-1])
    assert_array_equal(by_cell.upper, by_sample.upper)
    assert_array_equal(cl.Censored.below(wide.a, pd.Series({"q": 0, "p": 4})).upper, [4, 1])


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        (pd.Series([1, 2]), "both"),
        (pd.Series({"z": 1}), "neither"),
        ([1, 2], "shape"),
        (np.nan, "nan"),
    ],
)
def test_unclear_limits_are_refused(limit, message):
    with pytest.raises(cl.DataError, match=message):
        cl.Censored.below(pd.DataFrame(np.ones((2, 2))), limit)


def test_markers_read_as_counts_are_no_measurements():
    cells = ["<5", "0", "7", "12", "9"]
    for y in (cl.Censored.parse(cells), cl.Censored.parse(cells)[:4]):
        with pytest.raises(cl.DataError, match="counts=False"):
            cl.fit(y, family="normal")
        with pytest.raises(cl.DataError, match="counts=False"):
            cl.Likelihood("normal", y)
    assert cl.fit(cl.Censored.parse(cells, counts=False), family="normal").status == "converged"
    assert cl.fit(cl.Censored.parse(cells[1:]), family="normal").params[0] == pytest.approx(7)


def test_a_censored_is_no_array():
    with pytest.raises(TypeError, match=r"\.lower"):
        np.asarray(cl.Censored([1, 2], [1, 3]))


def test_long_ids_with_a_null_stay_distinct():
    ids = [None, *(10**17 + i // 2 for i in range(1, 40))]
    labels = host("polars").Series(ids)
    fit = cl.fit(Z, X, family="normal", cluster=labels, missing="drop")
    assert_allclose(fit.se, cl.fit(Z[1:], X[1:], family="normal", cluster=ids[1:]).se)


def test_an_error_carries_the_users_rows():
    y, x = np.full(40, 3.0), X.x.where(np.arange(40) > 4)
    y[17] = 0.5
    with pytest.raises(cl.DataError, match=r"row 17 \(index s17\)") as raised:
        cl.fit(y, X.assign(x=x), family="poisson", missing="drop")
    moved = pickle.loads(pickle.dumps(raised.value))
    assert (moved.rows.tolist(), str(moved)) == ([17], str(raised.value))


def test_a_mistyped_keyword_is_named():
    with pytest.raises(TypeError, match=r"no option 'marker'\. Did you mean markers"):
        cl.fit("y ~ 1", {"y": ["1", "S"]}, family="poisson", marker={"S": (1, 4)})


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        (X, {"by": np.arange(40)}, "call fit_many"),
        (X, {"cov": np.eye(2)}, "cov must be"),
        (X, {"offset": "2020"}, "only if the model is a formula"),
        (X, {"totals": "drop"}, "totals needs a formula"),
        ("~ x", {"data": X, "groups": np.arange(40) % 4}, "add the term"),
        (X.set_axis(["x", "x"], axis=1), {}, "Two coefficients are named 'x'"),
        (X.set_axis(["log_sigma", "x"], axis=1), {}, "named 'log_sigma'"),
    ],
)
def test_an_argument_that_could_be_misread_is_refused(design, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cl.fit(Z, design, family="normal", **options)


def test_labels_may_have_either_byte_order():
    by = np.arange(40) % 2
    big, little = (cl.fit_many(Z, X, family="normal", by=by.astype(f"{end}i4")) for end in "><")
    assert_array_equal(big.params, little.params)
