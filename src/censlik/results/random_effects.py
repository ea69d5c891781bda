"""Fitted random effects, with intervals that allow for a poorly known variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats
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

    That variance is the noise of a level's own estimate times its reliability. G groups cannot
    tell a reliability under sqrt(2 / G) from 0, where the intervals would shrink to points.
    """
    layout, variance = effects.layout, effects.estimate**2
    least = np.sqrt(2 / np.array(effects.groups))[layout.term[layout.slots[:, 0]]]
    with np.errstate(invalid="ignore"):
        added = effects.noise * (least - variance / (variance + effects.noise))
    return np.where((layout.kinds == layout.SD) & (added > 0) & (added < np.inf), added, 0)
