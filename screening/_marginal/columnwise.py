"""The pass for methods that are a function of whole columns, and not of their moments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from screening._core.errors import InputError, Status
from screening._core.tables import label
from screening._data.problems import Problems
from screening._marginal.scoring import ScoreTable
from screening._runtime.buffers import grown
from screening._runtime.compiling import padded
from screening._runtime.resources import Resources
from screening._sources.streaming import TileRequest
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis, Cut, shared_size
from screening_kernels.linalg.products import AnyArray, precision_of
from screening_kernels.linalg.row_groups import RowGroups, groups_at, residualise, reweighted
from screening_kernels.marginal.scores import Exact

# A CPU's tile stays in cache while a loop runs down its rows.
CACHED_COLUMNS = 1024
LEAST_ROWS = 3
# A p-value may exceed 1 by rounding, and by no more.
LEAST_NEG_LOG10_P = -1e-4


class Responses(NamedTuple):
    """A panel's side of a tile, on the rows in use. Arrays lead with the replicates, or with 1."""

    y: AnyArray  # (R, q, n)
    groups: RowGroups  # (R, G)
    group: AnyArray  # (R, q): each response's
    resolution: AnyArray  # (R,): the relative rounding of X and the covariates


# From a tile (R, n, w), its scores (R, q, w) and perhaps its -log10 p. A column that has no score
# gets NaN, and one on which the method failed gets infinity.
TileKernel = Callable[[AnyArray, Responses], list[AnyArray]]
ColumnsFunction = Callable[[AnyArray, AnyArray, RowGroups], AnyArray | None]


def score_columns(
    kernel: TileKernel,
    problems: Problems,
    resources: Resources,
    larger_is_better: bool,
    tested: bool,
) -> ScoreTable:
    """Run a kernel over X, for problems that all use the same rows. If `tested`, it gives p-values."""
    tables = np.zeros((1 + tested, *problems.y.shape[:2], problems.columns))
    status = np.full(problems.y.shape[:2], Status.TOO_FEW_ROWS)
    if problems.rows >= LEAST_ROWS:
        responses = _on_used_rows(problems)
        rows = problems.by_response(responses.groups)
        resolution = max(problems.resolution, problems.y_resolution)
        constant = _explained(responses.y[:, :, None], rows, resolution)[..., 0]
        status = np.where(rows.size - rows.rank < 2, status, constant * Status.CONSTANT_RESPONSE)
        _fill(tables, kernel, problems, responses, resources)
    scores, *evidence = tables
    _refuse(np.isinf(scores), status, problems, "NaN or infinity", "guard it with jnp.where")
    for table in evidence:
        _refuse(
            np.isinf(table) | (table < LEAST_NEG_LOG10_P),
            status,
            problems,
            "a neg_log10_p that is NaN, infinite or negative",
            "return -log10 p, and take it from a log tail so that p cannot underflow",
        )
    scored = ~np.isnan(scores) & (status == Status.OK)[..., None]
    scores[~scored] = -np.inf if larger_is_better else 0
    neg_log10_p = np.where(scored, evidence[0].clip(0), 0) if evidence else None
    return ScoreTable(Exact(scores, scored), status, larger_is_better, neg_log10_p=neg_log10_p)


def _refuse(
    bad: np.ndarray, status: np.ndarray, problems: Problems, what: str, advice: str
) -> None:
    if bad.any() and (bad := bad & (status == Status.OK)[..., None]).any():
        name = label(problems.design.names, np.argwhere(bad)[0, 2])
        raise InputError(f"method returned {what} for column {name}; {advice}")


def _on_used_rows(problems: Problems) -> Responses:
    used = problems.used[0, 0]
    y = problems.y
    groups = problems.row_groups(compact=True)
    if not used.all():
        y = y[..., used]
        groups = groups._replace(
            weights=groups.weights[..., used],
            basis=groups.basis[..., used],
            whitener=None if groups.whitener is None else groups.whitener[..., used, :][..., used],
        )
    groups = reweighted(groups, total=y.shape[2])
    return Responses(y, groups, problems.group[None], np.array([problems.x_resolution]))


def _explained(vectors: AnyArray, rows: RowGroups, resolution: float) -> AnyArray:
    """Which vectors (…, k, n) are constant, or a combination of the covariates. Every row is in use."""
    if rows.basis.shape[-2] == 1:
        return (vectors == vectors[..., :1]).all(axis=-1)
    return residualise(vectors, rows, resolution).length == 0


def _fill(
    tables: np.ndarray,
    kernel: TileKernel,
    problems: Problems,
    responses: Responses,
    resources: Resources,
) -> None:
    used = problems.used[0, 0]
    rows = slice(None) if used.all() else np.flatnonzero(used)
    n = responses.y.shape[2]
    placement = resources.placement
    longest = CACHED_COLUMNS if placement.shares_memory else placement.tile_cells
    # Tiles come in a few shapes, which share compiled code.
    cut = Cut(
        Axis.COLUMNS,
        line_bytes=64 * n,
        best_lines=placement.tile_cells // n,
        least_lines=64,
        size=lambda length, most: shared_size(length, min(most, longest), 2),
        replicates=lambda count, most: min(most, padded(count, 1)),
    )

    def fill(tile: Tile) -> None:
        tile.check_finite(problems.design._finite_columns)
        depth, _, width = tile.shape
        repeated = tile.of_replicates(np.arange(len(problems.y)))
        operands = jax.tree.map(lambda array: array[repeated % len(array)], responses)
        found = kernel(grown(tile.values[:, rows], (depth, n, width)), operands)
        for table, values in zip(tables, found, strict=True):
            table[tile.replicates, :, tile.part] = tile.unpadded(values)

    request = TileRequest(problems.replicates, cut, "reading X", resources)
    placement.add_up(lambda: problems.design.source._map_tiles(request, fill), tables)


def traced_on_tile(
    functions: Sequence[ColumnsFunction], x: jax.Array, responses: Responses
) -> list[jax.Array]:
    """A `TileKernel` for one replicate, from a caller's functions of columns and one response."""
    dtype = precision_of(x.dtype)

    def of_response(response: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
        y, group = response
        rows = groups_at(responses.groups, group if len(responses.groups.weights) > 1 else 0)
        unscored = _explained(x.T, rows, responses.resolution)
        arguments = jax.tree.map(lambda array: array.astype(dtype), (x, y, rows))
        found = [_checked(function, *arguments) for function in functions]
        return [jnp.where(unscored, jnp.nan, jnp.where(jnp.isnan(v), jnp.inf, v)) for v in found]

    with jax.default_matmul_precision("highest"):
        return lax.map(of_response, (responses.y, responses.group))


def _checked(function: ColumnsFunction, X: jax.Array, y: jax.Array, rows: RowGroups) -> jax.Array:
    try:
        values = jnp.asarray(function(X, y, rows), X.dtype)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"method cannot be traced ({type(error).__name__}: {reason}); write it with jax.numpy, "
            "as method(x, y) of one column and the response, or as a MarginalMethod"
        ) from error
    if values.shape != X.shape[1:]:
        raise InputError(
            f"method returned shape {values.shape} for {X.shape[1]} columns; "
            "it must return one number for a column"
        )
    return values
