#!/usr/bin/env python3
"""Writes the table of true values that `tests/suite/reference.rs` checks every function against.

Values come from mpmath, with hundreds of bits to spare, and are rounded once. It has no signed zeros or
infinities, so for those arguments a real function's value is NumPy's or SciPy's, which follow C99.

For each TYPE and function, `TYPE/NAME` holds the values, `TYPE/NAME/scale` the size that errors are measured
against if that is not the value's own, and `TYPE/SET` each set of arguments, with a row for each operand.
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
import scipy.special

from points import argument_sets

Function = Callable[..., Any]


def clamp(x: Any) -> Any:
    """Far past where `exp` overflows, mpmath would only take longer to say the same."""
    return max(-5000, min(5000, x))


def real_part_clamped(function: Function) -> Function:
    return lambda z: function(mp.mpc(clamp(z.real), z.imag))


def turned(function: Function, back: complex) -> Function:
    """A circular function from its hyperbolic twin."""
    return lambda z: back * real_part_clamped(function)(1j * z)


def is_pole(x: Any) -> bool:
    return bool(x <= 0 and mp.isint(x))


def lgamma(x: Any) -> Any:
    return mp.inf if is_pole(x) else mp.re(mp.loggamma(x))


def digamma(x: Any) -> Any:
    if is_pole(x):
        return mp.nan
    return mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def zeta(s: Any, q: Any, size: Function = lambda term: term) -> Any:
    """StableHLO's conventions at the poles and outside the domain, and elsewhere the series itself."""
    if s == 1:
        return mp.inf
    if s < 1 or (q <= 0 and not mp.isint(s)):
        return mp.nan
    if is_pole(q):
        return mp.inf if s % 2 == 0 else mp.nan
    # mpmath's own is accurate only next to 1, and these values can be tiny.
    with mp.extraprec(int(s * mp.log(abs(q) + 2, 2))):
        count = max(0, int(mp.ceil(-q)))
        return mp.fsum(size((q + k) ** -s) for k in range(count)) + mp.zeta(s, q + count)


def polygamma(n: Any, x: Any, size: Function = lambda term: term) -> Any:
    if n < 0 or not mp.isint(n):
        return mp.nan
    return digamma(x) if n == 0 else (-1) ** (n + 1) * mp.factorial(n) * zeta(n + 1, x, size)


def power(x: Any, y: Any) -> Any:
    if x < 0 and not mp.isint(y):
        return mp.nan
    return (-1 if x < 0 and y % 2 else 1) * mp.exp(clamp(y * mp.log(abs(x))))


def complex_atan2(y: Any, x: Any) -> Any:
    return -1j * mp.log((x + 1j * y) / mp.sqrt(x * x + y * y))


def logistic(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


# The function in high precision, and at zeros, infinities and NaN. A complex value means NaN.
REAL: dict[str, tuple[Function, Function]] = {
    "acos": (mp.acos, np.arccos),
    "acosh": (mp.acosh, np.arccosh),
    "asin": (mp.asin, np.arcsin),
    "asinh": (mp.asinh, np.arcsinh),
    "atan": (mp.atan, np.arctan),
    "atan2": (mp.atan2, np.arctan2),
    "atanh": (mp.atanh, np.arctanh),
    "bessel_i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), scipy.special.i1e),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), np.cbrt),
    "cosh": (lambda x: mp.cosh(clamp(x)), np.cosh),
    "cosine": (mp.cos, np.cos),
    "digamma": (digamma, lambda x: x if x > 0 else np.nan),
    "erf": (lambda x: mp.erf(clamp(x)), scipy.special.erf),
    "erf_inv": (lambda x: mp.erfinv(x) if abs(x) <= 1 else mp.nan, scipy.special.erfinv),
    "erfc": (lambda x: mp.erfc(clamp(x)), scipy.special.erfc),
    "exponential": (lambda x: mp.exp(clamp(x)), np.exp),
    "exponential_minus_one": (lambda x: mp.expm1(clamp(x)), np.expm1),
    "lgamma": (lgamma, lambda x: x if np.isnan(x) else np.inf),
    "log": (mp.log, np.log),
    "log_plus_one": (mp.log1p, np.log1p),
    "logistic": (lambda x: logistic(clamp(x)), scipy.special.expit),
    "polygamma": (polygamma, lambda n, x: polygamma(mp.mpf(n), mp.mpf(x))),
    "power": (power, np.float_power),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), lambda x: 1 / np.sqrt(x)),
    "sine": (mp.sin, np.sin),
    "sinh": (lambda x: mp.sinh(clamp(x)), np.sinh),
    "sqrt": (mp.sqrt, np.sqrt),
    "tan": (mp.tan, np.tan),
    "tanh": (lambda x: mp.tanh(clamp(x)), np.tanh),
    "zeta": (zeta, lambda s, q: zeta(mp.mpf(s), mp.mpf(q))),
}

COMPLEX: dict[str, Function] = {
    "abs": abs,
    "acos": mp.acos,
    "acosh": mp.acosh,
    "asin": mp.asin,
    "asinh": mp.asinh,
    "atan": mp.atan,
    "atan2": complex_atan2,
    "atanh": mp.atanh,
    "cbrt": mp.cbrt,
    "cosh": real_part_clamped(mp.cosh),
    "cosine": turned(mp.cosh, 1),
    "divide": lambda a, b: a / b,
    "exponential": real_part_clamped(mp.exp),
    "exponential_minus_one": real_part_clamped(lambda z: mp.exp(z) - 1),
    "log": mp.log,
    "log_plus_one": lambda z: mp.log(1 + z),
    "logistic": real_part_clamped(logistic),
    "power": lambda a, b: real_part_clamped(mp.exp)(b * mp.log(a)),
    "rsqrt": lambda z: 1 / mp.sqrt(z),
    "sign": lambda z: z / abs(z),
    "sine": turned(mp.sinh, -1j),
    "sinh": real_part_clamped(mp.sinh),
    "sqrt": mp.sqrt,
    "tan": turned(mp.tanh, -1j),
    "tanh": real_part_clamped(mp.tanh),
}

# Functions with zeros that come of cancellation, and the size of what cancels.
REAL_SCALES: dict[str, Function] = {
    "digamma": lambda x: 1 + abs(digamma(1 - x)) if x < 0 else 0,
    "lgamma": lambda x: 1 + lgamma(1 - x) if x < 0 else 0,
    "polygamma": lambda n, x: abs(polygamma(n, mp.mpf(x), abs)) if n else REAL_SCALES["digamma"](x),
    "zeta": lambda s, q: zeta(s, q, abs),
}
# Rounding the logarithm moves a power by this much.
COMPLEX_SCALES: dict[str, Function] = {
    "power": lambda a, b: abs(COMPLEX["power"](a, b)) * (1 + abs(b * mp.log(a))),
}
SETS = {"atan2": "angles", "divide": "pairs", "power": "powers", "polygamma": "orders", "zeta": "series"}


def bits_for(parts: list[float]) -> int:
    """Enough to add 1 to the square of any of them exactly."""
    return 200 + 2 * max((abs(math.frexp(part)[1]) for part in parts), default=0)


def real_value(function: Function, special: Function, arguments: list[float]) -> float:
    if not all(math.isfinite(x) and x != 0 for x in arguments):
        return float(special(*arguments))
    with mp.workprec(200):
        value = function(*map(mp.mpf, arguments))
        return math.nan if mp.im(value) != 0 else rounded(mp.re(value))


def complex_value(function: Function, arguments: list[complex]) -> complex:
    bits = bits_for([part for z in arguments for part in (z.real, z.imag)])
    with mp.workprec(2 * bits + 200):
        # The sign of a zero picks the side of a cut.
        def exact(x: float) -> Any:
            return mp.mpf(x) if x else mp.ldexp(math.copysign(1, x), -bits)

        value = function(*(mp.mpc(exact(z.real), exact(z.imag)) for z in arguments))
        return complex(rounded(mp.re(value)), rounded(mp.im(value)))


def rounded(x: Any) -> float:
    """A value too small for any type keeps its sign."""
    return math.copysign(float(x), -1 if x < 0 else 1)


def tabulate(ty: str, sets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    table = {f"{ty}/{name}": rows for name, rows in sets.items()}
    is_complex = ty.startswith("c")
    for name in COMPLEX if is_complex else REAL:
        arguments = sets[SETS.get(name, "singles")]
        rows = arguments.T.tolist()
        values: list[Any]
        if is_complex:
            values = [complex_value(COMPLEX[name], row) for row in rows]
        else:
            values = [real_value(*REAL[name], row) for row in rows]
        table[f"{ty}/{name}"] = np.array(values).astype(arguments.dtype)
        if scale := (COMPLEX_SCALES if is_complex else REAL_SCALES).get(name):
            special = scale if name == "polygamma" else lambda *_: 0
            sizes = [
                complex_value(scale, row).real if is_complex else real_value(scale, special, row)
                for row in rows
            ]
            table[f"{ty}/{name}/scale"] = np.nan_to_num(sizes)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("table.npz"))
    parser.add_argument("--density", type=int, default=1, help="times as many random arguments")
    options = parser.parse_args()
    table: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        for ty, sets in argument_sets(options.density).items():
            table |= tabulate(ty, sets)
    np.savez_compressed(options.output, **table)


if __name__ == "__main__":
    main()
