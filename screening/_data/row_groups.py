"""Row groups: weights, gaps in y, covariates and correlated noise in the one form that passes use."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy import linalg

from screening._data.problems import Problems
from screening_kernels.linalg.products import dots, einsum
from screening_kernels.marginal.residuals import Geometry, Residual, residualise, whiten


@dataclass(frozen=True)
class RowGroups:
    """Responses that use the same rows share a group. Groups lead with (R or 1, G)."""

    geometry: Geometry
    group: np.ndarray  # (q,): each response's group

    def of_responses(self, array: np.ndarray) -> np.ndarray:
        """An array over groups, as one that broadcasts over (R, q)."""
        return array if array.shape[1] == 1 else array[:, self.group]

    @property
    def by_response(self) -> Geometry:
        return jax.tree.map(self.of_responses, self.geometry)

    @property
    def rows(self) -> np.ndarray:
        """How many rows of positive weight each group has."""
        return np.count_nonzero(self.geometry.root, axis=-1)

    @property
    def rank(self) -> np.ndarray:
        """How many of each group's covariates are not redundant, with the intercept."""
        return self.geometry.basis.any(axis=-1).sum(axis=-1)

    def residuals(self, y: np.ndarray, resolution: float) -> Residual:
        """What the intercept and the covariates leave of y (R, q, n), whitened."""
        left = residualise(np.nan_to_num(y)[:, :, None], self.by_response, resolution)
        return Residual(*(part[:, :, 0] for part in left))


def row_weights(problems: Problems) -> tuple[np.ndarray, np.ndarray]:
    """The weights (R or 1, G, n) of each group's rows, and each response's group."""
    present, group = ~np.isnan(problems.y), np.arange(problems.y.shape[1])
    if problems.own is None and present.all():
        present, group = present[:1, :1], 0 * group
    elif problems.own is None:
        firsts, group = distinct(present.swapaxes(0, 1))
        present = present[:, firsts]
    elif problems.own.weights is not None:
        return present * problems.own.weights, group
    weights = present * (1.0 if problems.weights is None else problems.weights[:, None])
    replicates = max(len(weights), 1 if problems.covariates is None else len(problems.covariates))
    return np.broadcast_to(weights, (replicates, *weights.shape[1:])), group


def group_covariates(problems: Problems, groups: tuple[int, ...]) -> np.ndarray:
    """(R or 1, G, c, n), for groups of that shape."""
    shared = (
        np.empty((1, 0, problems.y.shape[2]))
        if problems.covariates is None
        else problems.covariates
    )
    shared = np.broadcast_to(shared[:, None], (*groups, *shared.shape[1:]))
    own = problems.own and problems.own.covariates
    return shared if own is None else np.concatenate([shared, own], axis=2)


def row_groups(problems: Problems) -> RowGroups:
    weights, group = row_weights(problems)
    root = np.sqrt(weights)
    covariates = group_covariates(problems, root.shape[:2])
    whitener = None if problems.correlation is None else _whiteners(problems.correlation, root > 0)

    basis = np.zeros((*root.shape[:2], 1 + covariates.shape[2], root.shape[2]))
    geometry = Geometry(root, basis, whitener)
    ones = whiten(np.ones((1, root.shape[2])), geometry)
    basis[:, :, :1] = divided(ones, np.sqrt(dots(ones, ones)))
    for c in range(1, basis.shape[2]):
        earlier = geometry._replace(basis=basis[:, :, :c])
        left = residualise(covariates[:, :, c - 1 : c], earlier, problems.resolution)
        # Projecting twice keeps the basis orthogonal when covariates are nearly collinear.
        along = einsum("...kn,...cn->...kc", left.vector, earlier.basis)
        vector = left.vector - einsum("...kc,...cn->...kn", along, earlier.basis)
        basis[:, :, c : c + 1] = divided(vector, left.length)
    useful = np.array(basis.any(axis=(0, 1, 3)))
    useful[0] = True
    return RowGroups(geometry._replace(basis=basis[:, :, useful]), group)


def divided(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return vectors / np.where(lengths > 0, lengths, np.inf)[..., None]


def centred(vectors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(…, k, n) vectors less their means (…, k) under weights (…, n): 0 if constant or of no weight."""
    shares = divided(weights, weights.sum(axis=-1))[..., None, :]
    shift = np.take_along_axis(vectors, shares.argmax(axis=-1, keepdims=True), axis=-1)
    varying = vectors - shift
    middle = dots(varying, shares)
    varying -= middle[..., None]
    return varying if shares.all() else np.where(shares > 0, varying, 0), shift[..., 0] + middle


def distinct(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind among some long arrays, and the kind of each. `np.unique` is slow on those."""
    seen: dict[bytes, int] = {}
    kind = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
    return np.unique(kind, return_index=True)[1], kind


def _whiteners(correlation: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each group, the inverse Cholesky factor of the noise on its own rows."""
    whitener = np.zeros((*used.shape, used.shape[-1]))
    for group in np.ndindex(used.shape[:2]):
        if used[group].any():
            box = np.ix_(used[group], used[group])
            factor = linalg.cholesky(correlation[box], lower=True)
            whitener[group][box] = linalg.lapack.dtrtri(factor, lower=True)[0]
    return whitener
