"""The plainest fast loops that a user can write in Numba: value and gradient, constants kept.

Each serves one family and one kind of censoring, and does no spare work: the flags that choose the
kind are constants when a loop is compiled. They use fastmath and the textbook formulas, so they
lose the tails; censlik may not.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np
from scipy import special
from workloads import Workload

jit = numba.njit(fastmath=True)
inline = numba.njit(fastmath=True, inline="always")
OPEN = 1e300  # fastmath assumes that nothing is infinite
LONG = 100  # a sum of more terms than this stops once they are negligible
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
ROOT_HALF = math.sqrt(0.5)


@inline
def digamma(x):
    shift = 0.0
    while x < 6:
        shift -= 1 / x
        x += 1
    u = 1 / (x * x)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return shift + math.log(x) - 0.5 / x - series


@inline
def complement(value):
    """log(1 - P) from log P, and the factor that a derivative takes."""
    head = math.exp(value)
    return math.log1p(-head), head / (head - 1)


# A count loop takes the mass at the top of a range and sums down from it. If `right`, the
# censored rows are the complements of their ranges.


@cache
def binomial_loop(link: str | None, right: bool, long: bool) -> Callable:
    probit, cloglog = link == "probit", link == "cloglog"

    @jit
    def loop(lowers, uppers, sizes, constants, etas, _, values, scores, __):
        for i in range(len(etas)):
            a, b, n, eta = lowers[i], uppers[i], sizes[i], etas[i]
            if probit:
                p = 0.5 * math.erfc(-eta * ROOT_HALF)
                x, slope = (1 - p) / p, math.exp(-0.5 * eta * eta - LOG_ROOT_2PI) / (p * (1 - p))
                top = constants[i] + b * math.log(p) + (n - b) * math.log1p(-p)
            elif cloglog:
                rate = math.exp(eta)
                p = -math.expm1(-rate)
                x, slope = (1 - p) / p, rate / p
                top = constants[i] + b * math.log(p) - (n - b) * rate
            else:
                x, slope = math.exp(-eta), 1.0
                p = 1 / (1 + x)
                top = constants[i] + b * eta - n * (eta + math.log1p(x))
            if a == b:
                values[i], scores[i] = top, slope * (b - n * p)
                continue
            term = total = 1.0
            for k in range(int(b), int(a), -1):
                term *= x * k / (n - k + 1)
                total += term
                if long and term < 1e-16 * total:
                    break
            value = top + math.log(total)
            if right:
                value, factor = complement(value)
                slope *= factor
            values[i], scores[i] = value, slope * (a * term * (1 - p) - (n - b) * p) / total

    return loop


@cache
def poisson_loop(_: None, right: bool, long: bool) -> Callable:
    @jit
    def loop(lowers, uppers, sizes, constants, etas, _, values, scores, __):
        for i in range(len(etas)):
            a, b, mean = lowers[i], uppers[i], sizes[i] * math.exp(etas[i])
            top = constants[i] + b * etas[i] - mean
            if a == b:
                values[i], scores[i] = top, b - mean
                continue
            term = total = 1.0
            inverse = 1 / mean
            for k in range(int(b), int(a), -1):
                term *= k * inverse
                total += term
                if long and term < 1e-16 * total:
                    break
            value, factor = top + math.log(total), 1.0
            if right:
                value, factor = complement(value)
            values[i], scores[i] = value, factor * (a * term - mean) / total

    return loop


@cache
def negative_binomial_loop(_: None, right: bool, long: bool) -> Callable:
    @jit
    def loop(lowers, uppers, sizes, constants, etas, log_alpha, values, scores, scales):
        r = math.exp(-log_alpha)
        log_gamma_r, digamma_r = math.lgamma(r), digamma(r)
        for i in range(len(etas)):
            a, b, mean = lowers[i], uppers[i], sizes[i] * math.exp(etas[i])
            p, log_p = r / (r + mean), -math.log1p(mean / r)
            top = constants[i] + math.lgamma(b + r) - log_gamma_r
            top += (b + r) * log_p + b * (etas[i] + log_alpha)
            in_r = digamma(b + r) - digamma_r + log_p
            if a == b:
                score = p * (b - mean)
                values[i], scores[i], scales[i] = top, score, score - r * in_r
                continue
            term = total = 1.0
            change = changes = 0.0  # in the digamma, and their sum over the terms
            inverse = 1 / (1 - p)
            for k in range(int(b), int(a), -1):
                step = 1 / (r + k - 1)
                term *= k * step * inverse
                change -= step
                total += term
                changes += change * term
                if long and term < 1e-16 * total:
                    break
            value, factor = top + math.log(total), 1.0
            if right:
                value, factor = complement(value)
            score = (a * term - (r + b) * (1 - p)) / total
            values[i], scores[i] = value, factor * score
            scales[i] = factor * (score - r * (in_r + changes / total))

    return loop


@cache
def normal_loop(right: bool, left: bool, logged: bool) -> Callable:
    """Censored rows are all open on the right, all open on the left, or all bounded.

    Only d_eta is given, so this loop writes one output fewer than censlik does.
    """

    @jit
    def loop(lowers, uppers, etas, log_sigma, values, scores):
        precision = math.exp(-log_sigma)
        for i in range(len(etas)):
            z = ((uppers[i] if left else lowers[i]) - etas[i]) * precision
            if right and uppers[i] >= OPEN:
                tail = 0.5 * math.erfc(z * ROOT_HALF)
                flow = math.exp(-0.5 * z * z)
            elif left and lowers[i] <= -OPEN:
                tail = 0.5 * math.erfc(-z * ROOT_HALF)
                flow = -math.exp(-0.5 * z * z)
            elif not (right or left) and lowers[i] < uppers[i]:
                far = (uppers[i] - etas[i]) * precision
                tail = 0.5 * (math.erfc(z * ROOT_HALF) - math.erfc(far * ROOT_HALF))
                flow = math.exp(-0.5 * z * z) - math.exp(-0.5 * far * far)
            else:
                value = -0.5 * z * z - (log_sigma + LOG_ROOT_2PI)
                values[i], scores[i] = value - uppers[i] if logged else value, z * precision
                continue
            values[i], scores[i] = math.log(tail), precision * math.exp(-LOG_ROOT_2PI) * flow / tail

    return loop


COUNT_LOOPS = {
    "binomial": binomial_loop,
    "poisson": poisson_loop,
    "negative_binomial": negative_binomial_loop,
}


def interval_call(work: Workload, lower: np.ndarray, upper: np.ndarray) -> Callable:
    n, right = len(lower), upper == np.inf
    out = np.zeros((3 if work.family == "negative_binomial" else 2, n))
    if work.family in COUNT_LOOPS:
        size = np.ones(n) if work.size is None else work.size
        lower, upper = np.where(right, 0, lower), np.where(right, lower - 1, upper)
        if work.family == "binomial":
            upper = np.minimum(upper, size)
            constants = special.gammaln(size + 1) - special.gammaln(size - upper + 1)
        else:
            constants = upper * np.log(size)
        constants -= special.gammaln(upper + 1)
        long = bool(np.max(upper - lower) > LONG)
        loop = COUNT_LOOPS[work.family](work.link, bool(right.any()), long)
        arguments = (lower, upper, size, constants, work.eta, work.log_scale, *out[:2], out[-1])
    else:
        if work.family == "lognormal":
            with np.errstate(divide="ignore"):
                lower, upper = np.log(lower), np.log(upper)
        left = lower == -np.inf
        loop = normal_loop(bool(right.any()), bool(left.any()), work.family == "lognormal")
        bounds = np.maximum(lower, -OPEN), np.minimum(upper, OPEN)
        arguments = (*bounds, work.eta, work.log_scale, *out)

    def call() -> np.ndarray:
        loop(*arguments)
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
