"""Float64 Gram matrices of Z, which is X standardised and times the roots of the row weights.

Every tile is centred before it is multiplied, so a column's offset costs no digits. Arrays lead with
the replicates.
"""

from typing import TYPE_CHECKING

import numpy as np

from screening._sources.streaming import Float64Pass
from screening._sources.tiles import StandardTile, Tile
from screening._sources.tiling import Axis
from screening_kernels.linalg.products import AnyArray, dots
from screening_kernels.linalg.standardise import Scaling
from screening_kernels.scan import grams
from screening_kernels.scan.grams import ColumnGram, ColumnScales, RowGram, gains

if TYPE_CHECKING:
    from screening._sources.source import Source


def row_gram(source: "Source", setting: Float64Pass, scaling: Scaling) -> RowGram:
    """In one pass, since a tile of whole columns can standardise itself."""

    def terms(tile: Tile) -> RowGram:
        z, scales = tile.standardised(tile.of_replicates(setting.weights), scaling)
        offset = z.times((scales.mean * scales.gain)[:, None])[:, 0]
        return RowGram(z.gram(Axis.ROWS), offset, fingerprint(tile, z, scales))

    return setting.total(source, Axis.COLUMNS, terms, "multiplying X", outputs=2)


def fingerprint(tile: Tile, z: StandardTile, scales: ColumnScales) -> np.ndarray:
    """A tile's term of the summary by which a change to X is noticed."""
    return grams.fingerprint(
        lambda vector: np.asarray(z.times(vector[None, None]))[:, 0], tile.part.start, scales
    )


def column_gram(
    source: "Source", setting: Float64Pass, scaling: Scaling, vectors: np.ndarray
) -> ColumnGram:
    """In two passes, since a tile of rows cannot be centred before the means are known."""
    mean, deviation = _means_and_deviations(source, setting)
    with np.errstate(over="ignore"):
        scales = ColumnScales(mean, gains(deviation, scaling))

    def terms(tile: Tile) -> tuple[AnyArray, AnyArray]:
        z = standardised_rows(tile, setting.weights, scales, scaling)
        return z.gram(Axis.COLUMNS), z.transposed_times(tile.of_lines(vectors))

    outputs = vectors.shape[1]
    matrix, cross = setting.total(source, Axis.ROWS, terms, "multiplying X", outputs=outputs)
    return ColumnGram(matrix, cross, scales, deviation)


def standardised_rows(
    tile: Tile, weights: np.ndarray, scales: ColumnScales, scaling: Scaling
) -> StandardTile:
    """A tile of Z's rows, given the weights and the scales of the whole pass."""
    shift = tile.of_replicates(scales.mean * scaling.centre)
    applied = ColumnScales(shift, tile.of_replicates(scales.gain))
    return tile.standardised_by(tile.of_lines(weights), applied)


def _means_and_deviations(source: "Source", setting: Float64Pass) -> tuple[np.ndarray, np.ndarray]:
    """Each (R, m), merged from those of tiles of rows without squaring anything."""
    tables: dict[int, np.ndarray] = {}
    shape = 3, len(setting.weights), source.shape[2]

    def measure(tile: Tile) -> list[np.ndarray]:
        weights = tile.of_lines(setting.weights)
        share = weights.sum(axis=1, keepdims=True)
        statistics = tile.means_and_deviations(weights / np.where(share > 0, share, 1))
        table = tables.setdefault(tile.part.start, np.zeros(shape))[:, tile.replicates]
        for row, part in zip(table, (share, *statistics), strict=True):
            row[...] = part[: len(row)]
        return [table]

    setting.run(source, Axis.ROWS, measure, "measuring X", outputs=1)
    share, means, deviations = np.stack([tables[first] for first in sorted(tables)], axis=-1)
    # About the mean of one tile, that of a constant column is exactly that constant.
    shift = np.take_along_axis(means, share.argmax(axis=2, keepdims=True), 2)
    middle = dots(means - shift, share)
    spreads = np.hypot(deviations, means - shift - middle[..., None]) * np.sqrt(share)
    return shift[..., 0] + middle, np.hypot.reduce(spreads, axis=2)
