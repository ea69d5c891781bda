"""Priors on coefficients, for ``fit(..., prior=...)`` and ``fit_many``.

`prior` maps coefficient names to priors. The key "slopes" stands for every coefficient of the mean
that is neither the intercept nor named itself, and coefficients left out are flat. A lone `Normal`
or `StudentT` is for all slopes, and a lone `Beta` or `Gamma` for the intercept.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real

import numpy as np

from ._arrays import Floats
from .families import Family, Link
from .likelihood import Likelihood
from .wording import listing

__all__ = ["Beta", "Gamma", "Normal", "Prior", "StudentT"]

Terms = tuple[Floats, Floats, Floats]
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Prior(ABC):
    """A proper density for one coefficient."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least, kind = (-math.inf, "finite") if name == "loc" else (0, "positive, finite")
            if not (isinstance(value, Real) and least < float(value) < math.inf):
                raise ValueError(
                    f"{name} of a {type(self).__name__} prior must be a {kind} number, "
                    f"not {value!r}. For a flat prior, leave the coefficient out."
                )
            object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{v:.12g}' for v in vars(self).values())})"

    @abstractmethod
    def terms(self, x: Floats, link: Link) -> Terms:
        """The log density of the coefficient at `x`, and its first two derivatives."""


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """A normal density with mean `loc` and standard deviation `scale`.

    Examples
    --------
    >>> prior = {"Intercept": cl.priors.Normal(0, 1)}
    >>> cl.fit([0, 0], family="poisson", prior=prior).params.round(2)
    array([-0.85])
    """

    loc: float = 0.0
    scale: float = 1.0

    def terms(self, x: Floats, link: Link) -> Terms:
        z = (x - self.loc) / self.scale
        value = -0.5 * z * z - (math.log(self.scale) + _LOG_ROOT_TWO_PI)
        return value, -z / self.scale, np.full(x.shape, -1 / self.scale / self.scale)


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`.

    Examples
    --------
    >>> cl.priors.StudentT(1, 0, 2.5)  # a Cauchy
    StudentT(1, 0, 2.5)
    """

    df: float
    loc: float = 0.0
    scale: float = 1.0

    def terms(self, x: Floats, link: Link) -> Terms:
        df, z = self.df, (x - self.loc) / self.scale
        peak = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(df * math.pi)
        value = peak - math.log(self.scale) - (df + 1) / 2 * np.log1p(z * z / df)
        pull = (df + 1) / (df + z * z) / self.scale
        return value, -pull * z, pull * (1 - 2 * df / (df + z * z)) / self.scale


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """A beta density on the probability that a binomial model's intercept stands for.

    Examples
    --------
    >>> cl.fit([0], family="binomial", trials=8, prior=cl.priors.Beta(1, 1)).params.round(2)
    array([-2.2])
    """

    a: float
    b: float

    def terms(self, x: Floats, link: Link) -> Terms:
        # dp/dx is p (1 - p) for the logit, exp(x) (1 - p) for the cloglog, and a normal density.
        powers = np.array([self.a - (link != "logit"), self.b - (link == "probit")])
        logs = _success_and_failure(link).derivatives(np.repeat(x.reshape(-1, 1), 2, axis=1))
        value, slope, bend = (np.reshape(np.dot(part, powers), x.shape) for part in logs[:3])
        value += math.lgamma(self.a + self.b) - math.lgamma(self.a) - math.lgamma(self.b)
        if link == "probit":
            return value - 0.5 * x * x - _LOG_ROOT_TWO_PI, slope - x, bend - 1
        return (value + x, slope + 1, bend) if link == "cloglog" else (value, slope, bend)


@cache
def _success_and_failure(link: Link) -> Likelihood:
    """Two rows whose log-likelihoods are log p and log(1 - p)."""
    return Likelihood("binomial", np.array([1.0, 0.0]), trials=1, link=link, threads=1)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """A gamma density, of mean ``shape / rate``, on a count model's rate exp(intercept).

    Examples
    --------
    >>> np.exp(cl.fit([3, 5], family="poisson", prior=cl.priors.Gamma(2, 2)).params).round(2)
    array([2.5])
    """

    shape: float
    rate: float

    def terms(self, x: Floats, link: Link) -> Terms:
        logged = x + math.log(self.rate)
        scaled = np.exp(logged)
        return self.shape * logged - scaled - math.lgamma(self.shape), self.shape - scaled, -scaled


class JointPrior:
    """Independent priors: `each` has one for every coefficient, or None where it is flat."""

    def __init__(self, each: Sequence[Prior | None], link: Link) -> None:
        self.each, self.link = tuple(each), link
        self.proper = np.array([prior is not None for prior in each])
        self._columns: dict[Prior, list[int]] = {}
        for j, prior in enumerate(each):
            if prior is not None:
                self._columns.setdefault(prior, []).append(j)

    def evaluate(self, params: Floats) -> Terms:
        """At (k, P) coefficients: the log density, its gradient and its Hessian's diagonal."""
        value, gradient, diagonal = np.zeros((3, *params.shape))
        for prior, j in self._columns.items():
            value[:, j], gradient[:, j], diagonal[:, j] = prior.terms(params[:, j], self.link)
        return value.sum(axis=1), gradient, diagonal

    def __repr__(self) -> str:
        return f"<JointPrior: {', '.join(str(prior or 'flat') for prior in self.each)}>"


def resolve(
    prior: object, names: list[str], p: int, family: Family, ones: Sequence[bool] | None = None
) -> JointPrior | None:
    """The `prior` option, for coefficients whose first p are the mean's.

    `ones` marks the columns of ones, so that an intercept is known under any name.
    """
    intercept = next((j for j in range(p) if ones is not None and ones[j]), None)
    if "Intercept" in names[:p]:
        intercept = names.index("Intercept")
    if isinstance(prior, Prior):
        prior = {"Intercept" if isinstance(prior, Beta | Gamma) else "slopes": prior}
    if not isinstance(prior, Mapping):
        raise TypeError(
            "prior must be one of censlik.priors, such as Normal(0, 2.5), or a dict of them by "
            f"coefficient name, not {prior!r}."
        )
    each: list[Prior | None] = [None] * len(names)
    for key in sorted(prior, key=lambda key: key != "slopes"):
        for j in _positions(key, names, p, intercept):
            _check(prior[key], names[j], j == intercept, family)
            each[j] = prior[key]
    return JointPrior(each, family.link) if any(each) else None


def _positions(key: object, names: list[str], p: int, intercept: int | None) -> list[int]:
    if key in names:
        return [j for j, name in enumerate(names) if name == key]
    if key == "Intercept" and intercept is not None:
        return [intercept]
    if key == "slopes":
        if slopes := [j for j in range(p) if j != intercept]:
            return slopes
        raise ValueError(
            "The prior is for all slopes, and this model has none. Name the coefficient: "
            'prior={"Intercept": ...}.'
        )
    raise ValueError(
        f'The prior names {key!r}, which is not a coefficient. Use "slopes", or one of: '
        f"{listing(names, 20)}."
    )


def _check(prior: object, name: str, is_intercept: bool, family: Family) -> None:
    if prior is not None and not isinstance(prior, Prior):
        raise TypeError(
            f"The prior for {name} must be one of censlik.priors, such as Normal(0, 2.5), "
            f"not {prior!r}."
        )
    if isinstance(prior, Beta) and not (is_intercept and family.bounded):
        stated = "a probability, so it applies to the intercept of a binomial model"
    elif isinstance(prior, Gamma) and not (is_intercept and family.link == "log"):
        stated = "a rate, so it applies to the intercept of a Poisson or negative binomial model"
    else:
        return
    raise ValueError(
        f"{prior} is stated on {stated}, not to {name} of a {family.name} one. "
        "Use Normal or StudentT."
    )
