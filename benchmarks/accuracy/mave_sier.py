"""MAVE-SiER on y = u² + noise, where no column is correlated with y and a bad start is fatal."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import screening
from benchmarks.accuracy.rows import Row, Settings, Table, Target
from benchmarks.papers import multivariate

LINK, REPLICATES = "u²", 50
FOUND = "keeps all three columns"


def tables(settings: Settings) -> Iterator[Table]:
    study = screening.simulate(
        partial(multivariate.sparse_model, LINK),
        measure,
        replicates=settings.replicates(REPLICATES),
        seed=multivariate.SPARSE_SEEDS[LINK],
    )
    row = Row.of(f"{LINK}, 200 × 300", study, {FOUND: Target(least=1)})
    yield Table("MAVE-SiER on a symmetric link", [row], digits=3)


def measure(
    X: jax.Array, Y: jax.Array, X_test: jax.Array, Y_test: jax.Array
) -> dict[str, np.ndarray]:
    fit = screening.mave_sier(X, Y)
    return {
        FOUND: screening.models.coverage(fit.support, multivariate.U_COLUMNS),
        "squared error on new rows": multivariate.prediction_error(Y_test, fit.predict(X_test)),
    }
