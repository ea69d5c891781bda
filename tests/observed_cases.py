"""Rows of each family with SciPy's distribution beside them, for checking `observe`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import censlik as cl

LOWER = np.array([3, 0, 6, 2, 4, 1.0])
UPPER = np.array([3, 2, np.inf, 6, 4, 1.0])
OTHER = np.array([1, 3, 2, 5, 7, 8])
SIZE = np.arange(9.0, 15)
X = np.linspace(-0.4, 0.4, 6)
LOG_SCALE = -0.5
SCALE = np.exp(LOG_SCALE)


class Case:
    """Y follows ``law(eta)``, where eta is `base` plus a shift."""

    def __init__(self, family, base, law, **options):
        self.counts = family not in ("normal", "lognormal")
        self.lower = np.where(LOWER == 0, -np.inf if family == "normal" else 0, LOWER)
        self.likelihood = cl.Likelihood(family, cl.Censored(self.lower, UPPER), **options)
        self.recorded = [3, 2, 6, np.sqrt(12) if family == "lognormal" else 4, 4, 1]
        self.base, self.law = base + X, law
        self.scales = [LOG_SCALE] if self.likelihood.family.scale_name else []
        self.window = options.get("truncation", (-np.inf, np.inf))

    def between(self, law, lower, upper):
        start, stop = np.maximum(lower, self.window[0]), np.minimum(upper, self.window[1])
        return law.cdf(stop) - law.cdf(start - self.counts)

    def loglik(self, shift, values=None):
        law = self.law(self.base + np.asarray(shift)[..., None])
        lower, upper = (self.lower, UPPER) if values is None else (values, values)
        exact = law.pmf(lower) if self.counts else law.pdf(lower)
        found = np.where(lower == upper, exact, self.between(law, lower, upper))
        return np.log(found / self.between(law, *self.window))

    def check_draws(self, shifts, draws):
        """Randomised probability transforms are uniform in every row."""
        assert draws.dtype.kind == ("i" if self.counts else "f")
        law = self.law(self.base + np.asarray(shifts)[..., None])
        top, bottom = (self.between(law, -np.inf, draws - gap) for gap in (0, self.counts))
        u = np.random.default_rng(0).uniform(bottom, top) / self.between(law, *self.window)
        assert stats.kstest(u, "uniform", axis=0).pvalue.min() > 1e-4
        assert abs(np.corrcoef(u.T) - np.eye(6)).max() < 0.2

    def check_loo(self, loo):
        """Against exact leave-one-out, by quadrature, under a standard normal prior."""
        grid = np.linspace(-1.5, 1.5, 601)
        each = self.loglik(grid)
        joint = stats.norm.logpdf(grid) + each.sum(axis=1)
        exact = special.logsumexp(joint) - special.logsumexp(joint[:, None] - each, axis=0)
        assert_allclose(loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i, exact, atol=0.1)


def _negative_binomial(eta):
    return stats.nbinom(1 / SCALE, 1 / (1 + SCALE * SIZE * np.exp(eta)))


def _poisson(eta):
    return stats.poisson(SIZE * np.exp(eta))


def _lognormal(eta):
    return stats.lognorm(SCALE, scale=np.exp(eta))


CASES = {
    "probit": Case(
        "binomial", -0.5, lambda e: stats.binom(SIZE, special.ndtr(e)), link="probit", trials=SIZE
    ),
    "poisson": Case("poisson", -1.2, _poisson, exposure=SIZE),
    "truncated": Case("poisson", -1.2, _poisson, exposure=SIZE, truncation=(1, 9)),
    "negative_binomial": Case("negative_binomial", -1.2, _negative_binomial, exposure=SIZE),
    "normal": Case("normal", 3, lambda e: stats.norm(e, SCALE / 0.25), replicates=1 / 16),
    "lognormal": Case("lognormal", 1, _lognormal, truncation=(0.5, 12)),
}
every_law = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
