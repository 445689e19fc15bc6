"""The limits that a container or a batch scheduler sets on this process, through Linux's cgroups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """How many cores' worth of time the process may use, or infinity."""
    quotas = [math.inf]
    for folder in _folders("cpu"):
        if found := _limits(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = found
            quotas.append(quota / period)
    return min(quotas)


def memory_quota() -> float:
    """How many bytes the process may use, or infinity."""
    names = ("memory.max", "memory.limit_in_bytes")
    found = (limit for folder in _folders("memory") for limit in _limits(folder, *names))
    return min(found, default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Of the process's group and of those above it, whose limits all apply.

    A container may be told its group's full path although that group is the root of its mount.
    """
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one hierarchy, which names no controller.
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (MOUNT / controllers / part for part in (group, *group.parents))


def _limits(folder: Path, *names: str) -> list[float]:
    """The numbers in those of the files that exist, since each version has its own names."""
    words = (word for name in names for word in _text(folder / name).split())
    return [math.inf if word in ("max", "-1") else int(word) for word in words]


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""
