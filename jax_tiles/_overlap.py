"""Keeps a GPU kernel from reading the memory that it writes.

XLA fuses the slices before a custom call, and an update after it, into pointers to their parents,
and never checks that the parents differ. So `tile_store(x, x[8:16], ...)` would read `x` while
changing it, and so would `x.at[:8].set(tile_load(x, ...))`. A barrier on one side keeps the two
apart. It costs a copy only where that side would have been fused, so it goes where a copy is no
larger than the call's own work: never on an array that is updated in place, or loaded from.
"""

from collections.abc import Callable
from typing import Any

from jax import lax

from jax_tiles._sharding import is_array


def kept_apart(kernel: Callable[..., Any], has_dst: bool) -> Callable[..., Any]:
    def call(*operands: Any, **params: Any) -> Any:
        if not (has_dst and is_array(operands[0])):
            return lax.optimization_barrier(kernel(*operands, **params))
        dst, source, *indices = operands
        return kernel(dst, lax.optimization_barrier(source), *indices, **params)

    return call
