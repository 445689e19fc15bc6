import pytest


@pytest.fixture(autouse=True)
def passes_are_under_test(always_a_pass):
    """The matrices here are small only to be quick."""
