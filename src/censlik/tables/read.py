"""Published tables, from the file as it was saved."""

from __future__ import annotations

import gzip
import io
import re
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import IO, Literal

import numpy as np
import pandas as pd

from ..wording import listing, on_command_line, option, plural, quoted
from . import wonder
from .cells import Table
from .delimited import read_delimited
from .frames import from_arrow
from .notation import check_decimal
from .numbers import RawTable, typed_columns
from .totals import check_totals, find_totals, rows_to_drop
from .workbook import read_workbook

Source = str | PathLike[str] | IO[bytes] | IO[str]
MOST_UNPACKED_BYTES = 1_000_000_000
_MOST_ROWS_SEARCHED = 100_000  # for totals in every column; a fit searches its own at any size
_OTHER_FORMATS = {
    rb"\xfd7zXZ|\x28\xb5\x2f\xfd|BZh\d1AY|7z\xbc\xaf": "compressed. Unpack it, or use zip or gzip",
    rb"%PDF": "a PDF. Look for the table as CSV or xlsx",
    rb"\s*<(?i:!doctype|html|\?xml|table)": "a web page or XML. Save the table as CSV or xlsx",
    rb'\s*(\{\s*"|\[\s*[\[{])': "JSON. Save the table as CSV",
}


def read_table(
    path: Source,
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    hidden_rows: Literal["raise", "truncated"] = "raise",
    totals: Literal["raise", "drop", "keep"] = "raise",
) -> pd.DataFrame:
    """Read a table as agencies, laboratories and spreadsheets save them.

    Parameters
    ----------
    path : path or open file
        CSV or other delimited text, xlsx, xls, ods or Parquet, perhaps zipped or gzipped.
        The content decides, not the name.
    sheet : str or int, optional
        A workbook's sheet, by name or position, or a file in a zip archive, by name. Needed only
        where several hold tables.
    header : int, optional
        The line, from 1, on which the column names end.
    delimiter, decimal, encoding : str, optional
        These replace what the file suggests.
    hidden_rows : {"raise", "truncated"}
        "truncated" accepts a CDC WONDER export that leaves out its small counts. A fit then
        needs the `truncation` that the footer implies.
    totals : {"raise", "drop", "keep"}
        As in `fit`: rows that sum others stay and stop a fit, are left out, or stay and are
        fitted. Those that WONDER flags as totals are left out, unless you keep them.

    Returns
    -------
    pandas.DataFrame
        Markers stay text, codes keep their leading zeros, and only an empty cell is NaN.
        ``attrs["reading_notes"]`` lists what was left out, as does the summary of a fit.

    Examples
    --------
    >>> import io
    >>> text = "Table 1\\nArea;Code;Cases\\nAlder;01;12\\nBirch;02;<5\\nSource: made up\\n"
    >>> cl.read_table(io.StringIO(text))
        Area Code Cases
    0  Alder   01    12
    1  Birch   02    <5
    """
    _check_options(header, delimiter, decimal, hidden_rows, totals)
    data, kind = _content(path, sheet)
    if kind == "parquet":
        raw = _read_parquet(data)
    elif kind in ("xlsx", "xls", "ods"):
        raw = read_workbook(data, kind, sheet, header)
    else:
        text, notes = (data, []) if kind == "utf-8" else _as_utf8(data, encoding)
        raw = read_delimited(text, delimiter, header, decimal)
        raw.notes[:0] = notes
    as_stored = kind == "parquet" and not raw.wonder_footer

    def typed_without(rows: np.ndarray) -> Table:
        # A row of totals may be all that makes a column text.
        frame = (
            raw.frame.take(np.delete(np.arange(len(raw.frame)), rows)) if len(rows) else raw.frame
        )
        return Table(frame) if as_stored else typed_columns(raw._replace(frame=frame), decimal)

    dropped = np.empty(0, np.intp) if totals == "keep" else wonder.flagged_totals(raw.frame)
    table = typed_without(dropped)
    attrs: dict[str, object] = {}
    if raw.wonder_footer and (hidden := wonder.hidden_rows(raw.wonder_footer, table.frame)):
        if hidden_rows == "raise":
            raise ValueError(wonder.advice(hidden, reading=True))
        attrs["hidden_rows"] = hidden
    searches = totals == "drop" or (totals == "raise" and len(table.frame) <= _MOST_ROWS_SEARCHED)
    found = find_totals(table, list(table.frame)) if searches else []
    if totals == "drop" and found:
        kept = np.delete(np.arange(len(raw.frame)), dropped)
        table = typed_without(dropped := np.union1d(dropped, kept[rows_to_drop(found, table)]))
    elif labels := [own.label for own in found if own.label]:
        attrs["totals"] = labels  # which a fit knows even among a few of the rows
    elif totals == "keep":
        attrs["totals"] = "keep"
    if len(lines := raw.frame.index[dropped]):
        where = f"{lines.name or 'row'}{'s' * (len(lines) > 1)} {listing(map(str, lines), 5)}"
        raw.notes.append(f"Dropped {plural(len(lines), 'Total row')}: {where}")
    frame = table.frame
    frame.attrs.update(attrs, **({"reading_notes": tuple(raw.notes)} if raw.notes else {}))
    if not on_command_line.get():  # there, messages give each row's line
        frame.index = pd.RangeIndex(len(frame))
    return frame


def read_text(path: Source) -> str:
    """The text in a file that may be compressed."""
    data, kind = _content(path, None)
    return str(data if kind == "utf-8" else _as_utf8(data, None)[0], "utf-8-sig")


def _check_options(
    header: object, delimiter: str | None, decimal: str | None, hidden_rows: str, totals: str
) -> None:
    check_decimal(decimal)
    if header is not None and not (isinstance(header, int) and header >= 1):
        raise ValueError(f"header is the line of the column names, counted from 1, not {header!r}.")
    if delimiter is not None and not re.fullmatch(r'[^\w\r\n"\x80-\U0010ffff]', delimiter):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}.")
    if hidden_rows not in ("raise", "truncated"):
        raise ValueError(f"hidden_rows must be 'raise' or 'truncated', not {hidden_rows!r}.")
    check_totals(totals)


def _content(path: Source, member: str | int | None) -> tuple[bytes, str]:
    """A file's bytes, out of any archive, and their kind."""
    data = Path(path).expanduser().read_bytes() if isinstance(path, str | PathLike) else path.read()
    try:
        return (data.encode(), "utf-8") if isinstance(data, str) else _unpacked(data, member)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"The archive or workbook is damaged or encrypted ({error}).") from None


def _unpacked(data: bytes, member: str | int | None) -> tuple[bytes, str]:
    if data[:2] == b"\x1f\x8b":
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_UNPACKED_BYTES + 1)
        _check_unpacked(len(data))
    if data[:4] == b"PK\x03\x04" and not _workbook_kind(data):
        archive = zipfile.ZipFile(io.BytesIO(data))
        data = archive.read(_choose_member(archive.namelist(), member))
    if data[:4] == b"PK\x03\x04":
        return data, _workbook_kind(data) or "text"
    if data[:4] == b"\xd0\xcf\x11\xe0":
        return data, "xls"
    return data, "parquet" if data[:4] == data[-4:] == b"PAR1" else "text"


def _workbook_kind(data: bytes) -> str | None:
    archive = zipfile.ZipFile(io.BytesIO(data))
    _check_unpacked(sum(member.file_size for member in archive.infolist()))
    names = archive.namelist()
    return "xlsx" if "[Content_Types].xml" in names else "ods" if "content.xml" in names else None


def _check_unpacked(size: int) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise ValueError(
            f"The file unpacks past the limit of {MOST_UNPACKED_BYTES / 1e6:,.0f} MB. Unpack it, "
            "or save the sheet as CSV."
        )


def _choose_member(names: list[str], wanted: str | int | None) -> str:
    files = [name for name in names if not re.search(r"(^|/)(\.|__MACOSX)|/$", name)]
    tables = [name for name in files if re.search(r"\.([ct]sv|xlsx?|ods|parquet)$", name, re.I)]
    chosen = [name for name in files if wanted in (name, Path(name).name)] or tables or files
    if len(chosen) != 1:
        raise ValueError(
            f"The archive holds {listing(map(quoted, chosen), 30) or 'no file'}. Choose a table, "
            f"as in {option('sheet', chosen[0] if chosen else 'NAME')}."
        )
    return chosen[0]


def _as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text, and a note if nothing in the file proves its encoding."""
    for signature, advice in _OTHER_FORMATS.items():
        if re.match(signature, data):
            raise ValueError(f"The file is {advice}.")
    from charset_normalizer import from_bytes

    # A few place names cannot tell code pages apart, so the library is not to judge by language:
    # it takes the Unicode form in which the bytes are valid, or else the one code page.
    allowed = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    match = from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=allowed, preemptive_behaviour=False
    ).best()
    if match is None:
        raise ValueError(
            f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. If it is a "
            f"table, name its encoding, as in {option('encoding', 'cp1251')}."
        )
    note = (
        "Read the text as Windows-1252. If labels look garbled, name the encoding, as in "
        + option("encoding", "cp1250")
    )
    text = data if match.encoding == "utf_8" else str(match).encode()
    return text, [note] * (match.encoding == "cp1252" and not encoding)


def _read_parquet(data: bytes) -> RawTable:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ImportError("Parquet files need pyarrow: pip install 'censlik[parquet]'") from None
    try:
        frame = from_arrow(pyarrow.parquet.read_table(pyarrow.BufferReader(data)))
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"The Parquet file cannot be read: {error}") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    if "Notes" in frame and frame["Notes"].isin(["---"]).any():  # WONDER's, footer and all
        return read_delimited(frame.to_csv(index=False).encode(), ",", None, None)
    return RawTable(frame, [], None, set(), ",")
