"""Censored likelihoods, their derivatives and their fits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._isa import available_isas, isa, use_isa
from ._paths import get_include, inla_library
from .likelihood import Derivatives, Likelihood, derivatives, loglik
from .response import Censored

if TYPE_CHECKING:
    from . import priors
    from .api import fit, fit_many
    from .errors import FitError
    from .results.nested import lr_test
    from .tables.read import read_table

__version__ = "0.2.0"

# Names whose modules load on first use, so that importing the kernels stays quick.
_LAZY = {
    "fit": ".api",
    "fit_many": ".api",
    "lr_test": ".results.nested",
    "FitError": ".errors",
    "read_table": ".tables.read",
}

__all__ = [
    "Censored",
    "Derivatives",
    "FitError",
    "Likelihood",
    "available_isas",
    "derivatives",
    "fit",
    "fit_many",
    "get_include",
    "inla_library",
    "isa",
    "loglik",
    "lr_test",
    "priors",
    "read_table",
    "use_isa",
]


def __getattr__(name: str) -> Any:
    if name == "priors":
        return import_module(".priors", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_LAZY[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
