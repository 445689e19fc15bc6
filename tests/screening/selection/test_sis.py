import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

from screening import InputError, LinearFit, Status, sis


def hidden(rng, *lead, n=200, m=3000):
    """Column 3 matters, and is uncorrelated with y."""
    X = (
        rng.standard_normal((*lead, n, m), np.float32)
        + rng.standard_normal((*lead, n, 1), np.float32)
    ) / 2**0.5
    return X, X[..., :4] @ [5, 5, 5, -7.5] + rng.standard_normal((*lead, n))


def test_iterating_finds_the_hidden_column_in_any_unit_and_nothing_in_noise(rng):
    X, y = hidden(rng, 6)
    fit = sis(X, np.stack([y, 1e-7 * y, 1e7 * y + 1e8, rng.standard_normal(y.shape)], axis=2))
    assert (fit.indices[:, :3, :4] == np.arange(4)).all() and (fit.indices[:, 3] == -1).all()
    assert (fit.indices[..., 4:] >= 0).sum() <= 3
    np.testing.assert_allclose(1e7 * fit.coef[:, 1], fit.coef[:, 0], atol=1e-3)
    one = sis(X[2], y[2])
    np.testing.assert_allclose(one.dense(), fit[2, 0].dense(), atol=1e-3)
    assert 3 not in sis(X[2], y[2], iterate=False).indices and "empty" in repr(fit[0, 3])


def test_the_result_is_a_model_with_its_rounds(rng):
    X, y = hidden(rng)
    fit = pickle.loads(pickle.dumps(sis(pd.DataFrame(X).add_prefix("g"), y)))
    assert isinstance(fit, LinearFit) and fit.names.tolist() == ["g0", "g1", "g2", "g3"]
    least = np.linalg.lstsq(np.column_stack([X[:, :4], np.ones(200)]), y)
    np.testing.assert_allclose([*fit.coef, fit.intercept], least[0], atol=1e-3)
    ebic = (
        200 * np.log(least[1][0] / 200 / y.var())
        + 4 * np.log(200)
        + 2 * np.log(special.comb(3000, 4))
    )
    assert fit.criterion == pytest.approx(ebic, abs=0.01)
    model = set()
    for own in fit.rounds:
        assert set(own.entered) <= set(own.screened) and len(own.screened) + len(model) <= 37
        model = model - set(own.left) | set(own.entered)
    assert (
        model == {0, 1, 2, 3}
        and len(fit.rounds[0].screened) == 24
        and "g3" in fit.history()["entered"][1]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "cv", "folds": 4},
        {"tune": "bic"},
        {"penalty": "mcp"},
        {"permutations": 99},
        {"method": "holp"},
    ],
)
def test_other_ways_to_screen_and_choose(rng, options):
    fit = sis(*hidden(rng), **options)
    assert set(fit.indices) >= {0, 1, 2, 3}
    assert "permutations" not in options or len(fit.rounds[-1].screened) <= 1


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_other_families_beside_a_covariate_and_gaps(rng, family):
    X, group = rng.standard_normal((400, 2000)), rng.choice(["a", "b"], 400)
    eta = X[:, 5] - X[:, 9] + (group == "b") - 0.5
    X[:, 11] += 5 * (group == "b")
    y = (
        rng.poisson(np.exp(eta / 2)) * 1.0
        if family == "poisson"
        else np.where(rng.logistic(size=400) < 1.5 * eta, "yes", "no").astype(object)
    )
    y[:5] = np.nan
    fit = sis(X, y, family=family, covariates=group, missing="allow")
    assert fit.indices.tolist() == [5, 9] and fit.covariate_coef[0] > 0
    assert np.corrcoef(fit.predict(X, covariates=group, kind="link"), eta)[0, 1] > 0.95
    assert family == "poisson" or set(fit.predict(X, covariates=group, kind="class")) == {
        "yes",
        "no",
    }


def test_exact_constant_and_narrow_problems(rng):
    X = rng.standard_normal((200, 30))
    with pytest.warns(RuntimeWarning, match="1 of 2"):
        fit = sis(X, np.column_stack([np.full(200, 3.0), 2 * X[:, 4]]))
    assert fit.status.tolist() == [Status.CONSTANT_RESPONSE, 0] and fit.indices.tolist() == [
        [-1],
        [4],
    ]
    np.testing.assert_allclose(fit.predict(X), [np.full(200, 3), 2 * X[:, 4]], atol=1e-4)
    for options, message in [
        ({"k": 0}, "k is 0"),
        ({"tune": "gcv"}, "choose from"),
        ({"permutations": 5}, "at least 19"),
    ]:
        with pytest.raises(InputError, match=message):
            sis(X, X[:, 0], **options)
