"""`censlik inspect`."""

from __future__ import annotations

import keyword
import re
import shlex
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..results.text import printable
from ..tables.cells import Cells
from ..tables.markers import marker_key
from ..tables.notation import Relation
from ..wording import listing, marker_option, option, plural, quoted, truncation_option
from .source import FILE_FLAGS, given, read_source

_SIZE_NAME = re.compile(r"pop|exposure|at.risk|person.years|denominator|trials|einwohner|^n$", re.I)
_COUNT_NAME = re.compile(r"death|case|count(?!y|r)|number|events|births", re.I)
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "missing", "notavailable", "notapplicable"}


class Profile(NamedTuple):
    """What one column holds."""

    name: str
    description: str
    is_number: bool = False
    is_count: bool = False
    has_zeros: bool = False
    markers: tuple[tuple[str, int, Relation, float], ...] = ()  # text, rows, what it states

    @property
    def hidden(self) -> int:
        """How many cells look hidden, unlike NA or the code 2A."""
        return sum(
            rows
            for text, rows, relation, _ in self.markers
            if relation or not (marker_key(text) in _MISSING or any(map(str.isdigit, text)))
        )


def run(arguments: Namespace) -> None:
    table = read_source(arguments, truncated=True)
    profiles = [_profile(column) for _, column in table.items()]
    lines = [f"{arguments.file}: {plural(len(table), 'row')}, {plural(len(profiles), 'column')}"]
    lines += table.attrs.get("reading_notes", ())
    if least := table.attrs.get("least_shown"):
        lines.append(f"The footer says that rows are hidden: fit with {truncation_option(least)}")
    if "grand_total" in table.attrs:
        lines.append(f"The row {quoted(table.attrs['grand_total'][1])} looks like a total")
        arguments.totals = "drop"
    width = min(40, max((len(profile.name) for profile in profiles), default=0))
    lines.append("")
    for profile in profiles:
        lines.append(f"{profile.name:<{width}}  {profile.description}")
        if profile.markers:
            found = (f"{quoted(t) if t else 'blank'} ({rows:,})" for t, rows, *_ in profile.markers)
            lines.append(f"{'':<{width}}  markers: {listing(found)}")
    print(*map(printable, [*lines, "", *_suggestion(arguments, profiles, least)]), sep="\n")


def _profile(column: pd.Series) -> Profile:
    name = str(column.name)
    try:
        cells = Cells(column)
    except TypeError:  # Parquet's nested values have no hash
        return Profile(name, "lists or records")
    if cells.blank.all():
        return Profile(name, "empty")
    relation, values, _ = cells.read("," if cells.proven_marks() == {","} else ".")
    exact = relation == Relation.EQUAL
    others = np.flatnonzero(~exact & ~cells.blank)
    others = others[np.argsort(-cells.counts[others], kind="stable")]
    blanks = int(cells.counts[cells.blank].sum())
    is_code = cells.where("padded").any()
    words = (relation[others] == Relation.NOTHING).sum()
    if is_code or not exact.any() or words > max(3, exact.sum()):
        levels = [quoted(cells.text(slot), 24) for slot in np.flatnonzero(~cells.blank)[:3]]
        total = int((~cells.blank).sum())
        description = f"{'codes' if is_code else 'text'}: {listing(levels, 3, total)}"
        return Profile(name, description + f"; {blanks:,} blank" * bool(blanks))
    numbers = values[exact]
    is_count = bool(((numbers >= 0) & (numbers == np.floor(numbers))).all())
    markers = [
        (cells.text(slot), int(cells.counts[slot]), Relation(relation[slot]), values[slot])
        for slot in others
    ]
    markers += [("", blanks, Relation.NOTHING, np.nan)] * bool(blanks)
    kind = "whole numbers" if is_count else "numbers"
    description = f"{kind} from {numbers.min():.10g} to {numbers.max():.10g}"
    return Profile(name, description, True, is_count, bool((numbers == 0).any()), tuple(markers))


def _suggestion(arguments: Namespace, profiles: list[Profile], least: int | None) -> list[str]:
    # A formula is evaluated, so a name that could break out of its backticks is never put in one.
    numeric = [p for p in profiles if p.is_number and re.fullmatch(r"[^`'\"\\\0-\x1f]+", p.name)]
    sizes = [p for p in numeric if _SIZE_NAME.search(p.name)]
    responses = [p for p in numeric if p not in sizes] or numeric
    if not responses:
        return ["No column holds numbers to model."]
    response = max(
        responses,
        key=lambda p: (
            p.is_count and p.hidden > 0,
            p.hidden > 0 and not least,
            bool(_COUNT_NAME.search(p.name)) and p.is_count,
        ),
    )
    plain = response.name.isidentifier() and not keyword.iskeyword(response.name)
    formula = f"{response.name if plain else f'`{response.name}`'} ~ 1"
    family = "negative_binomial" if response.is_count else "normal"
    words = ["censlik fit", shlex.quote(arguments.file), shlex.quote(formula), f"--family {family}"]
    size = next((p for p in sizes if p is not response and response.is_count), None)
    if size:
        words.append(option("exposure", size.name))
    markers = _markers_to_state(response)
    if markers:
        words.append(marker_option(markers))
    if least:
        words.append(truncation_option(least))
    if None in markers.values() or (size and size.markers):
        words.append(option("missing", "drop"))
    words += [option(flag, value) for flag, value in given(arguments, FILE_FLAGS).items()]
    lines = ["Try:", "  " + " ".join(words)]
    if any(markers.values()):
        lines.append("Take each LOW and HIGH from the publisher's notes. Secondary suppression")
        lines.append("can hide large counts too: for such a marker, HIGH is inf.")
    return lines


def _markers_to_state(response: Profile) -> dict[str, Any]:
    markers: dict[str, Any] = {}
    for text, _, relation, limit in response.markers[:12]:
        if relation == Relation.NOTHING:
            markers[text] = None if marker_key(text) in _MISSING else ("LOW", "HIGH")
        elif relation <= Relation.AT_MOST and response.is_count and not response.has_zeros:
            markers[text] = ("LOW", f"{limit - (relation == Relation.BELOW):.0f}")
    return markers
