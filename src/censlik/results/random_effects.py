"""Fitted random effects, with intervals that allow for a poorly known variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from ..fitting.inference import critical_value
from .record import Record

if TYPE_CHECKING:
    import pandas as pd

    from ..mixed.effects import RandomEffects


def random_effects(record: Record, level: float) -> pd.DataFrame:
    effects = record.require_random("random_effects()")
    table = effects.table(record.terms, level)
    terms = table.index.get_level_values("term")
    added = dict(zip(effects.names, added_variances(effects), strict=True))
    by_term = {term: added[f"sd({term})"] for term in terms.unique()}
    df = np.maximum(terms.map(terms.value_counts()).to_numpy() - 1, 1)
    reach = critical_value(level, df) * np.sqrt(table.se**2 + terms.map(by_term).to_numpy())
    return table.assign(lower=table.estimate - reach, upper=table.estimate + reach)


def added_variances(effects: RandomEffects) -> Floats:
    """For each component that is an sd, what intervals add to the variance of a fitted effect.

    That variance is a level's sampling variance times the shrinkage sd^2 / (sd^2 + noise), so it
    vanishes with sd. G groups cannot tell a shrinkage under sqrt(2 / G) from 0: that is its floor.
    """
    layout, variance = effects.layout, effects.estimate**2
    least = np.sqrt(2 / _groups(effects))
    with np.errstate(invalid="ignore"):
        added = effects.noise * (least - variance / (variance + effects.noise))
    return np.where((layout.kinds == layout.SD) & (added > 0) & (added < np.inf), added, 0)


def sd_growth(effects: RandomEffects) -> Floats:
    """The share by which intervals raise each sd, and its error, for its bias and skew.

    From G groups, the estimate's median is about one part in G too small, and the middle of the
    chi-square's interval lies three parts above it. This is halfway.
    """
    is_sd = effects.layout.kinds == effects.layout.SD
    return np.where(is_sd, 2 / np.maximum(_groups(effects) - 1, 1), 0)


def _groups(effects: RandomEffects) -> Indices:
    """The number of levels behind each component."""
    return np.array(effects.groups)[effects.layout.term[effects.layout.slots[:, 0]]]
