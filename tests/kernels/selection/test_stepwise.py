from itertools import combinations

import jax
import numpy as np
import pytest

from screening_kernels.selection.stepwise import stepwise


@pytest.mark.parametrize("seed", range(5))
def test_each_subset_has_its_stated_residual_and_no_exchange_betters_it(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30, 12)) + rng.standard_normal((30, 1))
    X[:, 11] = X[:, 0]
    A = np.column_stack([X, X[:, :3] @ [1, 1, -2] + rng.standard_normal(30)])
    A /= np.linalg.norm(A, axis=0)
    with jax.enable_x64(True):
        found = jax.jit(stepwise)(A.T @ A, np.full(6, -1), 5, 0.0, np.arange(12) == 4)

    def rss(columns):
        part = A[:, list(columns)]
        return ((A[:, -1] - part @ np.linalg.lstsq(part, A[:, -1])[0]) ** 2).sum()

    assert np.isinf(found.rss[6])
    for size in range(1, 6):
        members = set(np.asarray(found.members[size]).tolist()) - {-1}
        assert len(members) == size and not members & {4, 11}
        assert float(found.rss[size]) == pytest.approx(rss(members))
        near = (s for s in combinations(set(range(12)) - {4}, size) if len(members - set(s)) == 1)
        assert min(map(rss, near)) >= rss(members) - 1e-9
