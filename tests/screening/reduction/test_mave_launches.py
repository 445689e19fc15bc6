"""`mave` by a GPU's route: its launches, its waits and what crosses to the host."""

import numpy as np
import pytest

from benchmarks.traffic import resident, watching
from screening import InputError, Status, mave
from screening._reduction import descent
from tests import tour


@pytest.mark.parametrize("data", [tour.stack, tour.wide])
def test_a_resident_x_takes_one_launch_and_only_results_come_back(data, traffic):
    X, y = data()
    seen = traffic(mave, X, y, 2)
    assert (seen.launches, seen.waits) == (1, 1), seen
    assert seen.to_device < 4 * y.nbytes and seen.to_host < X.nbytes * 0.6, seen


def test_flaws_are_found_in_the_one_launch(gpu_route):
    X, y = tour.stack()
    X[1], y[2] = 1, 3
    with pytest.warns(RuntimeWarning, match="2 of 12"):
        assert mave(resident(X), y, 2).status[:4].tolist() == [
            0,
            Status.LOW_RANK,
            Status.CONSTANT_RESPONSE,
            0,
        ]
    X[4, 5, 6] = np.nan
    with pytest.raises(InputError, match="row 5, column 6 of replicate 4"):
        mave(resident(X), y, 2)


def test_choosing_the_dimension_takes_more_launches_only_on_overflow(request, monkeypatch):
    monkeypatch.setattr(descent, "MOST_MAVE_DIM", 2)
    X, y = (array[:2] for array in tour.stack())
    mixed = np.array([X[0, :, 0], y[1]])
    expected = mave(X, mixed)
    request.getfixturevalue("gpu_route")
    with watching() as seen:
        assert (mave(X, X[..., 0]).dim == 1).all()
    assert (seen.launches, seen.waits) == (1, 1), seen
    found = mave(X, mixed)
    assert found.dim.tolist() == expected.dim.tolist() and found.dim.max() >= 2
    np.testing.assert_allclose(found.basis, expected.basis, atol=1e-6)
