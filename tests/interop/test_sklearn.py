import numpy as np
import pandas as pd
import pytest
from hosts import host, require
from numpy.testing import assert_allclose
from scipy import sparse

import censlik as cl
from censlik.families import FAMILIES

require("sklearn")
adapter = host("censlik.interop.sklearn")
checks = host("sklearn.utils.estimator_checks")
selection = host("sklearn.model_selection")
CensoredRegressor = adapter.CensoredRegressor


def test_check_estimator():
    checks.check_estimator(CensoredRegressor())
    checks.check_dataframe_column_names_consistency("CensoredRegressor", CensoredRegressor())


def simulate(n=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) * [1, 1000]
    counts = np.minimum(rng.poisson(np.exp(1.5 + 0.4 * X[:, 0] + rng.normal(0, 0.4, n))), 30)
    return X, np.maximum(counts, 3), counts <= 3


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family.name}-{family.link}")
def test_estimates_are_those_of_fit(family):
    X, z, hidden = simulate()
    y = cl.Censored.left(z, hidden)
    size = {family.size_keyword: 30} if family.size_keyword else {}
    design = np.c_[np.ones(len(X)), X]
    expected = cl.fit(y, design, family=family.name, link=family.link, **size)
    target = adapter.make_target(y, 30) if size else y
    for alpha, tolerance in ((0, 1e-9), (1e-4, 1e-3)):
        model = CensoredRegressor(family.name, link=family.link, alpha=alpha).fit(X, target)
        found = np.r_[
            model.intercept_, model.coef_, [model.log_scale_] if family.scale_name else []
        ]
        assert (abs(found - expected.params) < tolerance * expected.se).all()
        assert model.score(X, target) == pytest.approx(expected.loglik / len(X))

    # The prediction is the mean of the fitted distribution.
    step = 1 if family.counts else 0.01
    grid = np.arange(
        -500 if family.name == "normal" else step, 31 if "trials" in size else 500, step
    )
    eta, one = design[0] @ found[:3], {key: 30 if family.counts else 1 for key in size}
    density = np.exp(cl.loglik(family.name, grid, eta, model.log_scale_, link=family.link, **one))
    assert model.predict(X)[0] * (30 if family.counts else 1) == pytest.approx(
        step * grid @ density
    )


def test_exact_normal_is_least_squares():
    X, z, _ = simulate()
    expected = host("sklearn.linear_model").LinearRegression().fit(X, z).predict(X)
    assert_allclose(CensoredRegressor().fit(X, z).predict(X), expected, atol=1e-5)


def test_every_form_of_response_survives_cross_validation():
    X, z, hidden = simulate()
    matrix, y = np.c_[z, np.ones(len(z)), hidden], cl.Censored.left(z, hidden)
    scaler = host("sklearn.preprocessing").StandardScaler()
    pipeline = host("sklearn.pipeline").make_pipeline(scaler, CensoredRegressor("poisson"))
    target = adapter.make_target(y, 1)
    forms = (y, matrix, pd.DataFrame(matrix), target, pd.DataFrame(target))
    scores = [selection.cross_val_score(pipeline, X, form, error_score="raise") for form in forms]
    assert np.isfinite(scores).all()
    assert_allclose(scores[1:], [scores[0]] * 4)
    assert selection.cross_val_predict(pipeline, X, y).shape == z.shape
    assert len(selection.train_test_split(X, y, test_size=100)[3]) == 100


@pytest.mark.parametrize("family", ["normal", "lognormal", "poisson", "negative_binomial"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_default_penalty_takes_full_dummies_and_a_wholly_hidden_group(family, form):
    _, z, hidden = simulate()
    group = np.arange(len(z)) % 20
    hidden, z = hidden | (group == 0), np.where(group == 0, 3, z)
    X, y = form(np.eye(20)[group]), cl.Censored.left(z, hidden)
    means = CensoredRegressor(family).fit(X, y).predict(X)
    assert means[0] < 1 < means[1:20].min()
    with pytest.raises(cl.FitError, match="x19"):
        CensoredRegressor(family, alpha=0).fit(X, y)


def test_penalty_shrinks_and_does_not_depend_on_units():
    X, z, hidden = simulate()
    light, heavy, rescaled = (
        CensoredRegressor(alpha=alpha).fit(X / unit, cl.Censored.left(z * unit, hidden)).coef_
        for alpha, unit in ((1e-4, 1), (500, 1), (500, 1e3))
    )
    assert 0 < heavy[0] < 0.7 * light[0]
    assert_allclose(rescaled, 1e6 * heavy)


def test_underdispersed_counts_reach_the_poisson_limit():
    X, counts = np.arange(40.0)[:, None], 5 + np.arange(40) % 2
    model = CensoredRegressor("negative_binomial").fit(X, counts)
    assert model.log_scale_ == -np.inf
    poisson = CensoredRegressor("poisson").fit(X, counts)
    assert model.score(X, counts) == pytest.approx(poisson.score(X, counts))


def test_yes_or_no_needs_its_trials_and_weights_may_be_zero():
    X, _, hidden = simulate()
    model = CensoredRegressor("binomial", n_jobs=-2, fit_intercept=np.True_)
    with pytest.raises(ValueError, match="make_target"):
        model.fit(X, hidden)
    with pytest.raises(ValueError, match="one size or one a row"):
        adapter.make_target(hidden, [1, 1])
    target = adapter.make_target(hidden, 1)
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, target, -np.ones(len(X)))
    assert model.fit(X, target).predict(X).mean() == pytest.approx(hidden.mean())
    counts = CensoredRegressor("poisson").fit(X, hidden)
    assert counts.score([[-1e4, 0], X[1]], [1, 1], [0, 1]) == counts.score(X[1:2], [1])


def test_labelled_rows_in_another_order_are_refused():
    X, z, hidden = simulate()
    X, y = pd.DataFrame(X), cl.Censored.left(pd.Series(z), hidden)
    model = CensoredRegressor("poisson").fit(X, y)
    assert np.isfinite(selection.cross_val_score(model, X, y, error_score="raise")).all()
    for call in (model.fit, model.score):
        with pytest.raises(ValueError, match="order"):
            call(X.sort_values(0), y)
    with pytest.raises(ValueError, match="order"):
        adapter.make_target(y, X[0].abs().sort_values())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_without_an_intercept_every_column_is_penalised(form):
    X, z, _ = simulate()
    X[:, 1] = 1
    coef = CensoredRegressor("poisson", alpha=300, fit_intercept=False).fit(form(X), z).coef_
    assert_allclose(X.T @ (z - np.exp(X @ coef)), 300 * np.array([X[:, 0].var(), 1]) * coef)
