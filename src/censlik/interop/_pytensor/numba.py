"""The operation in Numba, for PyTensor's Numba backend and the nutpie sampler."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import numpy as np
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from ..._kernels import ABI_VERSION
from .. import numba as kernels
from ..numba import derivatives
from .op import CensoredDerivatives

# PyTensor's cache of compiled graphs must not outlive the code that went into them.
_SOURCES = Path(__file__).read_bytes() + Path(kernels.__file__).read_bytes()

# Numba must know the length of a tuple when it compiles.
_PICKS = {
    (0,): lambda d: d[0],
    (0, 1): lambda d: (d[0], d[1]),
    (0, 1, 2): lambda d: (d[0], d[1], d[2]),
    (0, 1, 3): lambda d: (d[0], d[1], d[3]),
    (0, 1, 2, 3, 4, 5): lambda d: (d[0], d[1], d[2], d[3], d[4], d[5]),
}


@register_funcify_and_cache_key(CensoredDerivatives)
def _funcify(op: CensoredDerivatives, **kwargs: object) -> tuple[Callable[..., object], str]:
    family, sized, truncated, threads = op.header
    order, pick = op.order, numba_njit(_PICKS[op.wanted])

    @numba_njit
    def evaluate(
        columns: np.ndarray, eta: np.ndarray, log_scale: np.ndarray | None = None
    ) -> object:
        rows = family, sized, truncated, threads, np.ascontiguousarray(columns)
        return pick(derivatives(rows, eta, log_scale, order))

    key = sha256(_SOURCES + repr((ABI_VERSION, op.header, order, op.ranks)).encode())
    return evaluate, key.hexdigest()
