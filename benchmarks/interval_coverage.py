"""How often 95% intervals hold the truth, by seeded simulation.

Wald intervals come from one `fit_many` a setting. The other columns use its first few responses.
A figure is starred if it is more than three simulation errors from 95%. Intervals for hidden
counts have whole ends, so those are starred only if they fall short.
"""

import argparse

import numpy as np
from simulated import FAMILIES, simulate

import censlik as cl

COLUMNS = ("intercept", "slope", "log scale", "profile slope", "profile scale", "mean", "imputed")


def rate(hits, conservative=False):
    """`hits` has an entry for each replicate: whether it covered, or the share of its cells."""
    if not len(hits):
        return ""
    gap = np.mean(hits) - 0.95
    error = np.sqrt((0.95 * 0.05 if np.asarray(hits).dtype == bool else np.var(hits)) / len(hits))
    missed = abs(gap) > 3 * error and not (conservative and gap > 0)
    return f"{100 * np.mean(hits):.1f}{'*' if missed else ' '}"


def setting(family, share, rows, fits, singles):
    y, X, options, values, truth = simulate(family, (fits, rows), 2, share)
    many = cl.fit_many(y, X, progress=False, **options)
    ends = many.conf_int()[many.ok]
    covered = (ends[..., 0] <= truth) & (truth <= ends[..., 1])
    eta = truth[0] + truth[1]
    means = {"normal": eta, "lognormal": np.exp(eta + 0.32), "binomial": 60 / (1 + np.exp(-eta))}
    mean = means.get(family, np.exp(eta))
    profiled, predicted, imputed = [], [], []
    for i in np.flatnonzero(many.ok)[:singles]:
        fit = cl.fit(y[i], X, **options)
        lower, upper = fit.conf_int(method="profile").T
        profiled.append((lower <= truth) & (truth <= upper))
        _, _, lower, upper = fit.predict([1, 1], interval=True).to_numpy()[0]
        predicted.append(lower <= mean <= upper)
        filled = fit.impute()
        inside = ((filled.lower <= values[i]) & (values[i] <= filled.upper))[filled.hidden]
        imputed += [inside.mean()] if len(inside) else []
    profiled = np.array(profiled)
    hits = [
        *covered.T[:2],
        covered[:, 2:].ravel(),
        profiled[:, 1],
        profiled[:, 2:].ravel(),
        predicted,
    ]
    cells = [*map(rate, hits), rate(imputed, many.family.counts)]
    hidden, failed = np.mean(y.lower < y.upper), np.count_nonzero(~many.ok)
    print(f"{family:<18}{rows:>6}{hidden:>8.0%}{failed:>8}" + "".join(f"{c:>15}" for c in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--fits", type=int, default=4000)
    parser.add_argument("--singles", type=int, default=400)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    arguments = parser.parse_args()
    print(
        f"{'family':<18}{'rows':>6}{'hidden':>8}{'failed':>8}"
        + "".join(f"{c:>15}" for c in COLUMNS)
    )
    for rows in arguments.rows:
        for family in arguments.families:
            for share in (0.2, 0.5, 0.8):
                setting(family, share, rows, arguments.fits, arguments.singles)


if __name__ == "__main__":
    main()
