"""What hosts send one another: JSON text, followed by the numeric arrays that it refers to.

A message is data alone. Reading one imports nothing and runs no constructor. It can name only the
containers and errors below, and this package's own records, statuses and errors.
"""

import io
import json
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, cast

import jax
import numpy as np

# A JSON scalar, or a list of a kind's name and its parts.
Description = bool | int | float | str | list | None

_PACKAGES = ("screening", "screening_kernels")
_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "Counter": Counter}
_RANGES = {"range": range, "slice": slice}
_ERRORS = {
    error.__name__: error
    for error in (
        ArithmeticError,
        ConnectionError,
        FileNotFoundError,
        ImportError,
        IndexError,
        MemoryError,
        OSError,
        PermissionError,
        RuntimeError,
        TypeError,
        ValueError,
    )
}


def encoded(value: object) -> bytes:
    """The message for a value, or a `TypeError` if it holds more than data."""
    arrays: list[np.ndarray] = []
    text = json.dumps(_described(value, arrays))
    stream = io.BytesIO()
    stream.write(text.encode() + b"\n")
    for array in arrays:
        np.lib.format.write_array(stream, array, allow_pickle=False)
    return stream.getvalue()


def decoded(message: bytes) -> Any:
    """The value in a message, or a `ConnectionError` if `encoded` cannot have written it."""
    stream = io.BytesIO(message)
    try:
        return _built(json.loads(stream.readline()), stream)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ConnectionError(
            f"a message from another process cannot be read ({error}); "
            "run the same version of screening on every host"
        ) from error


def _described(value: object, arrays: list[np.ndarray]) -> Description:
    """A JSON scalar, or a list of a kind and its parts. Arrays are set aside, in order."""
    kind = type(value)

    def each(parts: Iterable[object]) -> list[Description]:
        return [_described(part, arrays) for part in parts]

    if value is None or kind in (bool, int, float, str):
        return cast(Description, value)
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return ["scalar" if isinstance(value, np.generic) else "array"]
    if isinstance(value, np.ndarray) and all(isinstance(item, str) for item in value.flat):
        return ["texts", *each((value.shape, *map(str, value.flat)))]
    if kind in _SEQUENCES.values():
        return [kind.__name__, *each(cast(Iterable[object], value))]
    if isinstance(value, dict) and kind in _MAPPINGS.values():
        return [kind.__name__, *each(value.items())]
    if isinstance(value, range | slice):
        return [kind.__name__, *each((value.start, value.stop, value.step))]
    if isinstance(value, Exception) and not _is_record(kind):
        return _described_error(value)
    if not _is_record(kind):
        raise TypeError(f"hosts exchange only arrays and plain data, and not a {kind.__name__}")
    name = f"{kind.__module__}:{kind.__name__}"
    if isinstance(value, Enum):
        return [name, value.name]
    if isinstance(value, tuple):
        return [name, *each(value)]
    if isinstance(value, Exception):
        return [name, *each((vars(value), str(value)))]
    return [name, *each((vars(value),))]


def _described_error(error: Exception) -> list[str]:
    """As the nearest known type, with its own type's name in the message if that is another."""
    kind = type(error)
    known = next((base for base in kind.__mro__ if base in _ERRORS.values()), RuntimeError)
    return [known.__name__, str(error) if known is kind else f"{kind.__name__}: {error}"]


def _built(description: Description, stream: io.BytesIO) -> Any:
    if not isinstance(description, list):
        return description
    name, *described_parts = description
    if name in ("array", "scalar"):
        array = np.lib.format.read_array(stream, allow_pickle=False)
        return array if name == "array" else array[()]
    parts = [_built(part, stream) for part in described_parts]
    if name == "texts":
        return np.array(parts[1:], object).reshape(parts[0])
    if name in _SEQUENCES:
        return _SEQUENCES[name](parts)
    if name in _MAPPINGS:
        return _MAPPINGS[name](dict(parts))
    if name in _RANGES:
        return _RANGES[name](*parts)
    if name in _ERRORS:
        return _ERRORS[name](*parts)
    return _record(name, parts)


def _record(name: str, parts: list[Any]) -> object:
    module, _, class_name = name.partition(":")
    kind = vars(sys.modules[module])[class_name]
    if not (isinstance(kind, type) and _is_record(kind)):
        raise TypeError(f"{name} is not one of this package's records")
    if issubclass(kind, Enum):
        return kind[parts[0]]
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    record = (
        Exception.__new__(kind, parts[1]) if issubclass(kind, Exception) else object.__new__(kind)
    )
    vars(record).update(parts[0])
    return record


def _is_record(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _PACKAGES and (
        issubclass(kind, tuple | Enum | Exception) or is_dataclass(kind)
    )
