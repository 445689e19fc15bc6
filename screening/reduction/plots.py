"""The plot of a subspace."""

from typing import Any

import numpy as np

from screening.errors import InputError, optional
from screening.reduction.results import Subspace
from screening_kernels.local import Sample
from screening_kernels.products import matmul

MOST_PANELS = 4


def plot_subspace(result: Subspace, axes: Any) -> Any:
    if result.batch_axes:
        raise InputError("a plot shows one problem; pick it first, as in result[0].plot()")
    if not result.dim:
        raise InputError("this subspace has no directions to plot; fit it again with dim=1")
    (fit,) = result._fits
    projection, basis = fit.projection, result.basis[fit.projection.columns, : result.dim].T
    mixing = np.linalg.lstsq(projection.weights.T, basis.T)[0].T
    indices = matmul(mixing, fit.training.x) + matmul(basis, projection.mean)[:, None]
    if axes is None:
        rows, columns = min(len(fit.training.y), MOST_PANELS), min(result.dim, MOST_PANELS)
        size = 0.5 + 3 * columns, 0.5 + 2.5 * rows
        axes = optional("matplotlib.pyplot", "plot").subplots(
            rows, columns, squeeze=False, layout="constrained", figsize=size
        )[1]
    return plot_indices(indices, fit.training, np.atleast_2d(axes))


def plot_indices(indices: np.ndarray, training: Sample, axes: np.ndarray) -> np.ndarray:
    used, y = training.present > 0, training.y
    for (k, j), ax in np.ndenumerate(axes[: len(y), : len(indices)]):
        ax.scatter(indices[j, used], y[k, used], s=6, alpha=0.6, linewidths=0)
        ax.set(xlabel=f"index {j}", ylabel=f"response {k}" if len(y) > 1 else "response")
    return axes
