"""The state of a `BoxWilson` search, and the JSON file that keeps it between experiments."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from screening._core.arguments import one_of, real
from screening._core.output import replacing
from screening._directions.factors import Factors

FORMAT = "screening.BoxWilson"
VERSION = 1


@dataclass
class Round:
    """Some runs, proposed together."""

    phase: Literal["design", "path"]
    runs: np.ndarray  # (k, m), in natural units
    distances: np.ndarray | None = None  # (k,): of a path's runs from the centre, in steps
    responses: list[float] = field(default_factory=list)


class State(NamedTuple):
    factors: Factors
    centre: np.ndarray
    options: dict[str, Any]
    move_length: float  # the length of the last move, in steps
    rounds: list[Round]  # the last is waiting for its responses


def write_state(state: State, path: Path) -> None:
    factors = state.factors
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "names": factors.names,
        "center": state.centre,
        "step": factors.step,
        "bounds": factors.bounds,
        "options": state.options,
        "reach": state.move_length,
        "rounds": [vars(r) | {"responses": np.array(r.responses)} for r in state.rounds],
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(stored, default=_as_list), encoding="utf-8")


def read_state(path: Path) -> State:
    """Read a saved search. A file of another kind raises a ValueError, LookupError or TypeError."""
    stored = json.loads(path.read_bytes())
    if (stored["format"], stored["version"]) != (FORMAT, VERSION):
        raise ValueError(f"it is {stored['format']} version {stored['version']}, so upgrade")
    names = stored["names"]
    values = stored["center"]
    start = values if names is None else dict(zip(names, values, strict=True))
    factors, centre = Factors.of(start, stored["step"], stored["bounds"])
    rounds = [_round(len(centre), **saved) for saved in stored["rounds"]]
    return State(factors, centre, stored["options"], real(stored["reach"], "reach", 0), rounds)


def _as_list(array: np.ndarray) -> list[object]:
    """An array as lists, with None for NaN and infinity, which JSON lacks."""
    return np.where(np.isfinite(array), array, np.array(None)).tolist()


def _round(
    factors: int,
    phase: Literal["design", "path"],
    runs: list[list[float]],
    distances: list[float] | None,
    responses: list[float | None],
) -> Round:
    one_of(phase, "phase", ("design", "path"))
    return Round(
        phase,
        np.array(runs, float).reshape(len(runs), factors),
        np.array(distances, float).reshape(len(runs)) if phase == "path" else None,
        np.array(responses, float).tolist(),
    )
