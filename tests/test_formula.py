import contextlib
import dataclasses
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl
from censlik._call import _built as read_formula
from censlik.families import find_family

INF = np.inf
COLUMNS = {
    "y": ["12", "0", "<5", "7", "Suppressed", "1,030"],
    "x": [0.5, 1.0, 2.0, 4.0, 8.0, 16.0],
    "g": ["b", "a", "c", "a", "b", "c"],
    "pop": ["100", "2,000", "300", "400", "500", "600"],
    "year": [2019, 2019, 2020, 2020, 2021, 2021],
    "flag": [0, 1, 0, 0, 1, 0],
}
MARKERS = {"suppressed": (1, 9)}


def frame(**changes):
    return pd.DataFrame({**COLUMNS, **changes})


def build(formula, data, family, **options):
    ((options, formula),) = read_formula(find_family(family), formula, data, options)
    taken = {name: options.pop(name, None) for name in ("y", "X", "scale_names", "notes", "labels")}
    return SimpleNamespace(
        names=options.pop("mean_names"), options=options, formula=formula, **taken
    )


def normal(formula, data, **options):
    return build(formula, data, family="normal", **options)


def as_kind(kind, columns):
    if kind == "dict":
        return columns
    if kind == "polars":
        return host("polars").DataFrame(columns)
    if kind == "lazy":
        return host("polars").LazyFrame(columns)
    if kind == "dask":
        return host("dask.dataframe").from_pandas(pd.DataFrame(columns), 3)
    return pd.DataFrame(columns).convert_dtypes() if kind == "nullable" else pd.DataFrame(columns)


def bounds(built):
    y = built.y
    return np.array([y.lower, y.upper]) if isinstance(y, cl.Censored) else np.array(y)


kinds = pytest.mark.parametrize("kind", ["pandas", "nullable", "dict", "polars", "lazy", "dask"])


@kinds
def test_every_kind_of_frame_gives_the_same_arrays(kind):
    built = build(
        "y ~ np.log2(x) + g + C(year)",
        as_kind(kind, COLUMNS),
        family="negative_binomial",
        exposure="pop",
        offset="np.log(x)",
        scale="~ flag",
        markers=MARKERS,
        cluster="g",
        truncation=(0, "pop"),
        cov="robust",
    )
    assert built.names == [
        *("Intercept", "np.log2(x)", "g[T.b]", "g[T.c]"),
        *("C(year)[T.2020]", "C(year)[T.2021]"),
    ]
    # Only the first partition prints a zero, and only the second has '<5'.
    assert_array_equal(bounds(built), [[12, 0, 1, 7, 1, 1030], [12, 0, 4, 7, 9, 1030]])
    assert_array_equal(np.asarray(built.X)[[0, 5]], [[1, -1, 1, 0, 0, 0], [1, 4, 0, 1, 0, 1]])
    options = built.options
    assert_array_equal(np.asarray(options["exposure"]), [100, 2000, 300, 400, 500, 600])
    assert_allclose(np.asarray(options["offset"]), np.log(COLUMNS["x"]))
    assert_array_equal(np.asarray(options["scale"])[:, 1], COLUMNS["flag"])
    assert list(np.asarray(options["cluster"])) == COLUMNS["g"]
    assert options["truncation"][0] == 0
    assert np.asarray(options["truncation"][1])[1] == 2000
    assert set(options) - {"random"} == {
        "exposure",
        "offset",
        "scale",
        "cluster",
        "truncation",
        "cov",
    }
    assert built.scale_names == ["Intercept", "flag"]
    assert "y: '<5' read as 1 to 4 in 1 row, since zeros are printed" in built.notes


@kinds
def test_missing_values_raise_or_are_reported(kind):
    columns = {**COLUMNS, "g": ["b", "a", "c", None, "b", "a"]}
    columns["pop"] = ["100", "200", "Not Available", "400", "500", "600"]
    data = as_kind(kind, columns)
    with pytest.raises(ValueError, match=r"'pop' in row 2.*Not Available.*'g' in row 3.*drop"):
        normal("x ~ I(pop) + g", data)
    built = normal("x ~ I(pop) + g", data, missing="drop")
    assert built.names == ["Intercept", "I(pop)", "g[T.b]"]  # level c left with its row
    assert_array_equal(np.asarray(built.X)[:, 1], [100, 200, 500, 600])
    assert built.notes[0].startswith("Dropped 2 of 6 rows")
    assert_array_equal(built.labels.positions, [0, 1, 4, 5])


@kinds
def test_transforms_learn_from_the_whole_column(kind):
    built = normal("flag ~ center(x) + C(x > 3)", as_kind(kind, COLUMNS))
    x = np.array(COLUMNS["x"])
    assert_allclose(np.asarray(built.X)[:, 1:], np.column_stack([x - x.mean(), x > 3]))


@pytest.mark.parametrize("formula", ["flag ~ I(x - x.mean())", "left(x, x < x.median()) ~ 1"])
def test_partitions_refuse_terms_that_look_at_other_rows(formula):
    with pytest.raises(ValueError, match="other rows"):
        normal(formula, as_kind("dask", COLUMNS))


@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        *(
            (kind, f"x ~ {term}")
            for kind in ("pandas", "dask")
            for term in ("z.fillna(z.mean())", "I(x.clip(upper=x.quantile(0.99)))")
        ),
        ("dask", "right(x, x > x.quantile(0.999)) ~ 1"),
    ],
)
def test_a_term_that_looks_at_other_rows_only_in_a_few(kind, formula):
    x = np.random.default_rng(0).normal(size=300)
    columns = {"x": x, "z": np.where(np.arange(300) == 150, np.nan, x)}
    with pytest.raises(ValueError, match="other rows"):
        normal(formula, as_kind(kind, columns)).formula.encode(columns)
    built = normal("x ~ z.fillna(0) + I(x.clip(upper=1))", as_kind(kind, columns))
    assert_allclose(built.formula.encode(columns).X, np.asarray(built.X))


@pytest.mark.parametrize("kind", ["pandas", "dask"])
@pytest.mark.parametrize("left", ["x", "left(x, flag)"])
def test_a_missing_code_in_single_precision(kind, left):
    data = as_kind(kind, {**COLUMNS, "x": np.float32([1, 2, -99.9, 3, 4, 5])})
    built = normal(f"{left} ~ 1", data, markers={-99.9: None}, missing="drop")
    assert_array_equal(bounds(built)[1], [1, 2, 3, 4, 5])


def test_a_dask_error_counts_over_all_partitions():
    data = as_kind("dask", {**COLUMNS, "y": ["1", "2", "3", "*", "*", "4"]})
    with pytest.raises(ValueError, match=r"'\*' \(2 times, first in row 3\)"):
        normal("y ~ 1", data)


@pytest.mark.parametrize(
    ("left", "lower", "upper"),
    [
        ("left(z, flag)", [1, -INF], [1, 2]),
        ("right(z, 1 - flag)", [1, 2], [INF, 2]),
        ("right(z, ~known)", [1, 2], [1, INF]),
        ("left(z, word)", [1, -INF], [1, 2]),
        ("left(z, censored=word == 'Yes')", [1, -INF], [1, 2]),
        ("interval(left, right)", [0, 3], [1, INF]),
        ("interval(z, `top value`.fillna(np.inf))", [1, 2], [5, INF]),
        ("left(z, ~(z > 1))", [-INF, 2], [1, 2]),
        ("right(left(z, z <= 1), z >= 2)", [-INF, 2], [1, INF]),
        ("left(gappy.fillna(limit), gappy.isna())", [3, -INF], [3, 0.5]),
        ("np.log2(z)", [0, 1], [0, 1]),
        ("`my z`", [4, 5], [4, 5]),
        ("my z", [4, 5], [4, 5]),
    ],
)
def test_left_sides(left, lower, upper):
    data = {"z": [1, 2], "flag": [0, 1], "known": [True, False], "word": ["No", "Yes"]}
    data |= {"left": [0, 3], "right": [1, INF], "top value": [5, None], "my z": [4, 5]}
    data |= {"gappy": [3, None], "limit": [None, 0.5]}
    assert_array_equal(bounds(normal(f"{left} ~ 1", data)), [lower, upper])


@pytest.mark.parametrize("left", ["y", "left(y, flag)", "interval(y, 99)", "np.sqrt(y)"])
def test_a_blank_response_is_dropped_only_by_a_marker(left):
    data = frame(y=[1, np.nan, 3, 4, 5, 6])
    with pytest.raises(ValueError, match=r"blank.*row 1"):
        normal(f"{left} ~ x", data, missing="drop")
    with pytest.raises(ValueError, match="'y' in row 1"):
        normal(f"{left} ~ x", data, markers={"": None})
    assert len(normal(f"{left} ~ x", data, markers={"": None}, missing="drop").y) == 5


@pytest.mark.parametrize("kind", ["pandas", "dask"])
@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["north", "south", "None"], ["g[T.north]", "g[T.south]"]),
        (["north", "south", "NA"], ["g[T.south]"]),
        (["01001", "48001", "2A"], ["g[T.2A]", "g[T.48001]"]),
        (["< 1 year", "1-4", "NS"], ["g[T.< 1 year]", "g[T.NS]"]),
        (["1.5", "2", "NA"], ["g"]),
        (["1,200", "300", "Not Available"], ["g"]),
    ],
)
def test_text_that_shows_what_it_is(kind, cells, names):
    data = as_kind(kind, {"x": COLUMNS["x"], "g": cells * 2})
    assert normal("x ~ g", data, missing="drop").names[1:] == names


@pytest.mark.parametrize(
    "cells",
    [
        ["2019", "2020", "2021"],
        ["31", "45", "NA"],
        ["1", "2", "Other"],
        ["1", "2", "3+"],
        ["0.5", "1.5", "Control"],
        ["5%", "10%", "15%"],
        ["$5", "$10", "$15"],
        [str(37 * k) for k in range(300)],
    ],
)
def test_ambiguous_text_is_refused_until_the_formula_says(cells):
    data = pd.DataFrame({"y": 1.0, "g": cells})
    with pytest.raises(cl.DataError, match=r"I\(g\).*C\(g\)"):
        normal("y ~ g", data, missing="drop")
    assert len(normal("y ~ C(g)", data, missing="drop").names) == len(cells)


def test_no_choice_of_rows_turns_a_slope_into_a_factor():
    rng = np.random.default_rng(0)
    columns = [[str(k) for k in range(20, 64)] + [extra] for extra in ("NA", "Other", "0.5", "007")]
    for cells in columns:
        readings = set()
        for size in rng.integers(2, len(cells) + 1, 40):
            data = {"y": np.ones(size), "x": rng.permutation(cells)[:size]}
            with contextlib.suppress(cl.DataError):
                readings.add(normal("y ~ x", data, missing="drop").formula.variables["x"].kind)
        assert len(readings) <= 1


def test_na_is_never_the_reference_level():
    data = frame(g=["NA", "no", "yes"] * 2)
    with pytest.raises(cl.DataError, match=r"missing.*'NA'.*C\(g\)"):
        normal("x ~ g", data)
    kept = normal("x ~ C(g)", data)
    assert kept.names[1:] == ["C(g)[T.yes]", "C(g)[T.NA]"]
    assert_array_equal(kept.formula.encode(data).X, kept.X)
    assert len(normal("x ~ C(g)", data, markers={"NA": None}, missing="drop").y) == 4


def test_numbers_in_text_are_read_inside_an_expression():
    data = pd.DataFrame({"y": 1.0, "pop": ["1000", "1007", "Unknown"]})
    assert_array_equal(normal("y ~ I(pop)", data, missing="drop").X[:, 1], [1000, 1007])
    with pytest.raises(ValueError, match="'about 7' in row 2"):
        normal("y ~ I(pop)", data.replace("Unknown", "about 7"), missing="drop")


def test_comparison_with_text_keeps_the_text():
    built = normal("x ~ I(g == '2020')", frame(g=["2019", "2020"] * 3))
    assert_array_equal(built.X[:, 1], [0, 1] * 3)


def test_a_categorical_keeps_its_order_and_loses_unused_levels():
    data = frame(g=pd.Categorical(COLUMNS["g"], ["z", "c", "b", "a"]))
    assert normal("x ~ g", data).names == ["Intercept", "g[T.b]", "g[T.a]"]


@pytest.mark.parametrize(
    "terms",
    [
        "g * C(year) + x:g",
        "0 + C(year):g + I(x > 1):g",
        "0 + 2:flag + C(g, contr.sum) * x + C(`the year`)",
        "bs(x, df=4):C(flag) + one + C(one):x",
        "C(flag) + I(flag * x) + C(x > 3):poly(x, 2)",
        "g.map({'a': 1, 'b': 2, 'c': 5}) + g:x + I(g.map({'a': 0, 'b': 1, 'c': 2}) * x)",
        "C(g.replace('a', 'b')) + C(g.str.replace('c', 'b'))",
    ],
)
def test_designs_equal_those_of_formulaic(terms):
    data = frame(one="a", **{"the year": COLUMNS["year"]})
    built, expected = normal(f"flag ~ {terms}", data), formulaic.model_matrix(terms, data)
    assert built.names == list(expected.columns)
    assert_allclose(built.X, expected.to_numpy(float))
    assert_allclose(built.formula.encode(data[2:4]).X, built.X[2:4])


def test_a_column_may_have_the_name_of_another_term():
    data = frame(**{"x:g": COLUMNS["year"]})
    built = normal("flag ~ x:g + `x:g`", data)
    assert_array_equal(built.formula.encode(data).X, built.X)


def test_exp10_is_ten_to_a_power():
    built = normal("exp10(flag) ~ exp10(x)", frame())
    assert (built.y.lower[1], built.X[2, 1]) == (10, 100)


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize("late", ["1,200", " 1200", "\uff11200"])
def test_a_long_column_of_numbers_with_strays(dtype, late):
    def data(*last):
        return {"y": np.ones(30000 + len(last)), "x": pd.Series([*numbers, *last], dtype=dtype)}

    numbers = [str(7 * k) for k in range(30000)]
    built = normal("y ~ I(x)", data("Not Available", None, late, "9" * 20), missing="drop")
    assert_array_equal(built.X[:, 1], [*range(0, 210000, 7), 1200, 1e20])
    with pytest.raises(ValueError, match="'about 7' in row 30000"):
        normal("y ~ I(x)", data("about 7"))


def test_integer_powers_do_not_overflow():
    assert normal("x ~ I(year ** 7)", frame()).X[0, 1] == pytest.approx(2019.0**7)


def test_a_dot_stands_for_the_columns_not_otherwise_used():
    built = normal("x ~ .", frame()[["x", "year", "flag", "pop"]], replicates="pop")
    assert built.names == ["Intercept", "year", "flag"]


def test_the_callers_functions_and_constants_are_in_scope():
    limit, half = 1.0, lambda v: v / 2  # noqa: F841
    ((built, _),) = read_formula(
        find_family("normal"), "left(x, x <= limit) ~ half(year)", frame(), {}
    )
    assert np.isinf(built["y"].lower).sum() == 2
    assert built["X"][2, 1] == 1010


def test_many_levels_make_a_sparse_design():
    g = np.arange(5000) % 500
    built = normal("y ~ C(g)", {"y": np.ones(5000), "g": g})
    assert scipy.sparse.issparse(built.X)
    assert_array_equal(built.X @ np.arange(500), g)
    assert_array_equal(built.formula.encode({"g": [7]}).X @ np.arange(500), [7])


def test_arrays_and_groups_lose_the_dropped_rows():
    data = frame(x=[1, np.nan, 3, 4, 5, 6])
    built = normal("flag ~ x", data, missing="drop", offset=np.arange(6), by=["year", "g"])
    assert_array_equal(built.options["offset"], [0, 2, 3, 4, 5])
    assert list(built.options["by"])[:2] == [(2019, "b"), (2020, "c")]


def test_errors_name_the_row_as_given_and_its_label():
    data = frame(x=[np.nan, 1, 2, 0, 4, 5]).set_axis(list("uvwxyz"))
    with pytest.raises(ValueError, match=r"'np.log\(x\)' is -inf in row 3 \(index x\)"):
        normal("flag ~ np.log(x)", data, missing="drop")


def test_a_formula_pickles_and_treats_new_data_alike():
    built = normal("flag ~ center(x) + g", frame(), scale="~ C(year)", replicates="pop")
    formula = pickle.loads(pickle.dumps(built.formula))
    new = formula.encode(frame().iloc[[4, 2]])
    assert_allclose(new.X, built.X[[4, 2]])
    assert_allclose(new.scale, built.options["scale"][[4, 2]])
    assert_array_equal(new.columns["replicates"], [500, 300])
    assert list(new.index) == [4, 2]
    assert_allclose(formula.encode().X, built.X)
    assert formula.variables["g"].levels == ("a", "b", "c")
    assert formula.encode({"x": [1], "g": "a", "year": [2019]}, columns=()).columns == {}


def test_threads_that_predict_at_once_all_refuse_an_unseen_level():
    fit, filters = cl.fit("x ~ C(year // 2)", frame(), family="normal"), list(warnings.filters)

    def refuses(_):
        with pytest.raises(ValueError, match="unseen level 999"):
            fit.predict({"year": [1999] * 20_000})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(refuses, range(100)))
    assert warnings.filters == filters


@pytest.mark.parametrize(
    ("formula", "new", "message"),
    [
        ("x ~ g", {"g": ["a", "q"]}, "unseen level 'q' in row 1"),
        ("x ~ C(year)", {"year": [1999]}, "unseen level 1999"),
        ("x ~ C(year // 2)", {"year": [1999]}, "unseen level"),
        ("flag ~ x", {"x": [np.nan]}, "missing in the new data"),
        ("flag ~ I(x - x.mean())", {"x": [1.0]}, "other rows"),
    ],
)
def test_new_data_that_the_model_cannot_speak_of(formula, new, message):
    with pytest.raises(ValueError, match=message):
        normal(formula, frame()).formula.encode(new)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x", {}, "needs a response"),
        ("x ~ Year", {}, "no column 'Year'. Did you mean 'year'"),
        ("x ~ (g", {}, "Cannot read"),
        ("x ~ offset(year)", {}, "as an option"),
        ("left(x) ~ 1", {}, "two arguments"),
        ("left(x, flag) ~ 1", {"markers": MARKERS}, "one column"),
        ("x ~ 1", {"offset": [1, 2]}, "2 rows"),
        ("x ~ 1", {"offset": pd.Series(range(6))[::-1]}, "another index"),
        ("x ~ np.log(g)", {}, "Cannot evaluate"),
        ("x ~ C(g, levels=['a', 'b'])", {}, "unseen level"),
        ("flag ~ x + x^2", {}, r"I\(x\*\*2\)"),
        ("flag ~ g:(x + np.log(x)**2)", {}, r"I\(np.log\(x\)\*\*2\)"),
        ("flag ~ x + x*x", {}, r"I\(x\*\*2\)"),
        ("flag ~ I(x^2)", {}, r"x \*\* 2"),
        ("flag + x ~ 1", {}, "one response"),
        ("left(x, g) ~ 1", {}, "g == 'a'"),
        ("left(x, year) ~ 1", {}, "is 2019 in row 0"),
        ("right(left(x, flag), flag) ~ 1", {}, "both sides in rows 1, 4"),
        ("x ~ flag | g", {}, r"\(1 \| g\)"),
        ("x ~ flag:(1 | g)", {}, r"\(1 \| g\)"),
        ("x ~ (0 | g)", {}, "needs effects"),
        ("x ~ (1 | g) + (1 + flag | g)", {}, "twice"),
        ("x ~ (1 | year // 2)", {}, "Cannot read"),
        ("x ~ walk(np.log(year))", {}, "name of a column"),
        ("x ~ walk(g)", {}, "needs numbers"),
        ("x ~ flag:walk(year)", {}, "stands alone"),
        ("x ~ 1", {"scale": "~ (1 | g)"}, "random terms"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        normal(formula, frame(), **options)


def test_a_level_may_begin_with_underscores():
    assert normal("x ~ g", frame(g=["A", "__b"] * 3)).names == ["Intercept", "g[T.__b]"]


@kinds
def test_fits_agree_with_the_array_interface(kind):
    table = cl.read_table(Path(__file__).parents[1] / "examples/counties.csv")
    y = cl.Censored.parse(table["Deaths"], MARKERS)
    X = np.column_stack([np.ones(len(y)), table["Poverty"]])
    model = ("Deaths ~ Poverty", as_kind(kind, table.to_dict("list")))
    options = {"family": "poisson", "exposure": "Population", "markers": MARKERS}
    arrays = {"family": "poisson", "exposure": table["Population"]}
    assert_allclose(cl.fit(*model, **options).params, cl.fit(y, X, **arrays).params)
    many = cl.fit_many(*model, by="Region", **options)
    assert list(many.keys) == ["Coast", "Hills", "Plains"]
    assert_allclose(many.params, cl.fit_many(y, X, by=table["Region"], **arrays).params)


@kinds
def test_an_impossible_row_is_named_as_given_after_others_are_dropped(kind):
    data = {"y": [1, 2, 3, 4, 50, 2], "n": [None, 9, None, 9, 9, 9]}
    with pytest.raises(ValueError, match="in row 4 is impossible"):
        cl.fit("y ~ 1", as_kind(kind, data), family="binomial", trials="n", missing="drop")


@pytest.mark.parametrize("term", ["pd.cut(x, [0, 2, 4])", "C(g.map({'a': 'A', 'b': 'B'}))"])
def test_a_row_without_a_computed_level_does_not_join_the_baseline(term):
    frame = pd.DataFrame({"y": [3, 4, 5, 6, 7], "x": [1, 2, 3, 4, 9], "g": list("aabbc")})
    with pytest.raises(ValueError, match="no level in row 4"):
        cl.fit(f"y ~ {term}", frame, family="poisson")
    with pytest.raises(ValueError, match="level"):
        cl.fit(f"y ~ {term}", frame[:4], family="poisson").predict(frame)


def test_a_blank_flag_survives_the_dropping_of_other_rows():
    data = frame(remark=["<", None, None, "<", None, "<"], year=[1, 2, 3, 4, 5, None])
    built = normal("left(x, remark.notna()) ~ year", data, missing="drop")
    assert_array_equal(built.y.lower, [-INF, 1, 2, -INF, 8])


@pytest.mark.parametrize("stored", ["decimal", "dictionary"])
def test_long_arrow_columns_that_are_not_plain_text(stored):
    pa = host("pyarrow")
    sizes = [*range(1, 30_000), None]
    texts = pa.array(sizes).cast(pa.string())
    array = texts.cast(pa.decimal128(9)) if stored == "decimal" else texts.dictionary_encode()
    data = pd.DataFrame({"y": 1, "n": pd.arrays.ArrowExtensionArray(array)})
    built = build("y ~ 1", data, family="poisson", exposure="n", missing="drop")
    assert_array_equal(built.options["exposure"], sizes[:-1])


def test_names_quoted_with_q():
    data = frame().rename(columns={"g": "the group", "x": "the value"})
    built = normal("left(Q('the value'), flag) ~ Q('the group')", data)
    assert_array_equal(built.X, normal("x ~ g", frame()).X)
    assert_array_equal(built.y.upper, COLUMNS["x"])


@kinds
@pytest.mark.parametrize("term", ["C(g.fillna('none'))", "I(g.fillna('none'))"])
def test_blank_labels_can_be_made_a_level(kind, term):
    data = as_kind(kind, {"y": np.arange(90.0), "g": ["a", "b"] * 44 + [None, "a"]})
    built = normal(f"y ~ {term}", data)
    assert built.names == ["Intercept", f"{term}[T.b]", f"{term}[T.none]"]
    assert_array_equal(np.asarray(built.X).sum(axis=0), [90, 44, 1])


def test_labels_mapped_to_scores_in_a_sparse_design():
    data = pd.DataFrame({"y": 1.0, "place": np.arange(3000) % 100, "g": ["a", "b", "c"] * 1000})
    built = normal("y ~ C(place) + g.map({'a': 1, 'b': 2, 'c': 5})", data)
    assert_array_equal(built.X[:3, 100:].toarray(), [[1], [2], [5]])


def test_a_recoded_categorical_keeps_its_order():
    data = frame(g=pd.Categorical(["low", "high", None] * 2, ["low", "high"]))
    assert normal("x ~ C(g.fillna('low'))", data).names[1].endswith("[T.high]")


@pytest.mark.parametrize(("terms", "options"), [("C(g)", {}), ("1", {"cluster": "g"})])
def test_one_label_as_number_and_as_text_is_refused(terms, options):
    with pytest.raises(ValueError, match="'g' holds '1' both as text and"):
        normal(f"x ~ {terms}", frame(g=[0, 1, 2, "1", "2", "other"]), **options)


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
@pytest.mark.parametrize("rows", [10, 100_001])
def test_later_changes_to_the_frame_do_not_reach_the_fitted_rows(rows, dtype):
    x = np.arange(rows, dtype=float)
    data = pd.DataFrame({"y": 1.0, "x": x}, index=np.arange(rows) % 3).astype(dtype)
    formula = normal("y ~ x", data).formula
    data.iloc[:5, 1] = -1.0
    assert_array_equal(formula.encode().X[:, 1], np.arange(rows))
    assert formula.data.index.equals(data.index)


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_columns_whose_names_differ_only_in_signs_keep_their_own_centres(kind):
    young, old = np.arange(6.0), np.array([90.0, 70, 75, 60, 99, 80])
    data = as_kind(kind, {"y": young, "Pct <18": young, "Pct >18": old})
    built = normal("y ~ scale(`Pct <18`) + scale(`Pct >18`) + I(`Pct <18` - `Pct >18`)", data)
    expected = [(v - v.mean()) / v.std(ddof=1) for v in (young, old)] + [young - old]
    assert_allclose(np.asarray(built.X)[:, 1:].T, expected)
    assert_allclose(built.formula.encode(data).X[:, 1:].T, expected)
    assert built.names[1:3] == ["scale(`Pct <18`)", "scale(`Pct >18`)"]


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_notes_count_the_markers_of_the_rows_kept(kind):
    data = as_kind(kind, {"y": ["*", "*", "*", "12", "-", "15"], "x": [None, 1, 2, 3, 4, 5]})
    notes = normal("y ~ x", data, markers={"*": (1, 9), "-": None}, missing="drop").notes
    assert notes[:2] == ("y: '*' read as 1 to 9 in 2 rows", "y: '-' read as missing in 1 row")
    assert "1 of the 3 hidden values" in notes[2]


@pytest.mark.parametrize("kind", ["pandas", "dask"])
@pytest.mark.parametrize("left", ["y", "left(z, z < 10)"])
def test_dropping_mostly_hidden_rows_is_refused(kind, left):
    z = np.arange(100.0)
    columns = {"z": z, "y": np.where(z < 10, "<10", z.astype(str)), "x": np.where(z % 3, z, np.nan)}
    data = as_kind(kind, {**columns, "n": np.where(z < 9, np.nan, 1)})
    assert len(normal(f"{left} ~ x", data, missing="drop").X) == 66
    with pytest.raises(cl.DataError, match=r"9 of the 10 rows.*'n' is missing.*truncation"):
        normal(f"{left} ~ x", data, missing="drop", replicates="n")
    with pytest.raises(cl.DataError, match="truncation"):
        normal(f"{left} ~ 1", data, missing="drop", replicates="n", truncation=(-1, INF))
    assert (
        len(normal(f"{left} ~ 1", data, missing="drop", replicates="n", truncation=(10, INF)).X)
        == 91
    )


@kinds
def test_a_marker_column_with_limits_by_row(kind):
    columns = {"y": [3, None, 5, None], "flag": [None, "ND", None, "ND"], "at": [None, 1.0, 2, 0.5]}
    built = normal("y ~ .", as_kind(kind, columns), marker_column="flag", markers={"ND": (0, "at")})
    assert_array_equal(bounds(built), [[3, 0, 5, 0], [3, 1, 5, 0.5]])
    assert built.names == ["Intercept"]


def test_strata_name_a_column():
    assert list(normal("x ~ 1", frame(), strata="g").options["strata"]) == COLUMNS["g"]


def test_a_formula_without_a_left_side():
    built = normal("~ g", frame(g=["a", None, "b"] * 2), missing="drop")
    assert (built.y, built.formula.response, built.X.shape) == (None, None, (4, 2))


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(1 | g)", [("g", "groups", ("Intercept",), True)]),
        ("(x | C(g))", [("g", "groups", ("Intercept", "x"), True)]),
        ("(1 + x || g)", [("g", "groups", ("Intercept", "x"), False)]),
        ("(0 + I(x + 1) | g)", [("g", "groups", ("I(x + 1)",), True)]),
        (
            "(1|g/`the year`)",
            [("g", "groups", ("Intercept",), True), ("g:the year", "groups", ("Intercept",), True)],
        ),
        (
            "walk(`the year`) + 1 + spatial( g )",
            [
                ("walk(the year)", "walk", ("Intercept",), True),
                ("spatial(g)", "spatial", ("Intercept",), True),
            ],
        ),
    ],
)
@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_random_terms(kind, terms, expected):
    data = as_kind(kind, {**COLUMNS, "the year": COLUMNS["year"]})
    built = normal(f"flag ~ {terms} + x", data)
    fitted = built.options["random"]
    assert built.names == ["Intercept", "x"]
    assert [(t.name, t.kind, t.columns, t.correlated) for t in fitted] == expected
    again = built.formula.encode_random(data, [term.levels for term in fitted])
    for term, same in zip(fitted, again, strict=True):
        assert_array_equal(term.codes, same.codes)
        assert_array_equal(term.design, same.design)


def test_random_terms_of_new_rows():
    built = normal("flag ~ (center(x) | g) + walk(year) - 1 + x", frame(year=list("313212")))
    groups, walk = built.options["random"]
    assert (built.names, walk.levels.tolist()) == (["x"], [1, 2, 3])
    new = {"x": [5.25, 6.25], "g": ["c", "unseen"], "year": [2.0, 7]}
    groups, walk = built.formula.encode_random(new, [groups.levels, walk.levels])
    assert (groups.codes.tolist(), walk.codes.tolist()) == ([2, -1], [1, -1])
    unplaced = built.formula.encode_random({"x": new["x"]}, None)[0]
    assert_array_equal(unplaced.design, [[1, 0], [1, 1]])
    assert_array_equal(unplaced.codes, [-1, -1])


def test_a_term_is_found_however_it_is_spelled():
    data = frame(**{"my x": COLUMNS["x"]})
    formula = normal("flag ~ C(g) * `my x` + I(x+1)", data, scale="~ C(year)").formula
    found = {
        "C(g)": [1, 2],
        "g": [1, 2],
        "my x": [3],
        "I(x  + 1)": [4],
        "`my x` : C( g )": [5, 6],
        "log_sigma:C(year)": [8, 9],
        "x": None,
        "my x - 1": None,
    }
    assert {text: formula.term_columns(text) for text in found} == found


@pytest.mark.parametrize("kind", ["pandas", "dask"])
@pytest.mark.parametrize(
    ("terms", "count"), [("x + arm", 1), ("x * site", 4), ("arm + C(x > 9)", 2), ("center(x)", 4)]
)
def test_each_group_gets_the_design_of_its_own_rows(kind, terms, count):
    k = np.arange(24)
    table = pd.DataFrame({"y": 1.0, "x": k % 7 + 5.0 * (k > 17), "by": k // 6, "site": k // 3})
    table = table.assign(arm=["a", "b"] * 12, site="s" + table["site"].astype(str))
    family, formula = find_family("normal"), f"y ~ {terms}"
    parts = read_formula(family, formula, as_kind(kind, table), {"by": "by"})
    assert len(parts) == count
    for arguments, _ in parts:
        by = np.asarray(arguments["by"])
        for key in set(by):
            alone = normal(formula, table[table["by"] == key])
            assert arguments["mean_names"] == alone.names
            assert_allclose(np.asarray(arguments["X"])[by == key], alone.X)


def test_a_group_that_cannot_have_a_design_of_its_own_does_not_stop_the_rest():
    data = frame(x=[1, 1, 2, 3, 4, 6])
    parts = read_formula(find_family("normal"), "flag ~ scale(x)", data, {"by": "year"})
    assert [np.linalg.matrix_rank(arguments["X"]) for arguments, _ in parts] == [1, 2, 2]


FACTORS = (
    *("x", "g", "C(year)", "flag", "np.log(x)", "C(g, contr.sum)", "poly(x, 2)", "`the year`"),
    *("bs(x, df=4, include_intercept=True)", "C(g, contr.treatment('b'))", "I(x > 3)"),
    *("C(flag, contr.helmert)", "cr(x, df=3)", "C(g, contr.poly)", "C(g, {'u': [1, 0, -1]})"),
)


def test_random_formulas_give_the_designs_of_formulaic():
    rng, data = np.random.default_rng(1), frame(**{"the year": COLUMNS["year"]})
    for _ in range(40):
        first, *others = rng.choice(FACTORS, rng.integers(1, 5), replace=False)
        terms = rng.choice(["", "0 + "]) + first
        terms += "".join(rng.choice([" + ", ":", " * ", " / "]) + other for other in others)
        built, expected = normal(f"x ~ {terms}", data), formulaic.model_matrix(terms, data)
        assert built.names == list(expected.columns), terms
        assert_allclose(built.X, expected.to_numpy(float), atol=1e-12, err_msg=terms)
        design = built.formula.mean._replace(sparse=True)
        sparse = dataclasses.replace(built.formula, mean=design).encode(data).X
        assert_allclose(sparse.toarray(), built.X, atol=1e-12, err_msg=terms)


def test_any_text_gives_a_design_or_a_data_error():
    rng, data = np.random.default_rng(2), frame()
    pieces = [*"xg~~++-*/:^|(()){}[]`'\",.=10 \\\n%", "**", "||", "flag", "year", "C(", "I(", "é"]
    pieces += ["left(", "interval(", "walk(", "(1|", "Q(", "np.log(", "bs(", "lambda", "\0"]
    valid = ["left(x, flag) ~ g * C(year) + (1 + x | g)", "x ~ walk(year) + I(flag + 1) - 1"]
    accepted = 0
    for _ in range(1000):
        text = list(rng.choice([*valid, "x ~ "]))
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(text) + 1)
            text[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        with contextlib.suppress(cl.DataError), warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            built = normal("".join(text), data)
            assert built.X.shape == (6, len(built.names))
            accepted += 1
    assert accepted > 20


@pytest.mark.parametrize(
    "terms",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "I(" + "-" * 9000 + "x)",
        "x+" * 60_000,
        "I(" + "x+" * 900 + "x)",
    ],
    ids=len,
)
def test_an_absurd_formula_is_refused(terms):
    with pytest.raises(cl.DataError):
        normal(f"flag ~ {terms}", frame())


@pytest.mark.parametrize("terms", ["(1 + x | g:flag)", "walk(year) + (1 | g)"])
def test_random_terms_of_grouped_fits_stay_on_dask(terms):
    def built(kind):
        data = as_kind(kind, {**COLUMNS, "by": [0, 1] * 3})
        return normal(f"x ~ {terms}", data, by="by").options["random"]

    for lazy, local in zip(built("dask"), built("pandas"), strict=True):
        assert lazy.levels.equals(local.levels)
        assert_array_equal(lazy.codes.compute(), local.codes)
        assert_array_equal(np.asarray(lazy.design), np.asarray(local.design))


def test_a_file_decides_what_its_whole_numbers_are(tmp_path):
    ages = [*range(20, 64), "NA"]
    rows = [f"{k % 5},{age},{2019 + k % 2},{k % 4 or 'Other'}" for k, age in enumerate(ages)]
    (path := tmp_path / "table.csv").write_text("\n".join(["y,age,year,code", *rows]))
    table = cl.read_table(path).astype({"year": str})
    for data in (table, table[table["age"] != "NA"], table[table["code"] != "Other"]):
        names = normal("y ~ age + year", data, missing="drop").names
        assert names == ["Intercept", "age", "year[T.2020]"]
        with pytest.raises(cl.DataError, match=r"I\(code\).*C\(code\)"):
            normal("y ~ code", data, missing="drop")


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("left(y, ~(y > 1))", [-0.3064, 0.5657, -0.7730]),
        ("right(left(y, y <= 1), y >= 5)", [-0.6693, 0.6510, -0.6669]),
    ],
)
def test_fits_of_left_sides(left, expected):
    data = {"y": [1, 1.4, 1, 2.1, 1.9, 3.2, 4.4, 4.1, 5, 5], "x": range(1, 11)}
    assert_allclose(cl.fit(f"{left} ~ x", data, family="normal").params, expected, atol=6e-5)


def test_a_limit_is_needed_only_where_it_fills_a_gap():
    data = {"value": [17, 12.8, None, 0.9, 4.1, 3.6, 8.8, None]}
    data["limit"] = [None, 0.5, 0.5, 0.5, None, 1, None, 1]
    fit = cl.fit("left(value.fillna(limit), value.isna()) ~ 1", data, family="lognormal")
    assert_allclose(fit.params, [0.9593, 0.4540], atol=6e-5)


@pytest.mark.parametrize("kind", ["pandas", "dict", "polars", "dask"])
def test_totals_are_found_by_labels_outside_the_formula(kind):
    deaths = np.array([[131, 257], [342, 119], [223, 461], [187, 305], [411, 153], [266, 378]])
    columns = {
        "place": np.repeat(list("abcdef"), 3).tolist(),
        "sex": ["Female", "Male", "Both sexes"] * 6,
        "y": np.c_[deaths, deaths.sum(axis=1)].ravel().tolist(),
    }
    with pytest.raises(cl.DataError, match="Both sexes"):
        build("y ~ 1", as_kind(kind, columns), "poisson")
    assert len(build("y ~ 1", as_kind(kind, columns), "poisson", totals="keep").X) == 18
    built = build("y ~ 1", as_kind(kind, columns), "poisson", totals="drop", offset=np.arange(18))
    assert_array_equal(built.y.lower, deaths.ravel())
    assert_array_equal(built.options["offset"][:4], [0, 1, 3, 4])


def test_totals_in_a_later_run_of_partitions_are_named_by_their_rows(monkeypatch):
    parts = np.random.default_rng(0).integers(100, 900, (60, 2))
    y = np.c_[parts, np.where(np.arange(60) < 30, parts[::-1, 0], parts.sum(axis=1))].ravel()
    sex = ["Female", "Male", "Other"] * 30 + ["Female", "Male", "Both"] * 30
    table = pd.DataFrame({"place": np.arange(180) // 3, "sex": sex, "y": y})
    data = host("dask.dataframe").from_pandas(table, 4)
    monkeypatch.setattr(import_module("censlik.distributed.frames"), "_RUN", 90)
    with pytest.raises(cl.DataError, match="Both") as caught:
        build("y ~ 1", data, "poisson")
    assert_array_equal(caught.value.rows, np.arange(92, 180, 3))


def test_a_sparse_interaction_of_thousands_of_levels():
    g, x = np.arange(6000) % 2000, np.arange(1.0, 6001)
    built = normal("y ~ 0 + C(g):x", {"y": x, "g": g, "x": x})
    assert built.X.nnz == 6000
    assert_array_equal(built.X @ np.arange(2000), g * x)


def test_a_renamed_or_filtered_column_does_not_change_its_meaning_unnoticed(tmp_path):
    cells = [("NA", "01.1"), ("31", "10.2"), ("45", "11.5")] * 2
    rows = [f"{k},{','.join(row)}" for k, row in enumerate(cells)]
    (path := tmp_path / "table.csv").write_text("\n".join(["y,age,code", *rows]))
    table = cl.read_table(path).rename(columns={"age": "years"})
    filtered = table[table["years"] != "NA"]
    for data in (table, filtered):
        assert normal("y ~ code", data).names[-1] == "code[T.11.5]"
        with pytest.raises(cl.DataError, match=r"I\(years\).*C\(years\)"):
            normal("y ~ years", data, missing="drop")


def test_a_derived_column_of_whole_numbers_is_a_factor_only_if_it_spells_integers(tmp_path):
    rows = [f"{k},{2019 + k % 2},{30 + k if k else 'NA'}" for k in range(30)]
    (path := tmp_path / "table.csv").write_text("\n".join(["y,year,age", *rows]))
    table = cl.read_table(path)
    table = table.assign(made=table["year"].astype(str), copy=table["age"])
    table["decade"] = table["age"].str.replace(r"\d$", "0", regex=True)
    for data in (table, table[table["age"] != "NA"]):
        assert normal("y ~ made", data).names == ["Intercept", "made[T.2020]"]
        for name in ("copy", "decade"):
            with pytest.raises(cl.DataError, match=rf"I\({name}\).*C\({name}\)"):
                normal(f"y ~ {name}", data, missing="drop")


def test_a_transform_may_hold_text_with_quotes():
    built = normal("""x ~ center(g == "it's")""", frame(g=["it's", "b", "c"] * 2))
    assert_allclose(built.X[:, 1], np.tile([2, -1, -1], 2) / 3)
    assert_allclose(built.formula.encode({"g": ["b"]}).X, [[1, -1 / 3]])


@pytest.mark.parametrize("terms", ["x * (1 | g)", "x + ((1 | g) + (1 | year))", "(1 | g | year)"])
def test_a_misplaced_random_term_is_named(terms):
    with pytest.raises(cl.DataError, match="A random term stands alone"):
        normal(f"flag ~ {terms}", frame())


def test_a_lambdas_argument_is_no_column():
    built = normal("flag ~ I(x.map(lambda v: np.sqrt(v)))", frame())
    assert_allclose(built.X[:, 1], np.sqrt(COLUMNS["x"]))


def test_a_mean_without_coefficients_is_refused():
    with pytest.raises(cl.DataError, match="no coefficient"):
        normal("x ~ 0 + (1 | g)", frame())
