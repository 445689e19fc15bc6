import pytest

from screening._reduction.joint import Joint


@pytest.fixture(autouse=True)
def batches_share_programs(monkeypatch):
    """A batch is compiled with other options than one matrix, which would double the compiling here."""
    monkeypatch.setattr(Joint, "_tuning", "large")
