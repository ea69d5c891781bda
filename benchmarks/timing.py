"""Timing rivals in one run, in turns, so that a noisy machine treats them alike."""

import time
from collections.abc import Callable, Mapping

# Quicker calls are timed several at once, or reading the clock would count.
SHORTEST_READING = 2e-5


def best_times(
    rivals: Mapping[str, Callable[[], object]], seconds: float = 0.3, rounds: int = 3
) -> dict[str, float]:
    """Each rival's least time for a call, after one call to warm up.

    A rival gets about `seconds` in all, and at least one call in each round.
    """
    for call in rivals.values():
        call()
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, call in rivals.items():
            deadline = time.perf_counter() + seconds / rounds
            while True:
                calls = range(1 + int(SHORTEST_READING / best[name]))
                start = time.perf_counter()
                for _ in calls:
                    call()
                stop = time.perf_counter()
                best[name] = min(best[name], (stop - start) / len(calls))
                if stop > deadline:
                    break
    return best
