"""Ahmed and Mohammad's two tables, and the same methods on sparse models with nonlinear links."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import screening
from benchmarks.papers.tables import estimate, table

METHODS = ["MAVE-SiER", "SiER", "SPLS", "elastic net", "mean only"]
SETTINGS = list(product((100, 500, 1000), (0.3, 0.7), (0.2, 0.9)))
PRINTED = {
    1: [
        [2.150, 1.299, 2.077, 2.217],
        [2.082, 1.249, 1.698, 1.806],
        [1.240, 0.383, 0.392, 0.453],
        [1.314, 0.390, 0.403, 0.483],
        [2.474, 2.014, 2.257, 2.622],
        [2.623, 1.973, 2.205, 2.427],
        [1.474, 0.619, 0.749, 0.968],
        [1.669, 0.441, 0.593, 0.835],
        [2.435, 1.933, 2.117, 2.367],
        [2.286, 1.571, 1.793, 2.304],
        [1.511, 0.724, 0.734, 0.884],
        [1.526, 0.424, 0.465, 0.473],
    ],
    2: [
        [3.092, 3.526, 4.980, 3.396],
        [3.012, 3.617, 4.670, 3.268],
        [3.181, 3.551, 4.435, 3.445],
        [3.029, 3.936, 4.981, 3.362],
        [3.069, 3.356, 4.253, 2.993],
        [3.245, 3.703, 4.824, 2.993],
        [3.093, 3.790, 4.618, 3.162],
        [2.993, 3.674, 4.643, 3.293],
        [2.823, 3.682, 3.898, 3.082],
        [3.129, 3.698, 3.912, 3.512],
        [2.453, 3.181, 3.842, 2.730],
        [2.240, 2.995, 3.278, 2.650],
    ],
}
# Of two indices, u and v, each on three columns of its own.
U_COLUMNS = np.array([5, 15, 25])
V_COLUMNS = np.array([100, 110, 120])
LINKS = {
    "u / (0.5 + (u + 1.5)²)": lambda xp, u, v: [u / (0.5 + (u + 1.5) ** 2)],
    "u²": lambda xp, u, v: [u**2],
    "u / (0.5 + (v + 1.5)²)": lambda xp, u, v: [u / (0.5 + (v + 1.5) ** 2)],
    "tanh 2u, cos v, u + v² / 2": lambda xp, u, v: [xp.tanh(2 * u), xp.cos(v), u + v**2 / 2],
}
SPARSE_SEEDS = {link: 100 + i for i, link in enumerate(LINKS)}


def sparse_sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    simulate = _simulator(quick, replicates)
    rows = [
        [name, *_cells(simulate(partial(sparse_model, name), seed=SPARSE_SEEDS[name]))]
        for name in list(LINKS)[: 1 if quick else None]
    ]
    yield f"### Nonlinear sparse models\n\n{table(['link', *METHODS], rows)}"


def sections(folder: Path, quick: bool, replicates: int | None) -> Iterator[str]:
    simulate = _simulator(quick, replicates)
    for case, printed in PRINTED.items():
        rows = []
        for i, (n, rho, r) in enumerate(SETTINGS[: 1 if quick else None]):
            study = simulate(
                screening.models.ahmed_mohammad(case, n, rho=rho, r=r), seed=20 * case + i
            )
            beside = [f" ({value:.2f})" for value in printed[i]] + [""]
            rows.append([*map(str, (n, rho, r)), *map(str.__add__, _cells(study), beside)])
        yield f"### Table {case}\n\n{table(['n', 'ρ', 'r', *METHODS], rows)}"


def _simulator(quick: bool, replicates: int | None) -> Callable[..., Any]:
    return partial(
        screening.simulate, measure=prediction_errors, replicates=replicates or (2 if quick else 50)
    )


def _cells(study: Any) -> list[str]:
    return [estimate(study.mean[name], study.se[name]) for name in METHODS]


def sparse_model(link: str, key: Any) -> tuple[Any, ...]:
    """Draws (X, Y, X_test, Y_test) for one of `LINKS`, with 200 and 500 rows of 300 columns."""
    import jax

    design, noise = jax.random.split(key)
    X = screening.models.ar1(design, 700, 300, 0.3)
    u, v = (X[:, columns].sum(axis=1) / 3**0.5 for columns in (U_COLUMNS, V_COLUMNS))
    mean = jax.numpy.stack(LINKS[link](jax.numpy, u, v), axis=1)
    Y = mean + 0.2 * jax.random.normal(noise, mean.shape)
    return X[:200], Y[:200], X[200:], Y[200:]


def prediction_errors(X: Any, Y: Any, X_test: Any, Y_test: Any) -> dict[str, np.ndarray]:
    net = screening.lasso_cv(
        X, Y, l1_ratio=0.5, folds=5, ratios=np.geomspace(1, 0.01, 30), tol=1e-4
    )
    predictions = [
        *(
            fit(X, Y).predict(X_test)
            for fit in (screening.mave_sier, screening.sier, screening.spls)
        ),
        net.best.predict(X_test).mT,
        np.mean(Y, axis=1, keepdims=True),
    ]
    errors = [prediction_error(Y_test, predicted) for predicted in predictions]
    return dict(zip(METHODS, errors, strict=True))


def prediction_error(Y_test: Any, predicted: np.ndarray) -> np.ndarray:
    """The mean over the test rows of the squared error, summed over the responses."""
    return ((np.asarray(Y_test) - predicted) ** 2).sum(axis=2).mean(axis=1)
