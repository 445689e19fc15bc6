"""Float64 passes over a design: its tiles, and its Gram matrices once it is standardised.

Arrays lead with the replicates, for one group of rows in each.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from screening._data.design import Design
from screening._data.units import check_squares
from screening._passes.small import SmallMatrix, is_small
from screening._runtime.memory import check_fits
from screening._runtime.resources import Resources
from screening._sources.streaming import Float64Pass, Sums
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis
from screening._sources.whole import WholeMatrices
from screening_kernels.linalg.products import AnyArray
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.scan.grams import ColumnGram, RowGram


@dataclass(frozen=True)
class Tiles:
    """Some replicates of X under the weights (R, n) of one group of rows, which may be padded."""

    design: Design
    first_replicate: int
    weights: np.ndarray
    resources: Resources

    @property
    def setting(self) -> Float64Pass:
        refuse = self.design._finite_columns
        return Float64Pass(self.first_replicate, self.weights, self.resources, refuse)

    def each_tile(
        self,
        axis: Axis,
        work: Callable[[Tile], Iterable[AnyArray]],
        label: str,
        *tables: np.ndarray,
    ) -> None:
        """`Float64Pass.run`, on dense tiles."""
        self.setting.run(self.design.source, axis, work, label, *tables)

    def summed(
        self,
        axis: Axis,
        terms: Callable[[Tile], Sums],
        label: str,
        *tables: np.ndarray,
        outputs: int | None = None,
    ) -> Sums:
        """`Float64Pass.total`."""
        return self.setting.total(self.design.source, axis, terms, label, *tables, outputs=outputs)


@dataclass(frozen=True)
class Standardised(Tiles):
    """Z: those replicates, centred and scaled as `scaling` says, times the roots of the weights."""

    scaling: Scaling

    def small(self) -> SmallMatrix | None:
        """The one replicate, if NumPy should take it whole."""
        source = self.design.source
        count, height = self.weights.shape
        if height != source.shape[1] or not is_small(source, count, self.resources):
            return None
        x = source._read_box(slice(self.first_replicate, self.first_replicate + 1))[0]
        return SmallMatrix(x, self.weights[0], self.scaling)

    def whole(self) -> WholeMatrices | None:
        """These replicates, if one program can take them whole."""
        count, height = self.weights.shape
        replicates = range(self.first_replicate, self.first_replicate + count)
        return WholeMatrices.of(self.design.source, replicates, height, self.resources)

    def row_gram(self) -> RowGram:
        gram = self.design.source.gram(self.setting, self.scaling)
        if not self.scaling.scale:  # the fingerprint is linear in X, so it outlasts the squares
            check_squares(np.abs(gram.fingerprint[:, :-2]).max(axis=1), "X")
        return gram

    def column_gram(self, vectors: np.ndarray) -> ColumnGram:
        gram = self.design.source.gram(self.setting, self.scaling, vectors)
        if not self.scaling.scale:
            check_squares(gram.deviation.max(axis=1), "X")
        return gram


def gram_bytes(design: Design) -> int:
    """For the Gram matrix of X's shorter side, and its decomposition."""
    size = 56 * min(design.shape[-2:]) ** 2
    check_fits(size, "the Gram matrix and its decomposition", "screen X first, or use lasso_path")
    return size
