"""Every form of a graph gives the same neighbours, matched to the data by ID."""

import numpy as np
import pandas as pd
import pytest
from hosts import host

import censlik as cl
from censlik.areas import graph as graph_module
from censlik.areas.graph import on_graph
from censlik.data import RandomTerm

IDS = ["01001", "01003", "02005", "15001"]
PAIRS = {("01001", "01003"), ("01003", "02005")}
LISTS = {"01001": ["01003"], "02005": ["01003"], "15001": []}
PLAIN = "01001,01003\n02005,01003\n01003,01001\n15001,15001\n"
FILES = {
    "no header": PLAIN.encode(),
    "header": f"area,neighbour\n{PLAIN}".encode(),
    "blank neighbour": b"from,to\n01001,01003\n01003,02005\n15001,\n",
    "excel": f"\ufeffGebiet;Nachbar\n{PLAIN}\n;\n".replace(",", ";").replace("\n", "\r\n").encode(),
    "utf-16": f"área\tvecino\n{PLAIN}".replace(",", "\t").encode("utf-16"),
    "titled": f"Neighbours\n\na,b\n{PLAIN}Source: made up\n".encode(),
    "sep line": f"sep=,\nNeighbours,\na,b\n{PLAIN}".encode(),
    "spaces": PLAIN.replace(",", "  ").encode(),
    "row numbers": b'"","a","b"\n"1","01001","01003"\n"2","01003","02005"\n"3","15001",""\n',
    "numbered columns": b",0,1\n0,01001,01003\n1,01003,02005\n2,15001,15001\n",
    "titled census": (
        b"sep=|\nAdjacency|||\nName|GEOID|Neighbor|GEOID\n"
        b"A, AL|01001|B, AL|01003\nB, AL|01003|C, AK|02005\nD, HI|15001|D, HI|15001\n"
    ),
    "mac.gal": b"4\r01001 1\r01003\r15001 0\r\r01003 2\r01001 02005\r02005 1\r01003\r",
    "old census": (
        '"Añil, AL"\t01001\t"Añil, AL"\t01001\n\t\t"Bay, AL"\t01003\n'
        '"Bay, AL"\t01003\t"Añil, AL"\t01001\n\t\t"Cove, AK"\t02005\n'
        '\t15001\t"Dune, HI"\t15001\n'
    ).encode("latin-1"),
    "new census": (
        "County Name|County GEOID|Neighbor Name|Neighbor GEOID|Length\n"
        "Añil, AL|01001|Bay, AL|01003|10.5\nBay, AL|01003|Cove, AK|02005|3\nDune, HI|15001|||\n"
    ).encode(),
    "g.gal": b"0 4 areas FIPS\n01001 1\n01003\n15001 0\n\n01003 2\n01001 02005\n02005 1\n01003\n",
}


def pairs_of(graph):
    first, second = graph.neighbours.nonzero()
    assert (graph.neighbours != graph.neighbours.T).nnz == 0 and set(graph.neighbours.data) == {1}
    return {(a, b) for a, b in zip(graph.ids[first], graph.ids[second], strict=True) if a < b}


def assert_is_the_graph(graph):
    assert (list(graph.ids), pairs_of(graph)) == (IDS, PAIRS)


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert_is_the_graph(cl.read_graph(tmp_path / name))


def test_objects():
    pairs = [line.split(",") for line in PLAIN.split()]
    frame = pd.DataFrame(pairs, columns=["a", "b"])
    for source in (LISTS, pairs, np.array(pairs), frame, (frame.a, frame.b)):
        assert_is_the_graph(cl.read_graph(source))


def squares():
    geopandas, shapely = host("geopandas"), host("shapely")
    boxes = [shapely.box(x, y, x + 1, y + 1) for x, y in [(0, 0), (1, 0), (2, 1), (7, 7)]]
    return geopandas.GeoDataFrame({"name": list("abcd"), "GEOID": IDS}, geometry=boxes, crs=4326)


def test_boundaries_and_libpysal(tmp_path):
    shapes = squares()
    shapes.to_file(tmp_path / "areas.geojson")
    graph = host("libpysal.graph").Graph.build_contiguity(shapes.set_index("GEOID"), rook=False)
    for source in (shapes, tmp_path / "areas.geojson", graph, graph.to_W()):
        assert_is_the_graph(cl.read_graph(source))
    with pytest.raises(cl.DataError, match="which column"):
        cl.read_graph(shapes.rename(columns={"GEOID": "code"}))
    assert list(cl.read_graph(shapes, id="name").ids) == list("abcd")
    assert list(matched(["b", "a"], shapes).levels) == list("abcd")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.csv", "", "empty|no pairs"),
        ("g.csv", "1,2\n3\n4,5\n", "Line 2"),
        ("g.csv", "a,b,weight\n1,2,0.5\n", "two columns"),
        ("g.csv", "01,2\n1,3\n", "both '01' and '1'"),
        ("g.gal", "2\n1 1\n2\n2 3\n1\n", "'2' lacks"),
        ("g.gal", "3\n1 1\n2\n2 1\n1\n", "lists 2 areas"),
        ("g.gal", "1\n1 1\n2\n", "no such area"),
    ],
)
def test_damaged_files(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        cl.read_graph(tmp_path / name)


def test_mangled_files_are_read_or_refused(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(600):
        name = list(FILES)[trial % len(FILES)]
        content = bytearray(FILES[name])
        for _ in range(rng.integers(1, 6)):
            at = rng.integers(len(content) + 1)
            content[at : at + rng.integers(9)] = bytes(
                rng.choice(list(b'",;\t\n 0a|'), rng.integers(3)).tolist()
            )
        (tmp_path / name).write_bytes(content)
        try:
            graph = cl.read_graph(tmp_path / name)
        except ValueError as error:
            assert "censlik" in type(error).__module__ or "file" in str(error)
        else:
            assert graph.ids.is_unique and (graph.neighbours != graph.neighbours.T).nnz == 0


def matched(areas, graph, unmatched="raise"):
    codes, levels = pd.factorize(pd.Series(areas), sort=True)
    return on_graph([RandomTerm("spatial(a)", "spatial", codes, levels)], graph, unmatched)[0]


def test_ids_match_without_their_zeros_and_empty_areas_stay():
    term = matched([2005, 1001, 2005], LISTS)
    assert list(term.levels) == [1001, 1003, 2005, 15001]
    assert list(term.codes) == [2, 0, 2]


def test_areas_that_the_graph_lacks():
    with pytest.raises(cl.DataError, match=r"lacks 2 of the data's 3 areas: '7', '9'.*island"):
        matched([9, 1001, 7], LISTS)
    term = matched([9, 1001, 7], LISTS, "island")
    assert list(term.levels[term.codes]) == [9, 1001, 7]
    assert list(term.neighbours.sum(axis=1)) == [1, 2, 1, 0, 0, 0]
    with pytest.raises(cl.DataError, match="lacks 2 of"):
        matched(["Autauga", "Baldwin"], LISTS, "island")


def test_a_graph_with_no_neighbours_is_refused():
    with pytest.raises(cl.DataError, match="No two areas"):
        matched([1, 2], {1: [], 2: []})


def test_a_column_of_boundaries_is_not_chosen_by_chance():
    shapes = squares().assign(code=[2, 1, 7, 3], serial=[1, 2, 3, 4], name=list("abca"))
    with pytest.raises(cl.DataError, match="which column"):
        matched([1, 2, 3, 4], shapes, "island")
    with pytest.raises(cl.DataError, match="Several boundaries have the name 'a'"):
        matched(list("abc"), shapes)
    assert list(cl.read_graph(shapes, id="name").ids) == list("abc")


def test_a_batch_reads_its_graph_once(tmp_path, monkeypatch):
    (tmp_path / "g.csv").write_text(PLAIN)
    reads, read_pairs = [], graph_module.read_pairs
    monkeypatch.setattr(graph_module, "read_pairs", lambda p: reads.append(p) or read_pairs(p))
    kinds = list("aabbaabbccddccdd")  # each group has a design of its own
    table = pd.DataFrame({"area": IDS * 4, "k": kinds, "g": np.arange(16) // 8, "y": range(5, 21)})
    options = {"family": "poisson", "graph": tmp_path / "g.csv"}
    assert cl.fit_many("y ~ k + spatial(area)", table, by="g", **options).ok.all()
    assert len(reads) == 1


def test_the_census_bureaus_file(shared):
    graph = cl.read_graph(shared / "areas" / "county_adjacency.txt")
    autauga = graph.ids[graph.neighbours[[graph.ids.get_loc("01001")]].indices]
    assert (len(graph), list(autauga)) == (3234, ["01021", "01047", "01051", "01085", "01101"])
