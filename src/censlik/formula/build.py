"""From a formula and a frame to the arrays that a fit takes."""

from __future__ import annotations

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..tables.frames import is_dask, select
from ..tables.rows import Rows
from ..tables.totals import refuse_grand_total
from ..wording import quoted, truncation_option
from .design import Design, is_wide
from .encoder import Encoder
from .request import WINDOW_ENDS, Request, resolve_sources
from .sample import gap_notes, observations, read_sample
from .syntax import Use


@dataclass
class FormulaData:
    """A model in the terms of the array interface."""

    y: Any  # Censored, or for a Dask frame an (n, 2) Dask array of lower and upper bounds
    X: Any
    names: list[str]
    options: dict[str, Any]
    scale_names: list[str] | None
    notes: tuple[str, ...]
    encoder: Encoder
    rows: Rows

    def rows_as_given(self) -> AbstractContextManager[None]:
        """Within this, an error that names a row of `y` names the row of the user's data."""
        return self.rows.renumbering(self.X.shape[0])


def build(formula: str, data: Any, *, family: str, **options: Any) -> FormulaData:
    """Resolve a formula, and the options that name columns, against `data`."""
    if isinstance(data, pd.DataFrame):
        refuse_grand_total(data)
    request = Request(formula, data, family, options)
    if is_dask(data):
        from ..distributed.frames import build_partitioned

        built = FormulaData(*build_partitioned(request, data))
    else:
        built = _build_in_memory(request, data)
    if WINDOW_ENDS[0] in built.options:
        built.options["truncation"] = tuple(built.options.pop(end) for end in WINDOW_ENDS)
    built.notes = (*_reader_notes(data, built.options), *built.notes, *_level_notes(request, built))
    return built


def _build_in_memory(request: Request, data: Any) -> FormulaData:
    given = data if isinstance(data, pd.DataFrame) else select(data, request.columns)
    rows = Rows(given.index)
    sample = read_sample(request, given, rows)
    notes = (*sample.notes, *gap_notes(request, sample.gaps, rows, len(given)))
    frame, scope = sample.frame, request.scope

    options = {**request.options, **sample.arrays, **resolve_sources(request.sources, scope, frame)}
    options.update({name: _combined(parts) for name, parts in sample.groups.items()})
    mean = Design(
        request.mean, scope, sparse="by" not in options and is_wide(request.mean, scope, sample)
    )
    scale = request.scale and Design(request.scale, scope)
    encoder = Encoder(request, sample, mean, scale)
    X = mean.matrix(frame, sample.rows)
    encoder.keep_probes(mean, frame, X)
    if scale:
        options["scale"] = scale.matrix(frame, sample.rows)
        encoder.keep_probes(scale, frame, options["scale"])
    encoder.keep_rows(frame, given.index[sample.kept], given)
    y = observations(request, sample)
    return FormulaData(
        y, X, mean.names, options, scale.names if scale else None, notes, encoder, sample.rows
    )


def _combined(parts: list[pd.Categorical]) -> pd.Categorical:
    """One label a row: a tuple, where several columns make the groups."""
    if len(parts) == 1:
        return parts[0]
    codes = np.zeros(len(parts[0]), np.int64)
    for part in parts:
        combined = codes * len(part.categories) + part.codes
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
    keys = list(zip(*(part[first].tolist() for part in parts), strict=True))
    return pd.Categorical.from_codes(codes, pd.Index(keys, tupleize_cols=False), ordered=True)


def _level_notes(request: Request, built: FormulaData) -> list[str]:
    """Which bare terms, such as years in text, became factors though they look like numbers."""
    return [
        f"{quoted(name)} holds whole numbers as text, read as a factor; I() makes them a number"
        for name, variable in built.encoder.variables.items()
        if variable.levels
        and request.uses[name] & Use.TERM
        and all(isinstance(v, str) and re.fullmatch(r"0|[1-9]\d*", v) for v in variable.levels)
    ]


def _reader_notes(data: Any, options: dict[str, Any]) -> list[str]:
    """What `read_table` left out of the frame."""
    attrs = data.attrs if isinstance(data, pd.DataFrame) else {}
    notes = list(attrs.get("reading_notes", ()))
    if "least_shown" in attrs and options.get("truncation") is None:
        notes.append(
            f"The file hides rows below {attrs['least_shown']}, so this fit is biased without "
            + truncation_option(attrs["least_shown"])
        )
    return notes
