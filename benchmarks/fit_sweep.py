"""Thousands of random small fits: each must be a maximum, or be refused for a true reason."""

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from fit_sweep import draw, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--first", type=int, default=0, help="misspecified from 1000000; groups from 2000000"
    )
    parser.add_argument("--count", type=int, default=5000)
    arguments = parser.parse_args()
    statuses, faults = Counter(), 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        status, objection = verdict(seed)
        statuses[status] += 1
        if objection:
            faults += 1
            problem = draw(seed)
            shape = f"{problem.X.shape} + {problem.scale.shape[1]}"
            truncated = "truncated " * ("truncation" in problem.options)
            print(f"seed {seed}: {truncated}{problem.family} {shape}, {status}, but {objection}")
    print(", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    print(f"{faults} of {arguments.count} disputed")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
