"""How often default 95% intervals hold the truth, by seeded simulation.

Each line is one `fit_many`, over the fits that have a maximum. A star marks a figure that is out
of its band by more than two errors of simulation: at least 93%, and at most 98.5% from 30 rows.
Intervals for hidden counts have whole ends, so they have no upper limit.
"""

import argparse

import numpy as np
from scipy import stats
from simulated import FAMILIES, TRIALS, simulate

import censlik as cl

SHARES = (0.2, 0.5, 0.8)
COLUMNS = ("intercept", "slope", "log scale", "mean", "imputed", "sd(group)")
GROUP_ROWS = 8


def rate(hits, most):
    if not np.size(hits):
        return ""
    found = np.mean(hits)
    slack = 2 * np.std(hits) / np.sqrt(len(hits))
    return f"{100 * found:.1f}{' ' if 0.93 - slack <= found <= most + slack else '*'}"


def covered(ends, truth):
    """For each interval that exists."""
    lower, upper = np.reshape(ends, (-1, 2)).T
    return ((lower <= truth) & (truth <= upper))[~np.isnan(lower)]


def report(label, fits, truth, rows, **others):
    ends = fits.conf_int()[fits.ok]
    hits = {name: covered(ends[:, j], truth[j]) for j, name in enumerate(COLUMNS[: len(truth)])}
    hits |= {name.replace("sd", "sd(group)"): found for name, found in others.items()}
    cells = [
        rate(
            hits.get(name, ()),
            1 if rows < 30 or (name == "imputed" and fits.family.counts) else 0.985,
        )
        for name in COLUMNS
    ]
    print(f"{label:<44}{1 - fits.ok.mean():>7.0%}" + "".join(f"{cell:>11}" for cell in cells))


def independent(family, rows, share, count, singles):
    y, X, options, values, truth = simulate(family, (count, rows), 2, share)
    fits = cl.fit_many(y, X, progress=False, **options)
    eta = truth[0] + truth[1]
    means = {
        "normal": eta,
        "lognormal": np.exp(eta + 0.32),
        "binomial": TRIALS / (1 + np.exp(-eta)),
    }
    predicted, imputed = [], []
    for i in np.flatnonzero(fits.ok)[:singles]:
        fit = fits[i]
        predicted.append(fit.predict([1, 1], interval=True).to_numpy()[0, 2:])
        filled = fit.impute()
        inside = ((filled.lower <= values[i]) & (values[i] <= filled.upper))[filled.hidden]
        imputed += [inside.mean()] if len(inside) else []
    mean = covered(predicted, means.get(family, np.exp(eta)))
    label = f"{family}, {rows} rows, {share:.0%} hidden"
    report(label, fits, truth, rows, mean=mean, imputed=imputed if rows >= 20 else [])


def grouped(family, groups, share, count, singles, random):
    """The slope is of a group-level covariate. Clusters keep each row's own distribution."""
    rng, label = np.random.default_rng(groups), np.arange(groups).repeat(GROUP_ROWS)
    X = np.column_stack([np.ones(len(label)), np.linspace(-1.5, 1.5, groups)[label]])
    truth = np.array([-1.0 if family == "binomial" else 2.0, 0.4])
    shared, own = rng.normal(size=(count, groups))[:, label], rng.normal(size=(count, len(label)))
    eta = X @ truth + 0.5 * shared if random else (X @ truth)[None]
    scores = own if random else 0.5 * shared + np.sqrt(0.75) * own
    laws = {
        "poisson": stats.poisson(np.exp(eta)),
        "negative_binomial": stats.nbinom(2, 2 / (2 + np.exp(eta))),
        "binomial": stats.binom(TRIALS, 1 / (1 + np.exp(-eta))),
    }
    if family not in laws:
        values = np.exp(eta + scores) if family == "lognormal" else eta + scores
    elif random:
        values = laws[family].rvs(random_state=rng)
    else:
        steps = laws[family].cdf(np.arange(200)[:, None, None])[:, 0]
        uniform = stats.norm.cdf(scores)
        values = np.transpose([*map(np.searchsorted, steps.T, uniform.T)])
    limit = np.quantile(values, share, method="lower")
    y = cl.Censored.left(np.maximum(values, limit), values <= limit)
    options = {"groups" if random else "cluster": label, "progress": False}
    fits = cl.fit_many(
        y, X, family=family, trials=TRIALS if family == "binomial" else None, **options
    )
    keys = np.flatnonzero(fits.ok)[: singles * random]
    sd = covered([fits[i].variance_components().to_numpy()[0, 2:] for i in keys], 0.5)
    name = f"{family}, {groups} {'groups' if random else 'clusters'}, {share:.0%} hidden"
    scale = {"normal": [0], "lognormal": [0], "negative_binomial": [np.log(0.5)]}.get(family, [])
    report(name, fits, [*truth, *scale], len(label), sd=sd)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[12, 30, 100])
    parser.add_argument("--clusters", type=int, nargs="*", default=[4, 10, 50])
    parser.add_argument("--groups", type=int, nargs="*", default=[8, 20])
    parser.add_argument("--fits", type=int, default=2000)
    parser.add_argument("--singles", type=int, default=150)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    given = parser.parse_args()
    print(f"{'':<44}{'failed':>7}" + "".join(f"{name:>11}" for name in COLUMNS))
    for family in given.families:
        for share in SHARES:
            for rows in given.rows:
                independent(family, rows, share, given.fits, given.singles)
            for clusters in given.clusters:
                grouped(family, clusters, share, given.fits // 2, 0, random=False)
            for groups in given.groups:
                grouped(family, groups, share, given.fits // 4, given.singles, random=True)


if __name__ == "__main__":
    main()
