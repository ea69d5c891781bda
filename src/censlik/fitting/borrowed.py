"""A result keeps its data: small arrays as copies, and large ones watched for changes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _kernels
from .._threads import over_slices
from .data import LocalData
from .inputs import Inputs

_COPIED_BYTES = 1 << 20
_DESIGNS = ("X", "scale")
_COLUMNS = ("offset", "freq_weights", "sampling_weights")


def _is_large(array: Any) -> bool:
    return array is not None and array.data.nbytes > _COPIED_BYTES


def owning_small_arrays(inputs: Inputs) -> Inputs:
    """What is cheap to copy is, so that the caller may reuse it."""

    def own(array: Any) -> Any:
        return array if array is None or _is_large(array) else array.copy()

    columns = {name: own(values) for name, values in inputs.columns.items()}
    return Inputs(inputs.family, inputs.y, own(inputs.X), own(inputs.scale), columns)


class Borrowed:
    """Notices if the caller writes to the large arrays of a fit, or reorders them."""

    def __init__(self, data: LocalData) -> None:
        self.data = data
        large = [name for name in (*_DESIGNS, *_COLUMNS) if _is_large(getattr(data.model, name))]
        self.checksums = {name: self._checksums(name) for name in large}

    def _checksums(self, name: str) -> list[int]:
        array = getattr(self.data.model, name)
        stored = (array.data, array.indices, array.indptr) if hasattr(array, "tocsr") else (array,)
        return [_checksum(values, self.data.threads) for values in stored]

    def check(self, designs: bool = True) -> None:
        for name, checksums in self.checksums.items():
            if (designs or name in _COLUMNS) and self._checksums(name) != checksums:
                raise ValueError(
                    f"{name} has been changed since the fit, which refers to large arrays without "
                    "copying them. The estimates and errors stand, but this needs the fitted rows. "
                    "Restore the values, or fit a copy that you leave alone."
                )


def _checksum(values: np.ndarray, threads: int | None) -> int:
    matrix = values.astype(np.float64, copy=False).reshape(len(values), -1)
    parts = over_slices(
        lambda rows: _kernels.checksum(matrix, rows.start, rows.stop), len(matrix), threads
    )
    return sum(parts) % 2**64
