"""A result as text, as JSON or as a file."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from .._files import replacing
from ..results.fit import Fit
from ..results.many import ManyFits
from ..results.text import printable


def as_text(result: Fit | ManyFits, ratios: bool) -> str:
    if isinstance(result, Fit):
        return str(result.summary(ratios=ratios))
    table = _estimates(result, ratios).drop(columns=["loglik", "nobs"])
    labels = {name: table[name].map(str).map(printable) for name in ("key", "term")}
    lines = [table.assign(**labels).to_string(index=False, float_format="{:.5g}".format), ""]
    notes = [f"{key}: {reason}" for key, reason in result.failures().items()]
    notes += ["The estimates and their intervals are ratios."] * ratios
    return "\n".join([*lines, *map(printable, [*notes, *result.notes])]).rstrip()


def as_json(result: Fit | ManyFits) -> str:
    """Strict JSON, with null for what is not finite. Batches have a leading axis."""
    fields = ["names", "params", "se", "pvalues", "loglik", "nobs", "status", "notes"]
    fields += ["keys"] * isinstance(result, ManyFits)
    content = {name: getattr(result, name) for name in fields}
    if isinstance(result, Fit) and len(components := _components(result)):
        content["variance_components"] = components.to_dict("index")
    return json.dumps(_plain(content), default=str)


def _plain(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _components(fit: Fit) -> pd.DataFrame:
    try:
        return fit.variance_components()
    except ValueError:  # the model has no random effects
        return pd.DataFrame()


def _estimates(result: Fit | ManyFits, ratios: bool) -> pd.DataFrame:
    table = result.ratios() if ratios else result.to_frame()
    if isinstance(result, ManyFits):
        return table
    if not ratios and len(components := _components(result)):
        table = pd.concat([table, components])
    return table.rename_axis("term").reset_index()


def check_destination(path: str, *sources: str | None) -> None:
    """Refuse, before any work, a place where `write_whole` could not or must not write."""
    target = Path(path)
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist.")
    if not target.exists():
        return
    if not target.is_file():
        raise ValueError(f"{path} is not a file. Name a file to write.")
    if any(target.samefile(Path(source).expanduser()) for source in sources if source):
        raise ValueError(f"{path} is the table being read. Write to another file.")
    if os.path.samestat(target.stat(), os.fstat(1)):
        raise ValueError(f"{path} already takes the standard output. Write to another file.")
    if not os.access(target, os.W_OK):  # a rename would replace it all the same
        raise ValueError(f"{path} is read-only. Write to another file.")


def save(result: Fit | ManyFits, ratios: bool, printed: str, path: str) -> None:
    """Write the estimates in the format that the name of the file implies."""
    suffix = Path(path).suffix.lower()
    if suffix in (".csv", ".tsv", ".xlsx"):
        save_table(_estimates(result, ratios), path)
    else:
        write_whole(path, f"{as_json(result) if suffix == '.json' else printed}\n".encode())


def save_table(table: pd.DataFrame, path: str) -> None:
    """Write a frame's columns as .xlsx, .tsv, .json or else CSV. Text stays text."""
    suffix = Path(path).suffix.lower()
    rows = [list(map(_cell, row)) for row in [list(table), *table.to_numpy(object)]]
    if suffix == ".json":
        content = json.dumps(_plain(table.to_dict("records")), default=str).encode()
    else:
        content = (
            _xlsx(rows) if suffix == ".xlsx" else _csv(rows, "\t" if suffix == ".tsv" else ",")
        )
    write_whole(path, content)


def write_whole(path: str, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def _cell(value: object) -> object:
    if isinstance(value, int | float | np.number):
        return _plain(value)
    label = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    # Signs such as Persian's non-joiner stay, so that the label still matches the table's.
    return printable(label) if "Cc" in map(unicodedata.category, label) else label


def _csv(rows: list[list[object]], delimiter: str) -> bytes:
    def inert(value: object) -> object:
        runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if runs else value  # or a spreadsheet would take it for a formula

    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
    )
    writer.writerows(map(inert, row) for row in rows)
    return text.getvalue().encode()


def _xlsx(rows: list[list[object]]) -> bytes:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Estimates")
    for row in rows:
        cells = [WriteOnlyCell(sheet, value) for value in row]
        for cell in cells:
            if isinstance(cell.value, str):
                cell.data_type = "s"  # openpyxl makes a formula of whatever begins with =
        sheet.append(cells)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
