"""The families and links, and what the Python layer must know about each."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ._arrays import Floats

FamilyName = Literal["binomial", "poisson", "negative_binomial", "normal", "lognormal"]
Link = Literal["logit", "probit", "cloglog", "log", "identity"]


class Family(NamedTuple):
    name: FamilyName
    link: Link
    code: int  # censlik_family in censlik.h
    counts: bool
    size_keyword: str | None
    scale_name: str | None

    @property
    def logged(self) -> bool:
        """Whether the kernels work on log Y."""
        return self.name == "lognormal"

    @property
    def bounded(self) -> bool:
        """Whether Y is at most N."""
        return self.size_keyword == "trials"

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of prediction that are this family's own."""
        unit = "probability" if self.bounded else "rate" if self.counts else None
        scale = self.scale_name and self.scale_name.removeprefix("log_")
        return tuple(filter(None, ("median" if self.logged else unit, scale)))

    def to_kernel_scale(self, y: Floats | float) -> Floats:
        """Values of Y as a `Likelihood` keeps them."""
        if not self.logged:
            return np.asarray(y)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(y, 0))

    def from_kernel_scale(self, y: Floats | float) -> Floats:
        return np.asarray(np.exp(y) if self.logged else y)

    def support(
        self, size: Floats | float | None, window: tuple[Floats | float, Floats | float] | None
    ) -> tuple[Floats | float, Floats | float]:
        """The least and greatest values that could be recorded, on the kernels' scale."""
        least = 0.0 if self.counts else -np.inf
        most = size if self.bounded and size is not None else np.inf
        if window is None:
            return least, most
        return np.maximum(least, window[0]), np.minimum(most, window[1])

    def log_scale_error(self) -> ValueError:
        """For a call that gave a log_scale which this family lacks, or left out one it has."""
        need = f"needs log_scale ({self.scale_name})" if self.scale_name else "has no log_scale"
        return ValueError(f"The {self.name} family {need}.")


FAMILIES = (
    Family("binomial", "logit", 0, True, "trials", None),
    Family("binomial", "probit", 1, True, "trials", None),
    Family("binomial", "cloglog", 2, True, "trials", None),
    Family("poisson", "log", 3, True, "exposure", None),
    Family("negative_binomial", "log", 4, True, "exposure", "log_alpha"),
    Family("normal", "identity", 5, False, "replicates", "log_sigma"),
    Family("lognormal", "identity", 6, False, None, "log_sigma"),
)
FAMILY_NAMES = tuple(dict.fromkeys(family.name for family in FAMILIES))
_BY_NAME_AND_LINK: dict[tuple[str, str | None], Family] = {
    (family.name, link): family for family in reversed(FAMILIES) for link in (None, family.link)
}


def find_family(name: str, link: str | None = None) -> Family:
    """The family of that name, with its first link unless another is given."""
    if isinstance(name, str) and (found := _BY_NAME_AND_LINK.get((name, link))):
        return found
    links = [family.link for family in FAMILIES if family.name == name]
    if links:
        raise ValueError(f"The {name} family has no link {link!r}. Use one of: {', '.join(links)}.")
    raise ValueError(f"Unknown family {name!r}. Use one of: {', '.join(FAMILY_NAMES)}.")
