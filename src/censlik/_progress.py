"""A progress bar that appears, and loads tqdm, only once a run has lasted a while."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING, NoReturn, Self

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECONDS = 1.0


class Progress:
    """`wanted` of None means on a terminal, after a second. Any thread may update it."""

    def __init__(self, total: int | None, unit: str, wanted: bool | None) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.wanted = on_terminal if wanted is None else wanted
        self.due = time.monotonic() + (_QUIET_SECONDS if wanted is None else 0)
        self.total, self.unit, self.done, self.lock = total, unit, 0, threading.Lock()
        self.bar: tqdm[NoReturn] | None = None

    def update(self, count: int = 1) -> None:
        with self.lock:
            self.done += count
            if self.bar is not None:
                self.bar.update(count)
            elif self.wanted and time.monotonic() >= self.due:
                from tqdm import tqdm

                self.bar = tqdm(total=self.total, initial=self.done, unit=f" {self.unit}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.bar is not None:
            self.bar.close()
