"""The ladder of quadrature rules that a site climbs until its error is small."""

from __future__ import annotations

from functools import cache

import numpy as np

from .._arrays import Floats, Indices

MOST_SITE_EFFECTS = 3  # as in csrc/mixed/sites.h
# Nodes along each axis, for 1, 2 and 3 effects.
_LADDERS = (
    (8, 16, 24, 40, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 65536),
    (6, 9, 13, 19, 28, 40, 64, 96, 160, 256),
    (5, 7, 10, 14, 20, 28, 40, 64),
)
_FURTHER = ((), (400, 640, 1024), (96, 128))  # too slow for a climb that may be running off
_MOST_HERMITE = 40
_FAINT_CORNER = 1e-14
_TURN = np.array([[0.618034, -1], [1, 0.618034]]) / np.hypot(0.618034, 1)
_VECTOR = 8


@cache
def rules(k: int, finest: bool) -> tuple[Indices, Floats]:
    """site_rules in csrc/mixed/sites.h: each rule's first node, and the table of all nodes."""
    tables = [_product(k, count) for count in _LADDERS[k - 1] + _FURTHER[k - 1] * finest]
    first = np.cumsum([0, *(table.shape[1] for table in tables)], dtype=np.int64)
    return first, np.ascontiguousarray(np.hstack(tables))


def _product(k: int, count: int) -> Floats:
    nodes, log_weights = axis_rule(count)
    grid = np.indices((count,) * k).reshape(k, -1)
    table = np.vstack([nodes[grid], log_weights[grid].sum(axis=0)])
    squares = (table[:k] ** 2).sum(axis=0)
    if k > 1 and count <= _MOST_HERMITE:
        table = table[:, table[k] - squares / 2 > np.log(_FAINT_CORNER)]
    elif k > 1:
        table = table[:, squares <= 1.1 * nodes[-1] ** 2]
        for a in range(k - 1):  # an edge along the grid's lines would meet few distinct nodes
            table[a : a + 2] = _TURN @ table[a : a + 2]
    padding = np.zeros((k + 1, -table.shape[1] % _VECTOR))
    padding[k] = -np.inf
    return np.hstack([table, padding])


def axis_rule(count: int) -> tuple[Floats, Floats]:
    """Nodes z, and the log weights that integrate f(z) / sqrt(2 pi), for an f near exp(-z^2 / 2).

    A wholly censored group has a sharp edge and a long tail, for which Gauss-Hermite rules would
    need the square of the nodes that the trapezoid rule does on a stretched axis.
    """
    if count <= _MOST_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        return nodes, np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2
    bend, reach = 4, 2.5 * np.sqrt(count)
    t, step = np.linspace(-1, 1, count, retstep=True)
    end = np.arcsinh(reach / bend)
    weights = bend * np.cosh(end * t) * end * step
    return bend * np.sinh(end * t), np.log(weights / np.sqrt(2 * np.pi))
