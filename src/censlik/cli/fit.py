"""`censlik fit`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import TypeVar

import pandas as pd

from ..api import fit, fit_many
from ..errors import DataError
from ..results.fit import Fit
from ..results.many import ManyFits
from .report import as_json, as_text, check_destination, save, write_whole
from .source import adopt_spelling, filtered, given, read_source

_NUMBER_OR_COLUMN = ("trials", "exposure", "replicates", "offset")
R = TypeVar("R")


def run(arguments: Namespace) -> None:
    for path in filter(None, (arguments.output, arguments.plot)):
        check_destination(path, arguments.file, arguments.graph)
    result: Fit | ManyFits
    if by := arguments.by:
        result, _ = fit_table(arguments, fit_many, by=by[0] if len(by) == 1 else by)
        if not result.ok.any():
            key, reason = next(iter(result.failures().items()))
            raise ValueError(f"No group could be fitted. For {key}: {reason}")
    else:
        result, _ = fit_table(arguments, fit)
        if arguments.plot:
            from ..results.plots.canvas import figure_bytes

            write_whole(arguments.plot, figure_bytes(result.plot, Path(arguments.plot).suffix))
    text = as_json(result) if arguments.json else as_text(result, arguments.ratios)
    if arguments.output:
        save(result, arguments.ratios, text, arguments.output)
    print(text)


def fit_table(
    arguments: Namespace, fitter: Callable[..., R], **more: object
) -> tuple[R, pd.DataFrame]:
    """Read and filter the file, and fit the model that the flags describe."""
    table = read_source(arguments, truncated=arguments.truncation is not None)
    table = filtered(table, arguments.only or [], arguments.exclude or [])
    while True:
        try:
            return fitter(arguments.formula, table, **_options(arguments, table), **more), table
        except DataError as error:
            if not (error.column and adopt_spelling(table, error.column)):
                raise


def _options(arguments: Namespace, table: pd.DataFrame) -> dict[str, object]:
    """Each flag that is named as an option of `fit`."""
    options = given(
        arguments, {*vars(arguments)} & {*signature(fit).parameters} - {"formula", "by"}
    )
    for flag, value in given(arguments, _NUMBER_OR_COLUMN).items():
        number = pd.to_numeric(value, errors="coerce")
        options[flag] = value if value in table or pd.isna(number) else float(number)
    if arguments.marker:
        options["markers"] = dict(arguments.marker)
    if arguments.prior:
        from .. import priors

        options["prior"] = {
            name: getattr(priors, law)(*numbers) for name, law, numbers in arguments.prior
        }
    return options
