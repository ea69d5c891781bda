"""A workload's summed log-likelihood, written in a host's own functions.

`f` holds the host's functions. Whatever does not depend on the parameters is computed beforehand.
"""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import gammaln
from workloads import Workload

MOST_TERMS = 12  # of a sum of masses, which holds an array of that many for each row
Term = Callable[..., Any]  # of eta and any log_scale


def _take(work: Workload, rows: Any) -> Workload:
    size = np.ones(len(work.eta)) if work.size is None else work.size
    columns = {name: getattr(work, name)[rows] for name in ("lower", "upper", "eta")}
    return replace(work, **columns, size=size[rows])


def _log_mass(work: Workload, k: np.ndarray, f: SimpleNamespace) -> Term:
    n = work.size
    if work.family == "binomial":
        choose = gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k, -1) + 1)
        constant, k, n = map(f.array, (np.maximum(choose, -1e300), k, n))
        return lambda eta: constant + k * eta - n * f.softplus(eta)
    constant, k, n = map(f.array, (k * np.log(n) - gammaln(k + 1), k, n))
    if work.family == "poisson":
        return lambda eta: constant + k * eta - n * f.exp(eta)

    def negative_binomial(eta: Any, s: Any) -> Any:
        r = f.exp(-s)
        rising = f.gammaln(k + r) - f.gammaln(r)
        return constant + rising + k * (eta + s) - (k + r) * f.log1p(n * f.exp(eta + s))

    return negative_binomial


def _exact(work: Workload, f: SimpleNamespace) -> Term:
    if work.family not in ("normal", "lognormal"):
        return _log_mass(work, np.where(work.upper < np.inf, work.upper, work.lower), f)
    y = _measured(work, np.where(work.upper < np.inf, work.upper, work.lower))
    constant = 0.5 * np.log(2 * np.pi)
    constant, y = f.array(constant + y) if work.family == "lognormal" else constant, f.array(y)
    return lambda eta, s: -0.5 * ((y - eta) * f.exp(-s)) ** 2 - (s + constant)


def _measured(work: Workload, y: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(y) if work.family == "lognormal" else y


def _count_cdf(work: Workload, k: np.ndarray, f: SimpleNamespace) -> Term | None:
    """None if the host cannot differentiate it."""
    n, above, below = f.array(work.size), f.array(k + 1), f.array(np.maximum(work.size - k, 1e-9))
    if work.family == "poisson":
        return lambda eta: f.gammaincc(above, n * f.exp(eta))
    if work.family == "binomial" and hasattr(f, "betainc"):
        return lambda eta: f.betainc(below, above, f.sigmoid(-eta))
    if work.family == "negative_binomial" and getattr(f, "betainc_has_all_slopes", False):
        return lambda eta, s: f.betainc(f.exp(-s), above, 1 / (1 + n * f.exp(eta + s)))
    return None


def _by_cdf(work: Workload, f: SimpleNamespace) -> Term | None:
    """The log probability of each range, from the host's distribution functions."""
    right = bool(np.all(work.upper == np.inf))
    if work.family in ("normal", "lognormal"):
        lower, upper = (_measured(work, end) for end in (work.lower, work.upper))
        left, lower, upper = np.all(lower == -np.inf), f.array(lower), f.array(upper)
        if right or left:
            return lambda eta, s: f.log_ndtr((eta - lower if right else upper - eta) * f.exp(-s))
        return lambda eta, s: f.log(
            f.ndtr((upper - eta) * f.exp(-s)) - f.ndtr((lower - eta) * f.exp(-s))
        )
    first = _count_cdf(work, np.maximum(work.lower - 1, 0), f)
    if first is None:
        return None
    if right:
        return lambda *p: f.log1p(-first(*p))
    last, inner = _count_cdf(work, work.upper, f), f.array(1.0 * (work.lower > 0))
    if not work.lower.any():
        return lambda *p: f.log(last(*p))
    return lambda *p: f.log(last(*p) - inner * first(*p))


def _by_sum(work: Workload, f: SimpleNamespace) -> Term | None:
    """The same by adding up masses, which needs no special function, if the ranges are short."""
    right = bool(np.all(work.upper == np.inf))
    first, last = (0 * work.lower, work.lower - 1) if right else (work.lower, work.upper)
    if work.family in ("normal", "lognormal") or (last - first).max() >= MOST_TERMS:
        return None
    if np.ptp(first) == 0 == np.ptp(last):
        first, last = first[:1], last[:1]
    k = first + np.arange((last - first).max() + 1)[:, None]
    masses, beyond = _log_mass(work, k, f), f.array(np.where(k > last, -1e300, 0))
    padded = (k > last).any()

    def total(*p: Any) -> Any:
        return f.logsumexp(masses(*p) + beyond if padded else masses(*p), 0)

    return (lambda *p: f.log1p(-f.exp(total(*p)))) if right else total


def rival(work: Workload, f: SimpleNamespace, way: str) -> Term | None:
    """None if it cannot be written that way.

    "where" is the usual way: both kinds of term for every row. "split" parts exact and censored
    rows beforehand, and "sums" also adds up masses in place of a distribution function.
    """
    work, hidden = _take(work, slice(None)), work.lower < work.upper
    ranged, terms = _by_sum if way == "sums" else _by_cdf, []
    if work.link or (way != "split" and not hidden.any() and work.at_least is None):
        return None
    if not hidden.any():
        terms.append(_exact(work, f))
    elif hidden.all():
        terms.append(ranged(work, f))
    elif way == "where":
        like = np.where(hidden, np.arange(len(hidden)), hidden.argmax())
        stand_ins = replace(work, lower=work.lower[like], upper=work.upper[like])
        mask, exact, censored = f.array(hidden), _exact(work, f), ranged(stand_ins, f)
        terms.append(censored and (lambda *p: f.where(mask, censored(*p), exact(*p))))
    else:
        for kind, rows in ((_exact, np.flatnonzero(~hidden)), (ranged, np.flatnonzero(hidden))):
            term, at = kind(_take(work, rows), f), f.array(rows)
            terms.append(term and (lambda eta, *s, term=term, at=at: term(eta[at], *s)))
    if work.at_least is not None:
        ends = np.full((2, len(hidden)), [[work.at_least], [np.inf]])
        window = ranged(replace(work, lower=ends[0], upper=ends[1]), f)
        terms.append(window and (lambda *p: -window(*p)))
    if None in terms:
        return None
    return lambda *p: sum((term(*p).sum() for term in terms[1:]), terms[0](*p).sum())
