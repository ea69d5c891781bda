"""Prints the requirements in pyproject.toml, one a line: of "build", of "run", or of an extra."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project, build = settings["project"], settings["build-system"]["requires"]
lists = {"build": build, "run": project["dependencies"], **project["optional-dependencies"]}
print(*(need for name in sys.argv[1:] for need in lists[name]), sep="\n")
