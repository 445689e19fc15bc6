"""The libraries that read tables. They load on first use, because a matrix needs none of them."""

from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING

from screening._core.errors import optional

__all__ = ["arrow_csv", "pa", "pc", "pd"]


class _Library:
    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _module(self) -> ModuleType:
        return optional(self._name, "a table")

    def __getattr__(self, attribute: str) -> object:
        return getattr(self._module, attribute)


if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv as arrow_csv
else:
    pd = _Library("pandas")
    pa = _Library("pyarrow")
    pc = _Library("pyarrow.compute")
    arrow_csv = _Library("pyarrow.csv")
