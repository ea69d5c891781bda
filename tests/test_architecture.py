"""Imports run one way, and an editor can see the public API."""

import ast
import graphlib
import inspect
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from hosts import host

import censlik as cl

PACKAGE = Path(cl.__file__).parent


def test_no_imports_form_a_circle():
    files = {
        ".".join(("censlik", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {name: set() for name in files}
    for name, path in files.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    inner = f"{source}.{alias.name}"
                    if alias.name not in ("_kernels", "__version__"):
                        graph[name].add(inner if inner in files else source)
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(files)


def test_importing_loads_numpy_alone():
    code = "import sys, censlik; print(*{'pandas', 'scipy', 'formulaic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def public_things():
    for name in cl.__all__:
        yield name, (thing := getattr(cl, name))
        if inspect.isclass(thing) and not issubclass(thing, (Exception, tuple)):
            for member, value in inspect.getmembers(thing, callable):
                if not member.startswith("_") and inspect.isroutine(value):
                    yield f"{name}.{member}", value


@pytest.mark.parametrize(("name", "thing"), [*public_things()], ids=[n for n, _ in public_things()])
def test_public_names_have_examples_and_explicit_keywords(name, thing):
    assert inspect.getdoc(thing)
    if "." not in name and not inspect.ismodule(thing):  # a class's examples may serve its methods
        assert ">>>" in inspect.getdoc(thing)
    if inspect.isroutine(thing):
        kinds = [parameter.kind for parameter in inspect.signature(thing).parameters.values()]
        assert inspect.Parameter.VAR_KEYWORD not in kinds


RIGHT = """\
import censlik as cl
fit = cl.fit("y ~ x", {"y": [1, 2], "x": [0, 1]}, family="poisson", exposure="n")
fits: cl.ManyFits = cl.fit_many([1, 2], family="poisson", by=["a", "b"])
fit.predict(kind="rate")
"""
MISTAKES = [
    'cl.fit([1], family="poison")',
    'cl.fit([1], family="poisson", exposur=2)',
    'cl.fitt([1], family="poisson")',
    'cl.fit([1], family="poisson", missing="skip")',
    'cl.loglik("poisson", [1], 0.0, trails=2)',
    'fit.predict(kind="means")',
    'fit.residuals(kind="pearson")',
    'fit.conf_int(method="bootstrap")',
    "fit.parms",
    "fit.loglik.upper()",
    "fits.sumary()",
]


def test_a_type_checker_sees_mistakes(tmp_path):
    host("mypy")
    (tmp_path / "use.py").write_text(RIGHT + "\n".join(MISTAKES) + "\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    first = RIGHT.count("\n") + 1
    assert lines == set(range(first, first + len(MISTAKES))), report
