"""Long work shows its progress on a terminal. The clock is the test's own."""

import inspect
import io
import re
import sys
import threading

import pytest

import screening
from screening._runtime import progress
from screening._runtime.resources import Resources


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal
        self.drawn = threading.Event()

    def flush(self):
        self.drawn.set()


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    for module in ("progress", "resources"):
        monkeypatch.setattr(f"screening._runtime.{module}.monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize(
    ("asked", "terminal", "seconds", "shown"),
    [
        (None, True, 3, True),
        (None, True, 1, False),
        (None, False, 3, False),
        (False, True, 3, False),
        (True, False, 0, True),
    ],
)
def test_only_long_work_on_a_terminal_is_shown_unasked(
    monkeypatch, clock, asked, terminal, seconds, shown
):
    monkeypatch.setattr(sys, "stderr", Screen(terminal))
    resources = Resources.of(None, None, asked)
    clock[0] = seconds
    resources.map(abs, range(5), "reading X")
    *lines, last, _ = sys.stderr.getvalue().split("\r") if shown else ("", "")
    assert bool(sys.stderr.getvalue()) == shown == any("0/5" in line for line in lines)
    assert not last.strip()


def test_the_bar_appears_during_a_long_step_and_is_cleared_after_an_error(monkeypatch, clock):
    monkeypatch.setattr(sys, "stderr", Screen(terminal=True))
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.001)

    def long_step(_):
        clock[0] = 3
        sys.stderr.drawn.wait(30)
        raise KeyError

    with pytest.raises(KeyError):
        for fold, resources in Resources.of(None, None, None).in_turn(range(4), "folds"):
            resources.map(long_step if fold == 2 else abs, range(7), "reading X")
    _, first, *_, last, _ = sys.stderr.getvalue().split("\r")
    assert first.startswith("folds:  50%")
    assert first.endswith("2/4 [00:03<00:03, reading X 0/7]")
    assert not last.strip()
    assert not progress.LINE.loops


def test_every_function_leaves_it_to_the_terminal():
    functions = filter(inspect.isfunction, (getattr(screening, name) for name in screening.__all__))
    parameters = [inspect.signature(function).parameters for function in functions]
    assert {given["progress"].default for given in parameters if "memory" in given} == {None}


def test_a_path_counts_its_penalties(rng, capsys):
    X = rng.standard_normal((20, 30))
    screening.lasso_path(X, X[:, 3], ratios=[0.9, 0.7, 0.5], progress=True)
    assert re.search("fitting penalties: +0%.* 0/3 ", capsys.readouterr().err)
