"""The variance components of a fit, with intervals that allow for few groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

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
