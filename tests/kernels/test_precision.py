"""A GPU multiplies float32 in TF32 unless told otherwise, so look at what would be sent to one."""

from functools import partial

import jax
import numpy as np
import pytest

from screening_kernels import holp, lasso_path, local_linear, pearson, ridge_path, row_groups, sis
from screening_kernels.linalg.row_groups import RowGroups
from screening_kernels.marginal.scores import Correlation
from screening_kernels.penalised.families import Binomial
from screening_kernels.penalised.firth import firth
from screening_kernels.penalised.glm import Response
from screening_kernels.reduction import mave, sier, spls
from screening_kernels.reduction.convex import Rotated, Sparsity
from screening_kernels.reduction.local import Anchors, Sample
from screening_kernels.reduction.sparse_directions import localise
from screening_kernels.scan.moments import RowVectors, tile_moments
from screening_kernels.scan.windows import GridWindow


def ones(*shape):
    return np.ones(shape, np.float32)


def moments(responses, others, rough):
    window = GridWindow(ones(40, 64), np.zeros(3, int), (1, 40, 64), by_column=False)
    probe = RowVectors(ones(1, responses, 40), ones(1, others, 40), ones(1, others, 40))
    return lambda *operands: tile_moments(*operands, None, "segments", rough), window, probe


LOCAL = Sample(ones(6, 20), ones(2, 20), ones(20)), Anchors(np.arange(8), ones(8))
ROTATED, PENALTY = Rotated(ones(6, 9), ones(6), ones(9)), Sparsity(*ones(4, 3, 1))
KERNELS = {
    "holp": (holp, ones(9, 5), ones(9)),
    "local_linear": (local_linear, ones(9, 7), ones(9), 1.0),
    "opg": (lambda *a: mave.refine(*a, None), *LOCAL, ones(2, 6)),
    "mave": (lambda *a: mave.refine(*a, "normal"), *LOCAL, ones(2, 6)),
    "lbfgs": (lambda *a: mave.refine(*a, "lbfgs"), *LOCAL, ones(2, 6)),
    "sier": (sier.component, ROTATED, ones(2, 6), PENALTY, ones(3, 2, 6), 0.1),
    "localise": (localise, ROTATED, *LOCAL, PENALTY, ones(3, 2, 6), 1.0, 0.1, 5),
    "spls": (
        spls.extend,
        np.ones((6, 9)),
        np.ones((2, 6)),
        np.ones(3),
        spls.Partial.empty(3, 4, ones(6, 9), ones(2, 6)),
        1,
    ),
    "sis": (partial(sis, k=2, family="binomial"), ones(9, 5), ones(9)),
    "firth": (partial(firth, Binomial()), Response(np.ones(9), np.ones(9), np.ones((2, 9)))),
    "pearson": (pearson, ones(9, 5), ones(9)),
    "lasso": (lasso_path, ones(9, 5), ones(9), ones(2)),
    "ridge": (ridge_path, ones(9, 5), ones(9), ones(2)),
    "products": moments(20, 20, rough=False),
    "rough product": moments(20, 1, rough=True),
    "row groups": (row_groups, ones(9), ones(2, 9), ones(9, 9)),
    "rescoring": (
        Correlation.exact,
        ones(3, 1, 9),
        ones(3, 1, 9),
        RowGroups(ones(1, 9), ones(1, 2, 9), ones(1, 2, 2), ones(1, 9, 9)),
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
