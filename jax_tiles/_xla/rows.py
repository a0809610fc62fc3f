"""The XLA forms of the packed-sequence primitives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_tiles._kernels import Layout
from jax_tiles._xla.arrays import fill_bits, from_bits, over_batch, to_bits
from jax_tiles._xla.cells import Cells

Table = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def row_gather(
    x: jax.Array,
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    *,
    batch_rank: int,
    layout: Layout,
    count: int,
    rows: int,
    fill: bytes,
) -> jax.Array:
    def gather(bits: jax.Array, *sequences: Any) -> jax.Array:
        cells = _cells(bits.shape, sequences, layout, count, rows)
        return _swap_heads(cells.gather(bits, fill_bits(fill, x.dtype)), layout)

    return from_bits(over_batch(gather, batch_rank, to_bits(x), cu_seqlens, lengths), x.dtype)


def row_scatter(
    dst: jax.Array | jax.ShapeDtypeStruct,
    source: jax.Array | None,
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    *,
    batch_rank: int,
    layout: Layout,
    count: int,
    rows: int,
) -> jax.Array:
    def scatter(bits: jax.Array, tiles: jax.Array | None, *sequences: Any) -> jax.Array:
        cells = _cells(bits.shape, sequences, layout, count, rows)
        if tiles is None:
            return cells.scatter(bits, jnp.zeros(cells.tiles_shape, bits.dtype), unique=True)
        return cells.scatter(bits, _swap_heads(to_bits(tiles), layout), unique=True)

    bits = over_batch(scatter, batch_rank, to_bits(dst), source, cu_seqlens, lengths)
    return from_bits(bits, dst.dtype)


def row_plan(
    cu_seqlens: jax.Array, lengths: jax.Array | None, *, total_rows: int, count: int, rows: int
) -> Table:
    plan = functools.partial(_table, total_rows=total_rows, count=count, rows=rows)
    return over_batch(plan, cu_seqlens.ndim - 1, cu_seqlens, lengths)


def _swap_heads(tiles: jax.Array, layout: Layout) -> jax.Array:
    return tiles.swapaxes(1, 2) if layout == "head_major" else tiles


def _int32(size: Any) -> jax.Array:
    """A size, which may be symbolic, as a scalar that promotes nothing."""
    return jnp.asarray(size).astype(np.int32)


def _clean(
    cu_seqlens: jax.Array, lengths: jax.Array | None, total_rows: int
) -> tuple[jax.Array, jax.Array]:
    """Each sequence's first row and length."""
    cu = jnp.clip(lax.cummax(cu_seqlens), 0, _int32(total_rows))
    slots = cu[1:] - cu[:-1]
    return cu[:-1], slots if lengths is None else jnp.clip(lengths, 0, slots)


def _table(
    cu_seqlens: jax.Array, lengths: jax.Array | None, *, total_rows: int, count: int, rows: int
) -> Table:
    starts, lengths = _clean(cu_seqlens, lengths, total_rows)
    height = _int32(rows)
    ends = jnp.cumsum(-(-lengths // height), dtype=np.int32)
    first_tile = jnp.pad(ends, (1, 0))
    # A tile's sequence is the number of sequences that end at or before it.
    ending = jnp.zeros(count, np.int32).at[ends].add(1, mode="drop")
    sequence = jnp.cumsum(ending, dtype=np.int32)

    # The spare tiles belong to one more sequence, which is empty and starts at the end.
    starts = jnp.concatenate([starts, _int32(total_rows)[None]])[sequence]
    lengths = jnp.pad(lengths, (0, 1))[sequence]
    done = jnp.where(lengths > 0, (lax.iota(np.int32, count) - first_tile[sequence]) * height, 0)
    return sequence, starts + done, jnp.minimum(lengths - done, height), first_tile


def _cells(shape: tuple[int, ...], sequences: Any, layout: Layout, count: int, rows: int) -> Cells:
    cu_seqlens, lengths = sequences
    if layout in ("right", "left"):
        starts, lengths = _clean(cu_seqlens, lengths, shape[0])
    else:
        _, starts, lengths, _ = _table(*sequences, total_rows=shape[0], count=count, rows=rows)
    starts, lengths = starts[:, None], lengths[:, None]
    step = lax.broadcasted_iota(np.int32, (count, rows), 1)
    if layout == "left":
        step -= _int32(rows) - lengths
    return Cells(shape, (0,), (starts + step,), (step >= 0) & (step < lengths))
