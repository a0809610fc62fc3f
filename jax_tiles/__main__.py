"""`python -m jax_tiles`: checks the installation on the default device, and times it."""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_tiles as jt
from jax_tiles import _kernels

_TILE_ROWS, _ROW_SHAPE = 16, (8, 128)
_TILE_SIDE = 63
_ROUNDS, _CALLS_PER_ROUND = 3, 10


class Job(NamedTuple):
    """The same update `f(dst, *operands)` written twice, and the bytes that it reads and writes."""

    title: str
    with_tiles: Callable[..., jax.Array]
    with_jax: Callable[..., jax.Array]
    dst: jax.ShapeDtypeStruct
    operands: tuple[Any, ...]
    bytes_moved: int


def _ragged_store(rng: np.random.Generator, scale: int) -> Job:
    lengths = rng.integers(0, 100, 128 * scale**2)
    cu_seqlens = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    dst = jax.ShapeDtypeStruct((int(cu_seqlens[-1]), *_ROW_SHAPE), jnp.bfloat16)
    count = int(np.ceil(lengths / _TILE_ROWS).sum())
    tiles = rng.random((count, _TILE_ROWS, *_ROW_SHAPE), np.float32).astype(dst.dtype)

    def with_jax(dst: jax.Array, tiles: jax.Array, cu_seqlens: jax.Array) -> jax.Array:
        first_tile = jnp.cumulative_sum(
            -(-jnp.diff(cu_seqlens) // _TILE_ROWS), include_initial=True
        )
        sequence = jnp.zeros(len(dst), np.int32).at[cu_seqlens[1:]].add(1).cumsum()
        row = jnp.arange(len(dst)) - cu_seqlens[sequence]
        return tiles[first_tile[sequence] + row // _TILE_ROWS, row % _TILE_ROWS]

    title = f"ragged_store, {len(lengths)} sequences into {dst.dtype}{list(dst.shape)}"
    moved = 2 * dst.size * dst.dtype.itemsize
    return Job(title, jt.ragged_store, with_jax, dst, (tiles, cu_seqlens), moved)


def _tile_copy(rng: np.random.Generator, scale: int) -> Job:
    tile = (_TILE_SIDE, _TILE_SIDE)
    src = rng.random((32 * scale * _TILE_SIDE,) * 2, np.float32)
    grid = jt.grid_offsets(src.shape, tile).reshape(-1, 2)

    def with_tiles(dst: jax.Array, src: jax.Array, to: jax.Array, at: jax.Array) -> jax.Array:
        return jt.tile_copy(dst, src, to, at, tile, disjoint=True)

    def with_jax(dst: jax.Array, src: jax.Array, to: jax.Array, at: jax.Array) -> jax.Array:
        tiles = jax.vmap(lambda start: lax.dynamic_slice(src, start, tile))(at)
        windows = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        return lax.scatter(dst, to, tiles, windows, unique_indices=True)

    title = f"tile_copy, {len(grid)} tiles of {tile} in {src.dtype}{list(src.shape)}"
    dst = jax.ShapeDtypeStruct(src.shape, src.dtype)
    return Job(title, with_tiles, with_jax, dst, (src, rng.permutation(grid), grid), 2 * src.nbytes)


def _run(update: Callable[..., jax.Array], job: Job) -> tuple[np.ndarray, float]:
    """The result, and the bandwidth in GB/s by the wall time of the best round of calls."""
    compiled = jax.jit(update, donate_argnums=0, keep_unused=True)
    operands = jax.device_put(job.operands)
    dst = compiled(jnp.full(job.dst.shape, np.nan, job.dst.dtype), *operands)
    result = np.array(dst)
    # The first round may compile again, or copy what was just read.
    seconds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        for _ in range(_CALLS_PER_ROUND):
            dst = compiled(dst, *operands)
        dst.block_until_ready()
        seconds.append(time.perf_counter() - start)
    return result, _CALLS_PER_ROUND * job.bytes_moved / min(seconds) / 1e9


def main() -> int:
    device = jax.devices()[0]
    problem = _kernels.cuda_problem()
    print(f"jax-tiles {jt.__version__} on jax {jax.__version__}")
    print(f"device: {device.device_kind} ({device.platform})")
    print(f"kernels: CPU; no CUDA ({problem})" if problem else "kernels: CPU and CUDA")

    # A GPU needs arrays several times the size of its cache to show its bandwidth.
    scale = 1 if device.platform == "cpu" else 4
    rng = np.random.default_rng(0)
    all_match = True
    for make_job in (_ragged_store, _tile_copy):
        job = make_job(rng, scale)
        ours, our_speed = _run(job.with_tiles, job)
        theirs, their_speed = _run(job.with_jax, job)
        match = ours.tobytes() == theirs.tobytes()
        all_match &= match
        verdict = "matches jax.numpy" if match else "MISMATCH with jax.numpy"
        print(f"{job.title}: {verdict}; {our_speed:.1f} GB/s, XLA {their_speed:.1f} GB/s")
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
