"""Every timing, one script after another. Each script also runs alone and takes --help."""

import shutil
import subprocess
import sys
from pathlib import Path

RUNS = [
    ["kernels.py", "--peers", "Numba", "SciPy", "JAX"],
    ["kernels.py", "--rows", "10", "100", "1000"],
    ["kernels.py", "--wide", "--rows", "10", "1000", "1000000"],
    ["slowest_rows.py"],
    ["interfaces.py"],
    ["fits.py", *(["--r"] if shutil.which("Rscript") else [])],
    ["tables.py"],
    ["tables.py", "--plain", "file:", "--rows", "1000000"],
    ["results.py"],
    ["posterior.py"],
    ["backends.py"],
    ["backends.py", "--wide"],
]

for script, *arguments in RUNS:
    print(f"\n=== {script}", *arguments, flush=True)
    subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)
