"""The main job on real data: `screen`, `sis` and `lasso_cv`, each at its defaults.

The data is not distributed with the project. `SCREENING_DATA` names a folder of its .npz files.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table

HELD_OUT = 0.2
SCREENED = 200


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    splits: int
    family: str = "gaussian"
    covariates: np.ndarray | None = None


def tables(settings: Settings) -> Iterator[Table]:
    if "SCREENING_DATA" not in os.environ:
        yield Table("Real data was left out, since SCREENING_DATA is not set", [])
        return
    sets = dict(data_sets(Path(os.environ["SCREENING_DATA"]), settings.quick))
    yield Table("On all the rows", [_whole(name, data) for name, data in sets.items()])
    rows = [_held_out(name, data, settings.replicates(data.splits)) for name, data in sets.items()]
    yield Table(
        f"Root mean squared error, or error rate, on {HELD_OUT:.0%} of the rows", rows, digits=3
    )


def data_sets(folder: Path, quick: bool) -> Iterator[tuple[str, Data]]:
    riboflavin = np.load(folder / "riboflavin.npz")
    yield "riboflavin", Data(riboflavin["X"], riboflavin["y"], 50)
    if quick:
        return
    leukemia = np.load(folder / "leukemia.npz")
    yield "leukemia", Data(leukemia["X"], leukemia["y"], 50, "binomial")
    mice = np.load(folder / "mice_gwas.npz")
    hdl = mice["Y"][:, mice["response_names"].tolist().index("Biochem.HDL")]
    measured = ~np.isnan(hdl)
    sex = mice["sex"][measured] == mice["sex"][0]
    yield "mouse HDL", Data(mice["X"][measured], hdl[measured], 1, covariates=sex.astype(float))


def _whole(name: str, data: Data) -> Row:
    options: dict[str, Any] = {"family": data.family, "covariates": data.covariates}
    fit = screening.sis(data.X, data.y, **options)
    figures = {
        "`screen` at FDR 0.05": len(screening.screen(data.X, data.y, fdr=0.05, **options).indices),
        "`sis`": len(fit.indices),
        "its EBIC": round(float(fit.criterion), 1),
    }
    return Row(name, {heading: Figure(value) for heading, value in figures.items()})


def _held_out(name: str, data: Data, splits: int) -> Row:
    rows = len(data.y)
    study = screening.simulate(
        lambda key: (jax.random.permutation(key, rows) < HELD_OUT * rows,),
        partial(_errors, data),
        replicates=splits,
    )
    if splits > 1:
        return Row.of(name, study)
    return Row(name, {heading: Figure(round(mean, 3)) for heading, mean in study.mean.items()})


def _errors(data: Data, held_out: jax.Array) -> dict[str, np.ndarray]:
    """Each split (R, n) is a response whose held-out rows are missing."""
    held = np.asarray(held_out)
    Y = np.where(held, np.nan, data.y).T
    options: dict[str, Any] = {
        "family": data.family,
        "covariates": data.covariates,
        "missing": "allow",
    }
    sis = screening.sis(data.X, Y, **options)
    lasso = screening.lasso_cv(data.X, Y, **options).best
    hits = screening.screen(data.X, Y, k=SCREENED, **options)
    kept = data.X[:, hits.indices].swapaxes(0, 1)
    screened = screening.lasso_cv(kept, Y.T, **options).best
    null = screening.lasso_path(data.X[:, :1], Y, ratios=[1], **options)
    predictions = {
        "no column": null.predict(data.X[:, :1], covariates=data.covariates)[:, 0],
        "`sis`": sis.predict(data.X, covariates=data.covariates),
        f"`screen` {SCREENED}, then `lasso_cv`": screened.predict(kept, covariates=data.covariates),
        "`lasso_cv`": lasso.predict(data.X, covariates=data.covariates),
    }
    errors = {name: _error(data, predicted, held) for name, predicted in predictions.items()}
    return errors | {
        "size of `sis`": np.count_nonzero(sis.indices >= 0, axis=1),
        "size of `lasso_cv`": np.count_nonzero(lasso.indices >= 0, axis=1),
    }


def _error(data: Data, predicted: np.ndarray, held: np.ndarray) -> np.ndarray:
    if data.family == "binomial":
        return np.mean((predicted > 0.5) != data.y, axis=1, where=held)
    return np.sqrt(np.mean((predicted - data.y) ** 2, axis=1, where=held))
