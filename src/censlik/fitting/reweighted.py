"""Weights so far from 1 that their sums, or their squares, would underflow or overflow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._arrays import Floats
from ..data import ModelData
from .data import Data
from .rows import Rows

T = TypeVar("T")

_ORDINARY_EXPONENT = 200


def weight_gains(data: Data) -> Floats | None:
    """For each problem, the power of two that makes its weights ordinary; None if all are."""
    exponents = np.frexp(np.max(data.map(Rows.greatest_weights), axis=0))[1]
    extreme = np.abs(exponents) > _ORDINARY_EXPONENT
    return np.ldexp(1.0, np.minimum(-exponents * extreme, 1000)) if extreme.any() else None


class Reweighted(Data):
    """The same problems, each with its sampling weights multiplied by a gain."""

    def __init__(self, data: Data, gains: Floats) -> None:
        vars(self).update(vars(data))
        self.original, self.gains = data, gains

    @property
    def model(self) -> ModelData:
        return self.original.model

    def censoring(self) -> dict[str, float]:
        return self.original.censoring()

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        return self.original.map(_with_gains, self.gains, function, *args)


def _with_gains(rows: Rows, gains: Floats, function: Callable[..., T], *args: Any) -> T:
    weights = gains.repeat(rows.spans[:, 2] if len(gains) > 1 else rows.model.likelihood.n)
    if rows.model.sampling_weights is not None:
        weights *= rows.model.sampling_weights
    return function(Rows(replace(rows.model, sampling_weights=weights), rows.spans), *args)
