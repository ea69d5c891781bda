"""The kernels beside their peers, in ns a row, on one thread unless it says two.

`kept` and `one shot` give the value and first derivatives, as the peers do. Numba is set against
`kept`, and the other peers against `one shot`. `memory` only reads the bounds and eta and writes as
many outputs. `prepare` makes the Likelihood, and `loglik` and `order 2` are its other calls.
"""

import argparse
import re

import numpy as np
from array_peers import jax_call, scipy_call
from numba_peer import memory_call, numba_call
from timing import best_times
from workloads import HEADLINE, WIDE, Workload

import censlik as cl

PEERS = {"Numba": numba_call, "SciPy": scipy_call, "JAX": jax_call}
COLUMNS = ("kept", "memory", "one shot", "prepare", "loglik", "order 2")
GOAL = 2


def own_calls(work: Workload) -> dict:
    eta, log_scale = work.eta, work.log_scale
    likelihood = work.likelihood()
    first, second = (likelihood.derivatives(eta, log_scale, order) for order in (1, 2))
    y, options = work.raw()
    return {
        "kept": lambda: likelihood.derivatives(eta, log_scale, 1, out=first),
        "memory": memory_call(work),
        "one shot": lambda: cl.derivatives(work.family, y, eta, log_scale, 1, **options),
        "prepare": lambda: cl.Likelihood(work.family, y, **options),
        "loglik": lambda: likelihood.loglik(eta, log_scale, out=first.loglik),
        "order 2": lambda: likelihood.derivatives(eta, log_scale, out=second),
        "2 threads": lambda: likelihood.derivatives(eta, log_scale, 1, out=first, threads=2),
    }


def check_agreement(name: str, ours: cl.Derivatives, theirs) -> None:
    """A peer must compute the same thing, though it may lose a few rows in the tails."""
    for mine, other in zip((ours.loglik, ours.d_eta, ours.d_scale), theirs, strict=False):
        agreeing = np.isclose(mine, other, rtol=1e-4, atol=1e-4).mean()
        assert agreeing >= 0.9, f"{name} agrees on only {agreeing:.0%} of the rows"


def time_workload(name: str, work: Workload, peers: list[str]) -> dict[str, float]:
    """Prints one line, and returns how many times as fast as each peer censlik is."""
    calls = own_calls(work)
    for peer in peers:
        if call := PEERS[peer](work):
            check_agreement(peer, calls["kept"](), call())
            calls[peer] = call
    n = len(work.eta)
    times = best_times(calls, 0.12 if n > 10_000 else 0.02, 2)
    ns = {key: 1e9 * seconds / n for key, seconds in times.items()}
    ratios = {p: ns[p] / ns["kept" if p == "Numba" else "one shot"] for p in peers if p in ns}
    cells = [f"{ns[column]:8.1f}" for column in COLUMNS] + [f"{ns['kept'] / ns['2 threads']:8.2f}x"]
    cells += [f"{ns[p]:8.1f} {ratios[p]:5.1f}x" if p in ratios else " " * 15 for p in peers]
    print(f"{name:35} {work.hidden_share:6.0%}", *cells, flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the workloads that match")
    parser.add_argument("--wide", action="store_true", help="the other kinds of censoring")
    parser.add_argument("--rows", type=int, nargs="+", default=[2**20])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["Numba", "SciPy"])
    arguments = parser.parse_args()

    gaps = []
    for n in arguments.rows:
        titles = [f"{c:>8}" for c in (*COLUMNS, "2 threads")] + [
            f"{p:>15}" for p in arguments.peers
        ]
        print(f"\n{f'{n} rows, {cl.isa()}':35} hidden", *titles)
        for name, make in (WIDE if arguments.wide else HEADLINE).items():
            if re.search(arguments.pattern, name):
                ratios = time_workload(name, make(np.random.default_rng(0), n), arguments.peers)
                gaps += [(ratio, peer, name, n) for peer, ratio in ratios.items() if ratio < GOAL]
    print(f"\nUnder {GOAL}x, worst first:" if gaps else f"\nEvery case is at least {GOAL}x.")
    for ratio, peer, name, n in sorted(gaps):
        print(f"{ratio:5.2f}x {peer}: {name}, {n} rows")


if __name__ == "__main__":
    main()
