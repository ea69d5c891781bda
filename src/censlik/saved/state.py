"""Results as JSON and arrays, which name no class and hold no code.

Objects are listed so that each refers only to earlier ones, and the last is the result. Renaming
a stored kind or field changes the format: raise VERSION, and convert the older one in `assemble`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import TypeAlias, cast

import numpy as np

VERSION = 1

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
Fields = dict[str, object]
Functions = Mapping[str, Callable[..., object]]
_PLAIN = (type(None), bool, int, str)


class Refusal(ValueError):
    """A sound file that cannot be opened as asked."""


class Writer:
    """Takes a result apart. For a pickle, `natives` holds what is the user's own to store."""

    def __init__(self, rows: bool, pickling: bool = False) -> None:
        self.rows, self.pickling = rows, pickling
        self.objects: list[Json] = []
        self.arrays: list[np.ndarray] = []
        self.natives: list[object] = []
        # By id. Each object is kept here too, so that no later one can be given its id.
        self._written: dict[int, tuple[object, Json]] = {}

    def write(self, value: object) -> Json:
        if type(value) in _PLAIN:
            return cast(Json, value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return self.write(value.item())
        if type(value) is list or type(value) is tuple:  # a named tuple is a kind of its own
            items = [self.write(item) for item in value]
            return items if type(value) is list else {"tuple": items}
        if type(value) is dict:
            return {"dict": [[self.write(key), self.write(item)] for key, item in value.items()]}
        if id(value) not in self._written:
            self._written[id(value)] = value, self._reference(value)
        return self._written[id(value)][1]

    def _reference(self, value: object) -> Json:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufmM":
            self.arrays.append(np.asarray(value))
            return {"array": len(self.arrays) - 1}
        if found := _kinds().split(value, self.rows, self.pickling):
            kind, fields = found
            self.objects.append({"@": kind, **{k: self.write(v) for k, v in fields.items()}})
            return {"object": len(self.objects) - 1}
        if not self.pickling:
            raise TypeError(
                f"The fit holds a {type(value).__name__}, which a saved file cannot. Use text, "
                "numbers or dates for labels, and censlik's own priors; or pickle the fit."
            )
        self.natives.append(value)
        return {"native": len(self.natives) - 1}


def assemble(
    objects: Sequence[Mapping[str, Json]],
    arrays: Sequence[np.ndarray],
    natives: Sequence[object] = (),
    functions: Functions | None = None,
) -> object:
    """Put a result together. With `functions`, even none, it is a file's and is not trusted."""
    made: list[object] = []
    aligned = [np.require(array, None, "A") for array in arrays]  # a pickle's may not be
    stores: dict[str, Sequence[object]] = {"array": aligned, "object": made, "native": natives}

    def read(node: Json) -> object:
        match node:
            case list():
                return list(map(read, node))
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(map(read, items))
            case {"dict": list(pairs)}:
                return dict(cast(list[tuple[object, object]], read(pairs)))
            case dict():
                ((store, position),) = node.items()
                return stores[store][cast(int, position)]
        return node

    for entry in objects:
        fields = {name: read(node) for name, node in entry.items() if name != "@"}
        made.append(_kinds().join(str(entry["@"]), fields, functions))
    return made[-1]


def _kinds() -> ModuleType:
    """By name, since it imports the results' classes, which import this module for pickling."""
    return import_module("censlik.saved.kinds")


def check_version(version: object, what: str) -> None:
    if isinstance(version, int) and version > VERSION:
        raise Refusal(
            f"{what} was written by a later version of censlik, in format {version}. This one "
            f"reads formats up to {VERSION}: upgrade censlik to open it."
        )
    if version != VERSION:
        raise ValueError(f"there is no format {version!r}")


def reduced(result: object) -> tuple[object, ...]:
    """A public object's `__reduce__`."""
    writer = Writer(rows=True, pickling=True)
    writer.write(result)
    return unpickled, (VERSION, writer.objects, writer.arrays, writer.natives)


def refuse_old_pickle(self: object, state: object) -> None:
    """A `__setstate__`. Only release 0.1.0's pickles call it, and they would open half empty."""
    raise ValueError(
        f"This {type(self).__name__} was pickled by censlik 0.1.0. Open the file with "
        "censlik.load(path, allow_pickle=True)."
    )


def unpickled(
    version: int, objects: list[dict[str, Json]], arrays: list[np.ndarray], natives: list[object]
) -> object:
    """Pickles name this function, so it keeps its place and its arguments."""
    check_version(version, "This pickle")
    return assemble(objects, arrays, natives)
