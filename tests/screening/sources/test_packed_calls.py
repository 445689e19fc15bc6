"""The moments that tables give of packed genotypes, against those of the unpacked calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from screening._sources import packed_calls
from screening_kernels.scan.moments import RowVectors

CODES = np.array([3, 2, 0, 1], np.uint8)  # of 0, 1 and 2 copies, and of a missing call


@pytest.mark.parametrize("samples", [1, 125, 126, 127, 128])
@pytest.mark.parametrize("groups", [0, 1, 9])
def test_any_calls_give_the_moments_of_their_filled_values(rng, monkeypatch, samples, groups):
    monkeypatch.setattr(packed_calls, "MOST_ROWS", 64)
    # The calls beyond the last sample fill a file's spare bits with anything.
    calls = rng.binomial(2, rng.uniform(size=(30, 1)), (30, 128))
    calls[rng.uniform(size=calls.shape) < np.linspace(-0.3, 0.6, 30)[:, None]] = 3
    calls[:4] = np.arange(4)[:, None]
    packed = (CODES[calls].reshape(30, -1, 4) << [0, 2, 4, 6]).sum(axis=2).astype(np.uint8)
    counts = 2, 3 * groups, groups
    vectors = RowVectors(*(rng.standard_normal((1, k, samples), np.float32) for k in counts))

    shift, *found = packed_calls.PackedMoments(vectors)(packed[:, : -(-samples // 4)], 32)

    known = np.ma.masked_equal(calls[:, :samples], 3)
    means = known.mean(axis=1).filled(0)
    assert_allclose(shift[0], 2 * (means > 1))
    d = np.where(known.mask, means[:, None], known.data).T - shift
    for sums, part, terms in zip(found, vectors, (d, d, d * d), strict=True):
        assert_allclose(sums, part[0] @ terms, atol=2e-5)
