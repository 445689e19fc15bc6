"""`sis`: sure independence screening with iteration and deletion (Fan, Samworth and Wu 2009)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from screening.arguments import whole
from screening.design import as_design
from screening.errors import Status, warn_of
from screening.inputs import Missing, Own, Problems, problems_of
from screening.methods import Method, method_of
from screening.panels import best_columns
from screening.paths.families import in_range
from screening.ranking import Rule
from screening.resources import Device, Resources
from screening.selection.choosing import Chooser, Models
from screening.selection.permutation import Permutations
from screening.selection.rounds import ScreenedFit
from screening.sources.source import resolution_of

# The budget is n / log n over this, since a binary response or a count tells less than a measurement.
CAUTION = {"gaussian": 1, "poisson": 2, "binomial": 4}


def sis(
    X: Any,
    y: Any,
    k: int | None = None,
    *,
    iterate: bool = True,
    family: str = "gaussian",
    penalty: str = "scad",
    tune: str = "ebic",
    ebic_gamma: float = 1.0,
    method: str | Callable[..., Any] = "pearson",
    permutations: int | None = None,
    level: float = 0.05,
    max_rounds: int = 10,
    folds: Any = 10,
    groups: Any = None,
    seed: int = 0,
    covariates: Any = None,
    weights: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> ScreenedFit:
    """From any number of columns to a small fitted model.

    A round screens X in one pass, given the model so far, and fits a penalised path to that model and
    the best newcomers. Rounds end when a model recurs or fills the budget.

    Args:
        k: the budget of columns. The default is n / log n, halved for "poisson" and quartered for "binomial".
        iterate: False for one round, which cannot find a column that is uncorrelated with y.
        penalty: "scad", "mcp" or "lasso".
        tune: how a point of the path is chosen: "ebic", which counts the models among all m columns
            with weight `ebic_gamma`; "bic"; "aic"; or "cv", with `folds`, `groups` and `seed`.
        method: the first round's, as in `scores`. Later ones use the family's score test.
        permutations: if given, a newcomer must also pass `permutation_threshold` at `level`.
        covariates: columns that are always in the model.

    The other arguments are those of `scores`.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 5000))
    >>> sis(X, 2 * X[:, 42] - X[:, 7] + 0.3 * rng.standard_normal(100)).indices
    array([ 7, 42])
    """
    later = method_of("pearson", family)
    first = (
        later
        if method == "pearson"
        else method_of(method, "gaussian", covariates=covariates, weights=weights)
    )
    chooser = Chooser.of(family, penalty, tune, ebic_gamma, folds, groups, seed)
    plan = None if permutations is None else Permutations.of(permutations, level, seed)
    most_rounds = whole(max_rounds, "max_rounds") if iterate else 1
    design = as_design(X)
    resources = design.resources(memory, devices, progress)
    problems, classes = in_range(
        problems_of(design, y, covariates, weights, None, missing, resources), family
    )
    rows = np.maximum(problems.used.sum(axis=2).ravel(), 3)
    if k is None:
        budget = np.maximum(rows / np.log(rows) // CAUTION[family], 1).astype(int)
    else:
        budget = np.full(math.prod(problems.batch), whole(k, "k"))
    budget = np.minimum(budget, problems.columns)

    models = Models.empty(problems, int(budget.max()))
    history: list[tuple[np.ndarray, Models]] = []
    room = np.where(
        (budget < problems.columns) & (most_rounds > 1), np.maximum(2 * budget // 3, 1), budget
    )
    while len(history) < most_rounds and room.any():
        newcomers = _newcomers(problems, models, room, later if history else first, plan, resources)
        active = np.flatnonzero(room)
        offered = _joined(models.columns, newcomers)
        earlier = [past.columns for _, past in history] + [models.columns]
        models = models.updated(active, chooser.fit(problems, active, offered[active], resources))
        history.append((np.where(room[:, None] > 0, newcomers, -2), models))
        recurs = np.any([(models.columns == past).all(axis=1) for past in earlier], axis=0)
        room = (budget - models.size) * ((room > 0) & ~recurs & (models.status == Status.OK))
        room *= (budget < problems.columns) & (models.size + models.given.shape[1] + 2 <= rows)
    result = ScreenedFit.of(problems, family, classes, tune, history)
    warn_of(np.asarray(result.status))
    return result


def _newcomers(
    problems: Problems,
    models: Models,
    room: np.ndarray,
    method: Method,
    plan: Permutations | None,
    resources: Resources,
) -> np.ndarray:
    """(P, k), padded with -1: for each problem, the `room` best columns beside its model."""
    shape, found = problems.y.shape, np.full(models.columns.shape, -1)
    going = room.reshape(shape[:2]) > 0
    # The pass leaves out the finished problems at the edges of the batch.
    r, q = (slice(at[0], at[-1] + 1) for at in (np.flatnonzero(going.any(axis=a)) for a in (1, 0)))
    lanes = np.arange(len(room)).reshape(shape[:2])[r, q]
    given = replace(problems.part(r, q), batch=lanes.shape, response_names=None)
    if width := int(models.size[lanes].max()):
        values = problems.design.padded_columns(lanes // shape[1], models.columns[lanes, :width])
        resolution = max(given.resolution, resolution_of(problems.design.dtype))
        given = replace(given, own=Own(None, values), resolution=resolution)
    hits = best_columns(
        given, method, Rule(int(room.max()), None, None), resources, inflation=False
    )
    size, place = np.abs(hits._exact), np.arange(hits.indices.shape[2])
    good = (size > 0) & (place < room[lanes, None])
    if plan:
        good &= size > plan.thresholds(given, method, resources)[0][..., None]
    found[lanes, : len(place)] = np.where(good, hits.indices, -1)
    return found


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two padded lists as one of the same width, in X's order."""
    both = np.hstack([first, second]).astype(np.uint64)  # so that the padding sorts last
    return np.sort(both, axis=1)[:, : first.shape[1]].astype(np.int64)
