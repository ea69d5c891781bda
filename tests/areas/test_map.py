"""Maps, and the command that goes from a file to one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hosts import host

import censlik as cl
from censlik.cli import main

geopandas, shapely = host("geopandas"), host("shapely")
figure = host("matplotlib.figure")

EXAMPLES = Path(__file__).parents[2] / "examples"
DISTRICTS = [
    *("rates", str(EXAMPLES / "districts.csv"), "Deaths ~ Age + spatial(District)"),
    *("--by", "District", "--exposure", "Population", "--marker", "Suppressed=1-9"),
    *("--graph", str(EXAMPLES / "districts.geojson"), "--per", "100000"),
]


def boxes(**corners):
    shapes = [shapely.box(x, y, x + 4, y + 4) for x, y in corners.values()]
    return geopandas.GeoDataFrame({"name": list(corners)}, geometry=shapes, crs=4326)


def drawn(values, boundaries, **options):
    return cl.plot_map(values, boundaries, figure.Figure().subplots(), **options)


def test_unreliable_areas_are_hatched_and_missing_ones_grey():
    fit = cl.fit([2, 300, 400], np.eye(3), family="poisson")
    rates, shapes = (
        fit.rates(["a", "b", "d"], per=1000),
        boxes(a=(0, 0), b=(4, 0), c=(0, 4), d=(4, 4)),
    )
    for values in (rates, rates["estimate"], rates["estimate"][::-1]):
        ax = drawn(values, shapes)
        coloured, grey, hatched = ax.collections
        assert [len(c.get_paths()) for c in ax.collections] == [3, 1, 1]
        assert hatched.get_hatch() and np.ptp(grey.get_facecolor()[0, :3]) == 0
        np.testing.assert_allclose(
            hatched.get_paths()[0].vertices, coloured.get_paths()[0].vertices
        )
        assert list(coloured.get_facecolor()[:, :3].sum(axis=1).argsort()) == [2, 1, 0]
        assert ax.figure.axes[1].get_ylabel() == "Rate per 1,000"


def test_a_column_keeps_its_hatching_however_it_was_picked_or_scaled():
    fit = cl.fit([2, 300, 400, 3, 1, 200], np.eye(6), family="poisson")
    areas, shapes = np.array(list("abcabc")), boxes(a=(0, 0), b=(4, 0), c=(0, 4))
    by_year, by_area = fit.rates([areas, np.arange(6) // 3]), fit.rates(areas)

    def hatched_and_label(values):
        ax = drawn(values, shapes)
        hatched = sum(len(c.get_paths()) for c in ax.collections if c.get_hatch())
        return hatched, ax.figure.axes[1].get_ylabel()

    assert hatched_and_label(by_year.xs(0, level=1).estimate) == (1, "Rate")
    assert hatched_and_label(by_year.xs(1, level=1).estimate) == (2, "Rate")
    assert hatched_and_label(by_area.estimate.set_axis(list("bca"))) == (1, "Rate")
    assert hatched_and_label(1000 * by_area.estimate) == (1, "estimate")
    assert hatched_and_label(by_area.assign(reliable=False)) == (3, "Rate")
    with pytest.raises(cl.DataError, match="which of their rates are unreliable"):
        drawn(1000 * by_year.xs(0, level=1).estimate, shapes)
    assert json.loads(json.dumps(by_year.attrs)) == by_year.attrs  # as to_parquet saves them


@pytest.mark.parametrize(
    "corners",
    [
        {
            "west": (-122, 40),
            "east": (-75, 40),
            "south": (-99, 27),
            "aleutian": (172, 51),
            "alaska": (-155, 62),
        },
        {
            "west": (-122, 40),
            "east": (-75, 40),
            "south": (-99, 27),
            "guam": (143, 12),
            "samoa": (-172, -16),
        },
        {"fiji": (175, -19), "tonga": (-179, -22)},
    ],
)
def test_the_date_line_does_not_stretch_a_map(corners):
    ax = drawn(pd.Series(range(len(corners)), list(corners)), boxes(**corners))
    assert np.ptp(ax.get_xlim()) < 6e6 and ax.get_aspect() == 1  # metres


def test_values_with_no_boundary_are_counted_or_refused():
    shapes = boxes(a=(0, 0), b=(4, 0))
    assert "1 area: $z$" in drawn(pd.Series({"a": 1, "$z$": 2}), shapes).get_title("left").replace(
        "\\", ""
    )
    with pytest.raises(cl.DataError, match="No column of the boundaries"):
        drawn(pd.Series([1.0, 2.0]), shapes)
    with pytest.raises(cl.DataError, match="one value for each area"):
        drawn(pd.Series([1.0, 2.0], ["a", "a"]), shapes)


def test_the_command_gives_what_python_does(tmp_path, capsys):
    standard = ["--age", "Age", "--standard", "europe2013", "--exceeds", "300"]
    files = ["--output", str(tmp_path / "rates.csv"), "--map", str(tmp_path / "map.png")]
    assert main([*DISTRICTS, *standard, *files]) == 0
    assert "Of 150 rates" in capsys.readouterr().out
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    options = {"exposure": "Population", "markers": {"Suppressed": (1, 9)}, "graph": DISTRICTS[-3]}
    fit = cl.fit(DISTRICTS[2], cl.read_table(DISTRICTS[1]), family="poisson", **options)
    expected = fit.rates("District", per=1e5, age="Age", standard="europe2013", exceeds=300)
    written = pd.read_csv(tmp_path / "rates.csv", dtype={"District": str}, index_col=0)
    assert list(written) == ["estimate", "se", "lower", "upper", "reliable", "p_exceeds"]
    pd.testing.assert_frame_equal(written, expected, check_index_type=False)

    (tmp_path / "own.csv").write_text(
        "Age,People\n0-44,54000\n45-64,26500\n65-74,10500\n75+,9000\n"
    )
    standard[3] = str(tmp_path / "own.csv")
    assert main([*DISTRICTS, *standard, *files[:2]]) == 0
    np.testing.assert_allclose(pd.read_csv(files[1]).estimate, expected.estimate)


def test_the_command_takes_the_column_of_ids_for_its_graph_too(tmp_path, capsys):
    shapes = geopandas.read_file(EXAMPLES / "districts.geojson")
    shapes.assign(serial=range(len(shapes), 0, -1)).to_file(path := tmp_path / "two.geojson")
    command = [*DISTRICTS, "--graph", str(path), "--map", str(tmp_path / "map.png")]
    assert main(command) != 0 and "--id" in capsys.readouterr().err
    assert main([*command, "--id", shapes.columns[0]]) == 0


def test_a_download_becomes_a_table_and_a_map(shared, tmp_path):
    command = [
        *("rates", shared / "tables/wonder_breast_county.txt", "Deaths ~ spatial(`County Code`)"),
        *("--by", "County Code", "--exposure", "Population", "--marker", "Suppressed=0-9"),
        *("--graph", shared / "areas/county_adjacency.txt", "--unmatched", "island"),
        *("--boundaries", shared / "areas/counties-10m.json", "--per", "100000"),
        *("--output", tmp_path / "rates.csv", "--map", tmp_path / "map.png"),
    ]
    assert main(list(map(str, command))) == 0
    rates = pd.read_csv(tmp_path / "rates.csv")
    assert len(rates) == 3147 and rates.estimate.between(5, 100).all()
    assert (tmp_path / "map.png").stat().st_size > 100_000
