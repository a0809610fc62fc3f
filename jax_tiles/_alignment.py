"""What `aligned=True` needs of shapes, and what it promises of offsets and extents.

The inner axis is the array's last tiled axis.
"""

import math
from typing import Any

import jax

from jax_tiles import _indices
from jax_tiles._box_shapes import Shape
from jax_tiles._data import Leaf, PyTree
from jax_tiles._dtypes import element_bits
from jax_tiles._indices import Indices
from jax_tiles._value_rules import aligned_extents, aligned_offsets, enforce

_ALIGNED_BITS = 128


def _aligned_step(shape: Shape, dtype: Any, inner_axis: int) -> int:
    """The fewest steps along the inner axis that make a multiple of 16 bytes."""
    known = [size for size in shape[inner_axis:][1:] if isinstance(size, int)]
    return _ALIGNED_BITS // math.gcd(_ALIGNED_BITS, element_bits(dtype) * math.prod(known))


def check_sizes(leaf: Leaf, tiled: Shape, shape: Shape) -> None:
    inner = max(tiled)
    step = _aligned_step(leaf.shape, leaf.dtype, inner)
    for what, size in (("the tile", shape[tiled.index(inner)]), (leaf.name, leaf.shape[inner])):
        if size % step != 0:
            raise ValueError(
                f"aligned=True needs sizes on axis {inner} of {leaf.name} that are multiples of "
                f"{step} (16 bytes), but {what} has {size}; pad it, or drop aligned."
            )


def enforce_promise(
    result: PyTree,
    arrays: PyTree,
    batch_rank: int,
    axes: Shape | None,
    extents: Indices | None,
    shape: Shape | None = None,
    **offsets: Indices,
) -> PyTree:
    """Returns `result`, as `enforce` does.

    `arrays` are tiles with `batch_rank` leading axes, or whole arrays if `shape` is given.
    """
    k = next(iter(offsets.values())).shape[-1]
    promises = {}
    for leaf in jax.tree.leaves(arrays):
        sizes = leaf.shape[batch_rank:]
        tiled = [axis % len(sizes) for axis in axes or range(k)]
        inner = max(tiled)
        column = tiled.index(inner)
        step = _aligned_step(sizes, jax.typeof(leaf).dtype, inner)
        if step > 1:
            promises[column, step] = sizes[inner] if shape is None else shape[column]
    if promises:
        offsets = {name: _indices.fetch(values) for name, values in offsets.items()}
        extents = _indices.fetch(extents)
    for (column, step), size in promises.items():
        for name, values in offsets.items():
            result = enforce(result, aligned_offsets, name, values, column, step)
        if extents is not None:
            result = enforce(result, aligned_extents, "extents", extents, column, step, size)
    return result
