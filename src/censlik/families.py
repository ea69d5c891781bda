"""The families and links, and what the Python layer must know about each."""

from __future__ import annotations

from typing import Literal, NamedTuple

FamilyName = Literal["binomial", "poisson", "negative_binomial", "normal", "lognormal"]
Link = Literal["logit", "probit", "cloglog", "log", "identity"]


class Family(NamedTuple):
    name: str
    link: str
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
_BY_NAME_AND_LINK = {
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
