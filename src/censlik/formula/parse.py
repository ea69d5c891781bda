"""What a call asks for: its response, terms and random terms, and the options that name columns."""

from __future__ import annotations

import ast
import builtins
import inspect
import re
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import is_lazy
from ..errors import DataError
from ..families import Family
from ..tables.frames import column_names, require_columns
from ..tables.intervals import Conventions
from ..tables.markers import Markers, checked_markers, marker_columns
from ..tables.totals import TotalsOption
from ..wording import quoted
from .columns import Variable
from .design import FUNCTIONS, Scope, Terms, expand
from .expression import (
    STRING,
    Expression,
    Use,
    called,
    mask,
    masked,
    merged,
    names_in,
    syntax_tree,
    unmasked,
)

PREDICTION_OPTIONS = ("offset", "trials", "exposure", "replicates")
WINDOW_ENDS = ("truncation lower", "truncation upper")
GROUP_OPTIONS = ("by", "cluster", "strata")
_NUMBER_OPTIONS = (*PREDICTION_OPTIONS, "freq_weights", "sampling_weights", *WINDOW_ENDS)

_LONGEST = 100_000  # characters
_DEEPEST = 50
_ARGUMENTS = {"left": ("z", "censored"), "right": ("z", "censored"), "interval": ("lower", "upper")}
_HINTS = {
    "offset": " Give an offset as an option.",
    "factor": " A factor is written C(x).",
    **dict.fromkeys(("walk", "spatial"), " A random term stands alone, added to the mean's terms."),
}


class Grouping(NamedTuple):
    """What a random term varies over."""

    name: str
    kind: Literal["groups", "walk", "spatial"]
    columns: tuple[str, ...]
    correlated: bool = True


class Request:
    """What the user asked to fit. Its parts refer to `expressions` by their codes."""

    def __init__(
        self,
        formula: str,
        table: object,
        family: Family,
        *,
        markers: Markers | None = None,
        marker_column: str | None = None,
        rounded_to: float | None = None,
        totals: TotalsOption = "raise",
        missing: Literal["raise", "drop"] = "raise",
        threads: int | None = None,
        **options: ArrayLike,
    ) -> None:
        self.counts, self.totals, self.missing = family.counts, totals, missing
        self.markers, self.marker_column = checked_markers(markers), marker_column
        self.rounded_to, self.threads, self.options = rounded_to, threads, options
        self.header = column_names(table)
        self.scope: Scope = {}
        self.expressions: dict[str, Expression] = {}
        self.marked: list[str] = []  # a response with markers, then the columns that they name
        self.ends: list[str] = []  # any other response: its value, or its lower and upper ends
        self.flags: list[tuple[str, str]] = []  # "left" or "right", and the rows so censored
        self.sources: dict[str, str] = {}  # options that are computed from columns
        self.groups: dict[str, list[str]] = {}  # options that name columns of labels
        self.arrays: dict[str, ArrayLike] = {}  # options that have a value for each row
        self.random: list[tuple[Grouping, Terms | None]] = []  # with any slopes
        self.scale: Terms | None = None

        self.response, right = _sides(formula, self.header)
        self._read_response(self.response)
        ranges = any(meaning not in (None, "exact") for meaning in self.markers.values())
        if not self.marked and (marker_column or rounded_to is not None or ranges):
            raise DataError(
                "Rounding, a marker column and the ranges of markers apply to a response of one "
                f"column, as in 'Deaths ~ x', not to {quoted(self.response or formula)}."
            )
        self.response_columns = self.columns
        self._read_options(options)
        taken = self.columns
        self.mean, self.random = self._right_side(right, taken)
        if isinstance(scale := options.pop("scale", None), str):
            self.scale, misplaced = self._right_side(scale.strip().removeprefix("~"), taken)
            if misplaced:
                raise DataError("The scale's formula cannot have random terms.", option="scale")
        elif scale is not None:
            self.arrays["scale"] = scale
        require_columns(self.columns, self.header)

        # On Dask, the whole table settles these before its partitions are read.
        uses = merged(item for e in self.expressions.values() for item in e.uses.items())
        self.variables = {name: Variable(use) for name, use in uses.items()}
        self.conventions: Conventions | None = None

    @property
    def columns(self) -> list[str]:
        """Every column that the fit reads."""
        groups = (*self.groups.values(), *(grouping.columns for grouping, _ in self.random))
        lists = (self.marked, *(e.uses for e in self.expressions.values()), *groups)
        return list(dict.fromkeys(name for names in lists for name in names))

    def _read_response(self, text: str) -> None:
        named = re.fullmatch(r"`([^`]*)`|Q\(['\"]([^'\"]*)['\"]\)|([\w. ]+)", text)
        if text and (text in self.header or named):
            if named and text not in self.header:
                self.response = named[named.lastindex or 0]
            further = marker_columns(self.markers, self.marker_column)
            self.marked = list(dict.fromkeys([self.response, *further]))
        elif text:
            node = syntax_tree(masked(text))
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
                raise DataError(
                    f"A model has one response, not {quoted(text)}. For the sum write I({text}); "
                    "for several responses use fit_many."
                )
            flags = []
            while (side := called(node)) in ("left", "right"):
                node, flag = _arguments(node, side)
                flags.append((side, flag))
            ends = _arguments(node, "interval") if called(node) == "interval" else (node,)
            self.ends = [self._python(ast.unparse(end)) for end in ends]
            self.flags = [(side, self._python(ast.unparse(flag))) for side, flag in flags]

    def _read_options(self, options: dict[str, ArrayLike]) -> None:
        if isinstance(window := options.get("truncation"), tuple | list) and len(window) == 2:
            del options["truncation"]
            options.update(zip(WINDOW_ENDS, window, strict=True))
        for name in filter(options.__contains__, (*_NUMBER_OPTIONS, *GROUP_OPTIONS)):
            value = options[name]
            if name in GROUP_OPTIONS and (columns := _named_columns(value, self.header)):
                self.groups[name] = columns
            elif isinstance(value, str):
                computed = (
                    name == "offset" and value not in self.header and set(value) & set("(*/+")
                )
                self.sources[name] = (
                    self._python(masked(value)) if computed else self._column(value, Use.NUMBER)
                )
            elif is_lazy(value) or np.ndim(value) > 0:
                self.arrays[name] = value
            else:
                continue
            del options[name]

    def _right_side(
        self, text: str, taken: Collection[str]
    ) -> tuple[Terms, list[tuple[Grouping, Terms | None]]]:
        """The terms, and each random term with its slopes. A dot leaves out the `taken` columns."""
        code, fixed, random = masked(text), "", []
        for match in re.finditer(r"([-+]?)([^-+]*)", _outline(code)):
            sign, summand = match[1], code[slice(*match.span(2))]
            if not (found := list(self._random(summand.strip(), taken))):
                fixed += sign + summand
            elif sign == "-":
                raise DataError(f"The random term {_shown(summand)} can only be added.")
            random += found
        effects = [
            (grouping.kind, frozenset(grouping.columns), term)
            for grouping, slopes in random
            for term in slopes or [("1",)]
        ]
        if len(set(effects)) < len(effects):
            raise DataError(f"The terms {quoted(text)} have the same random effect twice.")
        grouped = {name for grouping, _ in random for name in grouping.columns}
        return self._terms(fixed.strip().removeprefix("+") or "1", {*taken, *grouped}), random

    def _random(self, code: str, taken: Collection[str]) -> Iterator[tuple[Grouping, Terms | None]]:
        def column(part: str) -> str:
            if part.strip() and (name := read_expression(part, self.header, self.scope).column):
                return name
            raise DataError(
                f"In {_shown(code)}, {_shown(part)} must be the name of a column. Compute it first."
            )

        outline = _outline(code)
        if whole := re.fullmatch(r"(walk|spatial)\s*\x01+", outline):
            kind: Literal["walk", "spatial"] = "walk" if whole[1] == "walk" else "spatial"
            name = column(code[code.find("(") + 1 : -1])
            yield Grouping(f"{kind}({name})", kind, (name,)), None
        elif re.fullmatch(r"\x01+", outline) and code.startswith("("):
            if not (bar := re.search(r"\|\|?", _outline(inside := code[1:-1]))):
                return
            effects, groups = inside[: bar.start()], inside[bar.end() :]
            slopes = self._terms(effects, taken) if effects.strip() else ()
            terms = self._expanded(f"0 + {groups}", taken) if groups.strip() else ()
            if not slopes or not terms:
                raise DataError(f"{_shown(code)} needs effects and groups, as in (1 + x | g).")
            for term in terms:
                names = tuple(dict.fromkeys(column(part) for _, part in term))
                grouping = Grouping(":".join(names), "groups", names, bar[0] == "|")
                yield grouping, None if slopes == (("1",),) else slopes

    def _terms(self, code: str, taken: Collection[str]) -> Terms:
        def factor(method: str, code: str) -> str:
            if method == "lookup":
                return self._column(unmasked(code, ""), Use.TERM)
            return self._python(code, Use.TERM) if method == "python" else code

        # formulaic takes the masked `x` and a plain x for two factors, so merge them here.
        terms = [tuple({factor(*f): None for f in term}) for term in self._expanded(code, taken)]
        return tuple({frozenset(term): term for term in terms}.values())

    def _expanded(
        self, code: str, taken: Collection[str]
    ) -> tuple[tuple[tuple[str, str], ...], ...]:
        _refuse_powers(code)
        free = (mask(c) for c in self.header if isinstance(c, str) and c not in taken)
        try:
            return expand(code, tuple(free) if "." in code else ())
        except SyntaxError as error:
            reason = f"{unmasked(str(error))} A name with spaces or signs goes in `backticks`."
            if "|" in code:
                reason = "A random term stands alone in its brackets, as in 'y ~ x + (1 | g)'."
            raise DataError(f"Cannot read the terms {_shown(code)}: {reason}") from None

    def _column(self, name: str, use: Use) -> str:
        return self._add(Expression(mask(name), {name: use}))

    def _python(self, code: str, use: Use = Use.VALUE) -> str:
        return self._add(read_expression(code, self.header, self.scope, use))

    def _add(self, expression: Expression) -> str:
        earlier = self.expressions.get(code := expression.code, expression)
        uses = merged([*earlier.uses.items(), *expression.uses.items()])
        self.expressions[code] = Expression(code, uses)
        return code


def read_expression(
    code: str, columns: Collection[object], scope: Scope, use: Use = Use.VALUE
) -> Expression:
    """Find out which of the names in `code` are columns, and borrow the others into `scope`."""
    tree = syntax_tree(code)
    local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}  # lambda v: ...
    found = []
    for identifier, named_use in names_in(tree, use):
        name = unmasked(identifier, "")
        if named_use is not None and (name in columns or name != identifier):
            found.append((name, named_use))
        elif name in local or name in FUNCTIONS or _borrow(name, scope) or hasattr(builtins, name):
            continue
        elif named_use is None:
            hint = _HINTS.get(name, "")
            raise DataError(f"The formula calls an unknown function, {name}().{hint}")
        else:  # to be reported with the other absent columns
            found.append((name, named_use))
    return Expression(ast.unparse(tree), merged(found))


def split_factors(term: str) -> list[str]:
    return [term[slice(*m.span())].strip() for m in re.finditer(r"[^:]+", _outline(term))] or [""]


def _borrow(name: str, scope: Scope) -> bool:
    """Look where the library was called from. An array would not follow the rows, so is no use."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "censlik":
        frame = frame.f_back
    value = frame and frame.f_locals.get(name, frame.f_globals.get(name))
    if callable(value) or np.isscalar(value) or isinstance(value, ModuleType | list | tuple | dict):
        scope.setdefault(name, value)
    return name in scope


def _sides(formula: str, columns: Collection[object]) -> tuple[str, str]:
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


def _named_columns(value: object, columns: Collection[object]) -> list[str]:
    """Nothing if `value` is the rows' own labels."""
    if isinstance(value, list | tuple) and 0 < len(value) <= len(columns):
        return list(value) if isinstance(value[0], str) and value[0] in columns else []
    return [value] if isinstance(value, str) else []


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
