"""Finds devices by name, and says what hardware and software a measurement was made on."""

import platform
import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import jax

from screening._core.errors import InputError
from screening._runtime.memory import machine_memory
from screening._runtime.shards import Device
from screening._runtime.threads import cores, default_device


def named_devices(name: str | None) -> tuple[Device, ...]:
    """For "gpu", "gpu:1", "gpu:0,1" or "gpu:all", and likewise for other platforms.

    >>> named_devices("cpu")[0].platform
    'cpu'
    """
    if name is None:
        return (default_device(),)
    kind, _, numbers = name.lower().partition(":")
    try:
        present = jax.local_devices(backend=kind)
    except RuntimeError:
        raise InputError(
            f"JAX finds no {kind!r} device here; its default is {jax.default_backend()!r}. "
            'For an NVIDIA GPU, install "screening[cuda]"'
        ) from None
    if numbers == "all":
        return tuple(present)
    by_number = {str(number): device for number, device in enumerate(present)}
    wanted = dict.fromkeys((numbers or "0").split(","))
    if not wanted.keys() <= by_number.keys():
        raise InputError(
            f"{name!r} names a device that is not here; after the colon put all, or some of "
            f"{','.join(by_number)}"
        )
    return tuple(by_number[number] for number in wanted)


def processor() -> str:
    """The model of the host's."""
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
    return model[1] if model else platform.processor() or platform.machine()


def hardware(devices: Sequence[Device]) -> dict[str, object]:
    """Memory is in bytes, or None where it is unknown. A device's is what JAX may use of it."""
    first = devices[0]
    memory = machine_memory()
    return {
        "device": processor() if first.platform == "cpu" else first.device_kind,
        "platform": first.platform,
        "devices": len(devices),
        "device_memory": (first.memory_stats() or {}).get("bytes_limit"),
        "processor": processor(),
        "cores": cores(),
        "host_memory": int(memory) if memory < float("inf") else None,
    }


def software(devices: Sequence[Device]) -> dict[str, str]:
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")},
        "runtime": devices[0].client.platform_version,
    }
