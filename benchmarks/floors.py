"""The fewest bytes that a call must move. Index arrays are not counted."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from benchmarks.indices import grid_lines
from benchmarks.workloads import BoxWorkload, RowWorkload


@dataclass(frozen=True)
class Footprint:
    """Sizes in bytes. For packed sequences, the array is the packed one."""

    array: int
    tiles: int
    live: int  # the part of the tiles that lies inside the array
    touched: int  # the part of the array that at least one tile covers

    @property
    def is_disjoint(self) -> bool:
        return self.live == self.touched

    def floor_bytes(self, op: str) -> int:
        if op in ("load", "ragged_load", "unpack"):
            return self.touched + self.tiles
        if op == "add":
            return self.live + 2 * self.touched
        # A store needs to read only the elements that win.
        return 2 * self.touched


def _covered_cells(sizes: tuple[int, ...], tile: tuple[int, ...], offsets: np.ndarray) -> int:
    """Marks the tiles' origins and smears the marks, so the tile count does not matter."""
    before = np.maximum(-offsets.min(axis=0), 0)
    covered = np.zeros(sizes + before, bool)
    covered[tuple((offsets + before).T)] = True
    for axis, tile_size in enumerate(tile):
        along_axis, reach = np.moveaxis(covered, axis, 0), 1
        while reach < tile_size:
            shift = min(reach, tile_size - reach)
            along_axis[shift:] |= along_axis[:-shift]
            reach += shift
    return int(np.count_nonzero(covered[tuple(slice(margin, None) for margin in before)]))


def box_footprint(workload: BoxWorkload, offsets: np.ndarray) -> Footprint:
    sizes, tile = workload.tiled_sizes, tuple(workload.tile)
    inside = np.clip(offsets + np.array(tile), 0, sizes) - np.clip(offsets, 0, sizes)
    live = int(inside.prod(axis=1, dtype=np.int64).sum())
    if workload.offsets["kind"] == "one_per_item":
        touched = live
    elif workload.offsets["kind"] == "grid":
        touched = math.prod(
            _covered_cells((size,), (tile_size,), line[:, None])
            for size, tile_size, line in zip(sizes, tile, grid_lines(workload), strict=True)
        )
    else:
        touched = _covered_cells(sizes, tile, offsets)
    cell = math.prod(workload.carried_sizes) * jnp.dtype(workload.dtype).itemsize
    counts = math.prod(sizes), len(offsets) * math.prod(tile), live, touched
    return Footprint(*(count * cell for count in counts))


def row_footprint(workload: RowWorkload, total_rows: int, num_tiles: int) -> Footprint:
    row = math.prod(workload.row) * jnp.dtype(workload.dtype).itemsize
    packed = total_rows * row
    return Footprint(packed, num_tiles * workload.height * row, live=packed, touched=packed)
