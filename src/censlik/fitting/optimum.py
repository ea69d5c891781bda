"""What the solver returns: plain arrays, with a row for each fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from .coordinates import Coordinates
from .inference import Inference
from .status import succeeded


class Blocks(NamedTuple):
    """How many parameters the mean, the scale and the random effects' variances have, in order."""

    n_mean: int
    n_scale: int = 0
    n_variance: int = 0

    @property
    def size(self) -> int:
        return sum(self)

    @property
    def mean(self) -> slice:
        return slice(0, self.n_mean)

    @property
    def scale(self) -> slice:
        return slice(self.n_mean, self.n_mean + self.n_scale)

    @property
    def variance(self) -> slice:
        return slice(self.n_mean + self.n_scale, self.size)


@dataclass
class Optimum:
    """The estimates of k fits of P parameters each. A fit that failed has NaNs."""

    blocks: Blocks
    coordinates: Coordinates
    params: Floats  # (k, P)
    theta: Floats  # params in the coordinates
    inference: Inference
    loglik: Floats
    status: Indices  # of Status
    iterations: Indices
    nobs: Floats
    at_boundary: Flags  # (k, P): an alpha or a variance of 0
    at_fault: Flags  # (k, P): the parameters that a failure involves

    def __len__(self) -> int:
        return len(self.status)

    @property
    def ok(self) -> Flags:
        return succeeded(self.status)

    @property
    def cov(self) -> Floats:
        """(k, P, P), of params; NaN for a parameter at its boundary."""
        return self.inference.cov

    def _arrays(self) -> dict[str, np.ndarray]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def take(self, fits: Indices | slice) -> Optimum:
        arrays = {name: values[fits] for name, values in self._arrays().items()}
        coordinates, inference = self.coordinates.take(fits), self.inference[fits]
        return replace(self, coordinates=coordinates, inference=inference, **arrays)  # type: ignore[arg-type]

    @staticmethod
    def joined(parts: Sequence[Optimum]) -> Optimum:
        if len(parts) == 1:
            return parts[0]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays()
        }
        coordinates = Coordinates.joined([part.coordinates for part in parts])
        inference = Inference.joined([part.inference for part in parts])
        return replace(parts[0], coordinates=coordinates, inference=inference, **arrays)
