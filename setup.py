"""Builds the extension and the R-INLA plug-in from the objects that csrc/build.mk lists."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path("csrc")
SETTINGS = {
    name: value.split()
    for name, value in re.findall(r"^(\w+) =(.*)$", (CSRC / "build.mk").read_text(), re.MULTILINE)
}
PLATFORM = sysconfig.get_platform()
WINDOWS, MACOS = PLATFORM.startswith("win"), PLATFORM.startswith("macosx")
ISAS = SETTINGS["X86_ISAS" if re.search("x86_64|amd64|universal2", PLATFORM) else "OTHER_ISAS"]
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
FLAGS = [*SETTINGS["FLAGS"], "-g0"]

# Microsoft's compiler lacks the kernels' vector extensions, and GCC misaligns AVX spills on Win64.
# So Windows builds with the Clang in zig. Without a target, that would tune for this very CPU.
ZIG_TARGET = f"{'x86_64' if 'amd64' in PLATFORM else 'aarch64'}-windows-gnu"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", ZIG_TARGET]
# To cross-compile, set this to a Windows Python with NumPy, and _PYTHON_HOST_PLATFORM=win-amd64.
OTHER_PYTHON = os.environ.get("CENSLIK_WINDOWS_PYTHON")
WINDOWS_PYTHON = OTHER_PYTHON or sys.base_exec_prefix
NUMPY_HEADERS = (
    f"{OTHER_PYTHON}/Lib/site-packages/numpy/_core/include" if OTHER_PYTHON else numpy.get_include()
)


def isa_flags(isa: str) -> list[str]:
    """In a universal build, only the x86-64 half has the wider instruction sets."""
    half = ["-arch", "x86_64"] if MACOS and isa not in SETTINGS["OTHER_ISAS"] else []
    return [f"-DCENSLIK_ISA={isa}", *SETTINGS[f"FLAGS_{isa}"], *half]


class BuildWithKernels(build_ext):
    def compile_all(self, jobs: list[tuple[str, str, list[str]]]) -> list[str]:
        def compile_one(job: tuple[str, str, list[str]]) -> str:
            folder, source, flags = job
            output = os.path.join(self.build_temp, folder)
            arguments = {"output_dir": output, "extra_postargs": FLAGS + flags}
            return self.compiler.compile([str(CSRC / source)], **arguments)[0]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_one, jobs))

    def compile_plain(self, setting: str) -> list[str]:
        return self.compile_all([("common", source, []) for source in SETTINGS[setting]])

    def use_zig(self) -> None:
        from distutils.ccompiler import new_compiler  # setuptools' own copy

        self.compiler = new_compiler(compiler="unix")
        compiler = [*ZIG, "-DMS_WIN64", *([] if LIMITED_API else ["-DPy_GIL_DISABLED=1"])]
        linker = [*ZIG, "-shared", "-s", f"-Wl,--out-implib,{self.build_temp}/unused.lib"]
        self.compiler.set_executables(compiler_so=compiler, linker_so=linker)
        self.compiler.set_include_dirs([os.path.join(WINDOWS_PYTHON, "include")])
        self.compiler.set_library_dirs([os.path.join(WINDOWS_PYTHON, "libs")])

    def get_ext_filename(self, name: str) -> str:
        if WINDOWS and LIMITED_API:
            return os.path.join(*name.split(".")) + ".pyd"
        return super().get_ext_filename(name)

    def get_libraries(self, extension: Extension) -> list[str]:
        if WINDOWS:
            return ["python3" if LIMITED_API else f"python3{sys.version_info.minor}t"]
        return super().get_libraries(extension)

    def build_extensions(self) -> None:
        if WINDOWS:
            self.use_zig()
        core = self.compile_plain("SOURCES") + self.compile_all(
            [(isa, source, isa_flags(isa)) for isa in ISAS for source in SETTINGS["VECTOR_SOURCES"]]
        )
        self.inla_objects = core + self.compile_plain("INLA_SOURCES")
        for extension in self.extensions:
            extension.extra_objects = core + self.compile_plain("EXTENSION_SOURCES")
        super().build_extensions()

    def link_inla(self, library: Path) -> None:
        """Python's own link command would add its search paths, and INLA moves the library."""
        if WINDOWS:
            command = self.compiler.linker_so
        else:
            compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
            archs = re.findall(r"-arch \w+", " ".join(self.compiler.compiler_so))
            flags = shlex.split(" ".join([*archs, os.environ.get("LDFLAGS", "")]))
            drop_unused = "-Wl,-dead_strip" if MACOS else "-Wl,--gc-sections"
            command = [*compiler, "-shared", *flags, drop_unused]
        library.parent.mkdir(exist_ok=True)
        self.spawn([*command, *self.inla_objects, "-lm", "-o", str(library)])

    def run(self) -> None:
        super().run()
        package = Path(self.get_ext_fullpath("censlik._kernels")).parent
        shutil.copytree(CSRC / "include", package / "include", dirs_exist_ok=True)
        suffix = "dll" if WINDOWS else "dylib" if MACOS else "so"
        self.link_inla(package / "lib" / f"libcenslik_inla.{suffix}")


kernels = Extension(
    "censlik._kernels",
    ["src/censlik/_kernels.pyx"],
    include_dirs=[str(CSRC), str(CSRC / "include"), NUMPY_HEADERS],
    depends=sorted(str(path) for path in CSRC.rglob("*") if path.suffix in (".c", ".h", ".mk")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else [],
    py_limited_api=LIMITED_API,
    extra_compile_args=["-O2", "-g0"],
    extra_link_args=["-pthread"],
    libraries=["m"],
)

setup(
    ext_modules=cythonize(
        [kernels], build_dir="build/cython", compiler_directives={"freethreading_compatible": True}
    ),
    cmdclass={"build_ext": BuildWithKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED_API else {},
)
