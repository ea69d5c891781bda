"""Estimates with their uncertainty, as results return them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex

from .._arrays import Floats, Indices
from ..wording import listing

if TYPE_CHECKING:
    import pandas as pd


class Estimate(NamedTuple):
    """A quantity, its standard error and the ends of its interval: numbers, or arrays alike.

    Examples
    --------
    >>> fit = cl.fit([3, 5, 4, 8], family="poisson")
    >>> round(fit.delta(lambda b: np.exp(b[0])).estimate, 6)
    5.0
    """

    estimate: Floats | float
    se: Floats | float
    lower: Floats | float
    upper: Floats | float


def estimate_frame(
    columns: Floats, index: pd.Index | Indices | Sequence[object] | None
) -> pd.DataFrame:
    """A DataFrame from the fields of an `Estimate`, stacked, and then any p- and q-values."""
    import pandas as pd

    return pd.DataFrame(columns.T, index, _fields(len(columns)).view(), copy=False)


@cache
def _fields(count: int) -> pd.Index:
    import pandas as pd

    return pd.Index([*Estimate._fields, "p_value", "q_value"][:count])


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def position_of(term: str | SupportsIndex | None, names: Sequence[str]) -> int:
    """Where a coefficient stands, given its name or its position. None is the first slope."""
    if term is None:
        sloped = len(names) > 1 and names[1] not in ("log_sigma", "log_alpha")
        return int(sloped and names[0] in ("Intercept", "const"))
    if isinstance(term, str) and term in names:
        return names.index(term)
    if isinstance(term, SupportsIndex) and -len(names) <= int(term) < len(names):
        return int(term) % len(names)
    raise ValueError(
        f"There is no term {term!r}. Give a position, or one of: {listing(names, 20)}."
    )
