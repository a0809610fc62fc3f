"""The cell of an array that each element of some tiles stands for."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Scratch for the whole array costs a fill; numbering only the touched cells costs a sort, which
# is roughly this many times slower per element.
_SORT_COST = 64


@dataclasses.dataclass(frozen=True)
class Cells:
    """Index arrays for the tiled axes only: the carried axes move as slices.

    Attributes:
      shape: the array's shape.
      axes: its tiled axes, ascending.
      positions: int32 `[*N, *sizes]` for each tiled axis; meaningless where not live.
      live: bool `[*N, *sizes]`, the elements that have a cell.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    positions: tuple[jax.Array, ...]
    live: jax.Array

    @property
    def tile_rank(self) -> int:
        return self.live.ndim - len(self.axes)

    @property
    def tiles_shape(self) -> tuple[int, ...]:
        sizes = self.live.shape[self.tile_rank :]
        return self.live.shape[: self.tile_rank] + self._with_sizes(sizes)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape or 0 in self.live.shape

    def gather(self, array: jax.Array, fill: Any) -> jax.Array:
        filled = lax.full(self.tiles_shape, fill, array.dtype)
        if self.is_empty:
            return filled
        tiles = lax.gather(
            array,
            jnp.stack(self.positions, axis=-1),
            lax.GatherDimensionNumbers(self._carried_in_tiles(), self.axes, self.axes),
            self._with_sizes([1] * len(self.axes)),
            mode="clip",
        )
        if array.dtype == np.uint16 and fill != 0:
            # On the CPU, LLVM turns a choice of bits or a constant into one of bfloat16s, which
            # changes NaNs and denormals. No square is 5 modulo 8, but it cannot tell.
            never = jnp.square(self.positions[0]) == 5
            filled = lax.select(self._per_element(never), jnp.zeros_like(filled), filled)
        return lax.select(self._per_element(self.live), tiles, filled)

    def scatter(
        self,
        array: jax.Array,
        tiles: jax.Array,
        combine: Callable[..., jax.Array] = lax.scatter,
        *,
        unique: bool = False,
    ) -> jax.Array:
        if self.is_empty:
            return array
        return combine(
            array,
            jnp.stack(self._positions_or_outside(), axis=-1),
            tiles,
            lax.ScatterDimensionNumbers(self._carried_in_tiles(), self.axes, self.axes),
            unique_indices=unique,
            mode="drop",
        )

    def winners(self) -> "Cells":
        """Leaves live only the elements that no later tile covers."""
        tile_batch = self.live.shape[: self.tile_rank]
        if self.is_empty or math.prod(tile_batch) == 1:
            return self
        numbers = lax.iota(np.int32, math.prod(tile_batch)).reshape(tile_batch)
        numbers = lax.broadcast_in_dim(numbers, self.live.shape, range(self.tile_rank))
        slots = self.compacted()
        tiled_sizes = tuple(slots.shape[axis] for axis in self.axes)
        slots = dataclasses.replace(slots, shape=tiled_sizes, axes=tuple(range(len(self.axes))))
        latest = slots.scatter(jnp.zeros(tiled_sizes, np.int32), numbers, lax.scatter_max)
        return dataclasses.replace(self, live=slots.gather(latest, -1) == numbers)

    def compacted(self) -> "Cells":
        """The same overlaps in a smaller array, if the tiles touch only a little of this one."""
        count = self.live.size
        spare = math.prod(self.shape[axis] for axis in self.axes) - _SORT_COST * count
        if self.is_empty or not isinstance(spare, int) or spare <= 0 or count >= 2**31:
            return self
        keys = [position.ravel() for position in self._positions_or_outside()]
        *keys, order = lax.sort([*keys, lax.iota(np.int32, count)], num_keys=len(keys))
        is_new = jnp.stack([key != jnp.roll(key, 1) for key in keys]).any(axis=0).at[0].set(False)
        ranks = jnp.cumsum(is_new, dtype=np.int32)
        slots = jnp.zeros_like(ranks).at[order].set(ranks, unique_indices=True)
        slots = slots.reshape(self.live.shape)
        others = len(self.axes) - 1
        shape = self._with_sizes([count, *[1] * others])
        return Cells(shape, self.axes, (slots, *[jnp.zeros_like(slots)] * others), self.live)

    def _per_element(self, mask: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.expand_dims(mask, self._carried_in_tiles()), self.tiles_shape)

    def _positions_or_outside(self) -> list[jax.Array]:
        first, *others = self.positions
        return [jnp.where(self.live, first, np.int32(-1)), *others]

    def _with_sizes(self, sizes: Any) -> tuple[int, ...]:
        remaining = iter(sizes)
        return tuple(next(remaining) if i in self.axes else n for i, n in enumerate(self.shape))

    def _carried_in_tiles(self) -> tuple[int, ...]:
        return tuple(self.tile_rank + i for i in range(len(self.shape)) if i not in self.axes)
