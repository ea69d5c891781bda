"""How a formula is stored, and what one in a file may compute: checked on saving and on loading."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import cast

import numpy as np
import pandas as pd

from ..formula.design import FUNCTIONS, Scope
from ..formula.expression import Expression, mask, syntax_tree
from ..formula.model import Formula
from ..wording import quoted
from .state import Fields, Functions, Refusal

_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_BUILTINS = {"abs", "bool", "float", "int", "len", "list", "max", "min", "range", "round", "str"}
_MEMBERS: dict[object, set[str]] = {
    np: {
        *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
        *("arange", "linspace"),
        *("array", "clip", "column_stack", "digitize", "e", "float64", "inf", "int64", "isin"),
        *("mean", "median", "nan", "nan_to_num", "pi", "round", "select", "std", "where"),
    },
    pd: {"cut", "isna", "notna", "to_datetime", "to_numeric", "Timestamp"},
    FUNCTIONS["contr"]: {"custom", "diff", "helmert", "poly", "SAS", "sum", "treatment"},
}
# None of these takes the name of another method, or touches a file.
_METHODS = {
    *("abs", "astype", "between", "clip", "fillna", "isin", "map", "mask", "replace", "round"),
    *("isna", "isnull", "notna", "notnull", "where", "eq", "ne", "lt", "le", "gt", "ge", "pow"),
    *("max", "mean", "median", "min", "quantile", "rank", "std", "sum", "to_numpy", "values"),
    *("str", "contains", "endswith", "len", "lower", "slice", "startswith", "strip", "upper"),
    *("cat", "codes", "dt", "day", "dayofweek", "dayofyear", "days", "hour", "month", "quarter"),
    *("weekday", "year", "total_seconds"),
}


def formula_fields(formula: Formula, rows: bool, pickling: bool) -> Fields:
    """Modules go by their names. In a file, None stands for each function of the caller's."""
    trees = (syntax_tree(code) for code in formula.expressions)
    used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    scope = {name: value for name, value in formula.scope.items() if name in used}
    if not pickling:
        scope = {k: v if _is_constant(v) or v is np or v is pd else None for k, v in scope.items()}
        _functions_needed(formula, scope)
    modules = {k: v.__name__ for k, v in scope.items() if isinstance(v, ModuleType)}
    scope = {name: value for name, value in scope.items() if name not in modules}
    if not rows:
        variables = {name: own.without_labels() for name, own in formula.variables.items()}
        formula = replace(formula, variables=variables, data=None)
    return {**vars(formula), "scope": scope, "modules": modules, "table": None}


def formula_from(fields: Fields, functions: Functions | None) -> Formula:
    """For a file's formula, `functions` must have whatever it calls that is not listed here."""
    modules = cast(dict[str, str], fields.pop("modules"))
    formula = cast(Callable[..., Formula], Formula)(**fields)
    if functions is not None and not set(modules.values()) <= {"numpy", "pandas"}:
        raise Refusal("The saved formula names a module that it may not import.")
    formula.scope.update({name: import_module(path) for name, path in modules.items()})
    if functions is None:
        return formula
    needed = _functions_needed(formula, formula.scope)
    if absent := sorted(needed - set(functions)):
        pairs = ", ".join(f'"{name}": {name}' for name in absent)
        raise Refusal(
            f"The saved formula calls {', '.join(absent)}, and a file holds no code. If you know "
            f"and trust what that does, load it with functions={{{pairs}}}."
        )
    for name in needed:
        (*path, last), members = name.split("."), formula.scope
        if not (path and _members(path[0], members)):  # NumPy's own are there already
            for step in path:
                if not isinstance(members.get(step), SimpleNamespace):
                    members[step] = SimpleNamespace()
                members = vars(members[step])
            members[last] = functions[name]
    return formula


def _functions_needed(formula: Formula, scope: Scope) -> set[str]:
    expressions = formula.expressions.values()
    # A Series in place of a dict would show other names to this check than to the evaluation.
    sound = (type(e) is Expression and type(e.uses) is dict for e in expressions)
    if type(scope) is not dict or not all(sound):
        raise ValueError("a part of the formula has the wrong type")
    return {name for e in expressions for name in _unlisted(syntax_tree(e.code), e, scope)}


def _is_constant(value: object) -> bool:
    return not (value is None or callable(value) or isinstance(value, ModuleType | SimpleNamespace))


def _members(name: str, scope: Scope) -> set[str] | None:
    """What a formula may use of the module that has this name, if one has."""
    value = {**FUNCTIONS, **scope}.get(name)
    return next((names for module, names in _MEMBERS.items() if value is module), None)


def _unlisted(node: ast.AST, expression: Expression, scope: Scope) -> Iterator[str]:
    """The dotted names below `node` that the caller must supply. Any other syntax is refused."""
    path: list[str] = []
    root = node
    while isinstance(root, ast.Attribute):
        path, root = [root.attr, *path], root.value
    if not isinstance(root, ast.Name):
        private = isinstance(root, ast.keyword) and (root.arg or "_").startswith("_")
        allowed = isinstance(root, _SYNTAX) and _METHODS.issuperset(path) and not private
        for child in ast.iter_child_nodes(root):
            yield from _unlisted(child, expression, scope)
    elif root.id in {*expression.uses, *map(mask, expression.uses)} or _is_constant(
        scope.get(root.id)
    ):
        allowed = _METHODS.issuperset(path)
    else:
        name, members = ".".join([root.id, *path]), _members(root.id, scope)
        allowed = "__" not in name and bool(path or not members)
        known = {*FUNCTIONS, *_BUILTINS} - set(scope)  # the caller's may have a builtin's name
        if not (".".join(path) in members if members else name in known):
            yield name
    if not allowed:
        raise Refusal(
            f"The term {quoted(expression.text)} holds {quoted(ast.unparse(node))}, which a saved "
            "formula may not. Make the term a column, or a function to pass to load."
        )
