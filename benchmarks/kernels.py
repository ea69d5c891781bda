"""The kernels beside their peers on each wide instruction set, in ns a row on one thread.

`kept` and `one shot` give the value and first derivatives, as the peers do. Numba is set against
`kept`, a Likelihood that refills its outputs, and the other peers against `one shot`, a call on raw
input. `memory` only reads the bounds and eta and writes as many outputs. `prepare` makes the
Likelihood, `loglik` and `order 2` are its other calls, and `2 threads` is the gain for `kept`.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial

import numpy as np
from array_peers import jax_call, scipy_call
from numba_peer import memory_call, numba_call
from timing import best_times
from workloads import HEADLINE, WIDE, Workload

import censlik as cl

PEERS = {"Numba": numba_call, "SciPy": scipy_call, "JAX": jax_call}
COLUMNS = ("kept", "one shot", "memory", "prepare", "loglik", "order 2", "2 threads")
GOAL = 2


def own_calls(work: Workload) -> dict[str, Callable]:
    eta, log_scale = work.eta, work.log_scale
    likelihood = work.likelihood()
    first, second = (likelihood.derivatives(eta, log_scale, order) for order in (1, 2))
    y, options = work.raw()
    return {
        "kept": lambda: likelihood.derivatives(eta, log_scale, 1, out=first),
        "one shot": lambda: cl.derivatives(work.family, y, eta, log_scale, 1, **options),
        "memory": memory_call(work),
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


def time_workload(
    name: str, work: Workload, isas: list[str], columns: tuple[str, ...], peers: list[str]
) -> list[tuple[float, str]]:
    """Prints a line for each instruction set. Returns each ratio to a peer, with its case."""
    n, own = len(work.eta), own_calls(work)
    rivals = {peer: call for peer in peers if (call := PEERS[peer](work))}
    for peer, call in rivals.items():
        check_agreement(peer, own["kept"](), call())
    time = partial(best_times, seconds=0.03 if n > 10_000 else 0.003, rounds=1)
    best: dict[str, dict[str, float]] = {isa: {} for isa in isas}
    for _ in range(2):
        theirs = time(rivals)
        for isa in isas:
            with cl.use_isa(isa):
                for key, seconds in (time({c: own[c] for c in columns}) | theirs).items():
                    best[isa][key] = min(best[isa].get(key, np.inf), 1e9 * seconds / n)

    cases = []
    for isa, ns in best.items():
        ratios = {p: ns[p] / ns["kept" if p == "Numba" else "one shot"] for p in rivals}
        cells = [
            f"{ns['kept'] / ns[c]:8.2f}x" if c == "2 threads" else f"{ns[c]:9.2f}" for c in columns
        ]
        cells += [f"{ns[p]:8.1f} {ratios[p]:5.1f}x" if p in ratios else " " * 15 for p in peers]
        print(f"{name:35} {isa:8} {work.hidden_share:6.0%}", *cells, flush=True)
        cases += [(ratio, f"{peer}: {name}, {n} rows, {isa}") for peer, ratio in ratios.items()]
    return cases


def main() -> None:
    isas = cl.available_isas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the workloads that match")
    parser.add_argument("--wide", action="store_true", help="the other kinds of censoring")
    parser.add_argument("--brief", action="store_true", help="only `kept` and `one shot`")
    parser.add_argument("--rows", type=int, nargs="+", default=[2**20])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["Numba", "SciPy"])
    parser.add_argument("--isas", nargs="+", choices=isas, default=isas[:-1] or isas)
    arguments = parser.parse_args()
    columns, peers = COLUMNS[:2] if arguments.brief else COLUMNS, arguments.peers

    cases = []
    for n in arguments.rows:
        titles = [f"{column:>9}" for column in columns] + [f"{peer:>15}" for peer in peers]
        print(f"\n{f'{n} rows':44} hidden", *titles)
        for name, make in (WIDE if arguments.wide else HEADLINE).items():
            if re.search(arguments.pattern, name):
                work = make(np.random.default_rng(0), n)
                cases += time_workload(name, work, arguments.isas, columns, peers)
    gaps = sorted(case for case in cases if case[0] < GOAL)
    print(f"\nUnder {GOAL}x, worst first:" if gaps else f"\nEvery case is at least {GOAL}x.")
    for ratio, case in gaps:
        print(f"{ratio:5.2f}x {case}")


if __name__ == "__main__":
    main()
