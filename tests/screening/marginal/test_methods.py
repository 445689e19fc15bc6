import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import screening_kernels
from screening import InputError, Status, larger_is_better, scores, screen
from screening._marginal.screen import ranked
from screening_kernels.marginal.significance import FTest
from tests.reference import glm

pytestmark = pytest.mark.usefixtures("either_route")


def centred_distances(v):
    d = np.abs(v - v[:, None])
    return d - d.mean(axis=0) - d.mean(axis=1)[:, None] + d.mean()


def dcor(x, y):
    a, b = centred_distances(x), centred_distances(y)
    return np.sqrt((a * b).mean() / np.sqrt((a * a).mean() * (b * b).mean()))


def standard(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def by_column(score):
    return lambda X, y: np.array([score(x, y) for x in X.T])


def covariance(x, y):
    return jnp.mean((x - x.mean()) * y)


REFERENCES = {
    "spearman": by_column(lambda x, y: stats.spearmanr(x, y).statistic),
    "dcor": by_column(dcor),
    "sirs": by_column(lambda x, y: np.mean(((y < y[:, None]) @ standard(x) / len(y)) ** 2)),
    "anova": by_column(lambda x, y: stats.f_oneway(*(x[y == c] for c in np.unique(y))).statistic),
    "holp": lambda X, y: np.linalg.pinv(standard(X), 1e-9) @ (y - y.mean()),
    covariance: by_column(lambda x, y: np.cov(x, y, bias=True)[0, 1]),
}


@pytest.mark.parametrize("method", REFERENCES)
def test_each_method_matches_its_definition_with_ties_missing_and_constants(rng, dtype, method):
    X = (rng.standard_normal((2, 45, 70)) + 100).astype(dtype)
    X[..., 20:40], X[..., 3] = X[..., 20:40].round(), 7
    Y = (np.abs(X[..., [5, 25]] - 100) + rng.uniform(size=(2, 45, 2))).round().astype(float)
    X[..., 60] = X[..., 5]
    varying = np.arange(70) != 3
    for missing_rows in (0, 4):
        Y[1, :missing_rows, 0] = np.nan
        found, hits = (
            f(X, Y, method=method, missing="allow")
            for f in (scores, lambda *a, **k: screen(*a, 70, **k))
        )
        assert (
            found.dtype == dtype and not found[..., 3].any() and (hits.indices[..., -1] == 3).all()
        )
        for r, q in np.ndindex(2, 2):
            rows = ~np.isnan(Y[r, :, q])
            expected = REFERENCES[method](X[r][rows][:, varying].astype(float), Y[r, rows, q])
            np.testing.assert_allclose(
                found[r, q, varying],
                expected,
                rtol=1e-4 if dtype == np.float32 else 1e-8,
                atol=3e-5 if dtype == np.float32 else 1e-10,
            )
            order = hits.indices[r, q].tolist()
            assert (
                order.index(60) == order.index(5) + 1
                and (np.diff(np.abs(hits.scores[r, q])) <= 0).all()
            )
        np.testing.assert_allclose(hits.dense(), found, rtol=1e-4, atol=3e-5)


@pytest.mark.parametrize("method", REFERENCES)
def test_degenerate_input(rng, method):
    X, Y = rng.standard_normal((45, 70)), np.column_stack([np.ones(45), np.arange(45) % 3])
    with pytest.warns(RuntimeWarning, match="CONSTANT_RESPONSE"):
        hits = screen(X, Y, 2, method=method)
    assert hits.status.tolist() == [Status.CONSTANT_RESPONSE, 0] and (hits.indices[0] == -1).all()
    X[4, 9] = np.inf
    with pytest.raises(InputError, match="row 4, column 9"):
        scores(X, Y[:, 1], method=method)


@pytest.mark.parametrize("offset", [0, 2], ids=["all negative", "of both signs"])
def test_an_own_score_can_say_that_larger_is_better(rng, offset):
    X = rng.standard_normal((30, 40))
    y = X[:, 20] + 0.1 * rng.standard_normal(30)
    X[:, 3] = 1
    X[:, 30] = X[:, 20]
    method = larger_is_better(lambda x, y: offset - jnp.mean((x - y) ** 2))
    expected = offset - ((X - y[:, None]) ** 2).mean(axis=0)
    expected[3] = -np.inf
    order = np.argsort(-expected, kind="stable")
    assert order[:2].tolist() == [20, 30]
    np.testing.assert_allclose(scores(X, y, method=method), expected)
    for k in (1, 40):
        hits = screen(X, y, k, method=method)
        np.testing.assert_array_equal(hits.indices, order[:k])
        np.testing.assert_allclose(hits.scores, expected[order[:k]])


def test_long_columns(rng):
    X = rng.integers(0, 900, (4500, 3)).astype(np.int16)
    y = (X[:, 0] - 450.0) ** 2 + 1e4 * rng.standard_normal(4500)
    np.testing.assert_allclose(
        scores(X, y, method="spearman"), REFERENCES["spearman"](X, y), atol=1e-6
    )
    np.testing.assert_allclose(
        scores(X[:1500], y[:1500], method="dcor"),
        REFERENCES["dcor"](X[:1500] * 1.0, y[:1500]),
        atol=1e-6,
    )


def test_the_tests_of_spearman_and_anova(rng):
    X, classes = rng.standard_normal((60, 300)), rng.choice(list("abcd"), 60)
    X[:, :9] += np.arange(9) * (classes == "c")[:, None] / 3
    p = stats.f_oneway(*(X[classes == c] for c in "abcd")).pvalue
    hits = screen(X, pd.Series(classes, dtype="category"), fdr=0.1, method="anova")
    assert set(hits.indices) == set(np.flatnonzero(stats.false_discovery_control(p) <= 0.1))
    np.testing.assert_allclose(hits.neg_log10_p, -np.log10(p[hits.indices]))
    assert hits.inflation == pytest.approx(
        np.median(stats.chi2.isf(p, 1)) / stats.chi2.median(1), rel=1e-6
    )
    assert hits.beta is None and screen(
        np.column_stack([X, classes == "a"]), classes, 1, method="anova"
    ).indices == [300]

    hits = screen(X, X[:, 8] ** 3 + X[:, 7], p=0.01, method="spearman")
    p = stats.spearmanr(X, X[:, 8] ** 3 + X[:, 7]).pvalue[-1, :-1]
    np.testing.assert_allclose(hits.neg_log10_p, -np.log10(np.sort(p[p <= 0.01])))
    tail = mpmath.log10(mpmath.betainc(500, 2, 0, 1000 / (1000 + 4 * 5000), regularized=True))
    assert FTest(np.array(1000), np.array(4)).neg_log10_p(np.array([5000.0])) == pytest.approx(
        -float(tail)
    )


def test_anova_and_holp_with_covariates_and_weights(rng):
    X, Z, w, classes = (
        rng.standard_normal((40, 6)),
        rng.standard_normal((40, 2)),
        rng.uniform(0.5, 2, 40),
        np.arange(40) % 3,
    )
    base, root = np.column_stack([np.ones(40), Z]), np.sqrt(w)[:, None]
    small, large = (
        np.linalg.lstsq(root * A, root * X)[1]
        for A in (base, np.column_stack([base, np.eye(3)[classes, 1:]]))
    )
    found = scores(X, classes, method="anova", covariates=Z, weights=w)
    np.testing.assert_allclose(found, (small - large) / 2 / (large / 35))
    coef = np.linalg.lstsq(root * np.column_stack([X, base]), root[:, 0] * classes)[0][:6]
    spread = np.sqrt(np.cov(X.T, aweights=w, bias=True).diagonal())
    np.testing.assert_allclose(
        scores(X, classes, method="holp", covariates=Z, weights=w), coef * spread
    )
    wide = rng.standard_normal((10, 30))
    np.testing.assert_allclose(
        screening_kernels.holp(wide, Z[:10]), scores(wide, Z[:10], method="holp"), atol=1e-5
    )


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("covariates", [0, 2])
def test_score_tests(rng, family, covariates):
    X, Z, w = (
        rng.standard_normal((150, 40)),
        rng.standard_normal((150, covariates)),
        rng.uniform(0.5, 2, 150),
    )
    mean_of = special.expit if family == "binomial" else np.exp
    mean = mean_of(0.6 * X[:, :2] + 0.5 * Z.sum(axis=1, keepdims=True))
    Y = 1.0 * (rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean))
    Y[:9, 1] = np.nan
    hits = screen(
        X,
        Y,
        p=0.3,
        test="classical",
        family=family,
        covariates=Z if covariates else None,
        weights=50 * w,
        missing="allow",
    )
    for q, rows in enumerate([slice(None), slice(9, None)]):
        A, x, y, u = (
            np.column_stack([np.ones(150), Z])[rows],
            X[rows],
            Y[rows, q],
            w[rows] / w[rows].mean(),
        )
        mu = mean_of(
            A
            @ optimize.root(
                lambda b, A=A, y=y, u=u: A.T @ (u * (y - mean_of(A @ b))),
                np.zeros(A.shape[1]),
                tol=1e-12,
            ).x
        )
        v = u * mu * (1 - mu if family == "binomial" else 1)
        rest = x - A @ np.linalg.solve(A.T * v @ A, A.T * v @ x)
        gradient, information = x.T @ (u * (y - mu)), v @ rest**2
        p, own = stats.chi2.sf(gradient**2 / information, 1), hits[q]
        assert own.indices.tolist() == np.argsort(p)[: (p <= 0.3).sum()].tolist()
        np.testing.assert_allclose(own.neg_log10_p, -np.log10(p[own.indices]), rtol=1e-6)
        fits = [glm(np.column_stack([A, x[:, j]]), y, family, u) for j in own.indices]
        np.testing.assert_allclose(np.c_[own.beta, own.se], np.array(fits)[:, :2], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dcor", "covariates": np.ones(20)}, "'dcor' cannot honour covariates"),
        ({"method": "spearman", "weights": np.ones(20)}, "cannot honour weights"),
        ({"method": "holp", "p": 0.1}, "'holp' has no test"),
        ({"method": "sirs", "family": "poisson"}, "takes no family"),
        ({"family": "poisson", "noise_cov": np.ones(20)}, "cannot honour noise_cov"),
        ({"family": "binomial"}, "two classes"),
        ({"method": "anova"}, "takes classes"),
        ({"method": lambda x, y: x * y}, "one number"),
        ({"method": lambda x, y: np.corrcoef(x, y)[0, 1]}, "cannot be traced"),
        ({"method": lambda x, y: jnp.log(x[0] - 9)}, "column 0"),
    ],
)
def test_what_a_method_cannot_honour_is_refused_by_name(rng, options, message):
    with pytest.raises(InputError, match=message):
        screen(rng.standard_normal((20, 5)), np.arange(20.0), **options)


@pytest.mark.parametrize("columns", [60, 40_000], ids=["listed", "shortlisted"])
def test_one_pass_gives_the_best_and_every_strength(rng, columns):
    X = rng.standard_normal((45, columns), np.float32)
    X[:, 3] = 2
    X[:3, 4] += 1e4
    y = X[:, 7] + rng.standard_normal(45)
    weights = np.arange(45) > 2
    hits, strengths = ranked(X, y, 5, "pearson", "gaussian", "raise", weights=weights)
    assert hits.indices.tolist() == screen(X, y, 5, weights=weights).indices.tolist()
    np.testing.assert_allclose(strengths, abs(scores(X, y, weights=weights)), atol=1e-5)
    assert strengths[3] == 0 < strengths[4]
