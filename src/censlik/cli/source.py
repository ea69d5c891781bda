"""The table that a command works on."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..tables.cells import is_numeric
from ..tables.files.reading import read_lines
from ..tables.frames import require_columns
from ..tables.wording import plural, quoted

FILE_FLAGS = ("sheet", "header", "delimiter", "decimal", "encoding", "totals")


def given(arguments: Namespace, flags: Iterable[str]) -> dict[str, Any]:
    return {flag: value for flag in flags if (value := getattr(arguments, flag)) is not None}


def read_source(arguments: Namespace, *, truncated: bool) -> pd.DataFrame:
    hidden_rows = "truncated" if truncated else "raise"
    options = {flag: getattr(arguments, flag) for flag in FILE_FLAGS}
    options["totals"] = options["totals"] or "flagged"
    try:
        return read_lines(arguments.file, hidden_rows=hidden_rows, **options)
    except ValueError as error:
        raise ValueError(f"{arguments.file}: {error}") from None


def add_note(table: pd.DataFrame, note: str) -> None:
    table.attrs["reading_notes"] = (*table.attrs.get("reading_notes", ()), note)


def adopt_spelling(table: pd.DataFrame, name: str) -> bool:
    """Rename the one column that differs from `name` only in case, spaces or underscores."""

    def loose(text: Any) -> str:
        return re.sub(r"[\s_]", "", str(text)).casefold()

    matches = [column for column in table if loose(column) == loose(name)]
    if name in table or len(matches) != 1 or f"renamed {matches[0]}" in table.attrs:
        return False
    table.columns = [name if column == matches[0] else column for column in table]
    table.attrs[f"renamed {name}"] = True
    add_note(table, f"Took the column {quoted(matches[0])} for {quoted(name)}")
    return True


def filtered(
    table: pd.DataFrame, only: list[tuple[str, str]], exclude: list[tuple[str, str]]
) -> pd.DataFrame:
    """The rows that have one of the `only` values in each column named, and no `exclude` value."""
    if not only and not exclude:
        return table
    require_columns((column for column, _ in only + exclude), list(table))
    kept = np.ones(len(table), bool)
    for column in dict(only):
        kept &= np.any([_holds(table[column], v) for c, v in only if c == column], axis=0)
    for column, value in exclude:
        kept &= ~_holds(table[column], value)
    table = table[kept]
    add_note(table, f"Kept {len(table):,} of {plural(len(kept), 'row')} by --only and --exclude")
    return table


def _holds(column: pd.Series, value: str) -> np.ndarray:
    if not value:
        found = column.isna()
    elif is_numeric(column) and column.dtype != bool:
        found = column == pd.to_numeric(value, errors="coerce")
    else:
        found = column.astype(str).str.casefold() == value.strip().casefold()
    if not found.any():
        raise ValueError(f"No row has {quoted(value)} in the column {quoted(column.name)}.")
    return found.to_numpy(bool, na_value=False)
