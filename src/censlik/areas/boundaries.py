"""The outlines of areas, by their IDs. These need the extra `geo`."""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..errors import DataError
from ..wording import listing, option, quoted
from . import ids

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

_SUFFIXES = (".json", ".geojson", ".topojson", ".shp", ".gpkg", ".fgb", ".kml", ".gml", ".zip")
_ID_NAMES = ("geoid", "fips", "id")


def geo(module: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise ImportError(f"Boundaries need {module}: pip install 'censlik[geo]'") from None


def is_boundaries(source: object) -> bool:
    if isinstance(source, (str, PathLike)):
        return Path(source).suffix.lower() in _SUFFIXES
    return type(source).__module__.startswith("geopandas")


def read_boundaries(
    source: object,
    *,
    wanted: pd.Index | None = None,
    id: str | None = None,
    layer: str | None = None,
) -> GeoSeries:
    """One shape for each ID. Unless named, the layer and column are those with most of `wanted`."""
    if not is_boundaries(source):
        raise DataError(
            f"Boundaries are a GeoDataFrame, or a file that ends in {', '.join(_SUFFIXES)}.",
            option="boundaries",
        )
    if isinstance(source, (str, PathLike)):
        frames = _layers(Path(source), layer, every=wanted is not None)
    else:
        frames = [source if source.ndim == 2 else source.to_frame("geometry")]  # type: ignore[attr-defined]
    choices = [(frame, name, keys) for frame in frames for name, keys in _id_columns(frame).items()]
    names = listing(dict.fromkeys(quoted(name) for _, name, _ in choices), 20)
    if id is not None:
        choices = [choice for choice in choices if choice[1] == id]
    if wanted is not None and choices:
        found = [
            np.count_nonzero(ids.positions(wanted, keys.unique()) >= 0) for *_, keys in choices
        ]
        if not max(found):
            raise DataError(
                f"No column of the boundaries holds IDs such as {quoted(wanted[0])}. "
                f"The columns are {names}."
            )
        choices = [choice for choice, n in zip(choices, found, strict=True) if n == max(found)]
    elif id is None:
        choices = [choice for choice in choices if choice[2].is_unique]
        choices = [choice for choice in choices if choice[1].lower() in _ID_NAMES] or choices
    if not choices or not all(ids.alike(keys, choices[0][2]) for *_, keys in choices):
        raise DataError(
            f"Say which column of the boundaries holds the IDs, as in {option('id', 'GEOID')}. "
            f"The columns are {names}.",
            option="id",
        )
    frame, _, keys = choices[0]
    shapes = frame.geometry.set_axis(keys)[keys != ""]
    shapes = shapes[shapes.geom_type.notna()].make_valid()
    return (
        shapes if shapes.index.is_unique else shapes.to_frame("geometry").dissolve(level=0).geometry
    )


def _layers(path: Path, layer: str | None, every: bool) -> list[GeoDataFrame]:
    geopandas = geo("geopandas")
    path = path.expanduser().resolve(strict=True)  # GDAL would take some names for addresses
    try:
        layers = [layer] if layer else geopandas.list_layers(path).dropna()["name"].tolist()
        return [geopandas.read_file(path, layer=name) for name in layers[: None if every else 1]]
    except RuntimeError as error:
        raise DataError(f"{path.name} cannot be read as boundaries. {error}") from None


def _id_columns(frame: GeoDataFrame) -> dict[str, pd.Index]:
    """Row numbers are no IDs: a match to them would be a match by position."""
    columns = {str(name): frame[name] for name in frame.columns if frame[name].dtype != "geometry"}
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        columns.setdefault(str(frame.index.name or "id"), frame.index)
    return {name: ids.as_text(values) for name, values in columns.items()}


def touching_pairs(shapes: GeoSeries) -> tuple[pd.Index, pd.Index]:
    """Each area with itself, and with those that share a point with it."""
    drawn = shapes[~shapes.is_empty]
    first, second = drawn.sindex.query(drawn, predicate="intersects")
    return shapes.index.append(drawn.index[first]), shapes.index.append(drawn.index[second])
