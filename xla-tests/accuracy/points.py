"""The arguments of the table: every magnitude, both signs, and the places where formulas go wrong."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

DIGAMMA_ROOT = 1.4616321449683623


def argument_sets(density: int) -> dict[str, dict[str, np.ndarray]]:
    rng = np.random.default_rng(density)
    single, double = Points(np.float32, rng, density), Points(np.float64, rng, density)
    return {"f32": single.real(), "f64": double.real(), "c64": single.complex(), "c128": double.complex()}


class Points:
    def __init__(self, dtype: Any, rng: np.random.Generator, density: int) -> None:
        self.dtype, self.rng, self.count = dtype, rng, 40 * density
        info = np.finfo(dtype)
        self.least, self.normal, self.most = map(float, (info.smallest_subnormal, info.tiny, info.max))
        self.epsilon = float(info.eps)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, self.count)

    def sizes(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def signed(self, values: np.ndarray) -> np.ndarray:
        return values * self.rng.choice([-1, 1], len(values))

    def anything(self) -> np.ndarray:
        return self.signed(self.sizes(self.least, self.most))

    def modest(self) -> np.ndarray:
        return self.signed(self.sizes(1e-3, 30))

    def near(self, *centres: float) -> np.ndarray:
        """At every distance, down to the last bit."""
        return self.rng.choice(centres, self.count) * (1 + self.signed(self.sizes(self.epsilon / 2, 0.5)))

    def real(self) -> dict[str, np.ndarray]:
        overflow, underflow = np.log(self.most), -np.log(self.least)
        special = [0, 0.5, 1, 2, 3, np.inf, np.nan, self.least, self.normal, self.most]
        special += [-x for x in special]
        either_sign = [
            self.sizes(1e-9, 1e9),
            self.sizes(1, 1e9),
            self.near(1),
            self.near(*np.pi / 2 * np.array([1, 2, 3, 4, 113, 10**6])),
            self.near(overflow, overflow + np.log(2), underflow, np.sqrt(underflow)),
            self.uniform(0, 1),
            self.uniform(0, 4),
            self.uniform(0, 30),
            self.uniform(0, underflow),
        ]
        gamma = [self.near(1, 2, DIGAMMA_ROOT), self.near(-1, -2, -7, -40), self.uniform(0, 9)]
        singles: list[ArrayLike] = [special, self.anything(), self.anything()]
        singles += [*map(self.signed, either_sign), *gamma]

        corners = np.array(list(itertools.product(special, repeat=2))).T
        angles = [corners, [self.anything(), self.anything()], [self.modest(), self.modest()]]
        bases = [
            self.near(1),
            1 + self.signed(self.sizes(2e-7, 1e-6)) / 2,
            abs(self.anything()),
            abs(self.modest()),
        ]
        powers = [[x, self.uniform(-underflow, overflow) / np.log(x)] for x in bases]
        powers += [[self.modest(), np.round(self.modest())], [self.modest(), self.modest()]]

        whole = [[np.ceil(self.uniform(1, 12)), x] for x in (self.modest(), self.uniform(-60, 60))]
        whole += [[np.ceil(self.uniform(1, 4)), self.sizes(1e-6, 1e9)]]
        series = [[1 + self.sizes(1e-6, 40), self.sizes(1e-3, 1e3)], [self.uniform(0, 4), self.modest()]]
        poles = np.array(list(itertools.product([-1, 0, 1, 2, 3, 2.5], [-20, -2, -0.5, 0, 1]))).T
        return {
            "singles": self.rows([[np.concatenate(singles)]]),
            "angles": self.rows(angles),
            "powers": self.rows([corners, *powers]),
            "orders": self.rows([poles, *([n - 1, x] for n, x in whole), *whole[:1]]),
            "series": self.rows([poles, *whole, *series]),
        }

    def complex(self) -> dict[str, np.ndarray]:
        def tiny() -> np.ndarray:
            return self.signed(self.sizes(self.least, 1e-3))

        def zero() -> np.ndarray:
            return self.signed(np.zeros(self.count))

        def ordinary() -> np.ndarray:
            return self.join(self.modest(), self.modest())

        def extreme() -> np.ndarray:
            return self.join(self.anything(), self.anything())

        def either_way(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return np.where(self.uniform(0, 1) < 0.5, self.join(x, y), self.join(y, x))

        ends = [self.least, -3 * self.least, self.normal, 1, -1, self.most, -0.7 * self.most]
        corners = self.join(*np.array(list(itertools.product(ends, repeat=2))).T)
        circle = np.exp(1j * self.uniform(-np.pi, np.pi)) * self.near(1)
        singles: list[ArrayLike] = [
            corners,
            ordinary(),
            extreme(),
            circle,
            circle - 1,
            self.join(*(self.signed(self.sizes(1e-12, 1)) for _ in range(2))),
            either_way(self.modest(), zero()),
            either_way(self.signed(self.near(1)), tiny()),
            either_way(
                self.signed(self.near(np.pi / 2, np.pi, 2 * np.pi)), self.signed(self.sizes(1e-12, 1))
            ),
            either_way(self.signed(self.near(np.log(self.most), 20)), self.modest()),
        ]
        pairs = [[ordinary(), ordinary()], [extreme(), extreme()], [ordinary() * tiny(), ordinary()]]
        pairs += [[corners, self.rng.permutation(corners)] for _ in range(2)]
        # Parts of very unequal size would put `atan2` within a rounding error of its cut.
        lengths, ratios = self.sizes(self.normal * 1e3, self.most / 1e3), self.sizes(1e-15, 1e15)
        angles = [[ordinary() * lengths, ordinary() * lengths], [ordinary() * ratios, ordinary()]]
        angles += [[ordinary(), ordinary()], [circle * 1j * self.near(1, -1) * (1 + 1e-5j), circle]]
        real = self.join(self.modest(), zero())
        powers = [
            [ordinary(), ordinary()],
            [ordinary(), np.round(real)],
            [real, ordinary()],
            [circle, 50 * real],
        ]
        powers += [[z, self.join(self.rng.uniform(-1, 1, len(z)), 0)] for z in (corners, extreme())]
        sets = {"singles": [[z] for z in singles], "pairs": pairs, "angles": angles, "powers": powers}
        return {name: self.rows(groups) for name, groups in sets.items()}

    @staticmethod
    def join(real: np.ndarray, imaginary: Any) -> np.ndarray:
        """Keeps the signs of zeros, which arithmetic would lose."""
        z = real.astype(np.complex128)
        z.imag = imaginary
        return z

    def rows(self, groups: list[Any]) -> np.ndarray:
        joined = np.concatenate(groups, axis=1)
        return joined.astype(np.result_type(self.dtype, 1j) if np.iscomplexobj(joined) else self.dtype)
