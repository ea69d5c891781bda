"""Keeping BLAS's own threads out of the way."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()


@cache
def _blas(with_scipy: bool) -> ThreadpoolController:
    """SciPy has a BLAS of its own, which can be found only once it is loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On products as small as ours, BLAS's threads cost up to ten times what they save.

    The setting is the process's, so only the first of overlapping calls changes and restores it.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas("scipy.linalg" in sys.modules).limit(limits=1):
            yield
    finally:
        _limiting.release()
