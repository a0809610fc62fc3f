"""The shape rules of the N-D operations."""

import jax
import jax.numpy as jnp

from jax_tiles import _indices
from jax_tiles._box_primitives import with_sizes
from jax_tiles._data import Leaf
from jax_tiles._indices import Indices
from jax_tiles._kernels import Mode

Shape = tuple[int, ...]


def sizes_on(shape: Shape, axes: Shape) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _last_axis_hint(name: str) -> str:
    return (
        f"The last axis of {name} holds a tile's position on each tiled axis: for one tiled "
        f"axis, pass {name}[..., None]."
    )


def tiled_rank(name: str, offsets: Indices, axes: Shape | None, shape: Shape | None = None) -> int:
    if offsets.ndim == 0 or offsets.shape[-1] == 0:
        raise ValueError(
            f"{name} has shape {offsets.shape}, but must be [*batch, k] with k >= 1. "
            + _last_axis_hint(name)
        )
    for option, value in (("shape", shape), ("axes", axes)):
        if value is not None and len(value) != offsets.shape[-1]:
            raise ValueError(
                f"{name} has shape {offsets.shape}, but {option} is {value}, which calls for "
                f"[*batch, {len(value)}]. {_last_axis_hint(name)}"
            )
    return offsets.shape[-1]


def tiled_axes(leaf: Leaf, axes: Shape | None, k: int, mode: Mode = "fill") -> Shape:
    rank = len(leaf.shape)
    if axes is None and k > rank:
        raise ValueError(
            f"The offsets give positions on {k} axes, but {leaf.name} has shape {leaf.shape}. "
            + _last_axis_hint("offsets")
        )
    tiled = tuple(range(k)) if axes is None else tuple(a + rank if a < 0 else a for a in axes)
    if len(set(tiled) & set(range(rank))) != k:
        raise ValueError(
            f"axes is {axes}, but {leaf.name} has shape {leaf.shape}; name distinct axes of it."
        )
    for axis in tiled:
        leaf.check_indexable(axis)
        if mode != "fill" and leaf.shape[axis] == 0:
            raise ValueError(
                f"mode is {mode!r}, but {leaf.name} has shape {leaf.shape}, with no element on "
                f"tiled axis {axis}; use the default mode."
            )
    return tiled


def broadcast_extents(extents: Indices | None, index_shape: Shape) -> jax.Array | None:
    if extents is None:
        return None
    sizes = zip(reversed(extents.shape), reversed(index_shape), strict=False)
    if (
        extents.shape[-1:] != index_shape[-1:]
        or extents.ndim > len(index_shape)
        or any(size not in (1, full) for size, full in sizes)
    ):
        raise ValueError(
            f"extents has shape {extents.shape}, but the offsets have {index_shape}; give it a "
            f"last axis of size {index_shape[-1]}, and batch axes that broadcast to theirs."
        )
    return jnp.broadcast_to(_indices.to_int32(extents), index_shape)


def tile_shape(dst: Leaf, tiles: Leaf, tiled: Shape, index_shape: Shape) -> Shape:
    batch = index_shape[:-1]
    if len(tiles.shape) == len(batch) + len(dst.shape):
        shape = sizes_on(tiles.shape[len(batch) :], tiled)
        if tiles.shape == batch + with_sizes(dst.shape, tiled, shape):
            for axis in tiled:
                tiles.check_indexable(len(batch) + axis)
            return shape
    expected = batch + with_sizes(dst.shape, tiled, ("*",) * len(tiled))
    raise ValueError(
        f"{tiles.name} has shape {tiles.shape}, but {dst.name} of shape {dst.shape} and offsets "
        f"of shape {index_shape} call for [{', '.join(map(str, expected))}], where * is the "
        f"tile's size. {_last_axis_hint('offsets')}"
    )


def check_carried_sizes(dst: Leaf, src: Leaf, tiled: Shape) -> None:
    if len(src.shape) != len(dst.shape) or src.shape != with_sizes(
        dst.shape, tiled, sizes_on(src.shape, tiled)
    ):
        raise ValueError(
            f"{dst.name} has shape {dst.shape} and {src.name} has {src.shape}; they may differ "
            f"only in their sizes on the tiled axes, {tiled}."
        )
    for axis in tiled:
        src.check_indexable(axis)
