import json

import numpy as np
import pytest

from screening._cli.benchmark.jobs import JOBS
from screening._cli.benchmark.limits import Limits
from screening._cli.benchmark.scaling import Scaling, drawn
from screening._cli.main import main


def test_the_command_prints_and_saves_a_checked_table(tmp_path, capsys):
    assert main(["benchmark", "xty", "--quick", "-o", str(tmp_path / "t.json")]) == 0
    rows = json.loads((tmp_path / "t.json").read_text())["rows"]
    assert [(row["axis"], row["fault"]) for row in rows] == [
        ("columns", None),
        ("replicates", None),
    ] * 2
    assert rows[2]["columns_per_second"] == 10_000 / rows[2]["warm"]
    assert "GB/s" in capsys.readouterr().out
    assert main(["benchmark", "quantile"]) == 2


@pytest.mark.parametrize("name", JOBS)
def test_each_check_passes_the_answer_and_fails_that_of_other_data(name):
    job = JOBS[name]
    X, y = drawn((2, *job.replicate))
    assert job.fault(X, y, job.run(X, y)) is None
    assert job.fault(X, y, job.run(np.roll(X, 3, axis=2), y))


def test_sizes_stop_at_the_memory_and_after_a_slow_call():
    scaling, largest = Scaling(Limits("", True, 1, 1, room=1e9), ["xty", "lasso"], False), {}
    for job, axis, shape in scaling.steps():
        scaling.record(
            job, axis, shape, 1, 1e-3 if job.name == "xty" else shape[0] * shape[2] / 5e4, None
        )
        largest[job.name, axis] = shape[0], shape[2]
    assert [*largest.values()] == [(1, 10**6), (1, 10**5), (10**4, 1000), (100, 1000)]
