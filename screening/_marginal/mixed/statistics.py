"""Each column's test in the mixed model: estimated for all by one pass, and then computed for a few.

The estimate takes xᵀPx to be one multiple of xᵀx for all the columns, as BOLT-LMM and SAIGE do.
"""

from collections.abc import Iterator

import numpy as np

from screening._marginal.inference.gathering import CACHED_CELLS
from screening._marginal.mixed.covariance import BYTES_PER_SOLVED_VALUE, Systems
from screening._marginal.mixed.null import Null
from screening._marginal.mixed.refit import Refitter
from screening._marginal.mixed.sample import Sample
from screening._marginal.mixed.scan import exact_residuals, scan, solved_responses
from screening._runtime.memory import slices
from screening_kernels.linalg.products import dots
from screening_kernels.marginal.significance import SignificanceTest, TTest, ZTest
from screening_kernels.mixed.reml import NARROW, WIDE

# So many columns give that multiple, and at most so many of a response are solved for singly. Both
# are fewer where each step of a solve takes a pass over X.
CALIBRATING = {"stored": 64, "streamed": 30}
MOST_SOLVED = {"stored": 4096, "streamed": 128}
# The error of xᵀPx is the square of this.
VARIANCE_TOLERANCE = 2e-2
# What a score may gain beyond the calibrating columns' range, and from refitting λ.
MARGIN = 1.15
LEAST_MARGIN = 1.05
# A smaller z than this says little about the margin, since it may as well change its sign.
LEAST_TELLING = 2.5
LEAST_UNSTRUCTURED = 0.02


class Statistics:
    """A score is a partial correlation after whitening, so the tests are those of a plain screen.

    Attributes:
        test: of the scores, for each response.
        score: (q, m), which `settle` makes exact.
        slope: (q, m), the coefficient that a score of 1 would mean. It is infinite if there is none.
        upper: (q, m), what the size of an estimated score may turn out to be.
        settled: (q, m), whether a score is final.
    """

    def __init__(self, null: Null, sample: Sample, resolution: float) -> None:
        self.null = null
        self.sample = sample
        self.resolution = resolution
        form = "streamed" if sample.kinship.matrices is None else "stored"
        varying = np.flatnonzero(sample.columns.gain)
        calibrating = varying[:: len(varying) // CALIBRATING[form] + 1]
        responses = np.arange(len(null.y))
        systems = self._systems(
            responses.repeat(len(calibrating)), np.tile(calibrating, len(null.y))
        )
        self.solved, variances = solved_responses(null, sample.columns, systems)
        self.scanned = scan(null, self.solved, sample.leading, sample.columns, resolution)
        self.converged = null.converged & self.solved.converged
        self.refits = null.eta is None and sample.kinship.matrices is not None
        self.test: SignificanceTest = TTest(null.df - 1, np.ones(len(null.y)))
        if null.eta is not None:
            self.test = ZTest(null.df - 1, np.sqrt(self.solved.squares.max(axis=0)))

        squares = self.scanned.squares[null.group]
        unstructured = self.scanned.unstructured.clip(0) + LEAST_UNSTRUCTURED
        typical, least = _multiples(
            variances.reshape(len(responses), -1),
            squares[:, calibrating],
            unstructured[calibrating],
        )
        every = responses[:, None], np.arange(squares.shape[1])
        self.score, self.slope = self._from_variance(*every, typical * squares)
        self.upper = np.abs(self._from_variance(*every, least * unstructured * squares)[0]) * MARGIN
        self.upper = np.maximum(self.upper, np.abs(self.score)).clip(max=1)
        self.settled = squares == 0
        if not self.refits:
            beyond = np.argsort(-self.upper, axis=1, kind="stable")[:, MOST_SOLVED[form] :]
            np.put_along_axis(self.settled, beyond, True, axis=1)

    def settle(self, wanted: np.ndarray) -> None:
        """Compute the scores of some pairs (q, m)."""
        response, column = np.nonzero(wanted & ~self.settled)
        self.settled |= wanted
        if self.refits:
            chromosome = self.sample.columns.chromosome[column]
            for left_out in np.unique(chromosome):
                pairs = response[chromosome == left_out], column[chromosome == left_out]
                self.score[pairs], self.slope[pairs] = self._refitted(*pairs, left_out)
        else:
            found = self._from_variance(response, column, self._variances(response, column))
            self.score[response, column], self.slope[response, column] = found
        # If any score comes near its bound, the margin was too narrow for that response.
        size = np.abs(self.score[response, column])
        upper = self.upper[response, column]
        telling = (size**2 * self.test.df[response] > LEAST_TELLING**2) & (upper < 1)
        widening = np.ones(len(self.upper))
        np.maximum.at(widening, response[telling], LEAST_MARGIN * size[telling] / upper[telling])
        self.upper = (self.upper * widening[:, None]).clip(max=1)

    def residuals(self, response: np.ndarray, column: np.ndarray) -> np.ndarray:
        """(k, n): what each response's covariates leave of the column listed with it, whitened."""
        left = np.empty((len(column), self.sample.columns.rows))
        group = self.null.group[response]
        for g in np.unique(group):
            left[group == g] = exact_residuals(
                self.null, g, self.sample.columns, column[group == g], self.resolution
            )
        return left

    def in_blocks(
        self, response: np.ndarray, column: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """A few of some pairs at a time: their one response, their places, and their `residuals`."""
        most = CACHED_CELLS // self.sample.columns.rows
        for r in np.unique(response).tolist():
            own = np.flatnonzero(response == r)
            for part in slices(len(own), most):
                yield r, own[part], self.residuals(response[own[part]], column[own[part]])

    def _from_variance(
        self, response: np.ndarray, column: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and slopes of some pairs under the null model's λ, given xᵀPx."""
        columns = self.sample.columns
        length = self.test.scale[response]
        if self.null.eta is None:
            length = np.sqrt(self.solved.squares[columns.chromosome[column], response])
        norm = np.sqrt(np.where(variance > 0, variance, np.inf))
        score = (self.scanned.cross[response, column] / norm / length).clip(-1, 1)
        return score, np.where(variance > 0, length / norm * columns.gain[column], np.inf)

    def _systems(self, response: np.ndarray, column: np.ndarray) -> Systems:
        left_out = self.sample.columns.chromosome[column]
        x = self.residuals(response, column)
        return self.null.systems(x, response, left_out, VARIANCE_TOLERANCE)

    def _variances(self, response: np.ndarray, column: np.ndarray) -> np.ndarray:
        """xᵀPx of some pairs, by conjugate gradients."""
        columns = self.sample.columns
        variances = np.empty(len(column))
        order = np.argsort(columns.chromosome[column], kind="stable")
        most = columns.resources.memory.block_size(BYTES_PER_SOLVED_VALUE * columns.rows)
        for part in slices(len(column), most):
            pairs = order[part]
            systems = self._systems(response[pairs], column[pairs])
            solutions, solved = self.null.covariance.solve(systems)
            variances[pairs] = dots(systems.vectors, solutions)
            self.converged[response[pairs][~solved]] = False
        return variances

    def _refitted(
        self, response: np.ndarray, column: np.ndarray, left_out: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores and slopes of pairs on one chromosome, each under the λ that REML gives it."""
        columns, kinship, _, lattice = self.sample
        assert kinship.matrices is not None
        score, slope = np.empty((2, len(column)))
        order = np.argsort(column, kind="stable")
        # A part takes its own factors, so it has at least as many columns as would cost as much.
        most = max(columns.resources.memory.panel_size(16 * columns.rows), columns.rows)
        rank = np.unique(column[order], return_inverse=True)[1]
        for pairs in np.split(order, np.flatnonzero(np.diff(rank // most)) + 1):
            r, j = response[pairs], column[pairs]
            # Responses share a column, unless their covariates leave too little of it to be seen.
            doubted = self.scanned.doubted[self.null.group[r], j]
            shared, place = np.unique(j, return_inverse=True)
            place[doubted] = len(shared) + np.arange(doubted.sum())
            own = self.residuals(r[doubted], j[doubted])
            x = np.concatenate([columns.read(shared), own], dtype=kinship.matrices.dtype)
            refitter = Refitter(self.null, kinship.matrices[left_out], x, r, place)
            width = NARROW if len(kinship.matrices) > 1 else WIDE
            _, t, se = refitter.fit(lattice, lattice.place(self.null.ratio[r]), width)
            length = np.sqrt(t**2 + self.test.df[r])
            score[pairs] = t / length
            slope[pairs] = se * length * columns.gain[j]
        return score, slope


def _multiples(
    variances: np.ndarray, squares: np.ndarray, unstructured: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From some columns' xᵀPx and xᵀx (q, w): their mean ratio, and its least for a whole share.

    Both are (q, 1). They are 1, as without relatives, if none of those columns has a score.
    """
    scored = (squares > 0) & (variances > 0)
    ratios = np.divide(variances, squares, out=np.zeros_like(squares), where=scored)
    count = scored.sum(axis=1, keepdims=True)
    typical = np.where(count > 0, ratios.sum(axis=1, keepdims=True) / count.clip(1), 1)
    return typical, (ratios / unstructured).min(axis=1, keepdims=True, where=scored, initial=1)
