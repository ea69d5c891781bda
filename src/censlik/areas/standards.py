"""Standard populations, and the weight that each gives to a table's age groups.

The figures are public: US 2000 (Census Bureau P25-1130) and WHO 2000-2025, both through the
National Cancer Institute's SEER programme, and Europe 2013 (Eurostat).
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import pairwise
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from .._arrays import Floats, as_floats
from ..errors import DataError
from ..wording import listing, quoted
from . import ids

Standard = Literal["us2000", "europe2013", "who"]
STANDARDS = get_args(Standard)
OwnStandard: TypeAlias = "Mapping[str, float] | Mapping[int, float] | pd.Series"

_FILLER = re.compile(r"\b(?:aged?s?|old|of)\b|(?<![a-z])(?:years?|yrs?|y)(?![a-z])|\s+")
_N = r"(\d{1,3})"
# Each form of label, and its first age and the first age past it.
_FORMS = (
    (rf"{_N}", lambda age: (age, age + 1)),
    (rf"{_N}(?:[-\u2010-\u2015_]|to){_N}", lambda first, last: (first, last + 1)),
    (rf"\[{_N},{_N}\)", lambda first, past: (first, past)),
    (rf"(?:<|under|lessthan|_lt){_N}", lambda past: (0, past)),
    (rf"(?:<=|≤){_N}|{_N}(?:and|or|&)(?:under|younger)", lambda last: (0, last + 1)),
    (
        rf"(?:>=|≥|_ge){_N}|{_N}(?:\+|plus|(?:and|or|&)(?:over|older|above|more))",
        lambda first: (first, math.inf),
    ),
    (rf"(?:>|over){_N}", lambda before: (before + 1, math.inf)),
)


def age_weights(ages: pd.Index, standard: Standard | OwnStandard) -> Floats:
    """The share of the standard population in each of these distinct age groups."""
    if isinstance(standard, (Mapping, pd.Series)):
        if len(own := dict(standard.items())) < len(standard):
            raise DataError("The standard has an age group twice.", option="standard")
        weights = _given_weights(ages, own)
    elif standard in STANDARDS:
        weights = _named_weights(ages, standard)
    else:
        raise ValueError(
            f"standard must be {listing(map(repr, STANDARDS))}, or a dict from each age "
            f"group to its weight, not {standard!r}."
        )
    return weights / weights.sum()


def _given_weights(ages: pd.Index, standard: Mapping[object, float]) -> Floats:
    weights, labels = as_floats(list(standard.values()), "standard", ""), ids.as_text(standard)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise DataError("A standard's weights must be finite, not negative, and not all 0.")
    at = labels.get_indexer(ids.as_text(ages))
    if (at < 0).any():
        raise DataError(
            f"The standard has no weight for the ages {listing(map(quoted, ages[at < 0]))}. "
            "A weight of 0 leaves an age group out.",
            option="standard",
        )
    if len(unused := np.setdiff1d(np.flatnonzero(weights), at)):
        raise DataError(
            f"No row has the standard's ages {listing(map(quoted, labels[unused]))}.",
            option="standard",
        )
    return weights[at]


def _named_weights(ages: pd.Index, name: str) -> Floats:
    with files("censlik").joinpath("data/standard_populations.csv").open() as file:
        table = pd.read_csv(file).query("standard == @name")
    cuts, people = table["from_age"].to_numpy(), table["population"].to_numpy(np.float64)
    labels = ids.as_text(ages)
    spans = [_age_range(label) for label in labels]
    for label, span in zip(labels, spans, strict=True):
        for end in span:
            if end < math.inf and end not in cuts:
                raise DataError(
                    f"The age group {quoted(label)} splits one of the {name} standard's, which has "
                    f"no boundary at {end}. Merge age groups, or give weights of your own.",
                    option="standard",
                )
    weights = np.array([people[(first <= cuts) & (cuts < past)].sum() for first, past in spans])
    if gaps := _uncovered(labels, spans):
        own = dict(zip(ages.tolist(), map(int, weights), strict=True))
        raise DataError(
            f"The age groups do not cover the {name} standard: ages {listing(gaps)} are in none. "
            f"To standardise over the ages that you have, give standard={own}.",
            option="standard",
        )
    return weights


def _age_range(label: str) -> tuple[int, float]:
    text = _FILLER.sub("", label.lower())
    for pattern, ends in _FORMS:
        if found := re.fullmatch(pattern, text):
            first, past = ends(*(int(number) for number in found.groups() if number))
            if first < past:
                return first, past
    raise DataError(
        f"The age {quoted(label)} is no range of years, such as '< 1 year', '5-14' or '85+'. "
        "Remove those rows before the fit, or give weights of your own.",
        option="age",
    )


def _uncovered(labels: pd.Index, spans: Sequence[tuple[int, float]]) -> list[str]:
    ordered = [((0, 0), ""), *sorted(zip(spans, labels, strict=True)), ((math.inf, math.inf), "")]
    gaps = []
    for ((_, past), earlier), ((first, _), later) in pairwise(ordered):
        if first < past:
            message = f"The age groups {quoted(earlier)} and {quoted(later)} overlap. Remove one."
            raise DataError(message, option="age")
        if first > past:
            gaps.append(f"{past} and over" if first == math.inf else f"{past} to {first - 1}")
    return gaps
