"""The folder that keeps compiled programs between runs: private, bounded and safe to share.

A run needs no cache, so nothing here fails. An entry that cannot be read is absent, and one that
cannot be written is dropped. This module loads without JAX, as the command must.
"""

import gzip
import os
import stat
import tempfile
import warnings
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from platformdirs import user_cache_dir

MOST_BYTES = 2**28
# Listing the folder is slow, so a process makes this much room at a time.
ROOM_BYTES = 2**23
OFF = ("", "0", "off", "false", "no")
# The ending of our entries and of JAX's, which may lie in the folder above ours.
ENDING = "-cache"
# Windows has no such number, and there a user's cache folder is private already.
USER = os.getuid() if hasattr(os, "getuid") else None


@dataclass
class Folder:
    """Entries by name, in a folder of this user's within `root`."""

    root: Path
    bounded: bool
    room: int = 0  # the bytes that may be written before the folder is listed again

    @property
    def path(self) -> Path:
        return self.root / f"screening-{USER or 0}"

    def read(self, name: str) -> bytes | None:
        """The entry, or None if it is absent, damaged or open to other users."""
        entry = self.path / (name + ENDING)
        try:
            with entry.open("rb") as file:
                if not (_is_private(os.fstat(file.fileno())) and _is_private(self.path.lstat())):
                    return None
                label, _, content = gzip.decompress(file.read()).partition(b"\n")
        except (OSError, EOFError, zlib.error):
            return None
        with suppress(OSError):
            os.utime(entry)  # Many file systems do not record a read.
        return content if label == name.encode() else None

    def write(self, name: str, content: bytes) -> None:
        """Add or replace an entry. Other processes see all of it or none."""
        packed = gzip.compress(name.encode() + b"\n" + content, compresslevel=1)
        with suppress(OSError):
            self.root.mkdir(0o700, parents=True, exist_ok=True)
            self.path.mkdir(0o700, exist_ok=True)
            if not _is_private(self.path.lstat()) or not self._make_room(len(packed)):
                return
            # With this ending, what a killed process leaves is in time removed as unused.
            handle, partial = tempfile.mkstemp(ENDING, "partial-", self.path)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(packed)
                Path(partial).replace(self.path / (name + ENDING))
            finally:
                Path(partial).unlink(missing_ok=True)

    def cut_down(self, most_bytes: int) -> None:
        """Remove the entries that were used least recently, until the rest fit."""
        entries = {}
        with suppress(OSError):
            for entry in [*self.root.glob("jit_*" + ENDING), *self.path.glob("*" + ENDING)]:
                with suppress(FileNotFoundError):  # Another run has just removed it.
                    entries[entry] = entry.stat()
        total = 0
        for entry in sorted(entries, key=lambda e: -max(entries[e].st_atime, entries[e].st_mtime)):
            total += entries[entry].st_size
            if total > most_bytes:
                with suppress(OSError):
                    entry.unlink()

    def _make_room(self, size: int) -> bool:
        if not self.bounded:
            return True
        if size > MOST_BYTES:
            return False
        if size > self.room:
            self.room = max(size, ROOM_BYTES)
            self.cut_down(MOST_BYTES - self.room)
        self.room -= size
        return True


def chosen_folder() -> Folder | None:
    """The folder that the environment asks for, or None if it turns the cache off."""
    if (ours := os.environ.get("SCREENING_CACHE")) is not None:
        return None if ours.lower() in OFF else _folder(ours, bounded=True)
    default = user_cache_dir("screening")
    named = os.environ.get("JAX_COMPILATION_CACHE_DIR", default)
    if not named or os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "1").lower() in OFF:
        return None
    if "://" in named or Path(named) == Path(default):  # Only JAX can reach a bucket.
        return _folder(default, bounded=True)
    return _folder(named, bounded=False)


def start_command() -> None:
    """Cut the folder down, and keep JAX's own cache out of it. Call it before JAX is imported.

    JAX writes an entry in place and never replaces one, so one that is cut short would stay so.
    """
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "inf"
    # XLA would keep its autotuning there too, and on a GPU a failure to write that is fatal.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    warnings.filterwarnings("ignore", ".*persistent compilation cache")
    if (folder := chosen_folder()) and folder.bounded:
        folder.cut_down(MOST_BYTES)


@cache
def _folder(root: str, bounded: bool) -> Folder:
    return Folder(Path(os.path.expanduser(root)), bounded)  # noqa: PTH111  It never raises.


def _is_private(facts: os.stat_result) -> bool:
    """An entry is machine code, so it is run only if nobody else could have written it."""
    return USER is None or (
        facts.st_uid == USER and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )
