"""What a run of the benchmark measured: its table, and its form as a versioned JSON file."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from screening._core.errors import InputError
from screening._core.output import replacing, visible

Shape = tuple[int, int, int]
FORMAT = "screening benchmark"
VERSION = 2
# By the axis that grows.
SWEEPS = {
    "columns": "Columns sweep: one matrix, ever wider",
    "replicates": "Replicates sweep: ever more small matrices in one call",
}
HEADING = (
    f"{'job':8}{'dtype':9}{'replicates':>10}{'rows':>7}{'columns':>12}{'first s':>9}{'warm ms':>10}"
    f"{'columns/s':>11}{'GB/s':>9}{'replicates/s':>14}{'of ceiling':>12}"
)


class Limits(NamedTuple):
    """What the devices can do at best, together."""

    device: str
    in_numpy: bool
    bandwidth: float  # bytes a second, in reading an array once
    flops: float  # a second, in a float64 matrix product
    room: float  # bytes for X


class Row(NamedTuple):
    job: str
    axis: str  # that grows: "columns" or "replicates"
    dtype: str
    shape: Shape
    first: float
    warm: float
    ceiling: float  # the seconds that the device needs to read X once, or to multiply it
    fault: str | None

    @property
    def series(self) -> tuple[str, str, str]:
        """What the rows of one curve have in common."""
        return self.axis, self.job, self.dtype

    @property
    def size(self) -> int:
        """The length of the axis that grows."""
        return self.shape[2 if self.axis == "columns" else 0]

    @property
    def work(self) -> int:
        """Values of X, which allows for devices that were given different rows; or replicates."""
        return math.prod(self.shape) if self.axis == "columns" else self.size

    def rates(self) -> dict[str, float]:
        replicates, _, columns = self.shape
        size = np.dtype(self.dtype).itemsize * math.prod(self.shape)
        return {
            "columns_per_second": replicates * columns / self.warm,
            "gigabytes_per_second": 1e-9 * size / self.warm,
            "replicates_per_second": replicates / self.warm,
            "share_of_ceiling": self.ceiling / self.warm,
        }

    def __str__(self) -> str:
        replicates, rows, columns = self.shape
        rates = self.rates()
        return (
            f"{self.job:8}{self.dtype:9}{replicates:>10,}{rows:>7,}{columns:>12,}{self.first:>9.2f}"
            f"{1e3 * self.warm:>10.2f}{rates['columns_per_second']:>11.2e}"
            f"{rates['gigabytes_per_second']:>9.2f}{rates['replicates_per_second']:>14,.1f}"
            f"{rates['share_of_ceiling']:>12.1%}"
        ) + (f"  WRONG: {self.fault}" if self.fault else "")


@dataclass
class Record:
    date: str
    hardware: dict[str, Any]
    software: dict[str, str]
    limits: Limits
    rows: list[Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Of the devices."""
        about = self.hardware
        if about["platform"] == "cpu":
            return visible(f"{about['device']}, {about['cores']} cores")
        return visible(f"{about['devices']} × " * (about["devices"] > 1) + about["device"])

    @property
    def heading(self) -> str:
        return (
            f"{self.name}: reads {self.limits.bandwidth / 1e9:,.0f} GB/s, multiplies at "
            f"{self.limits.flops / 1e9:,.0f} GFLOP/s in float64"
        )

    def series(self) -> dict[tuple[str, str, str], list[Row]]:
        """Each curve's rows, from the smallest."""
        curves: dict[tuple[str, str, str], list[Row]] = {}
        for row in self.rows:
            curves.setdefault(row.series, []).append(row)
        return curves

    def __str__(self) -> str:
        lines = [self.heading]
        for axis, title in SWEEPS.items():
            lines += ["", title, HEADING, *(str(row) for row in self.rows if row.axis == axis)]
        return "\n".join(lines)

    def save(self, path: Path) -> None:
        saved = {"format": FORMAT, "version": VERSION} | vars(self)
        saved["limits"] = self.limits._asdict()
        saved["rows"] = [row._asdict() | row.rates() for row in self.rows]
        with replacing(path) as draft:
            draft.write_text(json.dumps(saved, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Record":
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            if (version := saved["version"]) == VERSION:
                return cls._of(saved)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is not a benchmark's results; pass a file from `screening benchmark -o`"
            ) from None
        raise InputError(
            f"{path} has version {version!r} of the benchmark's format, and this is version "
            f"{VERSION}; run `screening benchmark -o` again with this release"
        )

    @classmethod
    def _of(cls, saved: dict[str, Any]) -> "Record":
        rows = [Row._make(row[name] for name in Row._fields) for row in saved["rows"]]
        rows = [row._replace(shape=(*row.shape,)) for row in rows]
        if not all(row.warm > 0 and row.axis in SWEEPS for row in rows):
            raise ValueError("a row is not a timing")
        record = cls(
            saved["date"], saved["hardware"], saved["software"], Limits(**saved["limits"]), rows
        )
        str(record)  # Every field that a table shows is then known to be there, and of its type.
        return record
