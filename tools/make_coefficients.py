"""Write the kernels' fitted constants and tables: coefficients.h and tables.h in csrc/special.

Usage: python tools/make_coefficients.py    (needs mpmath)
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import mpmath as mp

mp.mp.dps = 80
FOLDER = Path(__file__).resolve().parents[1] / "csrc/special"
Function = Callable[[mp.mpf], mp.mpf]


def chebyshev_points(low: float, high: float, count: int) -> list[mp.mpf]:
    angles = (mp.pi * (i + 0.5) / count for i in range(count))
    return [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]


def at(coefficients: Sequence[mp.mpf], x: mp.mpf) -> mp.mpf:
    return mp.polyval(list(coefficients)[::-1], x)


def rational_fit(f: Function, points: list[mp.mpf], top: int, bottom: int) -> tuple:
    """P/Q of these degrees with Q(0) = 1, by reweighted least squares of the relative error."""
    values = [f(x) for x in points]
    q = [mp.mpf(1)]
    for _ in range(6 if bottom else 1):
        rows, goals = [], []
        for x, y in zip(points, values, strict=True):
            weight = 1 / (y * at(q, x))
            powers = [weight * x**i for i in range(max(top, bottom) + 1)]
            rows.append(powers[: top + 1] + [-y * power for power in powers[1 : bottom + 1]])
            goals.append(weight * y)
        with mp.workdps(400):
            design = mp.matrix(rows)
            solution = list(mp.lu_solve(design.T * design, design.T * mp.matrix(goals)))
        p, q = solution[: top + 1], [mp.mpf(1), *solution[top + 1 :]]
    p, q = ([mp.mpf(float(c)) for c in part] for part in (p, q))
    error = max(abs(at(p, x) / at(q, x) / y - 1) for x, y in zip(points, values, strict=True))
    return p, q, error


def table(name: str, values: Sequence[mp.mpf]) -> str:
    cells = [float(value).hex() + "," for value in values]
    lines = ("    " + " ".join(cells[i : i + 4]) for i in range(0, len(cells), 4))
    return f"static const double {name}[] = {{\n" + "\n".join(lines) + "\n};\n"


def fitted(name: str, what: str, f: Function, points: list, top: int, bottom: int = 0) -> str:
    p, q, error = rational_fit(f, points, top, bottom)
    tables = table(f"{name}_TOP", p) + table(f"{name}_BOTTOM", q) if bottom else table(name, p)
    return f"/* {what}; relative error {float(error):.0e}. */\n{tables}"


def atanh_remainder(square: mp.mpf) -> mp.mpf:
    s = mp.sqrt(square)
    return (2 * mp.atanh(s) - 2 * s) / s**3


def hazard_excess(z: mp.mpf) -> mp.mpf:
    return mp.npdf(z) / mp.ncdf(-z) - z


def stirling(order: int) -> Function:
    """The Stirling error or a derivative, made positive and of size 1, as a function of z^2."""

    def scaled(square: mp.mpf) -> mp.mpf:
        z = mp.sqrt(square)
        if order == 0:
            return z * (mp.loggamma(z + 1) - (z + 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)
        if order == 1:
            return z**2 * (mp.log(z) - mp.psi(0, z) - 1 / (2 * z))
        return z**3 * (mp.psi(1, z) - 1 / z - 1 / (2 * z * z))

    return scaled


def gauss_legendre(count: int) -> str:
    roots = [mp.cos(mp.pi * (count - i - 0.25) / (count + 0.5)) for i in range(count)]
    for _ in range(12):
        slopes = [
            count * (x * mp.legendre(count, x) - mp.legendre(count - 1, x)) / (x * x - 1)
            for x in roots
        ]
        roots = [x - mp.legendre(count, x) / s for x, s in zip(roots, slopes, strict=True)]
    weights = [1 / ((1 - x * x) * s * s) for x, s in zip(roots, slopes, strict=True)]
    nodes = table("GAUSS_NODES", [(x + 1) / 2 for x in roots])
    return f"/* Gauss-Legendre rule on [0, 1]. */\n{nodes}{table('GAUSS_WEIGHTS', weights)}"


def end_correction(pairs: int) -> str:
    """The midpoint Euler-Maclaurin terms, with derivatives replaced by central differences."""
    odd = range(1, 2 * pairs, 2)
    differences = mp.matrix([[2 * mp.mpf(j + 0.5) ** n for j in range(pairs)] for n in odd])
    terms = mp.matrix([-mp.bernpoly(n + 1, 0.5) / (n + 1) for n in odd])
    half = list(mp.lu_solve(differences, terms))
    return (
        f"/* Weights of f(k - {pairs}), ..., f(k + {pairs - 1}) that turn an integral from k - 1/2"
        " into a sum from k. */\n" + table("END_WEIGHTS", [-c for c in half[::-1]] + half)
    )


def count_tables() -> list[str]:
    logs_and_peaks = [mp.mpf(0), mp.mpf(0)]
    for k in range(1, 512):
        logs_and_peaks += [mp.log(k), k * mp.log(k) - k - mp.loggamma(k + 1)]
    return [
        "/* 4^k / k!. The power keeps the last of them from underflowing. */\n"
        + table("INVERSE_FACTORIALS", [mp.mpf(4) ** k / mp.factorial(k) for k in range(196)]),
        "/* For each k, log k and the log mass at k of the Poisson with mean k; 0 for k = 0. */\n"
        + table("LOGS_AND_PEAKS", logs_and_peaks),
    ]


def write_header(name: str, about: str, parts: list[str]) -> None:
    guard = f"CENSLIK_{name.upper()}_H"
    (FOLDER / f"{name}.h").write_text(
        f"/* Written by tools/make_coefficients.py. {about} */\n"
        f"#ifndef {guard}\n#define {guard}\n\n" + "\n".join(parts) + "\n#endif\n"
    )


def main() -> None:
    half_line = [4 * u / (1 - u) for u in chebyshev_points(0, 1, 120)]
    squares = [1 / u**2 for u in chebyshev_points(0, 1, 120)]
    parts = [
        fitted(
            "EXPM1",
            "(expm1(r) - r) / r^2 for |r| <= log(2) / 2",
            lambda r: (mp.expm1(r) - r) / r**2,
            chebyshev_points(-0.3466, 0.3466, 60),
            9,
        ),
        fitted(
            "ATANH",
            "2 (atanh(s) - s) / s^3 in s^2, for |s| <= 0.1716",
            atanh_remainder,
            chebyshev_points(0, 0.1716**2, 60),
            6,
        ),
        fitted(
            "WIDE_ATANH",
            "The same for |s| <= 1/3",
            atanh_remainder,
            chebyshev_points(0, 1 / 9, 60),
            10,
        ),
        fitted("HAZARD", "Normal hazard(z) - z for z >= 0", hazard_excess, half_line, 10, 11),
        fitted("STIRLING", "z S(z) in z^2, for z >= 1", stirling(0), squares, 7, 7),
        fitted("STIRLING_SLOPE", "-z^2 S'(z), likewise", stirling(1), squares, 7, 7),
        fitted("STIRLING_BEND", "z^3 S''(z), likewise", stirling(2), squares, 7, 7),
        gauss_legendre(24),
        end_correction(4),
    ]
    write_header(
        "coefficients",
        "Polynomials start at the constant term.\n"
        " * S is Stirling's error: log z! - (z + 1/2) log z + z - log(2 pi) / 2.",
        parts,
    )
    write_header("tables", "Functions of small counts, from 0 up.", count_tables())


if __name__ == "__main__":
    main()
