"""Each way to fit, for every family and kind of censoring, beside uncensored GLMs; then the import.

Each cell is our time in milliseconds, and how many times as fast that is as the fastest Poisson
GLM of the same size: from arrays, from a formula, or in a loop over fit_many's fits of at most 500
rows. The last column compares `Censored` arrays with the fastest peer of the same family.
"""

import argparse
import re
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pandas as pd
from glm_peers import formula_peers, peers
from threadpoolctl import threadpool_limits
from timing import best_times
from workloads import HEADLINE, WIDE, Workload

import censlik as cl

GROUP_ROWS = 500
WAYS = ("matrix", "Censored", "formula", "shared design", "by group")


def fit_or_refuse(y, X, **options):
    """Ten rows may have no maximum; finding that out is then the work."""
    try:
        return cl.fit(y, X, **options).se
    except cl.FitError:
        if len(X) > 10:
            raise


def our_calls(work: Workload) -> dict:
    n, rows = len(work.eta), min(len(work.eta), GROUP_ROWS)
    x = (work.eta - work.eta.mean()) / work.eta.std()
    X, y = np.column_stack([np.ones(n), x]), cl.Censored(work.lower, work.upper)
    table = pd.DataFrame({"lo": work.lower, "hi": work.upper, "x": x})
    plain = {"family": work.family, **work.options}
    size = {} if work.size is None else work.size_option
    # The batch repeats the first rows, since other rows were drawn for other covariates.
    stack = cl.Censored(*(np.tile(end[:rows], (n // rows, 1)) for end in (y.lower, y.upper)))
    stack_size = {name: values[:rows] for name, values in size.items()}
    calls = {
        "Censored": partial(fit_or_refuse, y, X, **plain, **size),
        "formula": partial(fit_or_refuse, "interval(lo, hi) ~ x", table, **plain, **size),
        "shared design": partial(cl.fit_many, stack, X[:rows], **plain, **stack_size),
        "by group": partial(cl.fit_many, y, X, by=np.arange(n) // rows, **plain, **size),
    }
    if isinstance(matrix := work.raw()[0], np.ndarray):  # only one-sided censoring has one
        calls["matrix"] = partial(fit_or_refuse, matrix, X, **plain)
    return calls


@cache
def fastest(family: str, link: str | None, n: int) -> tuple[float, str]:
    """The least time of the peers, and whose it is. The family "formula" is a Poisson's."""
    calls = formula_peers(n) if family == "formula" else peers(family, link, n)
    with threadpool_limits(1):
        times = best_times(calls, *((0.1, 3) if n < 10**5 else (0, 1)))
    return min((seconds, name) for name, seconds in times.items())


def time_fits(pattern: str, n: int) -> None:
    rows = min(n, GROUP_ROWS)
    arrays, formula = fastest("poisson", None, n), fastest("formula", None, n)
    loop = fastest("poisson", None, rows)[0] * (n // rows)
    yardsticks = dict(zip(WAYS, (arrays[0], arrays[0], formula[0], loop, loop), strict=True))
    print(f"\n{n:,} rows. Poisson GLM: {arrays[1]} {1e3 * arrays[0]:.2f} ms; ", end="")
    print(f"from a formula, {formula[1]} {1e3 * formula[0]:.2f} ms")
    print(f"{'':35}", *(f"{way:>14}" for way in WAYS), "  same family")
    for name, make in (HEADLINE | WIDE).items():
        if not re.search(pattern, name) or "surely" in name:  # those have no maximum
            continue
        work = make(np.random.default_rng(1), n)
        times = best_times(our_calls(work), *((0.03, 3) if n < 10**5 else (0, 1)))
        cells = [
            f"{1e3 * times[way]:7.2f} {yardsticks[way] / times[way]:5.1f}x" if way in times else ""
            for way in WAYS
        ]
        seconds, peer = fastest(work.family.removeprefix("log"), work.link, n)
        same = f"{seconds / times['Censored']:5.1f}x {peer}"
        print(f"{name:35}", *(f"{cell:14}" for cell in cells), same, flush=True)


def time_import() -> None:
    imports = {
        name: partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        for name in ("numpy", "censlik")
    }
    times = best_times(imports, 1.5, 5)
    print(f"\nimport censlik: {times['censlik'] / times['numpy']:.2f}x import numpy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help='workloads, or "import"')
    parser.add_argument("--rows", type=int, nargs="+", default=[10, 1000, 1_000_000])
    arguments = parser.parse_args()
    if arguments.pattern != "import":
        for n in arguments.rows:
            time_fits(arguments.pattern, n)
    if arguments.pattern in ("", "import"):
        time_import()


if __name__ == "__main__":
    main()
