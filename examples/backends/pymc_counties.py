"""NUTS on a binomial with county random effects, where counts of 5 or fewer are hidden."""

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import expit

import censlik as cl
from censlik.interop.pymc import observe

rng = np.random.default_rng(0)
county = np.repeat(np.arange(40), 8)
true_effects = rng.normal(0, 0.5, 40)
trials = rng.integers(40, 200, len(county))
cases = rng.binomial(trials, expit(-3 + true_effects[county]))
hidden = cases <= 5
likelihood = cl.Likelihood("binomial", np.column_stack([np.maximum(cases, 5), trials, hidden]))

with pm.Model():
    intercept = pm.Normal("intercept", 0, 5)
    spread = pm.HalfNormal("spread", 1)
    log_odds = pm.Normal("log_odds", intercept, spread, shape=40)
    observe("cases", likelihood, log_odds[county])
    data = pm.sample(500, tune=500, chains=2, cores=1, random_seed=0)
    pm.compute_log_likelihood(data)
    new = pm.sample_posterior_predictive(data, random_seed=0).posterior_predictive["cases"]

posterior, predicted = data.posterior, float((new <= 5).mean())
print(f"{hidden.mean():.0%} of cells are hidden, and the model predicts {predicted:.0%}")
for name, truth in (("intercept", -3), ("spread", 0.5)):
    draws = posterior[name].values
    print(f"{name}: {draws.mean():.2f} +/- {draws.std():.2f} (true value {truth})")
print(az.loo(data))
