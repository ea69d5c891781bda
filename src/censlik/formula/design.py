"""From clean columns to design matrices. This is the only module that calls formulaic.

It supplies the algebra of terms, the transforms, the contrasts and the choice of full-rank codings.
The columns are multiplied out here, since its own matrices take 4 to 40 times as long.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from formulaic import FactorValues, Formula, SimpleFormula, model_matrix
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from scipy.sparse import csr_array, hstack

from .._arrays import Design as Matrix
from .._arrays import Floats
from ..errors import ROWS, DataError
from ..wording import quoted
from .columns import Column, as_factor, with_levels
from .expression import Expression, State, Use, called, mask, syntax_tree

T = TypeVar("T")
Columns = Mapping[str, Column]
Scope = dict[str, object]  # the caller's functions, constants and modules that a formula names
Terms = tuple[tuple[str, ...], ...]  # each term's codes; the intercept's is the literal 1
# A multiplier, and the codes in a product. One marked True lacks a column that earlier terms span.
Product = tuple[float, tuple[tuple[str, bool], ...]]

# A design is sparse when it has more columns than this and would be large as an array.
_WIDEST_DENSE = 40
_SMALL_CELLS = 200_000
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


class Values(NamedTuple):
    """An expression on some rows. The first four fields are the arguments of C()."""

    data: pd.Categorical | dict[str, np.ndarray]  # numbers by suffix: '', or '[1]' in a spline
    contrasts: object = None
    levels: Sequence[Hashable] | None = None
    spans_intercept: bool = True
    text: str = ""

    def numbers(self) -> Floats:
        if not isinstance(self.data, dict) or len(self.data) != 1:
            raise DataError(f"{quoted(self.text)} must give one number a row.")
        return np.asarray(next(iter(self.data.values())), np.float64)

    def names(self, reduced: bool) -> list[str]:
        if isinstance(self.data, dict):
            return [self.text + suffix for suffix in list(self.data)[reduced:]]
        return [self.text + suffix for suffix in _coding(self, reduced)[0]]

    def columns(self, reduced: bool) -> list[np.ndarray]:
        if isinstance(self.data, dict):
            return list(self.data.values())[reduced:]
        codes = self.data.codes
        if self.contrasts is None:  # indicators, at a byte a row
            return [codes == level for level in range(reduced, len(self.data.categories))]
        return [column[codes] for column in _coding(self, reduced)[1].toarray().T]

    def sparse(self, reduced: bool) -> csr_array:
        if isinstance(self.data, dict):
            return csr_array(np.column_stack(self.columns(reduced)), dtype=np.float64)
        return _coding(self, reduced)[1][self.data.codes]


FUNCTIONS: Scope = {
    **TRANSFORMS,
    "C": Values,
    "exp10": lambda x: 10.0**x,  # formulaic's own gives x ** 10
}


class Design(NamedTuple):
    """Which products of expressions make a matrix."""

    terms: list[tuple[str, tuple[str, ...], int]]  # each one's name, codes and number of columns
    products: list[Product]
    names: list[str]  # of the columns
    sparse: bool

    @classmethod
    def learn(cls, terms: Terms, values: Mapping[str, Values], sparse_rows: int = 0) -> Design:
        """It may be sparse if `sparse_rows` gives the number of rows."""
        used = {code: values[code] for term in terms for code in term if code in values}
        spanning = tuple((code, value.spans_intercept) for code, value in used.items())
        design = cls([], [], [], False)
        for term, products in zip(terms, _full_rank(terms, spanning), strict=True):
            codes = tuple(code for code in term if code in used)
            name = (
                ":".join(used[c].text if c in used else c for c in term) if codes else "Intercept"
            )
            start = len(design.names)
            design.products.extend(products)
            for _, parts in products:
                chosen = _combinations([used[code].names(cut) for code, cut in parts])
                design.names.extend(":".join(names) or "Intercept" for names in chosen)
            design.terms.append((name, codes, len(design.names) - start))
        if sparse_rows and not all(isinstance(value.data, dict) for value in used.values()):
            widest = max(_WIDEST_DENSE, 4 * len(terms), _SMALL_CELLS / sparse_rows)
            return design._replace(sparse=len(design.names) > widest)
        return design

    @property
    def codes(self) -> list[str]:
        return [code for _, codes, _ in self.terms for code in codes]

    def matrix(self, values: Mapping[str, Values], n: int) -> Matrix:
        """A Fortran-ordered array, or a CSR matrix."""
        for code in dict.fromkeys(self.codes):
            _check_finite(values[code])
        if self.sparse:
            blocks = []
            for multiplier, parts in self.products:
                factors = (values[code].sparse(cut) for code, cut in parts)
                blocks.append(reduce(_interact, factors, csr_array(np.full((n, 1), multiplier))))
            return hstack(blocks, format="csr").sorted_indices()
        matrix = np.empty((n, len(self.names)), order="F")
        columns = iter(matrix.T)
        for multiplier, parts in self.products:
            for chosen in _combinations([values[code].columns(cut) for code, cut in parts]):
                first, *others = chosen or (1.0,)
                with np.errstate(over="ignore"):  # the fit reports it
                    out = np.multiply(first, multiplier, out=next(columns))
                    for other in others:
                        out *= other
        return matrix


@lru_cache(maxsize=256)  # parsing takes as long as a small fit
def expand(code: str, free: tuple[str, ...]) -> tuple[tuple[tuple[str, str], ...], ...]:
    """Each term's factors, as ("lookup", "python" or "literal", code). A dot stands for `free`."""
    try:
        formula = Formula.from_spec(code, context={"__formulaic_variables_available__": free})
    except Exception as error:  # on odd text its parser raises errors of many kinds
        raise SyntaxError(str(error).partition("\n")[0]) from None
    if not isinstance(formula, SimpleFormula):
        raise SyntaxError("A formula has only one ~.")
    return tuple(tuple((f.eval_method.value, f.expr) for f in term.factors) for term in formula)


def learn(
    expression: Expression, scope: Scope, columns: Columns, n: int
) -> tuple[Expression, Values]:
    """Fix an expression's levels, centres and knots from these n rows, unless they are fixed."""
    if expression.state is not None:
        return expression, evaluate(expression, scope, columns, n)
    value = evaluate(learnt := expression._replace(state={}), scope, columns, n)
    if not expression.column:
        learnt = learnt._replace(row_wise=is_row_wise(learnt, scope, columns, n, value))
    if not isinstance(value.data, dict):
        learnt = learnt._replace(levels=tuple(value.data.categories.tolist()))
    return learnt, value


def learns(expression: Expression, scope: Scope) -> bool:
    """Whether it calls a transform such as center(), which must see all the rows."""
    calls = map(called, ast.walk(syntax_tree(expression.code)))
    return any(_is_stateful({**FUNCTIONS, **scope}.get(name)) for name in calls if name)


def evaluate(expression: Expression, scope: Scope, columns: Columns, n: int) -> Values:
    """Transforms learn into the expression's state what it lacks."""
    text = expression.text
    value: object = columns[text] if expression.is_column else None
    if value is None:
        used = {name: _as_used(columns[name], use) for name, use in expression.uses.items()}
        names = {**FUNCTIONS, "Q": used.get, **scope, **used}
        names |= {mask(name): column for name, column in used.items()}
        try:
            with np.errstate(all="ignore"):
                value = _unwrapped(_run(expression.code, names, expression.state))
        except Exception as error:
            hint = " A power is written x ** 2." * ("^" in expression.code)
            raise DataError(f"Cannot evaluate {quoted(text)}: {error}{hint}") from error
    if not isinstance(value, Values):
        labelled = expression.levels is not None or _holds_labels(value)
        value = Values(value if labelled else {"": value}, spans_intercept=labelled)
    if isinstance(value.data, dict):
        numbers = {suffix: _real(np.asarray(v), text, n) for suffix, v in value.data.items()}
        return value._replace(data=numbers, text=text)
    if np.shape(value.data) != (n,):
        raise DataError(f"The factor {quoted(text)} must give one label a row.")
    factor = as_factor(pd.Series(value.data, name=text, copy=False))
    if (absent := np.flatnonzero(factor.codes < 0)).size:
        raise DataError(
            f"The factor {quoted(text)} has no level in {ROWS}. Give every value a level, or "
            "remove those rows.",
            absent,
        )
    if (levels := expression.levels or value.levels) is not None:
        factor = with_levels(factor, levels, f"The factor {quoted(text)}")
    return value._replace(data=factor, text=text)


def is_row_wise(
    expression: Expression, scope: Scope, columns: Columns, n: int, value: Values
) -> bool:
    """Whether rows that are evaluated alone get the `value` that they have among the others."""
    used = {name: columns[name] for name in expression.uses}
    for row in probe_rows(used, n):
        try:
            one = {name: column[row : row + 1] for name, column in used.items()}
            alone = evaluate(expression, scope, one, 1).data
        except DataError:
            return False
        if isinstance(value.data, dict) and isinstance(alone, dict):
            same = alone.keys() == value.data.keys() and all(
                np.allclose(alone[key], value.data[key][row], 1e-9, 1e-12, True) for key in alone
            )
        elif isinstance(value.data, dict) or isinstance(alone, dict):
            same = False
        else:
            same = alone[0] == value.data[row]
        if not same:
            return False
    return True


def probe_rows(columns: Columns, n: int) -> list[int]:
    """The rows that best show whether an expression in these columns looks at other rows.

    Clipping at a quantile shows only in the extremes, and filling with a mean only in a gap.
    """
    rows = {0, n - 1}
    for column in columns.values():
        values = column.codes if isinstance(column, pd.Categorical) else np.asarray(column)
        if values.dtype.kind != "O":
            rows |= {int(values.argmin()), int(values.argmax())}  # or the first gap, if any
    return sorted(rows)


def _run(code: str, names: Scope, state: State | None) -> object:
    """Only the syntax tree is changed, so what runs is what `load` has checked.

    formulaic's `stateful_eval` pastes the text of a call into new code, where a quote can end it.
    """

    def with_state(function: Callable[..., object], call: str) -> Callable[..., object]:
        if state is None or not _is_stateful(function):
            return function
        return partial(function, _state=state.setdefault(call, {}), _context=names)

    tree = ast.parse(code.strip(), mode="eval")
    calls = [(node, ast.unparse(node)) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node, text in calls:  # f(x) becomes with_state(f, "f(x)")(x)
        node.func = ast.Call(ast.Name("<state>", ast.Load()), [node.func, ast.Constant(text)], [])
    compiled = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
    return eval(compiled, {**names, "<state>": with_state})


def _is_stateful(function: object) -> bool:
    return hasattr(function, "__is_stateful_transform__")


def _unwrapped(value: object) -> object:
    """`Values` for what formulaic calls categorical or sees several columns in."""
    facts = getattr(value, "__formulaic_metadata__", None)
    plain = value.__wrapped__ if isinstance(value, FactorValues) else value
    if facts and facts.kind.value == "categorical":
        return Values(plain)
    if isinstance(columns := as_columns(value), dict):
        named = {f"[{key}]": column for key, column in columns.items()}
        return Values(named, spans_intercept=bool(facts and facts.spans_intercept))
    return plain


def _as_used(values: Column, use: Use) -> pd.Series:
    column = pd.Series(values, copy=True)  # the caller's function may write to it
    if column.dtype.kind in "iu" and not use & (Use.FACTOR | Use.LABEL):
        return column.astype(np.float64)  # x ** 7 must not overflow
    # On a Categorical, pandas maps to levels even where they are numbers, and keeps replaced
    # levels. But plain labels would lose an order of the column's own.
    if use & Use.RECODED and column.dtype == "category":
        return column.astype(object) if column.cat.categories.is_monotonic_increasing else column
    return column


def _holds_labels(value: object) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)  # a Categorical's is O
    return kind in ("O", "U", "T") and pd.api.types.infer_dtype(value) not in _NUMERIC


def _real(array: np.ndarray, text: str, n: int) -> np.ndarray:
    if array.dtype == object and pd.api.types.infer_dtype(array.ravel()) in (*_NUMERIC, "empty"):
        array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
    if array.dtype.kind not in "biuf" or array.shape not in ((), (n,)):
        raise DataError(f"{quoted(text)} must give a real number for each row, or go in C().")
    return np.broadcast_to(array, n)


def _check_finite(value: Values) -> None:
    for suffix, column in value.data.items() if isinstance(value.data, dict) else ():
        if column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
            raise DataError(
                f"The term {quoted(value.text + suffix)} is {column[finite.argmin()]} in {ROWS}. "
                "Correct or remove those rows, or change the term.",
                np.flatnonzero(~finite),
            )


@lru_cache(maxsize=256)
def _full_rank(terms: Terms, spanning: tuple[tuple[str, bool], ...]) -> list[list[Product]]:
    """Each term's products. `spanning` says of each expression whether its columns sum to 1.

    That alone decides the coding, so formulaic is shown two rows of stand-ins.
    """
    alias = {code: f"f{k}" for k, (code, _) in enumerate(spanning)}
    code_of = {name: code for code, name in alias.items()}
    rows = {alias[code]: pd.Categorical([0, 1]) if spans else [0, 1] for code, spans in spanning}
    formula = " + ".join(["0", *(":".join(alias.get(f, f) for f in term) for term in terms)])
    spec = model_matrix(formula, pd.DataFrame(rows, index=[0, 1]), context={}).model_spec
    return [
        [
            (float(part.scale), tuple((code_of[f.factor.expr], f.reduced) for f in part.factors))
            for part in term.scoped_terms
        ]
        for term in spec.structure or ()
    ]


def _coding(value: Values, reduced: bool) -> tuple[list[str], csr_array]:
    """What each column of a factor adds to its name, and the contrast matrix, a row a level."""
    assert isinstance(value.data, pd.Categorical)
    levels = value.data.categories.tolist()
    if reduced and len(levels) == 1:
        return [], csr_array((1, 0))
    given = TreatmentContrasts if value.contrasts is None else value.contrasts
    try:
        given = given() if isinstance(given, type) else given
        contrasts = given if isinstance(given, Contrasts) else CustomContrasts(given)
        pattern = contrasts.get_factor_format(levels, reduced)
        fields = contrasts.get_coding_column_names(levels, reduced)
        matrix = csr_array(contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"Cannot make the contrasts. {error}") from error
    return [pattern.format(name="", field=field) for field in fields], matrix


def _combinations(parts: list[list[T]]) -> Iterator[tuple[T, ...]]:
    """One of each part, the first changing fastest."""
    return (chosen[::-1] for chosen in itertools.product(*reversed(parts)))


def _interact(first: csr_array, second: csr_array) -> csr_array:
    """The product of each column of one with each of the other, in the order of `_combinations`."""
    (n, width), entries = first.shape, np.arange(first.nnz)
    partners = second[np.repeat(np.arange(n), np.diff(first.indptr))]  # a row for each entry
    own = np.repeat(entries, np.diff(partners.indptr))
    data, columns = first.data[own] * partners.data, first.indices[own] + width * partners.indices
    return csr_array((data, columns, partners.indptr[first.indptr]), (n, width * second.shape[1]))
