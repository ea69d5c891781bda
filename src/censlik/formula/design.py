"""Design matrices from clean columns, by formulaic."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError

from ..tables.rows import Rows
from ..wording import listing, quoted
from .materializer import DenseMaterializer, Materializer
from .sample import Sample
from .syntax import Scope, Terms, Use, bare_factor, factor_uses

# A design is sparse when it has more columns than this and would be large as an array.
_WIDEST_DENSE = 40
_SMALL_CELLS = 200_000


def is_wide(terms: Terms, scope: Scope, sample: Sample) -> bool:
    """Whether factors make so many columns that a sparse design pays."""
    frame, variables = sample.frame, sample.variables

    def levels(name: str, use: Use) -> int:
        if variables[name].kind == "factor":
            return len(variables[name].levels) if use & (Use.TERM | Use.FACTOR) else 1
        return frame[name].nunique() if use & Use.FACTOR else 1

    width = sum(
        math.prod(levels(*used) for f in term.factors for used in factor_uses(f, scope).items())
        for term in terms.formula
    )
    sparse_enough = width > 4 * len(terms.formula)
    return width > _WIDEST_DENSE and sparse_enough and width * len(frame) > _SMALL_CELLS


class Design:
    """Turns clean columns into a design. The first use fixes its levels, knots and centres."""

    def __init__(self, terms: Terms, scope: Scope, *, sparse: bool = False, **state: Any) -> None:
        self.variables = tuple(terms.uses)
        self._scope = scope
        output = "sparse" if sparse else "pandas"
        self.spec = ModelSpec(formula=terms.formula, output=output, na_action="ignore", **state)

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def matrix(self, frame: pd.DataFrame, rows: Rows) -> Any:
        """A Fortran-ordered array, or a CSR matrix."""
        if not (first := self.spec.structure is None):
            self._check_computed_levels(frame, rows)
        sparse = self.spec.output == "sparse"
        materializer = Materializer if sparse else DenseMaterializer
        try:
            with np.errstate(all="ignore"):
                built = materializer(frame, self._scope.context()).get_model_matrix(self.spec)
            matrix = built.__wrapped__
            matrix = matrix.tocsr().astype(np.float64, copy=False) if sparse else matrix
        except (FormulaicError, TypeError, ValueError) as error:
            hint = " A term that gives text goes in C()." * isinstance(error, TypeError)
            hint += " A power is written x ** 2." * ("xor" in str(error))
            raise ValueError(f"Cannot make the design. {error}{hint}") from error
        if first:
            self.spec = built.model_spec
            _check_level_names(self.spec.encoder_state)
            self._check_computed_levels(frame, rows)
        self._check_finite(matrix, rows)
        return matrix

    def _check_computed_levels(self, frame: pd.DataFrame, rows: Rows) -> None:
        """formulaic would put a row with no level, or an unseen one, in the baseline.

        It warns of the second, but catching that would need the filters, which threads share.
        """
        for factor, (kind, known) in self.spec.encoder_state.items():
            if kind.value == "categorical" and (bare_factor(factor) or factor) not in frame:
                state = dict(self.spec.transform_state)
                values = self._scope.evaluate(factor, dict(frame.items()), state)
                levels = pd.Series(getattr(values, "__wrapped__", values))
                if (absent := np.flatnonzero(levels.isna())).size:
                    raise ValueError(
                        f"The factor {quoted(factor)} has no level in {rows.name(absent)}. Give "
                        "every value a level, or remove those rows."
                    )
                if unseen := set(levels.unique().tolist()).difference(known["categories"]):
                    names = listing(sorted(map(quoted, unseen)))
                    raise ValueError(f"The factor {quoted(factor)} has unseen levels: {names}.")

    def _check_finite(self, matrix: Any, rows: Rows) -> None:
        sparse = self.spec.output == "sparse"
        values = matrix.data if sparse else matrix
        with np.errstate(all="ignore"):
            if np.isfinite(values.sum()) or np.isfinite(values).all():  # the sum needs no memory
                return
        if sparse:
            entries = matrix.tocoo()
            at, columns = (axis[~np.isfinite(entries.data)] for axis in (entries.row, entries.col))
        else:
            at, columns = np.nonzero(~np.isfinite(matrix))
        raise ValueError(
            f"The term {quoted(self.names[columns[0]])} is {matrix[at[0], columns[0]]} in "
            f"{rows.name(at[columns == columns[0]])}. Correct or remove those rows, or change "
            "the term."
        )


def _check_level_names(encoder_state: Mapping[str, Any]) -> None:
    """formulaic takes such levels for its own fields, and would merge them into the baseline."""
    for factor, (_, state) in encoder_state.items():
        for level in state.get("categories", ()):
            if isinstance(level, str) and level.startswith("__"):
                raise ValueError(
                    f"The level {quoted(level)} of {quoted(factor)} begins with two underscores, "
                    "which formulas reserve. Rename it."
                )
