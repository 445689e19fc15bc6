"""Exact REML by Cholesky factors, with λ estimated again beside each column, as GEMMA does.

One factor for each node of the lattice serves every column, response and pattern of missing values.
"""

from typing import NamedTuple

import numpy as np

from screening._marginal.mixed.null import Null
from screening._runtime.memory import slices
from screening_kernels.linalg.products import dots
from screening_kernels.mixed.factored import Factor, Pattern
from screening_kernels.mixed.reml import Estimate, Interpolant, Lattice

# In place of a column: the model has only the covariates.
NO_COLUMN = -1
# How far from the middle of its window a minimum may lie, in nodes.
MOST_OFFSET = 1.25
PAIRS_AT_ONCE = 512
# Rounding may leave less than this share of y, or of a column, when it is all but explained.
LEAST_LEFT = 1e-12


class Refit(NamedTuple):
    """For each pair of a response and a column."""

    estimate: Estimate
    t: np.ndarray
    se: np.ndarray


class Refitter:
    """Fits pairs of a response and a column under one kinship matrix.

    Args:
        null: the responses and their row groups, whose weights are 0 or 1.
        matrix: (n, n), the kinship.
        columns: (w, n).
        response: (k,), that of each pair.
        column: (k,), its place among `columns`, or `NO_COLUMN`.
    """

    def __init__(
        self,
        null: Null,
        matrix: np.ndarray,
        columns: np.ndarray,
        response: np.ndarray,
        column: np.ndarray,
    ) -> None:
        self.response = response
        self.column = column
        self.group = null.group[response]
        self.df = null.df[response] - (column != NO_COLUMN)
        groups = null.covariance.groups
        used = groups.weights > 0
        in_all = used[np.unique(self.group)].all(axis=0)
        incomplete = np.flatnonzero(used[np.unique(self.group)].any(axis=0) & ~in_all)
        order = np.concatenate([np.flatnonzero(in_all), incomplete])
        self.matrix = matrix if in_all.all() else matrix[np.ix_(order, order)]
        self.missing = ~used[:, incomplete]
        self.columns = columns[:, order]
        self.y = null.y[:, order]
        self.bases = groups.basis[..., order]

    def fit(self, lattice: Lattice, start: np.ndarray, width: int) -> Refit:
        """From a place (k,) for each pair. A window moves until the minimum is near its middle."""
        # The deviance, t and log se of each pair at each node.
        table = np.full((3, len(start), lattice.size), np.nan)
        window = lattice.window(start, width)
        for _ in range(lattice.size):
            unknown = np.isnan(np.take_along_axis(table[0], window, axis=1))
            for node in np.unique(window[unknown]):
                # Pairs whose windows may yet move here share the factor too.
                near = np.abs(window[:, width // 2] - node) <= width // 2 + 2
                pairs = np.flatnonzero(near & np.isnan(table[0, :, node]))
                table[:, pairs, node] = self._at(float(lattice.ratio(node)), pairs)
            deviance, t, log_se = (
                Interpolant.through(window, np.take_along_axis(values, window, axis=1))
                for values in table
            )
            place = deviance.minimum()
            far = np.abs(place - deviance.middle) > MOST_OFFSET
            moved = np.where(far[:, None], lattice.window(place, width), window)
            if (moved == window).all():
                break
            window = moved
        se = np.exp(log_se.at(place))
        return Refit(Estimate(place, deviance.at(place, 2)), t.at(place), se)

    def _at(self, ratio: float, pairs: np.ndarray) -> np.ndarray:
        """(3, pairs): their rows of the table, at one λ."""
        factor = Factor(self.matrix, ratio, self.missing.shape[1])
        responses, response = np.unique(self.response[pairs], return_inverse=True)
        columns, column = np.unique(self.column[pairs], return_inverse=True)
        groups, group = np.unique(self.group[pairs], return_inverse=True)
        bases = self.bases[groups]
        sections = [self.y[responses], bases.reshape(-1, bases.shape[2])]
        if has_columns := columns[0] != NO_COLUMN:
            sections.append(self.columns[columns])
        vectors = factor.whitened(np.concatenate(sections))
        column += len(sections[0]) + len(sections[1])

        log_determinant, yy, xy = np.zeros((3, len(pairs)))
        xx = np.ones(len(pairs))
        for g, basis in enumerate(bases):
            rows = len(responses) + g * len(basis) + np.flatnonzero(basis.any(axis=1))
            pattern = Pattern(factor, np.flatnonzero(self.missing[groups[g]]), vectors.at(rows))
            own = np.flatnonzero(group == g)
            log_determinant[own] = pattern.log_determinant
            for r in np.unique(response[own]):
                its = own[response[own] == r]
                y, y_taken = pattern.parts(vectors.at(r[None]))
                yy[its] = dots(y, y) - dots(y_taken, y_taken)
                for part in slices(len(its) * int(has_columns), PAIRS_AT_ONCE):
                    x, x_taken = pattern.parts(vectors.at(column[its[part]]))
                    xy[its[part]] = dots(x, y) - dots(x_taken, y_taken)
                    square = dots(x, x)
                    xx[its[part]] = np.maximum(square - dots(x_taken, x_taken), LEAST_LEFT * square)

        df = self.df[pairs]
        rest = np.maximum(yy - xy**2 / xx, LEAST_LEFT * yy)
        se = np.sqrt(rest / df / xx)
        deviance = df * np.log(rest) + log_determinant + np.log(xx)
        return np.stack([deviance, xy / xx / se, np.log(se)])
