"""Simulated fits of every family, each with SciPy's distribution as a slow twin."""

import numpy as np
from scipy import special, stats

import censlik as cl

MODELS = ["normal", "lognormal", "poisson", "negative_binomial", "logit", "probit", "cloglog"]
INVERSE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda e: -np.expm1(-np.exp(e)),
}


def twin(model, eta, log_scale, size):
    if model in INVERSE:
        return stats.binom(size.astype(int), INVERSE[model](eta))
    if model == "poisson":
        return stats.poisson(size * np.exp(eta))
    scale = np.exp(log_scale)
    if model == "negative_binomial":
        return stats.nbinom(1 / scale, 1 / (1 + scale * size * np.exp(eta)))
    if model == "normal":
        return stats.norm(eta, scale / np.sqrt(size))
    return stats.lognorm(scale, scale=np.exp(eta))


class Case:
    """Censored at or below 2 and at or above 9, and optionally truncated below 1."""

    def __init__(self, model, n=300, truncated=False, scaled=False, **extra):
        rng = np.random.default_rng(3)
        X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n)])
        size = rng.integers(10, 16, n) * 1.0
        first, log_scale = {"normal": (5, 2.3), "lognormal": (1.4, -0.4)}.get(model, (-0.9, -1.0))
        y = twin(model, X @ [first, 0.4, 0.3], log_scale, size).rvs(random_state=rng)
        kept = y >= 1 if truncated else np.ones(n, bool)
        self.model, self.X, self.size, self.values = model, X[kept], size[kept], y[kept]
        y = y[kept]
        lower, upper = np.where(y <= 2, -np.inf, np.minimum(y, 9)), np.maximum(y, 2)
        self.y = cl.Censored(lower, np.where(y >= 9, np.inf, upper))
        self.options = (
            {"family": "binomial", "link": model} if model in INVERSE else {"family": model}
        )
        keyword = (
            "trials" if model in INVERSE else "replicates" if model == "normal" else "exposure"
        )
        self.sized = {} if model == "lognormal" else {keyword: self.size}
        self.least = 1 if truncated else -np.inf
        self.scale = self.X[:, :2] if scaled else None
        self.options.update(self.sized, truncation=(1, np.inf) if truncated else None, **extra)
        self.fit = cl.fit(self.y, self.X, scale=self.scale, **self.options)

    def law(self, row):
        b = self.fit.params
        log_scale = b[-1] if self.scale is None else self.scale[row] @ b[3:]
        return twin(self.model, self.X[row] @ b[:3], log_scale, self.size[row])

    def mass_and_mean(self, row, lower, upper):
        law, lower = self.law(row), max(lower, self.least)
        if self.fit.family.counts:
            k = np.arange(max(lower, 0), min(upper, 3000) + 1)
            return law.pmf(k).sum(), k @ law.pmf(k) / law.pmf(k).sum()
        lower = max(lower, law.support()[0])
        return law.cdf(upper) - law.cdf(lower), law.expect(lb=lower, ub=upper, conditional=True)


def delta_se(fit, value):
    """The error of ``value(fit)``, by moving the fit's coefficients."""
    params, gradient = fit._record.params, []
    for j, was in enumerate(params.copy()):
        ends = []
        for step in (1e-5, -1e-5, 0):
            params[j] = was + step
            ends.append(np.array(value(fit)))
        gradient.append((ends[0] - ends[1]) / 2e-5)
    gradient = np.array(gradient)
    return np.sqrt(np.einsum("i...,ij,j...->...", gradient, np.asarray(fit.cov), gradient))
