"""Offsets of a regular grid of tiles."""

from collections.abc import Sequence

import numpy as np

from jax_tiles import _options


def grid_offsets(
    array_shape: Sequence[int],
    tile_shape: Sequence[int],
    *,
    step: int | Sequence[int] | None = None,
) -> np.ndarray:
    """The offsets of tiles that cover an array, as a NumPy int32 array `[n0, ..., k]`.

    Each axis ends with the first tile that reaches the array's end, which may overhang.

    Args:
      array_shape: the array's sizes on the `k` tiled axes.
      tile_shape: the tile's sizes on the same axes.
      step: the distance between tiles, one int or `k` of them. The default is `tile_shape`.
    """
    array = _options.sizes("array_shape", array_shape)
    tile = _options.sizes("tile_shape", tile_shape, least=1)
    if step is None:
        steps = tile
    elif np.ndim(step) == 0:
        steps = (_options.size("step", step, least=1),) * len(tile)
    else:
        steps = _options.sizes("step", step, least=1)
    if not array or not len(array) == len(tile) == len(steps):
        raise ValueError(
            f"array_shape is {array}, tile_shape is {tile} and step is {step}; give each one "
            "entry for every tiled axis, and none for the other axes."
        )
    starts = [
        np.arange(0, min(size, max(size - tile_size, 0) + stride), stride).astype(np.int32)
        for size, tile_size, stride in zip(array, tile, steps, strict=True)
    ]
    return np.stack(np.meshgrid(*starts, indexing="ij"), axis=-1)
