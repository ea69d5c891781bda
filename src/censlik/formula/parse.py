"""What a formula says: its response, its terms and its random terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from ..errors import DataError
from ..wording import quoted
from . import _formulaic
from .expression import (
    STRING,
    Expression,
    Scope,
    Use,
    called,
    mask,
    masked,
    syntax_tree,
    unmasked,
)

_LONGEST = 100_000  # characters
_DEEPEST = 50
_ARGUMENTS = {"left": ("z", "censored"), "right": ("z", "censored"), "interval": ("lower", "upper")}

Terms = tuple[tuple[Expression, ...], ...]  # the intercept's one factor is the literal 1


class Response(NamedTuple):
    """A left side. A column of numbers and markers has no expressions."""

    text: str
    column: str | None = None
    ends: tuple[Expression, ...] = ()  # the value, or its lower and upper ends
    flags: tuple[tuple[str, Expression], ...] = ()  # "left" or "right", and the rows so censored

    @property
    def expressions(self) -> list[Expression]:
        return [*self.ends, *(flag for _, flag in self.flags)]


class Grouping(NamedTuple):
    """What a random term varies over."""

    name: str
    kind: Literal["groups", "walk", "spatial"]
    columns: tuple[str, ...]
    correlated: bool = True


class Parser:
    """Reads the parts of a formula, for a table with these columns."""

    def __init__(self, columns: Sequence[Hashable]) -> None:
        self.columns, self.scope = columns, Scope()

    def expression(self, code: str, use: Use = Use.VALUE) -> Expression:
        return self.scope.expression(code, self.columns, use)

    def response(self, text: str) -> Response:
        named = re.fullmatch(r"`([^`]*)`|Q\(['\"]([^'\"]*)['\"]\)|([\w. ]+)", text)
        if text in self.columns or named:
            name = named[named.lastindex or 0] if named and text not in self.columns else text
            return Response(name, name)
        node, flags = syntax_tree(masked(text)), []
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            raise DataError(
                f"A model has one response, not {quoted(text)}. For the sum write I({text}); "
                "for several responses use fit_many."
            )
        while (side := called(node)) in ("left", "right"):
            node, flag = _arguments(node, side)
            flags.append((side, self.expression(ast.unparse(flag))))
        ends = _arguments(node, "interval") if called(node) == "interval" else (node,)
        values = tuple(self.expression(ast.unparse(end)) for end in ends)
        return Response(text, None, values, tuple(flags))

    def right_side(
        self, text: str, taken: Collection[str]
    ) -> tuple[Terms, list[tuple[Grouping, Terms | None]]]:
        """The terms, and each random term with its slopes. A dot leaves out the `taken` columns."""
        fixed, random = "", []
        for sign, code in _summands(masked(text)):
            if found := list(self._random(code.strip(), taken)):
                if sign == "-":
                    raise DataError(f"The random term {_shown(code)} can only be added.")
                random += found
            else:
                fixed += sign + code
        effects = [
            (grouping.kind, frozenset(grouping.columns), tuple(f.code for f in term))
            for grouping, slopes in random
            for term in slopes or [[Expression("1", {})]]
        ]
        if len(set(effects)) < len(effects):
            raise DataError(f"The terms {quoted(text)} have the same random effect twice.")
        grouped = {name for grouping, _ in random for name in grouping.columns}
        return self._terms(fixed.strip().removeprefix("+") or "1", {*taken, *grouped}), random

    def _random(self, code: str, taken: Collection[str]) -> Iterator[tuple[Grouping, Terms | None]]:
        outline = _outline(code)
        if whole := re.fullmatch(r"(walk|spatial)\s*\x01+", outline):
            kind: Literal["walk", "spatial"] = "walk" if whole[1] == "walk" else "spatial"
            column = self._one_column(code[code.find("(") + 1 : -1], code)
            yield Grouping(f"{kind}({column})", kind, (column,)), None
        elif re.fullmatch(r"\x01+", outline) and code.startswith("("):
            if not (bar := re.search(r"\|\|?", _outline(inside := code[1:-1]))):
                return
            effects, groups = inside[: bar.start()], inside[bar.end() :]
            slopes = self._terms(effects, taken) if effects.strip() else ()
            factors = self._terms(f"0 + {groups}", taken) if groups.strip() else ()
            if not slopes or not factors:
                raise DataError(f"{_shown(code)} needs effects and groups, as in (1 + x | g).")
            alone = [[f.code for f in term] for term in slopes] == [["1"]]
            for term in factors:
                columns = tuple(self._one_column(f.code, code) for f in term)
                grouping = Grouping(":".join(columns), "groups", columns, bar[0] == "|")
                yield grouping, None if alone else slopes

    def _one_column(self, code: str, term: str) -> str:
        if (column := self.expression(code).column if code.strip() else None) is None:
            raise DataError(
                f"In {_shown(term)}, {_shown(code)} must be the name of a column. Compute it first."
            )
        return column

    def _terms(self, code: str, taken: Collection[str]) -> Terms:
        _refuse_powers(code)
        free = (mask(c) for c in self.columns if isinstance(c, str) and c not in taken)
        try:
            terms = _formulaic.expand(code, tuple(free) if "." in code else ())
        except SyntaxError as error:
            reason = (
                f"{unmasked(str(error))} A column name with spaces or signs goes in `backticks`."
            )
            if "|" in code:
                reason = "A random term stands alone in its brackets, as in 'y ~ x + (1 | g)'."
            raise DataError(f"Cannot read the terms {_shown(code)}: {reason}") from None
        # formulaic takes the masked `x` and a plain x for two factors, so merge them here.
        found = [{e.code: e for e in (self._factor(*factor) for factor in term)} for term in terms]
        return tuple({frozenset(term): tuple(term.values()) for term in found}.values())

    def _factor(self, method: str, code: str) -> Expression:
        if method == "lookup":
            return Expression.of_column(unmasked(code, ""), Use.TERM)
        if method == "python":
            return self.expression(code, Use.TERM)
        return Expression(code, {})


def split_sides(formula: str, columns: Collection[object]) -> tuple[str, str]:
    """The text on either side of the ~. The left may be a column's name, whatever it holds."""
    if len(formula) > _LONGEST:
        raise DataError(f"A formula may have {_LONGEST:,} characters, not {len(formula):,}.")
    left, _, right = formula.partition("~")
    if left.strip() not in columns and (at := _outline(formula).find("~")) >= 0:
        left, right = formula[:at], formula[at + 1 :]
    if not right.strip():
        raise DataError(
            f"The formula {quoted(formula)} needs a response, a ~ and terms, as in 'y ~ x' "
            "or 'y ~ 1'."
        )
    return left.strip(), right.strip()


def split_factors(term: str) -> list[str]:
    return [term[slice(*m.span())].strip() for m in re.finditer(r"[^:]+", _outline(term))] or [""]


def is_literal(factor: Expression) -> bool:
    return not factor.uses and isinstance(syntax_tree(factor.code), ast.Constant)


def _shown(code: str) -> str:
    return quoted(" ".join(unmasked(code).split()))


def _outline(text: str) -> str:
    """`text` with all that is in quotes or brackets blotted out, and the brackets too."""
    text = re.sub(rf"`[^`]*`|{STRING}", lambda match: "_" * len(match[0]), text)
    outline, depth = [], 0
    for character in text:
        depth += character in "([{"
        if depth > _DEEPEST:
            raise DataError(f"A formula may nest {_DEEPEST} brackets, and no more.")
        outline.append("\x01" if depth > 0 else character)
        depth -= character in ")]}"
    return "".join(outline)


def _summands(code: str) -> Iterator[tuple[str, str]]:
    for match in re.finditer(r"([-+]?)([^-+]*)", _outline(code)):
        yield match[1], code[match.start(2) : match.end(2)]


def _arguments(call: ast.expr, function: str) -> tuple[ast.expr, ast.expr]:
    assert isinstance(call, ast.Call)
    names = _ARGUMENTS[function]
    given = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    if len(call.args) + len(call.keywords) != 2 or set(given) != set(names):
        raise DataError(f"{function}() takes two arguments: write {function}({', '.join(names)}).")
    return given[names[0]], given[names[1]]


def _refuse_powers(code: str) -> None:
    """Among terms, x^2 and x*x mean x crossed with itself, which is x."""
    outline = _outline(code)
    for match in re.finditer(r"(?<![\w.\x01])([\w.\x01]++)\s*(?:\^|\*\*)\s*(\w*)", outline):
        base = code[match.start(1) : match.end(1)]
        crossed = (
            base.startswith("(") and len(re.findall(r"[^\W\d]\w*|\.", _outline(base[1:-1]))) > 1
        )
        if not crossed and base.strip("()") != ".":
            raise _vanishing_power(f"{base}**{match[2]}")
    if twice := re.search(r"(?<![\w.])([^\W\d]\w*+)\s*[*:]\s*\1(?![\w.\x01])", outline):
        raise _vanishing_power(f"{twice[1]}**2")
    for group in re.finditer(r"(?<![\w\x01])\x01+", outline):
        if code[group.start()] == "(":
            _refuse_powers(code[group.start() + 1 : group.end() - 1])


def _vanishing_power(power: str) -> DataError:
    return DataError(
        "Among a formula's terms, a power crosses terms with each other, and one term crossed with "
        f"itself adds nothing. For arithmetic, write I({unmasked(power)})."
    )
