"""Seeded censored data for the kernel benchmarks. Every row has its own eta."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

import censlik as cl

INF = np.inf
ALPHA = 0.3


@dataclass(frozen=True)
class Workload:
    family: str
    lower: np.ndarray
    upper: np.ndarray
    eta: np.ndarray
    size: np.ndarray | None = None
    log_scale: float | None = None
    link: str | None = None
    at_least: float | None = None  # the lower end of a truncation window

    @property
    def options(self) -> dict:
        window = None if self.at_least is None else (self.at_least, INF)
        return {"link": self.link, "truncation": window, "threads": 1}

    @property
    def size_option(self) -> dict:
        return {"trials" if self.family == "binomial" else "exposure": self.size}

    @property
    def hidden_share(self) -> float:
        return float(np.mean(self.lower != self.upper))

    def likelihood(self) -> cl.Likelihood:
        y = cl.Censored(self.lower, self.upper)
        return cl.Likelihood(self.family, y, **self.options, **self.size_option)

    def raw(self) -> tuple[object, dict]:
        """The response as a (Z, N, censored) matrix if it can be one, and its options."""
        right = self.upper == INF
        left = (self.lower == -INF) | ((self.lower == 0) & (self.upper > 0) & ~right)
        if not np.all(left | right | (self.lower == self.upper)):
            return cl.Censored(self.lower, self.upper), self.options | self.size_option
        size = np.ones(len(left)) if self.size is None else self.size
        z = np.where(right, self.lower, self.upper)
        return np.column_stack([z, size, left + 2.0 * right]), self.options


def counts(
    family: str, rng: np.random.Generator, size: np.ndarray, rate: float, spread: float = 0.1
) -> Workload:
    """Exact counts whose means are near size * rate. `spread` is the deviation of eta."""
    centre = special.logit(rate) if family == "binomial" else np.log(rate)
    eta = centre + spread * rng.standard_normal(len(size))
    log_scale = None
    if family == "binomial":
        y = rng.binomial(size.astype(np.int64), special.expit(eta))
    elif family == "poisson":
        y = rng.poisson(size * np.exp(eta))
    else:
        log_scale = float(np.log(ALPHA))
        y = rng.poisson(size * np.exp(eta) * rng.gamma(1 / ALPHA, ALPHA, len(size)))
    y = y.astype(float)
    return Workload(family, y, y, eta, size, log_scale)


def around(family: str, mean: float, rng: np.random.Generator, n: int) -> Workload:
    if family == "binomial":
        return counts(family, rng, 1.0 + rng.poisson(20 * mean + 20, n), mean / (20 * mean + 21))
    return replace(counts(family, rng, np.ones(n), mean), size=None)


def hide(work: Workload, low: float | np.ndarray, high: float | np.ndarray) -> Workload:
    hidden = (low <= work.lower) & (work.lower <= high)
    lower, upper = np.where(hidden, low, work.lower), np.where(hidden, high, work.upper)
    return replace(work, lower=lower, upper=upper)


def rounded(work: Workload, to: int) -> Workload:
    shown = np.floor(work.lower / to + 0.5) * to
    return replace(work, lower=np.maximum(shown - to // 2, 0), upper=shown + (to - 1) // 2)


def counties(family: str, rng: np.random.Generator, n: int) -> Workload:
    population = np.clip(np.round(np.exp(rng.normal(10.3, 1.5, n))), 1e2, 1e7)
    return counts(family, rng, population, 3e-4, 0.3)


def linked(link: str, rng: np.random.Generator, n: int) -> Workload:
    work = hide(counties("binomial", rng, n), 1, 9)
    p = special.expit(work.eta)
    eta = special.ndtri(p) if link == "probit" else np.log(-np.log1p(-p))
    return replace(work, eta=eta, link=link)


def truncated(family: str, rng: np.random.Generator, n: int) -> Workload:
    work = counties(family, rng, 4 * n + 100)
    kept = np.flatnonzero(work.lower >= 10)[:n]
    columns = {name: getattr(work, name)[kept] for name in ("lower", "upper", "eta", "size")}
    return replace(work, **columns, at_least=10)


def normal(rng: np.random.Generator, n: int) -> Workload:
    eta = rng.standard_normal(n)
    y = eta + rng.standard_normal(n)
    return Workload("normal", y, y, eta, log_scale=0.0)


def tobit(share: float, rng: np.random.Generator, n: int) -> Workload:
    return hide(normal(rng, n), np.sqrt(2) * special.ndtri(1 - share), INF)


def brackets(width: float, rng: np.random.Generator, n: int) -> Workload:
    work = normal(rng, n)
    lower = np.floor(work.lower / width) * width
    return replace(work, lower=lower, upper=lower + width)


def exponentiated(work: Workload) -> Workload:
    return replace(work, family="lognormal", lower=np.exp(work.lower), upper=np.exp(work.upper))


def small_binomial(rng: np.random.Generator, n: int) -> Workload:
    trials = np.maximum(rng.poisson(20, n), 6.0)
    return hide(counts("binomial", rng, trials, 0.3, 0.3), 0, 5)


def small_poisson(rng: np.random.Generator, n: int) -> Workload:
    return hide(replace(counts("poisson", rng, np.ones(n), 11, 0.6), size=None), 0, 10)


def top_coded(rng: np.random.Generator, n: int) -> Workload:
    eta = 1 + 0.5 * rng.exponential(5, n)
    y = eta + 2 * rng.standard_normal(n)
    return hide(Workload("normal", y, y, eta, log_scale=float(np.log(2))), 5, INF)


def several_ranges(family: str, rng: np.random.Generator, n: int) -> Workload:
    """Rows from publishers with different rules."""
    low, high = rng.choice([(0, 4), (1, 9), (0, 10), (1, 15), (5, 19)], n).T
    return hide(counties(family, rng, n), low, high)


def hidden(family: str, mean: float, low: float, high: float, rng, n: int) -> Workload:
    return hide(around(family, mean, rng, n), low, high)


Maker = Callable[[np.random.Generator, int], Workload]

HEADLINE: dict[str, Maker] = {
    "binomial, <= 5 hidden": small_binomial,
    "poisson, <= 10 hidden": small_poisson,
    "normal, 30% right-censored": top_coded,
    "binomial, counties": lambda rng, n: hide(counties("binomial", rng, n), 1, 9),
    "poisson, counties": lambda rng, n: hide(counties("poisson", rng, n), 1, 9),
    "negative_binomial, counties": lambda rng, n: hide(counties("negative_binomial", rng, n), 1, 9),
    "probit, counties": partial(linked, "probit"),
    "cloglog, counties": partial(linked, "cloglog"),
}

WIDE: dict[str, Maker] = {}
for name in ("binomial", "poisson", "negative_binomial"):
    WIDE |= {
        f"{name}, exact": partial(counties, name),
        f"{name}, <= 50 hidden": partial(hidden, name, 50, 0, 50),
        f"{name}, <= 1000 hidden": partial(hidden, name, 1000, 0, 1000),
        f"{name}, >= 20 hidden": partial(hidden, name, 18, 20, INF),
        f"{name}, rounded to 10": lambda rng, n, name=name: rounded(counties(name, rng, n), 10),
        f"{name}, several ranges": partial(several_ranges, name),
        f"{name}, 5% hidden": partial(hidden, name, 45 if name[0] == "n" else 16.5, 0, 9),
        f"{name}, 95% hidden": partial(hidden, name, 3.9 if name[0] == "n" else 5.3, 0, 9),
        f"{name}, surely hidden": partial(hidden, name, 0.5, 0, 9),
        f"{name}, truncated": partial(truncated, name),
    }
WIDE |= {
    "normal, 5% right-censored": partial(tobit, 0.05),
    "normal, 95% right-censored": partial(tobit, 0.95),
    "normal, brackets": partial(brackets, 1.0),
    "normal, rounded": partial(brackets, 0.1),
    "normal, truncated": lambda rng, n: replace(tobit(0.3, rng, n), at_least=-9.0),
    "normal, surely hidden": lambda rng, n: hide(normal(rng, n), -7, INF),
    "lognormal, detection limit": lambda rng, n: hide(exponentiated(normal(rng, n)), 0, 0.5),
    "lognormal, brackets": lambda rng, n: exponentiated(brackets(1.0, rng, n)),
}
