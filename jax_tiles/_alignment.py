"""What `aligned=True` needs of shapes, and what it promises of offsets and extents.

The inner axis is the array's last tiled axis.
"""

import math
from typing import Any, NamedTuple

from jax_tiles._box_shapes import Shape
from jax_tiles._data import Leaf
from jax_tiles._dtypes import element_bits
from jax_tiles._value_rules import Rule, Rules, aligned_extents, aligned_offsets

_ALIGNED_BITS = 128


class Promise(NamedTuple):
    """The inner axis's place among the tiled axes, its aligned step, and the tile's size on it."""

    column: int
    step: int
    size: int


def _aligned_step(shape: Shape, dtype: Any, inner_axis: int) -> int:
    """The fewest steps along the inner axis that make a multiple of 16 bytes."""
    known = [size for size in shape[inner_axis:][1:] if isinstance(size, int)]
    return _ALIGNED_BITS // math.gcd(_ALIGNED_BITS, element_bits(dtype) * math.prod(known))


def check_sizes(leaf: Leaf, tiled: Shape, shape: Shape) -> Promise:
    inner = max(tiled)
    column = tiled.index(inner)
    step = _aligned_step(leaf.shape, leaf.dtype, inner)
    for what, size in (("the tile", shape[column]), (leaf.name, leaf.shape[inner])):
        if size % step != 0:
            raise ValueError(
                f"aligned=True needs sizes on axis {inner} of {leaf.name} that are multiples of "
                f"{step} (16 bytes), but {what} has {size}; pad it, or drop aligned."
            )
    return Promise(column, step, shape[column])


def rules(promises: list[Promise], extents: Any, *offset_names: str) -> Rules | None:
    """None if nothing is promised."""
    found = []
    for column, step, size in dict.fromkeys(promises):
        if step > 1:
            found += [Rule(aligned_offsets, (name,), (column, step)) for name in offset_names]
            if extents is not None:
                found.append(Rule(aligned_extents, ("extents",), (column, step, size)))
    return Rules(found) if found else None
