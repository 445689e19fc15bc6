"""Every kind of source gives what a dense array gives, on the columns that are easiest to get wrong."""

import h5py
import jax
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import screening

ROWS = 24


def awkward(rng, dtype):
    """Five draws of each kind of column, with gaps in random rows."""

    def with_gaps(column, count=5):
        column = np.array(column, float)
        column[rng.choice(ROWS, count, replace=False)] = np.nan
        return column

    def draw():
        noise = rng.standard_normal(ROWS)
        rare = noise * (rng.random(ROWS) < 0.3)
        # The mean of these is their middle value, but for rounding.
        symmetric = np.append(np.repeat([-1, 0, 1], 7), [np.nan] * 3) * rng.choice([0.1, 0.7, 1.3])
        return [
            with_gaps(np.full(ROWS, rng.choice([0.1, 1 / 3, -7e5 / 3]))),
            with_gaps(np.zeros(ROWS)),
            with_gaps(noise, ROWS - 1),
            with_gaps(noise, ROWS),
            with_gaps(noise + 0.01 / np.sqrt(np.finfo(dtype).eps)),
            with_gaps(rare),
            with_gaps(rng.integers(0, 3, ROWS)),
            rng.permutation(symmetric),
            rng.permutation(symmetric + 0.2),
            np.full(ROWS, 0.1),
            np.zeros(ROWS),
            rare,
            rare,
        ]

    return np.stack([column for _ in range(5) for column in draw()], axis=1).astype(dtype)


def with_explicit_zeros(X):
    rows, columns = np.indices(X.shape).reshape(2, -1)
    return sparse.coo_array((X.ravel(), (rows, columns)), X.shape).tocsc()


def with_duplicates(X):
    """Each entry as two halves, in reverse order."""
    entries = sparse.coo_array(X)
    places = tuple(np.tile(axis, 2)[::-1] for axis in entries.coords)
    return sparse.coo_array((np.tile(entries.data / 2, 2)[::-1], places), X.shape)


def on_device(X):
    with jax.enable_x64(True):
        return screening.prepare(jax.numpy.asarray(X), missing="allow")


def in_hdf5(X):
    file = h5py.File(f"{id(X)}.h5", "w", driver="core", backing_store=False)
    return file.create_dataset("X", data=X, chunks=(10, 16))


SOURCES = {
    "Fortran": np.asfortranarray,
    "CSC": sparse.csc_array,
    "CSR": sparse.csr_matrix,
    "explicit zeros": with_explicit_zeros,
    "duplicates": with_duplicates,
    "prepared sparse": lambda X: screening.prepare(sparse.csr_array(X), missing="allow"),
    "prepared JAX": on_device,
    "Zarr": lambda X: zarr.array(X, chunks=(10, 16)),
    "HDF5": in_hdf5,
}
CALLS = {
    "pearson": screening.scores,
    "spearman": lambda X, y, weights, **o: screening.scores(X, y, method="spearman", **o),
    "sirs": lambda X, y, weights, **o: screening.scores(X, y, method="sirs", **o),
    "xty": lambda X, y, **o: screening.scores(X, y, method="xty", **o),
    "screen": lambda X, y, **o: screening.screen(X, y, 65, **o).dense(),
    "ridge": lambda X, y, **o: screening.ridge_path(X, y, [1.0], **o).dense(),
}


@pytest.mark.parametrize("seed", range(2))
def test_every_source_equals_dense(seed, dtype):
    rng = np.random.default_rng(seed)
    X = awkward(rng, dtype)
    y = rng.standard_normal(ROWS)
    weights = rng.uniform(size=ROWS) * (np.arange(ROWS) % 9 > 0) if seed % 2 else None
    options = {"weights": weights, "missing": "allow"}
    tolerance = 1e-4 if dtype == np.float32 else 1e-8
    sources = {kind: stored(X) for kind, stored in SOURCES.items()}
    for name, call in CALLS.items():
        expected = call(X, y, **options)
        for kind, source in sources.items():
            found = call(source, y, **options)
            assert_allclose(found, expected, tolerance, tolerance, err_msg=f"{name} of {kind}")


@pytest.mark.parametrize("stored", [np.array, sparse.csc_array, sparse.csr_array])
def test_a_filled_value_ties_with_the_value_that_it_equals(stored):
    gap = np.nan
    X = np.array([[0.1, 0.1, 0.1, gap, gap, gap], [0.1, 0.2, 0.3, gap, gap, gap]]).T
    filled = [0.1, 0.2, 0.3, 0.2, 0.2, 0.2]
    y = np.array([0, 0.1, 0.2, 1, 1.1, 1.2])
    pearson = screening.scores(stored(X), y, missing="allow")
    spearman = screening.scores(stored(X), y, missing="allow", method="spearman")
    assert_array_equal([pearson[0], spearman[0]], 0)
    assert pearson[1] == pytest.approx(stats.pearsonr(filled, y).statistic)
    assert spearman[1] == pytest.approx(stats.spearmanr(filled, y).statistic)


def test_interactions_equal_their_stored_products(rng):
    X = awkward(rng, np.float64)[:, :10]
    y = rng.standard_normal(ROWS)
    lazy = screening.interactions(X)
    present = ~np.isnan(X)
    for column, own in zip(X.T, present.T, strict=True):
        values = column[own] if own.any() else np.zeros(1)
        column[~own] = values[0] + (values - values[0]).mean()
    first, second = np.triu_indices(10)
    expected = screening.scores(X[:, first] * X[:, second], y)
    assert_allclose(screening.scores(lazy, y, missing="allow"), expected, atol=1e-8)
