"""A call's data as joint problems: in each replicate, all the responses on their complete rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import numpy as np

from screening.compiling import compiled
from screening.design import as_design
from screening.errors import InputError, Status
from screening.inputs import Missing, Problems, problems_of
from screening.paths.folds import assign
from screening.reduction.arrays import centred, grown_rows, highest, rescaled
from screening.resources import Device, Resources, check_fits, in_parallel, one_blas_thread
from screening.sources.tiling import padded
from screening.tiles import Tile, Tiles
from screening_kernels import relevance
from screening_kernels.standardise import Scaling, standardise

T = TypeVar("T")
LEAST_ROWS = 5


class UnfitError(InputError):
    """One replicate cannot be fitted. It is an error only if none can."""

    def __init__(self, status: Status, message: str = "") -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Joint:
    """One replicate. Its rows are padded to one of a few counts, which share compiled code."""

    problems: Problems
    replicate: int
    resources: Resources

    @cached_property
    def present(self) -> np.ndarray:
        return grown_rows(~np.isnan(self.problems.y[self.replicate]).any(axis=0) * 1.0)

    @cached_property
    def y(self) -> np.ndarray:
        """(q, n), with zeros in the rows that are not present."""
        return grown_rows(np.nan_to_num(self.problems.y[self.replicate])) * self.present

    @cached_property
    def y_gain(self) -> float:
        """Brings the responses' total variance to 1."""
        return rescaled(centred(self.y, self.present)[0], self.present, None)[1][0]

    @property
    def rows(self) -> int:
        return int(self.present.sum())

    def check(self, least_rows: int) -> None:
        if self.rows < (least := max(least_rows, LEAST_ROWS)):
            raise UnfitError(
                Status.TOO_FEW_ROWS,
                f"too few rows: {self.rows} are complete, and {least} are needed; pass more rows, "
                "or ask for fewer directions",
            )
        if not np.ptp(self.y[:, self.present > 0], axis=1).any():
            self.best(0, relevance.linear, self.y, self.present)  # X is checked all the same
            raise UnfitError(Status.CONSTANT_RESPONSE)

    def gather(self, columns: np.ndarray) -> np.ndarray:
        """(k, n), in float64."""
        check_fits(40 * len(columns) * len(self.present), "these columns", "screen X first")
        values = self.problems.design.finite_columns(np.full(len(columns), self.replicate), columns)
        return grown_rows(np.asarray(values, float))

    def scores(
        self,
        score: Callable[..., jax.Array],
        vectors: np.ndarray,
        present: np.ndarray,
        scale: bool = True,
    ) -> np.ndarray:
        """One pass, for a score of `relevance` of every column, centred on the rows `present`."""
        design, n = self.problems.design, self.problems.y.shape[2]
        table, own = np.empty(design.shape[-1]), present[:n]

        def measure(tile: Tile) -> list[np.ndarray]:
            found = _scored(tile.values[0], vectors[:, :n], own, score, scale)
            table[tile.part] = np.asarray(found)[: tile.part.stop - tile.part.start]
            return [table[tile.part]]

        quiet = replace(self.resources, progress=False)
        Tiles(design, self.replicate, own[None], quiet).each_tile(2, measure, "")
        return table

    def best(
        self,
        count: int,
        score: Callable[..., jax.Array],
        vectors: np.ndarray,
        present: np.ndarray,
        scale: bool = True,
    ) -> np.ndarray:
        """The `count` columns of highest score, in X's order."""
        if count >= self.problems.columns:
            return np.arange(self.problems.columns)
        return highest(self.scores(score, vectors, present, scale), count)

    def folds(self, folds: Any, groups: Any, seed: int) -> list[np.ndarray]:
        """The rows present in each fold's training set."""
        y = np.where(self.present, 0.0, np.nan)[None, None, : self.problems.y.shape[2]]
        number = grown_rows(assign(replace(self.problems, y=y), folds, groups, seed, False)[0, 0])
        training = [self.present * (number != f) for f in np.unique(number[self.present > 0])]
        if min(rows.sum() for rows in training) < 2:
            raise UnfitError(
                Status.TOO_FEW_ROWS, "too few rows are left to fit a fold; use more folds"
            )
        return training

    def each(self, kernel: Callable[..., T], arguments: Sequence[tuple], **static: Any) -> list[T]:
        """A kernel on several problems of one shape: a thread for each on a CPU, or else one batch."""
        device = self.resources.devices[0]
        settings = kernel, tuple(static.items()), not self.resources.on_cpu

        def call(own: tuple) -> Any:
            with jax.default_device(device):
                return jax.device_get(compiled(_bound, device.platform, own, *settings)(*own))

        if self.resources.on_cpu or not arguments:
            return in_parallel(call, arguments)
        full = [arguments[i % len(arguments)] for i in range(padded(len(arguments), 2))]
        (found,) = in_parallel(call, [jax.tree.map(lambda *lanes: np.stack(lanes), *full)])
        leaves, tree = jax.tree.flatten(found)
        return [
            jax.tree.unflatten(tree, [leaf[i] for leaf in leaves]) for i in range(len(arguments))
        ]


def joints_of(
    X: Any,
    y: Any,
    missing: Missing,
    memory: float | None,
    devices: Sequence[Device] | None,
    progress: bool,
) -> list[Joint]:
    design = as_design(X)
    resources = design.resources(memory, devices, progress)
    problems = problems_of(design, y, None, None, None, missing, resources)
    check_fits(24 * problems.columns, "the columns' scores", "screen X first")
    spread = resources.devices if len(problems.y) > 1 else resources.devices[:1]
    return [
        Joint(problems, r, replace(resources, devices=(spread[r % len(spread)],)))
        for r in range(len(problems.y))
    ]


def check_rank(dim: int | None, rank: int) -> None:
    if (dim or 1) > rank:
        raise UnfitError(
            Status.LOW_RANK,
            f"{dim} directions were asked for, but the centred columns in use have rank {rank}; ask for fewer"
            if rank
            else "every column of X is constant; pass columns that vary",
        )


def attempted(fit: Callable[[Joint], T], joint: Joint) -> T | UnfitError:
    try:
        return fit(joint)
    except UnfitError as error:
        return error


def fit_each(fit: Callable[[Joint], T], joints: list[Joint]) -> list[T | UnfitError]:
    with one_blas_thread():
        return joints[0].resources.map(partial(attempted, fit), joints, "fitting")


@partial(jax.jit, static_argnums=(3, 4))
def _scored(
    x: jax.Array, vectors: jax.Array, present: jax.Array, score: Any, scale: bool
) -> jax.Array:
    z = standardise(x, present / present.sum(), Scaling(True, scale), by_column=False).values
    return score(z, vectors, present)


def _bound(kernel: Callable[..., Any], static: tuple, batched: bool) -> Callable[..., Any]:
    bound = partial(kernel, **dict(static))
    return jax.vmap(bound) if batched else bound
