"""What a formula says: its two sides, and which columns it uses in which way."""

from __future__ import annotations

import ast
import builtins
import importlib
import inspect
import re
from collections.abc import Iterator, Mapping
from enum import Flag, auto
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

from ..wording import quoted


class Use(Flag):
    TERM = auto()  # x
    FACTOR = auto()  # C(x)
    LABEL = auto()  # x == "a", x.str
    VALUE = auto()  # log(x)
    NUMBER = auto()  # exposure="x"
    NULLS = auto()  # x.fillna(0)


Uses = dict[str, Use]
_NULL_METHODS = {"fillna", "isna", "isnull", "notna", "notnull"}
_LABEL_METHODS = {"str", "cat", "map", "replace"}
_RECODED = re.compile(r"(?<![\w.])(\w+|`[^`]*`)(?=\.(?:map|replace|fillna)\()")
_PAIRS = {"left": "z, censored", "right": "z, censored", "interval": "lower, upper"}


class Scope:
    """What a formula's names may mean: columns, or the caller's functions and constants."""

    def __init__(self, columns: list[Any]) -> None:
        self.columns = columns
        self._borrowed: dict[str, Any] = {}
        self._modules: dict[str, str] = {}  # by name, since modules do not pickle

    def borrow(self, name: str) -> bool:
        """Look for `name` where the library was called from."""
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "censlik":
            frame = frame.f_back
        value = frame and frame.f_locals.get(name, frame.f_globals.get(name))
        if isinstance(value, ModuleType):
            self._modules[name] = value.__name__
        elif callable(value) or np.isscalar(value) or isinstance(value, list | tuple | dict):
            self._borrowed[name] = value
        else:  # an array would not follow the rows that are dropped or predicted
            return False
        return True

    def context(self) -> dict[str, Any]:
        modules = {name: importlib.import_module(path) for name, path in self._modules.items()}
        return {"exp10": _exp10, "_plain": _plain, **modules, **self._borrowed}

    def evaluate(self, expression: str, columns: Mapping[str, Any], state: Any = None) -> Any:
        names = {**TRANSFORMS, "Q": columns.get, **self.context(), **columns, "_pair": _pair}
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(with_plain_labels(expression), names, None, state, None)
        except Exception as error:
            shown = quoted(expression.removeprefix("_pair"))
            raise ValueError(f"Cannot evaluate {shown}: {error}") from error

    def uses_in(self, expression: str) -> Uses:
        """The columns in a Python expression."""
        tree, aliases = _parsed(expression)
        uses: Uses = {}
        for node, use in _names(tree, Use.VALUE):
            name = aliases.get(node, node)
            is_function = use is None
            if is_function or name not in self.columns:
                if name in TRANSFORMS or self.borrow(name) or hasattr(builtins, name):
                    continue
                if is_function:
                    hint = " Give an offset as an option." if name == "offset" else ""
                    raise ValueError(f"The formula calls an unknown function, {name}().{hint}")
            merge_uses(uses, {name: use or Use.VALUE})
        return uses


class Response(NamedTuple):
    """The left side."""

    kind: str  # "column", "expression", "left", "right" or "interval"
    source: str  # the column's name, or the Python expression
    uses: Uses


class Terms(NamedTuple):
    """A right side."""

    formula: SimpleFormula
    uses: Uses


def merge_uses(into: Uses, more: Uses) -> None:
    for name, use in more.items():
        into[name] = into.get(name, use) | use


def split_sides(formula: str) -> tuple[str, str]:
    match = re.fullmatch(r"((?:`[^`]*`|\([^()]*\)|[^~`])*+)~(.*)", formula, re.DOTALL)
    if not match or not match[1].strip() or not match[2].strip():
        raise ValueError(
            f"The formula {quoted(formula)} needs a response, a ~ and terms, as in 'y ~ x' "
            "or 'y ~ 1'."
        )
    return match[1].strip(), match[2].strip()


def parse_response(text: str, scope: Scope) -> Response:
    named = re.fullmatch(r"`([^`]*)`|Q\(['\"]([^'\"]*)['\"]\)|([\w. ]+)", text)
    if text in scope.columns or named:
        name = text if text in scope.columns or not named else named[named.lastindex or 0]
        return Response("column", name, {})
    tree, _ = _parsed(text)
    if isinstance(tree, ast.Call) and (kind := getattr(tree.func, "id", "")) in _PAIRS:
        if len(tree.args) + len(tree.keywords) != 2:
            raise ValueError(f"{kind}() takes two arguments: write {kind}({_PAIRS[kind]}).")
        source = text.replace(kind, "_pair", 1)  # columns too may be named left and right
        return Response(kind, source, scope.uses_in(source.replace("_pair", "I", 1)))
    return Response("expression", text, scope.uses_in(text))


def parse_terms(text: str, scope: Scope, taken: set[str]) -> Terms:
    """`taken` are the columns that a '.' does not stand for."""
    free = (name for name in scope.columns if isinstance(name, str) and name not in taken)
    formula = _formula(text, tuple(free) if "." in text else ())
    uses: Uses = {}
    for term in formula:
        for factor in term.factors:
            merge_uses(uses, factor_uses(factor, scope))
    return Terms(formula, uses)


@lru_cache(maxsize=64)  # parsing takes as long as a small fit
def _formula(text: str, free: tuple[str, ...]) -> SimpleFormula:
    context = {"__formulaic_variables_available__": free}
    try:
        formula = Formula.from_spec(text, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot read the terms {quoted(text)}: {reason} A column name with spaces or signs "
            "goes in `backticks`."
        ) from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError(
            f"The terms {quoted(text)} hold a second ~ or a |, which mean nothing here."
        )
    return formula


def bare_factor(expression: str) -> str | None:
    """The column in C(column)."""
    match = re.fullmatch(r"C\((?:(\w+)|`([^`]*)`)\)", expression)
    return (match[1] or match[2]) if match else None


def factor_uses(factor: Any, scope: Scope) -> Uses:
    if factor.eval_method.value == "lookup":
        return {factor.expr: Use.TERM}
    if factor.eval_method.value == "literal":
        return {}
    named = re.fullmatch(r"Q\(['\"]([^'\"]*)['\"]\)", factor.expr)
    return {named[1]: Use.TERM} if named else scope.uses_in(factor.expr)


def with_plain_labels(expression: str) -> str:
    """`expression`, with map, replace and fillna applied to a factor's labels and not its coding.

    On a Categorical, pandas maps to levels even where they are numbers, and keeps replaced levels.
    """
    return _RECODED.sub(r"_plain(\1)", expression)


def _plain(column: Any) -> Any:
    if not isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return column
    in_own_order = not column.cat.categories.is_monotonic_increasing  # which labels would lose
    return column if in_own_order else column.astype(object)


def _exp10(x: Any) -> Any:
    return 10.0**x  # formulaic's own gives x ** 10


def _pair(z: Any = None, censored: Any = None, *, lower: Any = None, upper: Any = None) -> Any:
    return (z if lower is None else lower), (censored if upper is None else upper)


@lru_cache(maxsize=256)
def _parsed(expression: str) -> tuple[ast.expr, dict[str, str]]:
    aliases: dict[str, str] = {}
    try:
        code = sanitize_variable_names(expression, {}, aliases, template="_{}")
        return ast.parse(code, mode="eval").body, aliases
    except (SyntaxError, IndexError):
        raise ValueError(
            f"Cannot read {quoted(expression)}. A column name with spaces or signs goes in "
            "`backticks`."
        ) from None


def _holds_text(node: ast.AST) -> bool:
    return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))


def _names(node: ast.AST, use: Use | None) -> Iterator[tuple[str, Use | None]]:
    """Each name below `node` and its use, which is None for a function."""
    children: list[tuple[ast.AST, Use | None]]
    children = [(child, Use.VALUE) for child in ast.iter_child_nodes(node)]
    if isinstance(node, ast.Name):
        yield node.id, use
    elif isinstance(node, ast.Call):
        function = getattr(node.func, "id", None)
        children[0] = (node.func, None)
        if function == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            yield str(node.args[0].value), use
        elif function == "C" and node.args:
            children[1] = (node.args[0], Use.FACTOR)
        elif (
            isinstance(node.func, ast.Attribute) and node.func.attr == "isin" and _holds_text(node)
        ):
            children[0] = (node.func.value, Use.LABEL)
    elif isinstance(node, ast.Attribute):
        if node.attr in _NULL_METHODS:
            children[0] = (node.value, Use.NULLS)
        elif node.attr in _LABEL_METHODS:
            children[0] = (node.value, Use.LABEL)
    elif isinstance(node, ast.Compare) and any(
        _holds_text(child) for child, _ in children if not isinstance(child, ast.Call)
    ):
        children = [(child, Use.LABEL) for child, _ in children]
    for child, child_use in children:
        yield from _names(child, child_use)
