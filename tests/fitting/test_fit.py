"""Options, forms of input and errors of one fit."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from fit_cases import FAMILIES, assert_same_fit, design, of_rows, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import censlik as cl
from censlik.fitting import problems, solver


def regression(family, n=301, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = design(rng, n, p)
    y, options = simulate(rng, family, X)
    return y, X, options


def by_hand(y, X, S, params, options):
    """The log-likelihood, scores and information, from the row-wise kernels."""
    p, options = X.shape[1], dict(options)
    log_scale = S @ params[p:] if len(params) > p else None
    d = cl.derivatives(options.pop("family"), y, X @ params[:p], log_scale, **options)
    scores, hessian = X * d.d_eta[:, None], (X.T * d.d_eta_eta) @ X
    if log_scale is not None:
        cross = (S.T * d.d_eta_scale) @ X
        scores = np.hstack([scores, S * d.d_scale[:, None]])
        hessian = np.block([[hessian, cross.T], [cross, (S.T * d.d_scale_scale) @ S]])
    return d.loglik.sum(), scores, -hessian


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("p", "q"), [(1, 1), (2, 2), (7, 3), (14, 4), (50, 1)])
def test_the_fused_pass_agrees_with_the_kernels(isa, family, p, q):
    y, X, options = regression(family, 1001, p)
    S = X[:, :q]
    scale = {} if family in ("binomial", "poisson") else {"scale": S}
    fit = cl.fit(y, X, **options, **scale)
    value, scores, information = by_hand(y, X, S, fit.params, options)
    assert_allclose(fit.loglik, value, rtol=1e-12)
    assert np.abs(scores.sum(axis=0) * fit.se).max() < 1e-8
    assert_allclose(fit.cov @ information, np.eye(len(fit.se)), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("p", "sharp"), [(2, True), (7, True), (7, False)])
def test_the_sums_of_subsets_agree_with_the_kernels(isa, form, p, sharp):
    y, X, options = regression("normal", 301, p)
    S, copies = np.column_stack([np.ones(301), X[:, 1] > 0]), np.arange(301) % 3
    fit = cl.fit(y, form(X), scale=form(S), freq_weights=copies, **options)
    rows, optimum = fit._record.data, fit._record.optimum
    coordinates, shares = optimum.coordinates, np.array([[0.0, 0, 1], [0.5, 0.25, -1]])
    sums = rows.subset_sums(coordinates, np.zeros(1, np.int64), optimum.theta, shares[None], sharp)

    weights = shares[:, :1] + shares[:, 1:] @ S.T
    weights = copies * (weights.clip(0) ** 8 + 1e-6 if sharp else weights)
    d = cl.derivatives(options.pop("family"), y, X @ fit.params[:p], S @ fit.params[p:], **options)
    Z = (X - coordinates.centre[0, :p]) * coordinates.gain[0, :p]
    assert_allclose(sums.gradient, (weights * d.d_eta) @ Z, atol=1e-9)
    assert_allclose(sums.information, -(Z.T * (weights * d.d_eta_eta)[:, None]) @ Z, atol=1e-9)
    assert_allclose(sums.extra, -weights @ d.d_scale_scale)
    assert_allclose(sums.value, -copies @ d.d_scale_scale)


def test_scores_of_interval_rows():
    fit = cl.fit(cl.Censored([0, 1, 1, 2, 4], [1, 2, 3, 4, 5]), family="normal", cov="robust")
    assert_allclose(fit.params, [2.289498581738955, np.log(1.358294233810822)], rtol=1e-11)
    assert_allclose(fit.se, [0.6392066175137106, 0.2241774306621908], rtol=3e-7)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov", ["observed", "robust", "cluster"])
def test_frequency_weights_are_repeated_rows(family, cov):
    y, X, options = regression(family)
    times = np.arange(len(X)) % 4
    options |= {"cluster": np.arange(len(X)) % 8} if cov == "cluster" else {"cov": cov}
    weighted = cl.fit(y, X, freq_weights=times, **options)
    copies = np.arange(len(X)).repeat(times)
    assert_same_fit(weighted, cl.fit(y[copies], X[copies], **of_rows(options, copies)))
    assert weighted.nobs == len(copies)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_sampling_weights_does_not_matter(unit):
    y, X, options = regression("normal")
    plain, scaled = (
        cl.fit(y, X, sampling_weights=w * (1 + X[:, 1] ** 2), **options) for w in (1, unit)
    )
    assert_allclose(scaled.params, plain.params, rtol=1e-10)
    assert_allclose(scaled.se, plain.se, rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_offset_shifts_its_coefficient(family):
    y, X, options = regression(family)
    plain, shifted = cl.fit(y, X, **options), cl.fit(y, X, offset=40 * X[:, 1] - 300, **options)
    assert_allclose(shifted.params[:3] + np.array([-300, 40, 0]), plain.params[:3], atol=1e-9)


def test_layouts_and_types_of_the_design():
    y, X, options = regression("normal")
    X = np.round(4 * X)
    expected = cl.fit(y, X, **options)
    frozen = X.copy()
    frozen.flags.writeable = False
    forms = [np.asfortranarray(X), X.repeat(2, 1)[:, ::2], X[::-1].copy()[::-1], frozen, X.tolist()]
    for form in (*forms, X.astype(np.float32), X.astype(int), sparse.coo_matrix(X)):
        assert_same_fit(cl.fit(y, form, **options), expected, tolerance=1e-11)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_design_is_not_copied_and_threads_change_no_bit(order):
    y, X, options = regression("negative_binomial", 140_000)
    X = np.asarray(X, order=order)
    options["cluster"] = np.arange(len(X)) % 50
    one, three = (cl.fit(y, X, threads=count, **options) for count in (1, 3))
    assert np.shares_memory(one._record.data.model.X, X)
    assert_array_equal(one.params, three.params)
    assert_array_equal(one.cov, three.cov)
    del options["cluster"]
    _, scores, information = by_hand(y, X, X[:, :1], one.params, options)
    totals = scores.reshape(-1, 50, 4).sum(axis=0) @ np.linalg.inv(information)
    assert_allclose(one.se, np.sqrt(50 / 49 * (totals**2).sum(axis=0)), rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "normal"])
@pytest.mark.parametrize("extra", ["plain", "robust", "cluster"])
def test_blas_and_sparse_passes_agree_with_the_fused_one(family, extra, monkeypatch):
    y, X, options = regression(family, 5000)
    level = np.arange(5000) % 60
    X = np.column_stack([X, 2015 + X[:, 1] ** 2, level[:, None] == np.arange(1, 60)])
    if extra != "plain":
        options |= {"offset": 0.1 * X[:, 2] ** 2, "sampling_weights": 1.0 + level % 3}
        options |= {} if family == "poisson" else {"scale": X[:, :2]}
    options |= {"cluster": np.arange(5000) % 101} if extra == "cluster" else {}
    fused = cl.fit(y, X, **options)
    assert_same_fit(cl.fit(y, sparse.csc_array(X), **options), fused)
    for name in "WIDE_COLUMNS", "BLAS_COLUMNS":
        monkeypatch.setattr(problems, name, 0)
        assert_same_fit(cl.fit(y, X, **options), fused)


def test_a_start_from_a_sample_on_the_blas_path(monkeypatch):
    y, X, options = regression("normal", 40_000)
    fused = cl.fit(y, X, **options)
    for name in "WIDE_COLUMNS", "BLAS_COLUMNS":
        monkeypatch.setattr(problems, name, 0)
        assert_same_fit(cl.fit(y, X, **options), fused)


@pytest.mark.parametrize("constant", [True, False])
def test_many_sparse_effects(constant):
    rng = np.random.default_rng(0)
    n, levels = 20_000, 400
    level, x = np.arange(n) % levels, rng.integers(0, 20, n)
    effects = sparse.csr_array((np.ones(n), (np.arange(n), level)))
    first = np.ones((n, 1)) if constant else effects[:, :1]
    X = sparse.hstack([1e9 + x[:, None], first, effects[:, 1:]])
    y = rng.normal(0.5 * x + level)
    fit = cl.fit(y, X, family="normal")
    x_within = x - np.bincount(level, x)[level] / (n / levels)
    assert_allclose(fit.params[0], x_within @ y / (x_within @ x_within), rtol=1e-9)
    assert_allclose(fit.se[0], np.exp(fit.params[-1]) / np.linalg.norm(x_within), rtol=1e-6)
    with pytest.raises(cl.FitError, match=r"collinear.* x401:"):
        cl.fit(y, sparse.hstack([X, effects[:, 3:4] + effects[:, 5:6]]), family="normal")


@pytest.mark.parametrize("family", ["poisson", "normal"])
@pytest.mark.parametrize("n", [6000, 20_000])
def test_crossed_sparse_factors_agree_with_the_dense_fit(family, n):
    rng = np.random.default_rng(0)
    levels = [np.eye(count)[rng.permutation(n) % count, 1:] for count in (40, 270)]
    X = np.column_stack([design(rng, n, 2), *levels, 2015 + rng.random(n)])
    y, options = simulate(rng, family, X[:, :2])
    dense, fit = cl.fit(y, X, **options), cl.fit(y, sparse.csr_array(X), **options)
    assert_same_fit(fit, dense)
    assert_allclose(fit.cov, dense.cov, atol=1e-6 * np.outer(fit.se, fit.se).min(), rtol=1e-5)
    if n < 10_000:
        found, expected = (each.profile("Intercept", points=3) for each in (fit, dense))
        assert_allclose(found.deviance, expected.deviance, atol=1e-5)


def test_a_covariance_too_large_for_memory_is_refused(monkeypatch):
    def full(*_):
        raise MemoryError

    monkeypatch.setattr(solver, "Search", full)
    with pytest.raises(ValueError, match=r"not enough memory for 11,000 coefficients.* 0\.97 GB"):
        cl.fit(np.ones(11_000), sparse.identity(11_000), family="poisson")


def test_names():
    y, X, options = regression("normal")
    assert cl.fit(y, **options).names == ["Intercept", "log_sigma"]
    fit = cl.fit(y, X, scale=X[:, :2], **options)
    assert fit.names == ["Intercept", "x1", "x2", "log_sigma", "log_sigma:x1"]
    assert type(fit.params) is np.ndarray
    table = pd.DataFrame(X, columns=["Intercept", "age", "dose"])
    fit = cl.fit(y, table, scale=table[["Intercept", "dose"]], **options)
    assert list(fit.params.index) == ["Intercept", "age", "dose", "log_sigma", "log_sigma:dose"]


def test_a_result_pickles_and_its_surface_profiles():
    y, X, options = regression("normal")
    fit = pickle.loads(pickle.dumps(cl.fit(y, X + np.array([0, 50, 0]), **options)))
    start = fit._record.surface.from_user(fit.params + np.outer([-1, 0.5], [-50, 1, 0, 0]))
    points, values, converged = fit._record.surface.maximise_holding(1, start)
    assert converged.all()
    for params, value in zip(fit._record.surface.to_user(points), values, strict=True):
        held = cl.fit(y, X[:, ::2], offset=params[1] * (X[:, 1] + 50), **options)
        assert_allclose([*np.delete(params, 1), value], [*held.params, held.loglik], rtol=1e-9)


@pytest.mark.parametrize(
    ("z", "code", "advice"),
    [
        ([1, 2, 5, 5], [0, 0, 1, 1], "right-censored, which is code 2"),
        ([7, 9, 5, 5], [0, 0, 2, 2], "left-censored, which is code 1"),
        ([3, 4, 1, 5], [0, 0, 2, 1], "swapped"),
    ],
)
def test_codes_written_for_other_software_are_refused(z, code, advice):
    matrix = np.column_stack([z, np.ones(4), code])
    with pytest.raises(ValueError, match=f"{advice}.*Censored.left.*Censored.right"):
        cl.fit(matrix, family="normal")
    swapped = matrix.copy()
    swapped[:, 2] = (3 - matrix[:, 2]) % 3
    assert cl.fit(swapped, family="normal").status == "converged"


def test_one_late_exact_value_outside_the_shared_range_clears_the_codes():
    matrix = np.tile([[1.0, 1, 0], [5, 1, 1]], (1000, 1))
    matrix[-2, 0] = 6
    assert cl.fit(matrix, family="poisson").status == "converged"


def spoiled(values, value):
    values = np.array(values, float)
    values[7] = value
    return values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(np.ones((301, 1)), np.nan)}, "Intercept of the design is nan in row 7"),
        ({"X": spoiled(np.ones((301, 1)), -np.inf)}, "is -inf in row 7"),
        ({"X": sparse.csr_array(spoiled(np.eye(301, 20), np.nan))}, "is nan in row 7"),
        ({"X": np.ones((300, 1))}, "a row for each of the response's 301"),
        ({"X": sparse.csr_array((301, 12_001))}, "past the limit of 12,000"),
        ({"markers": {"*": (1, 4)}}, "Censored.parse"),
        ({"offset": spoiled(np.ones(301), np.inf)}, "offset is inf in row 7"),
        ({"offset": np.ones((301, 1))}, r"offset has shape \(301, 1\)"),
        ({"freq_weights": spoiled(np.ones(301), -1)}, "freq_weights is -1 in row 7"),
        ({"freq_weights": 0}, "nothing to fit"),
        ({"cluster": spoiled(np.ones(301), np.nan)}, "cluster is missing in row 7"),
        ({"cluster": np.ones(301)}, "at least two clusters"),
        ({"sampling_weights": 2, "cov": "observed"}, "needs a robust covariance"),
        ({"cov": "HC3"}, "observed"),
        ({"scale": np.ones((301, 1))}, "no scale to model"),
        ({"weights": 2}, "ambiguous"),
        ({"by": np.ones(301)}, "call fit_many with by"),
        ({"y": []}, "no rows"),
        ({"y": np.ones((301, 2))}, "Censored"),
    ],
)
def test_bad_input_is_named(change, message):
    y, X, options = regression("poisson")
    with pytest.raises((ValueError, TypeError), match=message):
        cl.fit(**{"y": y, "X": X, **options, **change})


def test_dropping_rows_is_reported_and_keeps_row_numbers():
    y, X, options = regression("poisson")
    fit = cl.fit(y, spoiled(X, np.nan), missing="drop", **options)
    kept = np.arange(301) != 7
    assert_same_fit(fit, cl.fit(y[kept], X[kept], **of_rows(options, kept)))
    assert fit.notes == ["Rows dropped for missing values: 1."]
    options["exposure"][20] = -1
    with pytest.raises(ValueError, match="in row 20"):
        cl.fit(y, spoiled(X, np.nan), missing="drop", **options)


def test_pandas_objects_in_different_orders_are_refused():
    table = pd.DataFrame({"y": [1.0, 2, 4], "x": [3.0, 1, 2]})
    with pytest.raises(ValueError, match="different orders"):
        cl.fit(table["y"], table[["x"]].sort_values("x"), family="normal")
    with pytest.raises(ValueError, match="different orders"):
        cl.fit(table["y"], family="normal", truncation=(-table["x"].sort_values(), None))
    for make in (cl.Censored, cl.Censored.left):
        with pytest.raises(ValueError, match="different orders"):
            make(table["y"], table["x"].sort_values() > 1)


@pytest.mark.parametrize("kind", ["masked", "Float64"])
def test_other_marks_for_a_missing_number_count_as_nan(kind):
    rng = np.random.default_rng(0)
    X, y = design(rng, 30, 2), rng.normal(size=30)
    gaps = np.arange(60).reshape(30, 2) == 1
    marked = (
        np.ma.array(X, mask=gaps) if kind == "masked" else pd.DataFrame(X, dtype=kind).mask(gaps)
    )
    with pytest.raises(ValueError, match="nan in row 0"):
        cl.fit(y, marked, family="normal")
    fit = cl.fit(y, marked, family="normal", missing="drop")
    assert_allclose(fit.params, cl.fit(y[1:], X[1:], family="normal").params)


@pytest.mark.parametrize("option", ["cluster", "by"])
def test_a_masked_label_is_missing(option):
    y, labels = np.arange(12.0) ** 2, np.ma.array(np.arange(12) % 3, mask=np.arange(12) == 0)
    fit = cl.fit_many if option == "by" else cl.fit
    with pytest.raises(ValueError, match=f"{option} is missing in row 0"):
        fit(y, family="normal", **{option: labels})
    dropped = fit(y, family="normal", missing="drop", **{option: labels})
    assert_allclose(dropped.se, fit(y[1:], family="normal", **{option: labels.data[1:]}).se)


@pytest.mark.parametrize("unit", [1e-59, 1e59])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_unit_of_the_weights_does_not_matter(family, unit):
    rng = np.random.default_rng(0)
    X, weights = design(rng, 200, 2), rng.uniform(0.5, 2, 200)
    y, options = simulate(rng, family, X)
    for name, stretch in (("sampling_weights", 1), ("freq_weights", unit**-0.5)):
        plain, fit = (cl.fit(y, X, **options, **{name: weights * u}) for u in (1, unit))
        both = cl.fit_many(y, X, **options, **{name: np.outer([1, unit], weights)})
        assert_allclose([fit.params, *both.params], [plain.params] * 3, rtol=1e-9)
        assert_allclose([fit.se, both.se[1]], [plain.se * stretch] * 2, rtol=1e-6)
        assert_allclose([fit.loglik, both.loglik[1]], plain.loglik * unit, rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-300, 1e-61, 1e61, 1e300])
@pytest.mark.parametrize("name", ["sampling_weights", "freq_weights"])
def test_weights_of_an_extreme_unit_are_refused(name, unit):
    y, X, options = regression("normal")
    with pytest.raises(ValueError, match=r"weights average .* 1e-60 to 1e60"):
        cl.fit(y, X, **options, **{name: unit})


@pytest.mark.parametrize("levels", [30, 320])
@pytest.mark.parametrize("clustered", [False, True])
def test_robust_errors_where_counts_differ_by_many_orders(levels, clustered):
    rng = np.random.default_rng(0)
    level = np.arange(5 * levels) % levels
    y = rng.poisson(np.where(level < 3, 20, 1e8) * rng.gamma(5, 0.2, len(level)))
    X = sparse.csr_array(np.column_stack([np.ones(len(y)), np.eye(levels)[level, 1:]]))
    how = {"cluster": np.arange(len(y))} if clustered else {"cov": "robust"}
    fit = cl.fit(y, X, family="poisson", **how)
    totals = np.bincount(level, y)
    variances = np.bincount(level, (y - totals[level] / 5) ** 2) / totals**2
    variances[1:] += variances[0]
    assert_allclose(fit.se**2, variances * len(y) / (len(y) - clustered), rtol=1e-4)


def test_the_robust_error_of_a_level_with_one_row_is_zero():
    rng = np.random.default_rng(0)
    level = np.append(0, np.arange(39) % 3 + 1)
    X = np.column_stack([np.ones(40), np.eye(4)[level, 1:]])
    Y = rng.normal(20, 1, (50, 40))
    fits = cl.fit_many(cl.Censored(Y, Y), X, family="normal", cov="robust")
    assert_allclose(fits.se[:, 0], 0, atol=1e-7)
    assert_allclose(fits.se[:, 1], Y[:, level == 1].std(axis=1) / np.sqrt(13), rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_covariate_of_many_sparse_levels_is_collinear_with_them(seed):
    rng = np.random.default_rng(seed)
    level = np.arange(8000) % 400
    of_level = rng.normal(size=400)
    of_level[-1] = of_level[0] + 1e-3  # the last indicator has little part in the dependence
    effects = sparse.csr_array((np.ones(8000), (np.arange(8000), level)))
    X = sparse.hstack([np.column_stack([np.ones(8000), of_level[level]]), effects[:, 1:]])
    with pytest.raises(cl.FitError) as caught:
        cl.fit(rng.poisson(10, 8000), X, family="poisson")
    assert (caught.value.status, caught.value.coefficients) == ("collinear", ("x400",))


def test_threads_do_not_warn_of_a_trial_point_that_overflows():
    rng = np.random.default_rng(0)
    y, X = rng.poisson(5, 1 << 16), design(rng, 1 << 16, 2)
    data, meeting = cl.fit(y, X, family="poisson", threads=2)._record.data, threading.Barrier(2)

    def overflow(rows):
        meeting.wait(60)
        return np.exp(np.float64(1000))

    with np.errstate(all="ignore"):
        assert data.map(overflow) == [np.inf, np.inf]


def test_the_summary_counts_the_clusters_that_are_used():
    y, X, options = regression("poisson")
    cluster = np.arange(301) % 10
    kept = (cluster != 0) & (cluster != 4)
    expected = cl.fit(y[kept], X[kept], cluster=cluster[kept], **of_rows(options, kept))
    for leave_out in ({"freq_weights": kept}, {"offset": np.where(kept, 0, np.nan)}):
        fit = cl.fit(y, X, cluster=cluster, missing="drop", **leave_out, **options)
        assert_same_fit(fit, expected)
        assert "from 8 clusters" in fit.summary()


def test_errors_keep_their_digits_when_the_sample_overweights_a_rare_column():
    rng, n = np.random.default_rng(4), 60_000
    X = np.column_stack([np.ones(n), rng.normal(size=n), np.arange(n) < 100])
    for _ in range(8):
        exposure = np.exp(3 * rng.normal(size=n))
        y = rng.poisson(exposure * np.exp(0.3 * X[:, 1]))
        fit = cl.fit(y, X, family="poisson", exposure=exposure)
        information = (X.T * exposure * np.exp(X @ fit.params)) @ X
        assert_allclose(fit.se, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-6)


@pytest.mark.parametrize("family", ["normal", "negative_binomial"])
def test_a_factor_with_all_its_levels_serves_as_an_intercept(family):
    rng, n = np.random.default_rng(0), 90
    levels, x = np.eye(3)[np.arange(n) % 3], rng.uniform(5, 6, n)
    y = np.round(rng.normal(20 + x, 2))  # less spread than a Poisson
    y = cl.Censored.left(np.maximum(y, 25), y <= 25)
    coded, full = (
        cl.fit(y, np.column_stack([G, x]), family=family, scale=None if family == "normal" else G)
        for G in (np.column_stack([np.ones(n), levels[:, 1:]]), levels)
    )
    assert full.status == coded.status == ("converged" if family == "normal" else "poisson_limit")
    assert_allclose(full.conf_int()[3], coded.conf_int()[3], rtol=1e-6)
    assert_allclose(full.predict(), coded.predict(), rtol=1e-7)
    assert_allclose(full.residuals(), coded.residuals(), atol=1e-6)
    assert "nan" not in str(full.summary()).lower().split("log_alpha")[0]


def test_each_fit_of_a_batch_finds_its_own_full_factor():
    pairs, triples = np.eye(3)[np.arange(30) % 2], np.eye(3)[np.arange(30) % 3]
    pairs[:, 2], neither = np.arange(30) % 5 == 0, triples.copy()
    neither[0], neither[1, 0] = 0, 1  # the totals still add up
    X = np.vstack([pairs, triples, neither])
    fits = cl.fit_many(np.arange(90) % 7, X, family="poisson", by=np.arange(90) // 30)
    found = fits._records[0].optimum.coordinates.constant
    assert_array_equal(found, [[1, 1, 0], [1, 1, 1], [0, 0, 0]])
