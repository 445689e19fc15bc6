"""Turns the columns that a search found into fitted models, and chooses one of those.

Without a penalty, the candidates are the first 0, 1, 2, … columns of the search's ranking. With one,
they are the points of a penalised path on those columns.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from screening._core.errors import Status, collected_troubles
from screening._data.problems import Problems
from screening._data.splits import Splits
from screening._linear.held_out import present_weights, training_problems
from screening._linear.lasso import lasso_path
from screening._linear.measures import mean_loss
from screening._runtime.buffers import to_length
from screening._runtime.compiling import padded
from screening._runtime.memory import slices
from screening._selection import lists
from screening._selection.refitting import gathered, picked, predictor, refit, refit_subsets
from screening._selection.search import Search
from screening_kernels.linalg.products import dots
from screening_kernels.linalg.row_groups import divided
from screening_kernels.penalised.penalties import Penalty

# The tolerances of a penalised path. That of least squares goes down to far smaller penalties.
TOLERANCE = 1e-6
LEAST_SQUARES_TOLERANCE = 1e-10


class Chosen(NamedTuple):
    """A model for each of P problems. Lists of columns are padded with -1 and 0."""

    columns: np.ndarray  # (P, k)
    coef: np.ndarray
    mean: np.ndarray
    given: np.ndarray  # (P, 1 + c): the intercept and the covariates' coefficients
    alpha: np.ndarray  # (P,)
    criterion: np.ndarray
    separable: np.ndarray
    status: np.ndarray


class Finalists(NamedTuple):
    """Some of a search's problems, with the columns of its ranking."""

    ids: np.ndarray  # (P,): the problems' numbers in the search
    problems: Problems
    columns: np.ndarray  # (P, w)
    values: np.ndarray  # (P, w, n)


class Candidates(NamedTuple):
    """L models for each of P problems, on its finalists."""

    given: np.ndarray  # (P, L, 1 + c)
    coef: np.ndarray  # (P, L, w)
    alpha: np.ndarray  # (P, L)
    converged: np.ndarray  # (P, L)


def chosen_models(search: Search, penalty: Penalty | None, splits: Splits | None) -> Chosen:
    """Each problem's model, by cross-validation if there are `splits`, or else by the criterion."""
    losses = None if splits is None else _held_out_losses(search, penalty, splits)
    ranking = search.best.ranking
    if penalty is None:
        size = search.best.size if losses is None else losses.argmin(axis=1)
        ranking = lists.first(ranking, size)
    parts = [
        _refitted(search, finalists)
        if penalty is None
        else _penalised(search, finalists, penalty, losses)
        for finalists in _finalists(search, ranking)
    ]
    chosen = Chosen(*map(np.concatenate, zip(*parts, strict=True)))
    return chosen if losses is None else chosen._replace(criterion=losses.min(axis=1))


def _finalists(search: Search, ranking: np.ndarray) -> Iterator[Finalists]:
    """The problems, as many at a time as memory allows."""
    columns = lists.widened(ranking, max(lists.sizes(ranking).max(), 1))
    problem_bytes = (
        64 * search.problems.y.shape[2] * (columns.shape[1] + len(search.plan.family.path_ratios))
    )
    for part in slices(len(columns), search.resources.memory.block_size(problem_bytes)):
        ids = np.arange(part.start, part.stop)
        values = gathered(search.problems, ids, columns[ids])
        yield Finalists(ids, picked(search.problems, ids), columns[ids], values)


def _refitted(search: Search, finalists: Finalists) -> Chosen:
    ids, some, columns, values = finalists
    fit = refit(some, values[:, None], search.plan.family, finite=True)
    criterion = search.criterion.of(ids).value(fit.deviance, lists.sizes(columns)[:, None])
    return Chosen(
        columns,
        fit.coef[:, 0],
        _means(finalists),
        fit.given[:, 0],
        np.zeros(len(ids)),
        criterion[:, 0],
        fit.separable[:, 0],
        search.status[ids],
    )


def _penalised(
    search: Search, finalists: Finalists, penalty: Penalty, losses: np.ndarray | None
) -> Chosen:
    """Choose a point of each problem's penalised path.

    A criterion judges a point by the unpenalised fit of its columns, since shrinkage hides good ones.
    """
    ids, some, columns, values = finalists
    path = _path(search, finalists, penalty)
    members = lists.packed(np.where(path.coef != 0, np.arange(columns.shape[1]), -1))
    size = lists.sizes(members)
    fits = refit_subsets(some, values, members, search.plan.family, search.resources)
    criterion = search.criterion.of(ids)
    if losses is None:
        scores = np.nan_to_num(criterion.guarded(fits.deviance, size), nan=np.inf)
        # Of the points that share the best columns, the last is shrunk least.
        tied = scores <= scores.min(axis=1, keepdims=True) + 1e-6
        point = np.where(tied, np.arange(tied.shape[1]), 0).argmax(axis=1)
    else:
        point = losses[ids].argmin(axis=1)
    at = np.arange(len(ids)), point
    # Only the lasso keeps its coefficients in check however well they fit.
    unbounded = fits.separable[at] & (not penalty.convex)
    status = np.select([unbounded, ~path.converged[at]], [Status.SEPARABLE, Status.NOT_CONVERGED])
    return Chosen(
        np.where(path.coef[at] != 0, columns, -1),
        path.coef[at],
        _means(finalists),
        path.given[at],
        path.alpha[at],
        criterion.value(fits.deviance, size)[at],
        fits.separable[at],
        np.where(search.status[ids] == Status.OK, status, search.status[ids]),
    )


def _means(finalists: Finalists) -> np.ndarray:
    weights = present_weights(finalists.problems)
    return dots(finalists.values, divided(weights, weights.sum(axis=2)))


def _path(search: Search, finalists: Finalists, penalty: Penalty) -> Candidates:
    some = finalists.problems
    family = search.plan.family
    width = finalists.columns.shape[1]
    options: dict[str, Any] = {
        "ratios": family.path_ratios,
        "tol": LEAST_SQUARES_TOLERANCE if family.least_squares else TOLERANCE,
        "weights": some.weights,
        "covariates": None if some.covariates is None else some.covariates.mT,
        **search.resources.as_arguments(),
    }
    X = to_length(finalists.values.mT, padded(max(width, 16), 2))
    with collected_troubles():  # only those of the chosen point matter
        path = lasso_path(
            X, some.y[:, 0], penalty=penalty, family=family, missing="rows", **options
        )
    assert path.converged is not None
    given = np.concatenate([path.intercept[..., None], path.covariate_coef], axis=2)
    return Candidates(given, path.dense()[..., :width], path.alphas, path.converged)


def _nested(search: Search, finalists: Finalists) -> Candidates:
    count, width = finalists.columns.shape
    members = np.where(np.tri(width + 1, width, -1), np.arange(width), -1)
    members = np.broadcast_to(members, (count, *members.shape))
    family = search.plan.family
    fits = refit_subsets(finalists.problems, finalists.values, members, family, search.resources)
    return Candidates(fits.given, fits.coef, np.zeros(fits.deviance.shape), ~fits.separable)


def _held_out_losses(search: Search, penalty: Penalty | None, splits: Splits) -> np.ndarray:
    """The cross-validated deviance (P, L) of each candidate.

    The search is repeated in each split, since columns picked on all the rows flatter a model.
    """
    problems = search.problems
    count = len(search.budget)
    y = np.nan_to_num(problems.y).reshape(count, 1, -1)
    length = search.depth.max() + 1 if penalty is None else len(search.plan.family.path_ratios)
    totals = np.zeros((count, length))
    judged = np.zeros((count, 1))
    for part in slices(len(splits), search.resources.memory.block_size(256 * y.size)):
        some = [splits[number] for number in range(part.start, part.stop)]
        training = training_problems(problems, some)
        inner = Search(training, search.budget.repeat(len(some)), search.plan, search.resources)
        inner.run()
        weights = np.stack([split.held_out * present_weights(problems) for split in some], axis=2)
        weights = weights.reshape(-1, 1, y.shape[2])
        for finalists in _finalists(inner, inner.best.ranking):
            models = (
                _nested(inner, finalists) if penalty is None else _path(inner, finalists, penalty)
            )
            eta = predictor(finalists.problems, models.given, models.coef, finalists.values)
            problem = finalists.ids // len(some)
            held = weights[finalists.ids]
            loss = mean_loss(search.plan.family, "deviance", y[problem], eta[:, None], held)[:, 0]
            # A search that found fewer columns answers for the larger sizes with its largest model.
            loss = loss[:, np.minimum(np.arange(length), loss.shape[1] - 1)]
            np.add.at(totals, problem, loss * held.sum(axis=2))
            np.add.at(judged, problem, held.sum(axis=2))
    return np.nan_to_num(totals / np.maximum(judged, np.finfo(float).tiny), nan=np.inf)
