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

from .._arrays import Design, Flags, Floats, Indices, dense
from ..data import ModelData
from .coordinates import Coordinates
from .inference import Inference
from .partition import Partition
from .passes import Problems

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
_FEWEST_DF = 3


class _Point(NamedTuple):
    """What a pass over the rows needs to know of each problem."""

    coordinates: Coordinates
    theta: Floats
    estimated: Flags
    inverse: Floats  # of the curvature, which has one block for the mean and one for the scale
    clusters: int


class _Block(NamedTuple):
    """Some rows. Pairs are for the mean and the scale, and leave the weights out."""

    rows: slice
    problem: Indices
    designs: list[Design]
    slopes: list[Floats]
    curvatures: list[Floats]


def by_rows(data: Problems, coordinates: Coordinates, theta: Floats, model: Inference) -> Inference:
    """HC0, and HC3 for intervals. `model` has the inverse information."""
    bread = model.sampling
    point = _point(data, coordinates, theta, bread)
    sampling, adjusted, blind = np.sum(data.map(_row_sums, point, bread), axis=0)
    blind -= _UNSEEN * point.inverse
    return replace(model, sampling=sampling, adjusted=adjusted, blind=blind)


def by_clusters(
    data: Problems, coordinates: Coordinates, theta: Floats, model: Inference
) -> Inference:
    """As `by_rows`. Strata give the survey's linearised covariance, for intervals too."""
    bread = model.sampling
    point, count = _point(data, coordinates, theta, bread), len(theta)
    keys, totals = _merged(data.map(_cluster_sums, point))
    stratum = np.rint(totals[:, -3] / totals[:, -4]).astype(np.int64)
    stratified = stratum[0] >= 0
    # A survey's units stay in its design when a subpopulation gives them no weight.
    kept = stratified | (totals[:, -2] > 0)
    keys, stratum, totals = keys[kept], stratum[kept], totals[kept]
    scores, ends, (weight, leverage) = totals[:, :-7], totals[:, -7:-4], totals[:, -2:].T
    problem = keys // data.clusters
    _, first, group, sizes = np.unique(
        problem * data.clusters + np.maximum(stratum, 0), True, True, True
    )
    strata = np.bincount(problem[first], np.bincount(group, weight) > 0, count).astype(np.int64)
    clusters = np.bincount(problem[weight > 0], minlength=count)
    df = clusters - strata
    clusters[problem[first[sizes == 1]]] = 1
    factor = np.sqrt(sizes / np.maximum(sizes - 1, 1))[group, None]

    if stratified:
        centred = scores - (_add_up(group, len(sizes), scores) / sizes[:, None])[group]
        sampling, adjusted = _crossed(factor * centred, problem, bread), None
    else:
        sampling = _crossed(factor * scores, problem, bread)
        _, pushed = _step_without(data, point, keys, scores, 1e-6)
        # Without the usual (G - 1) / G, which leaves it too small for a cluster-level covariate.
        adjusted = _crossed(scores + pushed, problem, bread)
        df = np.fmax(df * _share_uncensored(ends, problem, count), np.minimum(df, _FEWEST_DF))
    blind = _blind_directions(data, point, keys[leverage > 0.99]) - _UNSEEN * point.inverse
    blind[df < 2] = point.inverse[df < 2]  # two clusters are one difference, whatever is asked
    found = replace(model, sampling=sampling, adjusted=adjusted, blind=blind, clusters=clusters)
    return replace(found, cov_type="survey" if stratified else "cluster", df=1.0 * df)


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
    if model.sampling_weights is not None:
        kinds &= model.sampling_weights[rows] > 0
    return kinds if model.freq_weights is None else kinds * model.freq_weights[rows]


def _point(data: Problems, coordinates: Coordinates, theta: Floats, bread: Floats) -> _Point:
    estimated, p = ~np.isnan(theta), data.shape[0]
    point = _Point(coordinates, np.where(estimated, theta, 0), estimated, bread, data.clusters)
    if p == theta.shape[1]:
        return point
    scaled, inverse = estimated[:, p, None, None], np.zeros_like(bread)
    of_scale = np.where(scaled, bread[:, p:, p:], np.eye(data.shape[1]))
    inverse[:, :p, :p] = bread[:, :p, :p] - bread[:, :p, p:] @ np.linalg.solve(
        of_scale, bread[:, p:, :p]
    )
    inverse[:, p:, p:] = np.linalg.pinv(sum(data.map(_scale_curvature, point)), hermitian=True)
    return point._replace(inverse=inverse)


def _step_without(
    data: Problems, point: _Point, keys: Indices, scores: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """For each cluster, the d with (H - H_g) d = its score, and H_g d.

    Conjugate gradients, preconditioned by H, take a few passes and never form an H_g.
    """
    problem = keys // point.clusters
    steps, pushed = np.zeros_like(scores), np.zeros_like(scores)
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
        steps[going] += size * direction
        pushed[going] += size * own
        residual = residual - size * (image - own)
        downhill, before = _times(residual, problem[going], point.inverse), length
        length = _dot(residual, downhill)
        carried = (length / before)[:, None]
        direction, image = downhill + carried * direction, residual + carried * image
        live = curved & (length > goal[going])
    return steps, pushed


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
    _, pushed = _step_without(data, point, keys, rest, 1e-9)
    lost = image - rest - pushed
    length = _dot(lost, _times(lost, problem, point.inverse))
    unit = np.where(length > _UNSEEN * _dot(image, step), length**-0.5, 0)
    return _crossed(unit[:, None] * lost, problem, point.inverse)


def _scale_curvature(rows: Partition, point: _Point) -> Floats:
    size = rows.model.shape[1]
    identity = np.broadcast_to(np.eye(size), (len(point.theta), size, size))
    total = np.zeros(identity.shape)
    for block in _blocks(rows, point):
        curvature = _weights(rows.model.weights, block.rows) * block.curvatures[1]
        total += _crossed(block.designs[1] * np.sqrt(curvature)[:, None], block.problem, identity)
    return total


def _row_sums(rows: Partition, point: _Point, bread: Floats) -> Floats:
    model, total = rows.model, np.zeros((3, *bread.shape))
    for block in _blocks(rows, point):
        # A row stands for its frequency of units, each with its sampling weight.
        weight = _weights(model.sampling_weights, block.rows)
        copies = np.sqrt(_weights(model.freq_weights, block.rows))
        leverages = [weight * leverage for leverage in _leverages(block, point)]
        scores = [copies * weight * slope for slope in block.slopes]
        alone = [(leverage > 1 - _ALONE) & (copies > 0) for leverage in leverages]
        stretched = [
            np.where(lone, 0, score / (1 - leverage))
            for score, leverage, lone in zip(scores, leverages, alone, strict=True)
        ]
        total[0] += _crossed(_joined(block, scores), block.problem, bread)
        total[1] += _crossed(_joined(block, stretched), block.problem, bread)
        if np.any(alone):
            lone_rows = _joined(block, np.sqrt(weight * np.abs(block.curvatures)) * alone)
            total[2] += _crossed(lone_rows, block.problem, point.inverse)
    return total


def _cluster_sums(rows: Partition, point: _Point) -> list[tuple[Indices, Floats]]:
    """By cluster: the score, `count_ends`, then the totals of 1, the stratum, the weight and the leverage."""
    model, sums = rows.model, []
    for block in _blocks(rows, point):
        keys, codes = np.unique(_keys(model, block, point), return_inverse=True)
        weight, ones = _weights(model.weights, block.rows), np.ones(len(codes))
        stratum = -ones if model.strata is None else model.strata[block.rows]
        columns = [
            _add_up(codes, len(keys), design, weight * slope)
            for design, slope in zip(block.designs, block.slopes, strict=True)
        ]
        leverage = weight * sum(_leverages(block, point))
        facts = np.vstack([count_ends(model, block.rows), ones, stratum, weight, leverage]).T
        sums.append((keys, np.hstack([*columns, _add_up(codes, len(keys), facts)])))
    return sums


def _cluster_products(
    rows: Partition, point: _Point, wanted: Indices, vectors: Floats
) -> list[tuple[Indices, Floats]]:
    """For the `wanted` clusters, their own curvature times their vector."""
    model, sums = rows.model, []
    for block in _blocks(rows, point):
        keys, codes = np.unique(_keys(model, block, point), return_inverse=True)
        at = np.minimum(np.searchsorted(wanted, keys), len(wanted) - 1)
        weight, columns = _weights(model.weights, block.rows), []
        parts = np.split(vectors[at], [point.coordinates.p], axis=1)
        for design, curvature, part in zip(block.designs, block.curvatures, parts, strict=False):
            along = _dot_picked(design, part, codes)
            columns.append(_add_up(codes, len(keys), design, weight * curvature * along))
        found = wanted[at] == keys
        sums.append((keys[found], np.hstack(columns)[found]))
    return sums


def _keys(model: ModelData, block: _Block, point: _Point) -> Indices:
    assert model.cluster is not None
    return block.problem * point.clusters + model.cluster[block.rows]


def _merged(partitions: list[list[tuple[Indices, Floats]]]) -> tuple[Indices, Floats]:
    blocks = [block for partition in partitions for block in partition]
    keys, sums = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    keys, codes = np.unique(keys, return_inverse=True)
    return keys, _add_up(codes, len(keys), sums)


def _blocks(rows: Partition, point: _Point) -> Iterator[_Block]:
    model, p = rows.model, point.coordinates.p
    for here, problem, designs in _designs(rows, point.coordinates):
        eta, log_scale = _dot_picked(designs[0], point.theta[:, :p], problem), None
        if model.offset is not None:
            eta += model.offset[here]
        live = point.estimated[problem, 0] & (_weights(model.weights, here) > 0)
        if len(designs) > 1:
            log_scale = _dot_picked(designs[1], point.theta[:, p:], problem)
            log_scale[~point.estimated[problem, p]] = -np.inf
        terms = model.likelihood.take(here).derivatives(eta, log_scale)
        slopes, curvatures = [np.where(live, terms.d_eta, 0)], [np.where(live, -terms.d_eta_eta, 0)]
        if log_scale is not None:
            live &= point.estimated[problem, p]
            slopes.append(np.where(live, terms.d_scale, 0))
            curvatures.append(np.where(live, np.maximum(-terms.d_scale_scale, _FLAT), 0))
        yield _Block(here, problem, designs, slopes, curvatures)


def _designs(
    rows: Partition, coordinates: Coordinates
) -> Iterator[tuple[slice, Indices, list[Design]]]:
    """By block: which rows, the problem of each, and their designs in its coordinates."""
    model, (first, design_row, count) = rows.model, rows.spans.T
    start, stop = first[0], first[-1] + count[-1]
    single = len(first) == 1
    stays_sparse = model.sparse and single and coordinates.basis is None
    length = stop - start if stays_sparse else max(_BLOCK_NUMBERS // coordinates.size, 2048)
    for done in range(start, stop, length):
        positions = np.arange(done, min(done + length, stop))
        problem = np.searchsorted(first, positions, "right") - 1
        here = slice(done, done + len(positions))
        at = here if single else positions + (design_row - first)[problem]
        given = [model.X[at]]
        if model.shape[1]:
            given.append(np.ones((len(problem), 1)) if model.scale is None else model.scale[at])
        designs, own = [], 0 if single else problem
        for design, columns in zip(given, _halves(coordinates), strict=False):
            centre, gain = coordinates.centre[own, columns], coordinates.gain[own, columns]
            if stays_sparse:
                from scipy.sparse import csr_array

                Z = csr_array(design, copy=True)  # only columns with no zeros are centred
                Z.data = (Z.data - centre[Z.indices]) * gain[Z.indices]
            else:
                Z = (dense(design) - centre) * gain
            if coordinates.basis is not None:
                Z = _times(Z, problem, coordinates.basis[:, columns, columns])
            designs.append(Z)
        yield here, problem, designs


def _halves(coordinates: Coordinates) -> tuple[slice, slice]:
    return slice(0, coordinates.p), slice(coordinates.p, None)


def _leverages(block: _Block, point: _Point) -> list[Floats]:
    leverages = []
    for Z, curvature, half in zip(
        block.designs, block.curvatures, _halves(point.coordinates), strict=False
    ):
        inverse = point.inverse[:, half, half]
        if isinstance(Z, np.ndarray):
            leverages.append(curvature * _dot(_times(Z, block.problem, inverse), Z))
        else:
            leverages.append(curvature * sparse_row_products(Z, inverse[0], Z))
    return leverages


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


def _joined(block: _Block, factors: list[Floats] | Floats) -> Design:
    """Both designs side by side, with each row of each times its factor."""
    parts = [Z * factor[:, None] for Z, factor in zip(block.designs, factors, strict=True)]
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
    return np.bincount(row, design.data * vectors[picks[row], design.indices], len(picks)).astype(
        float
    )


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
