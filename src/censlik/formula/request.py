"""A formula and its options, checked against the names of the columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._arrays import Floats, as_floats
from ..families import find_family
from ..tables.cells import Cells
from ..tables.frames import column_names, is_dask, require_columns
from ..tables.intervals import Conventions, read_intervals
from ..tables.markers import checked_markers, marker_key
from ..wording import quoted
from .syntax import Scope, Terms, Use, Uses, merge_uses, parse_response, parse_terms, split_sides

PREDICTION_OPTIONS = ("offset", "trials", "exposure", "replicates")
WINDOW_ENDS = ("truncation lower", "truncation upper")
GROUP_OPTIONS = ("by", "cluster")
_NUMBER_OPTIONS = (*PREDICTION_OPTIONS, "freq_weights", "sampling_weights", *WINDOW_ENDS)


class Request:
    """What the user asked to fit, and how it uses each column."""

    def __init__(self, formula: str, data: Any, family: str, options: dict[str, Any]) -> None:
        self.counts = find_family(family).counts
        self.markers = checked_markers(options.pop("markers", None))
        self.missing_markers = {marker_key(t) for t, ends in self.markers.items() if ends is None}
        self.rounded_to = options.pop("rounded_to", None)
        self.missing = options.pop("missing", None) or "raise"
        if self.missing not in ("raise", "drop"):
            raise ValueError(f"missing must be 'raise' or 'drop', not {self.missing!r}.")

        self.scope = Scope(column_names(data))
        left, right = split_sides(formula)
        self.response = parse_response(left, self.scope)
        if self.response.kind != "column" and (
            self.rounded_to is not None or any(self.markers.values())
        ):
            raise ValueError(
                f"Rounding and the ranges of markers apply to a response of one column, as in "
                f"'Deaths ~ x', not to {quoted(left)}."
            )
        self.uses: Uses = dict(self.response.uses)
        self.sources: dict[str, str] = {}  # option -> a column, or an expression in columns
        self.source_uses: Uses = {}
        self.groups: dict[str, list[str]] = {}
        self.arrays: dict[str, Any] = {}
        self._take_row_options(options)

        taken = {self.response.source, *self.uses, *(c for g in self.groups.values() for c in g)}
        self.mean = parse_terms(right, self.scope, taken)
        self.scale: Terms | None = None
        if isinstance(options.get("scale"), str):
            terms = options.pop("scale").strip().removeprefix("~")
            self.scale = parse_terms(terms, self.scope, taken)
        elif options.get("scale") is not None:
            self.arrays["scale"] = options.pop("scale")
        for side in filter(None, (self.mean, self.scale)):
            merge_uses(self.uses, side.uses)
        self.options = options
        require_columns(self.columns, self.scope.columns)

    def _take_row_options(self, options: dict[str, Any]) -> None:
        window = options.get("truncation")
        if isinstance(window, tuple | list) and len(window) == 2:
            options.update(zip(WINDOW_ENDS, options.pop("truncation"), strict=True))
        for name in (*_NUMBER_OPTIONS, *GROUP_OPTIONS):
            value: Any = options.get(name)
            if name in GROUP_OPTIONS and self._names_columns(value):
                self.groups[name] = [value] if isinstance(value, str) else list(value or ())
            elif isinstance(value, str):
                computed = (
                    name == "offset"
                    and value not in self.scope.columns
                    and any(sign in value for sign in "(*/+")
                )
                uses = self.scope.uses_in(value) if computed else {value: Use.NUMBER}
                merge_uses(self.uses, uses)
                if name in PREDICTION_OPTIONS:
                    merge_uses(self.source_uses, uses)
                self.sources[name] = value
            elif is_dask(value) or np.ndim(value) > 0:
                self.arrays[name] = value
            else:
                continue
            del options[name]

    def _names_columns(self, value: Any) -> bool:
        return isinstance(value, str) or (
            isinstance(value, list | tuple)
            and 0 < len(value) <= len(self.scope.columns)
            and isinstance(value[0], str)
            and value[0] in self.scope.columns
        )

    @property
    def columns(self) -> list[str]:
        """Every column that the fit reads."""
        response = [self.response.source] if self.response.kind == "column" else []
        grouping = [column for columns in self.groups.values() for column in columns]
        return list(dict.fromkeys([*response, *self.uses, *grouping]))

    def read_response(self, cells: Cells, conventions: Conventions | None = None) -> Any:
        return read_intervals(
            cells,
            self.markers,
            counts=self.counts,
            rounded_to=self.rounded_to,
            conventions=conventions,
        )


def resolve_sources(
    sources: Mapping[str, str], scope: Scope, frame: pd.DataFrame
) -> dict[str, Floats]:
    """The options that were given as columns or expressions, as arrays."""
    return {
        name: as_floats(
            frame[source] if source in frame else scope.evaluate(source, dict(frame.items())), name
        )
        for name, source in sources.items()
    }
