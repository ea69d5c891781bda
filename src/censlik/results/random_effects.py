"""Variance components and fitted random effects, with intervals that allow for few groups."""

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


def variance_components(record: Record, level: float) -> pd.DataFrame:
    """The table of components, with the analysis of variance's interval for each group's sd.

    The groups' own estimates vary by sd^2 plus their noise, and that total is a chi-square. So an
    interval may begin at 0, and an estimate of 0 has an upper end. The number of equal groups and
    their noise are matched to the error of sd^2, since a wholly censored group says little.
    Walks, spatial terms and correlations keep their Wald intervals.
    """
    from scipy.special import chdtri

    effects = record.require_random("variance_components()")
    table, layout = _wald_table(effects, level), effects.layout
    spread = record.inference.coefficients
    # The share of the groups that the mean leaves, from how much its errors were widened.
    left = np.fmin.reduce((spread.se / spread.t_se)[: record.p] ** 2, initial=1)
    for j, term in enumerate(layout.term[layout.slots[:, 0]]):
        if layout.kinds[j] != layout.SD or record.terms[term].kind != "groups":
            continue
        sd, levels, groups = effects.estimate[j], effects.groups[term], effects.informative[j]
        noise, error = effects.noise[j] * groups / levels, sd * table["se"].iloc[j] * np.sqrt(2)
        if error > 0:  # the larger the variance, the more alike the groups count
            groups = np.clip(((sd**2 + effects.noise[j]) / error) ** 2, groups, levels)
            noise = max(error * np.sqrt(groups) - sd**2, 0)
        share = np.clip(left, 1 - record.p / groups, 1 - 1 / groups)
        df = max(groups * share, 1)
        totals = (sd**2 + noise) * groups / chdtri(df, [(1 - level) / 2, (1 + level) / 2])
        table.iloc[j, 2:] = np.sqrt(np.maximum(totals - noise, 0))
    return table


def _wald_table(effects: RandomEffects, level: float) -> pd.DataFrame:
    """Intervals are symmetric in log sd, atanh cor and logit share. A boundary has none."""
    import pandas as pd

    estimate, kinds = effects.estimate, effects.layout.kinds
    se = np.where(effects.boundary, np.nan, np.sqrt(effects.cov.diagonal()[-len(kinds) :]))
    reach = np.array([[-1], [1]]) * critical_value(level) * se
    with np.errstate(all="ignore"):
        sd = estimate * np.exp(reach / estimate)
        share = 1 / (1 + (1 / estimate - 1) * np.exp(-reach / (estimate * (1 - estimate))))
        correlation = np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))
    lower, upper = np.choose(kinds, [sd, sd, share, correlation])
    columns = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.Index(effects.names, name="component"))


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
