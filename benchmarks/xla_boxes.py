"""N-D tile operations in plain JAX, by each way of addressing that can be XLA's fastest."""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Combine = Literal["set", "add", "min", "max"]


def select_cells(mask: jax.Array, x: jax.Array) -> jax.Array:
    """Zeroes `x` where `mask`, which covers its leading axes, is false."""
    return jnp.where(jnp.expand_dims(mask, range(mask.ndim, x.ndim)), x, 0)


@dataclass(frozen=True)
class Addressing:
    """The tile's shape, and everything that a programmer could promise XLA about the offsets."""

    tile: tuple[int, ...]
    overhang: tuple[tuple[int, int], ...]  # how far tiles reach before and after each axis
    disjoint: bool
    in_order: bool

    @property
    def inside(self) -> bool:
        return not np.any(self.overhang)


class Windows(Addressing):
    """One window per tile. Windows cannot overhang, so the array is padded if tiles do."""

    def _padded(self, x: jax.Array, offsets: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.inside:
            return x, offsets
        widths = [*self.overhang, *[(0, 0)] * (x.ndim - len(self.tile))]
        return jnp.pad(x, widths), offsets + np.int32(self.overhang)[:, 0]

    def _promises(self) -> dict[str, bool | str]:
        return {
            "unique_indices": self.disjoint,
            "indices_are_sorted": self.in_order,
            "mode": "promise_in_bounds",
        }

    def gather(self, x: jax.Array, offsets: jax.Array) -> jax.Array:
        rank = len(self.tile)
        numbers = lax.GatherDimensionNumbers(tuple(range(1, x.ndim + 1)), (), tuple(range(rank)))
        sizes = self.tile + x.shape[rank:]
        return lax.gather(*self._padded(x, offsets), numbers, sizes, **self._promises())

    def scatter(
        self, dst: jax.Array, tiles: jax.Array, offsets: jax.Array, combine: Combine
    ) -> jax.Array:
        rank = len(self.tile)
        numbers = lax.ScatterDimensionNumbers(tuple(range(1, tiles.ndim)), (), tuple(range(rank)))
        scatter = {"set": lax.scatter, "add": lax.scatter_add}[combine]
        promises = self._promises()
        # XLA's GPU compiler crashes on a large sorted scatter of complex numbers (jax 0.11.2).
        promises["indices_are_sorted"] = self.in_order and not jnp.iscomplexobj(dst)
        result = scatter(*self._padded(dst, offsets), tiles, numbers, **promises)
        margins = zip(self.overhang, dst.shape[:rank], strict=True)
        return result[tuple(slice(before, before + size) for (before, _), size in margins)]


class Elements(Addressing):
    """One index array per tiled axis."""

    def _view(self, x: jax.Array) -> jax.Array:
        return x

    def _coordinates(self, offsets: jax.Array) -> tuple[jax.Array, ...]:
        ramps = jnp.indices(self.tile, sparse=True)
        per_tile = (-1,) + (1,) * len(self.tile)
        return tuple(offsets[:, axis].reshape(per_tile) + ramp for axis, ramp in enumerate(ramps))

    def _is_live(self, shape: tuple[int, ...], offsets: jax.Array) -> jax.Array:
        axes = zip(self._coordinates(offsets), shape[: len(self.tile)], strict=True)
        return reduce(operator.and_, ((index >= 0) & (index < size) for index, size in axes))

    def _index(self, shape: tuple[int, ...], offsets: jax.Array) -> tuple[jax.Array, ...]:
        return self._coordinates(offsets)

    def _promises(self, outside: str) -> dict[str, bool | str]:
        return {
            # Clipping sends different elements to one place.
            "unique_indices": self.disjoint and (self.inside or outside == "drop"),
            "wrap_negative_indices": False,
            "mode": "promise_in_bounds" if self.inside else outside,
        }

    def gather(self, x: jax.Array, offsets: jax.Array) -> jax.Array:
        # With mode="fill", XLA would write the indices and their mask to memory.
        tiles = self._view(x).at[self._index(x.shape, offsets)].get(**self._promises("clip"))
        return tiles if self.inside else select_cells(self._is_live(x.shape, offsets), tiles)

    def scatter(
        self, dst: jax.Array, tiles: jax.Array, offsets: jax.Array, combine: Combine
    ) -> jax.Array:
        cells = self._view(dst).at[self._index(dst.shape, offsets)]
        return getattr(cells, combine)(tiles, **self._promises("drop")).reshape(dst.shape)


class FlatElements(Elements):
    """One index array into the tiled axes merged."""

    def _view(self, x: jax.Array) -> jax.Array:
        return x.reshape(-1, *x.shape[len(self.tile) :])

    def _index(self, shape: tuple[int, ...], offsets: jax.Array) -> tuple[jax.Array, ...]:
        sizes, flat = shape[: len(self.tile)], 0
        for index, size in zip(self._coordinates(offsets), sizes, strict=True):
            flat = flat * size + index
        if not self.inside:
            flat = jnp.where(self._is_live(shape, offsets), flat, math.prod(sizes))
        return (flat,)


def add_in_float32(
    addressing: Addressing, dst: jax.Array, tiles: jax.Array, offsets: jax.Array
) -> jax.Array:
    """Rounds narrow floats once, and avoids XLA's slow 16-bit atomics."""
    wide = addressing.scatter(dst.astype(jnp.float32), tiles.astype(jnp.float32), offsets, "add")
    return wide.astype(dst.dtype)


def ordered_store(
    elements: Elements, dst: jax.Array, tiles: jax.Array, offsets: jax.Array
) -> jax.Array:
    """A store in which the later tile wins: the reference where tiles overlap."""
    cells = tiles.shape[: 1 + len(elements.tile)]
    numbers = jnp.arange(math.prod(cells)).reshape(cells)
    nobody = jnp.full(dst.shape[: len(elements.tile)], -1)
    winner = elements.scatter(nobody, numbers, offsets, "max")
    # Adding the winners to zeros, unlike gathering them, has a fast transpose.
    winners = select_cells(elements.gather(winner, offsets) == numbers, tiles)
    return elements.scatter(select_cells(winner < 0, dst), winners, offsets, "add")


def count_unexplained(
    elements: Elements, result: jax.Array, dst: jax.Array, tiles: jax.Array, offsets: jax.Array
) -> jax.Array:
    """Checks a store with no fixed winner: each element lies between those written there."""
    result, dst, tiles = jnp.real(result), jnp.real(dst), jnp.real(tiles)
    one_outcome = elements.scatter(dst, tiles, offsets, "set")
    lowest = elements.scatter(one_outcome, tiles, offsets, "min")
    highest = elements.scatter(one_outcome, tiles, offsets, "max")
    return jnp.sum(~((lowest <= result) & (result <= highest)))
