"""The instruction set that the kernels run on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast

from . import _kernels

Isa = Literal["avx512", "avx2", "baseline"]


def isa() -> Isa:
    """The instruction set in use: the one that ``CENSLIK_ISA`` names, or this CPU's widest.

    Examples
    --------
    >>> cl.isa() in cl.available_isas()
    True
    """
    return cast(Isa, _kernels.isa())


def available_isas() -> tuple[Isa, ...]:
    """This CPU's instruction sets, widest first.

    Examples
    --------
    >>> cl.available_isas()[-1]
    'baseline'
    """
    return cast(tuple[Isa, ...], _kernels.available_isas())


def _choose(name: str, source: str) -> None:
    if not _kernels.use_isa(name):
        raise ValueError(f"{source} is {name!r}, but this CPU has: {', '.join(available_isas())}.")


@contextmanager
def use_isa(name: Isa) -> Iterator[None]:
    """Run the whole process on another instruction set for a while.

    Examples
    --------
    >>> with cl.use_isa("baseline"):
    ...     cl.isa()
    'baseline'
    """
    before = isa()
    _choose(name, "The instruction set")
    try:
        yield
    finally:
        _kernels.use_isa(before)


if os.environ.get("CENSLIK_ISA"):
    _choose(os.environ["CENSLIK_ISA"], "CENSLIK_ISA")
