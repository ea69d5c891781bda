from .problems import LocalProblems, Problems  # noqa: F401
