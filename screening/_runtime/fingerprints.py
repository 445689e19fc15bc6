"""Everything that a compiled program depends on, in forms that are the same in every process."""

import hashlib
import io
import logging
import os
import pickle
import sys
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType, NotImplementedType

import jax
import jaxlib
import numpy as np
import scipy

import screening_kernels
from screening._runtime import processor
from screening._runtime.shards import Device
from screening._runtime.threads import cores

PACKAGES = (Path(__file__).parents[1], Path(screening_kernels.__file__).parent)
# Those whose code cannot change unless a fingerprint does.
KNOWN_MODULES = {
    *("screening", "screening_kernels", "jax", "jaxlib", "ml_dtypes", "numpy", "optax"),
    *sys.stdlib_module_names,
}
COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
# JAX's settings with these words change no program. The devices are named apart.
IDLE_SETTINGS = ("cache", "default_device", "jax_log")


def digest(*parts: object) -> str:
    """Of text, bytes, numbers and containers of them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_compiler(devices: Sequence[Device]) -> str:
    """The libraries, settings and hardware that turn a lowered program into machine code."""
    settings = [
        (name, value)
        for name, value in jax.config.values.items()
        if not any(word in name for word in IDLE_SETTINGS)
    ]
    hardware = [
        (d.process_index, d.id, d.device_kind, getattr(d, "compute_capability", None))
        for d in devices
    ]
    flags = [os.environ.get(name) for name in COMPILER_VARIABLES]
    runtime = devices[0].client.platform_version
    return digest(
        _libraries(), processor.description(), cores(), runtime, hardware, flags, sorted(settings)
    )


def of_objects(objects: object) -> str | None:
    """None if they hold any function or class of the caller's, whose code may change unseen."""
    stream = io.BytesIO()
    pickler = _KnownCodePickler(stream)
    pickler.fast = True  # Equal objects then give equal bytes, whether or not they are one object.
    try:
        pickler.dump(objects)
    except Exception:  # An object may refuse with any error.
        return None
    return hashlib.sha256(stream.getvalue()).hexdigest()


@cache
def of_source() -> str | None:
    """The package's source, or None if the code that is running may not be what its files hold."""
    try:
        files = [hashlib.sha256(file.read_bytes()).digest() for file in _source_files()]
    except OSError:
        return None
    return digest(files) if files and is_source_unchanged() else None


def is_source_unchanged() -> bool:
    """Whether every file is older than this process's imports, which an upgrade under it is not."""
    # JAX loads `logging` before any kernel is loaded, and a record knows how long ago that was.
    now = logging.makeLogRecord({})
    imported = now.created - now.relativeCreated / 1000
    try:
        return all(file.stat().st_ctime < imported for file in _source_files())
    except OSError:
        return False


class _KnownCodePickler(pickle.Pickler):
    """Pickle itself refuses a closure, and any function that its module does not hold by that name."""

    def reducer_override(self, value: object) -> NotImplementedType:
        code = [value] if isinstance(value, type | FunctionType) else []
        if isinstance(value, type):  # The caller may have replaced a method of one of our classes.
            members = (member for base in value.__mro__ for member in vars(base).values())
            code += [member for member in members if isinstance(member, FunctionType)]
        for part in code:
            module = part.__globals__["__name__"] if type(part) is FunctionType else part.__module__
            if module.partition(".")[0] not in KNOWN_MODULES:
                raise pickle.PicklingError(f"{part} is the caller's")
        return NotImplemented


@cache
def _source_files() -> list[Path]:
    return [file for package in PACKAGES for file in sorted(package.rglob("*.py"))]


@cache
def _libraries() -> list[str]:
    # optax is slow to load, so it is not asked.
    loaded = [library.__version__ for library in (jax, jaxlib, np, scipy)]
    return [sys.version, *loaded, metadata.version("optax")]
