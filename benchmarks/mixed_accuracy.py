"""Small problems with random effects, against brute-force integration."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from mixed_sweep import APPROXIMATE, EXACT, discrepancy, problem

import censlik as cl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=["intercept", "slope", "nested"], default="intercept")
    parser.add_argument("--count", type=int, default=1000, help="the other kinds take far longer")
    arguments = parser.parse_args()
    tolerance = APPROXIMATE if arguments.kind == "nested" else EXACT
    statuses, found = Counter(), []
    for seed in range(arguments.count):
        case = problem(seed, arguments.kind)
        try:
            fit = case.fit()
        except cl.FitError as error:
            statuses[error.status] += 1
            print(f"seed {seed}: {error.status}")
            continue
        statuses[fit.status] += 1
        found.append(discrepancy(case, fit))
        if not (found[-1] < tolerance).all():
            print(f"seed {seed}: off by {found[-1]}")
    estimate, se, loglik = np.max(found, axis=0)
    print(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    print(f"At worst: {estimate:.2g} of an error in an estimate, {se:.2%} in an error, ", end="")
    print(f"{loglik:.2g} in the log-likelihood")
    return int(not (np.array(found) < tolerance).all())


if __name__ == "__main__":
    sys.exit(main())
