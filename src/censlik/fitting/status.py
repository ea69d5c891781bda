"""How a fit can end, and what to tell the user when it fails."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from .._arrays import Flags, Indices
from ..errors import FitError
from ..families import Family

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


def succeeded(status: Indices) -> Flags:
    """Whether each fit has estimates, perhaps at a boundary."""
    return (status <= Status.POISSON_LIMIT.value) | (status == Status.ZERO_VARIANCE.value)


_MESSAGES = {
    Status.NO_DATA: (
        "There is nothing to fit: every row has no weight, or is censored over its whole range."
    ),
    Status.COLLINEAR: (
        "The design is collinear, so there is no unique estimate of {names}: each such column is "
        "zero, or a combination of earlier columns, on the rows that carry information. "
        "Remove it, or give it a prior."
    ),
    Status.SEPARATION: (
        "The likelihood has no maximum: there is no finite estimate of {names}. The rows "
        "involved are wholly censored on one side, or at the end of their range, so the fit "
        "improves without limit (separation). Merge or remove those groups or terms, or give "
        "the coefficients a proper prior.{hint}"
    ),
    Status.SCALE_TO_ZERO: (
        "The likelihood has no maximum: it keeps rising as {scale} runs to 0{where}, so there is "
        "no finite estimate of {names}. {zero_cause} Use a simpler model or more data, or give "
        "{names} a proper prior."
    ),
    Status.SCALE_TO_INFINITY: (
        "The likelihood has no maximum: it keeps rising as {scale} runs to infinity{where}, so "
        "there is no finite estimate of {names}. The data are more spread out than this family "
        "can describe. Use another family, add rows with exact values, or give {names} a proper "
        "prior."
    ),
    Status.NOT_IDENTIFIED: (
        "The likelihood has no unique maximum: it is flat, to rounding, along {names}, which the "
        "data leave not identified (not separately identified, if several). This happens when "
        "every row is on one side or the other of a single threshold, or when ranges are far "
        "wider than the spread. Add rows with exact values or other limits, use a simpler "
        "model, or give a proper prior."
    ),
    Status.NOT_CONVERGED: (
        "No maximum was found: the estimates of {names} did not settle. Check the data for "
        "extreme values, and that any offset is on the scale of the linear predictor (for counts, "
        "a logarithm). Or use a simpler model, or give a proper prior."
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


def fit_error(status: Status, names: Sequence[str], family: Family, modelled: bool) -> FitError:
    """The error for a failure that involves `names`. `modelled`: the scale has its own design."""
    listed = ", ".join(names[:_MOST_NAMES])
    if len(names) > _MOST_NAMES:
        listed += f" and {len(names) - _MOST_NAMES} more"
    message = _MESSAGES[status].format(
        names=listed,
        scale=(family.scale_name or "").removeprefix("log_"),
        where=" in some rows" if modelled else "",
        zero_cause="Those rows show no overdispersion."
        if family.counts
        else "The mean can pass through every value and range, leaving no spread to measure.",
        hint=" If hidden counts cannot be 0, say so in their range." if family.counts else "",
    )
    return FitError(message, status.label, names)
