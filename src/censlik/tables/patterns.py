"""The ways in which totals stand among their parts. Each search proposes rows that may be so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from .._arrays import Floats, Indices
from .sums import Amounts, Proposal

_MOST_TIERS = 3
_MOST_OVERLAPPING = 30  # levels


def level_totals(
    column: Amounts, codes: Indices, level: int, keys: Iterable[Indices]
) -> Iterator[Proposal]:
    """The rows of one level, matched to parts by more and more of the keys that they share."""
    is_total = codes == level
    rows, group, matched = np.flatnonzero(is_total), np.zeros(len(codes), np.int64), 0
    for key in keys if len(rows) > 1 else ():
        finer, groups = pd.factorize(group * (int(key.max()) + 1) + key)
        own, sizes = finer[rows], np.bincount(finer, ~is_total)
        if (sizes[own] > 0).mean() < 0.3:  # the totals have values of their own here
            continue
        group, owner = finer, np.full(len(groups), -1)
        owner[own] = np.arange(len(rows))
        if (owner >= 0).sum() == len(rows) and matched != (matched := sizes[own].sum()):
            freedom = 0.05 * max(2, matched / len(rows))  # any part's level might have been chosen
            yield from _with_overlap(Proposal(rows, owner[group], freedom), codes, column)
    if not matched and 1 < len(rows) <= len(codes) / 3:  # several in a group, as regions in a year
        yield Proposal(rows, np.where(np.isin(group, group[rows]), group, -1), 3)
        yield from _apart(column, rows, 1)


def _with_overlap(proposal: Proposal, codes: Indices, column: Amounts) -> Iterator[Proposal]:
    """A proposal as it is, and as it would be if the other levels overlap or have subtotals."""
    yield proposal
    part_of, totals = proposal.part_of, column.values[proposal.rows]
    ratio = proposal.of_parts(column.values).sum() / (totals.sum() or np.inf)
    if 1 < round(ratio) <= _MOST_TIERS:
        yield replace(proposal, tiers=round(ratio), freedom=100 * proposal.freedom)
    codes, levels = pd.factorize(codes)
    if ratio <= 1.01 or not 3 < len(levels) <= _MOST_OVERLAPPING:
        return
    from scipy.optimize import lsq_linear

    # Where 0-17 overlaps 5-14, least squares over some groups finds the levels that make the total.
    is_part, table = (part_of >= 0) & (part_of < 200), np.zeros((len(totals[:200]), len(levels)))
    np.add.at(table, (part_of[is_part], codes[is_part]), column.values[is_part])
    counted = lsq_linear(table, totals[:200], (0, np.inf), method="bvls").x > 0.5
    group = np.where(counted[codes] | (part_of < 0), proposal.group, -1)
    yield replace(proposal, group=group, freedom=2 ** len(levels))


def grand_total(column: Amounts) -> Iterator[Proposal]:
    """The largest row, as the total of all others."""
    n, row = len(column.values), column.top
    tiers = max(1, round(column.before[-1] / column.values[row]) - 1)
    if tiers <= _MOST_TIERS:
        at_an_end = 0.5 if column.hidden.any() else 1  # a hidden part blurs even a true sum
        freedom = (at_an_end if row in (0, n - 1) else 3 * n) * (1 if tiers < 2 else 100)
        yield Proposal(np.array([row]), np.zeros(n, np.int64), freedom, tiers)


def run_at_an_end(column: Amounts) -> Iterator[Proposal]:
    """Rows at either end that hold a half or a third of the sum, less any grand total."""
    n, top, before = len(column.values), column.top, column.before
    shares = [before[-1] / 2, before[-1] / 3]
    if 2.9 < before[-1] / column.values[top] < 4.1:
        before = before - (np.arange(n + 1) > top) * column.values[top]
        shares = [column.values[top]]
    for share in shares:
        for rows in (
            range(_nearest(before, share)),
            range(_nearest(before, before[-1] - share), n),
        ):
            # Each holds at least twice as much as the others, on average.
            if 1 < len(rows) <= 1 + n * share / (2 * before[-1] - share):
                yield from _apart(column, np.arange(rows.start, rows.stop), 10 * n)


def _apart(column: Amounts, rows: Indices, freedom: float) -> Iterator[Proposal]:
    """Rows that sum the others as regions do their districts: together, or else each in turn."""
    values, top = column.values, column.top
    regions = rows[rows != top]
    if abs(values[regions].sum() - values[top]) <= 0.002 * values[top]:
        rows, freedom = np.union1d(rows, top), 0.1  # a grand total agrees with them too
    else:
        regions = rows
    group = np.zeros(len(values), np.int64)
    group[rows] = -1
    parts = np.flatnonzero(group == 0)
    before = np.append(0, np.cumsum(values[parts]))
    tiers = round(before[-1] / max(values[regions].sum(), 1e-300))
    short = tiers * values[regions].sum() - before[-1]  # by what is hidden, or by rounding
    adds_up = abs(short) < before[-1] / 100 + 10 * column.hidden.sum() + len(parts) ** 0.5
    if adds_up and 0 < tiers < _MOST_TIERS and 1 < len(regions) <= len(parts) / (2 * tiers):
        group[regions] = 0
        yield Proposal(rows, group.copy(), freedom * tiers**3, tiers)
        ends = [_nearest(before, tiers * end) for end in np.cumsum(values[regions[:-1][:1000]])]
        group[regions] = np.minimum(np.arange(len(regions)), len(ends))
        group[parts] = np.searchsorted(ends, np.arange(len(parts)), "right")
        ways = float(np.prod(np.diff([0, *ends[:3]]) + 1))
        yield Proposal(rows, group, freedom * tiers**3 * ways, tiers)


def _nearest(ascending: Floats, value: float) -> int:
    at = min(max(1, int(ascending.searchsorted(value))), len(ascending) - 1)
    return at - bool(value - ascending[at - 1] < ascending[at] - value)


def blocks(column: Amounts) -> Iterator[Proposal]:
    """Blocks of rows that fill the table, each under or each over its total."""
    n = len(column.values)
    for upward in (False, True):
        before = -column.before[::-1] if upward else column.before
        for tiers, first in product(range(_MOST_TIERS, 0, -1), (0, 1)):  # 0 may be a grand total
            if len(starts := _block_starts(before, first, tiers)) > 1:
                sizes = np.diff([*starts, n])
                group = np.append(np.full(first, -1), np.repeat(np.arange(len(starts)), sizes))
                rows = n - 1 - np.array(starts) if upward else np.array(starts)
                freedom = 4 * tiers**3 * float(np.prod(sizes[:3] - 1.0))
                yield Proposal(rows, group[::-1] if upward else group, freedom, tiers)


def _block_starts(before: Floats, row: int, tiers: int) -> list[int]:
    """Take a row for a total and skip the rows that it can hold, and so on. Empty if that fails."""
    starts, doubtful = [], 0
    while row < len(before) - 1:
        starts.append(row)
        top, held = before[row + 1], tiers * (before[row + 1] - before[row])
        end = before.searchsorted(top + held * (1 + 1e-9), "right") - 1
        if before[end] - top < held:  # rounded parts may sum to more
            end = before.searchsorted(top + held * 1.01 + 1, "right") - 1
        # Any row is about the mean of the next few, so a block must be longer than its tiers.
        doubtful += end <= row + 1 + tiers or held < 10 * tiers or before[end] - top < 0.9 * held
        if end == row + 1 or doubtful > 2.5 + len(starts) / 2:
            return []
        row = int(end)
    return starts
