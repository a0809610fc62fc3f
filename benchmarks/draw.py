"""Draws workloads from a seed, to find the shapes that nobody tuned for."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.indices import grid_lines
from benchmarks.workloads import BOX_OPS, ROW_OPS, BoxWorkload, RowWorkload, Workload

# Elements of 1 to 144 bytes, as a dtype and the axes that are carried whole.
ELEMENTS = (
    *(("uint8", ()), ("bfloat16", ()), ("uint8", (3,)), ("float32", ()), ("int32", ())),
    *(("float16", (3,)), ("complex64", ()), ("float32", (3,)), ("float32", (4,))),
    *(("float32", (3, 3)), ("bfloat16", (23,)), ("bfloat16", (64,)), ("float32", (6, 6))),
)
MAX_RANK = 5
MAX_ROW_BYTES = 2**16
TILE_ROWS = (1, 3, 16, 17, 32, 64, 100, 256)
# These keep the host's index arrays, and XLA's per-element ones, within seconds and gigabytes.
MAX_TILES = 2**21
MAX_CELLS = 2**28


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(max(low, high))))


def _choose(rng: np.random.Generator, choices: tuple) -> Any:
    return choices[rng.integers(len(choices))]


def _tidy(rng: np.random.Generator, sizes: np.ndarray) -> list[int]:
    """Half the time powers of two, as people write them; otherwise whatever came up."""
    if rng.random() < 0.5:
        # Rounding the running product keeps the total size within a factor of 1.5.
        sizes = 2 ** np.diff(np.round(np.log2(sizes).cumsum()), prepend=0)
    return np.maximum(np.round(sizes), 1).astype(int).tolist()


def _draw_grid(rng: np.random.Generator, tile: list[int], coverage: float) -> dict[str, Any]:
    """Halves the step on one axis for each doubling of the coverage."""
    overlapped = rng.permutation(len(tile))[: max(0, round(math.log2(coverage)))]
    step = [-(-size // 2) if axis in overlapped else size for axis, size in enumerate(tile)]
    if rng.random() < 0.25:
        start = [-1 if size > 1 else 0 for size in tile]
        return {"kind": "grid", "step": step, "start": start, "overhang": True}
    return {"kind": "grid", "step": step}


def _draw_boxes(rng: np.random.Generator, name: str, op: str, size: float) -> BoxWorkload:
    dtype, carried = _choose(rng, ELEMENTS)
    cells = min(size / (jnp.dtype(dtype).itemsize * math.prod(carried)), MAX_CELLS)
    rank = rng.integers(1, MAX_RANK - len(carried) + 1)
    on_grid = rng.random() < 0.5
    # How many times over the tiles cover the array.
    coverage = _choose(rng, (1, 1, 2, 4)) if on_grid else log_uniform(rng, 0.03, 4)
    array = _tidy(rng, max(4, cells / (1 + coverage)) ** rng.dirichlet([4] * rank))
    # Each axis gets its own share of the tile, so that some tiles are thin and some are whole.
    tile_cells = log_uniform(rng, 1, math.prod(array) / 4)
    tile = np.minimum(_tidy(rng, tile_cells ** rng.dirichlet([1.5] * rank)), array).tolist()
    order = {"order": "sorted"} if rng.random() < 0.4 else {}
    grid = _draw_grid(rng, tile, coverage) | order
    workload = BoxWorkload(
        name=name, op=op, dtype=dtype, array=[*array, *carried], tile=tile, offsets=grid
    )
    grid_tiles = math.prod(len(line) for line in grid_lines(workload))
    # Overhang on many short axes can multiply the tiles' size.
    if on_grid and 0 < grid_tiles <= min(MAX_TILES, 2 * cells / math.prod(tile)):
        return workload
    count = int(np.clip(coverage * math.prod(array) / math.prod(tile), 1, MAX_TILES))
    return replace(workload, offsets={"kind": "random", "count": count} | order)


def _draw_rows(rng: np.random.Generator, name: str, op: str, size: float) -> RowWorkload:
    dtype, carried = _choose(rng, ELEMENTS)
    element = jnp.dtype(dtype).itemsize * math.prod(carried)
    row = list(carried)
    if rng.random() < 0.6:
        widest = min(MAX_ROW_BYTES, size / 256) / element
        row[:0] = _tidy(rng, log_uniform(rng, 1, widest) ** rng.dirichlet([2] * rng.integers(1, 3)))
    slots = int(min(size / 2 / (jnp.dtype(dtype).itemsize * math.prod(row)), MAX_CELLS)) + 1
    longest = round(log_uniform(rng, 2, min(slots / 4, 2**16)))
    if op.startswith("ragged"):
        height = min(_choose(rng, TILE_ROWS), slots)
        layout = {"tile_rows": height, "head_major": bool(rng.random() < 0.5)}
        slots_each = max(height, (longest + height) // 2)
    else:
        layout, slots_each = {"max_length": longest}, longest
    count = int(np.clip(slots / slots_each, 1, MAX_TILES))
    # Empty sequences are welcome, as long as they cannot all be empty.
    lengths = {"kind": "uniform", "low": int(count < 64), "high": longest, "count": count}
    if op.startswith("ragged") and rng.random() < 0.2:
        lengths = {"kind": "list", "values": [3, slots, 0, 1]}
    return RowWorkload(name=name, op=op, dtype=dtype, row=row, lengths=lengths, **layout)


def draw_workload(seed: int, number: int, min_bytes: float, max_bytes: float) -> Workload:
    """Takes the operations in turn. The array and the tiles together hold about the size drawn."""
    rng = np.random.default_rng([seed, number])
    ops = BOX_OPS + ROW_OPS + BOX_OPS
    op = ops[number % len(ops)]
    draw = _draw_boxes if op in BOX_OPS else _draw_rows
    return draw(rng, f"{number}_{op}", op, log_uniform(rng, min(min_bytes, max_bytes), max_bytes))
