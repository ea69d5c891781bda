"""The table that a command works on."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ..tables.cells import float_type, is_numeric
from ..tables.frames import require_columns
from ..tables.read import read_table
from ..wording import plural, quoted

FILE_FLAGS = ("sheet", "header", "delimiter", "decimal", "encoding", "totals")


def given(arguments: Namespace, flags: Iterable[str]) -> dict[str, object]:
    """The flags that the user gave, as keywords."""
    return {flag: value for flag in flags if (value := getattr(arguments, flag)) is not None}


def read_source(arguments: Namespace, *, truncated: bool) -> pd.DataFrame:
    options = {flag: vars(arguments)[flag] for flag in given(arguments, FILE_FLAGS)}
    options["hidden_rows"] = "truncated" if truncated else "raise"
    if Path(arguments.file).is_dir():
        raise ValueError(f"{arguments.file} is a directory. Name a file in it.")
    try:
        return read_table(arguments.file, **options)
    except ValueError as error:
        raise ValueError(f"{arguments.file}: {error}") from None


def add_note(table: pd.DataFrame, note: str) -> None:
    table.attrs["reading_notes"] = (*dict.fromkeys([*table.attrs.get("reading_notes", ()), note]),)


def _alike(table: pd.DataFrame, name: str) -> list[str]:
    """The columns that differ from `name` at most in case, spaces or underscores."""

    def loose(text: object) -> str:
        return re.sub(r"[\s_]", "", str(text)).casefold()

    return [column for column in table if loose(column) == loose(name)]


def adopt_spelling(table: pd.DataFrame, name: str) -> bool:
    """Give `name` to the one column that is spelled like it."""
    matches = _alike(table, name)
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
    wanted: dict[str, np.ndarray] = {}
    kept = np.ones(len(table), bool)
    for name, value in only:
        column = named_column(table, name)
        wanted[column.name] = _holds(column, value) | wanted.get(column.name, False)
    for found in wanted.values():
        kept &= found
    for name, value in exclude:
        kept &= ~_holds(named_column(table, name), value)
    # Messages then give a row the number that it has in the whole file.
    codes = [np.flatnonzero(kept)] * 2
    levels = [pd.RangeIndex(len(table)), table.index]
    index = pd.MultiIndex(levels, codes, names=["row", "line"], verify_integrity=False)
    table = table[kept].set_axis(index) if table.index.name == "line" else table[kept]
    add_note(table, f"Kept {len(table):,} of {plural(len(kept), 'row')} by --only and --exclude")
    return table


def named_column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table and len(matches := _alike(table, name)) == 1:
        add_note(table, f"Took the column {quoted(matches[0])} for {quoted(name)}")
        return table[matches[0]]
    require_columns([name], list(table))
    return table[name]


def _holds(column: pd.Series, value: str) -> np.ndarray:
    if not value:
        found = column.isna()
    elif is_numeric(column) and column.dtype.kind != "b":
        number = pd.to_numeric(value, errors="coerce")
        found = column == (float_type(column.dtype)(number) if column.dtype.kind == "f" else number)
    else:
        wanted = value.casefold().split()  # a label may be wrapped over lines
        found = column.isin(
            [c for c in column.dropna().unique() if str(c).casefold().split() == wanted]
        )
    if not found.any():
        raise ValueError(f"No row has {quoted(value)} in the column {quoted(column.name)}.")
    return found.to_numpy(bool, na_value=False)
