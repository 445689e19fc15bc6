"""Searches a small X, or a stack of them, with all the rounds of a problem in one program."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening._data.problems import too_few_rows
from screening._runtime.buffers import grown
from screening._runtime.compiling import compiled, concatenated, padded
from screening._runtime.placement import Launch
from screening._selection.tasks import Tasks, part_of
from screening_kernels.selection.search import Task
from screening_kernels.selection.sis import Searched, search_matrix
from screening_kernels.selection.subsets import Fitter

# On an X of more tiles than this, passes that need no float64 copy make up for their launches.
MOST_TILES = 2
# The program records this many rounds. A search that takes more is made again by the host.
MOST_ROUNDS = 20
# Narrower matrices than this share compiled code.
LEAST_COLUMNS = 256


def fits_whole(tasks: Tasks) -> bool:
    """Whether one program can make the whole search, and would be quicker than a stream of passes."""
    plan = tasks.plan
    placement = tasks.resources.placement
    cells = math.prod(tasks.problems.design.shape[-2:])
    return (
        tasks.compiles_steps
        and plan.by_score_test
        and plan.permutations is None
        and cells <= MOST_TILES * placement.tile_cells
        and tasks.resources.memory.fits(_problem_bytes(tasks))
        and not placement.divides_columns
    )


def search_whole(tasks: Tasks) -> Searched:
    """Every problem's search. One that needed more room than it had is marked as an overflow."""
    problems = tasks.problems
    resources = tasks.resources
    source = problems.design.source
    if (tasks.rows < problems.covariate_count + 3).all():
        raise too_few_rows(problems, spare=2)
    ids = np.arange(len(tasks))
    task = tasks.at(ids, tasks.first_capacity)
    width = tasks.pool_width(tasks.first_capacity)
    columns = padded(max(problems.columns, width, LEAST_COLUMNS), 2)
    max_rounds = min(tasks.plan.max_rounds, MOST_ROUNDS)
    program = compiled(
        _search_each,
        tuning="large",
        width=width,
        max_rounds=max_rounds,
        together=resources.placement.prefers_batches,
    )

    def run(launch: Launch) -> list[tuple[Searched, np.ndarray]]:
        filler = next(some for some in launch.problems if len(some))
        operands = []
        for some in launch.problems:
            batch = np.resize(some if len(some) else filler, launch.size)
            replicates = tasks.replicate(batch)
            X, places = source._lying(replicates) or (source._stack(replicates), np.arange(len(batch)))
            if isinstance(X, np.ndarray):
                X = grown(X, (len(X), tasks.height, columns))
            operands.append((tasks.fitter, part_of(task, batch), X, places))
        found = zip(launch.run(program, operands), launch.problems, strict=True)
        return [part_of(results, slice(len(some))) for results, some in found]

    launches = resources.placement.launches(
        source,
        ids,
        tasks.replicate(ids),
        (problems.replicates, len(ids)),
        affordable=resources.memory.block_size(_problem_bytes(tasks)),
        lock_step=0,
    )
    parts = [part for parts in resources.deal(run, launches, "searching") for part in parts]
    order = np.argsort(np.concatenate([some for launch in launches for some in launch.problems]))
    found, finite = part_of(concatenated(parts), order)
    if not finite.all():
        problems.design._finite_stack(tasks.replicate(np.flatnonzero(~finite)[:1]))
    cut_short = (found.rounds == max_rounds) & (max_rounds < tasks.plan.max_rounds)
    return found._replace(overflow=found.overflow | cut_short)


def _problem_bytes(tasks: Tasks) -> int:
    width = tasks.pool_width(tasks.first_capacity)
    return 24 * tasks.height * tasks.problems.columns + 48 * width * (tasks.height + width)


def _search_each(
    fitter: Fitter,
    tasks: Task,
    stack: jax.Array,
    places: jax.Array,
    width: int,
    max_rounds: int,
    together: bool,
) -> tuple[Searched, jax.Array]:
    """The search of each task on its place in a stack, and whether that matrix is finite."""
    rows, columns = stack.shape[-2:]

    def search(task: Task, place: jax.Array) -> tuple[Searched, jax.Array]:
        X = stack.reshape(-1, rows, columns)[place]
        X = jnp.pad(X, ((0, len(task.response.y) - rows), (0, max(width - columns, 0))))
        return search_matrix(fitter, task, X, width, max_rounds), jnp.isfinite(X).all()

    if together:
        return jax.vmap(search)(tasks, places)
    return lax.map(lambda one: search(*one), (tasks, places))
