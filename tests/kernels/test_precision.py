"""A GPU multiplies float32 in TF32 unless told otherwise, so look at what would be sent to one."""

import jax
import numpy as np
import pytest

from screening_kernels import lasso_path, pearson, ridge_path
from screening_kernels.marginal import Correlation
from screening_kernels.moments import Probe, tile_moments
from screening_kernels.residuals import Geometry
from screening_kernels.windows import GridWindow


def ones(*shape):
    return np.ones(shape, np.float32)


def moments(responses, others, rough):
    window = GridWindow(ones(40, 64), np.zeros(3, int), (1, 40, 64), by_column=False)
    probe = Probe(ones(1, responses, 40), ones(1, others, 40), ones(1, others, 40))
    return lambda *operands: tile_moments(*operands, None, "fold", rough), window, probe


KERNELS = {
    "pearson": (pearson, ones(9, 5), ones(9)),
    "lasso": (lasso_path, ones(9, 5), ones(9), ones(2)),
    "ridge": (ridge_path, ones(9, 5), ones(9), ones(2)),
    "products": moments(20, 20, rough=False),
    "rough product": moments(20, 1, rough=True),
    "rescoring": (
        Correlation.exact,
        ones(3, 9),
        ones(3, 9),
        Geometry(ones(1, 9), ones(1, 2, 9), ones(1, 9, 9)),
        0.0,
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_every_product_states_its_precision(name):
    kernel, *operands = KERNELS[name]
    with jax.enable_x64(True):
        text = jax.jit(kernel).trace(*operands).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
