"""How XLA is asked to compile the large kernels. The options reach no other code in the process."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

MOST_PROGRAMS = 80
_lock = threading.Lock()

_CPU = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits otherwise
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # each core already has its own work
}
# A reduction along memory is vectorised only if its sum may be reordered. Nothing else is relaxed.
_REORDERED_SUMS = {
    "xla_cpu_enable_fast_math": True,
    "xla_cpu_fast_math_honor_nans": True,
    "xla_cpu_fast_math_honor_infs": True,
    "xla_cpu_fast_math_honor_division": True,
    "xla_cpu_fast_math_honor_functions": True,
}
# Trying out kernels for each shape of product takes seconds, and cuBLAS is as fast here.
_GPU = {"xla_gpu_enable_triton_gemm": False}


def compiler_options(platform: str, reorder_sums: bool = False) -> dict[str, Any]:
    if platform != "cpu":
        return dict(_GPU)
    return _CPU | (_REORDERED_SUMS if reorder_sums else {})


def compiled(make: Callable[..., Any], platform: str, arguments: Any, *static: Hashable) -> Any:
    """`make(*static)`, jitted for arguments of these shapes. Only the most recent programs are kept.

    A large program maps hundreds of regions of memory, and Linux ends a process at 65,530 of them.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
    with _lock:
        return _program(make, platform, static, tree, shapes)


@lru_cache(MOST_PROGRAMS)
def _program(make: Callable[..., Any], platform: str, static: tuple, *_: Hashable) -> Any:
    return jax.jit(make(*static), compiler_options=compiler_options(platform))
