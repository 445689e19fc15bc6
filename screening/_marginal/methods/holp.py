"""High-dimensional ordinary least-squares projection (Wang and Leng 2016)."""

import numpy as np

from screening._data.problems import Problems
from screening._marginal.methods.scoring import Tabled
from screening._passes.decomposition import decomposed
from screening._passes.factored import Factored
from screening._passes.grams import gram_bytes
from screening._passes.lanes import lanes_of
from screening._runtime.resources import Resources
from screening_kernels.linalg.standardise import Scaling


def holp(problems: Problems, resources: Resources) -> Tabled:
    """The least-squares coefficients of least norm, on standardised columns."""
    gram_bytes(problems.design)
    lanes = lanes_of(problems, fit_intercept=True, linear=True)
    table = np.zeros((len(lanes), problems.columns))

    def keep(
        which: np.ndarray, j: slice, coef: np.ndarray, mean: np.ndarray, gain: np.ndarray
    ) -> None:
        table[which, j] = coef[:, :, 0] / np.where(gain > 0, gain, np.nan)[:, None]

    for group in lanes.by_group(Scaling(centre=True, scale=True), resources):
        found, alphas = decomposed(group), np.zeros((*group.lanes.shape, 1))
        Factored(group.lanes, found.spectrum.values, found.along, alphas, found.columns).deliver(
            keep, table
        )
    return Tabled(problems, table.reshape(*lanes.shape, -1), lanes.status.reshape(lanes.shape))
