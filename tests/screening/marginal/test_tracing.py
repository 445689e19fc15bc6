"""A screen's steps, as docs/architecture.md follows them: where they are, and that they trace."""

import re
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import screening
import screening_kernels
from screening import scores, screen
from screening._marginal.methods import METHODS
from screening_kernels import row_groups
from screening_kernels.marginal.scores import Correlation
from screening_kernels.marginal.selection import Hits, Rule, select
from screening_kernels.marginal.significance import (
    FTest,
    TTest,
    ZTest,
    inflation_factor,
    middle_values,
)
from tests.reference import ar1


def test_a_small_screen_runs_only_the_files_that_the_docs_name(rng):
    X = rng.standard_normal((20, 300))
    y = rng.standard_normal(20)
    screen(X, y)
    entered = set()

    def record(frame, event, _):
        if event == "call":
            entered.add(Path(frame.f_code.co_filename))

    # So small a call starts no other thread.
    sys.setprofile(record)
    try:
        screen(X, y)
    finally:
        sys.setprofile(None)
    roots = [Path(package.__file__).parent for package in (screening, screening_kernels)]
    files = {f.relative_to(root) for root in roots for f in entered if f.is_relative_to(root)}

    page = (Path(__file__).parents[3] / "docs/architecture.md").read_text(encoding="utf-8")
    table, count = re.search(r"(\| 1\. Arguments.*)\*\*(\d+) files", page, re.DOTALL).groups()
    assert files == set(map(Path, re.findall(r"`([\w/]+\.py)`", table)))
    assert len(files) == int(count)


def traced_screen(X, y, weights, covariates, correlation, rule, capacity):
    """The steps of `screen` for one problem, in which y may have missing values."""
    resolution = float(np.finfo(X.dtype).eps)
    rows = row_groups(weights * ~jnp.isnan(y), covariates.T, correlation)
    target = Correlation.target(jnp.nan_to_num(y), rows, resolution)
    score, norm = Correlation.exact(X.T, target.vectors, rows, resolution)
    evidence = target.test.neg_log10_p(score)
    indices = jnp.where(target.constant | target.too_few_rows, -1, jnp.arange(len(score)))
    selection = select(Hits(indices, score, norm, evidence), rule, len(score), capacity)
    inflation = inflation_factor(middle_values(jnp.sort(jnp.where(norm > 0, evidence, jnp.nan))))
    return selection, inflation


@pytest.fixture
def stack(rng):
    X = rng.standard_normal((4, 40, 200))
    y = X[..., :3].sum(axis=2) + 0.5 * rng.standard_normal((4, 40))
    covariates = rng.standard_normal((4, 40, 3))
    covariates[..., 2] = covariates[..., 0] - covariates[..., 1]
    X[..., 50] = X[..., 1]
    X[..., 7] = 2
    X[..., 8] = covariates[..., 0]
    y[1, :6] = np.nan
    y[3] = 1
    return X, y, rng.uniform(0.2, 2, (4, 40)), covariates


@pytest.mark.filterwarnings("ignore:1 of 4 problems")
@pytest.mark.parametrize(
    ("rule", "capacity", "noise", "precision"),
    [
        (Rule(200), 200, None, np.float64),
        (Rule(None, p=0.05), 12, ar1(40), np.float64),
        (Rule(3, fdr=0.2), 3, None, np.float64),
        (Rule(5, p=0.01), 5, None, np.float32),
    ],
    ids=["k", "p and correlated noise", "fdr", "without x64"],
)
def test_the_steps_under_jit_and_vmap_give_the_public_result(
    stack, rule, capacity, noise, precision
):
    X, y, weights, covariates = (array.astype(precision) for array in stack)
    options = {"weights": weights, "covariates": covariates, "noise_cov": noise, "missing": "rows"}
    expected = screen(X, y, **rule._asdict(), **options)
    steps = partial(traced_screen, correlation=noise, rule=rule, capacity=capacity)
    with jax.enable_x64(precision == np.float64):
        found = jax.jit(jax.vmap(steps))(X, y, weights, covariates)
    (hits, count, overflow), inflation = jax.tree.map(np.asarray, found)

    tolerance = 1e-9 if precision == np.float64 else 1e-3
    assert hits.indices.shape == (4, capacity)
    assert_array_equal(count, (expected.indices >= 0).sum(axis=1))
    assert_array_equal(overflow, count > capacity)
    assert overflow.any() == (rule.k is None) and count[:3].all() and not count[3]
    width = min(capacity, expected.indices.shape[1])
    for name in ("indices", "scores", "neg_log10_p"):
        listed = getattr(hits, name)[:, :width]
        assert_allclose(listed, getattr(expected, name)[:, :width], atol=tolerance)
    assert_allclose(inflation[:3], expected.inflation[:3], rtol=tolerance)


@pytest.mark.parametrize("name", ["pearson", "anova", "xty", "holp", "sirs", "dcor"])
def test_a_method_is_a_pure_function_that_its_pass_agrees_with(rng, name, always_a_pass):
    method = METHODS[name]
    X = rng.standard_normal((2, 16, 30))
    y = 1.0 * rng.integers(0, 3, (2, 16))
    given = {"covariates": rng.standard_normal((16, 2)), "weights": rng.uniform(0.2, 2, 16)}
    options = given if method.honours else {}

    def steps(X, y):
        weights = jnp.asarray(options.get("weights", np.ones(16)))
        rows = row_groups(weights, given["covariates"].T if options else None)
        return method.score(X, y, rows), method.neg_log10_p(X, y, rows)

    with jax.enable_x64(True):
        score, evidence = jax.tree.map(np.asarray, jax.jit(jax.vmap(steps))(X, y))
    assert_allclose(score, scores(X, y, method=name, **options), atol=1e-10)
    assert method.has_test == (evidence is not None)
    if method.has_test:
        hits = screen(X, y, 30, method=name, **options)
        assert_allclose(np.take_along_axis(evidence, hits.indices, 1), hits.neg_log10_p, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "scale", "largest"), [(TTest, 1, 0.9999), (FTest, 4, 1e5), (ZTest, 70, 0.9)]
)
def test_traced_p_values_are_scipys_into_the_far_tail(kind, scale, largest):
    test = kind(np.array([[3], [60], [5000]]), np.array(scale))
    score = np.append(0, np.geomspace(1e-3, largest, 20))
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(kind.neg_log10_p)(test, score))
    assert found.max() > 300
    assert_allclose(found, test.neg_log10_p(score), rtol=1e-7, atol=1e-9)
