"""What a fit remembers of its formula, to treat new rows as it treated its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._arrays import Design as Matrix
from .._arrays import Flags, Floats, Indices
from ..data import RandomTerm
from ..errors import DataError, RowLabels
from ..tables.frames import select
from ..tables.markers import Markers
from ..wording import quoted
from .columns import Variable, as_factor, crossed, read_column, recoded, with_levels
from .design import Design, Evaluator, Factor, Term
from .expression import Scope, Use
from .missing import Gap, refuse_gaps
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
    coded: bool  # every factor that holds it is a coding of its levels: g, or C(g, ...)
    stepped: bool  # some factor that holds it has levels
    levels: tuple[Hashable, ...] | None
    in_random: bool  # it has a random slope


@dataclass(frozen=True)
class Formula:
    """A formula, with the levels, centres and knots that it learnt from the fitted rows."""

    response: str | None
    scope: Scope
    variables: dict[str, Variable]
    factors: dict[str, Factor]  # by their code
    mean: Design
    scale: Design | None
    sources: dict[str, str]  # for each option that new rows need too, its factor
    random: tuple[tuple[Grouping, Design | None], ...]  # with the design of any slopes
    data: pd.DataFrame | None = None  # the fitted rows' clean columns, under their own index
    # The user's table and the fitted rows' positions in it, which are never stored.
    table: tuple[object, Indices | None] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "table": None}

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
        return self._columns_of(code for design in self._designs for code in design.factors)

    @property
    def term_names(self) -> list[str]:
        scale = self.scale.terms if self.scale else ()
        return [term.name for term in self.mean.terms] + [f"scale:{term.name}" for term in scale]

    def term_columns(self, text: str) -> list[int] | None:
        """A term's coefficients, or None if there is no such term.

        ``g`` finds ``C(g)`` too. A term of the scale begins ``scale:``, or as its coefficients do.
        """
        named = split_factors(text)
        design, first = self.mean, 0
        if self.scale and len(named) > 1 and named[0] in ("scale", "log_sigma", "log_alpha"):
            design, first, named = self.scale, len(self.mean.names), named[1:]
        matches = [term for term in design.terms if term.name == ":".join(named)]
        for loosely in (False, True):
            matches += [t for t in design.terms if self._spelling(t, loosely) == _plain(named)]
        return [first + j for j in range(matches[0].start, matches[0].stop)] if matches else None

    def _spelling(self, term: Term, loosely: bool) -> list[str]:
        expressions = (self.factors[code].expression for code in term.factors)
        return _plain((loosely and e.column) or e.text for e in expressions)

    def dependence(self, name: str) -> Dependence:
        positions: list[int] = []
        main, holding, linear, first = [], [], True, 0
        for design in self._designs:
            for term in design.terms:
                if name in (used := self._columns_of(term.factors)):
                    factors = [self.factors[code] for code in term.factors]
                    positions += range(first + term.start, first + term.stop)
                    main += [len(used) == 1] * (term.stop - term.start)
                    linear &= all(factor.expression.is_column for factor in factors)
                    holding += [factor for factor in factors if name in factor.expression.uses]
            first = len(design.names)
        codings = [f.levels for f in holding if f.levels and f.expression.column]
        levels = self.variables[name].levels or (codings[0] if codings else None)
        flag = self.data is not None and self.data[name].dtype.kind == "b"
        return Dependence(
            np.array(positions, np.int64),
            np.array(main, bool),
            linear,
            len(codings) == len(holding),
            any(factor.levels for factor in holding),
            (False, True) if flag else levels,
            name in self._columns_of(self._slopes),
        )

    def encode(self, new: object = None, *, columns: Collection[str] | None = None) -> Encoded:
        """The designs of `new` rows, or of the fitted ones.

        `columns` picks the options in `sources` to resolve, for data that lack the others.
        """
        sources = {k: code for k, code in self.sources.items() if columns is None or k in columns}
        codes = [code for design in self._designs for code in design.factors]
        values, given = self._read(new, [*codes, *sources.values()])
        with RowLabels(given.index).locating():
            return Encoded(
                self.mean.matrix(values),
                self.scale.matrix(values) if self.scale else None,
                {option: values.numbers(code) for option, code in sources.items()},
                given.index,
            )

    def encode_random(
        self, new: object, levels: Sequence[pd.Index] | None
    ) -> tuple[RandomTerm, ...]:
        """The random terms of new rows, whose groups are looked up in the fitted `levels`.

        Without `levels` every code is -1, and the rows need not say which group they are in.
        """
        values, given = self._read(new, self._slopes, () if levels is None else self._groups)
        labels, terms = RowLabels(given.index), []
        for k, (grouping, slopes) in enumerate(self.random):
            codes, known = np.full(len(given), -1), pd.Index([]) if levels is None else levels[k]
            if levels is not None:
                parts = [read_groups(given[c], grouping, labels) for c in grouping.columns]
                if (absent := np.flatnonzero((groups := crossed(parts)).codes < 0)).size:
                    refuse_gaps({grouping.name: Gap(absent)}, labels, " in the new data")
                codes = _positions(groups, known, grouping)
            with labels.locating():
                terms.append(random_term(grouping, codes, known, slopes, values))
        return tuple(terms)

    def evaluator(self, frame: pd.DataFrame) -> Evaluator:
        """For clean columns, whose factors may lack some of the fitted levels."""
        columns = {name: column.array for name, column in frame.items()}
        for name, variable in self.variables.items():
            if name in columns and variable.kind == "factor":
                columns[name] = with_levels(
                    columns[name], variable.levels, f"Column {quoted(name)}"
                )
        conformed = pd.DataFrame(columns, pd.RangeIndex(len(frame)), copy=False)
        return Evaluator(conformed, self.scope, dict(self.factors))

    def _read(
        self, new: object, codes: Sequence[str], others: Sequence[str] = ()
    ) -> tuple[Evaluator, pd.DataFrame]:
        """The factors on new rows, and the columns as given."""
        if new is None and self.data is None:
            raise DataError("This fit keeps no rows. Give the data to use.")
        if new is not None:
            require_row_wise(self.factors[code] for code in codes)
        names = self._columns_of(codes)
        given = select(self.data if new is None else new, dict.fromkeys([*names, *others]))
        labels, clean, gaps = RowLabels(given.index), {}, {}
        for name in names:
            variable = self.variables[name]
            read = read_column(given[name], variable.use, labels, known=variable)
            if read.absent.any() and not variable.use & Use.NULLS:
                gaps[name] = Gap(np.flatnonzero(read.absent), read.texts)
            clean[name] = read.values
        refuse_gaps(gaps, labels, " in the new data")
        with labels.locating():
            return self.evaluator(pd.DataFrame(clean, pd.RangeIndex(len(given)), copy=False)), given

    def _columns_of(self, codes: Iterable[str]) -> list[str]:
        return list({name: None for code in codes for name in self.factors[code].expression.uses})

    @property
    def _designs(self) -> list[Design]:
        return [self.mean, self.scale] if self.scale else [self.mean]

    @property
    def _slopes(self) -> list[str]:
        return [code for _, slopes in self.random if slopes for code in slopes.factors]

    @property
    def _groups(self) -> list[str]:
        return [column for grouping, _ in self.random for column in grouping.columns]


def _plain(factors: Iterable[str]) -> list[str]:
    return sorted(re.sub(r"[\s`]", "", text).replace('"', "'") for text in factors)


def require_row_wise(factors: Iterable[Factor]) -> None:
    for factor in factors:
        if not factor.row_wise:
            raise DataError(
                f"{quoted(factor.expression.text)} depends on other rows than its own, so it "
                "cannot be carried over to new rows or partitions. Use center() or scale(), or "
                "make it a column."
            )


def read_groups(
    column: pd.Series,
    grouping: Grouping,
    labels: RowLabels,
    markers: Markers | None = None,
) -> pd.Categorical:
    """A column of a random term's groups. Those of a walk are numbers."""
    if grouping.kind != "walk":
        return as_factor(column)
    read = read_column(column, Use.NUMBER, labels, markers)
    finite = np.isfinite(times := np.asarray(read.values, np.float64))
    if read.texts and not finite.any():
        raise DataError(f"{grouping.name} needs numbers, such as years.", column=str(column.name))
    factor = as_factor(pd.Series(np.where(finite, times, np.nan)))
    whole = (factor.categories % 1 == 0).all() and abs(factor.categories).max() < 2**53
    return factor.rename_categories(factor.categories.astype(np.int64)) if whole else factor


def random_term(
    grouping: Grouping,
    codes: np.ndarray,
    levels: pd.Index,
    slopes: Design | None,
    values: Evaluator,
) -> RandomTerm:
    return RandomTerm(
        grouping.name,
        grouping.kind,
        codes.astype(np.int64),
        levels,
        np.ascontiguousarray(slopes.matrix(values)) if slopes else None,
        tuple(slopes.names) if slopes else ("Intercept",),
        grouping.correlated,
    )


def _positions(groups: pd.Categorical, levels: pd.Index, grouping: Grouping) -> np.ndarray:
    if grouping.kind != "spatial":
        return recoded(groups, levels).codes
    from ..areas.ids import positions

    return positions(groups.categories, levels)[groups.codes]
