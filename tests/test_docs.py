"""Runs the manual's Python blocks, in order, and its `censlik` commands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = {
    "dask", "distributed", "jax", "lightgbm", "matplotlib", "numba", "parquet", "plot", "polars",
    "pyarrow", "pymc", "pytensor", "sklearn", "torch", "xgboost", "numpyro", "arviz", "geo",
    "geopandas", "libpysal",
}  # fmt: skip


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_beside_examples(command, folder):
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    environment = os.environ | {"MPLBACKEND": "Agg"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    absent = set(re.findall(r"(?:No module named '|censlik\[)(\w+)", result.stderr)) & EXTRAS
    if result.returncode and absent and not os.environ.get("CENSLIK_REQUIRE_HOSTS"):
        pytest.skip(f"needs {absent.pop()}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, tmp_path):
    run_beside_examples([sys.executable, "-c", "\n".join(blocks(page, "python"))], tmp_path)


def commands(page):
    text = "".join(blocks(page, "console")).replace("\\\n", " ")
    return re.findall(r"^\$ (censlik .*)", text, re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p)], ids=lambda p: p.name)
def test_commands(page, tmp_path):
    script = ['censlik() { "$0" -m censlik "$@"; }', *commands(page)]
    run_beside_examples(["bash", "-ec", "\n".join(script), sys.executable], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
