"""Seeded random problems: how X is stored, cut, ordered or batched changes nothing."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import screening
from screening import prepare, scores, screen
from screening._marginal import moment_pass
from screening._runtime import compiling
from screening._sources import tiling
from tests.reference import best, correlations


def misaligned(X, by):
    buffer = np.empty(X.size + by, X.dtype)
    buffer[by:] = X.ravel()
    return buffer[by:].reshape(X.shape)


STORAGE = [
    lambda X: misaligned(X, 3),
    lambda X: misaligned(X.mT, 5).mT,
    lambda X: X.repeat(2, axis=-1)[..., ::2],
    lambda X: X[..., ::-1, :].copy()[..., ::-1, :],
    np.asfortranarray,
    prepare,
    lambda X: prepare(np.asfortranarray(X)),
]


@pytest.mark.parametrize("seed", range(42))
def test_any_shape_storage_and_block_size_gives_the_reference(seed, monkeypatch, either_route):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(tiling, "SMALL", rng.choice([0, tiling.SMALL], p=[0.8, 0.2]))
    monkeypatch.setattr(tiling, "MOST_ROWS", int(rng.choice([45, 4096])))
    n, m = rng.choice([9, 31, 67, 103]), rng.choice([1, 37, 1501, 2311, 17_011])
    lead, q = [(), (), (5,)][rng.integers(3 if m < 5000 else 2)], rng.choice([1, 3, 17])
    dtype = rng.choice(["float32", "float64", "int16"])
    X = (50 + 9 * rng.standard_normal((*lead, n, m))).astype(dtype)
    Y = rng.standard_normal((*lead, n, q))
    Y[rng.random(Y.shape) < rng.choice([0, 0.03])] = np.nan
    options = [{}, {"covariates": rng.standard_normal((n, 2))}, {"weights": rng.uniform(size=n)}][
        seed % 3
    ]
    call = options | {"missing": "allow", "memory": rng.choice([10**6, 10**8])}
    stored = STORAGE[seed % len(STORAGE)](X)
    table, hits = scores(stored, Y, **call), screen(stored, Y, 11, **call)
    for i in np.ndindex(*lead, q):
        expected = correlations(X[i[:-1]], Y[i[:-1]][:, i[-1]], **options)
        assert_allclose(table[i], expected, atol=1e-10 if dtype == "float64" else 5e-5)
        assert_array_equal(hits.indices[i], best(expected, 11))


def test_column_order_and_row_order_change_nothing(rng, dtype, either_route):
    X, y = rng.standard_normal((40, 3000)).astype(dtype), rng.standard_normal(40)
    rows, columns = rng.permutation(40), rng.permutation(3000)
    hits, shuffled = screen(X, y, 50), screen(X[rows][:, columns], y[rows], 50)
    assert_array_equal(columns[shuffled.indices], hits.indices)
    assert_allclose(shuffled.neg_log10_p, hits.neg_log10_p, rtol=1e-12)


def test_several_devices_give_the_result_of_one(rng, always_a_pass):
    X, y = rng.standard_normal((40, 3000)), rng.standard_normal(40)
    spread = screen(X, y, 50, devices=jax.devices("cpu"), memory=10**6)
    assert_array_equal(spread.indices, best(correlations(X, y), 50))


@pytest.mark.parametrize(("order", "bfloat16"), [("C", True), ("F", True), ("C", False)])
@pytest.mark.parametrize("rule", [{"k": 8}, {"p": 1e-3}], ids=["k", "p"])
def test_the_rough_product_discards_no_winner(rng, order, bfloat16, rule, in_place, monkeypatch):
    """Columns are near copies, so their scores differ by far less than the product resolves."""
    monkeypatch.setattr("screening._runtime.placement.multiplies_bfloat16", lambda: bfloat16)
    step, dtype = (1e-3, np.float32) if bfloat16 else (1e-8, np.float64)
    monkeypatch.setattr(moment_pass, "BFLOAT16_LEAST_COLUMNS_PER_HIT", 1)
    base, Y = rng.standard_normal((50, 20)), rng.standard_normal((50, 100))
    X = np.asarray(
        base.repeat(200, axis=1) + step * rng.standard_normal((50, 4000)) + 30, dtype, order=order
    )
    options = {"weights": rng.uniform(size=50) ** 3, "covariates": base[:, 0] + Y[:, 0]}
    rough = screen(X, Y, **rule, **options)
    monkeypatch.setattr(moment_pass, "BFLOAT16_LEAST_RESPONSES", 10**9)
    full = screen(X, Y, **rule, **options)
    assert (full.indices >= 0).any()
    assert_array_equal(rough.indices, full.indices)
    assert_array_equal(rough.scores, full.scores)


def test_a_slightly_different_small_problem_compiles_nothing(rng, caplog, always_a_pass):
    screen(rng.standard_normal((71, 4088)), rng.standard_normal(71), 10)
    with jax.log_compiles(True):
        screen(rng.standard_normal((73, 4001)), rng.standard_normal(73), 11)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("call", "most"),
    [(screen, 1), (screening.lasso_path, 2)],
    ids=["screen", "lasso"],
)
def test_a_first_call_compiles_few_programs_and_a_nearby_size_none(rng, call, most):
    X, y = rng.standard_normal((71, 4088)), rng.standard_normal(71)
    compiling._compilation.cache_clear()
    call(X, y + 3 * X[:, 0])
    first = compiling._compilation.cache_info().misses
    call(X[:-2, :-40].copy(), (y + 3 * X[:, 1])[:-2])
    assert 0 < first == compiling._compilation.cache_info().misses <= most
