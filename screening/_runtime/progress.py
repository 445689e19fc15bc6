"""One line on standard error that shows how far the open loops have come.

A thread of its own redraws it, so the clock runs even while one step takes long, and a step costs
its loop only an addition.
"""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic

REDRAW_SECONDS = 0.2


@dataclass(eq=False)
class Loop:
    label: str
    steps: int
    started: float
    shown_from: float
    done: int = 0


class Line:
    """A bar for the outermost loop of several steps, and a count for the innermost."""

    def __init__(self) -> None:
        self.loops: list[Loop] = []
        self.lock = threading.RLock()
        self.finished = threading.Event()
        self.width = 0  # of the text that is on the screen

    @contextmanager
    def showing(self, label: str, steps: int, shown_from: float) -> Iterator[Callable[..., None]]:
        """Gives a function to call after each step, or with a number of steps."""
        loop = Loop(label, steps, monotonic(), shown_from)

        def advance(count: int = 1) -> None:
            with self.lock:
                loop.done += count

        try:
            with self.lock:
                self.loops.append(loop)
                if len(self.loops) == 1:
                    self.finished = threading.Event()
                    threading.Thread(target=self._redraw, args=[self.finished], daemon=True).start()
                    self._draw()
            yield advance
        finally:
            with self.lock:
                self.loops.remove(loop)
                if not self.loops:
                    self.finished.set()
                    self._write("")

    def _redraw(self, finished: threading.Event) -> None:
        while not finished.wait(REDRAW_SECONDS):
            with self.lock:
                self._draw()

    def _draw(self) -> None:
        now = monotonic()
        if not any(now >= loop.shown_from for loop in self.loops):
            return
        from tqdm import tqdm

        outer, *inner = [loop for loop in self.loops if loop.steps > 1] or self.loops[-1:]
        text = tqdm.format_meter(
            outer.done,
            outer.steps,
            now - outer.started,
            ncols=shutil.get_terminal_size().columns - 1,
            prefix=outer.label,
            ascii=True,
            bar_format="{l_bar}{bar}| {n}/{total} [{elapsed}<{remaining}{postfix}]",
            postfix=f"{inner[-1].label} {inner[-1].done}/{inner[-1].steps}" if inner else None,
        )
        self._write(text)

    def _write(self, text: str) -> None:
        """The cursor is left at the start of the line, where a warning then overwrites the bar."""
        if text or self.width:
            # Standard error may be closed, full or absent, and the work matters more.
            with suppress(OSError, ValueError, AttributeError):
                sys.stderr.write(f"\r{text.ljust(self.width)}\r")
                sys.stderr.flush()
        self.width = len(text)


LINE = Line()
