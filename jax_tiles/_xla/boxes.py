"""The XLA forms of the N-D primitives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_tiles._dtypes import is_narrow_float
from jax_tiles._kernels import Combine, Mode
from jax_tiles._xla.arrays import fill_bits, from_bits, over_batch, to_bits
from jax_tiles._xla.cells import Cells

Shape = tuple[int, ...]


def box_gather(
    x: jax.Array,
    offsets: jax.Array,
    extents: jax.Array | None,
    *,
    batch_rank: int,
    axes: Shape,
    shape: Shape,
    mode: Mode,
    fill: bytes,
    winners: bool,
    aligned: bool,
) -> jax.Array:
    def gather(bits: jax.Array, offsets: jax.Array, extents: jax.Array | None) -> jax.Array:
        cells = _cells(bits.shape, offsets, extents, axes, shape, mode)
        return (cells.winners() if winners else cells).gather(bits, fill_bits(fill, x.dtype))

    return from_bits(over_batch(gather, batch_rank, to_bits(x), offsets, extents), x.dtype)


def box_scatter(
    dst: jax.Array | jax.ShapeDtypeStruct,
    source: jax.Array | None,
    offsets: jax.Array,
    source_offsets: jax.Array | None,
    extents: jax.Array | None,
    *,
    batch_rank: int,
    axes: Shape,
    shape: Shape,
    combine: Combine,
    mode: Mode,
    fill: bytes,
    aligned: bool,
) -> jax.Array:
    filler = fill_bits(fill, dst.dtype)

    def scatter(bits: Any, tiles: Any, offsets: Any, source_offsets: Any, extents: Any) -> Any:
        cells = _cells(bits.shape, offsets, extents, axes, shape, mode)
        if tiles is None:
            return cells.scatter(bits, lax.full(cells.tiles_shape, filler))
        if source_offsets is not None:
            origins = _cells(tiles.shape, source_offsets, None, axes, shape, "fill")
            tiles = origins.gather(tiles, filler)
        if combine != "add":
            cells = cells.winners() if combine == "last" else cells
            return cells.scatter(bits, tiles, unique=True)
        if is_narrow_float(dst.dtype):
            return _add_in_float32(cells, bits, tiles, dst.dtype)
        return cells.scatter(bits, tiles, lax.scatter_add)

    source = None if source is None else to_bits(source)
    bits = over_batch(scatter, batch_rank, to_bits(dst), source, offsets, source_offsets, extents)
    return from_bits(bits, dst.dtype)


def _add_in_float32(cells: Cells, bits: jax.Array, tiles: jax.Array, dtype: Any) -> jax.Array:
    """Rewrites only the touched cells, since a round trip through float32 can change a NaN."""

    def widen(narrow: jax.Array) -> jax.Array:
        return from_bits(narrow, dtype).astype(np.float32)

    slots = cells.compacted()
    # -0.0 is the number whose addition changes nothing.
    sums = slots.scatter(jnp.full(slots.shape, -0.0, np.float32), widen(tiles), lax.scatter_add)
    totals = widen(cells.gather(bits, 0)) + slots.gather(sums, 0)
    return cells.scatter(bits, to_bits(totals.astype(dtype)))


def _cells(
    array_shape: Shape,
    offsets: jax.Array,
    extents: jax.Array | None,
    axes: Shape,
    shape: Shape,
    mode: Mode,
) -> Cells:
    tile_batch = offsets.shape[:-1]
    columns = sorted(range(len(axes)), key=lambda column: axes[column])
    full = (*tile_batch, *[shape[column] for column in columns])

    def per_element(indices: jax.Array, column: int) -> jax.Array:
        values = lax.index_in_dim(indices, column, len(tile_batch), keepdims=False)
        return lax.broadcast_in_dim(values, full, range(len(tile_batch)))

    positions, live = [], jnp.ones(full, bool)
    for dim, column in enumerate(columns, len(tile_batch)):
        step = lax.broadcasted_iota(np.int32, full, dim)
        size = jnp.asarray(array_shape[axes[column]]).astype(np.int32)
        start = per_element(offsets % size if mode == "wrap" else offsets, column)
        # Unsigned, the sum cannot overflow, and positions before the array come out beyond it.
        position = start.astype(np.uint32) + step.astype(np.uint32)
        inside = position < size.astype(np.uint32)
        if mode == "wrap":
            position %= size.astype(np.uint32)
        position = position.astype(np.int32)
        if mode == "edge":
            before = (start < 0) & (position < 0)
            position = jnp.where(inside, position, jnp.where(before, 0, size - 1))
        elif mode == "fill":
            live &= inside
        if extents is not None:
            live &= step < per_element(extents, column)
        positions.append(position)
    return Cells(array_shape, tuple(sorted(axes)), tuple(positions), live)
