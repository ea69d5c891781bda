"""Where a table ends and its notes begin."""

from __future__ import annotations

import re

from .layout import LABELLED, Record, filled, first_cell, is_keyed_note, is_number, is_value

_NOTE = re.compile(
    r"[-_=`]{3,}$|©|\(C\)opy|https?:|\S+@\S+$|[*†‡§¹²³].* |(\[\w\]|n\.\w\.) |(?=.* ).*="
    r"|(\S+ ){3,}\S+\.$|.*\w \w+ (suppressed|hidden|withheld|masked|rounded)\b"
)
# These fit a row's label too: "3. Mumps", "Cancer: eye", "Causes that are not classified".
_NOTE_OR_LABEL = re.compile(
    r"(\(\w\)|\d+[.)]) |.*: |.*\w (is|are|was|were|has|have|may|means|denotes|indicates|as of) \w"
)
_HEADING = re.compile(
    r"(foot)?notes?|sources?|key|legend|(last )?(generated|exported|extracted|published|updated).*",
    re.I,
)


def find_footer(records: list[Record], width: int) -> int:
    """The position among a file's last records at which its notes begin.

    A last row with a name and no count may be a hidden cell, so the first line of a footer must
    read like a note, or be a heading that stands apart over notes.
    """
    start, over_notes = len(records), False
    for at in reversed(range(len(records))):
        record, above = records[at], records[max(0, at - 30) : at]
        if not (text := first_cell(record)):
            start = at if start == at + 1 and (width > 1 or not record) else start
            continue
        is_prose = len(text.split()) > 2 and (record[-1].count(" ") > 2 or len(record) > width)
        if is_prose and record[-1].endswith(".") and not any(map(is_value, record)):
            record = [", ".join(record)]  # a sentence that its commas cut up
        apart = bool(above) and not any(above[-1])
        is_heading = filled(record) == 1 < width and (apart or text.endswith(":"))
        if is_keyed_note(record) and not _repeats(record, above):
            start, over_notes = at if apart or (width > 2 and not text.isalnum()) else start, True
        elif over_notes := (over_notes and is_heading) or _is_note(record, width, above, apart):
            start = at
        elif _is_data(record, width):
            break
    return start


def _is_data(record: Record, width: int) -> bool:
    if any(map(is_number, record)):
        return width == 1 or filled(record) > 1
    return len(record) >= width and 2 * filled(record) > max(2, width)


def _repeats(record: Record, above: list[Record]) -> bool:
    """Whether a cell, other than the row's label, also stands above it."""
    others = [(k, cell) for k, cell in enumerate(record) if cell][1:]
    return any(row[k : k + 1] == [cell] for k, cell in others for row in above)


def _is_note(record: Record, width: int, above: list[Record], apart: bool) -> bool:
    text, *others = filter(None, record)
    words, short = len(text.split()), len(record) < width
    # A year may end a source's name.
    values = [c for c in others if is_value(c) and not re.fullmatch(r"(19|20)\d\d\D*", c)]
    if not short and (values or is_number(text) or _repeats(record, above)):
        return False
    if (LABELLED.match(text) and (":" in text or not others)) or (
        apart and _HEADING.fullmatch(text)
    ):
        return True
    if width == 1 and words <= 3:
        return text == "```"
    if others and not short:
        return len(others) == 1 and words > 3 and bool(_NOTE.match(f"{text} {others[0]}"))
    if _NOTE.match(text):
        return True
    if _NOTE_OR_LABEL.match(text) and (short or apart or not _may_be_row(width, above)):
        return words > 3 or not any(map(is_number, others))
    is_phrase = words > 2 and (apart or (short and not others))
    return (is_phrase or (apart and short)) and not _is_data(record, width)


def _may_be_row(width: int, above: list[Record]) -> bool:
    """Whether a label that stands alone may be a row of this table, with every count blank."""
    labels = [first_cell(row) for row in above[1:] if _is_data(row, width)]
    return not all(map(is_value, labels)) and (width == 2 or any(map(_NOTE_OR_LABEL.match, labels)))
