"""`BoxWilson`: steepest ascent for experiments whose runs are made outside the program."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from screening._core.arguments import one_of, real, seed_of, whole
from screening._core.errors import InputError, optional
from screening._core.tables import is_frame, numbers, row_labels
from screening._core.types import Missing, Numbers
from screening._data.problems import allows_missing
from screening._directions.estimates import direction
from screening._directions.evidence import (
    Coded,
    designs_by_centre,
    effects_of,
    gain_of,
    noise_of,
    shows_slope,
)
from screening._directions.factors import Bounds, ByFactor, Factors, Point
from screening._directions.least_squares import least_squares
from screening._directions.stored import Round, State, read_state, write_state
from screening._directions.two_level import DESIGNS, next_orthogonal

if TYPE_CHECKING:
    import pandas

METHODS = {"optimal": direction, "least_squares": least_squares}
MOST_DEFAULT_RUNS = 40
MOST_RUNS = 4096
# A path runs from this many times nearer than the last move to this many times farther.
PATH_SPREAD = 3.0
# The centre stays until its designs and this many of the latest paths show a slope.
LATEST_PATHS = 4
# While the centre stays, up to this many designs add to its direction.
POOLED_DESIGNS = 5
# In standard errors: the gain that moves the centre on a surface that slopes, and a gain or a loss
# that is clear enough to lengthen or shorten the next path.
LEAST_RISE = 0.7
CLEAR = 2.0
# The search has stalled after this many steps without a move.
PATIENCE = 3


class BoxWilson:
    """Box and Wilson's steepest ascent. `ask` for runs, make them, and `tell` their responses.

    Rounds alternate. A two-level design around the centre gives a direction. A path along it, which
    starts with the centre itself, gives the next centre: its best run, if the gain stands out from the
    noise. `effects` has the slopes with their standard errors, and `stalled` says when to stop.

    Args:
        start: the first centre: a dict from each factor's name to its value, or a list of values.
        step: from the centre to each of a factor's two levels: one number, or one for each factor.
            It is also the factor's unit in the direction. The default is a tenth of its range.
        bounds: (low, high), for all the factors or for each, with None for no limit. No run leaves them.
        maximize: False to minimise.
        runs: in a design. The default is the fewest that keep the factors orthogonal, and at most 40.
            With no more runs than factors the design is supersaturated.
        path_runs: in a path.
        method: "optimal" for Xᵀ y, or "least_squares", on the coded and centred design.
        design: "orthogonal", as nearly as the runs allow, or "random" for random balance.
        seed: draws the designs.

    >>> search = BoxWilson({"heat": 150, "time": 30}, step={"heat": 5, "time": 2})
    >>> best = search.optimize(lambda x: -((x["heat"] - 180) ** 2) - (x["time"] - 20) ** 2, steps=20)
    >>> round(best["heat"]), round(best["time"])
    (180, 20)
    """

    def __init__(
        self,
        start: ByFactor,
        step: ByFactor | None = None,
        *,
        bounds: Bounds | None = None,
        maximize: bool = True,
        runs: int | None = None,
        path_runs: int = 6,
        method: str = "optimal",
        design: str = "orthogonal",
        seed: int = 0,
    ) -> None:
        self.factors, self._centre = Factors.of(start, step, bounds)
        if runs is None:
            runs = next_orthogonal(min(len(self._centre) + 1, MOST_DEFAULT_RUNS))
        if not isinstance(maximize, bool | np.bool_):
            raise InputError(f"maximize is {maximize!r}; pass True, or False to minimise")
        self._options: dict[str, Any] = {
            "maximize": bool(maximize),
            "runs": whole(runs, "runs", 4, MOST_RUNS),
            "path_runs": whole(path_runs, "path_runs", 3, MOST_RUNS),
            "method": one_of(method, "method", METHODS),
            "design": one_of(design, "design", DESIGNS),
            "seed": seed_of(seed),
        }
        self._move_length = 1.5
        self._rounds: list[Round] = []
        self._propose_design()

    @property
    def center(self) -> Point:
        """The best point so far: a dict if the factors have names, or else an array."""
        return self.factors.labelled(self._centre)

    @property
    def phase(self) -> str:
        """Whether the runs that `ask` gives are a "design" or a "path"."""
        return self._rounds[-1].phase

    @property
    def runs_made(self) -> int:
        return sum(len(past.runs) for past in self._rounds[:-1])

    @property
    def stalled(self) -> bool:
        """The signal to stop: three steps in a row have shown no gain above the noise.

        The centre is then near a top, or the steps are too small to show the slope.

        >>> search = BoxWilson([0.0], step=1)
        >>> _ = search.optimize(lambda x: -abs(x[0] - 1e-9), steps=3)
        >>> search.stalled
        True
        """
        steps = 0
        for past in reversed(self._rounds[:-1]):
            if past.phase == "path" and (past.runs[0] != self._centre).any():
                break
            steps += past.phase == "design"
        return steps - (self.phase == "path") >= PATIENCE

    def effects(self) -> "pandas.DataFrame":
        """The factors' effects in the latest design, with any before it at the same centre.

        Returns:
            A data frame with a row for each factor. `effect` is the change in the response for one
            step up, `se` its standard error, and `p` its two-sided p-value, not adjusted for the
            number of factors.

        >>> search = BoxWilson({"heat": 150, "time": 30}, step={"heat": 5, "time": 2})
        >>> search.tell(search.ask() @ [0.2, -1])
        >>> search.effects()["effect"].round(6).to_dict()
        {'heat': 1.0, 'time': -2.0}
        """
        told = self._rounds[:-1]
        if not told:
            raise InputError("no run has a response yet; tell those of the first design")
        found = effects_of(Coded.of(designs_by_centre(told)[-1]), noise_of(told))
        return optional("pandas", "a table of effects").DataFrame(
            found._asdict(), self.factors.names
        )

    def ask(self) -> np.ndarray:
        """The runs to make next. They stay the same until `tell`.

        Returns:
            (k, m): a row for each run, with each factor in its natural units.
        """
        return self._rounds[-1].runs.copy()

    def sheet(self) -> "pandas.DataFrame":
        """The runs of `ask` as a table to fill in.

        Returns:
            A data frame, indexed by the runs' numbers in the whole search, from 1.
        """
        return self._frame(self.ask(), self.runs_made)

    def tell(self, responses: Numbers | Mapping[int, float], *, missing: Missing = "raise") -> None:
        """Take a response for each run of `ask`. After an error nothing has changed.

        Args:
            responses: in the runs' order, or by the run numbers of `sheet`. By number, they are a
                dict, a series, or the sheet itself with one more column.
            missing: with "allow", NaN marks a run that failed.
        """
        current = self._rounds[-1]
        y = self._checked(responses, allows_missing(missing))
        told = [*self._rounds[:-1], replace(current, responses=y.tolist())]
        (self._propose_path if current.phase == "design" else self._recentre)(told)
        current.responses = told[-1].responses

    def optimize(self, objective: Callable[[Point], float], steps: int = 10) -> Point:
        """Make the runs with a function. If it raises, calling again carries on from that run.

        Args:
            objective: takes one point, which is like `center`, and returns its response.
            steps: how many designs to run, each with its path.

        Returns:
            The new `center`.
        """
        for _ in range(whole(steps, "steps")):
            while True:
                current = self._rounds[-1]
                for run in current.runs[len(current.responses) :]:
                    value = objective(self.factors.labelled(run))
                    current.responses.append(real(value, "the objective's value"))
                self.tell(current.responses)
                if self.phase == "design":
                    break
        return self.center

    def history(self) -> "pandas.DataFrame":
        """The runs made so far.

        Returns:
            A data frame indexed by run, step and phase, with the factors and then the response.
        """
        past = self._rounds[:-1]
        frame = self._frame(np.vstack([self.ask()[:0], *(r.runs for r in past)]), 0)
        frame.insert(frame.shape[1], "response", [y for r in past for y in r.responses], True)
        counts = np.array([len(r.runs) for r in past], int)
        phases = np.array([r.phase for r in past], str)
        levels = {"step": np.cumsum(phases == "design"), "phase": phases}
        index = optional("pandas", "history").Index
        return frame.set_index(
            [index(v.repeat(counts), name=k) for k, v in levels.items()], append=True
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state as JSON.

        Args:
            path: the file. One that is there is replaced only once the new one is whole.
        """
        state = State(self.factors, self._centre, self._options, self._move_length, self._rounds)
        write_state(state, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Carry on from a saved search.

        Args:
            path: a file that `save` wrote.

        Returns:
            The search, as it was when it was saved.
        """
        try:
            factors, centre, options, move_length, rounds = read_state(Path(path))
            search = cls(factors.labelled(centre), factors.step, bounds=factors.bounds, **options)
            search._move_length = move_length
            search._rounds = rounds
            search.ask()
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is not a search that this version can load ({error}); "
                "name a file that BoxWilson.save wrote"
            ) from error
        return search

    def __repr__(self) -> str:
        return (
            f"BoxWilson({len(self._centre):,} factors, {self.runs_made:,} runs made; "
            f"next, a {self.phase} of {len(self.ask())} runs)"
        )

    def _propose_design(self) -> None:
        options = self._options
        rng = np.random.default_rng([options["seed"], len(self._rounds)])
        signs = DESIGNS[options["design"]](options["runs"], len(self._centre), rng)
        self._rounds.append(Round("design", self.factors.around(self._centre, signs)))

    @property
    def _sign(self) -> int:
        return 1 if self._options["maximize"] else -1

    def _propose_path(self, told: list[Round]) -> None:
        # Each design gives its own estimate, since least squares on about as many runs as factors is wild.
        designs = [Coded.of([past]) for past in designs_by_centre(told)[-1][-POOLED_DESIGNS:]]
        estimate = METHODS[self._options["method"]]
        slope = self._sign * np.sum([estimate(coded.signs, coded.y) for coded in designs], axis=0)
        slope = self.factors.free(
            self._centre, slope * (np.abs(slope) > 1e-12 * np.abs(slope).max())
        )
        if not any(coded.y.any() for coded in designs):
            message = "the responses are all equal, so a new design follows; larger steps may help"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if not slope.any():
            self._propose_design()
            return
        near = self._move_length / PATH_SPREAD
        far = max(self._move_length * PATH_SPREAD, 1)
        distances = np.append(0, np.geomspace(near, far, self._options["path_runs"] - 1))
        runs = self.factors.along(self._centre, slope / np.abs(slope).max(), distances)
        self._rounds.append(Round("path", runs, distances))

    def _recentre(self, told: list[Round]) -> None:
        path = told[-1]
        assert path.distances is not None
        noise = noise_of(told)
        latest = [past for past in told[-2 * LATEST_PATHS :] if past.phase == "path"]
        gain = gain_of(path, noise, self._sign)
        slopes = shows_slope(designs_by_centre(told)[-1], latest, noise, self._sign)
        distance = max(float(path.distances[gain.best] or path.distances[1]), 1e-3)
        if slopes and gain.rise > LEAST_RISE:
            self._centre = path.runs[gain.best].copy()
            self._move_length = distance if gain.rise > CLEAR else min(distance, self._move_length)
        elif gain.fall > CLEAR:
            self._move_length = min(distance, self._move_length)
        self._propose_design()

    def _by_run(self, responses: Any) -> object:
        """A dict, or a sheet that has been filled in, as a series."""
        if isinstance(responses, Mapping):
            return optional("pandas", "a dict of responses").Series(responses)
        if not is_frame(responses) or row_labels(responses) is None or responses.shape[1] == 1:
            return responses
        factors = self.factors.names or [str(j) for j in range(len(self._centre))]
        if "run" in responses and "run" not in factors:
            responses = responses.set_index("run")
        added = [name for name in responses if str(name) not in factors]
        if len(added) != 1:
            raise InputError(
                f"responses has {len(added)} columns beside the factors; pass the one that was measured"
            )
        return responses[added[0]]

    def _checked(self, responses: object, allows_nan: bool) -> np.ndarray:
        responses = self._by_run(responses)
        count = len(self.ask())
        first = self.runs_made + 1
        labels = row_labels(responses)
        waiting = f"the {self.phase} that is waiting has runs {first} to {first + count - 1}"
        y = np.array(numbers(responses, "responses").values, float)
        if y.shape not in ((count,), (count, 1)):
            raise InputError(
                f"responses has shape {y.shape}, but {waiting}; pass {count} numbers, one for each row "
                'of ask(), with NaN and missing="allow" for a run that failed'
            )
        y = y.ravel()
        if labels is not None and list(labels) != list(range(count)):
            if set(labels) != set(range(first, first + count)):
                raise InputError(
                    f"responses is not indexed by the proposed runs: {waiting}; index it as sheet() is, "
                    "or pass responses.to_numpy() to match by position"
                )
            y = y[np.argsort(labels)]
        bad = np.isinf(y) if allows_nan else ~np.isfinite(y)
        if bad.any():
            raise InputError(
                f"the response of run {first + bad.argmax()} is {y[bad.argmax()]}; repeat that run, or "
                'pass NaN for it and missing="allow" to go on without it'
            )
        if np.isfinite(y).sum() < 2:
            raise InputError("fewer than two runs have a response; repeat the others")
        return y

    def _frame(self, runs: np.ndarray, before: int) -> "pandas.DataFrame":
        pandas = optional("pandas", "a table of runs")
        index = pandas.Index(before + 1 + np.arange(len(runs)), name="run")
        return pandas.DataFrame(runs, index, self.factors.names)
