import json

import jax
import numpy as np
import pytest

from screening._cli.benchmark.jobs import JOBS
from screening._cli.benchmark.record import Limits, Record
from screening._cli.benchmark.scaling import Scaling, drawn
from screening._cli.main import main

CARD = {"device": "Card", "platform": "gpu", "devices": 2}


def pretended(speed, quick=False, names=("xty", "lasso"), room=1e9):
    """A run in which Xᵀy takes a millisecond, and the lasso does `speed` columns a second."""
    record = Record("2027-01-01", CARD, {"jax": "1"}, Limits("", False, 1e9, 1e9, room))
    scaling = Scaling(record, names, quick)
    for step in scaling.steps():
        columns = step.shape[0] * step.shape[2]
        scaling.add(step, 1, 1e-3 if step.job.name == "xty" else columns / speed, None)
    return record


def test_the_command_prints_saves_and_draws_a_checked_table(tmp_path, capsys):
    files = ["-o", str(tmp_path / "t.json"), "--plot", str(tmp_path / "t.png")]
    options = ["--devices", "cpu:1", "--dtypes", "float32", "int8", "--largest", "0.00039"]
    assert main(["benchmark", "xty", "--quick", *options, *files]) == 0
    saved = json.loads((tmp_path / "t.json").read_text())
    assert saved["version"] == 2 and saved["software"]["jax"] == jax.__version__
    assert saved["hardware"]["platform"] == "cpu" and saved["hardware"]["device"]
    rows = saved["rows"]
    assert [*{(row["axis"], row["dtype"], row["fault"]): 0 for row in rows}] == [
        ("columns", "int8", None),
        ("replicates", "float32", None),
        ("replicates", "int8", None),
    ]
    assert rows[0]["gigabytes_per_second"] == pytest.approx(200e-6 / rows[0]["warm"])
    printed = capsys.readouterr().out
    assert (
        printed.index("Columns sweep") < printed.index("int8") < printed.index("Replicates sweep")
    )
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_two_files_are_set_side_by_side(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.json", "b.json")]
    pretended(5e4).save(tmp_path / "a.json")
    faster = pretended(2e5, quick=True, names=["lasso"])
    faster.rows[0] = faster.rows[0]._replace(fault="off by 1", warm=1e-9)
    faster.save(tmp_path / "b.json")
    assert main(["benchmark", "--compare", *paths]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("A  2 × Card") and lines[-1] == "In one file only: xty in float32."
    assert sum("WRONG" in line for line in lines) == 1
    assert [line.split()[-4] for line in lines if "best of each" in line] == ["4.00", "4.00"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("quantile --largest 0.001 --quick", "no job is called"),
        ("--devices tpu9", "no 'tpu9' device"),
        ("--devices cpu:99", "some of 0,1"),
        ("--largest 1e-9 --quick", "too large"),
        ("--rows 3", "--rows"),
        ("--compare good.json absent.json", "cannot read absent.json"),
        ("--compare good.json old.json", "version 1"),
        ("--compare good.json cut.json", "not a benchmark's results"),
        ("--compare good.json other.json", "no job and dtype in common"),
        ("--compare good.json good.json --quick", "runs nothing"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    pretended(5e4).save(tmp_path / "good.json")
    pretended(5e4, names=["mave"]).save(tmp_path / "other.json")
    (tmp_path / "old.json").write_text('{"version": 1}')
    (tmp_path / "cut.json").write_text('{"version": 2, "rows": [{}]}')
    assert main(["benchmark", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", JOBS)
def test_each_check_passes_the_answer_and_fails_that_of_other_data(name):
    job = JOBS[name]
    X, y = drawn((2, *job.replicate))
    assert job.fault(X, y, job.run(X, y)) is None
    assert job.fault(X, y, job.run(np.roll(X, 3, axis=2), y))


@pytest.mark.parametrize(
    ("quick", "sizes"),
    [
        (
            False,
            [
                [1e3, 1e4, 1e5, 1e6, 1e7],
                [1e3, 1e4, 1e5],
                [1, 10, 100, 1e3, 1e4, 1e5, 5e5],
                [1, 10, 100],
            ],
        ),
        (True, [[1e3, 1e5, 1e7], [1e3, 1e4], [1, 100, 1e4, 5e5], [1, 10]]),
    ],
)
def test_sizes_grow_to_fill_the_device_unless_a_call_is_slow(quick, sizes):
    series = pretended(5e4, quick, room=42e9).series()
    assert [[row.size for row in rows] for rows in series.values()] == sizes


def test_a_long_fixed_cost_does_not_keep_a_quick_run_small():
    scaling = Scaling(pretended(1, names=["xty"], room=42e9), ["lasso"], quick=True)
    for step in scaling.steps(["columns"]):
        row = scaling.add(step, 1, 0.4 + 1e-8 * step.shape[2], None)
    assert row.size == 10**7
