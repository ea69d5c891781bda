"""What a fit remembers of its formula, to treat new rows as it treated its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Design as Matrix
from .._arrays import Flags, Floats, Indices
from ..data import RandomTerm
from ..errors import DataError
from ..tables.cells import Table
from ..tables.frames import select
from ..tables.markers import Markers
from ..wording import quoted
from .columns import Variable, as_factor, crossed, read_column, read_labels, recoded, with_levels
from .design import Columns, Design, Scope, Values, evaluate
from .expression import Expression, Use
from .missing import Gap, gap_in, refuse_gaps
from .parse import Grouping, split_factors


class Encoded(NamedTuple):
    X: Matrix
    scale: Matrix | None  # None without a scale formula
    columns: dict[str, Floats]  # of offset, trials, exposure and replicates, those that were named
    index: pd.Index


class Dependence(NamedTuple):
    """How the designs depend on one variable."""

    positions: Indices  # the coefficients whose terms hold it, the scale's after the mean's
    main: Flags  # for each of those, whether the term holds no other variable
    linear: bool  # every such term is a product of bare columns
    coded: bool  # every expression that holds it is a coding of its levels: g, or C(g, ...)
    stepped: bool  # some expression that holds it has levels
    levels: tuple[Hashable, ...] | None
    in_random: bool  # it has a random slope


@dataclass(frozen=True)
class Formula:
    """A formula, with the levels, centres and knots that it learnt from the fitted rows."""

    response: str | None
    scope: Scope
    variables: dict[str, Variable]
    expressions: dict[str, Expression]  # by their code
    mean: Design
    scale: Design | None
    sources: dict[str, str]  # for each option that new rows need too, its code
    random: tuple[tuple[Grouping, Design | None], ...]  # with the design of any slopes
    data: pd.DataFrame | None = None  # the fitted rows' clean columns, under their own index
    # The user's table and the fitted rows' positions in it, which are never stored.
    table: tuple[object, Indices | None] | None = None

    def trimmed(self) -> Formula:
        """With only what new rows need, and so nothing of the response or the weights."""
        codes = [*self._fixed, *self._slopes, *self.sources.values()]
        return replace(
            self,
            expressions={code: self.expressions[code] for code in codes},
            variables={name: self.variables[name] for name in self._columns_of(codes)},
        )

    def column(self, name: str) -> pd.Series:
        """Any column of the fitted rows: as it was read, or else as it stands in the table."""
        if self.data is None:
            raise DataError(
                f"This fit keeps no rows, and so no column {quoted(name)}.", column=name
            )
        if name in self.data:
            return self.data[name]
        if self.table is None:
            raise DataError(
                f"A saved fit keeps only the columns that its model uses, and {quoted(name)} is "
                "not among them. Give that column itself, with a value for each fitted row.",
                column=name,
            )
        table, positions = self.table
        column = select(table, [name])[name]
        return (column if positions is None else column.take(positions)).set_axis(self.data.index)

    @property
    def predictors(self) -> list[str]:
        """The variables of the mean and the scale."""
        return self._columns_of(self._fixed)

    @property
    def term_names(self) -> list[str]:
        scale = self.scale.terms if self.scale else ()
        return [name for name, _, _ in self.mean.terms] + [f"scale:{name}" for name, _, _ in scale]

    def term_columns(self, text: str) -> list[int] | None:
        """A term's coefficients, or None if there is no such term.

        ``g`` finds ``C(g)`` too. A term of the scale begins ``scale:``, or as its coefficients do.
        """
        named, design = split_factors(text), self.mean
        if self.scale and len(named) > 1 and named[0] in ("scale", "log_sigma", "log_alpha"):
            named, design = named[1:], self.scale
        terms = list(self._terms(design))
        found = [at for name, _, at in terms if name == ":".join(named)]
        found += [at for _, own, at in terms if _plain(e.text for e in own) == _plain(named)]
        found += [
            at for _, own, at in terms if _plain(e.column or e.text for e in own) == _plain(named)
        ]
        return list(found[0]) if found else None

    def dependence(self, name: str) -> Dependence:
        if self.variables[name].kind == "factor" and not self.variables[name].levels:
            raise DataError(f"The labels of {quoted(name)} are saved only with rows=True.")
        positions: list[int] = []
        main, holding, linear = [], [], True
        for _, expressions, at in self._terms(self.mean, self.scale):
            if name in (used := {column for e in expressions for column in e.uses}):
                positions += at
                main += [len(used) == 1] * len(at)
                linear &= all(e.is_column for e in expressions)
                holding += [e for e in expressions if name in e.uses]
        holding += [e for code in self._slopes if name in (e := self.expressions[code]).uses]
        codings = [e.levels for e in holding if e.levels and e.column]
        levels = self.variables[name].levels or (codings[0] if codings else None)
        flag = self.data is not None and self.data[name].dtype.kind == "b"
        return Dependence(
            np.array(positions, np.int64),
            np.array(main, bool),
            linear,
            len(codings) == len(holding),
            any(e.levels for e in holding),
            (False, True) if flag else levels,
            name in self._columns_of(self._slopes),
        )

    def encode(self, new: object = None, *, columns: Collection[str] | None = None) -> Encoded:
        """The designs of `new` rows, or of the fitted ones.

        `columns` picks the options in `sources` to resolve, for data that lack the others.
        """
        sources = {k: code for k, code in self.sources.items() if columns is None or k in columns}
        table, values = self._read(new, [*self._fixed, *sources.values()])
        with table.labels.locating():
            return Encoded(
                self.mean.matrix(values, n := len(table.frame)),
                self.scale.matrix(values, n) if self.scale else None,
                {option: values[code].numbers() for option, code in sources.items()},
                table.frame.index,
            )

    def encode_random(
        self, new: object, levels: Sequence[pd.Index] | None
    ) -> tuple[RandomTerm, ...]:
        """The random terms of new rows, whose groups are looked up in the fitted `levels`.

        Without `levels` every code is -1, and the rows need not say which group they are in.
        """
        grouped = [name for grouping, _ in self.random for name in grouping.columns]
        table, values = self._read(new, self._slopes, () if levels is None else grouped)
        terms = []
        for k, (grouping, _) in enumerate(self.random):
            if levels is None:
                codes, known = np.full(len(table.frame), -1), pd.Index([])
            else:
                codes, known = _positions(table, grouping, levels[k]), levels[k]
            with table.labels.locating():
                terms.append(self.random_term(k, codes, known, values))
        return tuple(terms)

    def random_term(
        self, k: int, codes: np.ndarray, levels: pd.Index, values: Mapping[str, Values]
    ) -> RandomTerm:
        grouping, slopes = self.random[k]
        return RandomTerm(
            grouping.name,
            grouping.kind,
            codes.astype(np.int64),
            levels,
            np.ascontiguousarray(slopes.matrix(values, len(codes))) if slopes else None,
            tuple(slopes.names) if slopes else ("Intercept",),
            grouping.correlated,
        )

    def evaluate(self, columns: Columns, n: int, codes: Iterable[str]) -> dict[str, Values]:
        """Some expressions on clean columns, whose factors may lack some of the fitted levels."""
        own = dict(columns)
        for name, column in columns.items():
            if levels := self.variables[name].levels:
                own[name] = with_levels(column, levels, f"Column {quoted(name)}")
            elif isinstance(column, pd.Categorical):
                own[name] = column.astype(object)
        return {c: evaluate(self.expressions[c], self.scope, own, n) for c in dict.fromkeys(codes)}

    def _read(
        self, new: object, codes: Sequence[str], others: Sequence[str] = ()
    ) -> tuple[Table, dict[str, Values]]:
        """New rows as given, and some expressions on them."""
        if new is None and self.data is None:
            raise DataError("This fit keeps no rows. Give the data to use.")
        if new is not None:
            require_row_wise(self.expressions[code] for code in codes)
        names = self._columns_of(codes)
        table = Table(select(self.data if new is None else new, dict.fromkeys([*names, *others])))
        clean, gaps = {}, {}
        for name in names:
            clean[name], variable = read_column(table, name, self.variables[name])
            if not variable.use & Use.NULLS and (absent := pd.isna(clean[name])).any():
                gaps[name] = gap_in(table.frame[name], absent)
        refuse_gaps(gaps, table.labels, " in the new data")
        with table.labels.locating():
            return table, self.evaluate(clean, len(table.frame), codes)

    def _terms(self, *designs: Design | None) -> Iterator[tuple[str, list[Expression], range]]:
        """Each term's name, expressions and coefficients."""
        for design in filter(None, designs):
            start = 0 if design is self.mean else len(self.mean.names)
            for name, codes, width in design.terms:
                yield name, [self.expressions[code] for code in codes], range(start, start + width)
                start += width

    def _columns_of(self, codes: Iterable[str]) -> list[str]:
        return list({name: None for code in codes for name in self.expressions[code].uses})

    @property
    def _fixed(self) -> list[str]:
        return self.mean.codes + (self.scale.codes if self.scale else [])

    @property
    def _slopes(self) -> list[str]:
        return [code for _, slopes in self.random if slopes for code in slopes.codes]


def require_row_wise(expressions: Iterable[Expression]) -> None:
    for expression in expressions:
        if not expression.row_wise:
            raise DataError(
                f"{quoted(expression.text)} depends on other rows than its own, so it cannot be "
                "carried over to new rows or partitions. Use center() or scale(), or make it a "
                "column."
            )


def read_groups(
    table: Table, name: str, grouping: Grouping, markers: Markers | None = None
) -> pd.Categorical:
    """A column of a random term's groups. Those of a walk are numbers."""
    if grouping.kind != "walk":
        return read_labels(table, name)
    times = np.asarray(read_column(table, name, Variable(Use.NUMBER), markers)[0], np.float64)
    if not (finite := np.isfinite(times)).any() and gap_in(table.frame[name], ~finite).texts:
        raise DataError(f"{grouping.name} needs numbers, such as years.", column=name)
    factor = as_factor(pd.Series(np.where(finite, times, np.nan)))
    whole = (factor.categories % 1 == 0).all() and abs(factor.categories).max() < 2**53
    return factor.rename_categories(factor.categories.astype(np.int64)) if whole else factor


def _positions(table: Table, grouping: Grouping, levels: pd.Index) -> np.ndarray:
    """Where each row's group stands among the fitted `levels`, or -1."""
    groups = crossed([read_groups(table, name, grouping) for name in grouping.columns])
    if (absent := np.flatnonzero(groups.codes < 0)).size:
        refuse_gaps({grouping.name: Gap(absent)}, table.labels, " in the new data")
    if grouping.kind != "spatial":
        return recoded(groups, levels).codes
    from ..areas.ids import positions

    return positions(groups.categories, levels)[groups.codes]


def _plain(factors: Iterable[str]) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", text).replace('"', "'") for text in factors)
