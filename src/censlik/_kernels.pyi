from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Flags, Floats, Indices
from ._outputs import Derivatives
from .families import Family

def isa() -> str: ...
def available_isas() -> tuple[str, ...]: ...
def use_isa(name: str) -> bool: ...

class Rows:
    family: Family
    columns: tuple[Floats | None, ...]
    n: int
    def __init__(
        self,
        family: Family,
        n: int,
        columns: tuple[Floats | None, ...],
        explain: Callable[[Rows, int, int], Exception],
    ) -> None: ...
    def prepare(self, threads: int | None) -> Prepared: ...

class Prepared:
    columns: Floats
    family: int
    n: int
    sized: bool
    truncated: bool
    def __init__(self, family: int, sized: bool, truncated: bool, columns: Floats) -> None: ...
    def with_columns(self, columns: Floats) -> Prepared: ...

class Evaluator:
    _prepared: Prepared
    threads: int | None
    def loglik(
        self,
        eta: ArrayLike,
        log_scale: ArrayLike | None = None,
        *,
        out: Floats | Derivatives | None = None,
        threads: int | None = None,
    ) -> Floats: ...
    def derivatives(
        self,
        eta: ArrayLike,
        log_scale: ArrayLike | None = None,
        order: int = 2,
        *,
        out: Floats | Derivatives | None = None,
        threads: int | None = None,
    ) -> Derivatives: ...

def evaluate_rows(
    rows: Rows, eta: object, log_scale: object, order: int, out: object, threads: int | None
) -> Derivatives: ...

ABI_VERSION: int

def default_threads() -> int: ...
def xla_handler() -> object: ...
def evaluate_batch_address() -> int: ...
def evaluate_batch(
    prepared: Prepared, eta: object, log_scale: object, out: tuple[object, ...], threads: int
) -> None: ...

# _accumulate.pxi
LEAST_PIVOT: float
FIT_BLOCK: int
SUBSET_POWER: int
SUBSET_FLOOR: float

class FusedPass:
    def __init__(self, data: object, spans: Indices, period: int, coordinates: object) -> None: ...
    def fill(self, kind: int, which: Indices, theta: Floats, sums: Floats) -> None: ...
    def fill_subsets(
        self, which: Indices, theta: Floats, shares: Floats, sharp: bool, sums: Floats
    ) -> None: ...

class Climbs:
    trial: Floats
    theta: Floats
    base: Floats
    heading: Floats
    def __init__(
        self,
        objective: object,
        which: Indices,
        start: Floats,
        sums: object,
        held: Floats | None,
        wide_step: Callable[[int, int, float, bool], tuple[Floats, float]] | None,
        to_beat: Floats | None,
        patient: bool,
        damping: float,
        short_step: float,
    ) -> None: ...
    def advance(self, going: Indices, sums: Floats) -> int: ...
    def finish(self, rows: FusedPass) -> None: ...
    def verdicts(self) -> tuple[Flags, Floats, Floats, Indices]: ...

def row_terms(
    data: object, kind: int, first: int, eta: Floats, log_scale: Floats, scales: int, terms: Floats
) -> None: ...
def add_sparse(Z: object, terms: Floats, p: int, *pattern_and_sums: object) -> None: ...
def subtract_product(A: object, B: object, lower: Floats) -> None: ...
def covariances_to_user(matrices: Floats, p: int, *coordinates: Floats) -> None: ...
def summarise(X: Floats, spans: object, summary: Floats) -> None: ...
def finish_starts(p: int, counts: bool, *arrays: Floats) -> list[int]: ...
def checksum(X: Floats, first: int, stop: int) -> int: ...
def next_ridge(ridge: float, pivot: float) -> float: ...
def solve(sums: Floats, right: Floats, step: Floats, pivot: Floats) -> None: ...
def invert(sums: Floats, inverse: Floats) -> None: ...
def choose_coordinates(summary: Floats, counts: object, p: int, *out: Floats) -> None: ...
def integrate_sites(
    sites: object, tasks: Indices, theta: Floats, tolerance: Floats, derivatives: int, sums: Floats
) -> None: ...

class FactorPattern:
    def __init__(self, first: np.ndarray, rows: np.ndarray, dense: int) -> None: ...
    def eliminate(self, matrix: Floats) -> None: ...
    def substitute(self, factor: Floats, transposed: bool, values: Floats) -> None: ...
    def invert(self, matrix: Floats) -> None: ...
    def locate(self, rows: Indices, columns: Indices) -> Indices: ...
