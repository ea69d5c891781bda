"""Threads that live for one call: a lasting pool would hang a process after a fork."""

from __future__ import annotations

import threading
from collections.abc import Callable
from operator import index
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_SLICE_ROWS = 1 << 17


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and not (hasattr(threads, "__index__") and index(threads) >= 1):
        raise ValueError(f"threads must be a whole number of at least 1, or None, not {threads!r}.")
    return threads


def thread_count(threads: int | None) -> int:
    """`threads`, or the default that C's callers get too: see csrc/cpus.h."""
    if threads is not None:
        checked_threads(threads)
        return index(threads)
    from ._kernels import default_threads  # here, since the bindings use this module as they load

    return default_threads()


def run_tasks(task: Callable[[int], T], count: int, threads: int) -> list[T]:
    """``[task(0), ..., task(count - 1)]``, shared among this thread and `threads` - 1 others.

    All run under the caller's `np.errstate`. An exception, Ctrl-C included, is raised once the
    tasks under way have ended.
    """
    if threads <= 1 or count <= 1:
        return [task(i) for i in range(count)]
    results: dict[int, T] = {}
    waiting = list(range(count))[::-1]
    failures: list[BaseException] = []
    on_errors: dict = {**np.geterr(), "call": np.geterrcall()}  # each thread has its own

    def work(busy: threading.Lock) -> None:
        try:
            with busy, np.errstate(**on_errors):
                while not failures:
                    try:
                        i = waiting.pop()
                    except IndexError:
                        return
                    results[i] = task(i)
        except BaseException as error:
            failures.append(error)

    own, *others = (threading.Lock() for _ in range(min(threads, count)))
    workers = [threading.Thread(target=work, args=(busy,)) for busy in others]
    try:
        for worker in workers:
            worker.start()
        work(own)
    finally:
        # Tasks write to memory that the caller may free, so Ctrl-C must not cut this wait short.
        # It is on locks, since before Python 3.13 an interrupted join cannot be taken up again.
        while True:
            try:
                waiting.clear()
                for busy in others:
                    with busy:
                        pass
                break
            except BaseException as error:
                failures.append(error)
        for worker in workers:
            if worker.ident is not None:
                worker.join()
    if failures:
        raise failures[0]
    return [results[i] for i in range(count)]


def over_slices(task: Callable[[slice], T], n: int, threads: int | None) -> list[T]:
    """The task's results on consecutive slices of n rows, one for each thread that they merit."""
    if n < _SLICE_ROWS:
        return [task(slice(0, n))]
    count = min(thread_count(threads), 1 + n // _SLICE_ROWS)
    return run_tasks(lambda i: task(slice(i * n // count, (i + 1) * n // count)), count, count)
