"""Linear hypotheses about the coefficients, from text or numbers."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Floats, as_floats
from ..wording import listing, quoted

if TYPE_CHECKING:
    from ..formula.model import Formula

Contrasts: TypeAlias = str | Sequence[str] | Mapping[str, str] | ArrayLike


class Hypotheses(NamedTuple):
    """That each of ``matrix @ params - values`` is 0."""

    matrix: Floats
    values: Floats
    labels: list[str] | list[int]

    def estimates(self, params: Floats) -> Floats:
        """For one fit or a batch. A log alpha of -inf spoils only the contrasts that have it."""
        finite = np.isfinite(params)
        estimates = np.where(finite, params, 0) @ self.matrix.T - self.values
        if not finite.all():
            with np.errstate(invalid="ignore"):
                terms = np.where(finite, 0, params)[..., None, :] * self.matrix
                estimates += terms.sum(axis=-1, where=self.matrix != 0)
        return estimates

    def independent(self) -> Hypotheses:
        """Without those that follow from the others, as the last of all pairs' differences do."""
        if (np.count_nonzero(self.matrix, axis=0) <= 1).all():
            return self
        from scipy.linalg import qr

        rows = self.matrix / np.maximum(np.abs(self.matrix).max(axis=0), 1e-300)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        triangle, order = qr(rows.T, mode="r", pivoting=True)
        kept = np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)])
        solution = np.linalg.lstsq(self.matrix[kept], self.values[kept], rcond=None)[0]
        if len(kept) < len(rows) and not np.allclose(self.matrix @ solution, self.values):
            raise ValueError("The contrasts contradict one another, so they cannot all hold.")
        return Hypotheses(self.matrix[kept], self.values[kept], kept.tolist())


def read_contrasts(contrasts: Contrasts, names: Sequence[str]) -> Hypotheses:
    if isinstance(contrasts, str):
        contrasts = [contrasts]
    texts = list(contrasts.values()) if isinstance(contrasts, Mapping) else contrasts
    if not np.size(texts):
        raise ValueError("There are no contrasts. Give at least one.")
    if isinstance(texts, Sequence) and all(isinstance(text, str) for text in texts):
        matrix, values = _parsed([*map(str, texts)], names)
        found = Hypotheses(matrix, values, [*map(str, contrasts)])  # type: ignore[arg-type]
    else:
        if hasattr(texts, "reindex"):
            texts = _in_order(texts, names)
        matrix = np.atleast_2d(as_floats(texts, "A contrast", "Or give text, such as 'a - b'."))
        if isinstance(contrasts, Mapping) or matrix.shape[1:] != (len(names),):
            raise ValueError(
                f"A contrast is text, such as 'a - b', or a weight for each of the {len(names)} "
                f"coefficients: {listing(names, 20)}."
            )
        found = Hypotheses(matrix, np.zeros(len(matrix)), list(range(len(matrix))))
    for label, row, value in zip(found.labels, found.matrix, found.values, strict=True):
        if not (row.any() and np.isfinite(row).all() and np.isfinite(value)):
            raise ValueError(f"The contrast {label!r} needs finite weights, not all of them 0.")
    return found


def read_test(tested: Contrasts, names: Sequence[str], formula: Formula | None) -> Hypotheses:
    """Terms of the formula, or contrasts."""
    texts = [tested] if isinstance(tested, str) else tested
    if formula is None or not isinstance(texts, list | tuple):
        return read_contrasts(tested, names).independent()
    expanded: list[str] = []
    for text in texts:
        columns = formula.term_columns(text) if isinstance(text, str) else None
        expanded += [names[j] for j in columns] if columns else [text]
    try:
        return read_contrasts(expanded, names).independent()
    except ValueError as error:
        raise ValueError(f"{error} The terms are: {listing(formula.term_names, 20)}.") from None


def _in_order(weights: object, names: Sequence[str]) -> Floats:
    """A Series or DataFrame of weights goes by its labels, and may leave out the zeros."""
    import pandas as pd

    frame = weights.to_frame().T if isinstance(weights, pd.Series) else pd.DataFrame(weights)
    if unknown := [quoted(label) for label in frame.columns if label not in names]:
        raise ValueError(f"There is no coefficient {unknown[0]}. Use: {listing(names, 20)}.")
    return frame.reindex(columns=list(names), fill_value=0).to_numpy()


def _parsed(texts: list[str], names: Sequence[str]) -> tuple[Floats, Floats]:
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    # Names such as "Age[T.5-14 years]" are not formulaic's tokens, so each gets a plain one.
    plain = {name: f"_{j}_" for j, name in enumerate(names)}
    matrix, values = np.zeros((len(texts), len(names))), np.zeros(len(texts))
    for i, text in enumerate(texts):
        if text in plain:  # a term may have thousands
            matrix[i, names.index(text)] = 1
            continue
        present = sorted((name for name in names if name in text), key=len, reverse=True)
        pattern = rf"(?<![\w.])(`?)({'|'.join(map(re.escape, present)) or '(?!)'})\1(?![\w.])"
        simple = re.sub(pattern, lambda match: plain[match[2]], text)
        try:
            found = LinearConstraints.from_spec(simple, list(plain.values()))
            (matrix[i],), (values[i],) = found.constraint_matrix, found.constraint_values
        except (FormulaicError, ArithmeticError, KeyError, RuntimeError, ValueError):
            raise ValueError(
                f"{quoted(text, 200)} is not one linear combination of coefficients, such as "
                f"'a - 2 * b' or 'a = 1'. The coefficients are: {listing(names, 20)}."
            ) from None
    return matrix, values
