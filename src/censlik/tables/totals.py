"""Rows that sum other rows, and so would count them twice.

Three searches propose which rows are totals, and of which others. A proposal is accepted if the
sums hold so closely, so often or in so many columns that chance is no explanation.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import chain, islice, product
from math import comb
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Floats
from ..errors import ROWS, DataError, RowLabels
from ..wording import option, plural, quoted
from .cells import Cells, is_numeric, located
from .notation import Relation, relation_of

Label = tuple[str, list[str | float | None]]  # a column, and the cells that only totals have there

_CHANCE = 2e-3  # a proposal is accepted below this, which about 1 small random table in 3,000 meets
_MOST_COLUMNS = 30  # of amounts, and of labels
_TIERS = (1, 2, 3)
# Where to sample rows. Steps of the golden ratio cannot fall in with a table's repeating pattern.
_SPREAD = np.arange(1, 201) * 0.6180339887498949 % 1
_WORDED = 1e-3  # multiplies the chance where a label says Total, so that looser sums convince
_TOTAL_WORD = re.compile(
    r"\b((sub)?tota+l\w*|totaux|all|both|sum|summ[ae]|suma|overall|national|\w*gesamt\w*|zusammen"
    r"|ensemble|tou[st]e?s?|tod[ao]s|alle|samtliga|i alt|yhteensä|razem|ogółem|celkem|spolu"
    r"|összesen|toplam|ukupno|kokku|jumlah|всего|итого|σύνολο)\b|[合総总總小][計计数數]|합계",
    re.I,
)


class Amounts(NamedTuple):
    """A column that may add up."""

    name: Hashable
    values: Floats  # 0 where hidden
    hidden: np.ndarray
    before: Floats  # the sum of the rows before each, and of all
    unit: float  # what the values are rounded to


class Totals(NamedTuple):
    rows: np.ndarray
    owner: np.ndarray  # for each row, which of `rows` sums it, or -1
    freedom: float  # how many such proposals chance had to choose from
    tiers: int = 1  # how often the parts hold each case, since they may have subtotals too
    may_lack_parts: bool = False


def judge_totals(
    frame: pd.DataFrame,
    columns: Sequence[str],
    *,
    totals: Literal["raise", "drop", "keep"] = "raise",
    by: Collection[str] = (),
    labels: RowLabels | None = None,
) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Refuse or leave out the totals of `columns`, and those that `read_table` saw in the file.

    Gives the rows to keep, unless they are all, and a note. A total is no harm in a fit of its own.
    """
    if totals not in ("raise", "drop", "keep"):
        raise ValueError(f"totals must be 'raise', 'drop' or 'keep', not {totals!r}.")
    remembered = frame.attrs.get("totals", ())
    if totals == "keep" or remembered == "keep":
        return None, ()
    found = [*find_totals(frame, columns)]
    for name, cells in remembered:
        if list(frame).count(name) != 1:
            continue
        if (mask := _holds(frame[name], cells)).any() and not mask.all():
            found.append((np.flatnonzero(mask), (name, cells)))
    found = [(rows, label) for rows, label in found if not _label(frame[list(by)], rows)]
    if not found:
        return None, ()
    rows = np.unique(np.concatenate([rows for rows, _ in found]))
    labels = labels or RowLabels(frame.index)
    if totals == "drop":
        public = labels if "line" in frame.index.names else labels._replace(given=None)
        note = f"Dropped {plural(len(rows), 'Total row')}: {public.describe(rows)}"
        return np.isin(np.arange(len(frame)), rows, invert=True), (note,)
    named = dict(label for _, label in found if label)
    cited = "; ".join(
        f"{quoted(cells[0] or '')} in {quoted(name)}" for name, cells in named.items()
    )
    message = (
        f"The table holds totals{f' ({cited})' * bool(cited)} in {ROWS}. They sum other rows, "
        f"which a fit would count twice. Leave them out with {option('totals', 'drop')}, or give "
        f"{option('totals', 'keep')} if they are rows like any other."
    )
    raise located(DataError(message, rows, column=next(iter(named), None), option="totals"), labels)


def _label(frame: pd.DataFrame, rows: np.ndarray) -> Label | None:
    """A column, of text if possible, and the cells that only these rows have in it."""
    for name, column in sorted(_label_columns(frame), key=lambda item: is_numeric(item[1])):
        cells = [None if pd.isna(c) else c for c in column.iloc[rows].drop_duplicates().tolist()]
        plain = all(isinstance(cell, str | int | float | None) for cell in cells)
        if plain and len(cells) <= 1000 and _holds(column, cells).sum() == len(rows):
            return name, cells
    return None


def _holds(column: pd.Series, cells: Sequence[object]) -> np.ndarray:
    found = column.isin([cell for cell in cells if cell is not None])
    return (found | column.isna() if None in cells else found).to_numpy(bool)


def find_totals(
    frame: pd.DataFrame, columns: Sequence[Hashable]
) -> Iterator[tuple[np.ndarray, Label | None]]:
    """The positions and label of each set of totals, until the rest of the table has none."""
    rest, left = frame, np.arange(len(frame))
    while len(left) > 2 and (rows := _first_totals(rest, columns)) is not None:
        label = _label(rest, rows)
        yield np.flatnonzero(_holds(frame[label[0]], label[1])) if label else left[rows], label
        left = np.delete(left, rows)
        rest = frame.take(left)


def _first_totals(frame: pd.DataFrame, columns: Sequence[Hashable]) -> np.ndarray | None:
    labels = _label_columns(frame)
    read = filter(None, (_amounts(frame[name]) for name in columns[:_MOST_COLUMNS]))
    # Copies of a column, such as Year and Year Code, are one piece of evidence.
    amounts = list({column.before[-1]: column for column in read}.values())
    searches = (_levels(amounts, labels), *map(_blocks, amounts), *map(_grand_total, amounts))
    for proposal in chain(*searches):
        found = [
            (c, k) for k, a in enumerate(amounts) if (c := _coincidence(a, proposal)) is not None
        ]
        if not found:
            continue
        chances, best = len(amounts) * np.sort([c for c, _ in found]), amounts[min(found)[1]]
        chance = chances[0] * np.prod(np.minimum(chances[1:], 1)) * proposal.freedom
        texts = [label for name, label in labels if not is_numeric(label) and name != best.name]
        chance *= _rarity(best, proposal)
        if chance * _WORDED < _CHANCE and chance * _label_odds(texts, proposal) < _CHANCE:
            return proposal.rows
    return None


def _label_columns(frame: pd.DataFrame) -> list[tuple[str, pd.Series]]:
    def is_searchable(column: pd.Series) -> bool:
        if column.dtype == object:
            return all(isinstance(cell, Hashable) for cell in column.array[:100])
        return bool(column.dtype != "float16")

    return [item for item in islice(frame.items(), _MOST_COLUMNS) if is_searchable(item[1])]


def _amounts(column: pd.Series) -> Amounts | None:
    if not is_numeric(column):
        glance = set(map(str, column.array[(_SPREAD[:20] * len(column)).astype(int)].tolist()))
        if not any(relation_of(cell[:40]) for cell in glance):
            return None
    cells = Cells(column)
    values = cells.values
    if cells.codes is not None:
        relation, values, _ = cells.read("," if cells.proven_marks() == {","} else ".")
        values[(relation != Relation.EQUAL) | cells.where("padded").any()] = np.nan
    if 2 * values.min() > values.max():  # as in years, no row can be the sum of two
        return None
    hidden = ~((values >= 0) & (values < 2**53))  # negative counts are codes for hidden cells
    values = cells.spread(np.where(hidden, 0, values) if hidden.any() else values)
    before = np.zeros(len(values) + 1)
    np.cumsum(values, out=before[1:])
    unit = _unit(values[:1000])
    return Amounts(column.name, values, cells.spread(hidden), before, unit) if before[-1] else None


def _grand_total(column: Amounts) -> Iterator[Totals]:
    """The largest row, as the total of all others."""
    n, row = len(column.values), column.values.argmax()
    tiers = round(column.before[-1] / column.values[row]) - 1
    if tiers <= _TIERS[-1]:
        owner = np.where(np.arange(n) == row, -1, 0)
        freedom = (1 if row in (0, n - 1) else 3 * n) * (1 if tiers < 2 else 100)
        yield Totals(np.array([row]), owner, freedom, max(tiers, 1))


def _blocks(column: Amounts) -> Iterator[Totals]:
    """Blocks of rows that fill the table, each under or each over its total."""
    n = len(column.values)
    for upward in (False, True):
        before = -column.before[::-1] if upward else column.before
        for tiers, first in product(_TIERS[::-1], (0, 1)):  # the first row may be a grand total
            if len(starts := _block_starts(before, first, tiers)) > 1:
                sizes = np.diff([*starts, n])
                owner = np.append(np.full(first, -1), np.repeat(np.arange(len(starts)), sizes))
                owner[starts] = -1
                rows = n - 1 - np.array(starts) if upward else np.array(starts)
                freedom = 4 * tiers**3 * float(np.prod(sizes[:3] - 1.0))
                yield Totals(rows, owner[::-1] if upward else owner, freedom, tiers)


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


def _levels(amounts: list[Amounts], labels: list[tuple[str, pd.Series]]) -> Iterator[Totals]:
    """A level of one column, as the total of the other levels in the groups that others make."""
    if not amounts:
        return
    # Rows drawn in proportion to their amounts show at a glance which level holds half the sum.
    heavy = (a.before.searchsorted(_SPREAD * a.before[-1], "right") - 1 for a in amounts)
    drawn = np.stack([(_SPREAD * len(amounts[0].values)).astype(int), *heavy])
    for name, label in labels:
        codes, cells = label.array.take(drawn.ravel()).factorize(use_na_sentinel=False)
        by_row, *by_amount = (np.bincount(c, None, len(cells)) for c in codes.reshape(drawn.shape))
        is_heavy = np.greater(by_amount, np.maximum(0.38 * len(_SPREAD), 1.15 * by_row))
        is_larger = (by_row < 0.6 * len(_SPREAD)) & (np.max(by_amount, axis=0) > 1.15 * by_row)
        words: list[object] = [] if is_numeric(label) else cells.tolist()
        is_worded = is_larger & ([bool(_TOTAL_WORD.search(str(word))) for word in words] or False)
        for code in np.flatnonzero(is_heavy.any(axis=0) | is_worded)[:5]:
            is_total = _holds(label, [None if pd.isna(cells[code]) else cells[code]])
            heavy_in = [a for k, a in enumerate(amounts) if is_heavy[k, code] and a.name != name]
            if is_total.sum() > 1 and (is_worded[code] or heavy_in):
                for proposal in _groups(is_total, [key for other, key in labels if other != name]):
                    yield proposal
                    yield from _without_overlap(proposal, label, (heavy_in or amounts)[0])


def _groups(is_total: np.ndarray, keys: list[pd.Series]) -> Iterator[Totals]:
    """Match parts to totals by more and more of the columns that they have in common."""
    rows, group = np.flatnonzero(is_total), np.zeros(len(is_total), np.int64)
    matched = 0
    for key in keys:
        codes, levels = pd.factorize(key)
        finer, groups = pd.factorize(group * (len(levels) + 1) + codes + 1)
        sizes = np.bincount(finer[~is_total], minlength=len(groups))
        if (sizes[finer[rows]] > 0).mean() < 0.3:  # the totals have values of their own here
            continue
        group, owner = finer, np.full(len(groups), -1)
        owner[group[rows]] = np.arange(len(rows))
        if (owner >= 0).sum() == len(rows) and matched != (matched := sizes[owner >= 0].sum()):
            yield Totals(rows, np.where(is_total, -1, owner[group]), 2, may_lack_parts=True)


def _without_overlap(proposal: Totals, label: pd.Series, column: Amounts) -> Iterator[Totals]:
    """Where levels overlap, as 0-17 does 5-14, those that least squares finds to make the total."""
    if column.values[proposal.owner >= 0].sum() <= 1.01 * column.values[proposal.rows].sum():
        return
    codes, levels = pd.factorize(label, use_na_sentinel=False)
    if not 3 < len(levels) <= _MOST_COLUMNS:
        return
    from scipy.optimize import lsq_linear

    totals = column.values[proposal.rows[:200]]  # so many groups are enough
    is_part = (proposal.owner >= 0) & (proposal.owner < len(totals))
    parts = np.zeros((len(totals), len(levels)))
    np.add.at(parts, (proposal.owner[is_part], codes[is_part]), column.values[is_part])
    counted = lsq_linear(parts, totals, (0, np.inf), method="bvls").x > 0.5
    owner = np.where(counted[codes], proposal.owner, -1)
    yield proposal._replace(owner=owner, freedom=2 ** len(levels))


def _coincidence(column: Amounts, proposal: Totals) -> float | None:
    """The chance that unrelated rows of these sizes agree so well, or None if they do not agree."""
    values, hidden, owner = column.values, column.hidden, proposal.owner + 1

    def of_parts(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(owner, weights, len(proposal.rows) + 1)[1:]

    total, parts, count, unseen = values[proposal.rows], *map(of_parts, (values, None, hidden))
    parts = parts / proposal.tiers
    tested = ~hidden[proposal.rows] & (count > 0) & (total + parts > 0)
    if not (tested & (count > proposal.tiers) & (parts > 0)).any():
        return None
    excess, unit = total - parts, column.unit
    rounding = unit * np.sqrt(count + 1) * 0.75 * (unit != 1 or total >= 30)  # 2.6 deviations
    small = unseen * max(10 * min(unit, 1), 1.25 * values[values > 0].min())  # what is hidden

    def within(below: Floats, above: Floats) -> np.ndarray:
        return tested & (excess > -below - unit / 2) & (excess < above + unit / 2)

    def usual(agrees: np.ndarray) -> bool:
        return bool(agrees.sum() >= 0.9 * tested.sum())

    near = within(rounding, rounding + small)
    spread = np.maximum(np.sqrt(4 * np.pi * unit * total), 0.3 * total) + unit
    # Hidden parts can only leave a total too large, by a few each. Rounding errs both ways.
    gap = np.where(unseen > 0, np.abs(excess), 2 * np.abs(excess))
    chances = (np.maximum(gap, 3 * unseen * min(unit, 1)) + unit) / spread
    # Equal parts, as in a trial's 2:1:1, and sums that repeat come from a design, not from adding.
    varied = of_parts(values**2) * of_parts(values > 0) > of_parts(values) ** 2 * (1 + 1e-9)
    is_copy = (count == 1) & (total >= 30 * unit)  # of its only part, and too large for a mere tie
    telling = np.flatnonzero(near & (varied | (unseen > 0) | (is_copy & proposal.may_lack_parts)))
    chances = chances[telling[np.unique(total[telling], return_index=True)[1]]]
    if usual(near):  # of the ten largest totals, each after the first must beat even odds
        return float(np.prod(np.minimum(2 * chances[-10:], 1)) / 2) if chances.size else 1
    # In an excerpt no group exceeds its total, and the few whole ones agree with it. Their chance
    # grows with the ways to pick them from all the groups.
    if proposal.may_lack_parts and not (tested & (excess < -rounding - unit / 2)).any():
        chances = np.sort(chances)[:10]
        ways = [float(comb(int(tested.sum()), k + 1)) for k in range(len(chances))]
        if (chance := 10 * np.min((np.cumprod(chances) * ways)[1:], initial=1)) < 0.1:
            return float(chance)
    # A total may come from another source, or take in cases of no part. A share that stays near a
    # half from year to year is one coincidence, however many the years.
    error = np.maximum(rounding, total / 100)
    large = 2 * unseen * parts / np.maximum(1, count - unseen)
    if not usual(within(error, rounding + total / 20 + small + large)):
        return None
    return 0.1 if usual(within(error, error)) else 30


def _unit(sample: Floats) -> float:
    for scale in 10.0 ** np.arange(7):
        steps = np.rint(sample * scale)
        if np.allclose(steps, sample * scale, 1e-12, 1e-6) and steps.max() < 2**53:
            common = np.gcd.reduce(steps.astype(np.int64)) if len(np.unique(steps)) > 3 else 1
            return float(np.gcd(common, 3000) / scale)
    return 1e-7


def _rarity(column: Amounts, proposal: Totals) -> float:
    """The chance that a row like the parts is as large as a typical total, on a log-t model."""
    from scipy.special import stdtr

    parts = np.log(column.values[(proposal.owner >= 0) & (column.values > 0)])
    size = len(parts) / len(proposal.rows)
    totals = column.values[proposal.rows]
    if size < 2 or not totals.any():
        return 0.5
    poisson = np.sqrt(min(column.unit, 1) / np.exp(parts.mean()))
    spread = max(parts.std(ddof=1), poisson, 0.1) * np.sqrt(1 + 1 / size)
    return float(stdtr(size - 1, (parts.mean() - np.log(totals[totals > 0]).mean()) / spread))


def _label_odds(texts: list[pd.Series], proposal: Totals) -> float:
    """How much the rows' labels count for or against a proposal."""

    def worded(cells: pd.Series) -> float:
        return float(
            np.mean([pd.isna(c) or bool(_TOTAL_WORD.search(str(c))) for c in cells.tolist()])
        )

    parts = np.flatnonzero(proposal.owner >= 0)[:100]
    if any(worded(c.iloc[proposal.rows[:20]]) == 1 and worded(c.iloc[parts]) < 0.1 for c in texts):
        return _WORDED
    return 1 if texts else 100  # totals come with names
