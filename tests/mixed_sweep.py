"""Seeded small problems with random effects, and their likelihood by brute-force integration."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, ndtr

import censlik as cl

FAMILIES = [
    ("normal", None),
    ("normal", None),
    ("lognormal", None),
    ("poisson", None),
    ("negative_binomial", None),
    ("binomial", "logit"),
    ("binomial", "probit"),
    ("binomial", "cloglog"),
]
CHANCES = {"logit": expit, "probit": ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}
TERMS = {
    "intercept": "(1 | g)",
    "slope": "(1 + x | g)",
    "nested": "(1 | top/g)",
    "crossed": "(1 | g) + (1 | item)",
    "walk": "(1 | g) + walk(item)",
}
# Of estimates in standard errors, of errors as a share, and of the log-likelihood.
EXACT, APPROXIMATE = np.array([0.002, 0.005, 0.001]), np.array([0.1, 0.03, 0.2])


@dataclass
class Problem:
    kind: str
    table: pd.DataFrame
    options: dict

    def fit(self):
        formula = f"interval(lower, upper) ~ x + {TERMS[self.kind]}"
        return cl.fit(formula, self.table, threads=1, **self.options)


def problem(seed, kind="intercept"):
    """Groups of 1 to 8 rows, an sd of up to 4 on the link's scale or 10 sigmas, 0 to 90% hidden."""
    rng = np.random.default_rng(seed)
    family, link = FAMILIES[seed % len(FAMILIES)]
    groups = rng.integers(8, 25)
    g = np.repeat(np.arange(groups), rng.integers(1 + (kind != "intercept"), 9, groups))
    n, continuous = len(g), family.endswith("normal")
    table = pd.DataFrame({"g": g, "top": g // 3, "item": rng.integers(6, size=n)})
    table["x"] = x = rng.normal(size=n)
    sd = rng.choice([0, 0.3, 1, 2, 10 if continuous else 4]) / (
        2 if family[0] in "pn" and not continuous else 1
    )
    eta = 0.5 * x + sd * rng.normal(size=groups)[g]
    other = rng.choice([0, 0.5, 1]) * rng.normal(size=max(groups, 6))
    if kind != "intercept":
        eta += (
            x * other[g]
            if kind == "slope"
            else other[table.top if kind == "nested" else table.item]
        )
    options = {"family": family, "link": link}
    if continuous:
        y = eta + rng.normal(size=n)
    elif family == "binomial":
        options["trials"] = np.full(n, rng.choice([1, 5, 30]))
        y = rng.binomial(options["trials"], CHANCES[link](eta))
    else:
        options["exposure"] = rng.choice([1, 5, 100]) * rng.uniform(0.5, 2, n)
        noise = rng.gamma(2, 0.5, n) if family == "negative_binomial" else 1
        y = rng.poisson(options["exposure"] * np.exp(eta) * noise)
    y, share, side = y.astype(float), rng.choice([0, 0.3, 0.6, 0.9]), rng.integers(3)
    least, most = (-np.inf if continuous else 0), np.inf
    ends = [(0, share), (1 - share, 1), (0.5 - share / 2, 0.5 + share / 2)][side]
    low, high = np.quantile(y, ends, method="nearest")
    hidden = (y >= low) & (y <= high) & (share > 0)
    hidden &= not hidden.all()
    lower = np.where(hidden, least if side == 0 else low, y)
    upper = np.where(hidden, most if side == 1 else high, y)
    kept = lower >= 1
    if seed % 7 == 0 and not continuous and (lower > 1).sum() > 20:
        table, lower, upper = table[kept], lower[kept], upper[kept]
        options = {name: v[kept] if np.ndim(v) else v for name, v in options.items()}
        options["truncation"] = (1, np.inf)
    back = np.exp if family == "lognormal" else np.asarray
    return Problem(kind, table.assign(lower=back(lower), upper=back(upper)), options)


def brute_force(case, spacing):
    """The log-likelihood of (params, components), by the trapezoid rule on one wide grid."""
    table, options = case.table, dict(case.options)
    likelihood = cl.Likelihood(
        options.pop("family"), cl.Censored(table.lower, table.upper), **options
    )
    x, starts = table.x.to_numpy(), np.flatnonzero(np.diff(table.g, prepend=-1))
    tops = np.flatnonzero(np.diff(table.top.to_numpy()[starts], prepend=-1))
    u = np.arange(-7, 7 + spacing / 2, spacing)
    log_weights = -(u**2) / 2 + np.log(spacing / np.sqrt(2 * np.pi))

    def groups(params, effects):
        values = likelihood.loglik(params[0] + params[1] * x + effects, *params[2:])
        return np.add.reduceat(values, starts, axis=1)

    def loglik(params, components):
        if case.kind == "intercept":
            return logsumexp(
                groups(params, components[0] * u[:, None]) + log_weights[:, None], 0
            ).sum()
        first, second = (values.ravel()[:, None] for values in np.meshgrid(u, u, indexing="ij"))
        if case.kind == "slope":
            sd, slope_sd, cor = components
            effects = sd * first + slope_sd * (cor * first + np.sqrt(1 - cor**2) * second) * x
            both = np.add.outer(log_weights, log_weights).reshape(-1, 1)
            return logsumexp(groups(params, effects) + both, 0).sum()
        inner = groups(params, components[0] * first + components[1] * second)
        inner = logsumexp(inner.reshape(len(u), len(u), -1) + log_weights[:, None], 1)
        return logsumexp(np.add.reduceat(inner, tops, axis=1) + log_weights[:, None], 0).sum()

    return loglik


def spacing(case, fit):
    """In prior sds: less than the sd of the best-known group, were its rows all exact."""
    table, family = case.table, case.options["family"]
    if family.endswith("normal"):
        information = np.exp(-2 * fit.params.iloc[2])
    else:
        information = 2 + np.where(np.isfinite(table.upper), table.upper, table.lower)
    sd = fit.variance_components().estimate.iloc[:2].to_numpy()
    reach = sd[0] + sd[-1] * (table.x.abs() if case.kind == "slope" else np.zeros(len(table)))
    reach = np.full(len(table), sd.max()) if case.kind == "nested" else reach
    return 0.7 / np.sqrt(4 + np.bincount(table.g, information * reach**2).max())


def discrepancy(case, fit):
    """How far the fit is from the brute-force maximum, in the units of EXACT."""
    components = fit.variance_components()
    loglik = brute_force(case, spacing(case, fit))
    size, point = len(fit.params), np.append(fit.params, components.estimate)
    se = np.append(fit.se, components.se)
    free = np.isfinite(se)
    room = np.append(
        np.full(size, np.inf),
        np.where(components.index.str.startswith("cor"), 1 - components.estimate.abs(), np.inf),
    )
    lengths = np.minimum(np.minimum(0.01 * se, 0.01), room / 10)[free]
    steps = np.eye(len(point))[free] * lengths[:, None]

    def at(step):
        return loglik(*np.split(point + step, [size]))

    here, up, down = at(0), np.array([at(s) for s in steps]), np.array([at(-s) for s in steps])
    hessian = np.diag(up + down - 2 * here)
    for i, j in zip(*np.tril_indices(len(steps), -1), strict=True):
        both = at(steps[i] + steps[j]) + at(-steps[i] - steps[j]) - 2 * here
        hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
    cov = np.linalg.inv(-hessian)
    errors = np.sqrt(np.abs(cov.diagonal()))
    distance = np.abs(cov @ (up - down) / 2 / errors).max()
    # At a variance of 0, a small one must be no better.
    nudge = np.append(np.zeros(size), 0.01 * (components.estimate == 0))
    missed = max(abs(here - fit.loglik), at(nudge) - here)
    return np.array([distance, np.abs(se[free] / (errors * lengths) - 1).max(), missed])
