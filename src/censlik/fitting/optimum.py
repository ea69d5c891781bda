"""What the solver returns: plain arrays, with a row for each fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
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

    def take(self, fits: Indices | slice) -> Optimum:
        own = {name: value[fits] for name, value in vars(self).items() if name != "blocks"}
        return replace(self, **own)

    @staticmethod
    def joined(parts: Sequence[Optimum]) -> Optimum:
        if len(parts) == 1:
            return parts[0]
        own = vars(parts[0]).copy()
        for name, value in own.items():
            if name != "blocks":
                join = np.concatenate if isinstance(value, np.ndarray) else value.joined
                own[name] = join([getattr(part, name) for part in parts])
        return replace(parts[0], **own)
