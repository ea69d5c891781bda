"""The time of the posterior, and of each call on it, in milliseconds.

A case is a family and a number of parameters. Calls that give a value for each row and draw have
100 draws of at most 1,000 rows, but "pointwise" has all rows, and 10 draws if those are many.
"""

import argparse
import math
import time
from importlib.resources import files

import numpy as np
from simulated import KINDS, simulate
from timing import best_times

import censlik as cl

CASES = (
    "binomial-1",
    "poisson-2",
    "normal-2",
    "lognormal-3",
    "binomial-5",
    "normal-5",
    "negative_binomial-5",
)


def simulated_binomial():
    with files("censlik").joinpath("data", "simulated_binomial.csv").open() as lines:
        y = np.loadtxt(lines, delimiter=",", skiprows=1, usecols=(1, 2, 3))

    def posterior():
        return cl.fit(y, family="binomial", prior=cl.priors.Beta(1, 1)).posterior(seed=0)

    times = best_times(
        {
            "the fit alone, without a prior": lambda: cl.fit(y, family="binomial"),
            "fit and posterior": posterior,
            "and p summarized": lambda: posterior().summarize(lambda b: 1 / (1 + np.exp(-b[0]))),
            "the same, by math.exp": lambda: posterior().summarize(
                lambda b: 1 / (1 + math.exp(-b[0]))
            ),
        }
    )
    print("simulated_binomial.csv")
    for name, seconds in times.items():
        print(f"  {name:<32}{1e3 * seconds:8.2f} ms{seconds / min(times.values()):7.1f}x")


def problem(case, n, kind):
    family, size = case.split("-")
    scale = {"normal": "sigma", "lognormal": "sigma", "negative_binomial": "alpha"}.get(family)
    p = int(size) - bool(scale)
    y, X, options, _, _ = simulate(family, (n,), max(p, 2), 0.35, kind=kind)
    if p > 1 or scale:
        prior = {"slopes": cl.priors.Normal(0, 2.5)} if p > 1 else {}
        options["prior"] = prior | ({f"log_{scale}": cl.priors.Normal(0, 2)} if scale else {})
    return y, np.ascontiguousarray(X[:, :p]), options


def seconds(call):
    start = time.perf_counter()
    call()
    once = time.perf_counter() - start
    return once if once > 0.3 else best_times({"": call}, 0.02, 1)[""]


def times(case, n, kind):
    from matplotlib.figure import Figure

    y, X, options = problem(case, n, kind)
    fit, made, ax = cl.fit(y, X, **options), [], Figure().subplots()
    calls = {
        "fit": lambda: cl.fit(y, X, **options),
        "posterior": lambda: made.append(fit.posterior(seed=0)),
        "summarize": lambda: made[0].summarize(),
        "function": lambda: made[0].summarize(lambda b: np.exp(b[0])),
        "draws": lambda: made[0].draws(),
        "predict": lambda: made[0].predict(X[:1000], count=100),
        "simulate": lambda: made[0].simulate(X[:1000], count=100),
        "pointwise": lambda: made[0].pointwise_loglik(100 if n <= 100_000 else 10),
        "plot": lambda: made[0].plot(0, ax),
        "impute(5)": lambda: fit.impute(5, seed=0),
    }
    return {name: seconds(call) for name, call in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", type=int, default=[1000, 1_000_000])
    parser.add_argument("--cases", nargs="*", default=CASES)
    parser.add_argument("--kinds", nargs="*", default=["left"], choices=KINDS)
    arguments = parser.parse_args()
    simulated_binomial()
    header = times("normal-3", 100, "left")  # so that no call is charged for an import
    for n, kind in ((n, kind) for n in arguments.rows for kind in arguments.kinds):
        print(f"\n{f'{n:,} rows, {kind}':<26}" + "".join(f"{name:>10}" for name in header))
        for case in arguments.cases:
            try:
                cells = "".join(f"{1e3 * t:10.1f}" for t in times(case, n, kind).values())
            except cl.FitError as error:  # as ten rows may have
                cells = f"  {error.status}"
            print(f"{case:<26}{cells}", flush=True)


if __name__ == "__main__":
    main()
