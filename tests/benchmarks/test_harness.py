"""The harness forks, so it runs in a process that has not started JAX."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout


def test_a_quick_run_records_checked_timings(tmp_path):
    python("-m", "benchmarks", "scaling", "--quick", "--only", "columns: screen", "--out", tmp_path)
    record = json.loads((tmp_path / "results.json").read_text())
    ours = record["results"][0]["timings"][0]
    assert (ours["name"], ours["fault"], ours["skipped"]) == ("screening", None, None)
    assert "jax" in record["machine"]["versions"]
    rows = json.loads((tmp_path / "scaling.json").read_text())["rows"]
    assert [row["shape"][2] for row in rows] == [1000, 10_000]
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_answer_is_flagged_and_a_missing_peer_is_named():
    printed = python(
        "-c",
        """
from benchmarks import harness, report
from benchmarks.harness import Case, Contender
ours = Contender("screening", lambda data: lambda: 5)
peer = Contender("peer", lambda data: __import__("absent_peer"))
case = Case("sum", lambda: 4, [ours, peer], lambda data, answer: f"{answer} is not {data}")
print(report.table(harness.run(case, quick=True)))
""",
    )
    assert "WRONG: 5 is not 4" in printed
    assert "skipped: absent_peer is not installed" in printed


def test_answers_are_judged_beside_a_peers_and_a_slow_peer_is_stopped():
    printed = python(
        "-c",
        """
import threading
from benchmarks import harness, report
from benchmarks.harness import Case, Contender, Verdict
contenders = [
    Contender("screening", lambda data: lambda: 5),
    Contender("better", lambda data: lambda: 3),
    Contender("endless", lambda data: threading.Event().wait),
]
case = Case(
    "loss", lambda: None, contenders, lambda data, answer: None, second_run=True, peer_seconds=1,
    judge=lambda data, ours, theirs: Verdict(f"{ours} against {theirs}", ours <= theirs),
)
print(report.table(harness.run(case, quick=True)))
""",
    )
    assert "WRONG: 5 against 3; second run" in printed
    assert "skipped: stopped after 1 s" in printed
