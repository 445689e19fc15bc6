"""Inputs that nothing was tuned to. In each, y depends on the first two columns."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import screening
from benchmarks.screens import draw

ORDINARY = 100, 20_000
# Each name's shape, type and form.
INPUTS = {
    "tiny": ((50, 200), "float64", "C"),
    "ordinary": (ORDINARY, "float64", "C"),
    "tall": ((100_000, 200), "float64", "C"),
    "wide": ((300, 300_000), "float32", "C"),
    "odd": ((137, 7919), "float64", "C"),
    "tenfold": ((100, 200_000), "float64", "C"),
    **{dtype: (ORDINARY, dtype, "C") for dtype in ("float32", "float16", "int8", "int64", "bool")},
    **{form: (ORDINARY, "float64", form) for form in ("Fortran", "frame", "file")},
}


@dataclass
class Input:
    values: np.ndarray
    y: np.ndarray
    form: str

    @classmethod
    def named(cls, name: str, quick: bool = False) -> "Input":
        (n, m), dtype, form = INPUTS[name]
        X = draw((min(n, 3000), min(m, 300)) if quick else (n, m), dtype)
        y = (X[:, :2] / X[:, :2].std(axis=0, dtype=float)) @ [2, -2] + 0.5 * draw(
            (len(X),), "float64"
        )
        return cls(np.asfortranarray(X) if form == "Fortran" else X, y, form)

    @cached_property
    def folder(self) -> Any:
        folder = tempfile.TemporaryDirectory()
        np.save(Path(folder.name, "X.npy"), self.values)
        np.save(Path(folder.name, "y.npy"), self.y)
        return folder

    def X(self, ours: bool) -> Any:
        """As a user would pass it. Opening a file is part of each call."""
        if self.form == "file":
            path = Path(self.folder.name, "X.npy")
            return screening.open_design(path) if ours else np.load(path, "r")
        return self._frame if self.form == "frame" else self.values

    @cached_property
    def _frame(self) -> Any:
        import pandas

        return pandas.DataFrame(self.values).add_prefix("x")
