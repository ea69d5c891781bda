from .optimum import Optimum as Solution  # noqa: F401
