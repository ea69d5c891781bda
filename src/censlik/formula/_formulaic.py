"""Every call of formulaic: its algebra of terms, its transforms and its contrasts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, Formula, SimpleFormula, model_matrix
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from scipy.sparse import csr_array

State = dict[str, dict[str, object]]  # for each call such as center(x), what it has learnt


class Levels(NamedTuple):
    """What C() gives: labels, and how to code them."""

    data: pd.Categorical  # any labels, until they have been checked
    contrasts: object = None
    levels: Sequence[Hashable] | None = None
    spans_intercept: bool = True


class Numbers(NamedTuple):
    """The columns of one factor, by what each adds to its name: '', or '[1]' for a spline."""

    columns: dict[str, np.ndarray]
    spans_intercept: bool = False


class Block(NamedTuple):
    """A product of factors. A reduced one loses a column, since earlier terms span it."""

    multiplier: float
    factors: tuple[tuple[str, bool], ...]  # each factor's code, and whether it is reduced


FUNCTIONS: dict[str, object] = {
    **TRANSFORMS,
    "C": Levels,
    "exp10": lambda x: 10.0**x,  # formulaic's own gives x ** 10
}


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


def is_stateful(function: object) -> bool:
    return hasattr(function, "__is_stateful_transform__")


def evaluate(code: str, names: Mapping[str, object], state: State) -> object:
    """Transforms learn into `state` what it lacks.

    formulaic's `stateful_eval` pastes the text of a call into new code, where a quote in a string
    can end it. Only the syntax tree is changed here, so what runs is what `load` has checked.
    """

    def with_state(function: Callable[..., object], call: str) -> Callable[..., object]:
        if not is_stateful(function):
            return function
        return partial(function, _state=state.setdefault(call, {}), _context=names)

    tree = ast.parse(code.strip(), mode="eval")
    calls = [(node, ast.unparse(node)) for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node, text in calls:  # f(x) becomes with_state(f, "f(x)")(x)
        node.func = ast.Call(ast.Name("<state>", ast.Load()), [node.func, ast.Constant(text)], [])
    compiled = compile(ast.fix_missing_locations(tree), "<formula>", "eval")
    return eval(compiled, {**names, "<state>": with_state})


def unpacked(value: object) -> object:
    """`Numbers` for a value of several columns, and otherwise the value without its wrapper."""
    facts = getattr(value, "__formulaic_metadata__", None)
    if facts and facts.kind.value == "categorical":
        return Levels(value.__wrapped__)  # type: ignore[attr-defined]
    if isinstance(columns := as_columns(value), dict):
        named = {f"[{key}]": np.asarray(column) for key, column in columns.items()}
        return Numbers(named, bool(facts and facts.spans_intercept))
    return value.__wrapped__ if isinstance(value, FactorValues) else value


@lru_cache(maxsize=256)
def full_rank_blocks(
    terms: tuple[tuple[str, ...], ...], spanning: tuple[tuple[str, bool], ...]
) -> tuple[tuple[Block, ...], ...]:
    """Each term's blocks. `spanning` says of each factor whether its columns sum to 1.

    That alone decides the coding, so formulaic is shown two rows of stand-ins.
    """
    alias = {code: f"f{k}" for k, (code, _) in enumerate(spanning)}
    code_of = {name: code for code, name in alias.items()}
    rows = {alias[code]: pd.Categorical([0, 1]) if spans else [0, 1] for code, spans in spanning}
    formula = " + ".join(["0", *(":".join(alias.get(f, f) for f in term) for term in terms)])
    spec = model_matrix(formula, pd.DataFrame(rows, index=[0, 1]), context={}).model_spec
    return tuple(
        tuple(
            Block(
                float(part.scale), tuple((code_of[f.factor.expr], f.reduced) for f in part.factors)
            )
            for part in term.scoped_terms
        )
        for term in spec.structure or ()
    )


def coding(given: object, levels: Sequence[Hashable], reduced: bool) -> tuple[list[str], csr_array]:
    """What each column of a contrast adds to the factor's name, and its matrix, a row a level."""
    if reduced and len(levels) == 1:
        return [], csr_array((1, 0))
    contrasts = TreatmentContrasts() if given is None else given
    if isinstance(contrasts, type):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    pattern = contrasts.get_factor_format(levels, reduced)
    fields = contrasts.get_coding_column_names(levels, reduced)
    matrix = csr_array(contrasts.get_coding_matrix(levels, reduced, sparse=True), dtype=float)
    return [pattern.format(name="", field=field) for field in fields], matrix
