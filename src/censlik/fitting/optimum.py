"""What the solver returns: plain arrays with a row for each fit, and how each fit ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices
from ..data import ModelData
from ..errors import FitError
from ..wording import listing
from .coordinates import Coordinates
from .inference import Inference

_MOST_NAMES = 10


class Status(IntEnum):
    CONVERGED = 0
    POISSON_LIMIT = 1
    NO_DATA = 2
    COLLINEAR = 3
    SEPARATION = 4
    SCALE_TO_ZERO = 5
    SCALE_TO_INFINITY = 6
    NOT_IDENTIFIED = 7
    NOT_CONVERGED = 8
    ONE_CLUSTER = 9
    ZERO_VARIANCE = 10
    ONE_GROUP = 11
    ONE_ROW_A_GROUP = 12
    VARIANCE_TO_INFINITY = 13

    @property
    def label(self) -> str:
        return self.name.lower()


_SUCCESSES = np.isin(list(Status), [Status.CONVERGED, Status.POISSON_LIMIT, Status.ZERO_VARIANCE])


def succeeded(status: Indices) -> Flags:
    """Whether each fit has estimates, perhaps at a boundary."""
    return _SUCCESSES[status]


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


_MESSAGES = {
    Status.NO_DATA: (
        "There is nothing to fit: every row has no weight, or is censored over its whole range."
    ),
    Status.COLLINEAR: (
        "The design is collinear, so there is no unique estimate of {names}: each such column is "
        "zero, or a combination of earlier columns, on the rows that carry information. "
        "Remove it{or_prior}."
    ),
    Status.SEPARATION: (
        "The likelihood has no maximum: there is no finite estimate of {names}. The rows "
        "involved are wholly censored on one side, or at the end of their range, so the fit "
        "improves without limit (separation). Merge or remove those groups or "
        "terms{or_prior}.{hint}"
    ),
    Status.SCALE_TO_ZERO: (
        "The likelihood has no maximum: it keeps rising as {scale} runs to 0{where}, so there is "
        "no finite estimate of {names}. {zero_cause} Use a simpler model or more data{or_prior}."
    ),
    Status.SCALE_TO_INFINITY: (
        "The likelihood has no maximum: it keeps rising as {scale} runs to infinity{where}, so "
        "there is no finite estimate of {names}. The data are more spread out than this family "
        "can describe. Use another family, or add rows with exact values{or_prior}."
    ),
    Status.NOT_IDENTIFIED: (
        "The likelihood has no unique maximum: it is flat, to rounding, along {names}, which the "
        "data leave not identified (not separately identified, if several). This happens when "
        "every row is on one side or the other of a single threshold, or when ranges are far "
        "wider than the spread. Add rows with exact values or other limits, or use a simpler "
        "model{or_prior}."
    ),
    Status.NOT_CONVERGED: (
        "No maximum was found: the estimates of {names} did not settle. Check the data for "
        "extreme values, and that any offset is on the scale of the linear predictor (for counts, "
        "a logarithm). Or use a simpler model{or_prior}."
    ),
    Status.ONE_CLUSTER: (
        "A cluster-robust covariance needs at least two clusters, and two in each stratum. For a "
        "subpopulation of a survey, keep every row and give the others a sampling weight of 0."
    ),
    Status.ONE_GROUP: "A variance needs at least two groups or levels, but {names} has only one.",
    Status.ONE_ROW_A_GROUP: (
        "Each group has one row, so {names} cannot be told from the rows' own spread. Remove the "
        "random term."
    ),
    Status.VARIANCE_TO_INFINITY: (
        "The likelihood has no maximum: it keeps rising as {names} runs to infinity, because each "
        "group is wholly censored on one side, or at one end of its range."
    ),
}


def fit_error(status: Status, names: Sequence[str], data: ModelData) -> FitError:
    """The error for a failure that involves the parameters `names`."""
    family = data.family
    listed = listing(names, _MOST_NAMES)
    message = _MESSAGES[status].format(
        names=listed,
        scale=(family.scale_name or "").removeprefix("log_"),
        where=" in some rows" if data.scale is not None else "",
        or_prior="" if data.random else f", or give {listed} a proper prior",
        zero_cause="Those rows show no overdispersion."
        if family.counts
        else "The mean can pass through every value and range, leaving no spread to measure.",
        hint=" If hidden counts cannot be 0, say so in their range." if family.counts else "",
    )
    return FitError(message, status.label, names)
