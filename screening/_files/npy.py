"""NumPy's .npy files."""

import os
import warnings
from pathlib import Path

import numpy as np

from screening._core.errors import InputError


def map_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in a .npy file, memory-mapped and read-only."""
    try:
        # NumPy parses the header as Python, so damage there raises or warns of almost anything.
        with warnings.catch_warnings(action="ignore"):
            array = np.lib.format.open_memmap(path, mode="r")
        with Path(path).open("rb") as file:
            file.seek(array.offset + array.nbytes)
            rest = file.read(len(np.lib.format.MAGIC_PREFIX))
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}; check the path") from error
    except Exception as error:
        raise _damaged(path, " ".join(str(error).split())[:200]) from error
    # Only a further array may follow. Anything else means that the shape or the type is wrong.
    if rest not in (b"", np.lib.format.MAGIC_PREFIX):
        raise _damaged(path, f"it is longer than {array.shape} values of {array.dtype}")
    return np.asarray(array)


def _damaged(path: str | os.PathLike[str], cause: str) -> InputError:
    return InputError(
        f"{path} is truncated, has a damaged header, or is not a .npy file of numbers ({cause}); "
        "write it again with numpy.save"
    )
