"""The fastest loops that we could write in Numba: value and gradient, constants kept.

They use fastmath and the textbook formulas, so they lose the tails; censlik may not.
"""

import math
from collections.abc import Callable
from functools import partial

import numba
import numpy as np
from scipy import special
from workloads import Workload

jit = numba.njit(fastmath=True, error_model="numpy", inline="always")
OPEN = 1e300  # fastmath assumes that nothing is infinite
LONG = 100  # from here a sum goes down from its top and stops early
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@jit
def digamma(x):
    shift = 0.0
    while x < 6:
        shift -= 1 / x
        x += 1
    u = 1 / (x * x)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return shift + math.log(x) - 0.5 / x - series


@jit
def ratio_sum(first, last, odds, start, step, scaled):
    """Sum f(k) / f(anchor), where f(k + 1) / f(k) = odds (start + step k) / (k + 1).

    Returns it with the mean count and, if scaled, the mean change in digamma(k + start).
    """
    term = total = 1.0
    change = changes = 0.0
    if last - first < LONG:
        k = weighted = first
        while k < last:
            if scaled:
                change += 1 / (start + k)
            term *= odds * (start + step * k) / (k + 1)
            k += 1
            total += term
            weighted += k * term
            changes += change * term
    else:
        k = weighted = last
        while k > first and term > 1e-16 * total:
            term *= k / (odds * (start + step * (k - 1)))
            k -= 1
            if scaled:
                change -= 1 / (start + k)
            total += term
            weighted += k * term
            changes += change * term
    return total, weighted / total, changes / total


def count_loop(family: str, link: str | None):
    binomial, scaled = family == "binomial", family == "negative_binomial"
    probit, cloglog = link == "probit", link == "cloglog"

    @jit
    def loop(firsts, lasts, rights, sizes, constants, etas, log_alpha, out):
        r = math.exp(-log_alpha)
        log_gamma_r, digamma_r = math.lgamma(r), digamma(r)
        for i in range(len(etas)):
            first, last, size, eta = firsts[i], lasts[i], sizes[i], etas[i]
            k = first if last - first < LONG else last
            factor, scale = 1.0, 0.0
            if probit or cloglog:
                if probit:
                    p = 0.5 * math.erfc(-eta / math.sqrt(2))
                    log_q, slope = math.log1p(-p), math.exp(-0.5 * eta * eta - LOG_ROOT_2PI)
                else:
                    log_q = -math.exp(eta)
                    p = -math.expm1(log_q)
                    slope = -log_q * (1 - p)
                odds, start, step, mean = p / (1 - p), size, -1.0, size * p
                value, factor = k * math.log(p) + (size - k) * log_q, slope / (p * (1 - p))
            elif binomial:
                odds, start, step = math.exp(eta), size, -1.0
                value, mean = k * eta - size * math.log1p(odds), size * odds / (1 + odds)
            elif scaled:
                mean = size * math.exp(eta)
                factor, log_p = r / (r + mean), -math.log1p(mean / r)
                odds, start, step = 1 - factor, r, 1.0
                value = math.lgamma(k + r) - log_gamma_r + (k + r) * log_p + k * (eta + log_alpha)
                scale = digamma(k + r) - digamma_r + log_p
            else:
                mean = size * math.exp(eta)
                odds, start, step, value = mean, 1.0, 0.0, k * eta - mean
            value += constants[i]
            if last > first:
                total, k, change = ratio_sum(first, last, odds, start, step, scaled)
                value += math.log(total)
                scale += change
            score = factor * (k - mean)
            scale = score - r * scale
            if rights[i]:
                head = math.exp(value)
                value = math.log1p(-head)
                score, scale = score * head / (head - 1), scale * head / (head - 1)
            out[0, i], out[1, i] = value, score
            if scaled:
                out[2, i] = scale

    return loop


@jit
def normal_loop(lowers, uppers, constants, etas, log_sigma, out):
    precision = math.exp(-log_sigma)
    for i in range(len(etas)):
        low, high = (lowers[i] - etas[i]) * precision, (uppers[i] - etas[i]) * precision
        if lowers[i] == uppers[i]:
            value, score, scale = -0.5 * low * low - log_sigma - LOG_ROOT_2PI, low, low * low - 1
            if constants is not None:
                value += constants[i]
        elif uppers[i] >= OPEN or lowers[i] <= -OPEN:
            z, sign = (low, 1.0) if uppers[i] >= OPEN else (-high, -1.0)
            tail = 0.5 * math.erfc(z / math.sqrt(2))
            hazard = math.exp(-0.5 * z * z - LOG_ROOT_2PI) / tail
            value, score, scale = math.log(tail), sign * hazard, z * hazard
        else:
            mass = 0.5 * (math.erfc(low / math.sqrt(2)) - math.erfc(high / math.sqrt(2)))
            a = math.exp(-0.5 * low * low - LOG_ROOT_2PI) / mass
            b = math.exp(-0.5 * high * high - LOG_ROOT_2PI) / mass
            value, score, scale = math.log(mass), a - b, low * a - high * b
        out[0, i], out[1, i], out[2, i] = value, score * precision, scale


LOOPS: dict[tuple, Callable] = {}


def interval_call(work: Workload, lower: np.ndarray, upper: np.ndarray) -> Callable:
    n = len(lower)
    out = np.zeros((2 if work.log_scale is None else 3, n))
    if work.family in ("normal", "lognormal"):
        constants = None
        if work.family == "lognormal":
            with np.errstate(divide="ignore"):
                lower, upper = np.log(lower), np.log(upper)
            constants = -upper
        arguments = (np.maximum(lower, -OPEN), np.minimum(upper, OPEN), constants)
        loop = normal_loop
    else:
        size = np.ones(n) if work.size is None else work.size
        right = upper == np.inf
        first, last = np.where(right, 0, lower), np.where(right, lower - 1, upper)
        if work.family == "binomial":
            last = np.minimum(last, size)
        k = np.where(last - first < LONG, first, last)
        constants = -special.gammaln(k + 1)
        if work.family == "binomial":
            constants += special.gammaln(size + 1) - special.gammaln(size - k + 1)
        else:
            constants += k * np.log(size)
        arguments = (first, last, right, size, constants)
        key = (work.family, work.link)
        loop = LOOPS[key] = LOOPS.get(key) or count_loop(*key)
    log_scale = work.log_scale or 0.0

    def call() -> np.ndarray:
        loop(*arguments, work.eta, log_scale, out)
        return out

    return call


def numba_call(work: Workload) -> Callable:
    """A function that returns the rows (loglik, d_eta[, d_scale])."""
    rows = interval_call(work, work.lower, work.upper)
    if work.at_least is None:
        return rows
    n = len(work.eta)
    window = interval_call(work, np.full(n, float(work.at_least)), np.full(n, np.inf))

    def call() -> np.ndarray:
        out = rows()
        out -= window()
        return out

    return call


@jit
def memory_loop(lowers, uppers, etas, values, scores, scales):
    for i in range(len(etas)):
        values[i], scores[i] = lowers[i] - etas[i], uppers[i] - etas[i]
        if scales is not None:
            scales[i] = etas[i]


def memory_call(work: Workload) -> Callable:
    """The least memory traffic of an evaluation, with no arithmetic to speak of."""
    values, scores, scales = (np.zeros(len(work.eta)) for _ in range(3))
    arrays = (work.lower.copy(), work.upper.copy(), work.eta, values, scores)
    return partial(memory_loop, *arrays, None if work.log_scale is None else scales)
