"""What is particular to exports of CDC WONDER."""

from __future__ import annotations

import re

from ..wording import on_command_line, option, truncation_option

LEAST_UNSUPPRESSED = 10
# A spreadsheet may take the rule for a formula, and pandas puts a row's number before it.
_RULE = re.compile(
    rb'[\r\n][\d,;\t"\']*(---|#NAME\?|Err:\d+)[,;\t" ]*[\r\n]+'
    rb'[\d,;\t"]*(Dataset:|Query|Help:|Messages:|Caveats:)'
)
_LONGEST_FOOTER = 1 << 20


def split_footer(data: bytes) -> tuple[bytes, str | None]:
    """The table, and the footer if it is WONDER's."""
    tail = max(0, len(data) - _LONGEST_FOOTER)
    signs = [at for sign in (b"---", b"#NAME?", b"Err:") if (at := data.find(sign, tail)) >= 0]
    rule = _RULE.search(data, max(0, min(signs) - 1000)) if signs else None
    return (data[: rule.start() + 1], data[rule.start() :].decode()) if rule else (data, None)


def least_shown(footer: str) -> int:
    """The count below which the export leaves rows out."""
    if re.search(r"Show Suppressed: False|Rows with suppressed [\w ]+ are hidden", footer, re.I):
        return LEAST_UNSUPPRESSED
    return int(_hides_zeros(footer))


def _hides_zeros(footer: str) -> bool:
    return bool(
        re.search(r"Show Zero Values: False|Rows with zero [\w ]+ are hidden", footer, re.I)
    )


def hidden_rows_error(footer: str) -> ValueError:
    least = least_shown(footer)
    hidden = "a count of 0" if least == 1 else f"counts of {0 if _hides_zeros(footer) else 1} to 9"
    steps = [] if on_command_line.get() else [f"read it with {option('hidden_rows', 'truncated')}"]
    if not _hides_zeros(footer):
        steps.append("leave out the rows of zeros")
    steps.append(f"fit with {truncation_option(least)}")
    return ValueError(
        f"The footer of this CDC WONDER export says that rows with {hidden} are hidden, so a plain "
        "fit would overstate every rate. Export it again with Show Zero Values and Show Suppressed "
        f"ticked, or {' and '.join(steps)}."
    )
