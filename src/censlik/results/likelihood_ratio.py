"""Comparisons of fits by their likelihoods."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import Design, Floats, Indices, dense
from .._blas import one_blas_thread
from ..data import ModelData, RandomTerm
from ..fitting.problems import LocalProblems
from .record import Record

_CHECKED_ROWS, _CHECKED_COLUMNS = 2000, 500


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
    n, rows = a.likelihood.n, _checked_rows(a)
    shift = _offset(a, rows) - _offset(b, rows)
    within = _spans(b.X[rows], a.X[rows], shift)
    if within and a.shape[1] and (a.scale is not None or b.scale is not None):
        outer, inner = (np.ones((n, 1)) if model.scale is None else model.scale for model in (b, a))
        within = _spans(outer[rows], inner[rows], 0.0)
    return "" if within else lacking


def _same_groups(a: RandomTerm, b: RandomTerm) -> bool:
    pairs = np.unique(a.codes * len(b.levels) + b.codes)
    return len(pairs) == len(np.unique(a.codes)) == len(np.unique(b.codes))


def _checked_rows(model: ModelData) -> Indices:
    """A sample of the rows, with one of each rare group that it would miss."""
    n = model.likelihood.n
    rows = [np.arange(0, n, max(1, n // _CHECKED_ROWS) | 1)]
    for design in (model.X, model.scale):
        if design is not None and len(rows[0]) < n:
            some = design[rows[0]]
            flat = design[:, np.flatnonzero(dense(some.min(axis=0)) == dense(some.max(axis=0)))]
            rows += [flat.argmin(axis=0), flat.argmax(axis=0)] if flat.shape[1] else []
    return np.concatenate(rows, axis=None)


def _observations(model: ModelData) -> list[Floats | float]:
    likelihood = model.likelihood
    size = None if likelihood.family.link == "log" else likelihood.size
    ones = [1.0 if values is None else values for values in (size, model.freq_weights)]
    return [likelihood.lower, likelihood.upper, *ones, *(likelihood.window or (np.inf, np.inf))]


def _same(a: Floats | float, b: Floats | float) -> bool:
    comparable = np.shape(a) == np.shape(b) or not (np.ndim(a) and np.ndim(b))
    return comparable and bool(np.all(a == b))


def _offset(model: ModelData, rows: Indices) -> Floats | float:
    """With any log exposure, since the larger model may free its coefficient."""
    size = model.likelihood.size if model.likelihood.family.link == "log" else None
    offset = 0.0 if model.offset is None else model.offset[rows]
    return offset if size is None else offset + np.log(size[rows])


def _spans(large: Design, small: Design, shift: Floats | float) -> bool:
    """Whether the columns of `large` give `shift` and those of `small`, on a sample of rows."""
    if large.shape[1] > _CHECKED_COLUMNS:
        return True
    basis, columns = dense(large), dense(small)
    present = {column.tobytes() for column in basis.T}
    others = [column for column in columns.T if column.tobytes() not in present]
    if not (others or np.any(shift)):
        return True
    wanted = np.column_stack([*others, np.broadcast_to(shift, len(basis))])
    wanted[np.abs(wanted[:, -1]) < 1e-9, -1] = 0
    basis, wanted = (x / np.maximum(np.abs(x).max(axis=0), 1e-300) for x in (basis, wanted))
    with one_blas_thread():
        left_over = wanted - basis @ np.linalg.lstsq(basis, wanted, rcond=1e-14)[0]
    return bool(np.abs(left_over).max() < 1e-4)
