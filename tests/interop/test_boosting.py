import numpy as np
import pytest
from hosts import host
from interop_cases import BINOMIAL, every_case, make_case
from numpy.testing import assert_allclose

import censlik as cl
from censlik.interop.boosting import METRIC_NAME, LightGBMLoss, XGBoostLoss


class XGBoost:
    Loss = XGBoostLoss

    def __init__(self):
        self.module = host("xgboost")

    def built(self, data):
        return data

    def fit(self, loss, X, **options):
        data = loss.data(X, **options)
        return self.module.train({"max_depth": 2}, data, 100, obj=loss.objective).inplace_predict(X)

    def cross_validate(self, loss, X):
        settings = {"max_depth": 2, "disable_default_eval_metric": True}
        table = self.module.cv(
            settings, loss.data(X), 30, obj=loss.objective, custom_metric=loss.metric
        )
        return list(table[f"test-{METRIC_NAME}-mean"])


class LightGBM:
    Loss = LightGBMLoss

    def __init__(self):
        self.module = host("lightgbm")

    def built(self, data):
        data.params = {"verbose": -1}
        return data.construct()

    def settings(self, loss):
        return {"objective": loss.objective, "num_leaves": 4, "learning_rate": 0.3, "verbose": -1}

    def fit(self, loss, X, **options):
        return self.module.train(self.settings(loss), loss.data(X, **options), 100).predict(X)

    def cross_validate(self, loss, X):
        data = loss.data(X)
        table = self.module.cv(self.settings(loss), data, 30, stratified=False, feval=loss.metric)
        return table[f"valid {METRIC_NAME}-mean"]


@pytest.fixture(params=[XGBoost, LightGBM])
def booster(request):
    return request.param()


@every_case
def test_metric_and_gradient_follow_the_rows_and_their_weights(booster, case):
    eta, *log_scale = case.parameters
    loss, d = booster.Loss(case.likelihood, *log_scale), case.expected()
    unit = 1 if case.likelihood.family.counts else np.exp(2 * log_scale[0].mean())
    for rows in ([9, 2, 2, 7], [1, 2, 3, 4], [9, 2, 2, 7]):
        weights = np.array([1.0, 2, 3, 4])
        data = booster.built(loss.data(np.zeros((4, 1)), rows, weight=weights))
        assert_allclose(loss.metric(eta[rows], data)[1], -d.loglik[rows] @ weights / 10)
        gradient, curvature = loss.objective(eta[rows], data)
        assert_allclose(gradient, -unit * weights * d.d_eta[rows], rtol=1e-6, atol=1e-30)
        assert (curvature >= -unit * weights * d.d_eta_eta[rows] * (1 - 1e-6)).all()


GROUP = np.arange(600)[:, None] % 2.0


def two_groups(family, scale):
    """Rows that start far from their optimum, where the loss is flat or concave."""
    rng = np.random.default_rng(1)
    if family == "normal":
        values = rng.normal(scale * (3 + GROUP[:, 0]), scale)
        return cl.Censored.right(np.minimum(values, 4 * scale), values >= 4 * scale)
    values = 1 + rng.poisson(scale * (1 + GROUP[:, 0]))
    return cl.Censored.right(np.minimum(values, 2 * scale), values >= 2 * scale)


@pytest.mark.parametrize(
    "family, scale, log_scale, options",
    [
        ("normal", 1e4, np.log(1e4), {}),
        ("normal", 1e-2, np.log(1e-2), {"truncation": (-0.05, np.inf)}),
        ("poisson", 500, None, {}),
        ("poisson", 5, None, {"exposure": 1e5}),
        ("negative_binomial", 50, 0.0, {"truncation": (1, np.inf)}),
    ],
)
def test_trees_reach_each_groups_maximum(booster, family, scale, log_scale, options):
    likelihood = cl.Likelihood(family, two_groups(family, scale), **options)
    eta = booster.fit(booster.Loss(likelihood, log_scale), GROUP)
    d = likelihood.derivatives(eta, log_scale)
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        assert abs(d.d_eta[rows].sum()) < 0.1 * np.sqrt(-d.d_eta_eta[rows].sum())


def test_the_hosts_cross_validation_finds_its_rows(booster):
    likelihood = cl.Likelihood("poisson", two_groups("poisson", 5))
    loss = booster.Loss(likelihood)
    best = -likelihood.loglik(booster.fit(loss, GROUP)).mean()
    assert booster.cross_validate(loss, GROUP)[-1] == pytest.approx(best, rel=0.02)


def test_data_of_another_loss_or_with_plain_labels_are_refused(booster):
    loss, other = (booster.Loss(make_case(BINOMIAL, n).likelihood) for n in (13, 12))
    data = booster.built(other.data(np.zeros((12, 1))))
    with pytest.raises(ValueError, match=r"loss\.data"):
        loss.objective(np.zeros(12), data)
    data.set_label(np.arange(12.0))
    with pytest.raises(ValueError, match=r"loss\.data"):
        loss.metric(np.zeros(12), data)


def test_one_data_set_serves_losses_that_differ_only_in_their_parameters(booster):
    y, eta = cl.Censored([0, 2], [3, 2]), np.array([0.3, -0.2])
    likelihoods = [cl.Likelihood("binomial", y, trials=5, link=k) for k in ("logit", "probit")]
    data = booster.built(booster.Loss(likelihoods[0]).data(np.zeros((2, 1))))
    for likelihood in likelihoods:
        found = booster.Loss(likelihood).metric(eta, data)[1]
        assert found == pytest.approx(-likelihood.loglik(eta).mean())


def test_the_metric_takes_any_array_and_skips_rows_of_no_weight(booster):
    likelihood = cl.Likelihood("poisson", [3, 4])
    loss = booster.Loss(likelihood)
    data = booster.built(loss.data(np.zeros((2, 1)), weight=[0, 1]))
    assert loss.metric([800, 1], data)[1] == -likelihood.loglik(1)[1]


def test_misuse_is_named(booster):
    loss = booster.Loss(make_case(BINOMIAL, 12).likelihood)
    with pytest.raises(ValueError, match=r"X\[rows\], rows"):
        loss.data(np.zeros((6, 1)))
    with pytest.raises(ValueError, match="12 rows"):
        loss.metric(np.zeros(6), booster.built(loss.data(np.zeros((12, 1)))))
    with pytest.raises(TypeError, match="scikit-learn wrappers"):
        loss.objective(np.zeros(12), np.zeros(12))
    with pytest.raises(ValueError, match="log_scale is nan in row 1"):
        booster.Loss(cl.Likelihood("normal", [1, 2]), [0, np.nan])
