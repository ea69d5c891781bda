"""Rows that sum other rows, and so would count them twice.

Each search proposes which rows are totals, and of which others. A proposal is accepted if its
sums hold so closely, so often or in so many columns that chance is no explanation.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Flags, Indices
from ..errors import ROWS, DataError
from ..wording import option, plural, quoted
from .cells import Factorized, Table, is_numeric, located
from .notation import Relation, forms_of
from .patterns import blocks, grand_total, level_totals, run_at_an_end
from .sums import Amounts, Proposal, chance_of

TotalsOption = Literal["raise", "drop", "keep"]
# A column, and the cells that only totals have there.
Label = tuple[Hashable, list[str | float | None]]

_CHANCE = 2e-3  # a proposal is accepted below this, which about 1 small random table in 3,000 meets
_MOST_COLUMNS = 30  # of amounts, and of labels
_LABELLED = 1e-3  # multiplies the chance where a label says Total, so that looser sums convince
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
    if totals == "keep" or remembered == "keep" or not (names or remembered):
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
    error = DataError(message, rows, column=next(map(str, named), None), option="totals")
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
        titles = frame.columns.tolist()
        first = [name for name in titles[:_MOST_COLUMNS] if titles.count(name) == 1]
        self.keys = {name: column for name in first if _is_searchable(column := frame[name])}
        self.texts = [name for name, column in self.keys.items() if not is_numeric(column)]
        self._coded: dict[Hashable, Factorized] = {}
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
            self.amounts = [Amounts(a.name, a.values[kept], a.hidden[kept]) for a in rest]
        return [*found[:-1], found[-1]._replace(lacks_subtotals=True)] if above else found

    def coded(self, name: Hashable) -> Factorized:
        """Each row's level in a column, and the levels."""
        cells = self.table[name]
        if cells.codes is None and name not in self._coded:
            self._coded[name] = pd.factorize(cells.values, use_na_sentinel=False)
        return self._coded[name] if cells.codes is None else (cells.codes, cells.values)

    def marks(self, name: Hashable, rows: Indices) -> bool:
        """Whether a column has levels that these rows of the table have, and no others."""
        codes = self.coded(name)[0]
        return bool(np.isin(codes, codes[rows]).sum() == len(rows))

    def _sample(self, name: Hashable, rows: Indices) -> Factorized:
        """As `coded` for some rows. A long column is not read for their sake."""
        if len(self.left) < 20_000:
            codes, levels = self.coded(name)
            return codes[rows], levels
        codes, levels = self.keys[name].array.take(rows).factorize(use_na_sentinel=False)
        return codes, np.asarray(levels)

    def _proposals(self, above: Proposal | None) -> Iterator[Proposal]:
        yield from self._levels() if self.amounts else ()
        for search, column in product((blocks, run_at_an_end, grand_total), self.amounts):
            yield from (own for own in search(column) if chance_of(own, [column], True) < np.inf)
        if above and above.key is not None:  # look among the other levels, each summed
            codes = pd.factorize(self.coded(above.key)[0][self.left])[0]
            for search, a in product((blocks, run_at_an_end), self.amounts):
                values, hidden = (np.bincount(codes, column) for column in (a.values, a.hidden))
                for own in search(Amounts(a.name, values.astype(float), hidden > 0)):
                    rows = np.flatnonzero(np.isin(codes, own.rows))
                    yield replace(own, rows=rows, group=own.group[codes], key=above.key)

    def _holds(self, proposal: Proposal, above: Proposal | None) -> bool:
        def worded(name: Hashable, rows: Indices) -> Iterator[bool]:
            codes, levels = self._sample(name, self.left[rows])
            return (pd.isna(c) is True or c == "" or _is_worded(c) for c in levels[codes])

        if (chance := chance_of(proposal, self.amounts, True)) * _LABELLED >= _CHANCE:
            return False
        names, parts = self._naming(proposal), np.flatnonzero(proposal.part_of >= 0)[:100]
        for name in names:
            if all(worded(name, proposal.rows[:20])) and sum(worded(name, parts)) < len(parts) / 10:
                return True
        odds = 0.01 if above else 1 if names else 100  # totals come with names
        return chance * odds < _CHANCE and chance_of(proposal, self.amounts, False) * odds < _CHANCE

    def _naming(self, proposal: Proposal) -> list[Hashable]:
        """The columns of text, but for those that hold the totals' own amounts."""
        own = {a.name for a in self.amounts if not a.hidden[proposal.rows].all()}
        return [name for name in self.texts if name not in own]

    def _named(self, proposal: Proposal) -> Totals:
        """The totals, with any level or text that tells them from the rows that are left."""
        rows = self.left[proposal.rows]
        for name in [proposal.key] * (proposal.key is not None) + self._naming(proposal):
            codes = self.coded(name)[0]
            levels, first = np.unique(codes[rows], return_index=True)
            holds = np.isin(codes, levels)
            if holds[self.left].sum() == len(rows) and len(levels) <= 1000:
                given = self.keys[name].array.take(rows[np.sort(first)]).tolist()
                cells = [None if pd.isna(cell) else cell for cell in given]
                if all(isinstance(cell, str | int | float | None) for cell in cells):
                    return Totals(np.flatnonzero(holds), (name, cells))
        return Totals(rows, None)

    def _levels(self) -> Iterator[Proposal]:
        """A level of one column, as the total of the others in the groups that the rest make."""
        # Rows drawn in proportion to their amounts show at a glance which level holds half the sum.
        heavy = (a.before.searchsorted(_SPREAD * a.before[-1], "right") - 1 for a in self.amounts)
        drawn = self.left[np.concatenate([(_SPREAD * len(self.left)).astype(int), *heavy])]
        draw = np.arange(len(drawn)) // len(_SPREAD)
        for name in self.keys:
            codes, levels = self._sample(name, drawn)
            counts = np.bincount(draw * len(levels) + codes, None, (draw[-1] + 1) * len(levels))
            by_row, *shares = counts.reshape(-1, len(levels)) / len(_SPREAD)
            others = [a.name != name for a in self.amounts]
            by_amount = np.array(shares) * np.array(others)[:, None]
            share, is_text = by_amount.max(axis=0), name in self.texts
            # A nation holds a third, if regions hold another.
            is_heavy = share > np.minimum(0.38, 0.15 + by_row if is_text and all(others) else 1)
            is_larger = (share > np.maximum(0.03, 1.15 * by_row)) & (
                is_heavy | ((by_row < 0.6) & is_text)
            )
            likely = (k for k in np.flatnonzero(is_larger) if is_heavy[k] or _is_worded(levels[k]))
            for code in islice(likely, 5):
                whole = self.coded(name)[0]
                own, level = whole[self.left], whole[drawn[np.argmax(codes == code)]]
                keys = (self.coded(key)[0][self.left] for key in self.keys if key != name)
                column = self.amounts[by_amount[:, code].argmax()]
                for proposal in level_totals(column, own, level, keys):
                    yield replace(proposal, key=name)


def _is_searchable(column: pd.Series) -> bool:
    if column.dtype == object:
        return all(isinstance(cell, Hashable) for cell in column.to_numpy()[:100])
    return bool(column.dtype != "float16")


def _amounts(table: Table, name: Hashable) -> Amounts | None:
    if name not in table.known and not (
        table.frame[name].ndim == 1 and _is_searchable(table.frame[name])
    ):
        return None
    cells = table[name]
    values = cells.values
    if cells.codes is not None:
        glance = forms_of(list(map(str, values[:: 1 + len(values) // 20])))
        if not any(glance) or any(form and form.padded for form in glance):
            return None
        relation, values, _ = cells.read()
        values[relation != Relation.EQUAL] = np.nan
    shown = (values >= 0) & (values < 2**53)  # negative counts are codes for hidden cells
    values = values if shown.all() else np.where(shown, values, 0)
    hidden, largest = ~cells.spread(shown), values.max()
    # As in years, no row can be the sum of two, unless most of its parts are hidden.
    is_even = not (shown & (values <= largest / 2)).any() and 4 * hidden.sum() < len(hidden)
    return Amounts(name, cells.spread(values), hidden) if largest and not is_even else None
