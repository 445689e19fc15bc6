"""`permutation_threshold`: the largest score that chance gives, from permutations as extra responses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from screening._core.arguments import real, seed_of, whole
from screening._core.errors import InputError, Status, TooFewRowsError, warn_of
from screening._core.types import Covariates, Matrix, Missing, Numbers, Responses
from screening._data.design import as_design
from screening._data.problems import Problems
from screening._marginal.method import MarginalMethod
from screening._marginal.methods import MethodLike, method_of
from screening._marginal.screen import MOST_RESPONSES, best_columns, problems_for
from screening._runtime.memory import check_fits, slices
from screening._runtime.resources import Resources
from screening._runtime.shards import Device
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.row_groups import residualise_one
from screening_kernels.marginal.selection import Rule
from screening_kernels.penalised.families import Family

BEST = Rule(1, None, None)


def permutation_threshold(
    X: Matrix,
    y: Responses,
    *,
    permutations: int = 1000,
    level: float = 0.05,
    seed: int = 0,
    method: MethodLike = "pearson",
    family: str | Family = "gaussian",
    covariates: Covariates | None = None,
    weights: Numbers | None = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """The |score|, (…), that some column exceeds with probability `level` if none is related to y.

    It allows for the columns' correlation. With covariates, y's residuals are permuted and then adjusted
    again, as Freedman and Lane do. With unequal weights their signs are flipped instead.

    Args:
        X: (n, m), or (R, n, m) for replicates.
        y: (n,), or (n, q) for several responses.
        permutations: how many to draw. They are scored together, as extra responses.
        level: the chance that any unrelated column passes the threshold.
        seed: draws the permutations.
        method: how to score a column, as in `scores`.
        family: "binomial", "poisson" or a `Family`, for that model's score test.
        covariates: (n,) or (n, c), which the scores allow for.
        weights: (n,), of the rows.
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory.
        devices: the JAX devices to work on.
        progress: whether to show a bar on standard error. By default, long work does on a terminal.

    Returns:
        A threshold for each problem, which is infinite if the problem has no scores.

    >>> X = np.random.default_rng(0).standard_normal((100, 1000))
    >>> print(f"{permutation_threshold(X, X[:, 0]):.1f}")
    0.4
    """
    chosen = method_of(method, family, covariates=covariates, weights=weights)
    if chosen.takes_classes and not (covariates is None and weights is None):
        raise InputError(
            f"the classes of {chosen.name!r} cannot be permuted beside covariates or weights; "
            "leave those out, or use screen with p"
        )
    plan = Permutations.of(permutations, level, seed)
    design = as_design(X)
    resources = design._resources(memory, devices, progress)
    problems = problems_for(chosen, design, y, covariates, weights, None, missing, resources)
    found, status = plan.thresholds(problems, chosen, resources)
    warn_of(status.reshape(problems.batch))
    return found.reshape(problems.batch).astype(problems.precision)[()]


@dataclass(frozen=True)
class Permutations:
    count: int
    rank: int  # of the threshold among their maxima, from 1 for the least
    seed: int

    @classmethod
    def of(cls, count: int, level: float, seed: int) -> "Permutations":
        count = whole(count, "permutations")
        level = real(level, "level", 0, 1)
        rank = math.ceil((1 - level) * (count + 1) - 1e-9)
        if rank > count:
            raise InputError(
                f"{count} permutations cannot hold a level of {level:g}; "
                f"pass at least {math.ceil(1 / level - 1 - 1e-9)}"
            )
        return cls(count, max(rank, 1), seed_of(seed))

    def thresholds(
        self, problems: Problems, method: MarginalMethod, resources: Resources
    ) -> tuple[np.ndarray, np.ndarray]:
        """(R, q), infinite for a problem that has no scores; and the statuses."""
        replicates, responses, n = problems.y.shape
        used = problems.used
        check_fits(
            16 * replicates * responses * self.count, "the permutations' maxima", "ask for fewer"
        )
        maxima = np.empty((replicates, responses, self.count))
        status = np.zeros((replicates, responses), int)
        cells = resources.memory.block_size(128 * n)
        at_once = min(
            self.count,
            max(cells - cells % _drawn_together(n), _drawn_together(n), 64),
            MOST_RESPONSES,
        )
        # Unequal weights may or may not be inverse variances. Flipping signs is right either way.
        weights = np.ones(1) if problems.weights is None else problems.weights[problems.weights > 0]
        flip = bool(np.ptp(weights))
        together = cells // at_once if (used == used[0]).all() else 1
        parts = slices(self.count, at_once)
        panels = list(product(slices(replicates, together), range(responses)))
        for (r, j), panel_resources in resources.in_turn(panels, "permuting"):
            one, scoring = method._prepared(problems.part(r, slice(j, j + 1)))
            for part, pass_resources in panel_resources.in_turn(parts, "permuting"):
                shuffled = _shuffled(one, part, self.seed, flip)
                try:
                    hits = best_columns(shuffled, scoring, BEST, pass_resources, inflation=False)
                except TooFewRowsError:
                    if used[..., 0].size == 1:
                        raise
                    status[r, j] = Status.TOO_FEW_ROWS
                    break
                maxima[r, j, part] = method.strength(hits._exact[..., 0])
                status[r, j] = hits.status.min(axis=1)
        found = np.partition(maxima, self.rank - 1, axis=2)[..., self.rank - 1]
        return np.where(status == Status.OK, found, np.inf), status


def _drawn_together(rows: int) -> int:
    """How many permutations share a generator. It depends on nothing else, so neither do they."""
    return MOST_RESPONSES // 4 if rows <= 256 else 16


def _shuffled(problems: Problems, part: slice, seed: int, flip: bool) -> Problems:
    """One response, with the same rows in each replicate, as some of its permutations or sign flips."""
    y = problems.y
    used = np.flatnonzero(problems.used[0, 0])
    if problems.per_response:  # The permutations of one response can share what it has to itself.
        weights = problems.per_response.weights
        covariates = problems.group_covariates
        problems = replace(
            problems,
            weights=problems.weights if weights is None else weights[:, 0],
            covariates=None if covariates is None else covariates[:, 0],
            per_response=None,
        )
    root = np.ones(y.shape) if problems.weights is None else np.sqrt(problems.weights[:, None])
    if problems.covariates is not None or problems.weights is not None:
        y = residualise_one(*problems.responses_in(problems.row_groups())).values
    shuffled = np.full((len(y), part.stop - part.start, y.shape[2]), np.nan)
    rows = slice(None) if len(used) == y.shape[2] else used
    values = y[:, 0, rows]
    scale = 1 / root[..., rows]

    def draw(some: slice) -> None:
        rng = np.random.default_rng([seed, part.start + some.start])
        size = (some.stop - some.start, len(used))
        if flip:
            drawn = values[:, None] * rng.choice([-1.0, 1.0], size)
        else:
            order = np.tile(np.arange(len(used)), (size[0], 1))
            drawn = values.take(rng.permuted(order, axis=1, out=order), axis=1)
        shuffled[:, some, rows] = drawn * scale

    in_parallel(draw, slices(shuffled.shape[1], _drawn_together(y.shape[2])))
    return replace(problems, y=shuffled, batch=shuffled.shape[:2], response_names=None)
