"""The hardware and the versions behind a run's figures."""

import platform
from dataclasses import dataclass
from datetime import date
from importlib import metadata

import psutil

import screening
from benchmarks.harness import new_process

PACKAGES = ["jax", "numpy", "scipy", "scikit-learn", "torch", "celer", "skglm", "himalaya", "dcor"]


@dataclass(frozen=True)
class Machine:
    date: str
    processor: str
    cores: int
    memory: int
    device: str
    device_memory: int  # 0 on a CPU
    blas: str
    versions: dict[str, str]

    @property
    def has_gpu(self) -> bool:
        return self.device_memory > 0


def describe() -> Machine:
    with new_process() as process:  # this one must not start JAX, since it will be forked
        return process.submit(_describe).result()


def _describe() -> Machine:
    import threadpoolctl

    from screening._runtime.hardware import processor
    from screening._runtime.threads import cores, default_device

    blas: dict[str, str] = next(
        (pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), {}
    )
    installed = {d.name.lower(): d.version for d in metadata.distributions()}
    device = default_device()
    return Machine(
        date=date.today().isoformat(),
        processor=processor(),
        cores=cores(),
        memory=psutil.virtual_memory().total,
        device=device.device_kind,
        device_memory=(device.memory_stats() or {}).get("bytes_limit", 0),
        blas=" ".join(
            str(blas.get(key, "")) for key in ("internal_api", "version", "architecture")
        ),
        versions={"python": platform.python_version(), "screening": screening.__version__}
        | {name: installed[name] for name in PACKAGES if name in installed},
    )
