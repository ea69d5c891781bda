"""Comparisons of fits by their likelihoods."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import Design, Floats
from .._reading import read_data
from ..data import ModelData, RandomTerm
from ..families import find_family
from ..fitting.problems import LocalProblems
from ..fitting.solver import solve
from .record import Record


class _Fit(Protocol):
    _record: Record


class LikelihoodRatio(NamedTuple):
    """The result of `lr_test`: twice the gain in log-likelihood, and the parameters it took."""

    statistic: float
    df: int
    p_value: float


def aic(record: Record) -> float:
    record.require_likelihood("AIC")
    return 2 * record.parameters - 2 * record.loglik


def bic(record: Record) -> float:
    record.require_likelihood("BIC")
    return record.parameters * math.log(record.nobs) - 2 * record.loglik


def lr_test(first: _Fit, second: _Fit) -> LikelihoodRatio:
    """Test the smaller of two nested fits to the same data against the larger, in either order.

    A random effect's variance of 0 lies on a boundary, as does a negative binomial's alpha = 0.
    With one such parameter the reference is an even mixture of chi-squares on df and df - 1, which
    halves the p-value if nothing else is tested. With several it is a binomial mixture.

    Parameters
    ----------
    first, second : Fit

    Returns
    -------
    LikelihoodRatio
        With `statistic`, `df` and `p_value`.

    Raises
    ------
    ValueError
        If the fits are not nested, or one has a prior, clusters or sampling weights.

    Examples
    --------
    >>> table = pd.DataFrame({"y": [1, 2, 4, 5, 7, 9], "x": range(6)})
    >>> fits = [cl.fit(formula, table, family="poisson") for formula in ("y ~ 1", "y ~ x")]
    >>> round(cl.lr_test(*fits).p_value, 4)
    0.0016
    """
    from scipy.special import chdtrc

    for fit in (first, second):
        if not hasattr(fit, "_record"):
            raise TypeError(f"lr_test compares two results of fit, not a {type(fit).__name__}.")
    small, large = sorted((first._record, second._record), key=lambda r: r.parameters)
    for record in (small, large):
        record.require_likelihood("A likelihood-ratio test")
        if record.inference.cov_type in ("cluster", "survey"):
            raise ValueError(
                "A likelihood-ratio test takes the rows as independent, so with clusters its "
                "p-value would be wrong. Use test() or contrast(), or remove cluster=."
            )
        if record.prior is not None:
            raise ValueError(
                "A likelihood-ratio test needs maximum-likelihood fits: remove prior=."
            )
    boundary = (small.family.name, large.family.name) == ("poisson", "negative_binomial")
    df, statistic = large.parameters - small.parameters, 2 * (large.loglik - small.loglik)
    if fault := _why_not_nested(small, large, boundary):
        raise ValueError(f"The fits are not nested: {fault}")
    rounding = 1e-12 * abs(small.loglik) + (1e-10 if large.mixed is None else 1e-5)
    if statistic < -1e3 * rounding:
        raise ValueError("The fits are not nested: the larger has the lower likelihood.")
    if statistic < rounding:
        return LikelihoodRatio(0.0, df, 1.0)
    added = _components(large) - _components(small)
    edges = boundary + sum(name.startswith("sd(") for name in added)
    tails = (math.comb(edges, k) * chdtrc(df - k, statistic) for k in range(min(edges + 1, df)))
    return LikelihoodRatio(statistic, df, float(sum(tails) / 2**edges))


def _components(record: Record) -> set[str]:
    return set() if record.mixed is None else set(record.mixed.names)


def _why_not_nested(small: Record, large: Record, boundary: bool) -> str:
    if small.family != large.family and not boundary:
        return "their families or links differ. Compare them by aic."
    if boundary and large.modelled_scale:
        return "at alpha = 0 the terms of a scale model have no meaning. Use a constant alpha."
    if small.parameters == large.parameters:
        return "they have the same number of coefficients. Compare them by aic."
    lacking = "the smaller has a term that the larger lacks. Compare them by aic."
    if not (_components(small) <= _components(large) and len(small.names) <= len(large.names)):
        return lacking
    other_data = "they are of different rows, responses or weights. Fit both to the same data."
    if small.nobs != large.nobs:
        return other_data
    if not all(isinstance(record.data, LocalProblems) for record in (small, large)):
        return "" if small.facts.censoring == large.facts.censoring else other_data
    a, b = (record.rows("A likelihood-ratio test") for record in (small, large))
    if not all(map(_same, _observations(a), _observations(b))):
        return other_data
    if not all(any(_same_groups(own, other) for other in b.random) for own in a.random):
        return lacking
    # Arbitrary coefficients of the smaller, each with about a unit's effect, stand for them all.
    theta = np.random.default_rng(0).uniform(1, 2, (1, len(small.names)))
    blend = small.optimum.coordinates.to_user(np.zeros(1, np.int64), theta)[0]
    within = _spans(b.X, a.X @ blend[: small.p] + _offset(a) - _offset(b))
    if within and a.shape[1] and (a.scale is not None or b.scale is not None):
        outer, inner = (np.ones((len(a), 1)) if m.scale is None else m.scale for m in (b, a))
        within = _spans(outer, inner @ blend[small.p :])
    return "" if within else lacking


def _same_groups(a: RandomTerm, b: RandomTerm) -> bool:
    pairs = np.unique(a.codes * len(b.levels) + b.codes)
    return len(pairs) == len(np.unique(a.codes)) == len(np.unique(b.codes))


def _observations(model: ModelData) -> list[Floats | float]:
    likelihood = model.likelihood
    size = None if likelihood.family.link == "log" else likelihood.size
    ones = [1.0 if values is None else values for values in (size, model.freq_weights)]
    return [likelihood.lower, likelihood.upper, *ones, *(likelihood.window or (np.inf, np.inf))]


def _same(a: Floats | float, b: Floats | float) -> bool:
    comparable = np.shape(a) == np.shape(b) or not (np.ndim(a) and np.ndim(b))
    return comparable and bool(np.all(a == b))


def _offset(model: ModelData) -> Floats | float:
    """With any log exposure, since the larger model may free its coefficient."""
    size = model.likelihood.size if model.likelihood.family.link == "log" else None
    offset = 0.0 if model.offset is None else model.offset
    return offset if size is None else offset + np.log(np.where(size > 0, size, 1))


def _spans(design: Design, values: Floats) -> bool:
    """Whether least squares gives back the values. Noise is added, as an exact fit has no peak."""
    y = values + 1e-6 * np.random.default_rng(0).random(len(values))
    fitted = solve(LocalProblems(read_data(find_family("normal"), {"y": y, "X": design})))
    return not np.abs(design @ fitted.params[0, :-1] - values).max() > 1e-4
