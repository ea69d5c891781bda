"""What is particular to exports of CDC WONDER."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import TypedDict, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._arrays import Floats
from ..errors import DataError
from ..wording import on_command_line, option, truncation_option
from .cells import Cells, is_numeric

# A spreadsheet may take the rule for a formula, and pandas puts a row's number before it.
_RULE = re.compile(
    rb"""[\r\n][\d,;\t"']*(---|#NAME\?|Err:\d+)[,;\t" ]*[\r\n]+"""
    rb"""[\d,;\t"]*(Dataset:|Query|Help:|Messages:|Caveats:)"""
)
_ZEROS = r"Show Zero Values: (False|Disabled)|Rows with zero [\w ]+ are hidden"
_SUPPRESSED = r"Show Suppressed: (False|Disabled)|Rows with suppressed [\w ]+ are hidden"
_THRESHOLD = re.compile(
    r"(?:fewer|less) than (?:\w+ \()?(\d+|ten|sixteen)\b"
    r"|\b(\d+|nine)\)? or (?:fewer|less)\b|\b(?:zero|one|0|1)(?: to |-)(\d+|nine)\b",
    re.I,
)
_COUNTS = ("Deaths", "Count", "Births", "Cases", "Case Count", "Fetal Deaths")
_CROWD = 10  # rows just over the smallest count, which make a gap just under it no accident
_WORDS = {"nine": 9, "ten": 10, "sixteen": 16}
# The vital statistics state their threshold of 10 in their terms of use, not in every footer.
_VITAL_STATISTICS = r"Dataset: (?!.*Cancer).*(Cause of Death|Mortality|Natality|Birth|Deaths)"


class HiddenRows(TypedDict):
    """Which rows an export leaves out. A dict, so that pandas can save it with the table."""

    least: int | None  # the least count that is shown, if the footer tells
    smallest: int | None  # the smallest positive count in the file
    zeros: bool


def split_footer(tail: bytes) -> tuple[int, str | None]:
    """Where the table stops in the last part of a file, and the footer if it is WONDER's."""
    signs = [at for sign in (b"---", b"#NAME?", b"Err:") if (at := tail.find(sign)) >= 0]
    rule = _RULE.search(tail, max(0, min(signs) - 1000)) if signs else None
    return (rule.start() + 1, tail[rule.start() :].decode()) if rule else (len(tail), None)


def flagged_totals(table: pd.DataFrame) -> np.ndarray:
    """The positions of the rows that have Total in the column Notes."""
    for name, column in table.items():
        if str(name).casefold() == "notes" and not is_numeric(column):
            cells = Cells(column)
            return cells.rows(np.flatnonzero(cells.texts == "Total"))
    return np.empty(0, np.intp)


def hidden_rows(footer: str, table: pd.DataFrame) -> HiddenRows | None:
    text = " ".join(re.sub(r'[",;]', " ", footer).split())
    zeros = bool(re.search(_ZEROS, text, re.I))
    if not re.search(_SUPPRESSED, text, re.I):
        return HiddenRows(least=1, smallest=None, zeros=True) if zeros else None
    least, smallest = _threshold(text, footer), None
    if name := next((name for name in _COUNTS if name in table), None):
        counts = pd.to_numeric(table[name], errors="coerce")
        smallest = int(counts[counts > 0].min()) if (counts > 0).any() else None
    if least and smallest and smallest < least:  # as in some national tables
        least = None
    return HiddenRows(least=least, smallest=smallest, zeros=zeros)


def _threshold(text: str, footer: str) -> int | None:
    """The least count that is not suppressed. Other thresholds, as for unreliable rates, differ."""
    found = set()
    for sentence in re.split(r"\.\s", text):
        if re.search("suppress", sentence, re.I) and not re.search("reliab|stable", sentence, re.I):
            for match in _THRESHOLD.finditer(sentence):
                if not re.search(r"population\W+(\w+ ){0,3}$", sentence[: match.start()], re.I):
                    number = match[match.lastindex or 0].lower()
                    found.add((_WORDS.get(number) or int(number)) + (match.lastindex != 1))
    if not found and re.search(_VITAL_STATISTICS, footer):
        return 10
    return found.pop() if len(found) == 1 else None


def advice(hidden: HiddenRows, *, reading: bool) -> str:
    """Why a plain fit of such an export is wrong, and what to do."""
    least, smallest = hidden["least"], hidden["smallest"]
    rows = f"counts of {0 if hidden['zeros'] else 1} to {least - 1}" if least else "small counts"
    steps = []
    if reading and not on_command_line.get():
        steps.append(f"read it with {option('hidden_rows', 'truncated')}")
    if not hidden["zeros"]:
        steps.append("leave out the rows of zeros")
    steps.append(f"fit with {truncation_option(least or 'LEAST')}")
    message = (
        "The footer of this CDC WONDER export says that rows with "
        f"{'a count of 0' if least == 1 else rows} are hidden, so a plain fit would overstate "
        "every rate. Export it again with Show Zero Values and Show Suppressed ticked, or "
        f"{' and '.join(steps)}."
    )
    if not least:
        message += " Take LEAST, the least count that can be shown, from the database's help page."
    if not least and smallest:
        message += f" The smallest here is {smallest}, as under {truncation_option(smallest)}."
    return message


def check_truncation(
    attrs: Mapping[Hashable, object], lower_end: ArrayLike | None, upper: Floats
) -> None:
    """Refuse a window that contradicts the footer of the file that `read_table` read."""
    if (hidden := cast("HiddenRows | None", attrs.get("hidden_rows"))) is None:
        return
    start = np.ceil(np.min(-np.inf if lower_end is None else lower_end))
    least, smallest = hidden["least"], upper.min(initial=np.inf)
    # A later start is the user's own cut, if the rows below it are gone.
    too_late = smallest < start and start != least
    crowded = not least and (upper < smallest + min(smallest - start, 6)).sum() >= _CROWD
    if start < (least or min(2, smallest)) or too_late or crowded:
        raise DataError(advice(hidden, reading=False), option="truncation")
