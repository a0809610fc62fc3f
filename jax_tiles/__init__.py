"""Move tiles at run-time offsets inside `jax.jit`, at the speed of a plain copy."""

from importlib import metadata as _metadata

from jax_tiles._boxes import tile_add, tile_copy, tile_load, tile_store
from jax_tiles._explain import explain
from jax_tiles._grid import grid_offsets
from jax_tiles._kernels import include_dir
from jax_tiles._rows import TileTable, pack, ragged_load, ragged_store, tile_table, unpack

__version__ = _metadata.version("jax-tiles")

__all__ = [
    "TileTable",
    "__version__",
    "explain",
    "grid_offsets",
    "include_dir",
    "pack",
    "ragged_load",
    "ragged_store",
    "tile_add",
    "tile_copy",
    "tile_load",
    "tile_store",
    "tile_table",
    "unpack",
]
