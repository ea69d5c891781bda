"""Work on many rows, a block at a time, on a fit's threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from .._arrays import Floats
from .._blas import one_blas_thread
from .._threads import run_tasks, thread_count

T = TypeVar("T")

# Temporaries of this length stay in cache, and below the size at which malloc maps fresh pages.
BLOCK_ROWS = 16_000
_UNTHREADED_ROWS = 2000  # BLAS seldom starts its threads for fewer


def over_blocks(
    n: int, task: Callable[[slice], T], threads: int | None, copies: int = 1
) -> list[T]:
    """`task` of each block of n rows, without NumPy's warnings. It works on `copies` of each."""
    step = max(1, BLOCK_ROWS // copies)

    def run(i: int) -> T:
        return task(slice(i * step, min(n, (i + 1) * step)))

    count = -(-n // step)
    with np.errstate(all="ignore"):
        if n * copies < _UNTHREADED_ROWS:
            return [run(0)] if n else []
        with one_blas_thread():
            return run_tasks(run, count, thread_count(threads) if count > 3 else 1)


def by_row(
    n: int,
    width: int,
    task: Callable[[slice], Sequence[Floats] | Floats],
    threads: int | None,
    copies: int = 1,
) -> Floats:
    """A (width, n) array, filled by `over_blocks`."""
    out = np.empty((width, n))

    def fill(rows: slice) -> None:
        out[:, rows] = task(rows)

    over_blocks(n, fill, threads, copies)
    return out
