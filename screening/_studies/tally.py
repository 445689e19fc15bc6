"""Calls a study's measure, checks what it returns, and keeps it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import jax
import numpy as np

from screening._core.errors import InputError, NotFiniteError, Status, collected_troubles
from screening._core.tables import NUMERIC_KINDS
from screening._core.types import Numbers
from screening._runtime.compiling import compiled, fetched
from screening._runtime.memory import check_fits, slices
from screening._runtime.placement import shares_memory
from screening._studies.results import Study

Measure = Callable[..., Mapping[str, Numbers]]
_lock = threading.Lock()


@dataclass
class Tally:
    """The measures of the replicates so far."""

    values: dict[str, np.ndarray]
    status: np.ndarray
    measured: np.ndarray
    troubles: Counter[int]

    @classmethod
    def empty(cls, replicates: int) -> "Tally":
        return cls({}, np.zeros(replicates, np.int8), np.zeros(replicates, bool), Counter())

    def add(
        self, measure: Measure, span: slice, arrays: list[jax.Array], finite: np.ndarray
    ) -> None:
        numbers = np.arange(span.start, span.stop)
        self.status[numbers[~finite]] = Status.DRAW_NOT_FINITE
        if finite.any():
            self._measure(
                measure, numbers[finite], arrays if finite.all() else _some(arrays, finite)
            )

    def merged(self, other: "Tally") -> "Tally":
        """Add the replicates that another host measured."""
        self.status |= other.status
        if len(numbers := np.flatnonzero(other.measured)):
            values = {name: values[numbers] for name, values in other.values.items()}
            self._keep(numbers, values, other.troubles)
        return self

    def _measure(self, measure: Measure, numbers: np.ndarray, arrays: list[jax.Array]) -> None:
        try:
            with collected_troubles() as troubles:
                measured = measure(*arrays)
        except NotFiniteError:
            if len(numbers) == 1:
                self.status[numbers] = Status.MEASURE_NOT_FINITE
                return
            for half in slices(len(numbers), -(-len(numbers) // 2)):
                self._measure(measure, numbers[half], _some(arrays, half))
            return
        with _lock:
            self._keep(numbers, measured, troubles)

    def _keep(self, numbers: np.ndarray, measured: object, troubles: Iterable[int]) -> None:
        self.troubles.update(troubles)
        for name, values in self._checked(measured, len(numbers)).items():
            if name not in self.values:
                size = len(self.status) * values[:1].nbytes
                check_fits(size, f"the values of {name!r}", "reduce them in the measure")
                self.values[name] = np.zeros((len(self.status), *values.shape[1:]), values.dtype)
            kept = self.values[name]
            self.values[name] = kept = kept.astype(np.result_type(kept, values), copy=False)
            kept[numbers] = values
            finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            self.status[numbers[~finite]] = Status.MEASURE_NOT_FINITE
        self.measured[numbers] = True

    def _checked(self, measured: object, count: int) -> dict[str, np.ndarray]:
        if not isinstance(measured, Mapping) or not measured:
            what = (
                "nothing"
                if isinstance(measured, Mapping | None)
                else f"a {type(measured).__name__}"
            )
            raise InputError(
                f'measure returned {what}; return a dict of arrays, as in {{"error": e}}'
            )
        if self.values and set(measured) != set(self.values):
            raise InputError(
                f"measure returned {list(self.values)} for one chunk and {list(measured)} for "
                "another; return the same names each time"
            )
        arrays: dict[str, np.ndarray] = {}
        # Those that are on the device come back together.
        held = fetched(
            [given if isinstance(given, jax.Array) else None for given in measured.values()]
        )
        for (name, given), fetch in zip(measured.items(), held, strict=True):
            values = _as_array(given if fetch is None else fetch)
            if values.dtype.kind not in NUMERIC_KINDS:
                raise InputError(
                    f"the measure {name!r} is not an array of real numbers; "
                    "return a field of a result, not the result"
                )
            if values.shape[:1] != (count,):
                raise InputError(
                    f"the measure {name!r} has shape {values.shape}, but the chunk has {count} "
                    "replicates; keep the first axis, which is theirs, and reduce only over the "
                    "others, as in axis=-1"
                )
            if name in self.values and values.shape[1:] != self.values[name].shape[1:]:
                raise InputError(
                    f"the measure {name!r} has shape {self.values[name].shape[1:]} for one "
                    f"replicate and {values.shape[1:]} for another; pad it to one shape"
                )
            arrays[name] = values
        return arrays

    def study(self, seed: int) -> Study:
        if not self.measured.any():
            cause = Status(self.status[0])
            raise InputError(f"no replicate could be measured: {cause.advice}")
        if not self.measured.all():
            for name, values in self.values.items():
                self.values[name] = values = values.astype(np.result_type(values, np.float32))
                values[~self.measured] = np.nan
        troubles = {Status(status): count for status, count in sorted(self.troubles.items())}
        return Study(self.values, self.status, troubles, seed)


def _as_array(given: object) -> np.ndarray:
    try:
        return np.asarray(given)
    except ValueError:  # a ragged list
        return np.empty(0, object)


def _some(arrays: list[jax.Array], which: np.ndarray | slice) -> list[jax.Array]:
    """Some replicates of each array. On a CPU NumPy picks them, as JAX would compile for each count."""
    if not shares_memory(arrays[0].devices()):
        return compiled(_picked)(arrays, np.arange(len(arrays[0]))[which])
    with jax.transfer_guard("allow"):
        return [jax.device_put(np.asarray(array)[which]) for array in arrays]


def _picked(arrays: list[jax.Array], places: jax.Array) -> list[jax.Array]:
    return [array[places] for array in arrays]
