"""Fitted random effects, with intervals that allow for a poorly known variance."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._arrays import Floats, Indices
from ..fitting.inference import critical_value
from .record import Record

if TYPE_CHECKING:
    import pandas as pd

    from ..mixed.effects import RandomEffects


def random_effects(record: Record, level: float) -> pd.DataFrame:
    """Each level's effect. Its error allows for that of the parameters."""
    import pandas as pd

    from ..mixed.components import effect_name

    effects, terms = record.require_random("random_effects()"), record.terms
    owners = effects.layout.term
    # An effect is the random part of a row that has this level and column alone.
    names, labels, codes, picks = [], [], [], []
    for t, (term, levels) in enumerate(zip(terms, effects.structure.levels, strict=True)):
        for j, column in enumerate(term.columns):
            slot = np.arange(len(owners)) == owners.searchsorted(t) + j
            pick = slot if term.kind == "groups" else owners == t
            names.append(effect_name(term, column))
            labels.append(term.levels.to_flat_index().to_numpy(object)[levels])
            codes.append(np.where(np.arange(len(terms))[:, None] == t, levels, -1))
            picks.append(np.repeat(pick[:, None], len(levels), axis=1))
    rows = [replace(term, codes=own) for term, own in zip(terms, np.hstack(codes), strict=True)]
    estimate, variance, slopes = effects.fitted(rows, np.hstack(picks))
    variance += np.square(slopes @ effects.root).sum(axis=1)
    counts = np.array([len(each) for each in labels])
    added = added_variances(effects)[[effects.names.index(f"sd({name})") for name in names]]
    critical = critical_value(level, np.maximum(counts - 1, 1))
    reach = np.repeat(critical, counts) * np.sqrt(variance + added.repeat(counts))
    keys = [np.array(names, object).repeat(counts), np.concatenate(labels)]
    return pd.DataFrame(
        np.column_stack([estimate, np.sqrt(variance), estimate - reach, estimate + reach]),
        pd.MultiIndex.from_arrays(keys, names=["term", "level"]),
        ["estimate", "se", "lower", "upper"],
    )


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
