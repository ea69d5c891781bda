"""Robust covariances: the sandwich, and the one-step jackknife that intervals use.

A unit (a row, or a cluster) pulls the fit towards itself, so its score understates its error.
The jackknife takes one Newton step without the unit, for the mean and for the scale apart.
A direction in which no other unit has any curvature is blind: nothing measures its error.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Design, Floats, Indices, dense
from ..data import ModelData
from .coordinates import Coordinates
from .inference import Inference
from .problems import LocalProblems, Problems

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_NUMBERS = 1 << 17
_MOST_CANCELLATION = 1e8
# A share of the curvature that counts as none. It is well above the error of the inverse
# information, which the solver takes one short step before the optimum.
_ALONE = 1e-5
_UNSEEN = 1e-8  # a share of a variance that may lie in a blind direction, by rounding
_MOST_STEPS = 100
_FLAT = 1e-3  # the least curvature in the scale that a row counts for; its own can be negative
_FEWEST_DF = 3  # where so few clusters hold the exact rows, their jackknife is wide enough


class _Point(NamedTuple):
    """What a pass over the rows needs to know of each problem."""

    coordinates: Coordinates
    theta: Floats  # NaN for what is not estimated
    inverse: Floats  # of the curvature, which has one block for the mean and one for the scale
    clusters: int


class _Half(NamedTuple):
    """The mean's part of some rows, or the scale's. Derivatives include the weights."""

    columns: slice
    design: Design
    slope: Floats
    curvature: Floats

    def leverage(self, problem: Indices, point: _Point) -> Floats:
        Z, inverse = self.design, point.inverse[:, self.columns, self.columns]
        if isinstance(Z, np.ndarray):
            return self.curvature * _dot(_times(Z, problem, inverse), Z)
        return self.curvature * sparse_row_products(Z, inverse[0], Z)


def by_rows(data: Problems, coordinates: Coordinates, theta: Floats, model: Inference) -> Inference:
    """HC0, and HC3 for intervals. `model` has the inverse information."""
    point = _point(data, coordinates, theta, model.sampling)
    sampling, adjusted, blind = np.sum(data.map(_row_sums, point, model.sampling), axis=0)
    blind -= _UNSEEN * point.inverse
    return replace(model, cov_type="robust", sampling=sampling, adjusted=adjusted, blind=blind)


def by_clusters(
    data: Problems, coordinates: Coordinates, theta: Floats, model: Inference
) -> Inference:
    """As `by_rows`. Strata give the survey's linearised covariance, for intervals too."""
    bread, count = model.sampling, len(theta)
    point = _point(data, coordinates, theta, bread)
    keys, totals = _merged(data.map(_cluster_sums, point))
    stratified = totals[0, 1] >= 0
    # A survey's units stay in its design when a subpopulation gives them no weight.
    kept = stratified | (totals[:, 2] > 0)
    keys, (facts, ends, scores) = keys[kept], np.hsplit(totals[kept], [4, 7])
    (rows, stratum, weight, leverage), problem = facts.T, keys // data.clusters
    stratum = problem * data.clusters + np.rint(np.maximum(stratum, 0) / rows).astype(np.int64)
    _, first, stratum, sizes = np.unique(stratum, True, True, True)
    clusters = np.bincount(problem[weight > 0], minlength=count)
    df = clusters - np.bincount(problem[first], np.bincount(stratum, weight) > 0, count).astype(
        float
    )
    clusters[problem[first[sizes == 1]]] = 1
    factor = np.sqrt(sizes / np.maximum(sizes - 1, 1))[stratum, None]

    if stratified:
        scores = scores - (_add_up(stratum, len(sizes), scores) / sizes[:, None])[stratum]
        found = replace(model, cov_type="survey", df=df)
    else:
        # Without the usual (G - 1) / G, which leaves it too small for a cluster-level covariate.
        jackknife = _crossed(_unshrunk(data, point, keys, scores, 1e-6), problem, bread)
        fewer = np.fmax(df * _share_uncensored(ends, problem, count), np.minimum(df, _FEWEST_DF))
        found = replace(model, cov_type="cluster", adjusted=jackknife, df=fewer)
    blind = _blind_directions(data, point, keys[leverage > 0.99]) - _UNSEEN * point.inverse
    blind[df < 2] = point.inverse[df < 2]  # two clusters are one difference, whatever is asked
    sampling = _crossed(factor * scores, problem, bread)
    return replace(found, sampling=sampling, blind=blind, clusters=clusters)


def _share_uncensored(ends: Floats, problem: Indices, count: int) -> Floats:
    """Kish's effective number of clusters by their rows with the rarer end, over that by all rows.

    Under heavy censoring, the few clusters that hold the exact rows decide the jackknife.
    """
    effective = _add_up(problem, count, ends) ** 2 / _add_up(problem, count, ends**2)
    return effective.min(axis=1) / effective[:, 0]


def count_ends(model: ModelData, rows: slice) -> Floats:
    """(3, rows): the observations that each row is, those with a lower end, and with an upper."""
    likelihood = model.likelihood
    lower, upper = likelihood.lower[rows], likelihood.upper[rows]
    least = 0 if likelihood.family.counts else -np.inf
    below, above = (lower <= least) & (lower < upper), upper == np.inf
    kinds = np.array([~(below & above), ~below, ~above])
    return kinds if model.copies is None else kinds * model.copies[rows]


def _point(data: Problems, coordinates: Coordinates, theta: Floats, bread: Floats) -> _Point:
    point, (p, q) = _Point(coordinates, theta, bread, data.clusters), data.shape
    if not q:
        return point
    inverse = np.zeros_like(bread)
    inverse[:, :p, :p] = given_scale(bread, p, slice(p, None))
    inverse[:, p:, p:] = np.linalg.pinv(sum(data.map(_scale_curvature, point)), hermitian=True)
    return point._replace(inverse=inverse)


def given_scale(cov: Floats, p: int, scale: slice) -> Floats:
    """The covariance of the mean's p coefficients, were the scale's known."""
    across = cov[:, :p, scale]
    inverse = np.linalg.pinv(cov[:, scale, scale], hermitian=True)
    return cov[:, :p, :p] - across @ inverse @ across.swapaxes(1, 2)


def _unshrunk(
    data: Problems, point: _Point, keys: Indices, scores: Floats, tolerance: float
) -> Floats:
    """For each cluster H d, where d is the step without it: (H - H_g) d is its score.

    Conjugate gradients, preconditioned by H, take a few passes and never form an H_g.
    """
    problem, found = keys // point.clusters, scores.copy()
    going, residual = np.arange(len(keys)), scores
    direction, image = _times(scores, problem, point.inverse), scores  # image = H direction
    length = _dot(residual, direction)
    goal, live = tolerance**2 * length, length > 0
    for _ in range(_MOST_STEPS):
        going, length = going[live], length[live]
        residual, direction, image = residual[live], direction[live], image[live]
        if not len(going):
            break
        own = _merged(data.map(_cluster_products, point, keys[going], direction))[1]
        curvature = _dot(direction, image - own)
        curved = curvature > _ALONE * _dot(direction, image)
        size = np.where(curved, length / curvature, 0)[:, None]
        found[going] += size * own
        residual = residual - size * (image - own)
        downhill, before = _times(residual, problem[going], point.inverse), length
        length = _dot(residual, downhill)
        carried = (length / before)[:, None]
        direction, image = downhill + carried * direction, residual + carried * image
        live = curved & (length > goal[going])
    return found


def _blind_directions(data: Problems, point: _Point, keys: Indices) -> Floats:
    """The `blind` matrix, from the clusters that may be alone in some direction.

    Take an arbitrary step, and solve for it from the other clusters' curvature. The part that
    does not come back lies in directions which this cluster alone determines.
    """
    if not len(keys):
        return np.zeros_like(point.inverse)
    problem, variances = keys // point.clusters, np.einsum("bjj->bj", point.inverse)
    arbitrary = np.random.default_rng(0).uniform(1, 2, variances.shape[1])
    image = np.where(variances > 0, arbitrary / np.sqrt(variances), 0)[problem]
    step = _times(image, problem, point.inverse)
    rest = image - _merged(data.map(_cluster_products, point, keys, step))[1]
    lost = image - _unshrunk(data, point, keys, rest, 1e-9)
    length = _dot(lost, _times(lost, problem, point.inverse))
    unit = np.where(length > _UNSEEN * _dot(image, step), length**-0.5, 0)
    return _crossed(unit[:, None] * lost, problem, point.inverse)


def _scale_curvature(rows: LocalProblems, point: _Point) -> Floats:
    identity = np.tile(np.eye(rows.shape[1]), (len(point.theta), 1, 1))
    total = np.zeros(identity.shape)
    for _, problem, (_, scale) in _blocks(rows, point):
        total += _crossed(scale.design * np.sqrt(scale.curvature)[:, None], problem, identity)
    return total


def _row_sums(rows: LocalProblems, point: _Point, bread: Floats) -> Floats:
    total = np.zeros((3, *bread.shape))
    for here, problem, halves in _blocks(rows, point):
        # A row stands for its frequency of units, each with its sampling weight.
        copies = _weights(rows.model.freq_weights, here)
        each = np.where(copies > 0, 1 / copies, 0)
        scores = np.sqrt(each) * [half.slope for half in halves]
        left = 1 - each * [half.leverage(problem, point) for half in halves]
        alone = left < _ALONE
        total[0] += _crossed(_joined(halves, scores), problem, bread)
        total[1] += _crossed(_joined(halves, np.where(alone, 0, scores / left)), problem, bread)
        if alone.any():
            roots = np.sqrt(np.abs([half.curvature for half in halves]))
            total[2] += _crossed(_joined(halves, roots * alone), problem, point.inverse)
    return total


def _cluster_sums(rows: LocalProblems, point: _Point) -> list[tuple[Indices, Floats]]:
    """By cluster, the totals of: 1, stratum, weight and leverage; `count_ends`; the scores."""
    model, sums = rows.model, []
    for here, problem, halves in _blocks(rows, point):
        (keys, codes), ones = _clusters(model, here, problem, point), np.ones(len(problem))
        stratum = -ones if model.strata is None else model.strata[here]
        leverage = np.sum([half.leverage(problem, point) for half in halves], axis=0)
        facts = [ones, stratum, _weights(model.weights, here), leverage, count_ends(model, here)]
        scores = [_add_up(codes, len(keys), half.design, half.slope) for half in halves]
        sums.append((keys, np.hstack([_add_up(codes, len(keys), np.vstack(facts).T), *scores])))
    return sums


def _cluster_products(
    rows: LocalProblems, point: _Point, wanted: Indices, vectors: Floats
) -> list[tuple[Indices, Floats]]:
    """For the `wanted` clusters, their own curvature times their vector."""
    sums = []
    for here, problem, halves in _blocks(rows, point):
        keys, codes = _clusters(rows.model, here, problem, point)
        at = np.minimum(np.searchsorted(wanted, keys), len(wanted) - 1)
        products = [
            _add_up(codes, len(keys), Z, curvature * _dot_picked(Z, vectors[at, columns], codes))
            for columns, Z, _, curvature in halves
        ]
        found = wanted[at] == keys
        sums.append((keys[found], np.hstack(products)[found]))
    return sums


def _clusters(
    model: ModelData, rows: slice, problem: Indices, point: _Point
) -> tuple[Indices, Indices]:
    """A key for each cluster of these rows, which no other problem has, and each row's place."""
    assert model.cluster is not None
    return np.unique(problem * point.clusters + model.cluster[rows], return_inverse=True)


def _merged(partitions: list[list[tuple[Indices, Floats]]]) -> tuple[Indices, Floats]:
    blocks = [block for partition in partitions for block in partition]
    keys, sums = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    keys, codes = np.unique(keys, return_inverse=True)
    return keys, _add_up(codes, len(keys), sums)


def _blocks(rows: LocalProblems, point: _Point) -> Iterator[tuple[slice, Indices, list[_Half]]]:
    """By block: which rows, the problem of each, and their halves."""
    model, (first, design_row, count), (p, q) = rows.model, rows.spans.T, rows.shape
    start, stop, mean, scale = first[0], first[-1] + count[-1], slice(0, p), slice(p, None)
    stays_sparse = model.sparse and len(first) == 1 and point.coordinates.basis is None
    length = stop - start if stays_sparse else max(_BLOCK_NUMBERS // (p + q), 2048)
    theta, estimated = np.nan_to_num(point.theta), ~np.isnan(point.theta)
    for done in range(start, stop, length):
        here = slice(done, min(done + length, stop))
        positions = np.arange(here.start, here.stop)
        problem = np.searchsorted(first, positions, "right") - 1
        at = here if len(first) == 1 else positions + (design_row - first)[problem]
        X = _in_coordinates(model.X[at], mean, problem, point.coordinates, stays_sparse)
        eta, log_scale = _dot_picked(X, theta[:, mean], problem), None
        if model.offset is not None:
            eta += model.offset[here]
        if q:
            S = np.ones((len(problem), 1)) if model.scale is None else model.scale[at]
            S = _in_coordinates(S, scale, problem, point.coordinates, stays_sparse)
            log_scale = _dot_picked(S, theta[:, scale], problem)
            log_scale[~estimated[problem, p]] = -np.inf
        terms = model.likelihood.take(here).derivatives(eta, log_scale)
        weight = _weights(model.weights, here) * estimated[problem, 0]
        halves = [_Half(mean, X, *_weighted(weight, terms.d_eta, -terms.d_eta_eta))]
        if q:
            weight = weight * estimated[problem, p]
            curvature = np.maximum(-terms.d_scale_scale, _FLAT)
            halves.append(_Half(scale, S, *_weighted(weight, terms.d_scale, curvature)))
        yield here, problem, halves


def _in_coordinates(
    design: Design, columns: slice, problem: Indices, coordinates: Coordinates, stays_sparse: bool
) -> Design:
    own = 0 if len(coordinates.gain) == 1 else problem
    centre, gain = coordinates.centre[own, columns], coordinates.gain[own, columns]
    if stays_sparse:
        from scipy.sparse import csr_array

        Z = csr_array(design, copy=True)  # only columns with no zeros are centred
        Z.data = (Z.data - centre[Z.indices]) * gain[Z.indices]
        return Z
    Z, basis = (dense(design) - centre) * gain, coordinates.basis
    return Z if basis is None else _times(Z, problem, basis[:, columns, columns])


def _weighted(weight: Floats, *derivatives: Floats) -> list[Floats]:
    """A row of no weight may have an infinite one."""
    return [np.where(weight > 0, weight * values, 0) for values in derivatives]


def sparse_row_products(A: csr_array, V: Floats, B: csr_array) -> Floats:
    """``a V b`` for each pair of rows. A @ V would be dense, so V is read only at their entries."""
    total, right = np.zeros(A.shape[0]), _entries(B)
    for i, a in _entries(A):
        for j, b in right:
            total += a * b * V[i, j]
    return total


def _entries(design: csr_array) -> list[tuple[Indices, Floats]]:
    """The column and value of each row's first entry, then its second; 0 once a row runs out."""
    starts, counts = design.indptr[:-1], np.diff(design.indptr)
    places = [(np.minimum(starts + k, design.nnz - 1), k < counts) for k in range(counts.max())]
    return [(design.indices[at], design.data[at] * present) for at, present in places]


def _weights(weights: Floats | None, rows: slice) -> Floats:
    return np.ones(rows.stop - rows.start) if weights is None else weights[rows]


def _joined(halves: list[_Half], factors: Floats) -> Design:
    """Both designs side by side, with each row of each times its factor."""
    parts = [half.design * factor[:, None] for half, factor in zip(halves, factors, strict=True)]
    if isinstance(parts[0], np.ndarray):
        return np.hstack(parts)
    from scipy import sparse

    return sparse.hstack(parts, format="csr")


def _add_up(codes: Indices, count: int, values: Design, factors: Floats | None = None) -> Floats:
    """The total of the rows of `values` that have each code."""
    from scipy.sparse import csc_array

    n = len(codes)
    factors = np.ones(n) if factors is None else factors
    return dense(csc_array((factors, codes, np.arange(n + 1)), shape=(count, n)) @ values)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.einsum("ij,ij->i", a, b)


def _dot_picked(design: Design, vectors: Floats, picks: Indices) -> Floats:
    """Each row of the design times the vector that it picks."""
    if len(vectors) == 1:
        return design @ vectors[0]
    if isinstance(design, np.ndarray):
        return _dot(design, vectors.take(picks, axis=0))
    row = np.repeat(np.arange(len(picks)), np.diff(design.indptr))
    products = design.data * vectors[picks[row], design.indices]
    return np.bincount(row, products, len(picks)).astype(float)


def _stacks(problem: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Problems with equally many rows, and those rows, given each row's problem in order."""
    which, starts, counts = np.unique(problem, return_index=True, return_counts=True)
    for count in np.unique(counts):
        yield which[counts == count], starts[counts == count, None] + np.arange(count)


def _times(vectors: Floats, problem: Indices, matrices: Floats) -> Floats:
    """Each row times its problem's matrix."""
    if len(matrices) == 1:
        return vectors @ matrices[0]
    products = np.empty(vectors.shape)
    for which, rows in _stacks(problem):
        products[rows] = vectors[rows] @ matrices[which]
    return products


def _crossed(scores: Design, problem: Indices, bread: Floats) -> Floats:
    """``bread @ scores.T @ scores @ bread`` for each problem.

    Where counts differ by many orders, the large scores would drown the small in their
    cross-product. So the bread is applied first: if they are sparse, only where that matters.
    """
    if not isinstance(scores, np.ndarray):
        meat, (bread,) = dense(scores.T @ scores), bread
        cov = bread @ meat @ bread
        drowned = np.flatnonzero(bread**2 @ meat.diagonal() > _MOST_CANCELLATION * cov.diagonal())
        for columns in np.array_split(drowned, len(drowned) // 16 + 1):
            cov[:, columns] = again = bread @ (scores.T @ (scores @ bread[:, columns]))
            cov[columns] = again.T
        return cov[None]
    if len(bread) == 1:
        influence = scores @ bread[0]
        return (influence.T @ influence)[None]
    cov = np.zeros(bread.shape)
    for which, rows in _stacks(problem):
        influence = scores[rows] @ bread[which]
        cov[which] = influence.swapaxes(1, 2) @ influence
    return cov
