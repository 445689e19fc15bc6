"""Keeps the command's compiled programs from one run to the next, in a folder of bounded size."""

import os
import time
import warnings
import zlib
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from platformdirs import user_cache_dir

MOST_BYTES = 2**28
# JAX names each entry after its program, with this ending.
ENTRIES = "*-cache"
# The time of this file is when the entries were last checked.
CHECKED = "checked-by-screening"
# Some file systems round a file's times by this much.
CLOCK_SECONDS = 2


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache for this process. Call it before JAX is imported.

    The folder is the user's `JAX_COMPILATION_CACHE_DIR`, or else one of our own, which is cut down to
    `MOST_BYTES`. A run needs no cache, so a folder that cannot be read or written is no error.
    """
    default = user_cache_dir("screening")
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", default)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # XLA would keep its autotuning there too, and on a GPU a failure to write that is fatal.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    warnings.filterwarnings("ignore", ".*persistent compilation cache")
    with suppress(OSError):
        if folder and os.access(folder, os.W_OK):
            if Path(folder) == Path(default):
                _remove_least_used(Path(folder))
            _remove_torn(Path(folder))


def _entries(folder: Path) -> dict[Path, os.stat_result]:
    entries = {}
    for entry in folder.glob(ENTRIES):
        with suppress(FileNotFoundError):  # another run has just removed it
            entries[entry] = entry.stat()
    return entries


def _remove_least_used(folder: Path) -> None:
    entries = _entries(folder)
    total = 0
    for entry in sorted(entries, key=lambda e: -max(entries[e].st_atime, entries[e].st_mtime)):
        total += entries[entry].st_size
        if total > MOST_BYTES:
            entry.unlink(missing_ok=True)


def _remove_torn(folder: Path) -> None:
    """JAX writes an entry in place and never replaces one, so one that is cut short would stay so.

    Only the entries that have changed since the last check are read.
    """
    marker = folder / CHECKED
    last_checked = marker.stat().st_mtime if marker.exists() else 0
    now = time.time() - CLOCK_SECONDS
    for entry, facts in _entries(folder).items():
        if facts.st_mtime >= last_checked and not _is_whole(entry):
            entry.unlink(missing_ok=True)
    marker.touch()
    os.utime(marker, (now, now))


def _is_whole(entry: Path) -> bool:
    compression = _compression()
    try:
        return bool(compression.decompress(entry.read_bytes()))
    except Exception:  # each compression library has its own error
        return False


@cache
def _compression() -> ModuleType:
    """The library that JAX would choose. Asking JAX would load it, and so slow down `--help`."""
    for name in ("compression.zstd", "zstandard"):
        with suppress(ImportError):
            return import_module(name)
    return zlib
