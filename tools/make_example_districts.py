"""Makes up examples/districts.csv and its boundaries. It needs the extra `geo`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

EXAMPLES = Path(__file__).parents[1] / "examples"
# Each age group's share of the people, and its deaths for each person.
AGES = {"0-44": (0.55, 2e-4), "45-64": (0.26, 2e-3), "65-74": (0.11, 6e-3), "75+": (0.08, 14e-3)}
DISTRICTS = 150


def districts(rng: np.random.Generator) -> list[shapely.Geometry]:
    angle = np.linspace(0, 2 * np.pi, 160, endpoint=False)
    radius = 1 + sum(0.3 / k * np.sin(k * angle + rng.uniform(0, 7)) for k in range(2, 14))
    land = shapely.Polygon(np.column_stack([1.7 * np.cos(angle), np.sin(angle)]) * radius[:, None])
    points = rng.uniform(-2.5, 2.5, (4000, 2))
    centres = shapely.points(points[shapely.contains_xy(land, points)][: DISTRICTS - 1])
    for _ in range(3):  # Lloyd's steps even out the sizes
        cells = shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=land.buffer(3))
        shapes = shapely.intersection(cells.geoms, land)
        centres = shapely.centroid(shapes)
    island = shapely.Point(land.bounds[2] - 0.1, land.bounds[1] + 0.15).buffer(0.11, quad_segs=2)
    return [*sorted(shapes, key=lambda shape: shape.centroid.x), island]


def main() -> None:
    rng = np.random.default_rng(4)
    shapes = districts(rng)
    codes = [f"{i + 1:04d}" for i in range(DISTRICTS)]
    x, y = shapely.get_coordinates(shapely.centroid(shapes)).T
    risk = np.exp(0.6 * np.sin(1.6 * x + 0.5) * np.cos(1.8 * y) + 0.2 * rng.normal(size=DISTRICTS))
    people = np.exp(rng.normal(8.0 + 1.0 * x, 0.9)) + 150
    rows = []
    for code, total, own in zip(codes, people, risk, strict=True):
        for age, (share, rate) in AGES.items():
            population = round(total * share * rng.uniform(0.7, 1.3))
            deaths = rng.poisson(population * rate * own)
            rows.append((code, age, population, "Suppressed" if 0 < deaths < 10 else deaths))
    table = pd.DataFrame(rows, columns=["District", "Age", "Population", "Deaths"])
    table.to_csv(EXAMPLES / "districts.csv", index=False)

    in_open_sea = shapely.transform(shapes, lambda xy: (xy + np.array([-25, -10])).round(3))
    features = (
        json.dumps(
            {"type": "Feature", "properties": {"id": code}, "geometry": shape.__geo_interface__}
        )
        for code, shape in zip(codes, in_open_sea, strict=True)
    )
    text = '{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "\n]}\n"
    (EXAMPLES / "districts.geojson").write_text(text)


if __name__ == "__main__":
    main()
