"""Whether some rows sum others more closely than chance would have it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from math import comb

import numpy as np

from .._arrays import Flags, Floats, Indices
from .._cached import cached_property


class Amounts:
    """A column that may add up. Its `values` are 0 where they are `hidden`."""

    def __init__(self, name: Hashable, values: Floats, hidden: Flags) -> None:
        self.name, self.values, self.hidden = name, values, hidden
        self.top = int(values.argmax())
        self.before = np.zeros(len(values) + 1)  # the sum of the rows before each, and of all
        np.cumsum(values, out=self.before[1:])

    @cached_property
    def unit(self) -> float:
        """What the values are rounded to."""
        sample = np.unique(self.values[:1000])
        for scale in 10.0 ** np.arange(7):
            steps = np.rint(sample * scale)
            if (np.abs(steps - sample * scale) <= 1e-6 + 1e-12 * steps).all() and steps[-1] < 2**53:
                common = np.gcd.reduce(steps.astype(np.int64)) if len(steps) > 3 else 1
                return float(np.gcd(common, 3000) / scale)
        return 1e-7


@dataclass
class Proposal:
    """Rows that may be totals: in each group, they would sum to what the other rows do."""

    rows: Indices
    group: Indices  # of each row, or -1
    freedom: float  # how many such proposals chance had to choose from
    tiers: int = 1  # how often the parts hold each case, since they may have subtotals too
    key: Hashable = None  # the column in which the totals are a level; groups may then lack parts

    @cached_property
    def part_of(self) -> Indices:
        """The group of each part, and -1 for any other row."""
        group = self.group.copy()
        group[self.rows] = -1
        return group

    @cached_property
    def count(self) -> Indices:
        """How many parts each group has."""
        return np.bincount(self.part_of + 1, minlength=self.group.max() + 2)[1:]

    def of_parts(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.part_of + 1, values, len(self.count) + 1)[1:]

    def of_totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.group[self.rows] + 1, values[self.rows], len(self.count) + 1)[1:]


def chance_of(proposal: Proposal, columns: list[Amounts], labelled: bool) -> float:
    """About how likely unrelated rows are to agree so well. `labelled` ones say Total."""
    chances = len(columns) * np.array([_coincidence(c, proposal, labelled) for c in columns])
    first, *others = np.sort(chances)
    if first == np.inf:
        return np.inf
    rarity = _rarity(columns[chances.argmin()], proposal)
    return float(first * np.prod(np.minimum(others, 1)) * proposal.freedom * rarity)


def _coincidence(column: Amounts, proposal: Proposal, labelled: bool) -> float:
    """The chance that unrelated rows of these sizes agree so well, or inf if they do not agree."""
    values, unit, count, of_parts = column.values, column.unit, proposal.count, proposal.of_parts
    total, parts = proposal.of_totals(values), of_parts(values) / proposal.tiers
    tested = (proposal.of_totals(column.hidden) == 0) & (count > 0) & (total + parts > 0)
    excess, is_level = total - parts, proposal.key is not None

    def within(below: Floats, above: Floats | float) -> Flags:
        return tested & (excess > -below - unit / 2) & (excess < above + unit / 2)

    def usual(agrees: Flags) -> bool:
        return bool(np.count_nonzero(agrees) >= 0.9 * np.count_nonzero(tested))

    rounding = unit * np.sqrt(count + 1) * 0.75 * (unit != 1 or total >= 30)  # 2.6 deviations
    error = np.maximum(rounding, total / 100)  # of a total that comes from another source
    if not usual(within(error, np.inf)):
        return np.inf
    unseen = of_parts(column.hidden)
    if not (tested & (count > proposal.tiers) & (parts + labelled * unseen > 0)).any():
        return np.inf
    small = unseen * max(10 * min(unit, 1), 1.25 * values[values > 0].min())  # what is hidden
    near = within(rounding, rounding + small)
    # Equal parts, as in a trial's 2:1:1, and sums that repeat come from a design, not from adding.
    varied = of_parts(values**2) * of_parts(values > 0) > (parts * proposal.tiers) ** 2 * (1 + 1e-9)
    varied &= count > proposal.tiers  # or the total is merely their mean
    telling = near & (varied | (unseen > 0))
    if is_level and (near & varied).any():  # beside true sums, so is a large copy of a sole part
        telling |= near & (count == 1) & (total >= 30 * unit)
    # Hidden parts can only leave a total too large, by a few each. Rounding errs both ways.
    gap = np.maximum(np.where(unseen > 0, 1, 2) * np.abs(excess), 3 * unseen * min(unit, 1))
    spread = np.maximum(np.sqrt(4 * np.pi * unit * total), 0.3 * total)
    chances = (gap + unit) / (spread + unit)
    chances = chances[telling][np.unique(total[telling], return_index=True)[1]]
    if usual(near):  # of the ten largest totals, each after the first must beat even odds
        return float(np.prod(np.minimum(2 * chances[-10:], 1)) / 2) if chances.size else 1
    # In an excerpt no group exceeds its total, and the few whole ones agree with it. Their chance
    # grows with the ways to pick them from all the groups.
    if is_level and (within(rounding, np.inf) == tested).all():
        chances = np.sort(chances)[:10]
        ways = [float(comb(int(tested.sum()), k + 1)) for k in range(len(chances))]
        if (chance := 10 * np.min((np.cumprod(chances) * ways)[1:], initial=1)) < 0.1:
            return float(chance)
    # A share that stays near a half from year to year is one coincidence, however many the years.
    if usual(within(error, error)):
        return 1 if is_level else 0.1
    if labelled and usual(within(error, np.where(unseen > 0, np.inf, error))):
        return 0.03  # a hidden part may be of any size
    # A total may also take in cases of no part.
    large = 2 * unseen * parts / np.maximum(1, count - unseen)
    return 50 if usual(within(error, rounding + total / 20 + small + large)) else np.inf


def _rarity(column: Amounts, proposal: Proposal) -> float:
    """The chance that a row like the parts is as large as a typical total, on a log-t model."""
    from scipy.special import stdtr

    parts = np.log(column.values[(proposal.part_of >= 0) & (column.values > 0)])
    size = len(parts) / len(proposal.rows)
    totals = column.values[proposal.rows]
    if size < 2 or not totals.any():
        return 0.5
    poisson = np.sqrt(min(column.unit, 1) / np.exp(parts.mean()))
    # Where many parts are hidden, those that show vary less than all of them do.
    least = 1 if proposal.of_parts(column.hidden).sum() > 3 * len(totals) else 0.1
    spread = max(parts.std(ddof=1), poisson, least) * np.sqrt(1 + 1 / size)
    return float(stdtr(size - 1, (parts.mean() - np.log(totals[totals > 0]).mean()) / spread))
