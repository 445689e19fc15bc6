"""Says how long a call will take, once, if the rate that it has measured makes that long."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

LONG_SECONDS = 60.0
# A rate that was measured over less time than this is not trusted.
LEAST_MEASURED_SECONDS = 2.0
_UNITS = {"years": 31_557_600, "days": 86_400, "hours": 3_600, "minutes": 60}


@dataclass
class Forecast:
    """All the loops of one call share one, so that only the first long one speaks."""

    given: bool = False

    def timer(self, label: str, steps: int, at_once: int) -> Callable[[], None]:
        """A function to call after each of the `steps`, of which `at_once` run together."""
        done = 0
        started = 0.0

        def after_step() -> None:
            nonlocal done, started
            done += 1
            if self.given or done % at_once:
                return
            if done == at_once:  # the first steps also compile, so they are not timed
                started = monotonic()
                return
            measured = monotonic() - started
            remaining = measured * (steps - done) / (done - at_once)
            if measured >= LEAST_MEASURED_SECONDS and remaining >= LONG_SECONDS:
                self.given = True
                warnings.warn(
                    f"{label} will take about {_duration(remaining)} more, at its rate so far; "
                    "if that is too long, interrupt it and ask for less",
                    UserWarning,
                    stacklevel=2,
                )

        return after_step


def _duration(seconds: float) -> str:
    """
    >>> _duration(90), _duration(12_600)
    ('90 seconds', '3.5 hours')
    """
    unit = next((name for name, size in _UNITS.items() if seconds >= 2 * size), "seconds")
    count = seconds / _UNITS.get(unit, 1)
    return f"{count:,.{0 if count >= 10 else 1}f} {unit}"
