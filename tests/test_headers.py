"""The installed headers, as a kernel author uses them: compiled by nvcc, and checked bitwise."""

import ctypes
import itertools
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from benchmarks.nvcc import CompileError, compile_library, device_architecture

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc on the PATH")

SOURCES = Path(__file__).with_name("headers")
OLDEST_ARCHITECTURE = "sm_75"
GUARD_BYTES = 32
# Size and alignment.
ELEMENTS = {
    "uint8_t": (1, 1),
    "Rgb": (3, 1),
    "uint16_t": (2, 2),
    "float": (4, 4),
    "Vec3": (12, 4),
    "Mat33": (36, 4),
    "Mat66": (144, 4),
    "Padded": (24, 8),
    "float4": (16, 16),
}


class Tile(NamedTuple):
    element: str
    shape: tuple[int, ...]
    mode: str = "Block"

    @property
    def name(self):
        return "_".join([self.element, "x".join(map(str, self.shape)), self.mode])

    @property
    def definition(self):
        arguments = ", ".join([f"Mode::k{self.mode}", self.element, *map(str, self.shape)])
        body = f"return run_tiles<{arguments}>(call);"
        return f'extern "C" const char* {self.name}(const TileCall& call) {{ {body} }}\n'


# Each group is one translation unit.
QUICK_TILES = [
    Tile("uint8_t", (5, 48)),
    Tile("Vec3", (3, 8), "Warp"),
    Tile("Mat66", (32,), "Aligned"),
]
TILE_GROUPS = [
    QUICK_TILES,
    [Tile("uint8_t", (1,)), Tile("uint8_t", (7001,)), Tile("uint8_t", (2, 3, 7), "Warp")],
    [Tile("Rgb", (6, 11)), Tile("uint16_t", (3, 4, 8)), Tile("float4", (3, 5))],
    [Tile("float", (100,)), Tile("float", (48, 64)), Tile("float", (2, 3, 2, 3, 4))],
    [Tile("Vec3", (4, 5), "DefaultFill"), Tile("Mat33", (2, 3, 2, 3)), Tile("Mat66", (32,))],
    [Tile("Padded", (3, 6)), Tile("float", (3, 4, 8), "Aligned"), Tile("Rgb", (4, 16), "Aligned")],
]
TILES = [tile for group in TILE_GROUPS for tile in group]
BADLY_ALIGNED = Tile("Vec3", (4, 5), "Aligned")


class Builds:
    """Compiles each unit once. Units that are asked for together compile side by side."""

    def __init__(self, folder, pool):
        self.folder, self.pool, self.jobs = folder, pool, {}

    def start(self, unit, architecture):
        if (unit, architecture) not in self.jobs:
            source = SOURCES / "store_warp.cu"
            if unit != "store_warp":
                source = self.folder / f"{unit[0].name}_{len(self.jobs)}.cu"
                definitions = "".join(tile.definition for tile in unit)
                source.write_text(f'#include "{SOURCES / "tile.cuh"}"\n{definitions}')
            job = self.pool.submit(compile_library, source, self.folder, architecture)
            self.jobs[unit, architecture] = job
        return self.jobs[unit, architecture]

    def load(self, unit):
        return ctypes.CDLL(self.start(unit, device_architecture()).result())

    def function(self, tile):
        return self.load(next(tuple(group) for group in TILE_GROUPS if tile in group))[tile.name]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        builds = Builds(tmp_path_factory.mktemp("headers"), pool)
        for unit in ["store_warp", *map(tuple, TILE_GROUPS)]:
            builds.start(unit, device_architecture())
        yield builds
        pool.shutdown(cancel_futures=True)


def call(function, buffers, numbers):
    """Passes a struct of `HostBuffer`s and then integers."""
    assert all(each.flags.c_contiguous for each in buffers)
    fields = [field for each in buffers for field in (each.ctypes.data, each.nbytes)]
    function.restype = ctypes.c_char_p
    error = function((ctypes.c_int64 * (len(fields) + len(numbers)))(*fields, *numbers))
    assert error is None, f"CUDA error: {error.decode()}"


def random_bytes(rng, *shape):
    return rng.integers(0, 256, shape, np.uint8)


def guarded(rng, count, offset, shape):
    """Random buffers with an array `offset` bytes past a guard, and where the array lies."""
    start, size = GUARD_BYTES + offset, math.prod(shape)
    pitch = -(-(start + size + GUARD_BYTES) // 16) * 16
    return random_bytes(rng, count, pitch), slice(start, start + size)


def assert_same_bytes(actual, expected, describe):
    wrong = np.argwhere(actual != expected)
    assert not len(wrong), f"{len(wrong)} wrong bytes; the first: {describe(*wrong[0].tolist())}"


def last_axis_step(tile):
    """The fewest elements that make a multiple of 16 bytes."""
    return 16 // math.gcd(16, ELEMENTS[tile.element][0])


def array_shapes(tile):
    """Arrays with aligned rows, that the tile spans, with odd rows, inside the tile, and empty."""
    *outer, last = tile.shape
    step = last_axis_step(tile)
    shapes = [
        (*(size + 2 for size in outer), (2 * last // step + 1) * step),
        (2 * tile.shape[0] + step, *tile.shape[1:]),
    ]
    if tile.mode != "Aligned":
        shapes.append((*(size + 1 for size in outer), 2 * last + 1))
        shapes.append(tuple(max(size - 2, 1) for size in tile.shape))
    return [*shapes, (0, *tile.shape[1:])]


def origins_for(rng, tile, shape):
    """Inside, over each edge, over both ends of the diagonal, and far outside."""
    rank, step = len(shape), last_axis_step(tile)
    origins = [np.zeros(rank, np.int64)]
    for axis, (size, extent) in enumerate(zip(shape, tile.shape, strict=True)):
        starts = [1, step, -1, -step, 1 - extent, -extent, size - extent, size - 1, size - step]
        starts += [size, 2**32, -(2**62)]
        origins += [start * np.eye(rank, dtype=np.int64)[axis] for start in starts]
    origins += [np.full(rank, -1), np.array(shape) - 1]
    origins += list(rng.integers(-np.array(tile.shape), np.array(shape) + 1, (12, rank)))
    origins = np.array(origins, np.int64)
    if tile.mode == "Aligned":
        origins[:, -1] -= origins[:, -1] % step
    return origins


def overlap(origin, tile_shape, shape):
    """The slices of the array and of the tile that coincide."""
    low = np.clip(origin, 0, shape)
    high = np.clip(origin + tile_shape, 0, shape)
    return tuple(map(slice, low, high)), tuple(map(slice, low - origin, high - origin))


def check_tiles(function, tile, shape, src_offset, dst_offset):
    rng = np.random.default_rng([src_offset, *shape])
    size = ELEMENTS[tile.element][0]
    origins = origins_for(rng, tile, shape)
    # No guard follows the source, so a read past its end leaves the allocation.
    src = random_bytes(rng, max(src_offset + math.prod(shape) * size, 1))
    array = src[src_offset:][: math.prod(shape) * size].reshape(*shape, size)
    dst, inside = guarded(rng, len(origins), dst_offset, array.shape)
    tiles = random_bytes(rng, len(origins), *tile.shape, size)
    fill = np.zeros(size, np.uint8) if tile.mode == "DefaultFill" else random_bytes(rng, size)

    loaded, stored = np.broadcast_to(fill, tiles.shape).copy(), dst.copy()
    for number, origin in enumerate(origins):
        in_array, in_tile = overlap(origin, tile.shape, shape)
        loaded[number][in_tile] = array[in_array]
        stored[number, inside].reshape(array.shape)[in_array] = tiles[number][in_tile]

    buffers = [src, dst, tiles, origins, fill, np.array(shape, np.int64)]
    call(function, buffers, [src_offset, inside.start, len(origins)])
    assert_same_bytes(
        tiles,
        loaded,
        lambda number, *index: f"load from {shape} + {src_offset} B at {origins[number]}: {index}",
    )
    assert_same_bytes(
        dst,
        stored,
        lambda number, byte: (
            f"store to {shape} + {dst_offset} B at {origins[number]}: byte {byte - inside.start}"
        ),
    )


def test_headers_compile_without_warnings(builds):
    oldest = [tuple(QUICK_TILES), "store_warp"]
    for unit in [*oldest, (BADLY_ALIGNED,)]:
        builds.start(unit, OLDEST_ARCHITECTURE)
    assert all(builds.start(unit, OLDEST_ARCHITECTURE).result().exists() for unit in oldest)
    assert all(builds.function(tile) for tile in TILES)
    assert builds.load("store_warp").run_store_warp


def test_aligned_copy_of_odd_rows_does_not_compile(builds):
    with pytest.raises(CompileError, match="tile rows that are a multiple of 16 bytes"):
        builds.start((BADLY_ALIGNED,), OLDEST_ARCHITECTURE).result()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "tile",
    [
        pytest.param(tile, id=tile.name, marks=[pytest.mark.quick] * (tile in QUICK_TILES))
        for tile in TILES
    ],
)
def test_load_fills_and_store_skips_outside_the_array(builds, tile):
    step = 16 if tile.mode == "Aligned" else ELEMENTS[tile.element][1]
    function = builds.function(tile)
    for shape, offset in itertools.product(array_shapes(tile), range(0, 16, step)):
        check_tiles(function, tile, shape, offset, -offset % 16)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("head_bytes", "heads", "tile_heads", "offset"),
    [
        pytest.param(256, 3, 1, 0, marks=pytest.mark.quick),
        pytest.param(37, 3, 2, 0, marks=pytest.mark.quick),
        (48, 5, 2, 0),
        (16, 1, 1, 0),
        (36, 2, 2, 0),
        (1, 1, 1, 0),
        *[(64, 2, 1, offset) for offset in range(1, 16)],
    ],
)
def test_store_warp_stops_at_each_tail(builds, head_bytes, heads, tile_heads, offset):
    rng, tile_rows = np.random.default_rng(0), 16
    # Each tail twice: hard against a full tile, and before a row that nothing may write.
    pieces = [
        piece for tail in range(tile_rows) for piece in [(tail, 0), (tile_rows, 0), (tail, 1)]
    ]
    *starts, rows = itertools.accumulate(map(sum, pieces), initial=0)
    targets = [
        (start, head, live)
        for start, (live, _) in zip(starts, pieces, strict=True)
        for head in range(0, heads, tile_heads)
    ]
    targets = rng.permutation(np.array(targets, np.int32))
    tiles = random_bytes(rng, len(targets), tile_heads, tile_rows, head_bytes)
    (dst,), inside = guarded(rng, 1, offset, (rows, heads, head_bytes))

    expected = dst.copy()
    array = expected[inside].reshape(rows, heads, head_bytes)
    for tile, (start, head, live) in zip(tiles, targets, strict=True):
        live_part = tile[: heads - head, :live].swapaxes(0, 1)
        array[start : start + live, head : head + tile_heads] = live_part

    used_tma = np.zeros(1, bool)
    numbers = [inside.start, rows, heads, head_bytes, tile_rows, tile_heads]
    call(builds.load("store_warp").run_store_warp, [dst, tiles, targets, used_tma], numbers)
    assert_same_bytes(
        dst, expected, lambda byte: f"row, byte {divmod(byte - inside.start, heads * head_bytes)}"
    )
    has_tma = int(device_architecture().removeprefix("sm_")) >= 90
    assert used_tma[0] == (has_tma and head_bytes % 16 == 0 and offset == 0)
