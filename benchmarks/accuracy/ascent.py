"""How often `BoxWilson` moves its centre: on nothing but noise, and on a slope near the noise."""

from collections.abc import Callable, Iterator

import numpy as np

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target

Noise = Callable[[np.random.Generator, int], np.ndarray]

FACTORS = (1, 2, 3, 5, 7, 11)


def normal(rng: np.random.Generator, runs: int) -> np.ndarray:
    return rng.standard_normal(runs)


def student(rng: np.random.Generator, runs: int) -> np.ndarray:
    return rng.standard_t(3, runs)


# The noise, the length of the gradient for one step, the steps of a search, and the target.
DESIGNS: dict[str, tuple[Noise, float, int, Target]] = {
    "flat, normal noise, 12 steps": (normal, 0, 12, Target(most=0.06)),
    "flat, t₃ noise, 12 steps": (student, 0, 12, Target(most=0.08)),
    "a slope of 0.7, normal noise, 3 steps": (normal, 0.7, 3, Target(0.5)),
    "a slope of 1.2, normal noise, 2 steps": (normal, 1.2, 2, Target(0.85)),
}


def tables(settings: Settings) -> Iterator[Table]:
    rows = [row(name, settings.replicates(200)) for name in DESIGNS]
    yield Table("`BoxWilson` has moved its centre", rows)


def row(name: str, replicates: int) -> Row:
    noise, slope, steps, target = DESIGNS[name]
    share = sum(moves(noise, slope, steps, seed) for seed in range(replicates)) / replicates
    se = np.sqrt(share * (1 - share) / replicates)
    return Row(name, {"share": Figure(share, se, target)}, replicates)


def moves(noise: Noise, slope: float, steps: int, seed: int) -> bool:
    rng = np.random.default_rng(seed)
    gradient = rng.standard_normal(FACTORS[seed % len(FACTORS)])
    gradient *= slope / np.linalg.norm(gradient)
    search = screening.BoxWilson(np.zeros(len(gradient)), 1, seed=seed)
    for _ in range(2 * steps):
        runs = search.ask()
        search.tell(runs @ gradient + noise(rng, len(runs)))
    return bool(np.any(search.center))
