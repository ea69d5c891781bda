from .partition import Partition as Rows  # noqa: F401
