"""Every timing, one script after another. Each script also runs alone and takes --help."""

import shutil
import subprocess
import sys
from pathlib import Path

RUNS = [
    ["kernels.py"],
    ["kernels.py", "--wide", "--brief", "--rows", "100000"],
    ["fits.py", *(["--r"] if shutil.which("Rscript") else [])],
    ["mixed.py"],
    ["areas.py"],
    ["tables.py"],
    ["interfaces.py"],
    ["results.py"],
    ["posterior.py"],
    ["backends.py", "jax"],
    ["backends.py", "torch"],
    ["backends.py", "pymc"],
    ["backends.py", "numba", "xgboost", "lightgbm", "sklearn", "inla"],
]

for script, *arguments in RUNS:
    print(f"\n=== {script}", *arguments, flush=True)
    subprocess.run([sys.executable, Path(__file__).parent / script, *arguments], check=True)
