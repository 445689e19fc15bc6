"""The check of a kinship matrix that a caller passes."""

import numpy as np
from scipy import linalg

from screening._core.errors import InputError
from screening._core.tables import label
from screening._core.types import Foreign, RowLabels
from screening._data.covariance import in_order

# As shares of the mean diagonal. A matrix that was written with six digits stays within both.
MOST_ASYMMETRY = 1e-5
MOST_NEGATIVE = 1e-4


def checked_kinship(data: Foreign, rows: int, labels: RowLabels) -> np.ndarray:
    """A float64 copy in the order of X's rows, centred, which changes nothing beside an intercept."""
    if data is None or np.isscalar(data):
        raise InputError(
            f'kinship is {data!r}; pass "auto", True, False, or a matrix of shape ({rows}, {rows})'
        )
    matrix = in_order(data, "kinship", labels).astype(np.float64, order="C")
    if matrix.shape != (rows, rows):
        raise InputError(
            f"kinship has shape {matrix.shape}, but X has {rows} rows; pass a ({rows}, {rows}) "
            "matrix, or kinship=True to compute one from X"
        )

    def cell(i: int, j: int) -> str:
        return f"[{label(labels, i)}, {label(labels, j)}]"

    if not np.isfinite(matrix).all():
        raise InputError(
            f"kinship has NaN or infinity at {cell(*np.argwhere(~np.isfinite(matrix))[0])}; "
            "every entry must be a finite number"
        )
    scale = np.abs(matrix.diagonal()).mean()
    i, j = divmod(int(np.abs(matrix - matrix.T).argmax()), rows)
    if abs(matrix[i, j] - matrix[j, i]) > MOST_ASYMMETRY * scale:
        raise InputError(
            f"kinship is not symmetric: {cell(i, j)} is {matrix[i, j]:g} but its mirror is "
            f"{matrix[j, i]:g}; pass the whole matrix, not a factor or a triangle"
        )
    if not np.ptp(matrix):
        raise InputError(f"every entry of kinship is {matrix[0, 0]:g}; pass kinship=False instead")
    matrix = (matrix + matrix.T) / 2
    shifted = matrix.copy()
    shifted.flat[:: rows + 1] += MOST_NEGATIVE * scale
    if failed_at := linalg.lapack.dpotrf(shifted.T, lower=True, overwrite_a=True)[1]:
        raise InputError(
            f"kinship is not positive semi-definite, from row {label(labels, failed_at - 1)} on, so "
            "it is no covariance; pass similarities and not distances, set its negative eigenvalues "
            "to 0, or pass kinship=True to compute one from X"
        )
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix
