"""How XLA is asked to compile the large kernels. The options reach no other code in the process."""

from typing import Any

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
