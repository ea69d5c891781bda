"""How often the 95% intervals of predictions and marginal effects hold the truth.

A cell has the coverage of the predictions at x = -1, 0 and 1, then that of the average slope in x,
over the fits that have a maximum. The band is from 93%, and up to 98.5% from 30 rows.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy import stats
from simulated import FAMILIES, TRIALS

import censlik as cl

KINDS = ("latent_mean", "p_censored", "recorded_mean", "mean_if_uncensored")
NEW = np.array([[1.0, -1], [1, 0], [1, 1]])
CLUSTER_ROWS = 8


def responses(family, X, units, count):
    """The true coefficients, and (count, rows) values that are correlated within each unit."""
    rng = np.random.default_rng(len(X))
    shared, own = rng.normal(size=(2, count, len(X)))
    scores = 0.5 * shared[:, units] + np.sqrt(0.75) * own
    truth = [-1.0 if family == "binomial" else 2.0, 0.4]
    eta = X @ truth
    if family.endswith("normal"):
        values = eta + 0.8 * scores
        return [*truth, np.log(0.8)], np.exp(values) if family == "lognormal" else values
    mean = np.exp(eta)[:, None]
    law = {
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(2, 2 / (2 + mean)),
        "binomial": stats.binom(TRIALS, mean / (1 + mean)),
    }[family]
    steps, shares = law.cdf(np.arange(300)), stats.norm.cdf(scores)
    values = np.transpose([*map(np.searchsorted, steps, shares.T)])
    return truth + [np.log(0.5)] * (family == "negative_binomial"), values


def tables(fit, limit):
    """(kinds, 4, 4): each kind's predictions and slope, as estimate, se, lower and upper."""
    options = {"limits": (limit, None), "level": 0.95}
    return np.array(
        [
            np.vstack([fit.predict(NEW, k, **options), fit.marginal_effects(None, k, **options)])
            for k in KINDS
        ]
    )


def coverage(family, share, units, count, clustered):
    x = stats.norm.ppf((units + 0.5) / (units.max() + 1))
    X = np.column_stack([np.ones(len(x)), x])
    truth, values = responses(family, X, units, count)
    limit = np.quantile(values, share, method="lower")
    fits = cl.fit_many(
        cl.Censored.left(np.maximum(values, limit), values <= limit),
        X,
        family=family,
        trials=TRIALS if family == "binomial" else None,
        cluster=units if clustered else None,
        progress=False,
    )
    fits = [fits[i] for i in np.flatnonzero(fits.ok)]
    typical = next(fit for fit in fits if fit.status == "converged")
    at_truth = replace(typical._record.optimum, params=np.array([truth]))
    wanted = tables(cl.Fit(replace(typical._record, optimum=at_truth)), limit)[..., 0]
    _, _, lower, upper = np.moveaxis([tables(fit, limit) for fit in fits], -1, 0)
    return ((lower <= wanted) & (wanted <= upper)).sum(axis=0) / (lower <= upper).sum(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[12, 30, 100])
    parser.add_argument("--clusters", type=int, nargs="*", default=[4, 50])
    parser.add_argument("--shares", type=float, nargs="+", default=[0.8])
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    given = parser.parse_args()
    designs = [(f"{n} rows", np.arange(n), False) for n in given.rows]
    designs += [(f"{n} clusters", np.arange(n).repeat(CLUSTER_ROWS), True) for n in given.clusters]
    print(" " * 36 + "".join(f"{kind:>23}" for kind in KINDS))
    for family in given.families:
        for share in given.shares:
            for name, units, clustered in designs:
                found = 100 * coverage(family, share, units, given.fits, clustered)
                cells = ("{:7.1f}{:5.1f}{:5.1f} {:5.1f}".format(*row) for row in found)
                print(f"{family}, {name}, {share:.0%}".ljust(36) + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
