"""The calls whose programs are compiled: every public function that reads X, at full size."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import screening as s
from screening import models
from screening_kernels import pearson

Shape = tuple[int, ...]


class Sizes(NamedTuple):
    """X's shape at full size, and one at which a CPU can rehearse the call by the same route."""

    full: Shape
    small: Shape


WIDEST = Sizes((1000, 10**7), (48, 24_000))
WIDE = Sizes((1000, 10**6), (48, 24_000))
EXPRESSION = Sizes((200, 20_000), (48, 2000))
TALL = Sizes((10**6, 200), (4000, 12))
STACK = Sizes((2**16, 20, 1000), (16, 20, 1000))
STUDY = Sizes((4096, 100, 5000), (8, 48, 1000))
NARROW_STACK = Sizes((4096, 200, 10), (8, 200, 10))


class Call(NamedTuple):
    """`run(X, y)` makes the call, on a float32 X that is on the device."""

    function: str
    variant: str
    sizes: Sizes
    run: Callable[[jax.Array, np.ndarray], object]

    @property
    def name(self) -> str:
        return f"{self.function}, {self.variant}" if self.variant else self.function


def _call(function: str, variant: str, sizes: Sizes, *arguments: object, **options: Any) -> Call:
    return Call(
        function, variant, sizes, lambda X, y: getattr(s, function)(X, y, *arguments, **options)
    )


def _adjusted(function: Callable[..., object], X: jax.Array, y: np.ndarray) -> object:
    """With weights, covariates and a missing response."""
    rng = np.random.default_rng(0)
    n = y.shape[-1]
    return function(
        X,
        np.where(np.arange(n) == 3, np.nan, y),
        weights=rng.uniform(1, 2, n),
        covariates=rng.standard_normal((n, 5)),
        missing="allow",
    )


def _responses(y: np.ndarray, count: int) -> np.ndarray:
    return y[..., None] + np.random.default_rng(0).standard_normal((*y.shape, count))


def _theta(X: jax.Array) -> np.ndarray:
    return 1.0 * (np.arange(X.shape[-1]) < 3)


def _study(select: Callable[..., Any], X: jax.Array, y: np.ndarray) -> object:
    """X only gives the size."""
    replicates, n, m = X.shape
    model = models.gillard_zhigljavsky(n, m)

    def measure(X: jax.Array, y: jax.Array) -> dict[str, np.ndarray]:
        return {"covered": models.coverage(select(X, y), [0, 1], k=10)}

    return s.simulate(model, measure, replicates=replicates)


LISTED = [
    _call("screen", "top 100", WIDEST, 100),
    _call("screen", "by FDR", WIDE, fdr=0.05),
    Call("screen", "adjusted", WIDE, partial(_adjusted, s.screen)),
    Call("screen", "binomial", WIDE, lambda X, y: s.screen(X, y > 0, 100, family="binomial")),
    Call("screen", "1,024 responses", WIDE, lambda X, y: s.screen(X, _responses(y, 1024), 100)),
    _call("screen", "spearman", WIDE, 100, method="spearman"),
    _call("screen", "replicates", STACK, 100),
    _call("scores", "", WIDE),
    _call("scores", "holp", WIDE, method="holp"),
    _call("direction", "", WIDE),
    _call("direction", "replicates", STACK),
    _call("random_balance", "", WIDE),
    _call("least_squares", "", WIDE),
    _call("ridge_path", "", WIDE),
    Call("ridge_path", "adjusted", WIDE, partial(_adjusted, s.ridge_path)),
    _call("ridge_path", "tall", TALL),
    _call("ridge_path", "replicates", STACK),
    _call("lasso_path", "", WIDE),
    _call("lasso_path", "replicates", STACK, ratios=[0.9, 0.5, 0.1]),
    _call("sis", "", WIDE),
    _call("sis", "replicates", STUDY),
    _call("mave", "replicates", NARROW_STACK, 2),
    _call("mave", "after a screen", WIDE, 2, keep=10),
    _call("permutation_threshold", "", WIDE),
    Call("prepare", "", WIDE, lambda X, y: s.prepare(X)),
    Call("misspecification", "", WIDE, lambda X, y: s.misspecification(X)),
    Call("sign_probability", "", WIDE, lambda X, y: s.sign_probability(X, _theta(X))),
    Call("p_efficiency", "", WIDE, lambda X, y: s.p_efficiency(X, _theta(X), estimator="ols")),
    Call(
        "ridge_sign_probability",
        "",
        WIDE,
        lambda X, y: s.ridge_sign_probability(X, _theta(X), [1.0, 100.0]),
    ),
    Call("simulate", "of screens", STACK, partial(_study, partial(s.screen, k=10))),
    Call("simulate", "of kernels", STACK, partial(_study, jax.jit(jax.vmap(pearson)))),
]


def calls() -> list[Call]:
    """Those listed, then every other function of X and y at its defaults, so a new one needs no entry."""
    listed = {call.function for call in LISTED}
    return LISTED + [
        _call(name, "", EXPRESSION)
        for name, needs in _required_arguments().items()
        if name not in listed and needs in (["X", "y"], ["X", "Y"])
    ]


def uncalled() -> list[str]:
    """The public functions that no call covers."""
    return sorted(_required_arguments().keys() - {call.function for call in calls()})


def _required_arguments() -> dict[str, list[str]]:
    # The estimators only call these functions, and would need scikit-learn.
    functions = {name: getattr(s, name) for name in dir(s) if name != "estimators"}
    return {
        name: [p.name for p in inspect.signature(f).parameters.values() if p.default is p.empty]
        for name, f in functions.items()
        if inspect.isfunction(f) and not name.startswith("_")
    }
