"""Where the files for other languages are installed."""

import os
import sys

_PACKAGE = os.path.dirname(os.path.abspath(__file__))


def get_include() -> str:
    """The folder that holds ``censlik.h`` and ``censlik_python.h``, for a C compiler.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path(cl.get_include(), "censlik.h").is_file()
    True
    """
    return os.path.join(_PACKAGE, "include")


def inla_library() -> str:
    """The path of the R-INLA plug-in, for ``shlib=`` in ``inla.cloglike.define``.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path(cl.inla_library()).stem
    'libcenslik_inla'
    """
    suffix = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")
    return os.path.join(_PACKAGE, "lib", f"libcenslik_inla.{suffix}")
