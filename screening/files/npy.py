"""NumPy's .npy files."""

import os

import numpy as np

from screening.errors import InputError


def map_npy(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in a .npy file, memory-mapped and read-only."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}; check the path") from error
    except (ValueError, EOFError, OverflowError, SyntaxError) as error:
        raise InputError(
            f"{path} is truncated, or is not a .npy file of numbers ({error}); "
            "write it again with numpy.save"
        ) from error
