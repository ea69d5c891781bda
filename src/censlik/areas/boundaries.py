"""The outlines of areas, by their IDs. These need the extra `geo`."""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd

from ..errors import DataError
from ..wording import listing, on_command_line, option, quoted
from . import ids

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

_SUFFIXES = (".json", ".geojson", ".topojson", ".shp", ".gpkg", ".fgb", ".kml", ".gml", ".zip")
_ID_NAMES = ("geoid", "fips", "id")


class _Column(NamedTuple):
    """One that may hold the IDs of a layer's areas."""

    frame: GeoDataFrame
    name: str
    keys: pd.Index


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
        given = cast("GeoDataFrame | GeoSeries", source)
        frames = [given if given.ndim == 2 else given.to_frame("geometry")]
    columns = [column for frame in frames for column in _id_columns(frame)]
    names = f"The columns are {listing(dict.fromkeys(quoted(each.name) for each in columns), 20)}."
    columns = [column for column in columns if id in (None, column.name)]
    if wanted is not None and columns:
        if not (columns := _holding(wanted, columns)):
            raise DataError(
                f"No column of the boundaries holds IDs such as {quoted(wanted[0])}. {names}"
            )
    elif id is None:
        columns = [column for column in columns if column.keys.is_unique]
        columns = [column for column in columns if column.name.lower() in _ID_NAMES] or columns
    if not columns or not all(ids.alike(column.keys, columns[0].keys) for column in columns):
        raise DataError(
            f"Say which column of the boundaries holds the IDs, as in {_naming('GEOID')}. {names}",
            option="id",
        )
    frame, name, keys = columns[0]
    shapes = frame.geometry.set_axis(keys)[keys != ""]
    shapes = shapes[shapes.geom_type.notna()].make_valid()
    if shapes.index.is_unique:
        return shapes
    repeated = shapes.index[shapes.index.duplicated()].unique()
    if id is None and wanted is not None and (at := ids.positions(wanted, repeated)).max() >= 0:
        raise DataError(
            f"Several boundaries have the {name} {quoted(repeated[at.max()])}. Use IDs that tell "
            f"them apart, or if they are parts of one area, say {_naming(name)}.",
            option="id",
        )
    return shapes.to_frame("geometry").dissolve(level=0).geometry


def _naming(column: str) -> str:
    calls = "" if on_command_line.get() else " to read_graph or plot_map"
    return option("id", column) + calls


def _holding(wanted: pd.Index, columns: list[_Column]) -> list[_Column]:
    """Those with the most of these IDs, and any in the same layer with over half as many.

    A column of serial numbers may hold more of them, by chance, than the right one.
    """
    found = [np.count_nonzero(ids.positions(wanted, each.keys.unique()) >= 0) for each in columns]
    most, layer = max(found), columns[int(np.argmax(found))].frame
    return [
        column
        for column, count in zip(columns, found, strict=True)
        if 2 * count > most and (count == most or column.frame is layer)
    ]


def _layers(path: Path, layer: str | None, every: bool) -> list[GeoDataFrame]:
    geopandas = geo("geopandas")
    path = path.expanduser().resolve(strict=True)  # GDAL would take some names for addresses
    try:
        layers = [layer] if layer else geopandas.list_layers(path).dropna()["name"].tolist()
        return [geopandas.read_file(path, layer=name) for name in layers[: None if every else 1]]
    except RuntimeError as error:
        raise DataError(f"{path.name} cannot be read as boundaries. {error}") from None


def _id_columns(frame: GeoDataFrame) -> list[_Column]:
    """Row numbers are no IDs: a match to them would be a match by position."""
    columns = {str(name): frame[name] for name in frame.columns if frame[name].dtype != "geometry"}
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        columns.setdefault(str(frame.index.name or "id"), frame.index)
    return [_Column(frame, name, ids.as_text(values)) for name, values in columns.items()]


def touching_pairs(shapes: GeoSeries) -> tuple[pd.Index, pd.Index]:
    """Each area with itself, and with those that share a point with it."""
    drawn = shapes[~shapes.is_empty]
    first, second = drawn.sindex.query(drawn, predicate="intersects")
    return shapes.index.append(drawn.index[first]), shapes.index.append(drawn.index[second])
