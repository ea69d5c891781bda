"""What the optimiser maximises."""

from __future__ import annotations

from copy import copy
from typing import Protocol

import numpy as np

from .. import _kernels
from .._arrays import Flags, Floats, Indices
from ..families import Family
from .coordinates import Coordinates
from .optimum import Blocks
from .problems import Problems
from .sums import Kind, Sums


class Objective(Protocol):
    """A smooth function of each problem of a batch, in coordinates of about unit effect."""

    family: Family
    blocks: Blocks
    counts: Indices  # of each problem's rows
    sharpness: Floats  # by problem: how many times faster than usual a row's slope turns with eta
    bend: int  # if not 0, steps are straight in (beta, 1) / sigma^bend; log sigma must be last
    short_step: float  # a climb has converged once its Newton step is shorter

    def __call__(self, which: Indices, theta: Floats) -> Sums:
        """The value, gradient and information of problem ``which[i]`` at ``theta[i]``."""


class LogPrior(Protocol):
    """Independent priors on the users' coefficients."""

    @property
    def proper(self) -> Flags:
        """Which coefficients have one. The others are flat."""

    def evaluate(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """At (k, P) coefficients: the log density, its gradient and its Hessian's diagonal."""


class Regression:
    """The log-likelihood of independent rows, plus any log prior."""

    # The last step is added without another pass, so this bounds the error of the Hessian, and its
    # square that of the estimates.
    short_step = 3e-7

    def __init__(
        self, problems: Problems, coordinates: Coordinates, prior: LogPrior | None = None
    ) -> None:
        self.problems, self.coordinates, self.prior = problems, coordinates, prior
        self.family, self.counts = problems.family, problems.counts
        self.blocks = Blocks(*problems.shape)
        self.sharpness = np.ones(len(problems.counts))
        # With one sigma, the problem is concave in (beta, 1) / sigma^bend: for a bend of 1 under
        # censoring (Olsen's parameters), and of 2 under truncation (the natural ones).
        self.bend = 0 if self.family.counts or problems.modelled_scale else 1 + problems.truncated
        # A coefficient with a proper prior cannot run off.
        self.pinned = np.zeros(self.blocks.size, bool) if prior is None else prior.proper
        self.may_be_poisson = (
            self.family.counts
            and self.blocks.n_scale > 0
            and (prior is None or not self.pinned[self.blocks.scale].any())
        )
        self.truncated_normal = problems.truncated and not self.family.counts

    def without_scale(self) -> Regression:
        """The negative binomial at alpha = 0, as a function of the mean's coordinates."""
        poisson = copy(self)
        poisson.blocks = Blocks(self.blocks.n_mean)
        return poisson

    def __call__(self, which: Indices, theta: Floats, kind: Kind = Kind.LIKELIHOOD) -> Sums:
        sums = self.sums(kind, which, theta)
        if self.prior is not None:
            value, gradient, diagonal = self.log_prior(which, theta)
            sums.value[:] += value
            if kind != Kind.VALUE:
                sums.gradient[:] += self.coordinates.pull_back(which, gradient)
                sums.information[:] -= self.coordinates.pull_back_diagonal(which, diagonal)
        return sums

    def sums(self, kind: Kind, which: Indices, theta: Floats) -> Sums:
        """Over the rows alone, but with room for a prior's part."""
        sums = self.problems.sums(kind, self.coordinates, which, theta)
        return sums if self.prior is None else sums.dense()

    def fused(self) -> _kernels.FusedPass | None:
        """For the optimiser to call without Python, where it can."""
        return self.problems.fused(self.coordinates) if self.prior is None else None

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
