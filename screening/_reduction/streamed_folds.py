"""Sparse partial least squares on a wide X, in passes that serve every fold and threshold at once."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from screening._data.splits import Split
from screening._passes.grams import Standardised
from screening._reduction.arrays import grown_rows
from screening._reduction.joint import Joint, check_rank
from screening._reduction.smoother import Projection
from screening._runtime.buffers import aligned_empty, to_length
from screening._runtime.compiling import compiled, fetched
from screening._runtime.memory import check_fits, slices
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, dots, matmul
from screening_kernels.linalg.row_groups import centred
from screening_kernels.linalg.spectrum import spectrum_of_gram, storage_error
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.reduction import dual_pls
from screening_kernels.reduction.dual_pls import Dual, Scales
from screening_kernels.reduction.local import Sample
from screening_kernels.reduction.spls import entering
from screening_kernels.reduction.transforms import largest_positive, rescaled

# Thresholds that keep under this share of the columns are multiplied with those columns alone.
SPARSE_SHARE = 0.15
# In deviations. A mean of this size costs a product two of its sixteen digits.
MOST_OFFSET = 100


@dataclass(frozen=True)
class StreamedFolds:
    """F folds of an X that is never held. Each has only a mean and a gain for every column."""

    joint: Joint
    training: np.ndarray  # (F, n)
    held_out: np.ndarray  # (F, n)
    scales: Scales
    shift: bool  # whether any column has an offset that would cost digits

    @classmethod
    def of(cls, joint: Joint, splits: list[Split]) -> Self:
        _, rows, columns = joint.problems.design.source.shape
        check_fits(32 * len(splits) * columns, "the folds' scales", "use fewer, or screen X first")
        training, held_out = (np.array(side)[:, :rows] for side in zip(*splits, strict=True))
        scales = Scales(*np.zeros((2, len(splits), columns)))

        def measure(tile: Tile) -> list[np.ndarray]:
            found = _on_tile(joint, tile, dual_pls.fold_scales, (), training)
            for table, values in zip(scales, found, strict=True):
                table[:, tile.part] = values[:, : tile.values.shape[2]]
            return [found.mean]

        joint.tiles().each_tile(Axis.COLUMNS, measure, "", *scales)
        doubted = np.flatnonzero(np.isnan(scales.gain).any(axis=0))
        for part in slices(len(doubted), joint.resources.memory.block_size(40 * rows)):
            some = doubted[part]
            values = joint.gather(some)[:, :rows]
            for f, present in enumerate(training):
                varying, scales.mean[f, some] = centred(values, present)
                scales.gain[f, some] = rescaled(varying, present)[1]
        shift = bool((np.abs(scales.mean) * scales.gain).max() > MOST_OFFSET)
        return cls(joint, training, held_out, scales, shift)

    def __getitem__(self, folds: slice) -> Self:
        scales = Scales(*(table[folds] for table in self.scales))
        return replace(
            self, training=self.training[folds], held_out=self.held_out[folds], scales=scales
        )

    def weighted(self, weights: np.ndarray) -> Self:
        """With each response times its weight."""
        return replace(self, joint=replace(self.joint, y=self.joint.y * weights[:, None]))

    def fits(self, etas: np.ndarray) -> Iterator[tuple[Dual, np.ndarray]]:
        """The fits with k components, for k from 1, and their active columns (F, L, m)."""
        folds, columns = self.scales.gain.shape
        responses = self._responses() * self.training[:, None, None]
        Y = left = responses.repeat(len(etas), axis=1)
        active = np.zeros((folds, len(etas), columns), bool)
        largest = np.zeros(folds)
        for k in itertools.count(1):
            self._enter(responses if k == 1 else left, etas, active, largest)
            fit = dual_pls.simpls(self._times_k(active), Y, self.training, k)
            yield fit, active
            left = Y - matmul(matmul(Y, fit.scores.mT), fit.scores) * self.training[:, None, None]

    def errors(self, etas: np.ndarray) -> Iterator[np.ndarray]:
        """The held-out sums of squares (L, q) with k components, for k from 1."""
        distinct, lanes = np.unique(etas, return_inverse=True)
        Y = self._responses()
        for fit, _ in self.fits(distinct):
            slopes = matmul(Y * self.training[:, None, None], fit.scores.mT)
            errors = (Y - matmul(slopes, fit.scores)) * self.held_out[:, None, None]
            yield dots(errors, errors).sum(axis=0)[lanes]

    def fitted(self, eta: float, count: int) -> tuple[Projection, Sample]:
        """The model of the only fold, without the components that are empty."""
        *_, (found, active) = itertools.islice(self.fits(np.array([eta])), count)
        vectors = found.vectors[:, :, found.scores[0, 0].any(axis=1)]
        if vectors.shape[2] < count:
            self.check_rank(count)
        # Scores are made anew from the weights, since deflation has cost them digits.
        fit = Dual(vectors[:, :, :0], vectors[:, :, :0])
        scores = self._times_k(active)(vectors)
        for k in range(vectors.shape[2]):
            fit = fit.extended(vectors[:, :, k, None], scores[:, :, k, None], self.training)
        root = np.sqrt(self.training.sum())
        columns = np.flatnonzero(active)
        mean, gain = (table[0, columns] for table in self.scales)
        weights = self._column_products(fit.vectors)[0, 0][:, columns] * gain * root
        signs = np.sign(dots(np.sign(weights), largest_positive(weights)))
        index = grown_rows(fit.scores[0, 0] * self.training * root * signs[:, None])
        projection = Projection(columns, mean, weights * signs[:, None]).pruned()
        return projection, Sample(index, self.joint.y, self.joint.present)

    def check_rank(self, count: int | None) -> None:
        """It takes a Gram matrix, so it is left until a fit has run out of components."""
        joint = self.joint
        design = joint.problems.design
        shares = self.training[-1:] / self.training[-1].sum()
        Z = Standardised(
            design, joint.replicate, shares, joint.tiles().resources, Scaling(True, True)
        )
        gram = Z.row_gram().matrix[0]
        spectrum = spectrum_of_gram(gram, gram.trace(), storage_error(design.dtype))
        check_rank(count, int(spectrum.kept.sum()))

    def _responses(self) -> np.ndarray:
        """(F, 1, q, n): on all the rows, less the means of the training rows."""
        y = self.joint.centred_y[:, : self.training.shape[1]] * self.joint.y_gain
        return self._centred(y[None, None])

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        shares = self.training / self.training.sum(axis=1, keepdims=True)
        return vectors - dots(vectors, shares[:, None, None])[..., None]

    def _enter(
        self, left: np.ndarray, etas: np.ndarray, active: np.ndarray, largest: np.ndarray
    ) -> None:
        """Add to `active` the columns that the residuals `left` choose, as many folds a pass as fit.

        `largest` (F,) keeps each fold's largest product with the responses.
        """
        each = 8 * left[0, ..., 0].size * active.shape[2]
        check_fits(3 * each, "the columns' products with the responses", "screen X first")
        for part in slices(len(left), self.joint.resources.memory.panel_size(each)):
            cross = self[part]._column_products(left[part])
            if not largest[part].any():
                largest[part] = np.abs(cross).max(axis=(1, 2, 3))
            given = [(c, size, etas) for c, size in zip(cross, largest[part], strict=True)]
            for mask, more in zip(active[part], self.joint.each(entering, given), strict=True):
                mask |= more

    def _column_products(self, vectors: np.ndarray) -> np.ndarray:
        """Zᵀ v, (F, L, V, m)."""
        gain = self.scales.gain
        table = aligned_empty((*vectors.shape[:3], gain.shape[1]), gain.dtype)
        table[...] = 0

        def multiply(tile: Tile) -> list[np.ndarray]:
            found = _on_tile(
                self.joint, tile, dual_pls.column_products, (gain,), vectors, shift=self.shift
            )
            table[..., tile.part] = found[..., : tile.values.shape[2]]
            return []

        self.joint.tiles().each_tile(Axis.COLUMNS, multiply, "", table)
        return table

    def _times_k(self, active: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The product of vectors (F, L, V, n) with each lane's Gram matrix of its active columns."""
        used = np.asarray(active.any(axis=0))
        # Picking columns would give a compiled kernel a new shape for every tile.
        picks = self.joint.resources.placement.shares_memory
        sparse = (np.count_nonzero(used, axis=1) < SPARSE_SHARE * used.shape[1]) & picks
        few = np.asarray(used[sparse].any(axis=0))
        masks = active[:, sparse], active[:, ~sparse]

        def terms(by_kind: list[np.ndarray], tile: Tile) -> list[np.ndarray]:
            found = [np.zeros_like(vectors) for vectors in by_kind]
            if len(places := np.flatnonzero(few[tile.part])):
                columns = tile.part.start + places
                x = np.asarray(tile.values)[0][:, places]
                given = self.scales.gain[:, columns], masks[0][..., columns], by_kind[0]
                found[0] = dual_pls.row_products(x, *given, self.shift)
            if not sparse.all():
                tables = self.scales.gain, masks[1]
                found[1] = _on_tile(
                    self.joint, tile, dual_pls.row_products, tables, by_kind[1], shift=self.shift
                )
            return [products[None] for products in found]

        def times_k(vectors: np.ndarray) -> np.ndarray:
            by_kind = [np.ascontiguousarray(vectors[:, lanes]) for lanes in (sparse, ~sparse)]
            sums = self.joint.tiles().summed(Axis.COLUMNS, partial(terms, by_kind), "")
            products = np.empty_like(vectors)
            (products[:, sparse],), (products[:, ~sparse],) = sums
            return self._centred(products)

        return times_k


def _on_tile(
    joint: Joint,
    tile: Tile,
    kernel: Callable[..., AnyArray],
    by_column: tuple[np.ndarray, ...],
    vectors: np.ndarray,
    **static: bool,
) -> AnyArray:
    """A kernel of `dual_pls`, on the tile and its part of the tables. On a CPU, BLAS beats XLA."""
    parts = [table[..., tile.part] for table in by_column]
    if joint.resources.placement.shares_memory:
        return kernel(np.asarray(tile.values)[0], *parts, vectors, **static)
    parts = [to_length(part, tile.shape[2]) for part in parts]
    program = compiled(_on_only_replicate, of_tile=kernel, static=tuple(static.items()))
    return fetched(program(tile.padded(), *parts, vectors))


def _on_only_replicate(
    x: AnyArray,
    *rest: AnyArray,
    of_tile: Callable[..., AnyArray],
    static: tuple[tuple[str, bool], ...],
) -> AnyArray:
    return of_tile(x[0], *rest, **dict(static))
