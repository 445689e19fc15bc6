"""The kinship X Xᵀ, whole and without each chromosome: as matrices, or as passes over X.

Each of those matrices is centred, and scaled to a mean diagonal of 1.
"""

import threading
from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg

from screening._marginal.mixed.columns import WHOLE, Columns, Strip
from screening._runtime.memory import machine_memory, slices
from screening_kernels.linalg.products import dots, einsum, matmul
from screening_kernels.linalg.row_groups import divided

# Up to this many rows, factoring a kinship costs no more than forming it from a genotyping array.
MOST_EXACT_ROWS = 4000
SHARE_OF_MACHINE = 0.25
MIRRORED_ROWS = 256


class Kinship(ABC):
    """The covariance of the rows' genetic effects, up to a factor."""

    diagonal: np.ndarray  # (n,), of the whole kinship
    # (1 + chromosomes, n, n) if they are few enough to factor: the whole, and then without each.
    matrices: np.ndarray | None = None

    @abstractmethod
    def times(self, vectors: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """Each of the vectors (k, n) times the kinship without the chromosome (k,) listed for it."""


def kinship_of(columns: Columns) -> Kinship:
    """From the columns of X, in the form that suits its size."""
    size = (1 + columns.chromosome.max()) * columns.rows**2 * columns.dtype.itemsize
    if columns.rows > MOST_EXACT_ROWS or size > SHARE_OF_MACHINE * machine_memory():
        return Streamed(columns)
    matrices = np.zeros((1 + columns.chromosome.max(), columns.rows, columns.rows), columns.dtype)
    _add_grams(matrices, columns, columns.chromosome)
    for part in matrices[1:]:
        matrices[WHOLE] += part
    for part in matrices[1:]:
        np.subtract(matrices[WHOLE], part, out=part)
    return Stored(matrices)


class Stored(Kinship):
    """From centred matrices, which it scales in place."""

    def __init__(self, matrices: np.ndarray) -> None:
        for matrix in matrices:
            matrix /= matrix.diagonal().mean() or 1
        self.stack = matrices
        self.diagonal = matrices[WHOLE].diagonal().astype(float)
        self.matrices = matrices if matrices.shape[1] <= MOST_EXACT_ROWS else None

    def times(self, vectors: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        products = np.empty_like(vectors)
        for chromosome in np.unique(left_out):
            own = left_out == chromosome
            products[own] = matmul(vectors[own].astype(self.stack.dtype), self.stack[chromosome])
        return products


class Streamed(Kinship):
    """A product is one pass over X, for any number of vectors and chromosomes.

    If the whole kinship fits in the call's memory it is held, and the pass then only takes each
    chromosome's share out of the vectors that leave it out.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.lock = threading.Lock()
        shares = np.bincount(columns.chromosome, columns.variance)
        self.scales = np.append(shares.sum(), shares.sum() - shares[1:])
        self.whole = None
        size = columns.rows**2 * columns.dtype.itemsize
        if columns.rows < columns.count and columns.resources.memory.fits(size):
            grams = np.zeros((1, columns.rows, columns.rows), columns.dtype)
            _add_grams(grams, columns, np.full(columns.count, WHOLE))
            self.whole = columns.resources.placement.for_products(grams[WHOLE])
            diagonal = grams[WHOLE].diagonal()
        else:
            diagonal = self._summed_squares()
        self.diagonal = diagonal / (self.scales[WHOLE] or 1)

    def _summed_squares(self) -> np.ndarray:
        total = np.zeros(self.columns.rows)

        def add(strip: Strip) -> None:
            x = self.columns.tile(strip)
            squares = einsum("kn,kn->n", x, x)
            with self.lock:
                total[:] += squares

        self.columns.each(add, "measuring the kinship")
        return total

    def times(self, vectors: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        placed = self.columns.resources.placement.for_products
        narrow = vectors.astype(self.columns.dtype)
        held = self.whole is not None
        products = np.zeros_like(vectors)
        if held:
            products += np.asarray(matmul(placed(narrow), self.whole))

        def add(strip: Strip) -> None:
            leave_it_out = (left_out == strip.chromosome) & (left_out != WHOLE)
            which = np.flatnonzero(leave_it_out if held else ~leave_it_out)
            if len(which):
                x = placed(self.columns.tile(strip))
                share = np.asarray(matmul(matmul(placed(narrow[which]), x.T), x))
                with self.lock:
                    products[which] += -share if held else share

        self.columns.each(add, "solving the mixed model")
        return divided(products, self.scales[left_out])


def _add_grams(grams: np.ndarray, columns: Columns, destination: np.ndarray) -> None:
    """Add x xᵀ of every column to the one of the matrices (k, n, n) that is its destination (m,)."""
    syrk = linalg.get_blas_funcs("syrk", [grams])
    for strip in columns.strips:
        gram = grams[destination[strip.columns[0]]]
        # BLAS adds in place, on all the cores, and to the lower triangle alone.
        syrk(1, columns.tile(strip).T, beta=1, c=gram.T, overwrite_c=True)
    for gram in grams:
        for rows in slices(len(gram), MIRRORED_ROWS):
            gram[: rows.start, rows] = gram[rows, : rows.start].T
            gram[rows, rows] += np.tril(gram[rows, rows], -1).T


def mean_diagonals(kinship: Kinship, used: np.ndarray) -> np.ndarray:
    """That of the whole kinship, once it is cut to each set of rows (k, n) and centred again."""
    rows = 1.0 * used
    count = rows.sum(axis=1)
    total = dots(rows, kinship.times(rows, np.full(len(rows), WHOLE)))
    return (dots(rows, kinship.diagonal) - total / count) / count
