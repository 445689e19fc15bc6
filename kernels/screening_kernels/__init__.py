"""Pure JAX kernels: arrays in, arrays out, for use inside your own `jit`, `vmap` and `shard_map`."""

from screening_kernels.linalg.row_groups import RowGroups, row_groups
from screening_kernels.marginal.direction import direction
from screening_kernels.marginal.scores import pearson
from screening_kernels.marginal.screen import screen
from screening_kernels.penalised.lasso import lasso_path
from screening_kernels.penalised.ridge.factored import ridge_factors
from screening_kernels.penalised.ridge.path import holp, ridge_path
from screening_kernels.penalised.validation import lasso_cv
from screening_kernels.reduction.local import local_linear
from screening_kernels.reduction.mave_fit import mave
from screening_kernels.scan.largest import top_k
from screening_kernels.selection.sis import sis

__all__ = [
    "RowGroups",
    "direction",
    "holp",
    "lasso_cv",
    "lasso_path",
    "local_linear",
    "mave",
    "pearson",
    "ridge_factors",
    "ridge_path",
    "row_groups",
    "screen",
    "sis",
    "top_k",
]
