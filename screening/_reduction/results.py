"""Fitted reductions: a subspace with a smoother, and components with a linear model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from screening._core.errors import InputError, Status, warn_of
from screening._data.new_rows import Inputs
from screening._data.results import Batch
from screening._reduction.arrays import largest_positive
from screening._reduction.joint import Joint, UnfitError
from screening._reduction.smoother import Projection, Smoother
from screening._runtime.buffers import grown
from screening._runtime.memory import check_fits
from screening._runtime.threads import in_parallel
from screening_kernels.linalg.products import matmul
from screening_kernels.reduction.local import Sample


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Batch):
    """The responses are one joint problem, so `…` is () or (R,).

    `positive_class` is (…), or (…, q) if y has an axis of responses.
    """

    method: str
    support: np.ndarray  # (…, m): the columns in use
    converged: Any
    tuning: dict[str, Any]  # the settings used, each (…)
    _inputs: Inputs
    _responses: tuple[int, ...]  # () or (q,)
    _fits: tuple[Smoother, ...]

    @staticmethod
    def _common(
        joints: list[Joint], outcomes: Sequence[Smoother | UnfitError], method: str
    ) -> dict[str, Any]:
        problems = joints[0].problems
        if all(
            isinstance(o, UnfitError) and o.status != Status.CONSTANT_RESPONSE for o in outcomes
        ):
            raise InputError(str(outcomes[0]))
        fits = tuple(map(_in_units_of_y, joints, outcomes))
        batch = problems.batch[: problems.design.batched]
        support = np.zeros((len(fits), problems.columns), bool)
        for row, fit in zip(support, fits, strict=True):
            row[fit.projection.columns] = True
        status = np.array([fit.status for fit in fits], np.int8).reshape(batch)
        names = dict.fromkeys(name for fit in fits for name in fit.tuning)
        return {
            "status": status,
            "response_names": None,
            "positive_class": problems.positive_class,
            "batch_axes": ("replicate",) * len(batch),
            "method": method,
            "support": support.reshape(*batch, -1),
            "converged": np.asarray(status != Status.NOT_CONVERGED),
            "tuning": {
                name: np.reshape([fit.tuning.get(name, np.nan) for fit in fits], batch)[()]
                for name in names
            },
            "_inputs": Inputs.of(problems),
            "_responses": problems.batch[len(batch) :],
            "_fits": fits,
        }

    def _picked(self, index: int) -> dict[str, Any]:
        return {
            "_fits": (self._fits[index],),
            "tuning": {k: v[index] for k, v in self.tuning.items()},
        }

    @property
    def names(self) -> np.ndarray | None:
        """(m,): X's column names, if it had any."""
        return self._inputs.names

    def _applied(self, X: Any, apply: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """(…, rows, k), from a function of a replicate and of its columns (s, rows), with gaps filled."""
        new = self._inputs.new_rows(X, np.shape(self.status)[:1])

        def one(r: int) -> np.ndarray:
            projection = self._fits[r].projection
            values, gaps = new.gather(np.full(len(projection.columns), r), projection.columns)
            return apply(r, np.where(gaps, projection.mean[:, None], values)).T

        found = np.array(in_parallel(one, range(len(self._fits))))
        return found.reshape(*np.shape(self.status), *found.shape[1:])

    def _listed(self, name: str, table: np.ndarray) -> dict[str, np.ndarray]:
        *problem, index = cells = np.nonzero(self.support)
        listed = dict(zip(self.batch_axes, problem, strict=True)) | {"index": index}
        listed |= {} if self.names is None else {"name": self.names[index]}
        listed |= self.about(index, self._inputs.annotations)
        return listed | {f"{name}_{k}": values for k, values in enumerate(table[cells].T)}

    def _summary(self, count: Any, unit: str) -> str:
        most = "up to " * bool(self.batch_axes)
        size = f"{self.support.sum(axis=-1).max():,} of {self._inputs.columns:,} columns"
        return self.summary(
            self.method, f"{most}{np.max(count)} {unit}{'s' * int(np.max(count) != 1)} on {size}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Subspace(Reduction):
    """Directions in order of importance. In a batch, those beyond a replicate's `dim` are zeros."""

    basis: np.ndarray  # (…, m, d): orthonormal, in X's units
    dim: Any
    criteria: np.ndarray | None  # (…, dimensions from 0), if `mave` chose one: it has the least

    @classmethod
    def of(
        cls,
        joints: list[Joint],
        outcomes: Sequence[Smoother | UnfitError],
        method: str,
        dim: int | None,
        tried: int | None = None,
    ) -> Self:
        common = cls._common(joints, outcomes, method)
        batch, fits = common["status"].shape, common["_fits"]
        dims = np.array([len(fit.projection.weights) for fit in fits])
        bases, criteria = [fit.projection.weights for fit in fits], None
        for shape in {weights.shape for weights in bases if weights.size}:
            alike = [r for r, weights in enumerate(bases) if weights.shape == shape]
            for r, own in zip(
                alike, _orthonormal(np.array([bases[r] for r in alike])), strict=True
            ):
                bases[r] = own
        basis = _dense(common, bases, dim or dims.max())
        if tried:
            tables = [np.empty(0) if fit.criteria is None else fit.criteria for fit in fits]
            criteria = np.full((*batch, max(tried, *map(len, tables))), np.inf)
            for row, table in zip(criteria.reshape(len(fits), -1), tables, strict=True):
                row[: len(table)] = table
        warn_of(common["status"])
        return cls(**common, basis=basis, dim=dims.reshape(batch), criteria=criteria).settled()

    def transform(self, X: Any) -> np.ndarray:
        """`X @ basis`, (…, rows, d). Gaps take the training means."""
        bases = self.basis.reshape(len(self._fits), *self.basis.shape[-2:])
        return self._applied(
            X, lambda r, x: matmul(bases[r, self._fits[r].projection.columns].T, x)
        )

    def predict(self, X: Any) -> np.ndarray:
        """The mean response, (…, rows) or (…, rows, q), by local-linear smoothing on the indices."""
        found = self._applied(X, lambda r, x: self._fits[r].predict(self._fits[r].projection.of(x)))
        return found.reshape(*found.shape[:-1], *self._responses)

    def plot(self, axes: Any = None) -> Any:
        """Draw each response against each index, and return the (q, d) matplotlib axes."""
        from screening._reduction.plots import plot_subspace

        return plot_subspace(self, axes)

    def to_dict(self) -> dict[str, np.ndarray]:
        """A row for each column in use."""
        return self._listed("direction", self.basis)

    def __repr__(self) -> str:
        return self._summary(self.dim, "direction")


@dataclass(frozen=True, eq=False, repr=False)
class Components(Reduction):
    """A linear model of low rank. `X @ coef + intercept` is its prediction."""

    coef: np.ndarray  # (…, m, q) in X's units, or (…, m) if y had no axis of responses
    intercept: Any  # (…, q)
    weights: np.ndarray  # (…, m, K): the centred X times these is the components, of unit variance
    n_components: Any

    @classmethod
    def of(
        cls,
        joints: list[Joint],
        outcomes: Sequence[Smoother | UnfitError],
        method: str,
        count: int | None,
    ) -> Self:
        common = cls._common(joints, outcomes, method)
        batch, fits, trailing = common["status"].shape, common["_fits"], common["_responses"]
        counts = np.array([len(fit.projection.weights) for fit in fits])
        coef = [matmul(fit.plane[1], fit.projection.weights) for fit in fits]
        intercept = [
            f.plane[0] - matmul(c, f.projection.mean) for f, c in zip(fits, coef, strict=True)
        ]
        warn_of(common["status"])
        return cls(
            **common,
            coef=_dense(common, coef, len(coef[0])).reshape(*batch, -1, *trailing),
            intercept=np.reshape(intercept, (*batch, *trailing)),
            weights=_dense(common, [fit.projection.weights for fit in fits], count or counts.max()),
            n_components=counts.reshape(batch),
        ).settled()

    def transform(self, X: Any) -> np.ndarray:
        """The components, (…, rows, K). Gaps take the training means."""
        count = self.weights.shape[-1]
        return self._applied(
            X, lambda r, x: grown(self._fits[r].projection.of(x), (count, x.shape[1]))
        )

    def predict(self, X: Any) -> np.ndarray:
        """(…, rows, q), or (…, rows)."""

        def linear(r: int, values: np.ndarray) -> np.ndarray:
            level, slopes = self._fits[r].plane
            return level[:, None] + matmul(slopes, self._fits[r].projection.of(values))

        found = self._applied(X, linear)
        return found.reshape(*found.shape[:-1], *self._responses)

    def to_dict(self) -> dict[str, np.ndarray]:
        """A row for each column in use, with a coefficient for each response."""
        return self._listed("coef", self.coef.reshape(*self.support.shape, -1))

    def __repr__(self) -> str:
        return self._summary(self.n_components, "component")


def _in_units_of_y(joint: Joint, outcome: Smoother | UnfitError) -> Smoother:
    """The model that predicts the responses as they were given. Without directions it is their mean."""
    if isinstance(outcome, Smoother):
        return replace(outcome, training=outcome.training._replace(y=joint.y))
    nothing = Projection(np.empty(0, int), np.empty(0), np.empty((0, 0)))
    return Smoother(nothing, Sample(joint.y[:0], joint.y, joint.present), outcome.status)


def _dense(common: dict[str, Any], tables: list[np.ndarray], width: int) -> np.ndarray:
    """Each replicate's (k, s) table over its own columns, as (…, m, width)."""
    shape, precision = (*common["support"].shape, width), common["_inputs"].precision
    check_fits(
        int(np.prod(shape)) * precision.itemsize, "the result", "fit fewer replicates at once"
    )
    dense = np.zeros((len(tables), *shape[-2:]), precision)
    for own, fit, table in zip(dense, common["_fits"], tables, strict=True):
        own[fit.projection.columns, : len(table)] = table.T
    return dense.reshape(shape)


def _orthonormal(weights: np.ndarray) -> np.ndarray:
    """With the same nested spans, and the largest entry of each positive."""
    # With the largest first, columns in very different units keep their digits.
    order = np.argsort(-np.abs(weights).max(axis=1, keepdims=True), axis=2)
    rows = np.linalg.qr(np.take_along_axis(weights, order, 2).mT)[0].mT
    return largest_positive(np.take_along_axis(rows, np.argsort(order, axis=2), 2))
