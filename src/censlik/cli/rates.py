"""`censlik rates`: from a table with hidden counts to a rate for each area, and a map."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path

import pandas as pd

from ..api import fit
from ..areas.boundaries import geo, is_boundaries
from ..areas.graph import read_graph
from ..areas.standards import STANDARDS, OwnStandard, Standard
from ..results.text import Report, number
from ..tables.read import read_table
from ..wording import listing, plural
from .fit import fit_table
from .report import check_destination, save_table, write_whole
from .source import named_column

_SHOWN_ROWS = 10  # on the screen, when the rates go to a file or a map


def run(arguments: Namespace) -> None:
    boundaries = arguments.boundaries or arguments.graph
    for path in filter(None, (arguments.output, arguments.map)):
        check_destination(
            path, arguments.file, arguments.graph, boundaries, _own(arguments.standard)
        )
    if arguments.map:
        _check_map(arguments, boundaries)
    standard = _standard(arguments.standard)
    choice = {"id": arguments.id, "layer": arguments.layer}
    if any(choice.values()) and boundaries == arguments.graph and is_boundaries(boundaries):
        arguments.graph = read_graph(boundaries, **choice)

    result, table = fit_table(arguments, fit)
    rates = result.rates(
        [named_column(table, name) for name in arguments.by],
        per=arguments.per,
        age=arguments.age and named_column(table, arguments.age),
        standard=standard,
        exceeds=arguments.exceeds,
    )
    if arguments.output:
        save_table(rates.reset_index(allow_duplicates=True), arguments.output)
    if arguments.map:
        from ..results.plots.canvas import figure_bytes
        from ..results.plots.map import plot_map

        draw = partial(plot_map, rates, boundaries, **choice)
        write_whole(arguments.map, figure_bytes(draw, Path(arguments.map).suffix))
    print(result.summary(), _report(rates, arguments), sep="\n\n")


def _check_map(arguments: Namespace, boundaries: str | None) -> None:
    if len(arguments.by) > 1:
        raise ValueError("A map has one rate for each area. Give one --by, and pick with --only.")
    if not is_boundaries(boundaries):
        raise ValueError(
            "--map needs the areas' outlines: give --boundaries FILE, such as GeoJSON."
        )
    geo("geopandas")


def _own(standard: str | None) -> str | None:
    """The path of a standard that is not one of ours."""
    return standard if standard and standard not in STANDARDS and Path(standard).is_file() else None


def _standard(given: Standard | None) -> Standard | OwnStandard | None:
    if given is None or given in STANDARDS:
        return given
    table = read_table(given, totals="drop") if _own(given) else None
    if table is None or table.shape[1] != 2:
        raise ValueError(
            f"--standard is {listing(STANDARDS)}, or a file of two columns: age and weight."
        )
    return table.set_index(table.columns[0]).iloc[:, 0]


def _report(rates: pd.DataFrame, arguments: Namespace) -> Report:
    shown = rates.head(_SHOWN_ROWS) if arguments.output or arguments.map else rates
    numbers = shown.drop(columns="reliable")
    cells = [
        [*map(number, row), "yes" if reliable else "no"]
        for row, reliable in zip(numbers.to_numpy().tolist(), shown["reliable"], strict=True)
    ]
    keys = shown.index.to_frame().to_numpy(object)
    title = f"Rates for each {arguments.per:,.10g}" if arguments.per != 1 else "Rates"
    title += f", standardised for age ({arguments.standard})" * bool(arguments.age)
    notes = [f"Of {plural(len(rates), 'rate')}, {rates['reliable'].sum():,} are reliable."]
    if arguments.output:
        notes.append(f"They are all in {arguments.output}.")
    elif len(shown) < len(rates):
        notes.append("For all of them, give --output FILE.")
    labels = [", ".join(map(str, key)) for key in keys]
    return Report([f"{title}, with 95% intervals"], [*numbers, "reliable"], labels, cells, notes)
