"""Rows that sum other rows, and so would count them twice.

Each search proposes which rows are totals, and of which others. A proposal is accepted if its
sums hold so closely, so often or in so many columns that chance is no explanation.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import chain, product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Flags, Floats, Indices
from ..errors import ROWS, DataError
from ..wording import option, plural, quoted
from .cells import Table, is_numeric, located
from .notation import Relation, forms_of
from .sums import Amounts, Proposal, chance_of

TotalsOption = Literal["raise", "drop", "keep"]
Label = tuple[str, list[object]]  # a column, and the cells that only totals have there

_CHANCE = 2e-3  # a proposal is accepted below this, which about 1 small random table in 3,000 meets
_MOST_COLUMNS = 30  # of amounts, and of labels
_MOST_TIERS = 3
# Where to sample rows. Steps of the golden ratio cannot fall in with a table's repeating pattern.
_SPREAD = np.arange(1, 201) * 0.6180339887498949 % 1
_TOTAL_WORD = re.compile(
    r"\b((sub)?tota+l\w*|totaux|all|both|sum|summ[ae]|suma|overall|national|\w*gesamt\w*|zusammen"
    r"|ensemble|tou[st]e?s?|tod[ao]s|alle|samtliga|i alt|yhteensä|razem|ogółem|celkem|spolu"
    r"|összesen|toplam|ukupno|skupaj|kokku|kopā|iš viso|samtals|cyfanswm|guztira|gjithsej|ambos"
    r"|tutti|beide|persons|statewide|jumlah?|tổng|всего|итого|[ву]сього|общо|укупно|σύνολο)\b"
    r"|[合総总總小][計计数數]|全[国國体體]|합계|전체|مجموع|جمالي|סך הכל|कुल|รวม",
    re.I,
)


class Totals(NamedTuple):
    rows: Indices
    label: Label | None
    lacks_subtotals: bool = False  # the other rows count each case twice, for no cause found


def check_totals(totals: str) -> None:
    if totals not in ("raise", "drop", "keep"):
        raise ValueError(f"totals must be 'raise', 'drop' or 'keep', not {totals!r}.")


def judge_totals(
    table: Table, names: Sequence[str], *, totals: TotalsOption = "raise", by: Collection[str] = ()
) -> tuple[Flags | None, tuple[str, ...]]:
    """Refuse or leave out the totals of some columns, and those that `read_table` saw in the file.

    Gives the rows to keep, unless they are all, and a note. A total is no harm in a fit of its own.
    """
    check_totals(totals)
    frame, remembered = table.frame, table.frame.attrs.get("totals", ())
    if totals == "keep" or remembered == "keep":
        return None, ()
    search = _Search(table, names)
    found = search.run()
    for name, cells in (label for label in remembered if label[0] in search.keys):
        if 0 < len(rows := np.flatnonzero(_holds(frame[name], cells))) < len(frame):
            found.append(Totals(rows, (name, cells)))
    found = [own for own in found if not any(search.marks(name, own.rows) for name in by)]
    if not found:
        return None, ()
    if totals == "drop":
        dropped = rows_to_drop(found, table)
        labels = table.labels if "line" in frame.index.names else table.labels._replace(given=None)
        note = f"Dropped {plural(len(dropped), 'Total row')}: {labels.describe(dropped)}"
        return np.isin(np.arange(len(frame)), dropped, invert=True), (note,)
    advice = (
        "They sum other rows, which a fit would count twice. Leave them out with "
        f"{option('totals', 'drop')}"
    )
    raise _refusal(found, table, advice)


def find_totals(table: Table, names: Sequence[Hashable]) -> list[Totals]:
    """Each set of totals, until the rest of the table has none."""
    return _Search(table, names).run()


def rows_to_drop(found: list[Totals], table: Table) -> Indices:
    """All the totals, unless some are known to be there and cannot be told from their parts."""
    if any(own.lacks_subtotals for own in found):
        raise _refusal(found, table, "")
    return np.unique(np.concatenate([own.rows for own in found]))


def _refusal(found: list[Totals], table: Table, advice: str) -> DataError:
    if any(own.lacks_subtotals for own in found):
        advice = (
            "The other rows add up to a multiple of them, so there are subtotals too, which "
            "nothing tells from their parts. Filter out totals and subtotals yourself"
        )
    named = dict(own.label for own in found if own.label)
    cited = "; ".join(f"{quoted(cells[0] or '')} in {quoted(n)}" for n, cells in named.items())
    message = (
        f"The table holds totals{f' ({cited})' * bool(cited)} in {ROWS}. {advice}, or give "
        f"{option('totals', 'keep')} if they are rows like any other."
    )
    rows = np.unique(np.concatenate([own.rows for own in found]))
    error = DataError(message, rows, column=next(iter(named), None), option="totals")
    return located(error, table.labels)


def _holds(column: pd.Series, cells: Sequence[object]) -> Flags:
    found = column.isin([cell for cell in cells if cell is not None])
    return (found | column.isna() if None in cells else found).to_numpy(bool)


def _is_worded(cell: object) -> bool:
    return bool(_TOTAL_WORD.search(str(cell)))


class _Search:
    """The rows of a table that are not yet known to be totals, and their amounts."""

    def __init__(self, table: Table, names: Sequence[Hashable]) -> None:
        self.table, frame = table, table.frame
        self.left = np.arange(len(frame))
        first = frame.columns[:_MOST_COLUMNS].drop_duplicates(keep=False).tolist()
        self.keys = {name: frame[name] for name in first if _is_searchable(frame[name])}
        self._coded: dict[Hashable, tuple[Indices, np.ndarray]] = {}
        names = names[: _MOST_COLUMNS if len(frame) > 2 else 0]
        read = table.each(lambda name: _amounts(table, name), names)
        # Copies of a column, such as Year and Year Code, are one piece of evidence.
        self.amounts = list({column.before[-1]: column for column in read if column}.values())

    def run(self) -> list[Totals]:
        found: list[Totals] = []
        above = None  # the last totals, if their parts have subtotals
        while proposal := next((p for p in self._proposals(above) if self._holds(p, above)), None):
            found.append(self._named(proposal))
            kept = np.delete(np.arange(len(self.left)), proposal.rows)
            self.left, above = self.left[kept], proposal if proposal.tiers > 1 else None
            rest = (a for a in self.amounts if len(kept) > 2 and a.values[kept].any())
            self.amounts = [Amounts.of(a.name, a.values[kept], a.hidden[kept]) for a in rest]
        return [*found[:-1], found[-1]._replace(lacks_subtotals=True)] if above else found

    def coded(self, name: Hashable) -> tuple[Indices, np.ndarray]:
        """Each row's level in a column, and the levels."""
        if name not in self._coded:
            cells = self.table[name]
            self._coded[name] = (
                pd.factorize(cells.values, use_na_sentinel=False)
                if cells.codes is None
                else (cells.codes, cells.values)
            )
        return self._coded[name]

    def marks(self, name: Hashable, rows: Indices) -> bool:
        """Whether a column has levels that these rows of the table have, and no others."""
        codes = self.coded(name)[0]
        return bool(np.isin(codes, codes[rows]).sum() == len(rows))

    def _proposals(self, above: Proposal | None) -> Iterator[Proposal]:
        yield from self._levels() if self.amounts else ()
        for search in (_blocks, _run, _grand_total):
            yield from chain.from_iterable(map(search, self.amounts))
        if above and above.key is not None:  # look among the other levels, each summed
            codes = pd.factorize(self.coded(above.key)[0][self.left])[0]
            for a, search in product(self.amounts, (_blocks, _run)):
                summed = Amounts.of(a.name, np.bincount(codes, a.values), a.hidden[:0])
                for own in search(summed):
                    rows = np.flatnonzero(np.isin(codes, own.rows))
                    yield own._replace(rows=rows, group=own.group[codes], key=above.key)

    def _holds(self, proposal: Proposal, above: Proposal | None) -> bool:
        texts = [name for name, column in self.keys.items() if not is_numeric(column)]
        totals, parts = self.left[proposal.rows[:20]], self.left[proposal.part_of >= 0][:100]

        def share(name: Hashable, rows: Indices) -> float:
            cells = self._sample(name, rows)[1]
            return sum(pd.isna(c) is True or c == "" or _is_worded(c) for c in cells) / len(cells)

        texts = [name for name in texts if not self._has_amount(name, proposal.rows)]
        labelled = any(share(n, totals) == 1 and share(n, parts) < 0.1 for n in texts if parts.size)
        odds = 1e-3 if labelled or above else 1 if texts else 100  # totals come with names
        return chance_of(proposal, self.amounts, labelled) * odds < _CHANCE

    def _has_amount(self, name: Hashable, rows: Indices) -> bool:
        return any(a.name == name and not a.hidden[rows].all() for a in self.amounts)

    def _named(self, proposal: Proposal) -> Totals:
        """The totals, with any text or level that tells them from the rows that are left."""
        rows = self.left[proposal.rows]
        names = [n for n, column in self.keys.items() if not is_numeric(column)]
        names = [n for n in names if not self._has_amount(n, proposal.rows)]
        for name in [proposal.key] * (proposal.key is not None) + names:
            codes = self.coded(name)[0]
            levels, first = np.unique(codes[rows], return_index=True)
            holds = np.isin(codes, levels)
            if holds[self.left].sum() == len(rows) and len(levels) <= 1000:
                given = self.keys[name].array.take(rows[np.sort(first)]).tolist()
                cells = [None if pd.isna(cell) else cell for cell in given]
                if all(isinstance(cell, str | int | float | None) for cell in cells):
                    return Totals(np.flatnonzero(holds), (name, cells))
        return Totals(rows, None)

    def _sample(self, name: Hashable, rows: Indices) -> tuple[Indices, np.ndarray]:
        """As `coded` for a few rows of the table, without reading the others."""
        if name in self.table.known and not is_numeric(self.keys[name]):
            codes, levels = self.coded(name)
            codes, present = pd.factorize(codes[rows])
            return codes, levels[present]
        codes, levels = pd.factorize(self.keys[name].array.take(rows), use_na_sentinel=False)
        return codes, np.asarray(levels)

    def _levels(self) -> Iterator[Proposal]:
        """A level of one column, as the total of the others in the groups that the rest make."""
        # Rows drawn in proportion to their amounts show at a glance which level holds half the sum.
        heavy = (a.before.searchsorted(_SPREAD * a.before[-1], "right") - 1 for a in self.amounts)
        drawn = self.left[np.concatenate([(_SPREAD * len(self.left)).astype(int), *heavy])]
        by = np.arange(len(drawn)) // len(_SPREAD)
        for name in self.keys:
            codes, cells = self._sample(name, drawn)
            shares = np.bincount(by * len(cells) + codes, None, (by[-1] + 1) * len(cells))
            shares = shares.reshape(-1, len(cells)) / len(_SPREAD)
            by_row, by_amount = shares[0], shares[1:]
            by_amount[[a.name == name for a in self.amounts]] = 0
            is_heavy = by_amount > np.maximum(1.15 * by_row, np.minimum(0.38, 0.15 + by_row))
            is_larger = (by_amount.max(axis=0) > 1.15 * by_row) & (by_row < 0.6)
            is_heavy_at_all = is_heavy.any(axis=0)
            larger = np.flatnonzero((is_larger & (cells.dtype == object)) | is_heavy_at_all)
            for code in [k for k in larger if is_heavy_at_all[k] or _is_worded(cells[k])][:5]:
                whole = self.coded(name)[0]
                is_total = whole[self.left] == whole[drawn[np.argmax(codes == code)]]
                column = self.amounts[by_amount[:, code].argmax()]
                for proposal in self._groups(is_total, name, column) if is_total.sum() > 1 else ():
                    yield from _with_overlap(proposal, whole[self.left], column)

    def _groups(self, is_total: Flags, key: Hashable, column: Amounts) -> Iterator[Proposal]:
        """Match parts to totals by more and more of the columns that they have in common."""
        rows, group, matched = np.flatnonzero(is_total), np.zeros(len(is_total), np.int64), 0
        owner = np.zeros(1, np.int64)
        for name in (name for name in self.keys if name != key):
            codes, levels = self.coded(name)
            finer, groups = pd.factorize(group * len(levels) + codes[self.left])
            sizes = np.bincount(finer[~is_total], minlength=len(groups))
            if (sizes[finer[rows]] > 0).mean() < 0.3:  # the totals have values of their own here
                continue
            group, owner = finer, np.full(len(groups), -1)
            owner[group[rows]] = np.arange(len(rows))
            if (owner >= 0).sum() == len(rows) and matched != (matched := sizes[owner >= 0].sum()):
                yield Proposal(rows, owner[group], 0.1, key=key)
        if not matched and 3 * len(rows) <= len(group):  # together, as regions sum districts
            yield Proposal(rows, np.where(owner[group] < 0, -1, group), 3, key=key)
            yield from _apart(column, rows, 1)


def _is_searchable(column: pd.Series) -> bool:
    if column.dtype == object:
        return all(isinstance(cell, Hashable) for cell in column.to_numpy()[:100])
    return bool(column.dtype != "float16")


def _amounts(table: Table, name: Hashable) -> Amounts | None:
    column = table.frame[name]
    if column.ndim > 1 or not _is_searchable(column):
        return None
    cells = table[name]
    values = cells.values
    if cells.codes is not None:
        glance = forms_of(list(map(str, values[:: 1 + len(values) // 20])))
        if not any(glance) or any(form and form.padded for form in glance):
            return None
        relation, values, _ = cells.read()
        values[relation != Relation.EQUAL] = np.nan
    if 2 * values.min() > values.max():  # as in years, no row can be the sum of two
        return None
    hidden = ~((values >= 0) & (values < 2**53))  # negative counts are codes for hidden cells
    values = np.where(hidden, 0, values) if hidden.any() else values
    amounts = Amounts.of(name, cells.spread(values), cells.spread(hidden))
    return amounts if amounts.before[-1] else None


def _with_overlap(proposal: Proposal, codes: Indices, column: Amounts) -> Iterator[Proposal]:
    """A proposal as it is, and as it would be if the other levels overlap or have subtotals."""
    yield proposal
    part_of = proposal.part_of
    parts, totals = column.values[part_of >= 0].sum(), column.values[proposal.rows]
    if parts <= 1.01 * totals.sum() or not totals.any() or proposal.key is None:
        return
    if 1 < (tiers := round(parts / totals.sum())) <= _MOST_TIERS:
        yield proposal._replace(tiers=tiers, freedom=proposal.freedom * 100)
    codes, levels = pd.factorize(codes)
    if (
        not 3 < len(levels) <= _MOST_COLUMNS
        or (proposal.group[proposal.rows] != range(len(totals))).any()
    ):
        return
    from scipy.optimize import lsq_linear

    # Where 0-17 overlaps 5-14, least squares over some groups finds the levels that make the total.
    is_part, table = (part_of >= 0) & (part_of < 200), np.zeros((len(totals[:200]), len(levels)))
    np.add.at(table, (part_of[is_part], codes[is_part]), column.values[is_part])
    counted = lsq_linear(table, totals[:200], (0, np.inf), method="bvls").x > 0.5
    group = np.where(counted[codes] | (part_of < 0), proposal.group, -1)
    yield proposal._replace(group=group, freedom=2 ** len(levels))


def _grand_total(column: Amounts) -> Iterator[Proposal]:
    """The largest row, as the total of all others."""
    n, row = len(column.values), column.top
    tiers = max(1, round(column.before[-1] / column.values[row]) - 1)
    if tiers <= _MOST_TIERS:
        at_an_end = 0.5 if column.hidden.any() else 1  # a hidden part blurs even a true sum
        freedom = (at_an_end if row in (0, n - 1) else 3 * n) * (1 if tiers < 2 else 100)
        yield Proposal(np.array([row]), np.zeros(n, np.int64), freedom, tiers)


def _run(column: Amounts) -> Iterator[Proposal]:
    """Rows at either end that hold a half or a third of the sum, less any grand total."""
    n, top, before = len(column.values), column.top, column.before
    shares = [before[-1] / 2, before[-1] / 3]
    if 2.9 < before[-1] / column.values[top] < 4.1:
        before, shares = (
            before - (np.arange(n + 1) > top) * column.values[top],
            [column.values[top]],
        )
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
    if len(regions) > 1 and 0 < tiers < _MOST_TIERS and len(parts) >= 2 * len(regions):
        group[regions] = 0
        yield Proposal(rows, group.copy(), freedom * tiers**3, tiers)
        ends = [_nearest(before, tiers * end) for end in np.cumsum(values[regions[:-1][:1000]])]
        group[regions] = np.minimum(np.arange(len(regions)), len(ends))
        group[parts] = np.searchsorted(ends, np.arange(len(parts)), "right")
        ways = float(np.prod(np.diff([0, *ends[:3]]) + 1))
        yield Proposal(rows, group, freedom * tiers**3 * ways, tiers)


def _nearest(ascending: Floats, value: float) -> int:
    at = int(np.clip(ascending.searchsorted(value), 1, len(ascending) - 1))
    return at - bool(value - ascending[at - 1] < ascending[at] - value)


def _blocks(column: Amounts) -> Iterator[Proposal]:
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
