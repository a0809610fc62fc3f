"""Packed-sequence operations in plain JAX. They trust `cu_seqlens` to cover all rows exactly."""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.xla_boxes import select_cells

Planner = Literal["cumsum", "compare_all", "scan_unrolled"]


def _spread(values: jax.Array, starts: jax.Array, count: int, planner: Planner) -> jax.Array:
    """For each of `count` positions, the value of the last segment that starts at or before it."""
    if planner == "cumsum":
        steps = jnp.zeros(count, jnp.int32).at[starts]
        jumps = jnp.diff(values, prepend=0)
        return jnp.cumsum(steps.add(jumps, mode="drop", indices_are_sorted=True))
    segment = jnp.searchsorted(starts, jnp.arange(count), side="right", method=planner) - 1
    return _take(values, segment)


def _take(x: jax.Array, *index: jax.Array | slice) -> jax.Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@dataclass(frozen=True)
class Rows:
    """Maps packed rows to tiles and back. A padded batch has exactly one tile per sequence."""

    total_rows: int
    num_tiles: int
    height: int
    is_tiled: bool
    head_major: bool
    planner: Planner = "cumsum"
    # Whether XLA may fuse the plan into the copy: fewer launches, but more work per element.
    fuse_plan: bool = True

    def _first_tiles(self, cu: jax.Array) -> jax.Array:
        if not self.is_tiled:
            return jnp.arange(self.num_tiles)
        counts = (jnp.diff(cu) + self.height - 1) // self.height
        return jnp.cumsum(counts) - counts

    def _finish_plan(self, plan: jax.Array) -> jax.Array:
        return plan if self.fuse_plan else lax.optimization_barrier(plan)

    def tile_bounds(self, cu: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each tile's first row, and the end of its sequence."""
        if not self.is_tiled:
            return cu[:-1], cu[1:]
        first = self._first_tiles(cu)
        shift = _spread(cu[:-1] - first * self.height, first, self.num_tiles, self.planner)
        ends = _spread(cu[1:], first, self.num_tiles, self.planner)
        starts = shift + jnp.arange(self.num_tiles) * self.height
        return self._finish_plan(starts), self._finish_plan(ends)

    def _rows_of_slots(self, cu: jax.Array) -> tuple[jax.Array, jax.Array]:
        starts, ends = self.tile_bounds(cu)
        rows = starts[:, None] + jnp.arange(self.height)
        return rows, rows < ends[:, None]

    def _slots_of_rows(self, cu: jax.Array) -> jax.Array:
        padding_before = self._first_tiles(cu) * self.height - cu[:-1]
        shift = _spread(padding_before, cu[:-1], self.total_rows, self.planner)
        return self._finish_plan(jnp.arange(self.total_rows) + shift)

    def _swap_heads(self, tiles: jax.Array) -> jax.Array:
        return tiles.swapaxes(1, 2) if self.head_major else tiles

    def load_by_gather(self, x: jax.Array, cu: jax.Array) -> jax.Array:
        rows, live = self._rows_of_slots(cu)
        return self._swap_heads(select_cells(live, _take(x, jnp.where(live, rows, 0))))

    def load_by_head_gather(self, x: jax.Array, cu: jax.Array) -> jax.Array:
        """Indexes the heads too, so that there is nothing to transpose."""
        rows, live = self._rows_of_slots(cu)
        heads = jnp.arange(x.shape[1])[:, None]
        return select_cells(live[:, None], _take(x, jnp.where(live, rows, 0)[:, None], heads))

    def load_by_windows(self, x: jax.Array, cu: jax.Array) -> jax.Array:
        rows, live = self._rows_of_slots(cu)
        longer = jnp.pad(x, [(0, self.height)] + [(0, 0)] * (x.ndim - 1))
        windows = jax.vmap(lambda row: lax.dynamic_slice_in_dim(longer, row, self.height))
        return self._swap_heads(select_cells(live, windows(rows[:, 0].astype(jnp.uint32))))

    def store_by_gather(self, tiles: jax.Array, cu: jax.Array) -> jax.Array:
        slots = self._slots_of_rows(cu)
        if self.head_major:
            return _take(tiles, slots // self.height, slice(None), slots % self.height)
        return _take(tiles.reshape(-1, *tiles.shape[2:]), slots)

    def store_by_head_gather(self, tiles: jax.Array, cu: jax.Array) -> jax.Array:
        """Gathers one head's row at a time, from the tiles seen as a flat list of those."""
        slots, heads = self._slots_of_rows(cu)[:, None], tiles.shape[1]
        first_head = slots // self.height * (heads * self.height) + slots % self.height
        flat = tiles.reshape(-1, *tiles.shape[3:])
        return _take(flat, first_head + jnp.arange(heads) * self.height)

    def store_by_scatter(self, tiles: jax.Array, cu: jax.Array) -> jax.Array:
        rows, live = self._rows_of_slots(cu)
        tiles = self._swap_heads(tiles)
        packed = jnp.zeros((self.total_rows, *tiles.shape[2:]), tiles.dtype)
        targets = packed.at[jnp.where(live, rows, self.total_rows)]
        return targets.set(tiles, mode="drop", unique_indices=True, wrap_negative_indices=False)
