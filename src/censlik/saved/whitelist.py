"""What a saved formula may compute. It is checked on saving, and again before any evaluation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace

import numpy as np

from ..formula._formulaic import FUNCTIONS
from ..formula.design import Factor
from ..formula.expression import Expression, Scope, mask, syntax_tree
from ..formula.model import Formula
from ..wording import quoted
from .kinds import Refusal

_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.keyword),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_BUILTINS = {"abs", "bool", "float", "int", "len", "list", "max", "min", "range", "round", "str"}
_MEMBERS = {
    "numpy": {
        *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
        *("arange", "linspace"),
        *("array", "clip", "column_stack", "digitize", "e", "float64", "inf", "int64", "isin"),
        *("mean", "median", "nan", "nan_to_num", "pi", "round", "select", "std", "where"),
    },
    "pandas": {"cut", "isna", "notna", "to_datetime", "to_numeric", "Timestamp"},
    "contr": {"custom", "diff", "helmert", "poly", "SAS", "sum", "treatment"},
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


def stored_scope(formula: Formula) -> Scope:
    """The constants that the formula uses, without the caller's functions."""
    given = formula.scope
    used = {
        node.id
        for factor in formula.factors.values()
        for node in ast.walk(syntax_tree(factor.expression.code))
        if isinstance(node, ast.Name)
    }
    scope = Scope(
        {name: v for name, v in given.values.items() if name in used and _is_constant(v)},
        {name: path for name, path in given.modules.items() if name in used and path in _MEMBERS},
    )
    # A function of the caller's may have a builtin's name, and must not give way to it.
    own = sorted(used & {*given.values, *given.modules} - {*scope.values, *scope.modules})
    scope.values |= dict.fromkeys(own)
    _functions_needed(formula, scope)
    return scope


def loaded_scope(formula: Formula, functions: Mapping[str, Callable[..., object]]) -> Scope:
    """The stored scope, with the functions that are not on the whitelist from the caller."""
    scope = Scope(dict(formula.scope.values), dict(formula.scope.modules))
    if not set(scope.modules.values()) <= {"numpy", "pandas"}:
        raise Refusal("The saved formula names a module that it may not import.")
    needed = _functions_needed(formula, scope)
    if absent := sorted(needed - set(functions)):
        pairs = ", ".join(f'"{name}": {name}' for name in absent)
        raise Refusal(
            f"The saved formula calls {', '.join(absent)}, and a file holds no code. If you know "
            f"and trust what that does, load it with functions={{{pairs}}}."
        )
    for name in needed:
        *path, last = name.split(".")
        if not path or _module(path[0], scope) is None:  # NumPy's own are there already
            members = scope.values
            for step in path:
                if not isinstance(members.get(step), SimpleNamespace):
                    members[step] = SimpleNamespace()
                members = vars(members[step])
            members[last] = functions[name]
    return scope


def _functions_needed(formula: Formula, scope: Scope) -> set[str]:
    needed: set[str] = set()
    for factor in formula.factors.values():
        if type(factor) is not Factor or type(expression := factor.expression) is not Expression:
            raise ValueError("the formula has a factor that is none")
        needed.update(_unlisted(syntax_tree(expression.code), expression, scope))
    return needed


def _is_constant(value: object) -> bool:
    return not callable(value) and not isinstance(value, SimpleNamespace)


def _module(name: str, scope: Scope) -> str | None:
    return scope.modules.get(name, {"np": "numpy", "contr": "contr"}.get(name))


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
    elif _is_data(root.id, expression, scope):
        allowed = _METHODS.issuperset(path)
    else:
        name, module = ".".join([root.id, *path]), _module(root.id, scope)
        allowed = "__" not in name and bool(path or not module)
        if module:
            listed = ".".join(path) in _MEMBERS[module]
        else:
            listed = name in {*FUNCTIONS, *_BUILTINS} and name not in scope.values
        if not listed:
            yield name
    if not allowed:
        raise Refusal(
            f"The term {quoted(expression.text)} holds {quoted(ast.unparse(node))}, which a saved "
            "formula may not. Make the term a column, or a function to pass to load."
        )


def _is_data(name: str, expression: Expression, scope: Scope) -> bool:
    """Whether evaluation would find a column or a constant under this name."""
    is_column = any(name in (column, mask(column)) for column in expression.uses)
    return name not in scope.modules and (is_column or scope.values.get(name) is not None)
