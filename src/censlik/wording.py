"""How messages name rows and options, in Python and on the command line."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this, messages spell options as flags."""
    token = on_command_line.set(True)
    try:
        yield
    finally:
        on_command_line.reset(token)


def quoted(text: object, limit: int = 60) -> str:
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


def option(name: str, value: object) -> str:
    """An option as the user would type it."""
    if on_command_line.get():
        return f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def truncation_option(least: int | str) -> str:
    return f"--truncation {least}-inf" if on_command_line.get() else f"truncation=({least}, np.inf)"


def marker_option(markers: Mapping[str, tuple[object, object] | str | None]) -> str:
    """The `markers` option as the user would type it."""

    def flag(text: str, meaning: tuple[object, object] | str | None) -> str:
        words = "{}-{}".format(*meaning) if isinstance(meaning, tuple) else meaning or "missing"
        return option("marker", f"{text}={words}")

    def entry(text: str, meaning: tuple[object, object] | str | None) -> str:
        words = "({}, {})".format(*meaning) if isinstance(meaning, tuple) else f'"{meaning}"'
        return f"{json.dumps(text, ensure_ascii=False)}: {words if meaning else None}"

    if on_command_line.get():
        return " ".join(flag(*item) for item in markers.items())
    return "markers={" + ", ".join(entry(*item) for item in markers.items()) + "}"
