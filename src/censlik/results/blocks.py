"""Work on many rows, a block at a time, on a fit's threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Floats
from .._blas import one_blas_thread
from .._threads import run_tasks, thread_count

if TYPE_CHECKING:
    from .fit import Fit

# Temporaries of this length stay in cache, and below the size at which malloc maps fresh pages.
BLOCK_ROWS = 16_000
_UNTHREADED_ROWS = 2000  # BLAS seldom starts its threads for fewer


def pick(values: Any, rows: Any) -> Any:
    """Some rows of an array or design. A number, or None, stands for all rows."""
    if not getattr(values, "ndim", 0):
        return values
    quick = isinstance(values, np.ndarray) and values.flags.c_contiguous
    return values.take(rows, axis=0) if quick and not isinstance(rows, slice) else values[rows]


def over_blocks(fit: Fit, n: int, task: Callable[[slice], Any], copies: int = 1) -> list[Any]:
    """`task` of each block of n rows, without NumPy's warnings. It works on `copies` of each."""
    step = max(1, BLOCK_ROWS // copies)

    def run(i: int) -> Any:
        return task(slice(i * step, min(n, (i + 1) * step)))

    count = -(-n // step)
    with np.errstate(all="ignore"):
        if n * copies < _UNTHREADED_ROWS:
            return [run(0)] if n else []
        threads = thread_count(getattr(fit._data, "threads", None)) if count > 3 else 1
        with one_blas_thread():
            return run_tasks(run, count, threads)


def by_row(fit: Fit, n: int, width: int, task: Callable[[slice], Any]) -> Floats:
    """A (width, n) array, filled by `over_blocks`."""
    out = np.empty((width, n))

    def fill(rows: slice) -> None:
        for column, values in zip(out, task(rows), strict=True):
            column[rows] = values

    over_blocks(fit, n, fill)
    return out
