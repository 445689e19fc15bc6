"""On a GPU's route X crosses once, in its own form, and nothing of its size comes back."""

import bed_reader
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import screening
from benchmarks.traffic import resident, watching
from screening._sources import tiling
from screening._sources.ndarray import HostSource
from screening._sources.recoded import RecodedSource
from screening_kernels.scan.pairs import pairs_of
from screening_kernels.scan.ranks import midranks

ROWS = 510
COLUMNS = 2000
CELLS = ROWS * COLUMNS


@pytest.fixture
def counts(rng):
    X = rng.binomial(2, 0.01, (ROWS, COLUMNS)).astype(np.int8)
    X[:, 5] = 0
    return X


def in_form(form, X, folder):
    """X in that form, and the bytes that it takes so."""
    if form == "bed":
        bed_reader.to_bed(folder / "g.bed", X)
        return screening.open_design(folder / "g.bed"), CELLS / 4
    if form == "coded":
        return RecodedSource(HostSource(X), np.array([-9.0])), CELLS
    if form == "int8":
        return X, CELLS
    stored = sparse.coo_array(X.astype(np.float32)).asformat(form)
    return stored, 8 * stored.nnz


def correlations(X, y):
    centred = X - X.mean(axis=0, dtype=float)
    return stats.zscore(y) @ centred / len(y) / centred.std(axis=0).clip(1e-30)


def crossing(call, *arguments, **options):
    with watching() as seen:
        return call(*arguments, **options), seen


@pytest.mark.parametrize("form", ["bed", "int8", "coded", "csr", "csc"])
def test_a_scan_sends_the_stored_bytes_and_ranks_them_there(rng, tmp_path, gpu_route, counts, form):
    X, size = in_form(form, counts, tmp_path)
    y = rng.standard_normal(ROWS)
    ranked = stats.rankdata(counts, axis=0), stats.rankdata(y)
    for method, data in (("pearson", (counts, y)), ("spearman", ranked)):
        found, seen = crossing(screening.scores, X, y, method=method)
        assert_allclose(found, correlations(*data), atol=1e-5)
        assert size / 2 < seen.to_device < 1.1 * size + 64 * ROWS, seen
        assert seen.to_host < 16 * COLUMNS, seen


@pytest.mark.parametrize("form", ["bed", "int8", "csr"])
def test_float64_passes_and_prepare_send_them_too(rng, tmp_path, gpu_route, counts, form):
    X, size = in_form(form, counts, tmp_path)
    y = rng.standard_normal(ROWS)
    found, seen = crossing(screening.least_squares, X, y)
    assert_allclose(found, np.linalg.lstsq(counts, y)[0], atol=1e-5)
    assert seen.to_device < 2 * 1.1 * size + 256 * ROWS, seen  # It takes two passes.
    design, seen = crossing(screening.prepare, X)
    assert_array_equal(design.columns([7, 1999]), counts[:, [7, 1999]])
    assert seen.to_device < 1.1 * size + 64 * ROWS + 12 * COLUMNS, seen


@pytest.mark.parametrize("form", ["bed", "csr"])
def test_tiles_of_some_rows_send_each_value_once(
    rng, tmp_path, gpu_route, monkeypatch, counts, form
):
    monkeypatch.setattr(tiling, "SMALL", 0)
    monkeypatch.setattr(tiling, "MOST_ROWS", 200)
    X = counts.astype(np.float32)
    if form == "bed":
        X[rng.uniform(size=X.shape) < 0.05] = np.nan
    stored, size = in_form(form, X, tmp_path)
    y = rng.standard_normal(ROWS)
    found, seen = crossing(screening.scores, stored, y, memory=2**22)
    assert_allclose(found, correlations(np.where(X == X, X, np.nanmean(X, axis=0)), y), atol=1e-5)
    assert seen.to_device < 1.3 * size + 64 * ROWS + 16 * COLUMNS, seen


def test_ranks_of_a_resident_x_stay_there_and_leave_out_the_unused_rows(rng, gpu_route):
    X = rng.standard_normal((ROWS, COLUMNS), np.float32).round(1)
    y = rng.standard_normal(ROWS)
    y[::7] = np.nan
    found, seen = crossing(screening.scores, resident(X), y, method="spearman", missing="rows")
    expected = correlations(stats.rankdata(X[y == y], axis=0), stats.rankdata(y[y == y]))
    assert_allclose(found, expected, atol=1e-5)
    assert seen.to_host + seen.to_device < CELLS / 10, seen
    X[7, 11] = np.inf
    with pytest.raises(screening.InputError, match="row 7, column 11"):
        screening.scores(resident(X), y, method="spearman", missing="rows")


def test_whitening_brings_back_no_columns(rng, gpu_route):
    X, y = rng.standard_normal((24, COLUMNS)), rng.standard_normal(24)
    noise = 0.6 ** np.abs(np.subtract.outer(*2 * [np.arange(24)]))
    white = np.linalg.solve(np.linalg.cholesky(noise), np.column_stack([np.ones(24), y, X]))
    left = white[:, 1:] - white[:, :1] @ np.linalg.lstsq(white[:, :1], white[:, 1:])[0]
    left /= np.linalg.norm(left, axis=0)
    found, seen = crossing(screening.scores, resident(X), y, noise_cov=noise)
    assert_allclose(found, left[:, 0] @ left[:, 1:], atol=1e-10)
    assert seen.to_host + seen.to_device < X.nbytes / 4, seen


def test_only_the_factors_of_interactions_cross(rng, gpu_route):
    X, y = rng.standard_normal((64, 150)) + 100 * (np.arange(150) == 3), rng.standard_normal(64)
    i, j = np.triu_indices(150)
    products = X[:, i] * X[:, j]
    design = screening.interactions(X)
    found, seen = crossing(screening.scores, design, y, memory=2**19)
    assert_allclose(found, correlations(products, y), atol=1e-10)
    assert X.nbytes <= seen.to_device < 1.2 * X.nbytes, seen
    found, seen = crossing(screening.least_squares, design, y)
    assert_allclose(found, np.linalg.lstsq(products, y)[0], atol=1e-8)
    assert seen.to_device < 2.2 * X.nbytes, seen


def test_a_nearly_empty_matrix_is_not_expanded(rng, gpu_route):
    X = sparse.eye_array(10**5, format="csc")
    y = rng.standard_normal(10**5)
    found, seen = crossing(screening.screen, X, y, 1)
    assert found.indices == np.abs(y - y.mean()).argmax()
    assert seen.launches < 100, seen


@pytest.mark.parametrize("factors", [1, 2, 70, 10**7])
def test_the_pairs_are_right_at_the_ends_of_the_triangles_rows(factors):
    i = np.unique(np.linspace(0, factors - 1, 999).astype(int))
    starts = i * factors - i * (i - 1) // 2
    assert_array_equal(pairs_of(factors, starts), [i, i])
    assert_array_equal(pairs_of(factors, starts + factors - 1 - i), [i, 0 * i + factors - 1])


def test_device_ranks_are_scipys(rng):
    values = rng.integers(-2, 3, (6, 9)) * np.array([1.0, -1.0] * 4 + [0.0], np.float32)
    values[0] = 3
    assert_array_equal(midranks(values) + 1, stats.rankdata(values, axis=1))
