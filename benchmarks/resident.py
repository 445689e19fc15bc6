"""Contenders for a design that is already on a GPU, and the limits of the card."""

from typing import Any

import numpy as np

import screening
from benchmarks.harness import OURS, Contender
from benchmarks.screens import Call, Problem

TORCH_CHUNK_BYTES = 2**32


def on_device(problem: Problem) -> Any:
    import jax
    import jax.numpy as jnp

    def copies(X: jax.Array) -> jax.Array:
        return jnp.hstack([jnp.roll(X, i, axis=0) for i in range(problem.copies)])

    return jax.block_until_ready(jax.jit(copies)(problem.X))


def _ours(problem: Problem) -> Call:
    X, screen = on_device(problem), screening.screen
    return lambda: screen(X, problem.Y, problem.k).indices


def _read(problem: Problem) -> Call:
    import jax

    X, total = on_device(problem), jax.jit(jax.numpy.sum)
    return lambda: total(X).block_until_ready()


def _transfer(problem: Problem) -> Call:
    """The bus's own rate: from pinned memory, which a user's array is not in."""
    import jax

    gpu = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    pinned = jax.device_put(problem.X, gpu.with_memory_kind("pinned_host"))
    return lambda: jax.device_put(pinned, gpu.with_memory_kind("device")).block_until_ready()


def _torch(problem: Problem) -> Call:
    import torch

    X = torch.from_numpy(problem.X).cuda()
    chunks = [
        chunk.contiguous()
        for i in range(problem.copies)
        for chunk in X.roll(i, 0).split(TORCH_CHUNK_BYTES // (4 * max(problem.Y.shape)), dim=1)
    ]

    def call() -> np.ndarray:
        Y = torch.from_numpy(problem.Y).cuda()
        Y, sizes = Y - Y.mean(0), []
        for chunk in chunks:
            centred = chunk - chunk.mean(0)
            sizes.append((Y.T @ centred).div_(torch.linalg.vector_norm(centred, dim=0)).abs_())
        return torch.cat(sizes, 1).topk(problem.k).indices.cpu().numpy()

    return call


SCREEN = Contender(OURS, _ours)
READ = Contender("one read", _read, floor=True)
TRANSFER = Contender("pinned transfer", _transfer, floor=True)
TORCH = Contender("PyTorch", _torch)
