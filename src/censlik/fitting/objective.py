"""The function that is maximised."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from .._arrays import Flags, Floats, Indices
from .coordinates import Coordinates
from .data import Data
from .sums import Kind, Sums


class LogPrior(Protocol):
    """Independent priors on the users' coefficients."""

    @property
    def proper(self) -> Flags:
        """Which coefficients have one. The others are flat."""

    def evaluate(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """At (k, P) coefficients: the log density, its gradient and its Hessian's diagonal."""


class Objective:
    """Log-likelihood plus log prior for a batch of problems, in their coordinates.

    For the negative binomial, points that stop after the mean's coordinates mean alpha = 0.
    """

    def __init__(self, data: Data, coordinates: Coordinates, prior: LogPrior | None) -> None:
        self.data, self.coordinates, self.prior = data, coordinates, prior
        self.family, self.counts, self.p = data.family, data.counts, coordinates.p
        # By problem: how many times faster than usual a row's likelihood can turn as eta moves.
        self.sharpness = np.ones(len(data.counts))
        # With one sigma, the problem is concave in (beta, 1) / sigma^bend: for a bend of 1 under
        # censoring (Olsen's parameters), and of 2 under truncation (the natural ones).
        self.bend = 0 if data.family.counts or data.modelled_scale else 1 + data.truncated
        # A coefficient with a proper prior cannot run off.
        self.pinned = np.zeros(coordinates.size, bool) if prior is None else prior.proper
        self.may_be_poisson = data.family.name == "negative_binomial" and (
            prior is None or not self.pinned[self.p :].any()
        )
        self.windowed = data.truncated and not data.family.counts

    def __call__(self, which: Indices, theta: Floats, kind: Kind = Kind.LIKELIHOOD) -> Sums:
        sums = self.data.sums(kind, self.coordinates, which, theta)
        if self.prior is not None:
            value, gradient, diagonal = self.log_prior(which, theta)
            sums.value[:] += value
            if kind != Kind.VALUE:
                sums.gradient[:] += self.coordinates.pull_back(which, gradient)
                sums.information[:] -= self.coordinates.pull_back_diagonal(which, diagonal)
        return sums

    def log_prior(self, which: Indices, theta: Floats) -> tuple[Floats, Floats, Floats]:
        assert self.prior is not None
        size = theta.shape[1]
        params = np.zeros((len(theta), self.coordinates.size))
        params[:, :size] = self.coordinates.to_user(which, theta)
        value, gradient, diagonal = self.prior.evaluate(params)
        return value, gradient[:, :size], diagonal[:, :size]

    def pinned_gram(self, which: Indices, size: int) -> Floats:
        """What to add to a cross-product so that a prior counts as a row that fixes its term."""
        scaled = self.pinned[:size] / self.coordinates.gain[which, :size] ** 2
        return self.coordinates.pull_back_diagonal(which, scaled)
