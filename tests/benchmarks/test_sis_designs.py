"""Quick, seeded runs of the published designs on which `sis` is judged."""

import pytest

from benchmarks.accuracy import sis

REPLICATES = {"gaussian": 12, "binomial": 4, "poisson": 4}


@pytest.mark.parametrize("name", [name for name in sis.DESIGNS if "50,000" not in name])
def test_sis_meets_its_target(name):
    row = sis.row(name, REPLICATES[sis.DESIGNS[name].family])
    for figure in row.figures.values():
        assert figure.target.least <= figure.value <= figure.target.most
