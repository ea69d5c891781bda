"""The Python in a formula, and which columns it uses in which way."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterable, Iterator
from enum import Flag, auto
from functools import lru_cache
from typing import NamedTuple

from ..errors import DataError
from ..wording import quoted


class Use(Flag):
    TERM = auto()  # x
    FACTOR = auto()  # C(x)
    LABEL = auto()  # x == "a", x.str
    VALUE = auto()  # log(x)
    NUMBER = auto()  # exposure="x"
    NULLS = auto()  # x.isna()
    RECODED = auto()  # x.map(...)


State = dict[str, dict[str, object]]  # for each call such as center(x), its centre or knots
STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""

_MASK = re.compile(r"\b_quoted_((?:[0-9a-f]{2})*)\b")
_MOST_DEPTH = 200
_METHOD_USES = {
    **dict.fromkeys(("isna", "isnull", "notna", "notnull"), Use.NULLS),
    "str": Use.LABEL,
    "cat": Use.LABEL | Use.FACTOR,
    **dict.fromkeys(("map", "replace"), Use.LABEL | Use.RECODED),
    "fillna": Use.NULLS | Use.RECODED,
}


class Expression(NamedTuple):
    """A column, or Python in columns, with what it has learnt from the fitted rows."""

    code: str  # with names masked
    uses: dict[str, Use]
    state: State | None = None  # None until it has learnt
    levels: tuple[Hashable, ...] | None = None  # None for numbers
    row_wise: bool = True  # False for x - x.mean(), which would mean something else on other rows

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
        if isinstance(node, ast.Call) and called(node) == "C" and node.args:
            node = node.args[0]
        plain = isinstance(node, ast.Name) or called(node) == "Q"
        return next(iter(self.uses), None) if plain else None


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


def in_formula(name: object) -> str:
    return str(name) if str(name).isidentifier() else f"`{name}`"


def merged(pairs: Iterable[tuple[str, Use]]) -> dict[str, Use]:
    """All the uses of each column."""
    uses: dict[str, Use] = {}
    for name, use in pairs:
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


def called(node: ast.AST) -> str | None:
    """The f of f(...)."""
    return getattr(node.func, "id", None) if isinstance(node, ast.Call) else None


def names_in(node: ast.AST, use: Use | None) -> Iterator[tuple[str, Use | None]]:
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
        elif isinstance(node.func, ast.Attribute) and method == "isin" and _holds_text(node):
            children[node.func.value] = Use.LABEL
            del children[node.func]
    elif isinstance(node, ast.Attribute):
        children[node.value] = _METHOD_USES.get(node.attr, Use.VALUE)
    elif isinstance(node, ast.Compare) and any(
        _holds_text(child) for child in children if not isinstance(child, ast.Call)
    ):
        children = dict.fromkeys(children, Use.LABEL)
    for child, child_use in children.items():
        yield from names_in(child, child_use)


def _holds_text(node: ast.AST) -> bool:
    return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))
