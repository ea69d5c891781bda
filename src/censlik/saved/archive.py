"""The file: a zip of one JSON document and arrays in NumPy's .npy format."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import __version__
from .._files import replacing
from .state import VERSION, Functions, Refusal, Writer, assemble, check_version

_DOCUMENT = "censlik.json"
_LARGEST_DOCUMENT = 1 << 29
_LARGEST_GROWTH = 1 << 30  # we compress nothing, but another program may have packed the file anew


def save(result: object, path: str | os.PathLike[str], rows: bool) -> None:
    """An existing file is replaced only once the new one is whole."""
    writer = Writer(rows)
    writer.write(result)
    header = {"version": VERSION, "censlik": __version__, "arrays": len(writer.arrays)}
    document = json.dumps({**header, "objects": writer.objects}, allow_nan=False).encode()
    if len(document) > _LARGEST_DOCUMENT:
        raise ValueError(
            f"The labels and notes take {len(document) >> 20:,} MB, past the limit of "
            f"{_LARGEST_DOCUMENT >> 20} MB. Save without rows, or give the rows shorter labels."
        )
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise OSError(f"Cannot save to {os.fspath(path)!r}: give a file in a folder that exists.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for k, array in enumerate(writer.arrays):
            large = array.nbytes >> 30 > 0
            with archive.open(f"{k}.npy", "w", force_zip64=large) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(file: BinaryIO, what: str, functions: Functions) -> object:
    with zipfile.ZipFile(file) as archive:
        growth = sum(member.file_size for member in archive.infolist()) - file.seek(0, os.SEEK_END)
        if growth > _LARGEST_GROWTH or archive.getinfo(_DOCUMENT).file_size > _LARGEST_DOCUMENT:
            raise Refusal(
                f"{what} would unpack past the limits: {_LARGEST_DOCUMENT >> 20} MB of JSON, and "
                f"{_LARGEST_GROWTH >> 20:,} MB more than its own size in all."
            )
        document = json.loads(archive.read(_DOCUMENT))
        check_version(document["version"], what)
        arrays = []
        for k in range(document["arrays"]):
            with archive.open(f"{k}.npy") as member:
                arrays.append(np.lib.format.read_array(member, allow_pickle=False))
                if member.read(1):  # reaching the end checks the CRC
                    raise ValueError("an array is longer than it says")
    return assemble(document["objects"], arrays, functions=functions)
