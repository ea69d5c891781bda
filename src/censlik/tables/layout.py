"""Where a table stands among the titles and footnotes around it."""

from __future__ import annotations

import re
from collections import Counter
from functools import lru_cache

from .notation import Relation, relation_of

Record = list[str]

_LONGEST_PREAMBLE = 50
_LABELLED = re.compile(
    r"#+ |(sources?|notes?|footnotes?|key|legend|quellen?|fuente|fonte|bron)\b[^:]{0,12}:", re.I
)
_NOTE = re.compile(
    r"[*†‡§¹²³]|(\[\w\]|n\.\w\.) |.*=|(\S+ ){3,}\S+\.$"
    r"|.*\w \w+ (suppressed|hidden|withheld|masked|rounded)\b"
)
# These fit a row's label too: "3. Mumps", "Cancer: eye", "Causes that are not classified".
_NOTE_OR_LABEL = re.compile(
    r"(\(\w\)|\d+[.)]) |.*: |.*\w (is|are|was|were|has|have|may|means|denotes|indicates|as of) \w"
)
_NOTE_HEADING = re.compile(
    r"(foot)?notes?|sources?|key|legend|(generated|exported|extracted|published|updated) .*", re.I
)
_RULE = re.compile(r"[-_=`]{3,}")
_MARKER = re.compile(
    r"suppress\w*|not \w+|missing|withheld|masked|confidential|secret|redacted|censored|trace"
    r"|unreliable|non-?detect\w*|n\W?[adps]\W?|<? ?(b[dq]l|b?lo[dq]|[dr]l)"
    r"|\[\w\]|[-\u2013—.:*…]{1,3}",
    re.I,
)
_YEAR = re.compile(r"(19|20)\d\d")


def filled(record: Record) -> int:
    return len(record) - record.count("")


def is_number(cell: str) -> bool:
    return len(cell) < 40 and any(map(str.isdigit, cell)) and relation_of(cell) == Relation.EQUAL


@lru_cache(maxsize=1024)
def is_value(cell: str) -> bool:
    """Whether a cell is a number, a range or a common marker."""
    if any(map(str.isdigit, cell)):
        return len(cell) < 40 and relation_of(cell) != Relation.NOTHING
    return bool(_MARKER.fullmatch(cell))


def is_keyed_note(record: Record) -> bool:
    """Whether a row is a note's number or sign, with the note in the next cell."""
    if filled(record) != 2:
        return False
    key = _first(record)
    note = record[record.index(key) + 1]
    return len(key) < 10 and note.count(" ") > 1 and note.endswith(".")


def _holds_values(record: Record) -> bool:
    """Whether a row has values, other than the years or age bands that may name columns."""
    values = list(filter(is_value, record))
    if len(values) > 1 and all(map(_YEAR.fullmatch, values)):
        return False
    is_bands = any(relation_of(cell) == Relation.BETWEEN for cell in values)
    return any(map(is_number, values)) or (bool(values) and not (is_bands and len(values) > 1))


def find_header(records: list[Record]) -> int | None:
    """The position of the column names among a file's first records."""
    sizes = sorted(filled(r) for r in records if any(r) and not _LABELLED.match(_first(r)))
    if not sizes:
        return None
    typical = sizes[len(sizes) * 3 // 4]
    least = max(min(2, sizes[-1]), typical - 2, (typical + 1) // 2)
    for at, record in enumerate(records[:_LONGEST_PREAMBLE]):
        if filled(record) >= least and not _is_preamble(records, at):
            above = records[at - 1] if at else []
            lacks_corner = len(above) == len(record) == filled(above) + 1 and not above[0]
            return at - (lacks_corner and _holds_values(record))  # an index has no name
    return None


def _first(record: Record) -> str:
    return next(filter(None, record), "")


def _is_preamble(records: list[Record], at: int) -> bool:
    """Whether a row that is wide enough for a header has a better one below it."""
    record = records[at]
    if _is_labelled(record):  # unless its rows follow at once, as below "# cases,Place"
        row = records[at + 1] if at + 1 < len(records) else []
        follows = len(row) == len(record) == filled(record) and not _is_labelled(row)
        return not (follows and _holds_values(row)) or any(map(is_number, record))
    names = list(filter(None, record))
    repeats_names = len(set(names)) < len(names)
    is_prose = len(names[0].split()) > 2  # a title with a comma in it
    rows_of_numbers, after_blank = 0, False
    for below in range(at + 1, min(len(records), at + 15)):
        other = records[below]
        wider = filled(other) > filled(record)
        overhangs = is_prose and len(other) > len(record) and not rows_of_numbers
        if overhangs and _is_heading(records, below):
            return True
        fills_gaps = any(b and not a for a, b in zip(record, other, strict=False))
        in_doubt = repeats_names or fills_gaps or (is_prose and _has_only_names(other))
        rival = wider or after_blank or (below == at + 1 and in_doubt)
        if rival and filled(other) >= filled(record) and _is_heading(records, below):
            return wider or not rows_of_numbers
        rows_of_numbers += any(map(is_number, other))
        if wider or rows_of_numbers > 2:
            break
        after_blank = not any(other)
    return False


def _is_labelled(record: Record) -> bool:
    return _first(record).endswith(":") or bool(_LABELLED.match(_first(record)))


def _has_only_names(record: Record) -> bool:
    return all(cell[:1].isalpha() and len(cell) > 1 for cell in record)


def _is_heading(records: list[Record], at: int) -> bool:
    """Whether a row holds names or years, none of which recurs in the rows of numbers below."""
    record, below = records[at], records[at + 1 : at + 30]
    if _holds_values(record):
        return False
    around = records[max(0, at - 2) : at] * (not any(records[at - 1])) + below
    recurs = any(a and a == b for other in around for a, b in zip(record, other, strict=False))
    return not recurs and any(is_value(cell) for other in below for cell in other)


def column_names(records: list[Record], at: int, width: int) -> list[str]:
    """The names in a header. A row of groups above it fills its gaps and tells repeats apart."""

    def padded(record: Record) -> Record:
        return (record + [""] * width)[:width]

    names = padded(records[at])
    if at and filled(records[at - 1]) > 1:
        repeats, group = Counter(names), ""
        for k, above in enumerate(padded(records[at - 1])):
            group = above or group
            if not names[k]:
                names[k] = above
            elif repeats[names[k]] > 1:
                names[k] = f"{group} {names[k]}".strip()
    repeats = Counter(names)
    seen: Counter[str] = Counter()
    for k, name in enumerate(names):
        if name and repeats[name] > 1:  # neither keeps the bare name, which would be a guess
            seen[name] += 1
            names[k] = f"{name}_{seen[name]}"
    return names


def find_footer(records: list[Record], width: int) -> int:
    """The position among a file's last records at which its notes begin.

    A last row with a name and no count may be a hidden cell, so the first line of a footer must
    read like a note.
    """
    start = len(records)
    for at in reversed(range(len(records))):
        record, text = records[at], _first(records[at])
        if not text:
            if start == at + 1 and (width > 1 or not record):
                start = at
            continue
        if _opens_footer(record, width, above=records[max(0, at - 30) : at]):
            start = at
        elif _is_data(record, width):
            break
    return start


def _is_data(record: Record, width: int) -> bool:
    if is_keyed_note(record):
        return False
    if any(map(is_number, record)):
        return width == 1 or filled(record) > 1
    return filled(record) > 1 and len(record) >= width and 2 * filled(record) > width


def _opens_footer(record: Record, width: int, above: list[Record]) -> bool:
    text = _first(record)
    words, alone, short = len(text.split()), filled(record) == 1, len(record) < width
    set_apart = bool(above) and not any(above[-1])
    if is_keyed_note(record):
        return set_apart or (width > 2 and not text.isalnum())
    if not short and _has_a_value(record, above):
        return False
    if (_LABELLED.match(text) and (":" in text or alone)) or text.startswith(("©", "(C)opy")):
        return True
    if set_apart and alone and _NOTE_HEADING.fullmatch(text):
        return True
    if width == 1 and words <= 3:
        return text == "```"
    if _RULE.fullmatch(text):
        return alone
    if not (alone or short):
        return filled(record) == 2 and words > 3 and bool(_NOTE.match(" ".join(record).strip()))
    if words > 1 and _NOTE.match(text):
        return True
    if words > 1 and _NOTE_OR_LABEL.match(text) and (short or not _may_be_row(width, above)):
        return not any(map(is_number, record)) or words > 3 or alone
    if _is_data(record, width):
        return False
    return (set_apart and (short or words > 2)) or (short and alone and words > 2)


def _has_a_value(record: Record, above: list[Record]) -> bool:
    """Whether a cell is a value, or repeats one above it. A year may end a source's name."""
    return any(
        (is_value(cell) and not _YEAR.fullmatch(cell))
        or (cell != _first(record) and any(row[k : k + 1] == [cell] for row in above))
        for k, cell in enumerate(record)
        if cell and (filled(record) > 1 or is_number(cell))
    )


def _may_be_row(width: int, above: list[Record]) -> bool:
    """Whether a label that stands alone may be a row of this table, with every count blank."""
    rows = [row for row in above[1:] if _is_data(row, width)]
    if not rows or not any(above[-1]) or all(is_value(_first(row)) for row in rows):
        return False
    return width == 2 or any(_NOTE_OR_LABEL.match(_first(row)) for row in rows)
