"""The moments of packed genotypes on a CPU: tables for the calls, and a sparse product for the missing."""

import numpy as np
from scipy import sparse

from screening._runtime.buffers import aligned_empty, grown
from screening._runtime.compiling import compiled, padded
from screening._runtime.memory import slices
from screening._sources.tiling import MOST_ROWS, equal_size, shared_size
from screening_kernels.scan.genotypes import (
    CALLS_PER_WORD,
    LANES,
    STEP_WORDS,
    looked_up_sums,
    mean_calls,
    missing_bits,
)
from screening_kernels.scan.moments import RowVectors

# So many calls say which allele is the rarer. A wrong choice only widens an error bound.
SAMPLED_CALLS = 256


def as_words(packed: np.ndarray, samples: int, shape: tuple[int, int] | None = None) -> np.ndarray:
    """A copy of the first `samples` calls of bytes (variants, bytes), in words padded to `shape`."""
    words = aligned_empty(shape or (len(packed), -(-samples // CALLS_PER_WORD)), np.dtype("<u4"))
    whole, rest = divmod(samples, 4)
    as_bytes = words.view(np.uint8)
    as_bytes[: len(packed), :whole] = packed[:, :whole]
    as_bytes[:, whole:] = 255
    as_bytes[len(packed) :] = 255
    if rest:  # A file's spare bits may hold anything.
        as_bytes[: len(packed), whole] = packed[:, whole] | (255 << 2 * rest & 255)
    return words


class PackedMoments:
    """Gives the fields of `Moments` for some variants, each shifted by its commoner homozygote."""

    def __init__(self, vectors: RowVectors) -> None:
        responses, basis, weights = (part[0] for part in vectors)
        self.samples = responses.shape[1]
        self.ends = np.cumsum([len(responses), len(basis), len(weights)])
        # The last vector counts the alleles, for the means.
        stacked = np.concatenate(
            [responses, basis, weights, np.ones((1, self.samples), basis.dtype)]
        )
        lanes = LANES[len(stacked) > LANES[0]]
        lane = np.arange(len(stacked) + -len(stacked) % lanes).reshape(-1, lanes)
        self.squared = (self.ends[1] <= lane) & (lane < self.ends[2])
        step = CALLS_PER_WORD * STEP_WORDS
        self.height = step * padded(-(-equal_size(self.samples, MOST_ROWS) // step), 8)
        self.spans = slices(self.samples, self.height)
        self.by_sample = [
            grown(stacked.T[rows], (self.height, len(stacked))) for rows in self.spans
        ]
        self.panels = [_in_panels(part, self.squared.shape) for part in self.by_sample]
        # Its words with their copies, and its sums with theirs.
        self.variant_bytes = 2 * self.height + 32 * lane.size

    def __call__(self, packed: np.ndarray, most: int) -> list[np.ndarray]:
        """For the bytes of at `most` so many variants."""
        count = len(packed)
        shape = shared_size(count, most, 1), self.height // CALLS_PER_WORD
        sampled = min(self.samples, SAMPLED_CALLS)
        flipped = grown(mean_calls(as_words(packed, sampled), sampled) > 1, shape[:1])
        linear, end = self.ends[1:]
        sums = np.zeros((count, self.squared.size))
        of_missing = np.zeros((count, end + 1))
        for rows, by_sample, panels in zip(self.spans, self.by_sample, self.panels, strict=True):
            words = as_words(packed[:, rows.start // 4 :], rows.stop - rows.start, shape)
            found = np.asarray(compiled(looked_up_sums)(words, flipped, panels, self.squared))
            sums.reshape(count, *self.squared.shape)[...] += found[:, :count].swapaxes(0, 1)
            if (missing := _missing_calls(words[:count])).nnz:
                of_missing += missing @ by_sample
        sums = sums[:, : end + 1]
        if of_missing[:, end].any():
            called = self.samples - of_missing[:, end:]
            mean = sums[:, end:] / np.maximum(called, 1)
            of_missing *= mean
            of_missing[:, linear:] *= mean
            sums += of_missing
        sums[:, :linear] *= np.where(flipped[:count, None], -1, 1)
        return [2.0 * flipped[None, :count], *np.split(sums.T, self.ends)[:3]]


def _in_panels(by_sample: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(samples, vectors) as (panels, samples, lanes), with zeros in the spare lanes."""
    panels, lanes = shape
    samples = len(by_sample)
    turned = grown(by_sample, (samples, panels * lanes)).reshape(samples, *shape).swapaxes(0, 1)
    return grown(turned, turned.shape)


def _missing_calls(words: np.ndarray) -> sparse.csr_array:
    """(variants, samples), with a 1 for each missing call."""
    samples = CALLS_PER_WORD * words.shape[1]
    as_bytes = missing_bits(words).view(np.uint8).ravel()
    some = np.flatnonzero(as_bytes != 0)
    bits = np.flatnonzero(np.unpackbits(as_bytes[some], bitorder="little").view(bool))
    cells = (4 * some[bits >> 3] + ((bits & 7) >> 1)).astype(np.int32)
    starts = np.searchsorted(cells, samples * np.arange(len(words) + 1, dtype=np.int32))
    entries = np.ones(len(cells), np.float32), cells % samples, starts.astype(np.int32)
    return sparse.csr_array(entries, (len(words), samples))
