"""Choropleth maps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..._arrays import as_floats
from ...areas import ids
from ...areas.boundaries import geo, read_boundaries
from ...errors import DataError
from ...wording import listing, plural, quoted
from .. import rate_attrs
from .canvas import axes, plain

if TYPE_CHECKING:
    from geopandas import GeoSeries
    from matplotlib.axes import Axes

_COLOURS, _MISSING, _HATCH = "YlGnBu", "#c8c8c8", "//////"
_CONTIGUOUS_US = (-125, 24, -66, 50)
# As US maps have them: each one's longitudes and latitudes, its scale, and where its centre goes,
# as a share of the width and height of the contiguous states.
_INSETS = (
    ((-190, 51, -129, 72), 0.35, (0.11, 0.06)),  # Alaska
    ((-179, 18, -154, 29), 1.0, (0.33, 0.03)),  # Hawaii
    ((-68, 17, -64, 19), 2.0, (0.93, 0.02)),  # Puerto Rico and the Virgin Islands
    ((144, 13, 147, 21), 2.0, (0.58, 0.0)),  # Guam and the Northern Marianas
    ((-172, -15, -168, -10), 2.0, (0.68, 0.02)),  # American Samoa
)


def plot_map(
    values: pd.Series | pd.DataFrame,
    boundaries: object,
    ax: Axes | None = None,
    *,
    id: str | None = None,
    layer: str | None = None,
    label: str | None = None,
) -> Axes:
    """Draw a value for each area, on an equal-area map. It needs the extra ``geo``.

    Areas with an unreliable rate are hatched, and those with no value are grey. A note counts any
    values that have no boundary.

    Parameters
    ----------
    values : Series or DataFrame
        A column of `Fit.rates`, or any Series indexed by the areas' IDs. Of a DataFrame, the
        columns ``estimate`` and ``reliable`` are used.
    boundaries : path or GeoDataFrame
        GeoJSON, TopoJSON, a shapefile or a GeoPackage. If it is projected, it is drawn as it is.
    ax : matplotlib.axes.Axes, optional
    id, layer : str, optional
        The boundaries' column of IDs, and their layer. By default, those that hold most of the IDs.
    label : str, optional
        For the colour scale.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> cl.plot_map(fit.rates(by="Code")["estimate"], "counties.geojson")  # doctest: +SKIP
    """
    numbers, unreliable, default_label = _values(values)
    shapes = read_boundaries(boundaries, wanted=numbers.index, id=id, layer=layer)
    shapes = shapes[~shapes.is_empty]
    at = ids.positions(numbers.index, shapes.index)
    colour, hatched = np.full(len(shapes), np.nan), np.zeros(len(shapes), bool)
    colour[at[at >= 0]], hatched[at[at >= 0]] = numbers[at >= 0], unreliable[at >= 0]
    known = np.isfinite(colour)
    if not known.any():
        raise DataError("No area that has a boundary has a finite value, so there is no map.")
    shapes = _projected(shapes, known)
    west, south, east, north = shapes[known].total_bounds
    margin = 0.02 * max(east - west, north - south)
    frame = (west - margin, south - margin, east + margin, north + margin)
    missing = ~known & shapes.intersects(geo("shapely").box(*frame)).to_numpy()

    ax = axes(ax)
    _draw(ax, shapes, colour, hatched & known, missing, plain(label or default_label))
    ax.set(xlim=frame[::2], ylim=frame[1::2], aspect="equal", xlabel="", ylabel="")
    ax.set_axis_off()
    if (at < 0).any():
        lost = numbers.index[at < 0]
        note = f"No boundary for {plural(len(lost), 'area')}: {listing(map(str, lost), 5)}"
        ax.set_title(plain(note), loc="left", fontsize="x-small", color="#666666")
    return ax


def _values(values: pd.Series | pd.DataFrame) -> tuple[pd.Series, np.ndarray, str]:
    """The numbers, which of them are unreliable, and what they are."""
    if not isinstance(values, (pd.Series, pd.DataFrame)):
        raise TypeError("values must be a Series or DataFrame, indexed by the areas' IDs.")
    index = values.index
    if index.nlevels > 1 or not index.is_unique:
        raise DataError("A map needs one value for each area, indexed by its ID alone.")
    if isinstance(values, pd.DataFrame) and "estimate" not in values:
        raise DataError(f"Choose a column to draw: {listing(map(quoted, values.columns))}.")
    column = values if isinstance(values, pd.Series) else values["estimate"]
    numbers = as_floats(column, "values", "")
    if isinstance(values, pd.DataFrame) and "reliable" in values:
        unreliable = values["reliable"].eq(False).to_numpy(bool, na_value=False)
    else:
        unreliable = rate_attrs.unreliable(column, numbers)
    return pd.Series(numbers, index), unreliable, rate_attrs.label(column, numbers)


def _draw(
    ax: Axes,
    shapes: GeoSeries,
    colour: np.ndarray,
    hatched: np.ndarray,
    missing: np.ndarray,
    label: str,
) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.patches import Patch

    known = np.isfinite(colour)
    # One extreme area must not leave all the others in one colour.
    low, high = (
        np.percentile(colour[known], 1, method="lower"),
        np.percentile(colour[known], 99, method="higher"),
    )
    scale = ScalarMappable(Normalize(low, high), _COLOURS)
    beyond = (colour[known].min() < low) + 2 * (colour[known].max() > high)
    extend = ("neither", "min", "max", "both")[beyond]
    ax.figure.colorbar(scale, ax=ax, label=label, extend=extend, shrink=0.7, pad=0.02, aspect=25)
    edge = {"edgecolor": "#777777", "linewidth": min(0.5, 6 / np.sqrt(np.sum(known | missing)))}
    shapes[known].plot(ax=ax, color=scale.to_rgba(colour[known]), aspect=None, **edge)
    key = []
    for chosen, name, style in (
        (missing, "No data", {"facecolor": _MISSING, **edge}),
        (
            hatched,
            "Unreliable",
            {"facecolor": "none", "edgecolor": "#555555", "linewidth": 0, "hatch": _HATCH},
        ),
    ):
        if chosen.any():
            shapes[chosen].plot(ax=ax, aspect=None, **style)
            key.append(Patch(label=name, **style))
    if key:
        ax.legend(
            handles=key,
            frameon=False,
            fontsize="small",
            ncols=2,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
        )


def _projected(shapes: GeoSeries, known: np.ndarray) -> GeoSeries:
    """On an equal-area projection that suits the areas that have values."""
    if shapes.crs is None:  # TopoJSON never says
        if not (np.abs(shapes.total_bounds) <= (360, 90, 360, 90)).all():
            return shapes
        shapes = shapes.set_crs("EPSG:4326")
    if not shapes.crs.is_geographic:
        return shapes
    points = shapes.representative_point()
    longitude, latitude = points.x.to_numpy(), points.y.to_numpy()

    def within(box: tuple[int, int, int, int]) -> np.ndarray:
        return (
            ((longitude - box[0]) % 360 <= box[2] - box[0])
            & (box[1] <= latitude)
            & (latitude <= box[3])
        )

    def centred_on(chosen: np.ndarray) -> str:
        lon, lat = np.radians(longitude[chosen]), np.radians(latitude[chosen])
        directions = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        x, y, z = centre = directions.mean(axis=1)
        if (centre @ directions).min() <= 0:  # over more than a hemisphere
            return "+proj=eqearth"
        lon_0, lat_0 = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        return f"+proj=laea +lon_0={lon_0} +lat_0={lat_0}"

    main, insets = within(_CONTIGUOUS_US), [within(box) for box, _, _ in _INSETS]
    in_us = (main | np.any(insets, axis=0))[known].all()
    if not (in_us and (main & known).any() and not main[known].all()):
        return shapes.to_crs(centred_on(known))
    projected = shapes.to_crs(centred_on(main))
    west, south, east, north = projected[main].total_bounds
    for chosen, (_, zoom, (across, up)) in zip(insets, _INSETS, strict=True):
        if (chosen & known).any():
            inset = shapes[chosen].to_crs(centred_on(chosen)).scale(zoom, zoom, origin=(0, 0))
            moved = inset.translate(west + across * (east - west), south + up * (north - south))
            projected[chosen] = moved.set_crs(projected.crs, allow_override=True)
    return projected
