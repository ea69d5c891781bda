"""Random effects, from a table to estimates with errors. The peers get the rows uncensored."""

import argparse
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import best_times

import censlik as cl

ONE, NESTED, CROSSED = "(1 | g)", "(1 | top/g)", "(1 | g) + (1 | h)"
FEATURES, LOOPED = 2000, 200


def counts(n, groups, other=0):
    """Poisson counts, of which those from 1 to 4 are hidden: about 40%."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x1": rng.normal(size=n), "x2": rng.normal(size=n)})
    table["g"], table["h"] = rng.integers(groups, size=n), rng.integers(1000, size=n)
    table["top"] = table.g // 10
    eta = 1.6 + 0.3 * table.x1 - 0.2 * table.x2 + rng.normal(0, 0.5, groups)[table.g]
    if other:
        eta += rng.normal(0, 0.3, max(groups, 1000))[table[other]]
    table["y"] = y = rng.poisson(np.exp(eta))
    hidden = (y >= 1) & (y <= 4)
    return table.assign(lower=np.where(hidden, 1, y), upper=np.where(hidden, 4, y))


def ours(table, terms, threads=1):
    formula = f"interval(lower, upper) ~ x1 + x2 + {terms}"
    return lambda: cl.fit(formula, table, family="poisson", threads=threads).se


def gpboost(table, factors):
    """GPBoost's least time, or None without it."""
    try:
        import gpboost
    except ImportError:
        return None
    times = []
    while sum(times) < 2:
        start = time.perf_counter()
        X = np.column_stack([np.ones(len(table)), table.x1, table.x2])
        groups = table[factors].to_numpy()
        model = gpboost.GPModel(group_data=groups, likelihood="poisson", num_parallel_threads=1)
        model.fit(y=table.y.to_numpy(float), X=X)
        model.get_coef(std_err=True)
        times.append(time.perf_counter() - start)
    return min(times)


def in_r(peer, table):
    """The peer's time, or None without it."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), peer, path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if done.returncode else float(done.stdout)


def report(work, calls, peers):
    times = best_times(calls, seconds=1)
    print(f"{work}: {1000 * times['ours']:.0f} ms")
    if "two" in times:
        print(f"  two threads: {times['ours'] / times['two']:.2f}x")
    for name, timed in peers.items():
        seconds = timed()
        print(
            f"  {name}: "
            + (f"{seconds:.2f} s, {seconds / times['ours']:.1f}x" if seconds else "absent")
        )


def one_factor(peers):
    table = counts(200_000, 20_000)
    calls = {"ours": ours(table, ONE), "two": ours(table, ONE, 2)}
    rivals = {"GPBoost": lambda: gpboost(table, ["g"]), "glmer": lambda: in_r("glmer", table)}
    report("Poisson, 200,000 rows in 20,000 groups", calls, rivals if peers else {})


def crossed(peers):
    table = counts(100_000, 3000, "h")
    rivals = {
        "GPBoost": lambda: gpboost(table, ["g", "h"]),
        "glmmTMB": lambda: in_r("glmmTMB", table),
    }
    work = "Poisson, 100,000 rows, 3,000 crossed with 1,000 levels"
    report(work, {"ours": ours(table, CROSSED)}, rivals if peers else {})


def many(peers):
    rng, row = np.random.default_rng(0), np.arange(240)
    samples = pd.DataFrame({"subject": row // 4, "treated": row // 4 % 2, "visit": row % 4})
    y = rng.normal(size=(FEATURES, 240)) + rng.normal(size=(FEATURES, 60))[:, samples.subject]
    y += (0.5 * samples.treated + 0.2 * samples.visit).to_numpy()

    def fit(threads):
        formula, response = "~ treated + visit + (1 | subject)", cl.Censored.below(y, 0)
        return cl.fit_many(response, formula, data=samples, family="normal", threads=threads).se

    def loop():
        long = pd.concat([samples.assign(feature=i, y=y[i]) for i in range(LOOPED)])
        return (each := in_r("lmer", long)) and each * FEATURES

    calls = {"ours": lambda: fit(1), "two": lambda: fit(2)}
    rivals = {f"a loop over lmer, timed on {LOOPED} fits": loop}
    report("2,000 Tobit fits of 60 subjects by 4 visits", calls, rivals if peers else {})


def growth(peers):
    for terms, other in ((ONE, 0), (NESTED, "top")):
        calls = {n: ours(counts(n, n // 10, other), terms) for n in (50_000, 500_000)}
        small, large = best_times(calls, rounds=2).values()
        tracemalloc.start()
        calls[500_000]()
        peak = tracemalloc.get_traced_memory()[1] / 500_000
        tracemalloc.stop()
        print(f"{terms}, 50,000 to 500,000 rows: {large / small:.1f}x the time; {peak:.0f} B a row")


def main():
    works = {work.__name__: work for work in (one_factor, crossed, many, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"any of {', '.join(works)}; by default all")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.works or works:
            works[name](not arguments.alone)


if __name__ == "__main__":
    main()
