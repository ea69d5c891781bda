"""The examples in the docstrings of the installed package."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hosts import require

import censlik as cl

PACKAGE = Path(cl.__file__).parent
MODULES = [
    ".".join(("censlik", *path.relative_to(PACKAGE).with_suffix("").parts))
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    if np.lib.NumpyVersion(np.__version__) < "2.0.0":
        pytest.skip("the examples show numbers as NumPy 2 prints them")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    adapter = name.partition(".interop.")[2]
    if adapter and not adapter.startswith("_"):
        require(*(["xgboost", "lightgbm"] if adapter == "boosting" else [adapter]))
    module = importlib.import_module(name)
    if ".plot" in Path(module.__file__).read_text(encoding="utf-8"):
        require("matplotlib")
    names = {"np": np, "pd": pd, "cl": cl}
    result = doctest.testmod(module, extraglobs=names, optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.failed == 0
