"""Published tables, from the file as it was saved."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ..wording import option
from . import wonder
from .column_types import typed_columns
from .delimited import read_delimited
from .distinct import distinct_values
from .notation import check_decimal
from .totals import file_totals, row_label

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old-style or encrypted workbook. Save it as xlsx or CSV",
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY": "compressed. Unpack it first",
    rb"%PDF": "a PDF. Look for the table as CSV or xlsx",
    rb"\s*<(?i:!doctype|html|\?xml|table)": "a web page or XML. Save the table as CSV or xlsx",
    rb'\s*(\{\s*"|\[\s*[\[{])': "JSON. Save the table as CSV",
}


def read_table(
    path: str | os.PathLike[str] | IO[Any],
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    hidden_rows: str = "raise",
    totals: str = "flagged",
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file as agencies and spreadsheets save them.

    Markers stay text, codes keep their leading zeros, and only an empty cell is NaN.
    What was left out is listed in ``attrs["reading_notes"]`` and in the summary of a fit.

    `sheet` is a workbook's sheet by name or position. `header` is the line, from 1, that holds
    the column names. `delimiter`, `decimal` and `encoding` replace what the file suggests.
    ``hidden_rows="truncated"`` accepts a CDC WONDER export that omits its small counts.
    `totals` drops the rows that WONDER has "flagged", or can "drop" every Total row or "keep" all.
    """
    frame = read_lines(path, sheet, header, delimiter, decimal, encoding, hidden_rows, totals)
    frame.index = pd.RangeIndex(len(frame))
    return frame


def read_lines(
    path: Any,
    sheet: str | int | None,
    header: int | None,
    delimiter: str | None,
    decimal: str | None,
    encoding: str | None,
    hidden_rows: str,
    totals: str,
) -> pd.DataFrame:
    """`read_table`, with each row's line in the file as its index."""
    _check_options(header, delimiter, decimal, hidden_rows, totals)
    data = path.read() if hasattr(path, "read") else Path(path).expanduser().read_bytes()
    notes: list[str] = []
    if isinstance(data, str):
        data = data.encode()
    elif data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        frame = _read_parquet(data)
        if "Notes" not in frame or not frame["Notes"].isin(["---"]).any():
            return _with_notes(*file_totals(frame, totals, {}))
        data, delimiter = frame.to_csv(index=False).encode(), ","  # WONDER's, footer and all
    elif data.startswith(b"PK\x03\x04"):
        from .workbook import sheet_as_csv  # loads openpyxl

        data, notes = sheet_as_csv(data, sheet)
        delimiter = ","
    else:
        data, notes = _as_utf8(data, encoding)

    text = data.decode().removeprefix("\ufeff")
    rule = wonder.RULE.search(text, max(0, len(text) - 100_000))
    data = text[: rule.start() + 1 if rule else None].encode()
    table = read_delimited(data, delimiter, header, decimal)
    hidden = rule and wonder.hidden_rows(text[rule.start() :], table.frame)
    least = hidden and (hidden["least"] or 10)
    if hidden and hidden_rows == "raise":
        raise ValueError(wonder.advice(hidden, reading=True))
    frame, dropped, grand_total = file_totals(table.frame, totals, table.texts)
    if len(frame) < len(table.frame):  # Total may have been all that made its column text
        texts = {name: distinct_values(frame[name])[1].tolist() for name in table.texts}
        table = table._replace(frame=frame, texts=texts)
    frame = typed_columns(table, decimal)
    if least:
        frame.attrs["least_shown"] = least
        frame.attrs["hidden_rows"] = hidden
    return _with_notes(frame, notes + table.notes + dropped, grand_total)


def _with_notes(frame: pd.DataFrame, notes: list[str], grand_total: int | None) -> pd.DataFrame:
    if notes:
        frame.attrs["reading_notes"] = tuple(notes)
    if grand_total is not None and (label := row_label(frame, grand_total)):
        frame.attrs["grand_total"] = label
    return frame


def _check_options(
    header: Any, delimiter: Any, decimal: Any, hidden_rows: Any, totals: Any
) -> None:
    check_decimal(decimal)
    if header is not None and not (isinstance(header, int) and header >= 1):
        raise ValueError(f"header is the line of the column names, counted from 1, not {header!r}.")
    if delimiter is not None and not re.fullmatch(r'[^\w\r\n"\x80-\U0010ffff]', delimiter):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    if hidden_rows not in ("raise", "truncated"):
        raise ValueError(f"hidden_rows must be 'raise' or 'truncated', not {hidden_rows!r}.")
    if totals not in ("flagged", "drop", "keep"):
        raise ValueError(f"totals must be 'flagged', 'drop' or 'keep', not {totals!r}.")


def _as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text, and a note if nothing in the file proves its encoding."""
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, data):
            raise ValueError(f"The file is {advice}.")
    if encoding is None and data.isascii():
        return data, []
    from charset_normalizer import from_bytes

    # A few place names cannot tell code pages apart, so only one is tried, and it comes last.
    candidates = [encoding] if encoding else ["utf_32", "utf_16", "utf_8", "cp1252"]
    matches = from_bytes(data, cp_isolation=candidates, threshold=np.inf)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None:
        raise ValueError(
            f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. If it is a "
            f"table, name its encoding, as in {option('encoding', 'cp1251')}."
        )
    notes = []
    if match.encoding == "cp1252" and not encoding:
        notes.append(
            "Read the text as Windows-1252. If labels look garbled, name the encoding, as in "
            + option("encoding", "cp1250")
        )
    return data if match.encoding == "utf_8" else str(match).encode(), notes


def _read_parquet(data: bytes) -> pd.DataFrame:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ImportError("Parquet files need pyarrow: pip install 'censlik[parquet]'") from None
    try:
        frame = pyarrow.parquet.read_table(pyarrow.BufferReader(data)).to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file cannot be read: {error}") from None
    return frame.reset_index(drop=not any(frame.index.names))
