"""How messages name rows and options, in Python and on the command line."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this, messages spell options as flags."""
    token = on_command_line.set(True)
    try:
        yield
    finally:
        on_command_line.reset(token)


def quoted(text: Any, limit: int = 60) -> str:
    """A cell or name in quotes, cut short and with control characters escaped."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[str], limit: int = 8, total: int | None = None) -> str:
    """The first few items, and how many are left out."""
    items = list(items)
    rest = (len(items) if total is None else total) - min(limit, len(items))
    return ", ".join(items[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def option(name: str, value: Any) -> str:
    """An option as the user would type it."""
    if on_command_line.get():
        return f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def truncation_option(least: int) -> str:
    return f"--truncation {least}-inf" if on_command_line.get() else f"truncation=({least}, np.inf)"


def marker_option(markers: Mapping[str, tuple[Any, Any] | None]) -> str:
    """The `markers` option as the user would type it."""
    if on_command_line.get():
        return " ".join(
            option("marker", f"{text}={'missing' if ends is None else '{}-{}'.format(*ends)}")
            for text, ends in markers.items()
        )
    entries = (
        json.dumps(text, ensure_ascii=False)
        + (": None" if ends is None else ": ({}, {})".format(*ends))
        for text, ends in markers.items()
    )
    return "markers={" + ", ".join(entries) + "}"
