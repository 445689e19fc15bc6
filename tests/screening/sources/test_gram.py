"""Gram passes keep a sparse X sparse, and read each chunk of a store once."""

import threading

import bed_reader
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import screening
from screening._linear import ridge_coefficients
from screening._sources import chunked, streaming
from screening._sources import sparse as sparse_source

WIDE = 96, 3000
TALL = 3000, 40


@pytest.fixture(autouse=True)
def sparse_tiles_at_any_size(monkeypatch):
    monkeypatch.setattr(sparse_source, "LEAST_CELLS", 0)
    monkeypatch.setattr(sparse_source, "MOST_DENSITY", 0.2)


def ridge(X, y, **options):
    path = screening.ridge_path(X, y, [0.5, 50.0], **options)
    return np.column_stack([path.dense(), path.intercept, path.loo_mse])


def holp(X, y, **options):
    return screening.scores(X, y, method="holp", **options)


def lasso(X, y, **options):
    return screening.lasso_path(X, y, ratios=[0.5, 0.05], tol=1e-10, **options).dense()


def scattered(rng, shape):
    """With a column of each awkward kind, and two rows alike."""
    X = rng.standard_normal(shape) * (rng.uniform(size=shape) < 0.02)
    X[:, 1] = 0
    X[:, 2] = 0.1
    X[:, 3] = rng.standard_normal(len(X))
    X[5] = X[4]
    return X, X[:, 3] + X[:, 6:20].sum(axis=1) + 0.1 * rng.standard_normal(len(X))


def assert_close(found, expected, tolerance=1e-8):
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("fit", "shape"), [(ridge, WIDE), (ridge, TALL), (holp, WIDE), (holp, TALL), (lasso, TALL)]
)
def test_a_sparse_matrix_is_not_made_dense(rng, monkeypatch, form, fit, shape):
    """On a CPU. An accelerator expands the tiles, and `test_crossing` counts what they send."""
    monkeypatch.setattr("screening._runtime.placement.HOST_PLATFORMS", {"cpu"})
    X, y = scattered(rng, shape)
    expected = fit(X, y)
    made = []
    gram_shape = (min(shape),) * 2
    for kind in (sparse.csr_array, sparse.csc_array):

        def toarray(matrix, original=kind.toarray):
            made.append(0 if matrix.shape == gram_shape else np.prod(matrix.shape))
            return original(matrix)

        monkeypatch.setattr(kind, "toarray", toarray)
    assert_close(fit(sparse.coo_array(X).asformat(form), y), expected, 1e-6)
    # Over all the passes together, only the few full columns.
    assert 0 < sum(made) < 0.3 * X.size


@pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_sparse_ridge_solves_the_normal_equations(rng, shape, fit_intercept, standardize):
    X, y = scattered(rng, shape)
    weights = rng.integers(0, 3, len(X)).astype(float)
    mean = np.average(X - X[0], 0, weights) + X[0]
    deviation = np.sqrt(np.average((X - mean) ** 2, 0, weights))
    gain = 1 / np.where(deviation > 0, deviation, np.inf) if standardize else 1
    Z = (X - mean * fit_intercept) * gain * np.sqrt(weights)[:, None]
    u, s, vt = np.linalg.svd(Z, full_matrices=False)
    expected = (y * np.sqrt(weights)) @ u * s / (s**2 + 3) @ vt * gain
    options = {"fit_intercept": fit_intercept, "standardize": standardize, "weights": weights}
    path = screening.ridge_path(sparse.csr_array(X), y, [3.0], memory=2**19, **options)
    assert_close(path.dense()[0], expected)


@pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
def test_an_offset_or_a_unit_changes_no_sparse_fit(rng, shape):
    X, y = scattered(rng, shape)
    # Column 4 is full, and column 5 has a few entries, in rows that hold nearly all the weight.
    X[:, 4] = rng.integers(-9, 9, len(X))
    X[:, 5] = 0
    X[:4, 5] = 1e7 + np.arange(4)
    weights = np.where(np.arange(len(X)) < 4, 1, 0)
    assert_close(
        holp(sparse.csc_array(X), y, weights=weights), holp(X, y, weights=weights), tolerance=1e-7
    )
    moved = X * np.where(np.arange(shape[1]) % 2, 1e-170, 1e170)
    moved[:, 4] = X[:, 4] + 1e9
    X[:, 5] = moved[:, 5] = 0
    assert_close(holp(sparse.csc_array(moved), y), holp(X, y), tolerance=1e-7)


@pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
def test_sparse_tiles_name_bad_values_and_notice_changes(rng, shape):
    X, y = scattered(rng, shape)
    X[70, 30] = np.inf
    for weights in (None, np.arange(len(X)) != 70):
        with pytest.raises(screening.InputError, match="row 70, column 30"):
            screening.ridge_path(sparse.csr_array(X), y, weights=weights)
    X[70, 30] = 1
    matrix = sparse.csc_array(X)
    path = screening.ridge_path(matrix, y, [1.0])
    before = path.dense()
    matrix.data[-1] += 1
    if shape == WIDE:
        with pytest.raises(screening.InputError, match="X has changed"):
            path.dense()
    else:
        assert_allclose(path.dense(), before)


@pytest.mark.parametrize("shape", [(400, 6), (40, 300)], ids=["tall", "wide"])
def test_a_far_row_of_a_sparse_matrix_is_found(rng, shape):
    X = rng.standard_normal(shape) * (rng.uniform(size=shape) < 0.06)
    X[0] = 1e7 * rng.standard_normal(shape[1])
    y = rng.standard_normal(len(X))
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = np.linalg.pinv(Z, rcond=1e-12) @ (y - y.mean())
    assert_close(holp(sparse.csr_array(X), y), expected, 1e-5)


class Counted:
    """A store that counts how often each chunk is decoded."""

    def __init__(self, X, chunks):
        self.X = X
        self.shape = X.shape
        self.dtype = X.dtype
        self.chunks = chunks
        self.reads = np.zeros(-(-np.array(X.shape) // chunks), int)
        self.lock = threading.Lock()

    def __getitem__(self, box):
        touched = (
            slice(s.start // c, -(-s.stop // c)) for s, c in zip(box, self.chunks, strict=True)
        )
        with self.lock:
            self.reads[tuple(touched)] += 1
        return self.X[box]


@pytest.mark.parametrize("memory", [2**19, 2**23], ids=["through a file", "in memory"])
@pytest.mark.parametrize(
    ("fit", "shape", "chunks", "passes"),
    [
        (ridge, WIDE, (5, 3000), 2),  # the Gram matrix, and the coefficients
        (holp, WIDE, (5, 3000), 2),
        (ridge, WIDE, (40, 70), 2),
        (ridge, TALL, (70, 40), 3),  # the means, the Gram matrix, and the leave-one-out errors
        (ridge, TALL, (3000, 3), 3),
        (lasso, TALL, (700, 40), 2),
    ],
)
def test_a_pass_reads_each_chunk_once(rng, monkeypatch, memory, fit, shape, chunks, passes):
    monkeypatch.setattr(chunked, "MOST_HELD_BYTES", 0)  # as if the store were large
    X = rng.standard_normal(shape)
    y = X[:, 3] + rng.standard_normal(len(X))
    store = Counted(X, chunks)
    assert_close(fit(store, y, memory=memory), fit(X, y), 1e-6)
    assert (store.reads == passes).all()


@pytest.mark.parametrize("shape", [WIDE, TALL], ids=["wide", "tall"])
def test_ridge_predicts_from_entries_and_from_one_read_of_a_store(rng, monkeypatch, shape):
    monkeypatch.setattr(chunked, "MOST_HELD_BYTES", 0)
    monkeypatch.setattr(ridge_coefficients, "BLOCK_CELLS", 1)
    X, y = scattered(rng, shape)
    path = screening.ridge_path(X, np.column_stack([y, X[:, 3]]), [1.0, 9.0])
    new = scattered(rng, shape)[0]
    expected = path.dense() @ new.T + path.intercept[..., None]
    store = Counted(new, (7, shape[1]))
    assert_close(path.predict(store), expected)
    assert (store.reads == 1).all()
    with monkeypatch.context() as patched:
        patched.setattr(sparse.csr_array, "toarray", None)
        assert_close(path.predict(sparse.csr_array(new)), expected)
    new[2, 9] = np.nan
    assert_close(path.predict(sparse.csr_array(new)), path.predict(new))


def test_tall_genotypes_give_the_dense_fit(rng, tmp_path):
    X = rng.binomial(2, 0.3, TALL).astype(np.float32)
    y = X[:, 3] + rng.standard_normal(len(X))
    bed_reader.to_bed(tmp_path / "X.bed", X)
    design = screening.open_design(tmp_path / "X.bed")
    assert_close(ridge(design, y, memory=2**19), ridge(X, y), 1e-5)


def test_without_room_on_disk_a_store_is_read_in_place(rng, monkeypatch):
    monkeypatch.setattr(streaming, "SHARE_OF_FREE_DISK", 0)
    monkeypatch.setattr(streaming.tempfile, "TemporaryFile", None)
    X = rng.standard_normal(WIDE)
    assert_close(holp(Counted(X, (5, 3000)), X[:, 0], memory=2**19), holp(X, X[:, 0]))
