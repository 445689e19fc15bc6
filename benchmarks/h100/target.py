"""An H100 that only compiles. It needs `jax[cuda13]`, but no card and no driver."""

from functools import cache

import jax
from jax.experimental import topologies
from jax.extend.core import jaxpr_as_fun

from benchmarks.traffic import Launch

MEMORY = 84_929_347_584
# What JAX's allocator takes by default.
USABLE_MEMORY = int(0.75 * MEMORY)
# XLA's description of a target, in protobuf text.
DESCRIPTION = f"""
gpu_device_info {{
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 cuda_compute_capability {{ major: 9 }}
  device_memory_size: {MEMORY} memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 10 }} runtime_version {{ major: 13 minor: 0 patch: 0 }}
"""


@cache
def card() -> jax.sharding.Sharding:
    topology = topologies.get_topology_desc(
        "h100", platform="cuda", target_config=DESCRIPTION, topology="1x1x1"
    )
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compiled_for_h100(launch: Launch) -> jax.stages.Compiled:
    """The launch's program, with its shapes and its options for the compiler."""
    assert launch.program
    arguments = [
        jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=card(), weak_type=a.weak_type)
        for a in launch.program.in_avals
    ]
    program = jax.jit(jaxpr_as_fun(launch.program), compiler_options=launch.options)
    with jax.enable_x64(True):
        return program.lower(*arguments).compile()
