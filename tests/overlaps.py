"""Updates of an array from its own rows, which XLA on a GPU would fuse into one call in place."""

import jax.numpy as jnp
import numpy as np
from jax import lax

SHAPE = (4096, 256)
ROWS = 2048
CU_SEQLENS = np.int32([100, 100 + ROWS])


def _set_first_rows(x, rows):
    return lax.dynamic_update_slice(x, rows.reshape(-1, *x.shape[1:]), (0, 0))


# Each reads ROWS rows that it also writes, and so needs a copy of them.
NEED_A_COPY = {
    "store": lambda ops, x, at: ops.tile_store(x, x[16 : 16 + ROWS], at),
    "add": lambda ops, x, at: ops.tile_add(x, x[16 : 16 + ROWS], at),
    "copy": lambda ops, x, at: ops.tile_copy(x, x[16 : 16 + ROWS], at, [0], (ROWS,)),
    "ragged_store": lambda ops, x, at: ops.ragged_store(x, x[None, 16 : 16 + ROWS], CU_SEQLENS),
    "load": lambda ops, x, at: _set_first_rows(x, ops.tile_load(x, -at, (ROWS,))),
    "unpack": lambda ops, x, at: _set_first_rows(x, ops.unpack(x, CU_SEQLENS, ROWS)),
    "pack": lambda ops, x, at: _set_first_rows(x, ops.pack(x[None], CU_SEQLENS, 100 + ROWS)),
}


def update_of_rows_from(first):
    """Stores into the ROWS rows from `first`, and makes them the array's first."""
    return lambda ops, x, at: _set_first_rows(
        x, ops.tile_store(x[first : first + ROWS], jnp.ones((4, SHAPE[1]), x.dtype), at)
    )


OVERLAPPING_UPDATES = NEED_A_COPY | {
    "sliced_dst": update_of_rows_from(0),
    "shifted_dst": update_of_rows_from(8),
}
