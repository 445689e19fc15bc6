import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from screening_kernels.scan.walks import WALKS, Terms
from screening_kernels.scan.windows import GridWindow


@pytest.mark.parametrize("walk", WALKS)
def test_every_walk_takes_the_same_sums_on_any_device(rng, walk, dtype, tolerance):
    X, vectors = (
        rng.standard_normal((80, 1030)).astype(dtype),
        rng.standard_normal((1, 4, 67)).astype(dtype),
    )
    window = GridWindow(X, np.array([0, 2, 3]), (1, 67, 1024), by_column=False)
    forms = [jnp.positive] * 3 + [jnp.square]
    with jax.enable_x64(True):
        shift, sums = jax.jit(lambda w, v: WALKS[walk](w, Terms(v, forms), None))(window, vectors)
    d = X[2:69, 3:1027] - np.asarray(shift[0], float)
    assert_allclose(
        np.vstack(sums)[:, 0], [*(vectors[0, :3] @ d), vectors[0, 3] @ d**2], atol=10 * tolerance
    )
