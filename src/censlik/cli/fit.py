"""`censlik fit`."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..api import fit, fit_many
from ..tables.frames import MissingColumnError
from ..wording import truncation_option
from .report import as_json, as_text, check_destination, save, write_whole
from .source import adopt_spelling, filtered, given, read_source

_NUMBER_OR_COLUMN = ("trials", "exposure", "replicates", "offset")
_AS_GIVEN = (
    *("link", "scale", "truncation", "by", "rounded_to", "missing"),
    *("freq_weights", "sampling_weights", "cov", "cluster", "threads"),
)


def run(arguments: Namespace) -> None:
    for path in filter(None, (arguments.output, arguments.plot)):
        check_destination(path, arguments.file)
    table = read_source(arguments, truncated=arguments.truncation is not None)
    if (least := table.attrs.get("least_shown")) and arguments.truncation[0] < least:
        raise ValueError(f"The file hides rows below {least}. Give {truncation_option(least)}.")
    table = filtered(table, arguments.only or [], arguments.exclude or [])
    fitter: Any = partial(fit_many if arguments.by else fit, family=arguments.family)
    while True:
        try:
            result = fitter(arguments.formula, table, **_options(arguments, table))
            break
        except MissingColumnError as error:
            if not adopt_spelling(table, error.column):
                raise
    if arguments.by and not result.ok.any():
        key, reason = next(iter(result.failures().items()))
        raise ValueError(f"No group could be fitted. For {key}: {reason}")
    if arguments.ratios:
        text = result.summary(ratios=True)
    else:
        text = as_json(result) if arguments.json else as_text(result)
    if arguments.plot:
        from ..results.plots.canvas import figure_bytes

        write_whole(arguments.plot, figure_bytes(result.plot, Path(arguments.plot).suffix))
    if arguments.output:
        save(result, text, arguments.output)
    print(text)


def _options(arguments: Namespace, table: pd.DataFrame) -> dict[str, Any]:
    options = given(arguments, _AS_GIVEN)
    for flag, value in given(arguments, _NUMBER_OR_COLUMN).items():
        number = pd.to_numeric(value, errors="coerce")
        options[flag] = value if value in table or pd.isna(number) else float(number)
    if len(options.get("by", ())) == 1:
        options["by"] = options["by"][0]
    if arguments.marker:
        options["markers"] = dict(arguments.marker)
    if arguments.prior:
        from .. import priors

        options["prior"] = {
            name: getattr(priors, law)(*numbers) for name, law, numbers in arguments.prior
        }
    return options
