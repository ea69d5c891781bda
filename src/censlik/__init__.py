"""Censored likelihoods, their derivatives and their fits."""

import importlib as _importlib
import typing as _typing

from ._isa import available_isas, isa, use_isa
from ._outputs import Derivatives
from ._paths import get_include, inla_library
from .errors import DataError, FitError
from .likelihood import Likelihood, derivatives, loglik
from .response import Censored

__version__ = "0.2.0"

__all__ = [
    "Censored",
    "DataError",
    "Derivatives",
    "Fit",
    "FitError",
    "Graph",
    "Likelihood",
    "ManyFits",
    "Posterior",
    "available_isas",
    "derivatives",
    "fit",
    "fit_many",
    "get_include",
    "inla_library",
    "isa",
    "load",
    "loglik",
    "lr_test",
    "plot_map",
    "priors",
    "read_graph",
    "read_table",
    "use_isa",
]

if _typing.TYPE_CHECKING:
    from . import priors
    from .api import fit, fit_many
    from .areas.graph import Graph, read_graph
    from .posterior import Posterior
    from .results.fit import Fit
    from .results.likelihood_ratio import lr_test
    from .results.many import ManyFits
    from .results.plots.map import plot_map
    from .saved.load import load
    from .tables.read import read_table
else:
    # These load on first use, so that importing the kernels stays quick. A type checker that saw
    # __getattr__ would accept any name.
    _MODULES = {
        "Fit": ".results.fit",
        "Graph": ".areas.graph",
        "ManyFits": ".results.many",
        "Posterior": ".posterior",
        "fit": ".api",
        "fit_many": ".api",
        "load": ".saved.load",
        "lr_test": ".results.likelihood_ratio",
        "plot_map": ".results.plots.map",
        "read_graph": ".areas.graph",
        "read_table": ".tables.read",
    }

    def __getattr__(name: str) -> object:
        if name == "priors":
            return _importlib.import_module(".priors", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(_importlib.import_module(_MODULES[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
