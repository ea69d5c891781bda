"""Which areas are neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import RandomTerm
from ..errors import DataError
from ..saved.state import reduced
from ..wording import listing, option, plural, quoted
from . import ids
from .boundaries import is_boundaries, read_boundaries, touching_pairs
from .graph_files import read_pairs


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph of areas, as `read_graph` returns it.

    Attributes
    ----------
    ids : pandas.Index
        The areas' IDs, as text.
    neighbours : scipy.sparse.csr_array
        Symmetric, with a 1 for each pair of neighbours, in the order of `ids`.

    Examples
    --------
    >>> cl.read_graph({"a": ["b"], "c": []}).neighbours.toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 0., 0.]])
    """

    ids: pd.Index
    neighbours: sparse.csr_array

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[object, ...]:
        return reduced(self)

    def __repr__(self) -> str:
        areas, pairs = plural(len(self), "area"), plural(self.neighbours.nnz // 2, "pair")
        alone = plural(int((np.diff(self.neighbours.indptr) == 0).sum()), "island")
        return f"<Graph: {areas}, {pairs} of neighbours, {alone}>"


def read_graph(source: object, *, id: str | None = None, layer: str | None = None) -> Graph:
    """Read which areas are neighbours, for a ``spatial()`` term.

    A pair may be listed in either direction or both. A pair of an area with itself, or with a
    blank, only declares the area.

    Parameters
    ----------
    source : path, table, dict, or a libpysal Graph or W
        A CSV of pairs, one of the US Census Bureau's adjacency files, or a GAL file; two columns
        of IDs; a dict from each ID to its neighbours'; or, with the extra ``geo``, a boundary file
        or GeoDataFrame, in which areas that share a point are neighbours.
    id : str, optional
        The boundaries' column of IDs.
    layer : str, optional
        The layer of a boundary file; by default its first.

    Returns
    -------
    Graph

    Examples
    --------
    >>> cl.read_graph([("01001", "01021"), ("01021", "01047"), ("15001", "15001")])
    <Graph: 4 areas, 2 pairs of neighbours, 1 island>
    """
    if isinstance(source, Graph):
        return source
    if is_boundaries(source):
        return _from_pairs(*touching_pairs(read_boundaries(source, id=id, layer=layer)))
    if id is not None or layer is not None:
        raise TypeError("id and layer apply to boundaries, not to a list of neighbours.")
    if isinstance(source, (str, PathLike)):
        return _from_pairs(*read_pairs(Path(source)))
    if type(source).__module__.startswith("libpysal"):
        source = source.neighbors  # type: ignore[attr-defined]
    if isinstance(source, Mapping):
        return _from_pairs(*_listed_pairs(source))
    return _from_pairs(*_two_columns(source))


def on_graph(terms: Sequence[RandomTerm], source: object, unmatched: str) -> list[RandomTerm]:
    """A spatial term of each of a batch's designs, with all the graph's areas as its levels."""
    if source is None:
        raise DataError(
            f"{terms[0].name} needs to know which areas are neighbours: give "
            f"{option('graph', 'neighbours.csv')}.",
            option="graph",
        )
    if is_boundaries(source):  # the data show which column holds the IDs
        areas = terms[0].levels.append([term.levels for term in terms[1:]]).unique()
        graph = _from_pairs(*touching_pairs(read_boundaries(source, wanted=areas)))
    else:
        graph = read_graph(source)
    if not graph.neighbours.nnz:
        raise DataError(
            f"No two areas of the graph are neighbours, so {terms[0].name} has nothing to smooth "
            "over. If they are boundaries, they must be outlines that touch.",
            option="graph",
        )
    return [_matched(term, graph, unmatched) for term in terms]


def _matched(term: RandomTerm, graph: Graph, unmatched: str) -> RandomTerm:
    at = ids.positions(term.levels, graph.ids)
    absent = term.levels[at < 0]
    if len(absent) == len(at) or (len(absent) and unmatched == "raise"):
        islands = f", or give {option('unmatched', 'island')} to fit them with no neighbours"
        raise DataError(
            f"The graph lacks {len(absent):,} of the data's {plural(len(at), 'area')}: "
            f"{listing(map(quoted, absent), 20)}. Its IDs are like {quoted(graph.ids[0])}. "
            f"Correct the IDs{islands * (len(absent) < len(at))}.",
            option="unmatched",
        )
    size = len(graph) + len(absent)
    at[at < 0] = np.arange(len(graph), size)
    levels = np.append(ids.written_like(graph.ids, term.levels), absent)
    levels[at] = term.levels
    neighbours = graph.neighbours.copy()
    neighbours.resize((size, size))
    codes = np.append(at, -1)[term.codes]
    return replace(term, codes=codes, levels=pd.Index(levels.tolist()), neighbours=neighbours)


def _from_pairs(first: Iterable[object], second: Iterable[object]) -> Graph:
    areas, others = ids.as_text(first), ids.as_text(second)
    if not len(areas) or (areas == "").any():
        raise DataError("The graph has no areas, or a pair whose first ID is blank.")
    ends = areas.append(others.where(others != "", areas))
    codes, names = pd.factorize(ends, sort=True)
    ids.check_distinct(names)
    rows, columns = np.split(codes, 2)
    rows, columns = rows[rows != columns], columns[rows != columns]
    pairs = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (len(names),) * 2)
    return Graph(pd.Index(names), sparse.csr_array((pairs + pairs.T) > 0, dtype=np.float64))


def _listed_pairs(lists: Mapping[object, object]) -> tuple[list[object], list[object]]:
    first, second = [], []
    for area, others in lists.items():
        if isinstance(others, str) or not isinstance(others, Iterable):
            raise DataError(f"The neighbours of {quoted(area)} must be a list of IDs.")
        listed = [area, *others]
        first += [area] * len(listed)
        second += listed
    return first, second


def _two_columns(source: object) -> tuple[Iterable[object], Iterable[object]]:
    if sparse.issparse(source):
        raise DataError("A matrix has no IDs by which to match its areas. Give pairs of IDs.")
    # A pair of columns; two pairs would be a list.
    if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], tuple):
        source = list(zip(*source, strict=True))
    pairs = np.asarray(source, dtype=object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise DataError(
            "A graph is a file's path, two columns of IDs, a dict of lists, a libpysal Graph or "
            f"boundaries, not this {type(source).__name__} of shape {pairs.shape}."
        )
    return pairs[:, 0], pairs[:, 1]
