"""Linear hypotheses about the coefficients, from text or numbers."""

from __future__ import annotations

import ast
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


def texts_of(contrasts: Contrasts) -> list[str] | None:
    """None unless they are all text."""
    given = list(contrasts.values()) if isinstance(contrasts, Mapping) else contrasts
    cells = np.asarray(given, object).ravel().tolist()
    if not cells:
        raise ValueError("There are no contrasts. Give at least one.")
    return cells if all(isinstance(cell, str) for cell in cells) else None


def read_contrasts(contrasts: Contrasts, names: Sequence[str]) -> Hypotheses:
    if texts := texts_of(contrasts):
        rows = np.array([_parsed(text, names) for text in texts])
        labels = [*map(str, contrasts)] if isinstance(contrasts, Mapping) else texts
        found = Hypotheses(rows[:, :-1], -rows[:, -1], labels)
    else:
        advice = (
            f"A contrast is text, such as 'a - b', or a weight for each of the {len(names)} "
            f"coefficients: {listing(names, 20)}."
        )
        if isinstance(contrasts, Mapping):
            raise ValueError(advice)
        weights = _in_order(contrasts, names) if hasattr(contrasts, "reindex") else contrasts
        matrix = np.atleast_2d(as_floats(weights, "A contrast", advice))
        if matrix.shape[1:] != (len(names),):
            raise ValueError(advice)
        found = Hypotheses(matrix, np.zeros(len(matrix)), list(range(len(matrix))))
    for label, row, value in zip(found.labels, found.matrix, found.values, strict=True):
        if not (row.any() and np.isfinite(row).all() and np.isfinite(value)):
            raise ValueError(f"The contrast {label!r} needs finite weights, not all of them 0.")
    return found


def read_test(tested: Contrasts, names: Sequence[str], formula: Formula | None) -> Hypotheses:
    """Terms of the formula, or contrasts."""
    if formula is None or not (texts := texts_of(tested)):
        return read_contrasts(tested, names).independent()
    expanded: list[str] = []
    for text in texts:
        expanded += [names[j] for j in formula.term_columns(text) or ()] or [text]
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


def _parsed(text: str, names: Sequence[str]) -> Floats:
    """Of the left side less the right: each coefficient's weight, and then the constant."""
    if text in names:
        return np.eye(1, len(names) + 1, names.index(text))[0]
    # Names such as "Age[T.5-14 years]" are not Python's, so each gives way to its position.
    # One that looks like a number needs backticks.
    present = {name: f"_{j}" for j, name in enumerate(names) if name in text}
    spellings = {f"`{name}`": plain for name, plain in present.items()}
    spellings |= {name: plain for name, plain in present.items() if name.strip("0123456789.")}
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
    source = re.sub(rf"(?<![\w.])({choices})(?![\w.])", lambda found: spellings[found[0]], text)
    source = re.sub("(.+?)==?(.+)", r"(\1) - (\2)", source).replace("\N{MINUS SIGN}", "-")
    units = {plain: np.eye(1, len(names) + 1, int(plain[1:]))[0] for plain in present.values()}
    try:
        with np.errstate(all="ignore"):
            return _linear(ast.parse(source.strip(), mode="eval").body, units, len(names))
    except (SyntaxError, ValueError, OverflowError, RecursionError):
        raise ValueError(
            f"{quoted(text, 200)} is not one linear combination of coefficients, such as "
            f"'a - 2 * b' or 'a = 1'. The coefficients are: {listing(names, 20)}."
        ) from None


def _linear(node: ast.expr, units: Mapping[str, Floats], size: int) -> Floats:
    match node:
        case ast.Constant(int() | float() as number):
            return np.append(np.zeros(size), float(number))
        case ast.Name(name) if name in units:
            return units[name]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, units, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            a, b = _linear(left, units, size), _linear(right, units, size)
            match operator:
                case ast.Add():
                    return a + b
                case ast.Sub():
                    return a - b
                case ast.Mult() if not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else a[-1] * b
                case ast.Div() if not b[:-1].any():
                    return a / b[-1]
    raise ValueError("not linear")
