"""`censlik inspect`."""

from __future__ import annotations

import keyword
import re
import shlex
from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..results.text import printable
from ..tables import wonder
from ..tables.cells import Cells
from ..tables.markers import marker_key
from ..tables.notation import Relation, flag_of
from ..wording import listing, marker_option, option, plural, quoted, truncation_option
from .source import FILE_FLAGS, given, read_source

_SIZE_NAME = re.compile(r"pop|exposure|at.risk|person.years|denominator|trials|einwohner|^n$", re.I)
_COUNT_NAME = re.compile(r"death|cases|count(?!y|r|i)|number of|events|births", re.I)
_SHARE_NAME = re.compile(r"%|pct|percent|\brate|ratio|proportion|share|prev|average|mean", re.I)
_LABEL_NAME = re.compile(
    r"(\b|_)(id|no|code|fips|zip|year|month|week|day|age|rank|footnote|limit)s?(\b|_)|date|(?-i:I[Dd]$)",
    re.I,
)
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "missing", "notavailable", "notapplicable"}

Advice = tuple[object, object] | str | None


class Profile(NamedTuple):
    """What one column holds."""

    name: str
    description: str
    family: str | None = None  # that would suit it, if it holds numbers
    hides: bool = False  # some cell looks hidden, unlike NA or the code 2A
    advice: dict[str, Advice] = {}  # noqa: RUF012
    markers: tuple[str, ...] = ()  # with their counts of rows
    flags: tuple[str, ...] = ()  # its few texts, if blanks stand between them


def run(arguments: Namespace) -> None:
    table = read_source(arguments, truncated=True)
    profiles = [_profile(column) for _, column in table.items()]
    lines = [f"{arguments.file}: {plural(len(table), 'row')}, {plural(len(profiles), 'column')}"]
    lines += table.attrs.get("reading_notes", ())
    if hidden := table.attrs.get("hidden_rows"):
        lines.append(wonder.advice(hidden, reading=True))
    if arguments.totals in (None, "raise") and "totals" in table.attrs:
        for name, cells in table.attrs["totals"]:
            labels = listing(quoted(cell or "") for cell in cells)
            lines.append(f"Rows with {labels} in {quoted(name)} are totals of other rows")
        arguments.totals = "drop"
    width = min(40, max((len(profile.name) for profile in profiles), default=0))
    lines.append("")
    for profile in profiles:
        lines.append(f"{profile.name:<{width}}  {profile.description}")
        if profile.markers:
            lines.append(f"{'':<{width}}  markers: {listing(profile.markers)}")
    print(*map(printable, [*lines, "", *_suggestion(arguments, table, profiles)]), sep="\n")


def _profile(column: pd.Series) -> Profile:
    name = str(column.name)
    try:
        cells = Cells(column)
    except TypeError:  # Parquet's nested values have no hash
        return Profile(name, "lists or records")
    if cells.blank.all():
        return Profile(name, "empty")
    relation, values, _ = cells.read()
    exact = relation == Relation.EQUAL
    others = cells.commonest(~exact & ~cells.blank)
    blanks = int(cells.counts[cells.blank].sum())
    is_code = cells.where("padded").any()
    words = {flag_of(text) or text for text in map(cells.text, others[relation[others] == 0])}
    if is_code or not exact.any() or len(words) > max(3, exact.sum()):
        levels = tuple(map(cells.text, np.flatnonzero(~cells.blank)[:13]))
        shown = listing((quoted(level, 24) for level in levels), 3, int((~cells.blank).sum()))
        description = f"{'codes' if is_code else 'text'}: {shown}" + f"; {blanks:,} blank" * bool(
            blanks
        )
        return Profile(name, description, flags=levels if blanks and len(levels) < 13 else ())

    numbers = values[exact]
    is_whole = bool(((numbers >= 0) & (numbers == np.floor(numbers))).all())
    # Percentages are blurred at both ends, and counts only at the lower.
    is_capped = (relation >= Relation.ABOVE).any() and np.nanmax(values) <= 100
    is_share = _SHARE_NAME.search(name) or cells.where("percent").any() or is_capped
    is_count = is_whole and not is_share
    family = "lognormal" if (numbers > 0).all() and not is_share else "normal"
    advice: dict[str, Advice] = {}
    for slot in others[:1000]:
        text, limit = cells.text(slot), values[slot] - (relation[slot] == Relation.BELOW)
        if flag := flag_of(text):
            advice[flag] = (0, name) if marker_key(flag) in ("u", "uj", "nd") else "exact"
        elif relation[slot] == Relation.NOTHING:
            advice[text] = None if marker_key(text) in _MISSING else ("LOW", "HIGH")
        elif relation[slot] <= Relation.AT_MOST and is_count and not (numbers == 0).any():
            advice[text] = ("LOW", f"{limit:.0f}")
    hides = any(
        meaning and not re.search(r"\d", text)
        for text, meaning in advice.items()
        if meaning != "exact"
    )
    markers = [f"{quoted(cells.text(slot))} ({cells.counts[slot]:,.0f})" for slot in others]
    return Profile(
        name,
        f"{'whole ' * is_whole}numbers from {numbers.min():.10g} to {numbers.max():.10g}",
        "negative_binomial" if is_count else family,
        hides or bool((relation > Relation.EQUAL).any()),
        dict(list(advice.items())[:12]) | ({"": ("LOW", "HIGH")} if blanks else {}),
        (*markers, *[f"blank ({blanks:,})"] * bool(blanks)),
    )


def _flagging(
    column: pd.Series, table: pd.DataFrame, flags: list[Profile]
) -> tuple[Profile, str] | None:
    """The column whose flags stand beside another's zeros or blanks, and which of those it is."""
    for kind, empty in (
        (("zeros", column.isin([0, "0"])), ("blanks", column.isna())) if flags else ()
    ):
        for flag in flags:
            flagged = table[flag.name].notna()
            if empty.any() and flagged[empty].all() and 5 * empty.sum() >= flagged.sum():
                return flag, kind
    return None


def _suggestion(arguments: Namespace, table: pd.DataFrame, profiles: list[Profile]) -> list[str]:
    # A formula is evaluated, so a name that could break out of its backticks is never put in one.
    numeric = [p for p in profiles if p.family and re.fullmatch(r"[^`'\"\\\0-\x1f]+", p.name)]
    sizes = [p for p in numeric if _SIZE_NAME.search(p.name) and not _SHARE_NAME.search(p.name)]
    flags = [p for p in profiles if p.flags]
    flagged = {p.name: found for p in numeric if (found := _flagging(table[p.name], table, flags))}
    lines = [
        f"The {kind} of {quoted(name)} are rows flagged in {quoted(flag.name)}, so they may be "
        f"withheld: see {option('marker_column', flag.name)}"
        for name, (flag, kind) in flagged.items()
    ]

    def merit(p: Profile) -> tuple[bool, ...]:
        is_count = p.family == "negative_binomial"
        named, hides = is_count and bool(_COUNT_NAME.search(p.name)), p.hides or p.name in flagged
        return hides and is_count, named and "hidden_rows" in table.attrs, hides, named

    unlabelled = (
        p for p in numeric if _COUNT_NAME.search(p.name) or not _LABEL_NAME.search(p.name)
    )
    candidates = [p for p in unlabelled if p not in sizes and any(merit(p))]
    best = [p for p in candidates if merit(p) == max(map(merit, candidates))]
    if len(best) != 1:
        names = listing(quoted(p.name) for p in best)
        hint = f"It may be {names}." if best else "None shows hidden cells."
        return [*lines, f"No one column is clearly the response. {hint} See `censlik fit --help`."]

    name, family, markers = best[0].name, best[0].family, best[0].advice
    formula = f"{name if name.isidentifier() and not keyword.iskeyword(name) else f'`{name}`'} ~ 1"
    words = ["censlik fit", shlex.quote(arguments.file), shlex.quote(formula), f"--family {family}"]
    size = sizes[0] if len(sizes) == 1 and family == "negative_binomial" else None
    if size:
        words.append(option("exposure", size.name))
    if name in flagged:
        words.append(option("marker_column", flagged[name][0].name))
        markers = {**markers, **dict.fromkeys(flagged[name][0].flags, ("LOW", "HIGH"))}
        markers.pop("", None)
    if markers:
        words.append(marker_option(markers))
    if hidden := table.attrs.get("hidden_rows"):
        words.append(truncation_option(hidden["least"] or "LEAST"))
    if None in markers.values() or (size and size.markers):
        words.append(option("missing", "drop"))
    words += [option(flag, value) for flag, value in given(arguments, FILE_FLAGS).items()]
    lines += ["Try:", "  " + " ".join(words)]
    if "exact" in markers.values():
        lines.append("Check in the publisher's notes that each flag leaves its number as it is.")
    if any(isinstance(meaning, tuple) and "LOW" in meaning for meaning in markers.values()):
        lines.append("Take each LOW and HIGH from the publisher's notes. Secondary suppression")
        lines.append("can hide large counts too: for such a marker, HIGH is inf.")
    return lines
