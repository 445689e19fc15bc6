"""The options of `open_matrix`, and how they apply to each kind of array."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import sparse

from screening._core.errors import InputError
from screening._data.design import Design, as_design
from screening._sources.chunked import mapped
from screening._sources.recoded import RecodedSource, StoredSparse, TurnedArray, without_codes

if TYPE_CHECKING:
    import h5py

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class MatrixOptions:
    """How to read one file."""

    name: str  # the file, as messages call it
    dataset: str | None
    layer: str | None
    features_as_rows: bool
    na: Sequence[str]

    def refuse(self, *options: str) -> None:
        """Raise if any of these options was given."""
        for option in options:
            if getattr(self, option):
                raise InputError(
                    f"{self.name} is a kind of file that cannot honour {option}; leave it out"
                )

    @property
    def codes(self) -> np.ndarray | None:
        """The numbers among `na`. A spelling such as "n/a" cannot occur in a matrix of numbers."""
        codes = []
        for spelling in [self.na] if isinstance(self.na, str) else self.na:
            with suppress(ValueError):
                codes.append(float(spelling))
        codes = [code for code in codes if not np.isnan(code)]
        return np.array(codes) if codes else None

    def chosen(self, matrices: Mapping[str, Choice]) -> Choice:
        """The matrix that `dataset` names, or the only one."""
        if not matrices:
            raise InputError(
                f"{self.name} holds no matrix of numbers; it needs an array with two axes, "
                "an AnnData or a 10x matrix"
            )
        if self.dataset is None and len(matrices) == 1:
            return next(iter(matrices.values()))
        if (name := (self.dataset or "").strip("/")) not in matrices:
            raise InputError(
                f"{self.name} holds the matrices {sorted(matrices)}; name one of them in dataset="
            )
        return matrices[name]

    def dense(self, array: "np.ndarray | h5py.Dataset") -> Design:
        """The design of a NumPy, HDF5 or Zarr array, none of which is read here."""
        if self.features_as_rows and len(array.shape) > 1:
            in_place = array if isinstance(array, np.ndarray) else mapped(array)
            array = TurnedArray(array) if in_place is None else in_place.mT
        design = as_design(array, self.name)
        if (codes := self.codes) is None:
            return design
        return replace(design, source=RecodedSource(design.source, codes))

    def sparse(self, matrix: sparse.sparray) -> Design:
        """The design of a SciPy matrix that was just read, and so may be changed."""
        if (codes := self._sparse_codes()) is not None:
            matrix = sparse.coo_array(matrix)
            matrix.data = without_codes(matrix.data, codes)
        return as_design(matrix.T if self.features_as_rows else matrix, self.name)

    def stored_sparse(self, group: "h5py.Group", form: str, shape: Sequence[int]) -> Design:
        """The design of a group that holds a "csr" or "csc" matrix."""
        rows, columns = map(int, shape[::-1] if self.features_as_rows else shape)
        if self.features_as_rows:
            form = "csc" if form == "csr" else "csr"
        return as_design(
            StoredSparse(group, form, (rows, columns), self._sparse_codes()), self.name
        )

    def _sparse_codes(self) -> np.ndarray | None:
        codes = self.codes
        if codes is not None and 0 in codes:
            raise InputError(
                f"{self.name} is sparse and does not store its zeros, so na cannot make them missing; "
                "leave 0 out of na, or save the matrix dense"
            )
        return codes
