from .passes import LocalProblems as LocalData  # noqa: F401
from .passes import Problems as Data  # noqa: F401
