"""The plot of a subspace."""

from typing import TYPE_CHECKING

import numpy as np

from screening._core.errors import InputError, optional, plots_one
from screening._reduction.results import Subspace
from screening_kernels.linalg.products import matmul
from screening_kernels.reduction.local import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 4


def plot_subspace(result: Subspace, axes: np.ndarray | None) -> np.ndarray:
    plots_one(result.batch_axes)
    if not result.dim:
        raise InputError("this subspace has no directions to plot; fit it again with dim=1")
    (fit,) = result._fits
    projection = fit.projection
    basis = result.basis[fit.projection.columns, : result.dim].T
    mixing = np.linalg.lstsq(projection.weights.T, basis.T)[0].T
    indices = matmul(mixing, fit.training.x) + matmul(basis, projection.mean)[:, None]
    if axes is None:
        figure = optional("matplotlib.pyplot", "plot").figure(layout="constrained")
        axes = index_panels(figure, len(fit.training.y), result.dim)
    return plot_indices(indices, fit.training, np.atleast_2d(axes))


def index_panels(figure: "Figure", responses: int, dim: int) -> np.ndarray:
    """A row of axes for each response and a column for each index, in a figure sized to hold them."""
    rows, columns = (min(max(count, 1), MOST_PANELS) for count in (responses, dim))
    figure.set_size_inches(0.5 + 3 * columns, 0.5 + 2.5 * rows)
    return figure.subplots(rows, columns, squeeze=False)


def plot_indices(indices: np.ndarray, training: Sample, axes: np.ndarray) -> np.ndarray:
    used = training.present > 0
    y = training.y
    for (k, j), ax in np.ndenumerate(axes[: len(y), : len(indices)]):
        ax.scatter(indices[j, used], y[k, used], s=6, alpha=0.6, linewidths=0)
        ax.set(xlabel=f"index {j}", ylabel=f"response {k}" if len(y) > 1 else "response")
    return axes
