from .optimum import Status, fit_error, succeeded  # noqa: F401
