import os
import sys

import pytest
from hosts import ROOT, compile_c, run

from censlik._threads import thread_count

VARIABLES = ("OMP_NUM_THREADS", "PYTHON_CPU_COUNT")


@pytest.mark.parametrize("variable", VARIABLES)
def test_the_environment_can_only_lower_the_default(monkeypatch, variable):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    cpus = thread_count(None)
    assert 1 <= cpus <= os.cpu_count()
    for text, expected in {"1": 1, "1,4": 1, "9999": cpus, "0": cpus, "default": cpus}.items():
        monkeypatch.setenv(variable, text)
        assert thread_count(None) == expected
        assert thread_count(3) == 3


@pytest.fixture(scope="module")
def quota_reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quota")
    (folder / "main.c").write_text(
        '#include "cpus.h"\n'
        "int main(int n, char **given) {\n"
        '    return n != 3 || printf("%ld", at_most(99, quota_cpus(given[1], given[2]))) < 0;\n}'
    )
    compile_c("-I", ROOT / "csrc", folder / "main.c", "-o", folder / "main")
    return folder / "main"


V1 = "cpu,cpuacct/cpu.cfs_{}_us"


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    "groups, files, expected",
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 99),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "5000 100000"}, 1),
        ("5:pids:/\n4:cpu,cpuacct:/docker/x", {V1.format("quota"): 4, V1.format("period"): 1}, 4),
        ("4:cpu,cpuacct:/", {V1.format("quota"): -1, V1.format("period"): 100000}, 99),
    ],
)
def test_a_containers_quota_is_read(quota_reader, tmp_path, groups, files, expected):
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert int(run(quota_reader, tmp_path / "groups", tmp_path)) == expected
