"""Restricted maximum likelihood for λ, the ratio of the genetic variance to the residual one.

With A the kinship beside the covariates and y the residual response, REML minimises the deviance

    df log yᵀ(I + λA)⁻¹y + log |I + λA|.

Both terms are dear to compute and very smooth in log(1 + λe), where e is A's largest eigenvalue.
So they are computed on an even lattice in that variable, and interpolated in a window of its nodes.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from screening_kernels.linalg.products import matmul
from screening_kernels.mixed.krylov import Quadrature

SPACING = 0.5
# The nodes of a window. Seven give λ to about four digits, and five to about three.
WIDE = 7
NARROW = 5
NEWTON_STEPS = 3
# A deviance that curves less than this does not depend on λ, as when the kinship is the identity.
FLAT = 1e-8


class Lattice(NamedTuple):
    """The values of λ from 0 up. A *place* on it is a node's number, or lies between two."""

    eigenvalue: float
    size: int

    @classmethod
    def up_to(cls, ratio: float, eigenvalue: float) -> "Lattice":
        """The nodes as far as some λ."""
        return cls(eigenvalue, max(int(np.log1p(ratio * eigenvalue) / SPACING) + 1, WIDE))

    def ratio(self, place: np.ndarray | int) -> np.ndarray:
        """λ at some places."""
        return np.expm1(SPACING * place) / self.eigenvalue

    def place(self, ratio: np.ndarray) -> np.ndarray:
        """The places of some values of λ."""
        return np.log1p(ratio * self.eigenvalue) / SPACING

    def slope(self, place: np.ndarray) -> np.ndarray:
        """The derivative of λ by the place."""
        return SPACING * np.exp(SPACING * place) / self.eigenvalue

    def window(self, place: np.ndarray, width: int) -> np.ndarray:
        """(k, width): the nodes around each place."""
        first = (np.rint(place).astype(int) - width // 2).clip(0, self.size - width)
        return first[:, None] + np.arange(width)


class Interpolant(NamedTuple):
    """The polynomials through some values on windows of the lattice, one for each window."""

    middle: np.ndarray  # (k,): the place about which it is expanded
    coefficients: np.ndarray  # (width, k)

    @classmethod
    def through(cls, window: np.ndarray, values: np.ndarray) -> "Interpolant":
        """From nodes (k, width) and the values there."""
        half = window.shape[1] // 2
        powers = polynomial.polyvander(np.arange(-half, half + 1), 2 * half)
        return cls(window[:, half], matmul(np.linalg.inv(powers), values.T))

    def at(self, place: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Each polynomial, or one of its derivatives, at its own place."""
        coefficients = polynomial.polyder(self.coefficients, derivative)
        return polynomial.polyval(place - self.middle, coefficients, tensor=False)

    def minimum(self) -> np.ndarray:
        """The place within its window where each is least: by a grid, and then Newton's method."""
        half = len(self.coefficients) // 2
        grid, step = np.linspace(-half, half, 8 * half + 1, retstep=True)
        place = self.middle + grid[polynomial.polyval(grid, self.coefficients).argmin(axis=1)]
        for _ in range(NEWTON_STEPS):
            curvature = self.at(place, 2)
            move = self.at(place, 1) / np.where(curvature > 0, curvature, np.inf)
            place = (place - move.clip(-step, step)).clip(self.middle - half, self.middle + half)
        return place


class Estimate(NamedTuple):
    """Where the deviances of some problems are least."""

    place: np.ndarray
    curvature: np.ndarray  # the second derivative by the place


def least_deviance(
    lattice: Lattice, responses: Quadrature, traces: Quadrature, df: np.ndarray | None
) -> Estimate:
    """REML from the rules (q, …) for each response's quadratic form, and for the trace of its matrix.

    Without `df` the residual variance is known to be 1, as it is for a family's working response.
    """
    deviances = np.empty((len(responses.nodes), lattice.size))
    for node in range(lattice.size):
        ratio = lattice.ratio(node)
        squares = (responses.weights / (1 + ratio * responses.nodes)).sum(axis=1)
        log_determinant = (traces.weights * np.log1p(ratio * traces.nodes)).sum(axis=1)
        deviances[:, node] = log_determinant + (squares if df is None else df * np.log(squares))
    window = lattice.window(deviances.argmin(axis=1), WIDE)
    curve = Interpolant.through(window, np.take_along_axis(deviances, window, axis=1))
    place = curve.minimum()
    return Estimate(place, curve.at(place, 2))


def heritability(
    lattice: Lattice, estimate: Estimate, mean_diagonal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The genetic share of the variance, and its standard error from the observed information."""
    genetic = lattice.ratio(estimate.place) * mean_diagonal
    slope = lattice.slope(estimate.place) * mean_diagonal / (1 + genetic) ** 2
    variance = np.full(len(genetic), np.inf)
    np.divide(2 * slope**2, estimate.curvature, out=variance, where=estimate.curvature > 0)
    is_flat = np.abs(estimate.curvature) < FLAT
    return np.where(is_flat, np.nan, genetic / (1 + genetic)), np.sqrt(variance)
