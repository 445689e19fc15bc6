import csv
import errno
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from screening import screen
from screening.cli import main
from tests.reference import problem


@pytest.fixture
def files(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = problem(rng)
    arrays = {
        "X": np.asfortranarray(X),
        "y": y,
        "Y": X[:, :2] + y[:, None],
        "Z": X[:, 5],
        "w": rng.uniform(size=40),
    }
    for name, array in arrays.items():
        np.save(f"{name}{array.ndim}.npy", array)
    return arrays


def test_it_prints_a_ranked_table(files, capsys):
    assert main(["screen", "X2.npy", "y1.npy", "-k", "7"]) == 0
    table = pd.read_table(io.StringIO(capsys.readouterr().out))
    assert_allclose(table, screen(files["X"], files["y"], 7).to_frame())


def test_a_terminal_gets_aligned_columns(files, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["screen", "X2.npy", "y1.npy", "-k", "7"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 8
    assert len(set(map(len, lines))) == 1


def test_it_writes_a_file_with_all_the_options(files):
    command = (
        "screen X2.npy Y2.npy -p 0.01 --covariates Z1.npy --weights w1.npy --memory 64M -o hits.csv"
    )
    assert main(command.split()) == 0
    expected = screen(
        files["X"], files["Y"], p=0.01, covariates=files["Z"], weights=files["w"]
    ).to_frame()
    assert_array_equal(pd.read_csv("hits.csv").columns, expected.columns)
    assert_allclose(pd.read_csv("hits.csv"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("X2.npy absent.npy", "cannot open absent.npy"),
        ("y1.npy X2.npy", "y1.npy has shape"),
        ("X2.npy gap.npy -o hits.csv", "NaN at row 0; fill the gap, or set --missing allow"),
        ("X2.npy y1.npy -k many", "invalid int value"),
        ("X2.npy y1.npy -o X2.npy", ".csv or .tsv"),
        ("X2.npy y1.npy -o absent/hits.csv", "folder is missing"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_output(files, tmp_path, capsys, arguments, message):
    np.save("gap.npy", np.full(40, np.nan))
    before = set(tmp_path.iterdir())
    assert main(["screen", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert err.count("\n") == 1
    assert set(tmp_path.iterdir()) == before


def test_a_failed_write_keeps_the_old_file(files, tmp_path, capsys, monkeypatch):
    def full_disk(file, **_):
        file.write("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "hits.csv").write_text("old")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(csv, "writer", full_disk)
    assert main(["screen", "X2.npy", "y1.npy", "-o", "hits.csv"]) == 1
    assert "cannot write hits.csv: No space left" in capsys.readouterr().err
    assert (tmp_path / "hits.csv").read_text() == "old"
    assert set(tmp_path.iterdir()) == before


def test_the_demo_finds_what_it_plants(capsys):
    assert main(["demo", "--columns", "5000"]) == 0
    assert "Found 3 of the 3" in capsys.readouterr().out


def test_help_does_not_import_jax():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "screening", "--help"],
        capture_output=True,
        text=True,
    )
    assert "demo" in run.stdout
    assert "jax" not in run.stderr
