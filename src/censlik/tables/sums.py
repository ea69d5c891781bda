"""Whether some rows sum others more closely than chance would have it."""

from __future__ import annotations

from collections.abc import Hashable
from math import comb
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Indices


class Amounts(NamedTuple):
    """A column that may add up."""

    name: Hashable
    values: Floats  # 0 where hidden
    hidden: Flags
    before: Floats  # the sum of the rows before each, and of all
    top: int  # the largest row

    @classmethod
    def of(cls, name: Hashable, values: Floats, hidden: Flags) -> Amounts:
        before = np.zeros(len(values) + 1)
        np.cumsum(values, out=before[1:])
        return cls(name, values, hidden, before, int(values.argmax()))


class Proposal(NamedTuple):
    """Rows that may be totals: in each group, they would sum to what the other rows do."""

    rows: Indices
    group: Indices  # of each row, or -1
    freedom: float  # how many such proposals chance had to choose from
    tiers: int = 1  # how often the parts hold each case, since they may have subtotals too
    key: Hashable = None  # the column in which the totals are a level; groups may then lack parts

    @property
    def part_of(self) -> Indices:
        """The group of each part, and -1 for any other row."""
        group = self.group.copy()
        group[self.rows] = -1
        return group


def chance_of(proposal: Proposal, columns: list[Amounts], labelled: bool) -> float:
    """About how likely unrelated rows are to agree so well. `labelled` ones say Total."""
    found = [(_coincidence(column, proposal, labelled), k) for k, column in enumerate(columns)]
    if (best := min(found))[0] == np.inf:
        return np.inf
    first, *others = sorted(len(columns) * chance for chance, _ in found)
    rarity = _rarity(columns[best[1]], proposal)
    return float(first * np.prod(np.minimum(others, 1)) * proposal.freedom * rarity)


def _coincidence(column: Amounts, proposal: Proposal, labelled: bool) -> float:
    """The chance that unrelated rows of these sizes agree so well, or inf if they do not agree."""
    values, hidden, rows = column.values, column.hidden, proposal.rows
    part_of, size = proposal.part_of + 1, proposal.group.max() + 2

    def of_parts(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(part_of, weights, size)[1:]

    def of_totals(weights: np.ndarray) -> np.ndarray:
        return np.bincount(proposal.group[rows] + 1, weights[rows], size)[1:]

    total, parts = of_totals(values), of_parts(values) / proposal.tiers
    count, unseen = of_parts(None), of_parts(hidden)
    tested = (of_totals(hidden) == 0) & (count > 0) & (total + parts > 0)
    if not (tested & (count > proposal.tiers) & (parts + labelled * unseen > 0)).any():
        return np.inf
    excess, unit = total - parts, _unit(values[:1000])
    rounding = unit * np.sqrt(count + 1) * 0.75 * (unit != 1 or total >= 30)  # 2.6 deviations
    small = unseen * max(10 * min(unit, 1), 1.25 * values[values > 0].min())  # what is hidden

    def within(below: Floats, above: Floats) -> Flags:
        return tested & (excess > -below - unit / 2) & (excess < above + unit / 2)

    def usual(agrees: Flags) -> bool:
        return bool(agrees.sum() >= 0.9 * tested.sum())

    near = within(rounding, rounding + small)
    spread = np.maximum(np.sqrt(4 * np.pi * unit * total), 0.3 * total) + unit
    # Hidden parts can only leave a total too large, by a few each. Rounding errs both ways.
    gap = np.where(unseen > 0, np.abs(excess), 2 * np.abs(excess))
    chances = (np.maximum(gap, 3 * unseen * min(unit, 1)) + unit) / spread
    # Equal parts, as in a trial's 2:1:1, and sums that repeat come from a design, not from adding.
    varied = of_parts(values**2) * of_parts(values > 0) > of_parts(values) ** 2 * (1 + 1e-9)
    is_copy = (count == 1) & (total >= 30 * unit)  # of its only part, and too large for a mere tie
    is_level = proposal.key is not None
    telling = np.flatnonzero(near & (varied | (unseen > 0) | (is_copy & is_level)))
    chances = chances[telling[np.unique(total[telling], return_index=True)[1]]]
    if usual(near):  # of the ten largest totals, each after the first must beat even odds
        return float(np.prod(np.minimum(2 * chances[-10:], 1)) / 2) if chances.size else 1
    # In an excerpt no group exceeds its total, and the few whole ones agree with it. Their chance
    # grows with the ways to pick them from all the groups.
    if is_level and not (tested & (excess < -rounding - unit / 2)).any():
        chances = np.sort(chances)[:10]
        ways = [float(comb(int(tested.sum()), k + 1)) for k in range(len(chances))]
        if (chance := 10 * np.min((np.cumprod(chances) * ways)[1:], initial=1)) < 0.1:
            return float(chance)
    # A total may come from another source, or take in cases of no part. A share that stays near a
    # half from year to year is one coincidence, however many the years.
    error = np.maximum(rounding, total / 100)
    if usual(within(error, error)):
        return 0.1
    if labelled and usual(within(error, np.where(unseen > 0, np.inf, error))):
        return 0.03  # a hidden part may be of any size
    large = 2 * unseen * parts / np.maximum(1, count - unseen)
    return 50 if usual(within(error, rounding + total / 20 + small + large)) else np.inf


def _unit(sample: Floats) -> float:
    """What some values are rounded to."""
    for scale in 10.0 ** np.arange(7):
        steps = np.rint(sample * scale)
        if (np.abs(steps - sample * scale) <= 1e-6 + 1e-12 * steps).all() and steps.max() < 2**53:
            common = np.gcd.reduce(steps.astype(np.int64)) if len(np.unique(steps)) > 3 else 1
            return float(np.gcd(common, 3000) / scale)
    return 1e-7


def _rarity(column: Amounts, proposal: Proposal) -> float:
    """The chance that a row like the parts is as large as a typical total, on a log-t model."""
    from scipy.special import stdtr

    parts = np.log(column.values[(proposal.part_of >= 0) & (column.values > 0)])
    size = len(parts) / len(proposal.rows)
    totals = column.values[proposal.rows]
    if size < 2 or not totals.any():
        return 0.5
    poisson = np.sqrt(min(_unit(column.values[:1000]), 1) / np.exp(parts.mean()))
    spread = max(parts.std(ddof=1), poisson, 0.1) * np.sqrt(1 + 1 / size)
    return float(stdtr(size - 1, (parts.mean() - np.log(totals[totals > 0]).mean()) / spread))
