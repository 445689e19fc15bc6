import numpy as np
import pytest
from numpy.testing import assert_allclose

from screening import lasso_path
from tests.reference import half_deviance


@pytest.mark.parametrize(("penalty", "mixing"), [("lasso", 1), ("enet05", 0.5)])
@pytest.mark.parametrize(
    ("family", "name"),
    [("gaussian", "eyedata"), ("gaussian", "riboflavin"), ("binomial", "leukemia")],
)
def test_it_agrees_with_glmnet(shared, family, name, penalty, mixing, dtype):
    data, glmnet = shared(f"data/{name}"), shared(f"reference/glmnet_{family}_{name}_{penalty}")
    X, y = data["X"].astype(float), data["y"].astype(float)
    l1, l2 = mixing, (1 - mixing) / (y.std() if family == "gaussian" else 1)
    alphas = glmnet["lambdas"] * (l1 + l2)
    path = lasso_path(X.astype(dtype), y, alphas, l1_ratio=l1 / (l1 + l2), family=family, tol=1e-9)

    def objective(coef, eta):
        w = coef * X.std(axis=0)
        return half_deviance(family, y, eta).mean(axis=1) + glmnet["lambdas"] * (
            l1 * np.abs(w) + l2 * w**2 / 2
        ).sum(axis=1)

    ours, theirs = path.predict(X, kind="link"), glmnet["coef"] @ X.T + glmnet["intercept"][:, None]
    assert_allclose(ours, theirs, atol=1e-3)
    assert_allclose(objective(path.dense(), ours), objective(glmnet["coef"], theirs), rtol=1e-6)


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_it_agrees_with_ncvreg_while_the_problem_is_locally_convex(shared, penalty, dtype):
    data, ncvreg = shared("data/eyedata"), shared(f"reference/ncvreg_eyedata_{penalty}")
    path = lasso_path(
        data["X"].astype(dtype), data["y"], ncvreg["lambdas"], penalty=penalty, tol=1e-9
    )
    convex = slice(int(ncvreg["convex_min"][0]))
    assert_allclose(path.dense()[convex], ncvreg["coef"][convex], atol=1e-5)
    assert path.converged.all()
