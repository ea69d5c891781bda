"""Formulas on Dask frames: decide once for each whole column, then read each partition alike."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Term
from formulaic.transforms import TRANSFORMS

from ..formula.design import Design
from ..formula.encoder import Encoder, probe_rows
from ..formula.request import Request, resolve_sources
from ..formula.sample import Decisions, Gap, Sample, gap_notes, observations, read_sample
from ..formula.syntax import Terms, Uses, bare_factor, factor_uses, merge_uses
from ..formula.variables import Variable, read_variable, sorted_levels, with_levels
from ..tables.cells import Cells, float_type, is_numeric
from ..tables.distinct import distinct_values
from ..tables.rows import Rows

_PROBE_ROWS = 20
_GIVES_NUMBERS = re.compile(r"(np\.\w+|log\d*|exp)\(|I\((?!.*\.(map|replace|fillna|str|astype)\b)")


class _Tally(NamedTuple):
    """What the client learns of one partition's complete rows."""

    kept: int
    gaps: dict[str, Gap]
    variables: dict[str, Variable]
    head: pd.DataFrame  # the first rows and `probe_rows`
    head_rows: np.ndarray
    whole: pd.DataFrame  # the columns that splines, centring and the like must see in full


def build_partitioned(request: Request, data: Any) -> tuple[Any, ...]:
    """The fields of `FormulaData`, with Dask arrays of equal, known chunks."""
    if request.arrays:
        raise ValueError(
            f"With a Dask frame, give {next(iter(request.arrays))} as the name of a column."
        )
    data = data[request.columns]
    parts = data.to_delayed()
    starts, decided, notes = _decide(request, data, parts)
    sides = [terms for terms in (request.mean, request.scale) if terms]
    stateful = [_stateful_terms(terms, request) for terms in sides]
    needed = list({name: None for terms in stateful for name in terms.uses})
    reader = _opaque((request, decided))
    samples = [
        dask.delayed(_sample)(part, start, reader)
        for part, start in zip(parts, starts, strict=False)
    ]
    tallies = dask.compute(*(dask.delayed(_tally)(sample, needed) for sample in samples))

    gaps = _merged_gaps(tallies, starts)
    notes += gap_notes(request, gaps, Rows(), starts[-1])
    dropped = np.unique(np.concatenate([gap.rows for gap in gaps.values()])) if gaps else None
    rows = Rows(dropped=dropped)
    filled = [tally for tally in tallies if tally.kept]
    variables = {name: _merged_variable(name, filled, decided) for name in request.uses}
    head = _stacked([tally.head for tally in filled], variables)
    whole = _stacked([tally.whole for tally in filled], variables)
    designs = [
        Design(terms, request.scope, **_learnt_state(learnt, request, whole, rows))
        for terms, learnt in zip(sides, stateful, strict=True)
    ]
    scale = designs[1] if request.scale else None
    encoder = Encoder(request, Sample(head, variables, rows, gaps), designs[0], scale)
    first_rows = np.cumsum([0, *(tally.kept for tally in filled)])
    positions = [at + t.head_rows for at, t in zip(first_rows, filled, strict=False)]
    head_rows = Rows(dropped=dropped, positions=np.concatenate(positions))
    for design in designs:
        encoder.keep_probes(design, head, design.matrix(head, head_rows))
    encoder.check_row_wise()
    _check_row_wise(request, Sample(head, variables, head_rows, {}))

    plan = _opaque((request, variables, dict(zip(("X", "scale"), designs, strict=False))))
    blocks = [
        (dask.delayed(_arrays)(sample, plan), tally.kept)
        for sample, tally in zip(samples, tallies, strict=True)
        if tally.kept
    ]

    def gathered(key: str, *width: int, dtype: Any = np.float64) -> da.Array:
        return da.concatenate(
            [da.from_delayed(block[key], (kept, *width), dtype) for block, kept in blocks]
        )

    options = {**request.options, **{name: gathered(name) for name in request.sources}}
    options.update({name: gathered(name, dtype=object) for name in request.groups})
    if scale:
        options["scale"] = gathered("scale", len(scale.names))
    y, X = gathered("y", 2), gathered("X", len(designs[0].names))
    return y, X, designs[0].names, options, scale and scale.names, notes, encoder, rows


def _opaque(value: Any) -> Any:
    """One task argument that Dask neither takes apart nor copies into every task."""
    return dask.delayed(_Box(value), traverse=False).value


class _Box:
    def __init__(self, value: Any) -> None:
        self.value = value


def _census(part: pd.DataFrame, names: list[str]) -> tuple[int, dict[str, pd.DataFrame]]:
    """Each distinct value of the named columns, with its count and first row."""
    found = {}
    for name in names:
        codes, values = distinct_values(part[name])
        present, first, counts = np.unique(codes, return_index=True, return_counts=True)
        distinct = pd.Series(np.append(values, np.nan)[present], dtype=object)
        found[name] = pd.DataFrame({"value": distinct, "count": counts, "first": first})
    return len(part), found


def _decide(
    request: Request, data: Any, parts: list[Any]
) -> tuple[list[int], Decisions, tuple[str, ...]]:
    """Where each partition starts, how each column of text reads, and the notes on that."""
    meta = data._meta
    texts = [n for n in request.uses if not is_numeric(meta[n]) and meta[n].dtype.kind not in "mM"]
    response = request.response.source
    marked = request.response.kind == "column" and (
        not is_numeric(meta[response]) or bool(request.markers) or request.rounded_to is not None
    )
    names = list(dict.fromkeys(texts + [response] * marked))
    censuses = dask.compute(*(dask.delayed(_census)(part, names) for part in parts))
    starts = np.cumsum([0, *(length for length, _ in censuses)]).tolist()

    def whole_column(name: str) -> tuple[pd.Series, Rows, np.ndarray]:
        tables = [found[name] for _, found in censuses]
        table = pd.concat(
            t.assign(first=t["first"] + s) for t, s in zip(tables, starts, strict=False)
        )
        column = pd.Series(table["value"].to_numpy(), name=name, dtype=object)
        if isinstance(dtype := meta[name].dtype, pd.CategoricalDtype):
            known = column.dropna().isin(dtype.categories).all()
            column = column.astype(dtype if known else "category")
        elif is_numeric(meta[name]):
            column = column.astype(float_type(dtype))
        return column, Rows(positions=table["first"].to_numpy()), table["count"].to_numpy()

    variables = {}
    for name in texts:
        column, rows, _ = whole_column(name)
        read = read_variable(column, request.uses[name], rows, request.missing_markers)
        variables[name] = read.variable
    if not marked:
        return starts, Decisions(variables, None), ()
    intervals = request.read_response(Cells(*whole_column(response)))
    return starts, Decisions(variables, intervals.conventions), intervals.notes


def _sample(part: pd.DataFrame, start: int, reader: tuple[Request, Decisions]) -> Sample:
    request, decided = reader
    return read_sample(request, part, Rows(start=start), decided)


def _labels(parts: list[pd.Categorical]) -> np.ndarray:
    if len(parts) == 1:
        return np.asarray(parts[0], dtype=object)
    return pd.MultiIndex.from_arrays(parts).to_numpy()


def _tally(sample: Sample, needed: list[str]) -> _Tally:
    frame = sample.frame
    rows = np.arange(min(len(frame), _PROBE_ROWS))
    if len(frame):
        rows = np.union1d(rows, probe_rows(frame, frame))
    return _Tally(len(frame), sample.gaps, sample.variables, frame.take(rows), rows, frame[needed])


def _merged_gaps(tallies: tuple[_Tally, ...], starts: list[int]) -> dict[str, Gap]:
    found: dict[str, list[Gap]] = {}
    for tally, start in zip(tallies, starts, strict=False):
        for name, gap in tally.gaps.items():
            found.setdefault(name, []).append(gap._replace(rows=gap.rows + start))
    return {
        name: Gap(
            np.concatenate([gap.rows for gap in gaps]),
            tuple(dict.fromkeys(stray for gap in gaps for stray in gap.strays)),
            gaps[0].as_term,
        )
        for name, gaps in found.items()
    }


def _merged_variable(name: str, tallies: list[_Tally], decided: Decisions) -> Variable:
    """The variable with the levels that some complete row has."""
    used = {level for tally in tallies for level in tally.variables[name].levels}
    variable = decided.variables.get(name, tallies[0].variables[name])
    order = variable.levels if name in decided.variables else sorted_levels(used)
    return variable._replace(levels=tuple(level for level in order if level in used))


def _recoded(frame: pd.DataFrame, variables: Mapping[str, Variable]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name in frame:
        if variables[name].kind == "factor":
            frame[name] = with_levels(frame[name].array, variables[name].levels, name, Rows())
    return frame


def _stacked(frames: list[pd.DataFrame], variables: Mapping[str, Variable]) -> pd.DataFrame:
    return pd.concat([_recoded(frame, variables) for frame in frames], ignore_index=True)


def _stateful_terms(terms: Terms, request: Request) -> Terms:
    """The factors that learn from the data: transforms such as bs(), and levels of expressions."""
    known = {**TRANSFORMS, **request.scope.context()}
    uses: Uses = {}
    factors = {}
    for factor in (factor for term in terms.formula for factor in term.factors):
        called = set(re.findall(r"(\w+)\(", factor.expr)) - {"Q"}
        used = factor_uses(factor, request.scope)
        if factor.eval_method.value == "python" and (
            any(hasattr(known.get(name), "__is_stateful_transform__") for name in called)
            or not (bare_factor(factor.expr) or _GIVES_NUMBERS.match(factor.expr))
        ):
            factors[factor.expr] = Term([factor])
            merge_uses(uses, used)
    return Terms(SimpleFormula(factors.values()), uses)


def _learnt_state(
    terms: Terms, request: Request, whole: pd.DataFrame, rows: Rows
) -> dict[str, Any]:
    if not terms.uses:
        return {}
    design = Design(terms, request.scope, sparse=True)
    design.matrix(whole, rows)
    return {key: getattr(design.spec, key) for key in ("transform_state", "encoder_state")}


def _check_row_wise(request: Request, head: Sample) -> None:
    """Refuse a response or offset such as y > y.median(), which each partition would redefine."""

    def computed(sample: Sample) -> np.ndarray:
        columns = list(resolve_sources(request.sources, request.scope, sample.frame).values())
        if request.response.kind != "column":
            y = observations(request, sample)
            columns += [y.lower, y.upper]
        return np.array([np.broadcast_to(column, len(sample.frame)) for column in columns]).T

    together = computed(head)
    used = [*request.response.uses, *request.source_uses]
    for row in probe_rows(head.frame, used) if together.size else ():
        alone = computed(Sample(head.frame.iloc[[row]], head.variables, head.rows, {}))
        if not np.allclose(alone, together[row], equal_nan=True):
            raise ValueError(
                "The response or offset depends on other rows than its own, which partitions "
                "cannot see. Make it a column of the Dask frame."
            )


def _arrays(sample: Sample, plan: tuple[Any, ...]) -> dict[str, np.ndarray]:
    request, variables, designs = plan
    frame = _recoded(sample.frame, variables)
    y = observations(request, Sample(frame, variables, sample.rows, {}, sample.bounds))
    return {
        "y": np.column_stack([y.lower, y.upper]),
        **{key: d.matrix(frame, sample.rows) for key, d in designs.items()},
        **resolve_sources(request.sources, request.scope, frame),
        **{name: _labels(parts) for name, parts in sample.groups.items()},
    }
