"""MAVE-SiER on y = u² + noise, where no column is correlated with y and a bad start is fatal."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target
from benchmarks.papers import multivariate

LINK, REPLICATES = "u²", 50
# The noise alone gives an error of 0.04, and predicting the mean gives 2.04.
WORST = Target(most=0.5)


def tables(settings: Settings) -> Iterator[Table]:
    study = screening.simulate(
        partial(multivariate.sparse_model, LINK),
        squared_error,
        replicates=settings.replicates(REPLICATES),
        seed=multivariate.SPARSE_SEEDS[LINK],
    )
    errors = study.values["error"]
    figures = {
        "mean": Figure(study.mean["error"], study.se["error"]),
        "worst replicate": Figure(round(float(errors.max()), 3), target=WORST),
    }
    row = Row(f"{LINK}, 200 × 300", figures, study.replicates, study.failed)
    yield Table("MAVE-SiER's squared error on new rows", [row], digits=3)


def squared_error(
    X: jax.Array, Y: jax.Array, X_test: jax.Array, Y_test: jax.Array
) -> dict[str, np.ndarray]:
    return {
        "error": multivariate.prediction_error(Y_test, screening.mave_sier(X, Y).predict(X_test))
    }
