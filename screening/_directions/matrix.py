"""X as a float64 linear map, with its least-squares and ridge inverses. Vectors are (R, p, length)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from screening._data.covariance import Covariance
from screening._data.design import Design
from screening._passes.grams import Tiles
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.threads import cores, in_parallel, one_blas_thread
from screening._sources.streaming import EVERYTHING
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.spectrum import Singular, Spectrum, singular_of_factor, storage_error

# A Gram matrix loses digits of the eigenvalues below this share of its largest.
WELL_CONDITIONED = 1e-6
# The error of a factor that was found from two Gram matrices, as a share of its norm.
REFINED_ERROR = 1e-13


@dataclass(frozen=True)
class Matrix(Tiles):
    """Tiles cut the longer side of X, and are turned so that it comes last."""

    @classmethod
    def of(cls, design: Design, replicates: slice, resources: Resources) -> "Matrix":
        shape = replicates.stop - replicates.start, design.shape[-2]
        return cls(design, replicates.start, np.broadcast_to(1.0, shape), resources)

    @classmethod
    def panels(cls, design: Design, each: int, resources: Resources) -> Iterator["Matrix"]:
        """As many replicates at a time as memory allows, if each needs `each` bytes."""
        for part in slices(design.source.shape[0], resources.memory.panel_size(each)):
            yield cls.of(design, part, resources)

    @property
    def replicates(self) -> slice:
        return slice(self.first_replicate, self.first_replicate + len(self.weights))

    @property
    def wide(self) -> bool:
        return self.design.shape[-2] <= self.design.shape[-1]

    @property
    def long_axis(self) -> Axis:
        return Axis.COLUMNS if self.wide else Axis.ROWS

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return self._inward(vectors) if self.wide else self.outward(vectors)

    def transposed_times(self, vectors: np.ndarray) -> np.ndarray:
        return self.outward(vectors) if self.wide else self._inward(vectors)

    def outward(
        self, vectors: np.ndarray, reduce: Callable[[Any], Any] = lambda v: v
    ) -> np.ndarray:
        """From the shorter side to the longer. `reduce` may shorten the axis p, a tile at a time."""
        count = reduce(vectors[:1, :, :0]).shape[1]
        length = max(self.design.shape[-2:])
        product = np.zeros((len(self.weights), count, length))

        def multiply(tile: Tile) -> list[np.ndarray]:
            own = product[tile.replicates, :, tile.part]
            with np.errstate(all="ignore"):
                found = np.asarray(reduce(matmul(tile.of_replicates(vectors), self._turned(tile))))
            own[...] = found[: len(own), :, : own.shape[2]]
            return [own]

        with one_blas_thread():
            self.each_tile(self.long_axis, multiply, "multiplying X", product)
        return product

    def _inward(self, vectors: np.ndarray) -> np.ndarray:
        def terms(tile: Tile) -> list[AnyArray]:
            z = self._turned(tile)
            with np.errstate(all="ignore"):
                return [matmul(tile.of_lines(vectors), z.mT)]

        return self.summed(self.long_axis, terms, "multiplying X")[0]

    def short_gram(self, noise: Covariance, mixing: np.ndarray | None) -> np.ndarray:
        """Of X whitened, on its shorter side; or of the combinations `mixing` (R, k, k) of that side."""
        if self.wide:
            if mixing is None:
                return noise.whiten(noise.whiten(self._gram(None, None)).mT)
            return self._gram(noise.whiten_transposed(mixing), None)
        if noise.factor is None:
            return self._gram(mixing, np.broadcast_to(noise.variances**-0.5, self.weights.shape))
        # Correlated rows cannot be cut apart, but a tall X is smaller than their covariance.
        whole = self.design._finite_block(self.replicates, EVERYTHING, EVERYTHING)
        z = noise.whiten(np.asarray(whole, float).mT)
        return _gram_of(z if mixing is None else matmul(mixing, z))

    def _gram(self, mixing: np.ndarray | None, scales: np.ndarray | None) -> np.ndarray:
        def terms(tile: Tile) -> list[AnyArray]:
            z = self._turned(tile)
            with np.errstate(all="ignore"):
                z = z if scales is None else z * tile.of_lines(scales[:, None])
                return [_gram_of(z if mixing is None else matmul(tile.of_replicates(mixing), z))]

        return self.summed(self.long_axis, terms, "multiplying X")[0]

    def _turned(self, tile: Tile) -> AnyArray:
        values = self.resources.placement.for_products(tile.padded(), np.float64)
        return values if self.wide else values.mT


class Inverse:
    """C = (Xᵀ A⁻¹ X + α I)⁺ Xᵀ A⁻¹, for the `assumed` covariance A. C itself is never formed."""

    def __init__(self, X: Matrix, assumed: Covariance) -> None:
        self.X = X
        self.assumed = assumed
        values, vectors = _on_all_cores(np.linalg.eigh, X.short_gram(assumed, None))
        self.well_conditioned = bool((values[:, 0] > WELL_CONDITIONED * values[:, -1]).all())
        if self.well_conditioned:  # every direction counts
            self.values = values
            vectors = vectors.mT
        else:
            self.values, vectors, _ = self._refined(values, vectors)
        self.rank = vectors.any(axis=2).sum(axis=1)
        self.basis = assumed.whiten_transposed(vectors) if X.wide else vectors

    def _refined(self, values: np.ndarray, vectors: np.ndarray) -> Spectrum:
        """A second Gram matrix, of X with the first one divided out, has the digits that it lost."""
        largest = np.where(values[:, -1:] > 0, values[:, -1:], 1)
        root = np.sqrt(np.maximum(values, 1e-14 * largest))[:, None]
        rest, turn = _on_all_cores(
            np.linalg.eigh, self.X.short_gram(self.assumed, (vectors / root).mT)
        )
        factor = matmul(vectors * root, turn * np.sqrt(rest.clip(0))[:, None])
        error = max(REFINED_ERROR, storage_error(self.X.design.dtype))
        return Singular(
            *_on_all_cores(partial(singular_of_factor, relative=error), factor)
        ).spectrum

    def _shrunk(self, vectors: np.ndarray, alphas: Any = 0.0) -> np.ndarray:
        along = matmul(vectors, self.basis.mT) / (self.values[:, None] + np.expand_dims(alphas, -1))
        return matmul(along, self.basis)

    def times(self, y: np.ndarray) -> np.ndarray:
        """C y, at α = 0."""

        def solve(y: np.ndarray) -> np.ndarray:
            if self.X.wide:
                return self.X.transposed_times(self._shrunk(y))
            return self._shrunk(self.X.transposed_times(self.assumed.solve(y)))

        # These are normal equations, whose error grows with the square of the condition.
        coef = solve(y)
        return coef if self.well_conditioned else coef + solve(y - self.X.times(coef))

    def response_to(
        self, vectors: np.ndarray, images: np.ndarray, alphas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cᵀ v, (R, L, n), and vᵀ C X θ, (R, L), at each of the (R, L) penalties.

        `vectors` (R, 2, m) are θ and v, and `images` are X times them.
        """
        if self.X.wide:
            a = self._shrunk(images[:, 1:], alphas)
            return a, dots(a, images[:, :1])
        kept = self.values[:, None] / (self.values[:, None] + alphas[..., None])
        mean = dots(kept, matmul(vectors, self.basis.mT).prod(axis=1, keepdims=True))
        return self.assumed.solve(self.X.times(self._shrunk(vectors[:, 1:], alphas))), mean

    def spread(self, noise: Covariance) -> tuple[np.ndarray, np.ndarray]:
        """At α = 0: the diagonal (R, m) of C W Cᵀ, and the trace (R,) of A⁻¹ X C W, for W = `noise`."""

        def squares(vectors: AnyArray) -> AnyArray:
            return (vectors**2).sum(axis=1, keepdims=True)

        root = np.sqrt(self.values)[..., None]
        left = self.basis if self.X.wide else self.assumed.solve(self.X.times(self.basis / root))
        left = noise.colour_transposed(left)
        if self.X.wide:
            variance = self.X.outward(matmul(left.mT, self.basis / root**2), squares)
        else:
            variance = squares(matmul(left.mT, self.basis / root))
        return variance[:, 0], squares(left).sum(axis=(1, 2))


@np.errstate(all="ignore")
def _gram_of(lines: AnyArray) -> AnyArray:
    return matmul(lines, lines.mT)


def _on_all_cores(decompose: Callable[[np.ndarray], Any], matrices: np.ndarray) -> list[np.ndarray]:
    if len(matrices) == 1:
        return list(decompose(matrices))
    parts = [matrices[part] for part in slices(len(matrices), -(-len(matrices) // cores()))]
    with one_blas_thread():
        return [np.concatenate(field) for field in zip(*in_parallel(decompose, parts), strict=True)]
