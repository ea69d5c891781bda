"""`load`."""

from __future__ import annotations

import os
from typing import Literal, overload

from ..results.fit import Fit
from ..results.many import ManyFits
from . import archive
from .state import Functions, Refusal


@overload
def load(
    path: str | os.PathLike[str],
    *,
    functions: Functions | None = None,
    allow_pickle: Literal[False] = False,
) -> Fit | ManyFits: ...
@overload
def load(
    path: str | os.PathLike[str], *, functions: Functions | None = None, allow_pickle: bool
) -> object: ...
def load(
    path: str | os.PathLike[str], *, functions: Functions | None = None, allow_pickle: bool = False
) -> object:
    """Open what `Fit.save` or `ManyFits.save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, by the names that it calls them.
    allow_pickle : bool, default False
        Also open a pickle, including one that censlik 0.1.0 wrote. A pickle can run any code, so
        allow this only for a file that you trust.

    Returns
    -------
    Fit or ManyFits
        Or whatever a pickle holds.

    Raises
    ------
    ValueError
        If the file is damaged, is from a later version, or needs `functions` or `allow_pickle`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cl.fit([3, 5], family="poisson").save(path := pathlib.Path(folder, "rate.censlik"))
    ...     np.exp(cl.load(path).params).round(6)
    array([4.])
    """
    what = repr(os.fspath(path))
    with open(path, "rb") as file:
        start = file.read(2)
        file.seek(0)
        pickled = start != b"PK" and (allow_pickle or start[:1] == b"\x80")
        if pickled and not allow_pickle:
            raise ValueError(
                f"{what} is a pickle, which can run any code as it opens. If you trust it, load it "
                "with allow_pickle=True."
            )
        try:
            if pickled:
                from .legacy import Unpickler

                return Unpickler(file).load()
            if isinstance(result := archive.read(file, what, functions or {}), Fit | ManyFits):
                return result
            raise ValueError("it holds no fit")
        except Refusal:
            raise
        except ImportError as error:
            raise ImportError(f"{what} needs a package that is not installed: {error}") from error
        except Exception as error:  # damage shows in any part of the reading, as any error
            raise ValueError(
                f"{what} is damaged, or is not a saved fit ({type(error).__name__}: {error})."
            ) from error
