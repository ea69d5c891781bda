"""Which posteriors exist."""

import numpy as np
import pytest

import censlik as cl
from censlik.priors import Normal, StudentT

INF = np.inf
SPREAD = [0, 1, 9, 2, 30, 0, 4, 14, 1, 7.0]
GROUPS = np.column_stack([np.ones(7), [0, 0, 0, 0, 0, 1, 1]])
HALF_NORMAL = [0.9, 1.4, 2.2, 1.7, 2.9, 0.4, 1.9, 2.4]

# The data, options under which the fit has a maximum but the posterior no finite mass, the
# coefficient to blame and the cause.
IMPROPER = {
    "flat alpha": (SPREAD, None, {"family": "negative_binomial"}, "log_alpha", "Poisson"),
    "poisson limit": ([3, 4, 3.0], None, {"family": "negative_binomial"}, "log_alpha", "Poisson"),
    "one exact row": (
        cl.Censored([1, -INF, 2], [1, 0, INF]), None, {"family": "normal"}, "log_sigma", "outnumber"
    ),
    "no bounded row": (
        cl.Censored([-INF, -INF, 0, 0, 2, -INF, -INF, 2], [0, 2, INF, INF, INF, 2, 2, INF]),
        None, {"family": "normal"}, "log_sigma", "outnumber",
    ),
    "overlapping ranges": (
        cl.Censored([10, 10, 10], [11, 11, 11]),
        None, {"family": "normal", "prior": {"Intercept": Normal(0, 0.5)}},
        "log_sigma", "runs to 0",
    ),
    "a group's own sigma": (
        cl.Censored([1, 2, 4, 3, 0, 1, -INF, 2], [1, 2, 4, 3, 0, 1, 0, INF]),
        np.vstack([GROUPS, [1, 1]]),
        {"family": "normal", "scale": np.vstack([GROUPS, [1, 1]])}, "log_sigma:x1", "3 rows",
    ),
    "a scale's slope in censored rows alone": (
        cl.Censored([1, 2, 4, 3, -INF, 5, 0, 1], [1, 2, 4, 3, 4, INF, INF, INF]),
        None, {"family": "normal", "scale": np.c_[np.ones(8), [0, 0, 0, 0, 1, 2, 3, 2.5]]},
        "log_sigma:x1", "too few rows",
    ),
    "truncated normal": (
        HALF_NORMAL, None, {"family": "normal", "truncation": (0, INF)}, "log_sigma", "exponential"
    ),
    "truncated on both sides": (
        HALF_NORMAL, None,
        {"family": "normal", "truncation": (0, 5), "prior": {"Intercept": Normal(0, 5)}},
        "log_sigma", "as sigma grows",
    ),
    "counts truncated above": (
        SPREAD, None,
        {"family": "negative_binomial", "truncation": (0, 60), "prior": {"log_alpha": Normal()}},
        "Intercept", "truncated above",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", IMPROPER)
def test_improper_posterior_is_refused_and_the_advice_works(case):
    y, X, options, blamed, cause = IMPROPER[case]
    fit = cl.fit(y, X, **options)
    with pytest.raises(cl.FitError, match=f"improper.*{cause}") as refusal:
        fit.posterior()
    assert blamed in refusal.value.coefficients
    prior = {**options.get("prior", {}), blamed: Normal(0, 1)}
    post = cl.fit(y, X, **{**options, "prior": prior}).posterior(seed=0, ess=2000)
    assert np.isfinite(post.summarize().upper).all()


def test_heavy_tailed_prior_cannot_hold_a_growing_likelihood():
    options = {"truncation": (0, INF), "prior": {"log_sigma": StudentT(3)}}
    with pytest.raises(cl.FitError, match="heavy-tailed prior on log_sigma"):
        cl.fit(HALF_NORMAL, family="normal", **options).posterior()


def test_rows_count_as_their_weights_say():
    y = cl.Censored([1, -INF, 2, 5], [1, 0, INF, 5])
    with pytest.raises(cl.FitError, match="improper"):
        cl.fit(y, family="normal", freq_weights=[1, 1, 1, 0]).posterior()
    weighted = cl.fit(y, family="normal", freq_weights=[2, 1, 1, 0]).posterior()
    repeated = cl.fit(cl.Censored([1, 1, -INF, 2], [1, 1, 0, INF]), family="normal").posterior()
    np.testing.assert_allclose(weighted.summarize()[2:], repeated.summarize()[2:], rtol=1e-5)


def test_bounded_ranges_alone_can_be_enough():
    post = cl.fit(cl.Censored([0, 1, 1, 2, 4], [1, 2, 3, 4, 5]), family="normal").posterior()
    assert 2 < post.mean[0] < 2.6


def test_marginal_likelihood_needs_every_prior():
    post = cl.fit(HALF_NORMAL, family="normal", prior={"Intercept": Normal()}).posterior()
    with pytest.raises(ValueError, match="log_sigma is flat"):
        _ = post.log_marginal_likelihood


def test_sampling_weights_have_no_posterior():
    with pytest.raises(ValueError, match="sampling_weights"):
        cl.fit(SPREAD, family="poisson", sampling_weights=np.arange(1, 11)).posterior()
