"""Fits the polynomials of src/spotweld/math and writes them to coefficients.h.

Each is a weighted minimax fit. Coefficients are rounded to their dtype one at a time, lowest power
first, and the rest are fitted again to absorb that rounding. Needs numpy, mpmath and clang-format.
"""

import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

Real: TypeAlias = Any  # mpmath has no type annotations.
Function: TypeAlias = Callable[[Real], Real]
Array: TypeAlias = NDArray[np.float64]

HEADER = Path(__file__).resolve().parents[1] / "src/spotweld/math/coefficients.h"
ROUND: dict[str, Callable[[Real], float]] = {"f32": lambda x: float(np.float32(x)), "f64": float}
SAMPLES = 400
LAWSON_STEPS = 150

mp.mp.dps = 60
STIRLING_OFFSET = (mp.log(2 * mp.pi) - 1) / 2


@dataclass(frozen=True)
class Polynomial:
    """Approximates `target` on `interval`, so as to minimise the greatest error times `weight`."""

    name: str
    meaning: str
    target: Function
    weight: Function
    interval: tuple[float, float]
    degrees: dict[str, int]


@dataclass(frozen=True)
class Constant:
    """A number as a sum of `parts` floats, largest first."""

    name: str
    meaning: str
    value: Real
    parts: int


def series_tail(
    name: str, meaning: str, f: Function, interval: tuple[float, float], **degrees: int
) -> Polynomial:
    """P such that f(x) = x + x^2 P(x), to a small relative error."""
    return Polynomial(
        name, meaning, lambda x: (f(x) - x) / x**2, lambda x: x**2 / f(x), interval, degrees
    )


def odd_tail(name: str, f: Function, limit: float, **degrees: int) -> Polynomial:
    """P such that f(x) = x + x^3 P(x^2) up to `limit`, to a small relative error."""

    def ratio(z: Real) -> Real:
        return f(mp.sqrt(z)) / mp.sqrt(z)

    return Polynomial(
        name,
        f"{name.lower()}(x) = x + x^3 P(x^2)",
        lambda z: (ratio(z) - 1) / z,
        lambda z: z / ratio(z),
        (0, limit**2),
        degrees,
    )


def exp2m1(x: Real) -> Real:
    return mp.expm1(x * mp.ln2)


def exponential(name: str, formula: str, log_base: Real, limit: float) -> Polynomial:
    """P such that base^r = 1 + r P(r), to few ULPs: floats are twice as dense below 1 as above."""
    return Polynomial(
        name,
        f"{formula} = 1 + r P(r)",
        lambda r: mp.expm1(r * log_base) / r,
        lambda r: 2 * r if r < 0 else r,
        (-limit, limit),
        {"f32": 4, "f64": 10},
    )


def exponentials() -> Iterator[Polynomial]:
    reduced = (-0.3466, 0.3466)
    half = (-0.5, 0.5)
    yield exponential("Exp", "exp(r)", 1, reduced[1])
    yield exponential("Exp2", "2^r", mp.ln2, half[1])
    yield Polynomial(
        "Exp2m1",
        "2^r - 1 = r P(r)",
        lambda r: exp2m1(r) / r,
        lambda r: r / exp2m1(r),
        half,
        {"f32": 5},
    )
    yield Polynomial(
        "WideExp2",
        "2^r = 1 + r P(r), for f32 results computed in f64",
        lambda r: exp2m1(r) / r,
        lambda r: r / 2**r,
        half,
        {"f64": 5},
    )
    yield series_tail("Expm1", "expm1(r) = r + r^2 P(r)", mp.expm1, reduced, f32=4, f64=10)
    yield series_tail(
        "HalfExpm1",
        "expm1(2r) / 2 = r + r^2 P(r)",
        lambda r: mp.expm1(2 * r) / 2,
        (-0.1733, 0.1733),
        f32=4,
        f64=10,
    )
    yield odd_tail("Sinh", mp.sinh, 1, f32=2, f64=6)


def logarithms() -> Iterator[Polynomial]:
    meaning = "log1p(f) = f + f^2 P(f)"
    reduced = (-0.2929, 0.4143)
    yield series_tail("Log", meaning, mp.log1p, reduced, f32=7, f64=20)
    yield series_tail("LogOfFraction", meaning, mp.log1p, (0, 1), f32=7)
    yield series_tail(
        "WideLog", f"{meaning}, for f32 results computed in f64", mp.log1p, reduced, f64=11
    )
    yield Polynomial(
        "Atanh",
        "2 atanh(s) = 2 s + s^3 (2/3 + s^2 P(s^2))",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2,
        (0, 0.02945),
        {"f64": 7},
    )


def trigonometric() -> Iterator[Polynomial]:
    limit = 0.83  # More than pi / 4: the quadrant of a large argument is an estimate.
    yield odd_tail("Sin", mp.sin, limit, f32=2, f64=5)
    yield Polynomial(
        "Cos",
        "cos(x) = 1 + x^2 P(x^2)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        (0, limit**2),
        {"f32": 3, "f64": 6},
    )
    yield odd_tail("Asin", mp.asin, 0.5, f32=4, f64=11)
    yield odd_tail("Atan", mp.atan, 1, f32=7, f64=19)


def gaussian() -> Iterator[Polynomial]:
    def normal_tail(a: Real) -> Real:
        return mp.ncdf(-a)

    def erfc_factor(v: Real) -> Real:
        u = v + 0.5
        a = 3 * u / (1 - u)
        return (mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a) - 1) / u

    yield Polynomial(
        "ErfExponent",
        "erf(a) = 1 - 2^(a P(a))",
        lambda a: mp.log(mp.erfc(a), 2) / a,
        lambda a: a * mp.ln2 * mp.erfc(a) / mp.erf(a),
        (0, 4),
        {"f32": 7},
    )
    yield Polynomial(
        "NormalExponent",
        "normal_cdf(-a) = 2^(a P(a)) / 2",
        lambda a: mp.log(2 * normal_tail(a), 2) / a,
        # The absolute error, until the tail is so small that the relative error matters more.
        lambda a: a * mp.ln2 * max(normal_tail(a), 1e-6),
        # Beyond this P only has to keep falling. See kVanished in gaussian.cpp.
        (0, 5.5),
        {"f32": 5},
    )
    yield Polynomial(
        "Erf",
        "erf(x) = x + x P(x^2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: 1,
        (0, 1),
        {"f64": 11},
    )
    yield Polynomial(
        "ErfTail",
        "erfc(a) = exp(-a^2) P(1 / a - 1/2)",
        lambda v: mp.erfc(1 / (v + 0.5)) * mp.exp((v + 0.5) ** -2),
        # Only the error of erf matters.
        lambda v: max(mp.exp(-((v + 0.5) ** -2)), 1e-7),
        (1 / 6 - 0.5, 0.5),
        {"f64": 18},
    )
    yield Polynomial(
        "Erfc",
        "erfc(a) = exp(-a^2) (1 + u P(u - 1/2)) / (1 + 2a), where u = a / (a + 3)",
        erfc_factor,
        lambda v: v + 0.5,
        (-0.5, 0.402),
        {"f32": 9, "f64": 22},
    )


def gamma() -> Iterator[Polynomial]:
    def over_roots(t: Real) -> Real:
        return mp.loggamma(t + 2) / (t * (t + 1))

    yield Polynomial(
        "Lgamma",
        "lgamma(2 + t) = t (t + 1) P(t), for f32 results computed in f64",
        over_roots,
        lambda t: 1 / over_roots(t),
        (-1, 1),
        {"f64": 15},
    )
    yield Polynomial(
        "Stirling",
        "lgamma(x) = (x - 1/2) (log(x) - 1) + P(1 / x), for f32 results computed in f64",
        lambda w: mp.loggamma(1 / w) - (1 / w - 0.5) * (-mp.log(w) - 1),
        lambda w: 1 / mp.loggamma(1 / w),
        (0, 1 / 3),
        {"f64": 6},
    )
    yield Polynomial(
        "FullLgamma",
        "lgamma(2 + t) = t (t + 1) P(t)",
        over_roots,
        lambda t: 1 / over_roots(t),
        (-1, 1),
        {"f64": 28},
    )

    def stirling_tail(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return (mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1) - STIRLING_OFFSET) * x

    yield Polynomial(
        "FullStirling",
        "lgamma(x) = (x - 1/2) (log(x) - 1) + kStirlingOffset + P(1 / x^2) / x",
        stirling_tail,
        mp.sqrt,
        (0, 1 / 9),
        {"f64": 10},
    )
    yield Polynomial(
        "SinPi",
        "sin(pi x) / pi = x + x^3 P(x^2)",
        lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        (0, 0.25),
        {"f64": 7},
    )


def constants() -> Iterator[Constant]:
    yield Constant("Ln2", "log(2)", +mp.ln2, 2)
    yield Constant("HalfPi", "pi / 2", mp.pi / 2, 3)
    yield Constant("Log10Of2", "log10(2)", mp.log10(2), 2)
    yield Constant("Log10OfE", "log10(e)", mp.log10(mp.e), 2)
    yield Constant("TwoThirds", "2 / 3", mp.mpf(2) / 3, 2)
    yield Constant("StirlingOffset", "(log(2 pi) - 1) / 2", STIRLING_OFFSET, 1)


def minimax(basis: Array, values: Array) -> Array:
    """The combination of the columns whose greatest error is least, by Lawson's iteration."""
    orthonormal, triangle = np.linalg.qr(basis)
    emphasis = np.ones_like(values)
    for _ in range(LAWSON_STEPS):
        weighted = orthonormal.T * emphasis
        solution = np.linalg.solve(weighted @ orthonormal, weighted @ values)
        emphasis *= np.abs(values - orthonormal @ solution)
        emphasis = emphasis / emphasis.max() + 1e-9
    return np.asarray(np.linalg.solve(triangle, solution), dtype=np.float64)


def fit(polynomial: Polynomial, dtype: str) -> list[float]:
    """The coefficients, lowest power first."""
    low, high = polynomial.interval
    angles = [mp.pi * (i + 0.5) / SAMPLES for i in range(SAMPLES)]
    points = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    targets = [polynomial.target(x) for x in points]
    weights = np.array([abs(float(polynomial.weight(x))) for x in points])
    count = polynomial.degrees[dtype] + 1
    basis = np.vander(np.array(points, dtype=np.float64), count, increasing=True) * weights[:, None]
    coefficients = [mp.mpf(0)] * count

    def errors() -> Array:
        exact = [
            y - mp.polyval(coefficients[::-1], x) for x, y in zip(points, targets, strict=True)
        ]
        return np.asarray(np.array(exact) * weights, dtype=np.float64)

    def refine(first: int) -> None:
        # Errors are exact and only the correction is float64, so precision is not limited to it.
        for power, step in enumerate(minimax(basis[:, first:], errors()), first):
            coefficients[power] += step

    refine(0)
    for power in range(count):
        refine(power)
        coefficients[power] = mp.mpf(ROUND[dtype](coefficients[power]))
    print(f"{polynomial.name:16}{dtype}  weighted error {np.abs(errors()).max():.2e}")
    return [float(c) for c in coefficients]


def normal_pieces() -> str:
    """Cubics for normal_cdf(-a), numbered as in piecewise_normal_cdf in gaussian.cpp."""
    edges = [(2 ** (1 + i // 16) * (1 + i % 16 / 16) - 2) / 1.1 for i in range(32)]
    cubics = []
    for piece in pairwise(edges):
        if piece[0] == 0:  # It starts from exactly 1/2.
            rest = Polynomial(
                "NormalPiece", "", lambda a: (mp.ncdf(-a) - 0.5) / a, abs, piece, {"f32": 2}
            )
            cubics.append([0.5, *fit(rest, "f32")])
        else:
            whole = Polynomial(
                "NormalPiece", "", lambda a: mp.ncdf(-a), lambda a: 1, piece, {"f32": 3}
            )
            cubics.append(fit(whole, "f32"))
    by_power = np.array([*cubics, [0.0] * 4]).T.ravel().tolist()
    return (
        "// normal_cdf(-a) in 32 pieces, of which the last is 0.\n"
        f"inline constexpr std::array kNormalPieces{{{', '.join(map(repr, by_power))}}};\n"
    )


def digits_of_two_over_pi() -> str:
    """Enough for the largest float64. See quarter_turns_in in trigonometric.cpp."""
    bits, count = 53, 23
    with mp.workprec(bits * (count + 2)):
        whole = int(mp.ldexp(2 / mp.pi, bits * count))
    digits = [float((whole >> (bits * place)) % 2**bits) for place in reversed(range(count))]
    return (
        "// 2 / pi in base 2^53, after the point.\n"
        f"inline constexpr std::array kDigitsOfTwoOverPi{{{', '.join(map(repr, digits))}}};\n"
    )


def split(constant: Constant, dtype: str) -> list[float]:
    parts: list[float] = []
    for _ in range(constant.parts):
        parts.append(ROUND[dtype](constant.value - mp.fsum(parts)))
    return parts


def declare(name: str, comment: str, rows: dict[str, list[float]]) -> str:
    arrays = [
        f"inline constexpr std::array k{name}{dtype.upper()}{{{', '.join(map(repr, row))}}};\n"
        for dtype, row in rows.items()
    ]
    fields = [f"k{name}{dtype.upper()}" if dtype in rows else "{}" for dtype in ROUND]
    return (
        f"// {comment}\n{''.join(arrays)}inline constexpr Table k{name}{{{', '.join(fields)}}};\n"
    )


def declarations() -> Iterator[str]:
    for c in constants():
        rows = {dtype: split(c, dtype) for dtype in ROUND}
        yield declare(c.name, f"{c.meaning}, as a sum.", rows)
    for family in (exponentials, logarithms, trigonometric, gaussian, gamma):
        for p in family():
            rows = {dtype: fit(p, dtype) for dtype in p.degrees}
            yield declare(
                p.name, f"{p.meaning}. P on [{p.interval[0]:.4g}, {p.interval[1]:.4g}].", rows
            )


def main() -> None:
    lines = [
        "// Generated by tools/fit_polynomials.py. Do not edit.",
        "#pragma once",
        "#include <array>\n",
        '#include "spotweld/math/polynomial.h"\n',
        "namespace spotweld::math {\n",
        *declarations(),
        normal_pieces(),
        digits_of_two_over_pi(),
        "}  // namespace spotweld::math\n",
    ]
    HEADER.write_text("\n".join(lines))
    subprocess.run(["clang-format", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
