"""The `censlik` command."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from ..results.text import printable
from .arguments import parse_arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A failure is one message, never a traceback."""
    if argv is None:  # the process is ours, and searching its modules for garbage is slow
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    try:
        _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails
        return 141
    except Exception as error:
        message = printable(_explained(error).replace("\n", " "))
        print(f"censlik: error: {message}", file=sys.stderr)
        return 1
    return 0


def _run(arguments: Namespace) -> None:
    if arguments.command == "demo":
        from ..demo import run

        run()
    elif arguments.command == "inla-path":
        from .._paths import inla_library

        print(inla_library())
    else:
        from ..wording import command_line_wording

        with command_line_wording():
            import_module(f".{arguments.command}", __name__).run(arguments)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "Out of memory. Fit fewer rows or factor levels."
    if isinstance(error, ValueError | TypeError | ImportError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"
