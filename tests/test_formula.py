import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal

import censlik as cl
from censlik.formula.build import build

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
    return np.array([y.lower, y.upper]) if isinstance(y, cl.Censored) else np.asarray(y).T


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
    assert set(options) == {"exposure", "offset", "scale", "cluster", "truncation", "cov"}
    assert built.scale_names == ["Intercept", "flag"]
    assert "y: '<5' read as 1 to 4 in 1 row, since zeros are printed" in built.notes


@kinds
def test_missing_values_raise_or_are_reported(kind):
    columns = {**COLUMNS, "g": ["b", "a", "c", None, "b", "a"]}
    columns["pop"] = ["100", "200", "Not Available", "400", "500", "600"]
    data = as_kind(kind, columns)
    with pytest.raises(ValueError, match=r"'pop' in row 2.*Not Available.*'g' in row 3.*drop"):
        normal("x ~ pop + g", data)
    built = normal("x ~ pop + g", data, missing="drop")
    assert built.names == ["Intercept", "pop", "g[T.b]"]  # level c left with its row
    assert_array_equal(np.asarray(built.X)[:, 1], [100, 200, 500, 600])
    assert built.notes[0].startswith("Dropped 2 of 6 rows")
    with pytest.raises(ValueError, match="bad row 4"), built.rows_as_given():
        raise ValueError("bad row 2")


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
        normal(formula, as_kind(kind, columns)).encoder.encode(columns)
    built = normal("x ~ z.fillna(0) + I(x.clip(upper=1))", as_kind(kind, columns))
    assert_allclose(built.encoder.encode(columns).X, np.asarray(built.X))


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
        ("np.log2(z)", [0, 1], [0, 1]),
        ("`my z`", [4, 5], [4, 5]),
        ("my z", [4, 5], [4, 5]),
    ],
)
def test_left_sides(left, lower, upper):
    data = {"z": [1, 2], "flag": [0, 1], "known": [True, False], "word": ["No", "Yes"]}
    data |= {"left": [0, 3], "right": [1, INF], "top value": [5, None], "my z": [4, 5]}
    assert_array_equal(bounds(normal(f"{left} ~ 1", data)), [lower, upper])


@pytest.mark.parametrize("left", ["y", "left(y, flag)", "interval(y, 99)", "np.sqrt(y)"])
def test_a_blank_response_is_dropped_only_by_a_marker(left):
    data = frame(y=[1, np.nan, 3, 4, 5, 6])
    with pytest.raises(ValueError, match=r"blank.*row 1"):
        normal(f"{left} ~ x", data, missing="drop")
    with pytest.raises(ValueError, match="'y' in row 1"):
        normal(f"{left} ~ x", data, markers={"": None})
    assert len(normal(f"{left} ~ x", data, markers={"": None}, missing="drop").y) == 5


def test_numbers_as_text_never_make_a_large_factor():
    numbers = [str(1000 + 7 * i) for i in range(300)]
    data = pd.DataFrame({"y": 1.0, "pop": [*numbers, "Not Available"]})
    assert normal("y ~ pop", data, missing="drop").names == ["Intercept", "pop"]
    with pytest.raises(ValueError, match=r"I\(pop\).*C\(pop\)"):
        normal("y ~ pop", data[:-1])
    assert normal("y ~ I(pop)", data[:-1]).X[1, 1] == 1007
    with pytest.raises(ValueError, match="'about 7' in row 300"):
        normal("y ~ pop", data.assign(pop=[*numbers, "about 7"]), missing="drop")


@pytest.mark.parametrize(
    "labels",
    [["2019", "2020", "2021"], ["01", "02", "2A"], ["1", "2", "3+"], ["< 1 year", "1-4", "NS"]],
)
def test_labels_that_look_like_numbers_are_a_factor(labels):
    assert len(normal("x ~ g", frame(g=labels * 2)).names) == 3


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
    assert_allclose(built.encoder.encode(data[2:4]).X, built.X[2:4])


def test_exp10_is_ten_to_a_power():
    built = normal("exp10(flag) ~ exp10(x)", frame())
    assert (built.y.lower[1], built.X[2, 1]) == (10, 100)


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize("late", ["1,200", " 1200", "\uff11200"])
def test_a_long_column_of_numbers_with_strays(dtype, late):
    def data(*last):
        return {"y": np.ones(30000 + len(last)), "x": pd.Series([*numbers, *last], dtype=dtype)}

    numbers = [str(7 * k) for k in range(30000)]
    built = normal("y ~ x", data("Not Available", None, late, "9" * 20), missing="drop")
    assert_array_equal(built.X[:, 1], [*range(0, 210000, 7), 1200, 1e20])
    with pytest.raises(ValueError, match="'about 7' in row 30000"):
        normal("y ~ x", data("about 7"))
    assert len(normal("y ~ x", data("01001", "Unknown")).names) == 30002


def test_integer_powers_do_not_overflow():
    assert normal("x ~ I(year ** 7)", frame()).X[0, 1] == pytest.approx(2019.0**7)


def test_a_dot_stands_for_the_columns_not_otherwise_used():
    built = normal("x ~ .", frame()[["x", "year", "flag", "pop"]], replicates="pop")
    assert built.names == ["Intercept", "year", "flag"]


def test_the_callers_functions_and_constants_are_in_scope():
    limit, half = 1.0, lambda v: v / 2  # noqa: F841
    built = build("left(x, x <= limit) ~ half(year)", frame(), family="normal")
    assert np.isinf(built.y.lower).sum() == 2
    assert built.X[2, 1] == 1010


def test_many_levels_make_a_sparse_design():
    g = np.arange(5000) % 500
    built = normal("y ~ C(g)", {"y": np.ones(5000), "g": g})
    assert scipy.sparse.issparse(built.X)
    assert_array_equal(built.X @ np.arange(500), g)
    assert_array_equal(built.encoder.encode({"g": [7]}).X @ np.arange(500), [7])


def test_arrays_and_groups_lose_the_dropped_rows():
    data = frame(x=[1, np.nan, 3, 4, 5, 6])
    built = normal("flag ~ x", data, missing="drop", offset=np.arange(6), by=["year", "g"])
    assert_array_equal(built.options["offset"], [0, 2, 3, 4, 5])
    assert list(built.options["by"])[:2] == [(2019, "b"), (2020, "c")]


def test_errors_name_the_row_as_given_and_its_label():
    data = frame(x=[np.nan, 1, 2, 0, 4, 5]).set_axis(list("uvwxyz"))
    with pytest.raises(ValueError, match=r"'np.log\(x\)' is -inf in row 3 \(index x\)"):
        normal("flag ~ np.log(x)", data, missing="drop")


def test_the_encoder_pickles_and_treats_new_data_alike():
    built = normal("flag ~ center(x) + g", frame(), scale="~ C(year)", replicates="pop")
    encoder = pickle.loads(pickle.dumps(built.encoder))
    new = encoder.encode(frame().iloc[[4, 2]])
    assert_allclose(new.X, built.X[[4, 2]])
    assert_allclose(new.scale, built.options["scale"][[4, 2]])
    assert_array_equal(new.columns["replicates"], [500, 300])
    assert list(new.index) == [4, 2]
    assert_allclose(encoder.encode().X, built.X)
    assert encoder.variables["g"].levels == ("a", "b", "c")
    assert encoder.encode({"x": [1], "g": "a", "year": [2019]}, columns=()).columns == {}


def test_threads_that_predict_at_once_all_refuse_an_unseen_level():
    fit, filters = cl.fit("x ~ C(year // 2)", frame(), family="normal"), list(warnings.filters)

    def refuses(_):
        with pytest.raises(ValueError, match="unseen levels: '999"):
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
        normal(formula, frame()).encoder.encode(new)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x", {}, "needs a response"),
        ("x ~ Year", {}, "no column 'Year'. Did you mean 'year'"),
        ("x ~ (g", {}, "Cannot read"),
        ("x ~ offset(year)", {}, "as an option"),
        ("left(x) ~ 1", {}, "two arguments"),
        ("left(x, flag) ~ 1", {"markers": MARKERS}, "one column"),
        ("x ~ 1", {"missing": "omit"}, "'raise' or 'drop'"),
        ("x ~ 1", {"offset": [1, 2]}, "2 rows"),
        ("x ~ 1", {"offset": pd.Series(range(6))[::-1]}, "another index"),
        ("x ~ np.log(g)", {}, "Cannot make the design"),
        ("x ~ C(g, levels=['a', 'b'])", {}, "unseen level"),
    ],
)
@pytest.mark.filterwarnings("ignore::Warning:formulaic")
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        normal(formula, frame(), **options)


def test_a_level_that_formulaic_would_swallow_is_refused():
    with pytest.raises(ValueError, match="two underscores"):
        normal("x ~ g", frame(g=["A", "__b"] * 3))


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


def test_quantities_in_text_do_not_become_factors_unnoticed():
    def fitted(x, **options):
        return cl.fit(
            "y ~ x", {"y": 5 + np.arange(len(x)) % 3, "x": x}, family="poisson", **options
        )

    sizes = [str(37 * k) for k in range(1, 80)]
    strayed = pd.Series([*sizes, "Not Available"], dtype="category")
    assert list(fitted(strayed, missing="drop").names) == ["Intercept", "x"]
    with pytest.raises(ValueError, match=r"I\(x\)"):
        fitted(sizes[:40])
    for form in ("{}%", "${}"):
        with pytest.raises(ValueError, match="amounts"):
            fitted([form.format(size) for size in sizes])
    assert "read as a factor" in fitted(["2019", "2020"] * 3).notes[0]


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
    encoder = normal("y ~ x", data).encoder
    data.iloc[:5, 1] = -1.0
    assert_array_equal(encoder.encode().X[:, 1], np.arange(rows))
    assert encoder.data.index.equals(data.index)
