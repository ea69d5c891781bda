import random

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl
from censlik.tables.cells import Table
from censlik.tables.frames import as_column
from censlik.tables.intervals import read_response

INF = np.inf


def ranges(cells, *args, **options):
    y = cl.Censored.parse(cells, *args, **options)
    return list(zip(y.lower.tolist(), y.upper.tolist(), strict=True))


@pytest.mark.parametrize(
    ("cell", "count", "measurement"),
    [
        *((text, (12, 12), (12, 12)) for text in (" 12 ", "12.0", "+12", "012", "1.2E1", 12)),
        ("\uff11\uff12", (12, 12), (12, 12)),
        *(
            (text, (347131,) * 2, (347131,) * 2)
            for text in ("347,131", "347 131", "347\u202f131", "347'131", "3,47,131")
        ),
        ("1.234.567", (1234567,) * 2, (1234567,) * 2),
        *((text, (1, 4), (-INF, 5)) for text in ("<5", "< 5", "Fewer than 5", "\uff1c5")),
        *((text, (1, 10), (-INF, 10)) for text in ("<=10", "\u226410", "10 or fewer")),
        *(
            (text, (1, 9), (-INF, 10))
            for text in ("n<10", "N < 10", "LT10", "ND<10", "ND (<10)", "<10 U", "<10UJ", "BDL(10)")
        ),
        ("LE20", (1, 20), (-INF, 20)),
        ("GE95", (95, INF), (95, INF)),
        ("GT95", (96, INF), (95, INF)),
        ("<1", (0, 0), (-INF, 1)),
        ("<2.5", (1, 2), (-INF, 2.5)),
        (">95", (96, INF), (95, INF)),
        (">2,420", (2421, INF), (2420, INF)),
        *((text, (10, INF), (10, INF)) for text in ("10+", ">=10", "\u2265 10", "10 or more")),
        *((text, (1, 9), (1, 9)) for text in ("1-9", "1\u20139", "1 to 9", "1 - 9")),
        ("1,000-1,999", (1000, 1999), (1000, 1999)),
    ],
)
def test_cells_that_speak_for_themselves(cell, count, measurement):
    assert ranges(["0", cell])[1] == count
    assert ranges(["0", cell], counts=False)[1] == measurement


def test_signs_exponents_and_decimal_commas():
    cells = ["\u22121.5", "1e-5", "-3 to -1", "<-2", ".5", "1.234"]
    expected = [(-1.5, -1.5), (1e-5, 1e-5), (-3, -1), (-INF, -2), (0.5, 0.5), (1.234, 1.234)]
    assert ranges(cells, counts=False) == expected
    assert ranges(["<0,5", "1,234"], counts=False) == [(-INF, 0.5), (1.234, 1.234)]


@pytest.mark.parametrize(("cell", "top"), [("<5", 4), ("<=10", 10), ("3 or fewer", 3)])
def test_a_small_count_is_ambiguous_without_printed_zeros(cell, top):
    with pytest.raises(ValueError, match="ambiguous") as raised:
        ranges(["12", cell])
    for low in (0, 1):
        assert f'markers={{"{cell}": ({low}, {top})}}' in str(raised.value)


def test_a_marker_that_means_zero_counts_as_printing_zeros():
    assert ranges(["-", "<5"], {"-": 0}) == [(0, 0), (1, 4)]


def test_a_point_before_three_digits_is_ambiguous_in_counts():
    with pytest.raises(ValueError, match=r"'1\.000' in row 1.*ambiguous"):
        ranges(["12", "1.000"])
    assert ranges(["1.000"], decimal=",") == [(1000, 1000)]
    assert ranges(["1.000"], decimal=".") == [(1, 1)]
    assert ranges(["1.000", "1"], {"1.000": 1000}) == [(1000, 1000), (1, 1)]


def test_markers_match_any_case_or_padding_and_override_a_reading():
    markers = {"suppressed": (1, 9), "<5": (0, 4), "10": (11, 14), "[C]": (10, None)}
    cells = [" SUPPRESSED ", "< 5", "10.0", "[c]", "0"]
    assert ranges(cells, markers) == [(1, 9), (0, 4), (11, 14), (10, INF), (0, 0)]
    assert ranges([10.0, -1], {10: (11, 14), "-1": (1, 4)}) == [(11, 14), (1, 4)]


@pytest.mark.parametrize(
    "cells",
    [
        ["7", " "],
        ["7", None],
        [7, np.nan],
        pd.array([7, None], "Int64"),
        pd.array(["7", None], "string"),
        pd.Categorical(["7", None], ["7", "unused"]),
        np.array(["7", ""]),
        np.array([b"7", b""]),
        np.ma.array([7, 3], mask=[0, 1]),
    ],
)
def test_the_empty_marker_matches_every_kind_of_blank(cells):
    assert ranges(cells, {"": (1, 9)}) == [(7, 7), (1, 9)]
    with pytest.raises(ValueError, match=r"a blank \(1 time, first in row 1\)"):
        ranges(cells)


def test_a_number_among_objects_is_no_blank():
    assert ranges(pd.Series([1, "2", None], dtype=object), {"": (3, 9)}) == [(1, 1), (2, 2), (3, 9)]


def test_unknown_markers_are_listed_with_their_counts():
    with pytest.raises(ValueError, match="Secondary suppression") as raised:
        ranges(["3", "NS", "*", "ns", "12\u00b2", "9-1", "inf"])
    for part in ("'NS' (2 times, first in row 1)", "'*' (1 time", "9-1", "'inf'", '"NS": (LOW'):
        assert part in str(raised.value)


def test_a_missing_cell_keeps_its_row_and_adds_nothing_to_the_likelihood():
    y = cl.Censored.parse(["3", "NA"], {"NA": None})
    assert cl.loglik("poisson", y, 1.0)[1] == 0
    assert y.notes == ("'NA' read as missing in 1 row",)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["0", "*", "10", "15"], {"markers": {"*": (1, 7)}}, [(0, 0), (1, 7), (8, 12), (13, 17)]),
        (["0", "<5", "5"], {}, [(0, 0), (1, 4), (5, 7)]),
        (["10", "20"], {"markers": {"": (0, 10)}, "rounded_to": 10}, [(11, 14), (15, 24)]),
        (["10", "c"], {"markers": {"c": (0, INF)}}, [(8, 12), (0, INF)]),
        (["10", "20", "c"], {"markers": {"c": (10, INF)}}, [(8, 12), (18, 22), (10, INF)]),
        (["0", "20", "*"], {"markers": {"*": (1, INF)}}, [(0, 0), (18, 22), (1, INF)]),
        (["95", "100", "100+"], {}, [(93, 97), (98, 99), (100, INF)]),
        (["<15", "5", "15"], {"counts": False}, [(-INF, 15), (2.5, 7.5), (12.5, 17.5)]),
        (["<5", "5", "10"], {"counts": False}, [(-INF, 5), (5, 7.5), (7.5, 12.5)]),
    ],
)
def test_rounding_intervals_leave_out_what_a_marker_covers(cells, options, expected):
    assert ranges(cells, **{"rounded_to": 5, **options}) == expected


def test_rounding_to_a_fraction():
    assert_allclose(ranges([0.3], counts=False, rounded_to=0.1), [(0.25, 0.35)])
    assert_allclose(ranges(np.float32([123.4]), counts=False, rounded_to=0.1), [(123.35, 123.45)])


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        (np.float32([2, -99.9]), -99.9),
        (pd.array([2, -99.9], "Float32"), "-99.9"),
        (["2", 9.999], 9.999),
        (["2", "9.9990"], "9.999"),
        (["2", 9999], "9,999"),
    ],
)
def test_a_numeric_code_matches_however_it_is_stored(cells, code):
    assert ranges(cells, {code: (0, 1)}, counts=False) == [(2, 2), (0, 1)]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "2.5"], {}, "'2.5' in row 1.*whole"),
        (["-1"], {}, "not negative"),
        (["<0"], {}, "holds no count"),
        (["20-29%"], {}, "percentages need a continuous family"),
        (["20-29%", "0.45"], {"counts": False}, "one scale"),
        (["< 1 year"], {"counts": False}, "no number"),
        (["131 e", "52 e"], {}, 'markers={"e": "exact"}'),
        (["120*"], {"markers": {"*": (1, 9)}}, "no number"),
        (["e"], {"markers": {"e": "exact"}}, "no number"),
        (["U"], {"markers": {"U": (0, "Limit")}}, "use a formula"),
        (["1.5", "2,5"], {"counts": False}, "two ways"),
        (["12"], {"rounded_to": 5}, "not a multiple of 5"),
        (["10"], {"rounded_to": 0}, "positive"),
        (["*"], {"markers": {"*": (9, 1)}}, "no range"),
        (["*"], {"markers": {"*": "1-9"}}, "no range"),
        (["x"], {"markers": {"x": 1, "X": 2}}, "differ only in case"),
        ("12", {}, "one column"),
        (["1", 10**400], {}, "no number"),
    ],
)
def test_mistakes_are_named(cells, options, message):
    with pytest.raises(ValueError, match=message):
        ranges(cells, **options)


def test_a_matrix_is_read_as_one_column_and_input_is_left_alone():
    y = cl.Censored.parse(np.array([["0", "7"], ["<5", "9"]]))
    assert_array_equal(y.lower, [[0, 7], [1, 9]])
    values = np.array([10.0, np.nan])
    cl.Censored.parse(values, {"": (0, 4)}, rounded_to=5)
    assert_array_equal(values, [10, np.nan])


def test_fuzz_any_text_gives_ordered_intervals_or_a_value_error():
    rng = random.Random(5)
    pieces = [*"00112599<>=+-.,' e*\0\n\u2264\u2013\u00a0\u00b2\u0663\uff15\ud800"]
    pieces += [" to ", " or fewer", "inf", "nan", "000", "e999", "9" * 320, "_"]
    pieces += ["%", "nd", "ge", "u", "(", ")", "p"]
    read = 0
    for _ in range(2500):
        cells = [
            "".join(rng.choices(pieces, k=rng.randint(0, 4))) for _ in range(rng.randint(1, 2))
        ]
        options = {"counts": rng.random() < 0.5, "rounded_to": rng.choice([None, None, 1, 5])}
        markers = rng.choice([None, {cells[0]: (1, 9)}, {"p": "exact", "(": None}])
        try:
            y = cl.Censored.parse(["0", *cells], markers, **options)
        except ValueError as error:
            assert str(error).startswith("The column "), cells
            continue
        read += 1
        assert ((y.lower <= y.upper) & (y.lower < INF) & (y.upper > -INF)).all(), cells
        if markers and len(markers) == 1:
            assert (y.lower[1], y.upper[1]) == (1, 9), cells
    assert read > 300


@pytest.mark.parametrize(("group", "mark"), [(",", "."), (".", ","), (" ", ","), ("", ".")])
def test_fuzz_written_numbers_come_back(group, mark):
    rng = np.random.default_rng(5)
    values = np.round(rng.normal(size=3000) * 10.0 ** rng.integers(-2, 10, 3000), 2)
    signs = rng.choice(["", "<", "> ", " "], len(values))
    local = str.maketrans({",": group, ".": mark})
    cells = [
        f"{sign}{value:,.2f}".translate(local) for sign, value in zip(signs, values, strict=True)
    ]
    y = cl.Censored.parse(cells, counts=False)
    assert_array_equal(y.lower, np.where(signs == "<", -INF, values))
    assert_array_equal(y.upper, np.where(signs == "> ", INF, values))


def test_percentages():
    cells = ["20-29%", "20% - 29%", "45 %", "\u22645%", "88"]
    assert ranges(cells, counts=False) == [(20, 29), (20, 29), (45, 45), (-INF, 5), (88, 88)]


def test_a_flag_is_declared_once():
    markers = {"e": "exact", "p": "exact", "Unreliable": "exact", ":": None, "u": None}
    cells = ["131 e", "80P", "1,200 ep", "16.6 (Unreliable)", "<5 [e]", "1e2", ": p", "7 u"]
    exact = [(value, value) for value in (131, 80, 1200, 16.6)]
    expected = [*exact, (-INF, 5), (100, 100), (-INF, INF), (-INF, INF)]
    assert ranges(cells, markers, counts=False) == expected


def response(columns, markers, **options):
    options = {"counts": False, "marker_column": "flag" if "flag" in columns else None} | options
    read = read_response(Table(pd.DataFrame(columns)), "y", markers=markers, **options)
    return list(zip(read.lower.tolist(), read.upper.tolist(), strict=True)), read


def test_a_marker_column_overrides_the_response():
    columns = {
        "y": ["3", None, "0", "<2", "junk", "7"],
        "flag": [None, "nd", "ND ", "E", "x", " "],
        "limit": [None, "0.5", "<1", None, "n/a", None],
    }
    found, read = response(columns, {"ND": (0, "limit"), "E": "exact", "x": None})
    assert found == [(3, 3), (0, 0.5), (0, 1), (-INF, 2), (-INF, INF), (7, 7)]
    assert "y: 'ND' read as 0 to 'limit' in 2 rows" in read.notes
    assert read.take(np.array([0, 1])).notes == ("y: 'ND' read as 0 to 'limit' in 1 row",)
    with pytest.raises(cl.DataError, match=r"'flag' has markers.*'x' \(1 time, first in row 4"):
        response(columns, {"ND": (0, "limit"), "E": "exact"})
    with pytest.raises(cl.DataError, match="'limit' holds no limit in row 4"):
        response(columns, {"ND": (0, "limit"), "E": "exact", "x": (0, "limit")})
    with pytest.raises(cl.DataError, match="ends below its start in row 1"):
        response(columns, {"ND": (0.7, "limit"), "E": "exact", "x": None})


@pytest.mark.parametrize(
    ("flags", "on", "off"), [([0, 1, 0], 1, 0), ([False, True, False], True, False)]
)
def test_a_numeric_flag_says_nothing_of_an_equal_response(flags, on, off):
    found, _ = response({"y": [1, 2, 0], "flag": flags}, {on: (None, "y"), off: "exact"})
    assert found == [(1, 1), (-INF, 2), (0, 0)]


def test_a_flag_may_make_its_number_a_limit():
    assert response({"y": ["0.5 U", "2"]}, {"U": (0, "y")})[0] == [(0, 0.5), (2, 2)]


def test_withheld_zeros_are_not_printed_zeros():
    with pytest.raises(cl.DataError, match="prints no zeros"):
        response({"y": ["0", "<5"], "flag": ["D", None]}, {"D": (0, 19)}, counts=True)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_integers_beside_a_null_keep_every_digit(library):
    ids = [10**17 + 1, None, 10**17 + 2]
    column = (
        host(library).Series(ids) if library == "polars" else host(library).chunked_array([ids])
    )
    assert as_column(column).dropna().tolist() == ids[::2]
