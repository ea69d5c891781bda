import contextlib
import datetime
import json
import math
import os
import pickle
import pickletools
import subprocess
import sys
import zipfile
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hosts import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import censlik as cl
from censlik.saved import archive, kinds

N = 72
TOBIT = "left(y, y < 0.5) ~ "
RATE = {"family": "poisson", "exposure": "people", "markers": {"*": (1, 4)}}


@cache
def table():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=N), np.arange(N) % 9
    level = x + rng.normal(size=9)[site]
    deaths = rng.poisson(8 * np.exp(0.4 * level))
    columns = {
        "x": x,
        "y": 1 + level + rng.normal(size=N),
        "gappy": np.where(np.arange(N) == 5, np.nan, rng.uniform(1, 2, N)),
        "g": np.array(["a", "b", "c", "d"])[np.arange(N) % 4],
        "site": site,
        "people": rng.uniform(900, 1100, N),
        "deaths": np.where((deaths > 0) & (deaths < 5), "*", deaths.astype(str)),
    }
    return pd.DataFrame(columns, pd.Index([f"patient{k}" for k in range(N)], name="id"))


def normal(terms, **options):
    return cl.fit(TOBIT + terms, table(), family="normal", **options)


FITS = {
    "counts": lambda: cl.fit("deaths ~ x + g", table(), **RATE),
    "transforms": lambda: normal("poly(x, 2) + C(g, contr.sum) + scale(people) + I(x > 0)"),
    "cut": lambda: normal("pd.cut(x, [-np.inf, 0, np.inf]) + I(g.map({'a': 1}).fillna(0))"),
    "dropped": lambda: normal("np.log(gappy)", missing="drop", scale="~ g"),
    "cluster": lambda: normal("x", cluster="site", sampling_weights="people"),
    "prior": lambda: normal("x", prior=cl.priors.StudentT(3, 0, 2)),
    "lognormal": lambda: cl.fit("people ~ x", table(), family="lognormal", truncation=(1, 2000)),
    "slopes": lambda: normal("x + (1 + x | site)"),
    "crossed": lambda: normal("x + (1 | site:g) + walk(site)"),
    "spatial": lambda: cl.fit(
        "deaths ~ x + spatial(site)",
        table(),
        graph=cl.read_graph({k: [k + 1] for k in range(8)}),
        **RATE,
    ),
}


@cache
def fitted(name):
    return FITS[name]()


def reloaded(thing, folder, rows=False, **options):
    thing.save(folder / "saved", rows=rows)
    return cl.load(folder / "saved", **options)


def contents(path):
    with zipfile.ZipFile(path) as packed:
        return {name: packed.read(name) for name in packed.namelist()}


def rewrite(path, members, change):
    document = json.loads(members["censlik.json"])
    change(document)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
        for name, content in {**members, "censlik.json": json.dumps(document)}.items():
            packed.writestr(name, content)


@pytest.mark.parametrize("name", FITS)
def test_a_fit_without_rows_has_its_estimates_tests_and_predictions(name, tmp_path):
    fit, new = fitted(name), table()[10:20]
    loaded = reloaded(reloaded(fit, tmp_path), tmp_path)
    assert loaded.summary() == fit.summary()
    for ask in (
        lambda f: f.to_frame(),
        lambda f: f.cov,
        lambda f: f.contrast(f.names[1]),
        lambda f: f.predict(new, interval=True),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(fit), check_exact=True)
    assert_allclose(loaded.predict(new), fit.predict(new), rtol=0)
    with pytest.raises(ValueError, match="rows=True"):
        loaded.residuals()
    with pytest.raises(ValueError, match="rows"):
        loaded.save(tmp_path / "again", rows=True)


@pytest.mark.parametrize("name", FITS)
def test_a_file_without_rows_holds_no_response_covariate_or_label(name, tmp_path):
    def found(rows):
        fitted(name).save(tmp_path / "saved", rows=rows)
        content = (tmp_path / "saved").read_bytes()
        values = np.concatenate([table()[name] for name in ("x", "y", "people")]).tolist()
        secrets = [b"patient", *map(np.ndarray.tobytes, np.c_[values])]
        return [s for s in secrets + [repr(v).encode() for v in values] if s in content]

    assert not found(rows=False)
    assert len(found(rows=True)) > 30


@pytest.mark.parametrize(
    "term",
    [
        *("id.str.endswith('1')", "C(id.str.len())", "I(id == who)", "I(id > who)"),
        *("note.notna()", "I(grade > 'c')", "I(grade.cat.codes)", "I(plain.cat.codes)"),
    ],
)
def test_text_that_a_term_only_computes_from_is_not_stored(term, tmp_path):
    data, who = table().reset_index(), "patient3"
    data["note"] = data["id"].where(data["site"] > 4)
    data["grade"], data["plain"] = (pd.Categorical(data["g"], list(o)) for o in ("dcba", "abcd"))
    fit = cl.fit(f"y ~ {term}", data, family="normal")
    loaded = reloaded(fit, tmp_path)
    assert (tmp_path / "saved").read_bytes().count(b"patient") == ("who" in term)
    for new in (data, data[data["g"] == "b"].astype({"plain": str}), data[data["id"] == who]):
        assert_array_equal(loaded.predict(new), fit.predict(new))


@pytest.mark.parametrize("name", FITS)
def test_with_rows_or_pickled_a_fit_is_whole(name, tmp_path):
    fit = fitted(name)
    for again in (reloaded(fit, tmp_path, rows=True), pickle.loads(pickle.dumps(fit))):
        assert again.summary() == fit.summary()
        pd.testing.assert_series_equal(again.predict(), fit.predict())
        pd.testing.assert_frame_equal(*(f.impute(1, seed=0).to_frame() for f in (again, fit)))
        if name in ("slopes", "crossed", "spatial"):
            pd.testing.assert_frame_equal(again.random_effects(), fit.random_effects())
        elif name != "cluster":
            assert_allclose(again.conf_int(method="profile"), fit.conf_int(method="profile"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csr_matrix, "dask"])
def test_fits_of_arrays(form, tmp_path):
    X = np.column_stack([np.ones(N), 1e9 + table()["x"]])
    design = host("dask.array").from_array(X, (20, 2)) if form == "dask" else form(X)
    fit = cl.fit(table()["y"].to_numpy(), design, family="normal")
    assert_array_equal(
        reloaded(fit, tmp_path).predict(X, interval=True), fit.predict(X, interval=True)
    )
    assert_allclose(reloaded(fit, tmp_path, rows=True).residuals(), fit.residuals(), atol=1e-6)


@pytest.mark.parametrize("terms", ["x + g", "x + C(site)", "x + (1 | site)", None])
def test_many_fits(terms, tmp_path):
    data = table().assign(half=np.where(table()["site"] < 4, "low", "high"))
    if terms:
        fits = cl.fit_many(TOBIT + terms, data, family="normal", by="half")
    else:
        wide = cl.Censored.below(data[["y", "gappy"]].T, 1.1)
        fits = cl.fit_many(wide, "~ x + g", data=data, family="normal")
    bare, key = reloaded(fits, tmp_path), fits.keys[1]
    assert b"patient" not in (tmp_path / "saved").read_bytes()
    whole = reloaded(fits, tmp_path, rows=True), pickle.loads(pickle.dumps(fits))
    for again in (bare, *whole):
        pd.testing.assert_frame_equal(again.to_frame(), fits.to_frame())
        pd.testing.assert_frame_equal(again.test("x"), fits.test("x"))
        assert_allclose(again[key].predict(data[:2]), fits[key].predict(data[:2]))
    for again in whole:
        assert_allclose(again[key].predict(), fits[key].predict())


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2020-01-01", periods=2),
        pd.date_range("2020-01-01", periods=2, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.to_timedelta([1, 2], unit="ns"),
        pd.CategoricalIndex(["z", "a"], ["z", "a"]),
        pd.Index([10**17 + 1, 10**17 + 2], dtype="Int64"),
        pd.Index([datetime.date(2020, 1, k) for k in (1, 2)]),
        pd.Index([Decimal("1.5"), Decimal("2.5")]),
        pd.Index(["é\ud800", 3], dtype=object),
        pd.Index([b"a", b"b"]),
        pd.Index([False, True]),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
    ],
    ids=lambda labels: labels.inferred_type,
)
def test_labels_of_any_usual_type(labels, tmp_path):
    index = labels[[0, 1, 0, 1]]
    levels = pd.Series(index.to_flat_index(), index).replace("é\ud800", "é")
    data = pd.DataFrame({"y": [1, 5, 2, 7], "g": levels.array}, index)
    fit = cl.fit("y ~ C(g)", data, family="poisson")
    loaded = reloaded(fit, tmp_path, rows=True)
    assert_allclose(loaded.predict(data), fit.predict())
    assert loaded.predict().index.equals(index)


def halve(x):
    return x / 2


def test_functions_come_from_the_caller_and_constants_from_the_file(tmp_path):
    cutoff, abs, unused = 0.25, halve, [12345.678]  # noqa: F841
    formula = "I(y + unused[0]) ~ halve(x) + I(x > cutoff) + people.map(math.sqrt) + abs(site)"
    fit = cl.fit(formula, table(), family="normal")
    with pytest.raises(ValueError, match=r'functions={"abs": abs, "halve": halve, "math.sqrt"'):
        reloaded(fit, tmp_path)
    assert b"12345.678" not in (tmp_path / "saved").read_bytes()
    functions = {"halve": halve, "abs": halve, "math.sqrt": math.sqrt}
    for again in (reloaded(fit, tmp_path, functions=functions), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(again.predict(table()), fit.predict(table()))
    again = reloaded(reloaded(fit, tmp_path, functions=functions), tmp_path, functions=functions)
    assert_array_equal(again.predict(table()), fit.predict(table()))


def test_a_formula_that_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match=r"x.add.*Make the term a column"):
        normal("x.add(1)").save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "code",
    [
        "open(PATH, 'w')",
        "__import__('os').mkdir(PATH)",
        "np.save(PATH, x)",
        "x.to_csv(PATH)",
        "x.values.tofile(PATH)",
        "x.agg('to_csv', 0, PATH)",
        "np.log(x).to_csv(PATH)",
        "I(np).save(PATH, x)",
        "np.log.__class__",
        "x.map(open)",
        "(lambda: open(PATH, 'w'))()",
        "[open(PATH, 'w') for _ in x]",
        'f"{open(PATH)}"',
        "center(x, _state=x)",
        "np.log(x, **{})",
    ],
)
def test_a_file_cannot_bring_code_of_its_own(code, tmp_path):
    def plant(document):
        entry = next(e for e in document["objects"] if e["@"] == "expression")
        entry["code"] = code.replace("PATH", "'ran'")

    normal("x").save(path := tmp_path / "saved")
    rewrite(path, contents(path), plant)
    with contextlib.chdir(tmp_path), pytest.raises(ValueError, match="saved formula"):
        cl.load(path).predict(table())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "code",
    [
        """center(x + len('"+str(open(chr(114), chr(119)))#'))""",
        """center(x + len('") or open(chr(114), chr(119))#'))""",
    ],
)
def test_text_in_a_saved_formula_stays_text(code, tmp_path):
    def plant(document):
        next(e for e in document["objects"] if e["@"] == "expression")["code"] = code

    normal("x").save(path := tmp_path / "saved")
    rewrite(path, contents(path), plant)
    with contextlib.chdir(tmp_path):
        assert np.isfinite(cl.load(path).predict(table())).all()
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_cannot_import_a_module(tmp_path):
    def plant(document):
        entry = next(e for e in document["objects"] if e["@"] == "formula")
        entry["modules"] = {"dict": [["np", "os"]]}

    normal("np.abs(x)").save(path := tmp_path / "saved")
    rewrite(path, contents(path), plant)
    with pytest.raises(ValueError, match="may not import"):
        cl.load(path)


@pytest.mark.parametrize(("kind", "field"), [("formula", "scope"), ("expression", "uses")])
def test_a_formulas_names_must_stand_in_a_dict(kind, field, tmp_path):
    def plant(document):
        objects = document["objects"]
        use = next(k for k, entry in enumerate(objects) if entry["@"] == "use")
        objects[use] = {"@": "series", "data": ["open"], "index": ["x"], "name": None}
        next(entry for entry in objects if entry["@"] == kind)[field] = {"object": use}

    normal("x").save(path := tmp_path / "saved")
    rewrite(path, contents(path), plant)
    with pytest.raises(ValueError, match="wrong type"):
        cl.load(path)


def test_a_pickle_opens_only_if_allowed(tmp_path):
    (path := tmp_path / "saved").write_bytes(pickle.dumps({"fit": fitted("counts")}))
    with pytest.raises(ValueError, match="allow_pickle=True"):
        cl.load(path)
    assert cl.load(path, allow_pickle=True)["fit"].summary() == fitted("counts").summary()
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged"):
        cl.load(path, allow_pickle=True)


def test_a_later_format_and_too_large_a_file_are_refused(tmp_path, monkeypatch):
    fitted("counts").save(path := tmp_path / "saved")
    rewrite(path, contents(path), lambda document: document.update(version=99))
    with pytest.raises(ValueError, match="later version"):
        cl.load(path)
    monkeypatch.setattr(archive, "_LARGEST_GROWTH", 100)
    with pytest.raises(ValueError, match="limits"):
        cl.load(path)


def test_damaged_bytes_never_give_another_fit(tmp_path):
    rng, fit = np.random.default_rng(0), fitted("counts")
    fit.save(path := tmp_path / "saved", rows=True)
    sound = path.read_bytes()
    for trial in range(300):
        content, at = bytearray(sound), rng.integers(len(sound)) if trial else 0
        if trial % 3:
            content[at] ^= 1 << rng.integers(8)
        else:
            del content[at : at + (len(sound) if trial % 2 == 0 else 7)]
        path.write_bytes(content)
        try:
            loaded = cl.load(path)
        except ValueError as error:
            assert "damaged" in str(error) or "limits" in str(error)
        else:  # the zip has fields that nothing reads
            assert_array_equal(loaded.predict(), fit.predict())


@pytest.mark.parametrize("name", ["cluster", "slopes"])
def test_an_edited_document_loads_or_gives_a_clear_error(name, tmp_path):
    rng = np.random.default_rng(1)
    fitted(name).save(path := tmp_path / "saved", rows=True)
    members, refused = contents(path), 0

    def edit(document):
        entry = document["objects"][rng.integers(len(document["objects"]))]
        others = [None, -1, "x", [], {"array": int(rng.integers(9))}, {"object": 2}, {"native": 0}]
        entry[rng.choice(list(entry))] = others[rng.integers(len(others))]

    for _ in range(100):
        rewrite(path, members, edit)
        try:
            assert isinstance(cl.load(path), cl.Fit)
        except ValueError:
            refused += 1
    assert refused > 30


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    fitted("counts").save(path := tmp_path / "saved")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        fitted("prior").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert cl.load(path).names == fitted("counts").names
    for unusable in (tmp_path, tmp_path / "absent/saved"):
        with pytest.raises(OSError, match="Cannot save"):
            fitted("counts").save(unusable)


def results():
    fit = fitted("counts")
    return [
        *(fit, fitted("slopes"), fit.impute(), fit.compare_naive(), fit.profile("x", points=5)),
        cl.fit("deaths ~ x", table(), **RATE).posterior(),
        fitted("prior").posterior(seed=0, ess=200),
        cl.fit_many("deaths ~ x", table(), by="g", **RATE),
    ]


def test_pickles_name_no_internal_class_and_nothing_of_pandas():
    for thing in results():
        content = pickle.dumps(thing, protocol=2)
        named = {arg for op, arg, _ in pickletools.genops(content) if op.name == "GLOBAL"}
        ours = {name for name in named if not name.startswith(("numpy", "_codecs", "__builtin__"))}
        own_class = f"{type(thing).__module__} {type(thing).__name__}"
        assert ours <= {"censlik.saved.state unpickled", own_class}
        assert repr(pickle.loads(content)) == repr(thing)


def test_a_fit_of_arrays_is_stored_without_pandas(tmp_path):
    code = (
        "import pickle, sys, censlik as cl; fit = cl.fit([1, 2], family='poisson');"
        "fit.save(sys.argv[1]); cl.load(sys.argv[1]); pickle.loads(pickle.dumps(fit));"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "saved"], check=True)


def test_every_kind_names_a_class():
    for path in kinds._IN_PICKLES.values():
        cls = kinds.find(path)
        assert f"{cls.__module__}.{cls.__name__}" == f"censlik.{path}"


def test_rates_by_a_column_that_was_not_stored(tmp_path):
    fit = fitted("spatial")
    loaded = reloaded(fit, tmp_path, rows=True)
    with pytest.raises(cl.DataError, match="only the columns that its model uses"):
        loaded.rates(by="g")
    pd.testing.assert_frame_equal(loaded.rates(by=table()["g"], seed=0), fit.rates(by="g", seed=0))


def test_rates_by_a_column_of_nested_groups(tmp_path):
    fit = cl.fit("deaths ~ x + (1 | site:g)", table(), **RATE)
    found = reloaded(fit, tmp_path, rows=True).rates(by="g", seed=0)
    assert_array_equal(found, fit.rates(by=table()["g"], seed=0))
    assert list(found.index) == list("abcd")
