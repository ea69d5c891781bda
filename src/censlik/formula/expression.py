"""The Python in a formula: which columns it uses in which way, and its value on some rows."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import lru_cache
from importlib import import_module
from types import ModuleType

import numpy as np
import pandas as pd

from ..errors import DataError
from ..wording import quoted
from . import _formulaic
from ._formulaic import FUNCTIONS, State


class Use(Flag):
    TERM = auto()  # x
    FACTOR = auto()  # C(x)
    LABEL = auto()  # x == "a", x.str
    VALUE = auto()  # log(x)
    NUMBER = auto()  # exposure="x"
    NULLS = auto()  # x.isna()
    RECODED = auto()  # x.map(...)


Uses = dict[str, Use]
_METHOD_USES = {
    **dict.fromkeys(("isna", "isnull", "notna", "notnull"), Use.NULLS),
    **dict.fromkeys(("str", "cat"), Use.LABEL),
    **dict.fromkeys(("map", "replace"), Use.LABEL | Use.RECODED),
    "fillna": Use.NULLS | Use.RECODED,
}
_MOST_DEPTH = 200
_HINTS = {
    "offset": " Give an offset as an option.",
    "factor": " A factor is written C(x).",
    **dict.fromkeys(("walk", "spatial"), " A random term stands alone, added to the mean's terms."),
}
STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_MASK = re.compile(r"\b_quoted_((?:[0-9a-f]{2})*)\b")


def mask(name: str) -> str:
    """A column's name as an identifier that no other name shares."""
    return f"_quoted_{name.encode(errors='surrogatepass').hex()}"


def masked(text: str) -> str:
    """`text` with an identifier for each name in backticks."""
    return re.sub(
        rf"`([^`]*)`|{STRING}", lambda m: m[0] if m[1] is None else f" {mask(m[1])} ", text
    )


def unmasked(code: str, tick: str = "`") -> str:
    return _MASK.sub(lambda m: tick + bytes.fromhex(m[1]).decode(errors="replace") + tick, code)


def merged(*several: Uses) -> Uses:
    uses: Uses = {}
    for name, use in (item for more in several for item in more.items()):
        uses[name] = uses.get(name, use) | use
    return uses


@lru_cache(maxsize=256)
def syntax_tree(code: str) -> ast.expr:
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):  # the last two if it is too deep
        raise DataError(
            f"Cannot read {quoted(unmasked(code))}. A column name with spaces or signs goes in "
            "`backticks`."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(_MOST_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise DataError(f"A term may be {_MOST_DEPTH} operations deep. Compute it as a column first.")


@dataclass(frozen=True)
class Expression:
    """A column, or Python in columns."""

    code: str  # with names masked
    uses: Uses

    @classmethod
    def of_column(cls, name: str, use: Use) -> Expression:
        return cls(mask(name), {name: use})

    @property
    def is_column(self) -> bool:
        return bool(self.uses) and self.code.isidentifier()

    @property
    def text(self) -> str:
        """As a coefficient's name shows it."""
        return unmasked(self.code, "" if self.is_column else "`")

    @property
    def column(self) -> str | None:
        """The x of x, Q("x") or C(x, ...)."""
        node = syntax_tree(self.code)
        if called(node) == "C" and node.args:  # type: ignore[attr-defined]
            node = node.args[0]  # type: ignore[attr-defined]
        plain = isinstance(node, ast.Name) or called(node) == "Q"
        return next(iter(self.uses), None) if plain else None


@dataclass
class Scope:
    """The caller's functions, constants and modules that a formula names."""

    values: dict[str, object] = field(default_factory=dict)
    modules: dict[str, str] = field(default_factory=dict)  # by name, since modules do not pickle

    def expression(
        self, code: str, columns: Collection[object], use: Use = Use.VALUE
    ) -> Expression:
        """Find out which of the names in `code` are columns, and borrow the others."""
        tree = syntax_tree(code)
        local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}  # lambda v: ...
        found = []
        for identifier, named_use in _names(tree, use):
            name = unmasked(identifier, "")
            if named_use is not None and (name in columns or name != identifier):
                found.append({name: named_use})
            elif (
                name in local or name in FUNCTIONS or self._borrow(name) or hasattr(builtins, name)
            ):
                continue
            elif named_use is None:
                hint = _HINTS.get(name, "")
                raise DataError(f"The formula calls an unknown function, {name}().{hint}")
            else:  # to be reported with the other absent columns
                found.append({name: named_use})
        return Expression(ast.unparse(tree), merged(*found))

    def _borrow(self, name: str) -> bool:
        """Look for `name` where the library was called from."""
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "censlik":
            frame = frame.f_back
        value = frame and frame.f_locals.get(name, frame.f_globals.get(name))
        if isinstance(value, ModuleType):
            self.modules[name] = value.__name__
        elif callable(value) or np.isscalar(value) or isinstance(value, list | tuple | dict):
            self.values[name] = value
        else:  # an array would not follow the rows that are dropped or predicted
            return False
        return True

    def learns(self, expression: Expression) -> bool:
        """Whether it calls a transform such as center(), which must see all the rows."""
        known = {**FUNCTIONS, **self.values}
        calls = map(called, ast.walk(syntax_tree(expression.code)))
        return any(_formulaic.is_stateful(known.get(name)) for name in calls if name)

    def evaluate(self, expression: Expression, frame: pd.DataFrame, state: State) -> object:
        columns = {name: _as_used(frame[name], use) for name, use in expression.uses.items()}
        if expression.is_column:
            return next(iter(columns.values()))
        names = {**FUNCTIONS, "Q": columns.get, **self.values, **columns}
        names |= {name: import_module(path) for name, path in self.modules.items()}
        names |= {mask(name): column for name, column in columns.items()}
        try:
            with np.errstate(all="ignore"):
                return _formulaic.unpacked(_formulaic.evaluate(expression.code, names, state))
        except Exception as error:
            hint = " A power is written x ** 2." * ("^" in expression.code)
            raise DataError(f"Cannot evaluate {quoted(expression.text)}: {error}{hint}") from error


def called(node: ast.AST) -> str | None:
    """The f of f(...)."""
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def _as_used(column: pd.Series, use: Use) -> pd.Series:
    if column.dtype.kind in "iu" and not use & (Use.FACTOR | Use.LABEL):
        return column.astype(np.float64)  # x ** 7 must not overflow
    # On a Categorical, pandas maps to levels even where they are numbers, and keeps replaced
    # levels. But plain labels would lose an order of the column's own.
    if use & Use.RECODED and column.dtype == "category":
        return column.astype(object) if column.cat.categories.is_monotonic_increasing else column
    return column


def _holds_text(node: ast.AST) -> bool:
    return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))


def _names(node: ast.AST, use: Use | None) -> Iterator[tuple[str, Use | None]]:
    """Each name below `node` and its use, which is None for a function that is called."""
    children: dict[ast.AST, Use | None] = dict.fromkeys(ast.iter_child_nodes(node), Use.VALUE)
    if isinstance(node, ast.Name):
        yield node.id, use
    elif isinstance(node, ast.Call):
        children[node.func] = None
        first, method = next(iter(node.args), None), getattr(node.func, "attr", None)
        if called(node) == "Q" and isinstance(first, ast.Constant):
            yield mask(str(first.value)), use
        elif called(node) == "C" and first:
            children[first] = Use.FACTOR
        elif method == "fillna" and first:  # needed only in the rows that it fills
            children[first] = Use.NULLS
        elif method == "isin" and _holds_text(node):
            children[node.func.value] = Use.LABEL  # type: ignore[attr-defined]
            del children[node.func]
    elif isinstance(node, ast.Attribute):
        children[node.value] = _METHOD_USES.get(node.attr, Use.VALUE)
    elif isinstance(node, ast.Compare) and any(
        _holds_text(child) for child in children if not isinstance(child, ast.Call)
    ):
        children = dict.fromkeys(children, Use.LABEL)
    for child, child_use in children.items():
        yield from _names(child, child_use)
