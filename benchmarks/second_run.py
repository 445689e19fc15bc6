"""The first call in a script's second run, which loads its compiled programs from the disk.

It takes riboflavin.npz from the folder that `SCREENING_DATA` names, or else normal values of that shape.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import OURS, Case, Contender, Timed
from benchmarks.machine import Machine
from benchmarks.screens import Call

SCRIPT = """
import sys, time
import numpy as np
import screening
function, data = getattr(screening, sys.argv[1]), dict(np.load(sys.argv[2]))
start = time.perf_counter()
fit = function(data["X"], data["y"])
seconds = time.perf_counter() - start
model = fit.best if sys.argv[1] == "lasso_cv" else fit
print(seconds, np.corrcoef(model.predict(data["X"]), data["y"])[0, 1])
"""
Data = dict[str, np.ndarray]


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    for name in ("lasso_cv", "sis"):
        yield Case(
            f"second run: the first {name} of a script, 71 x 4,088",
            _data,
            [Contender(OURS, partial(_script, name))],
            lambda data, correlation: None if correlation > 0.5 else "the fit does not follow y",
            most_seconds=0.6,
            rounds=3,
        )


def _data() -> Data:
    if "SCREENING_DATA" in os.environ:
        stored = np.load(Path(os.environ["SCREENING_DATA"], "riboflavin.npz"))
        return {"X": stored["X"], "y": stored["y"]}
    rng = np.random.default_rng(0)
    X = rng.standard_normal((71, 4088))
    return {"X": X, "y": 2 * X[:, :3].sum(axis=1) + rng.standard_normal(71)}


def _script(name: str, data: Data) -> Call:
    """The harness's first call is then a first run, and each of its warm calls is a later run."""
    folder = tempfile.TemporaryDirectory()
    np.savez(Path(folder.name, "data.npz"), X=data["X"], y=data["y"])

    def call() -> Timed:
        command = [sys.executable, "-c", SCRIPT, name, str(Path(folder.name, "data.npz"))]
        return Timed(*map(float, subprocess.check_output(command).split()))

    return call
