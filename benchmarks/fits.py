"""Fits beside their peers, from arrays to estimates with standard errors, on one thread."""

import argparse
import shutil
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse, special
from threadpoolctl import threadpool_limits
from timing import best_times

import censlik as cl

FAMILIES = ("binomial", "poisson", "normal")
R_SCRIPT = Path(__file__).with_name("fits.R")


def design(rng, n, p):
    X = rng.standard_normal((n, p))
    X[:, 0] = 1
    return X


def simulate(rng, family, X, fits=None):
    """A (Z, N, censored) matrix, or a stack of them, 30 to 45% censored; and the true values."""
    effect = X[:, 1:] @ np.full(X.shape[1] - 1, 0.25 / np.sqrt(X.shape[1] - 1))
    shape = len(effect) if fits is None else (fits, len(effect))
    size = np.ones(shape)
    if family == "normal":
        y = rng.normal(2 * effect, 1, shape)
        return np.stack([np.minimum(y, 0.4), size, 2 * (y > 0.4)], axis=-1), y
    if family == "binomial":
        size, limit = rng.poisson(20, shape), 5
        y = rng.binomial(size, special.expit(effect - 0.8))
    else:
        spread = rng.gamma(4, 0.25, shape) if family == "negative_binomial" else size
        y, limit = rng.poisson(11 * np.exp(effect) * spread), 9
    return np.stack([np.maximum(y, limit), size, y <= limit], axis=-1).astype(float), y


def ours(function, y, X, family, threads=1, **options):
    return lambda: function(y, X, family=family, threads=threads, **options).se


def r_seconds(peer, matrix, X):
    """R's own time for the peer, or None without it."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.concatenate([X.T.ravel(), matrix[..., 0].ravel(), matrix[..., 2].ravel()]).tofile(path)
        command = ["Rscript", R_SCRIPT, peer, path, *map(str, X.shape)]
        done = subprocess.run(command, capture_output=True, text=True)
    return float(done.stdout) if done.returncode == 0 else None


def report(label, seconds, unit, peers):
    scale, name = unit
    ratios = ", ".join(f"{t / seconds:.1f}x {peer}" for peer, t in peers.items() if t)
    print(f"  {label:32}{seconds * scale:8.1f} {name}   {ratios}", flush=True)


def against_glms(rng, p, families, with_r=False):
    from glm_peers import poisson_solvers

    print(f"1e6 rows x {p} columns; the peers fit uncensored Poisson counts, with no errors")
    X = design(rng, 10**6, p)
    data = {family: simulate(rng, family, X)[0] for family in families}
    slopes, counts = np.ascontiguousarray(X[:, 1:]), simulate(rng, "poisson", X)[1].astype(float)
    solvers = poisson_solvers(slopes, counts)
    calls = {family: ours(cl.fit, matrix, X, family) for family, matrix in data.items()}
    with threadpool_limits(1):  # again, for the libraries that these imports loaded
        times = best_times(calls | solvers, 0.2, 2)
    fastest = min(solvers, key=times.get)
    for family, matrix in data.items():
        peers = {f"the fastest, {fastest}": times[fastest]}
        if with_r and family == "normal":
            peers["survreg"] = r_seconds("survreg", matrix, X)
        if with_r and family == "poisson":
            tenth = r_seconds("vgam", matrix[:100_000], X[:100_000])
            peers["VGAM (ten times its time for 1e5 rows)"] = tenth and 10 * tenth
        report(family, times[family], (1e3, "ms"), peers)


def large(rng, arguments):
    against_glms(rng, 10, arguments.families, arguments.r)


def narrow(rng, arguments):
    against_glms(rng, 2, dict.fromkeys([*arguments.families, "negative_binomial"]))


def batches(rng, family, fits, threads=1):
    X = design(rng, 100, 3)
    stack = simulate(rng, family, X, fits)[0]
    code, z = stack[..., 2], stack[..., 0]
    Y = cl.Censored(np.where(code == 1, -np.inf, z), np.where(code == 2, np.inf, z))
    trials = {"trials": stack[..., 1].copy()} if family == "binomial" else {}
    long_X = design(rng, 100 * fits, 3)
    matrix = simulate(rng, family, long_X)[0]
    by = np.arange(fits).repeat(100)
    call = partial(ours, cl.fit_many, family=family, threads=threads)
    return {
        "shared design": (call(Y, X, **trials), [Y.lower, Y.upper, X, *trials.values()]),
        "by group": (call(matrix, long_X, by=by), [matrix, long_X, by]),
        "by group, shuffled": (call(matrix, long_X, by=rng.permutation(by)), [matrix, long_X, by]),
    }


def statsmodels_call(rng):
    import statsmodels.api as sm

    X = design(rng, 100, 3)
    counts = simulate(rng, "poisson", X)[1]
    return lambda: sm.GLM(counts, X, family=sm.families.Poisson()).fit().bse


def many(rng, arguments):
    print("20,000 fits of 100 rows x 3 columns; statsmodels fits the uncensored Poisson")
    X = design(rng, 100, 3)
    survreg = arguments.r and r_seconds("survreg.fit", simulate(rng, "normal", X, 1000)[0], X)
    for family in arguments.families:
        calls = {name: call for name, (call, _) in batches(rng, family, 20_000).items()}
        times = best_times({**calls, "statsmodels": statsmodels_call(rng)}, 0.1, 2)
        for name in calls:
            peers = {"statsmodels": times["statsmodels"], "survreg.fit": survreg}
            report(f"{family}, {name}", times[name] / 20_000, (1e6, "us a fit"), peers)


def one(rng, arguments):
    print("One fit of 100 rows x 3 columns")
    X = design(rng, 100, 3)
    calls = {f: ours(cl.fit, simulate(rng, f, X)[0], X, f) for f in arguments.families}
    times = best_times({**calls, "statsmodels": statsmodels_call(rng)})
    for family in calls:
        report(family, times[family], (1e6, "us"), {"statsmodels": times["statsmodels"]})


def threads(rng, arguments):
    print("Two threads against one; the results are checked to be identical")
    X = design(rng, 10**6, 10)
    for family in arguments.families:
        matrix = simulate(rng, family, X)[0]
        pairs = {"1e6 x 10": [ours(cl.fit, matrix, X, family, count) for count in (1, 2)]}
        both = [batches(np.random.default_rng(1), family, 20_000, count) for count in (1, 2)]
        pairs |= {name: [batch[name][0] for batch in both] for name in both[0]}
        for name, (single, double) in pairs.items():
            assert np.array_equal(single(), double(), equal_nan=True)
            times = best_times({"one": single, "two": double}, 0.1, 6)
            report(f"{family}, {name}", times["two"], (1e3, "ms"), {"one thread": times["one"]})


def scaling(rng, arguments):
    print("Ten times the size: the time, and the peak of extra memory against the input's size")

    def compare(label, small, big, arrays):
        times = best_times({"small": small, "big": big}, 0.3, 2)
        tracemalloc.start()
        big()
        share = tracemalloc.get_traced_memory()[1] / sum(array.nbytes for array in arrays)
        tracemalloc.stop()
        growth = times["big"] / times["small"]
        print(f"  {label:42}{times['big']:6.2f} s {growth:5.1f}x  memory {share:.2f}", flush=True)

    for family in arguments.families:
        X = design(rng, 10**7, 10)
        matrix = simulate(rng, family, X)[0]
        calls = [ours(cl.fit, matrix[:n], X[:n], family) for n in (10**6, 10**7)]
        compare(f"{family}, 1e7 x 10", *calls, [matrix, X])
        small, big = (batches(rng, family, fits) for fits in (20_000, 200_000))
        for name in small:
            compare(f"{family}, 200,000 fits, {name}", small[name][0], *big[name])


def wide(rng, arguments):
    from glm_peers import poisson_solvers

    print("Wide and sparse Poisson designs; the peers fit the uncensored counts")
    n, levels = 10**6, 3000
    effects = sparse.csr_array((np.ones(n), (np.arange(n), rng.integers(0, levels, n))))
    counties = sparse.hstack([design(rng, n, 4), effects[:, 1:]], format="csr")
    designs = {f"{10**7 // p:,} x {p}": design(rng, 10**7 // p, p) for p in (30, 100, 300)}
    for label, X in (designs | {"1e6 x 4, and 3,000 effects": counties}).items():
        matrix, counts = simulate(rng, "poisson", X if label in designs else X[:, :4].toarray())
        slopes = np.ascontiguousarray(X[:, 1:]) if label in designs else sparse.csc_matrix(X[:, 1:])
        solvers = poisson_solvers(slopes, counts.astype(float))
        with threadpool_limits(1):
            times = best_times({"ours": ours(cl.fit, matrix, X, "poisson"), **solvers}, 0, 1)
        report(label, times.pop("ours"), (1e3, "ms"), times)


def crossed(rng, arguments):
    print("200,000 Poisson rows, with fixed factors of 3,000 levels")
    n, levels = 200_000, 3000
    X = design(rng, n, 2)
    matrix = simulate(rng, "poisson", X)[0]
    cells = ((np.arange(n), rng.integers(0, levels, n)) for _ in range(2))
    first, second = (sparse.csr_array((np.ones(n), places))[:, 1:] for places in cells)
    fit = cl.fit(matrix, sparse.hstack([X, first]), family="poisson", threads=1)
    calls = {
        "one factor, a profile": partial(fit.profile, "x1"),
        "two crossed factors": ours(cl.fit, matrix, sparse.hstack([X, first, second]), "poisson"),
    }
    for label, seconds in best_times(calls, 0, 1).items():
        report(label, seconds, (1e3, "ms"), {})


CASES = {
    case.__name__: case for case in (large, narrow, many, one, crossed, threads, scaling, wide)
}
QUICK = ["large", "narrow", "many", "one", "crossed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=QUICK, help=", ".join(CASES))
    parser.add_argument("--families", nargs="+", default=FAMILIES)
    parser.add_argument("--r", action="store_true", help="also time R's survival and VGAM")
    arguments = parser.parse_args()
    print(f"Instruction set: {cl.isa()}")
    for case in arguments.cases:
        with threadpool_limits(1):
            CASES[case](np.random.default_rng(0), arguments)


if __name__ == "__main__":
    main()
