"""Opens a text matrix that may be compressed. SciPy and scikit-learn then parse the bytes."""

import bz2
import gzip
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def opened(path: Path) -> IO[bytes]:
    return OPENERS.get(path.suffix.lower(), open)(path, "rb")


def plain_suffix(path: Path) -> str:
    """The suffix that the file would have if it were not compressed."""
    return Path(path.stem if path.suffix.lower() in OPENERS else path.name).suffix.lower()
