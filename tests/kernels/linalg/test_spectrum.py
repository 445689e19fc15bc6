"""Both routes to a spectrum, in NumPy and in JAX, find the rank that a matrix was built with."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from screening_kernels.linalg.spectrum import singular_of_factor, spectrum_of_gram, storage_error

ROUTES = {
    "gram": lambda Z, error: spectrum_of_gram(Z @ Z.T, (Z * Z).sum(), relative=error),
    "factor": lambda Z, error: singular_of_factor(Z, relative=error).spectrum,
}


def with_singular_values(rng, values, shape=(12, 40)):
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in shape)
    return left * values @ right.T


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("compiled", [False, True], ids=["numpy", "jax"])
def test_the_rank_and_the_values_at_any_scale(rng, route, compiled):
    route = jax.jit(route, static_argnums=1) if compiled else route
    for unit in (1e-60, 1, 1e60):
        values = unit * np.geomspace(1e-4, 1, rng.integers(2, 12))
        Z = with_singular_values(rng, values)
        with jax.enable_x64(True):
            found = jax.tree.map(np.asarray, route(Z, 0.0))
        assert_allclose(np.sort(found.values[found.kept]), values**2, rtol=1e-6)
        assert (found.values[~found.kept] == 1).all()
        rebuilt = found.vectors.T * found.values @ found.vectors
        assert_allclose(rebuilt, Z @ Z.T, atol=1e-13 * unit**2)


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_rounding_of_stored_data_adds_no_direction(rng, route):
    Z = with_singular_values(rng, np.array([1, 0.1, 1e-4])).astype(np.float32)
    assert route(Z.astype(float), storage_error(Z.dtype)).kept.sum() == 3


def test_only_the_factor_resolves_more_than_half_of_the_digits(rng):
    Z = with_singular_values(rng, np.array([1, 1e-11]))
    assert [route(Z, 0.0).kept.sum() for route in ROUTES.values()] == [1, 2]
