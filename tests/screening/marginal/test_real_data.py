import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening import scores, screen
from tests.reference import best, regressions


@pytest.mark.parametrize("name", ["riboflavin", "leukemia"])
def test_the_ranking_is_that_of_the_sis_package(shared, name, dtype):
    data, expected = shared(f"data/{name}"), shared(f"reference/sis_ranking_{name}")
    X, y = data["X"].astype(dtype), data["y"]
    assert_allclose(
        np.abs(scores(X, y)), expected["score"], atol=1e-5 if dtype == np.float32 else 1e-13
    )
    # Rounding the data to float32 reorders near ties among the weakest columns.
    k = 500 if dtype == np.float32 else X.shape[1]
    assert_array_equal(screen(X, y, k).indices, expected["ranking"][:k])


def test_mouse_traits_with_gaps_and_sex_as_a_covariate(shared):
    data = shared("data/mice_gwas")
    X, Y, sex = data["X"], data["Y"], data["sex"]
    hits, table = (
        screen(X, Y, 100, test="classical", covariates=sex, missing="allow"),
        scores(X, Y, covariates=sex, missing="allow"),
    )
    assert Y.shape[1] == 21
    for j, y in enumerate(Y.T):
        expected = regressions(X, y, covariates=sex == sex[0])
        top = best(expected.r, 100)
        assert_allclose(table[j], expected.r, atol=1e-5)
        assert_array_equal(hits.indices[j], top)
        assert_allclose(
            [hits.beta[j], hits.se[j]], [expected.beta[top], expected.se[top]], rtol=1e-9
        )
        assert_allclose(hits.neg_log10_p[j], -np.log10(expected.p[top]), rtol=1e-9)
        assert hits.n[j] == expected.n
