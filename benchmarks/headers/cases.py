"""The experiments' cases. A case's group names its CUDA file. Its first form is the baseline."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.build import build
from benchmarks.case import OURS, Case, Form, Function, differs_from
from benchmarks.workloads import RowWorkload, select

HEADER = "header"
MEGABYTE = 2**20

MATRIX_SHAPE = (6, 6)
MATRIX_MEGABYTES = (12, 36, 144)
# Matrices in a tile, and threads in a block. structs.cu has a kernel for each tile size.
MATRIX_BLOCKS = ((32, 96), (32, 128), (64, 256), (128, 288))

# Those of coordinates.cu. No side is a power of two, by which division is only a shift.
FLOAT_TILES = ((40, 96), (7, 12, 48), (3, 5, 6, 48))
FLOAT_MEGABYTES = (12, 144)
FLOAT_THREADS = 256
TILES_PER_INNER_AXIS = 4


def target_name(group: str) -> str:
    return f"benchmark_{group}"


def _kernel(group: str, result: jax.ShapeDtypeStruct, **attributes: object) -> Function:
    return lambda *arguments: jax.ffi.ffi_call(target_name(group), result)(*arguments, **attributes)


def _tail_case(workload: RowWorkload, implementation: str | None) -> Case:
    case = build(workload, implementation=implementation)
    package = case.form(OURS)
    tiles, cu_seqlens = case.arguments
    packed = jax.ShapeDtypeStruct((int(cu_seqlens[-1]), *workload.row), tiles.dtype)
    forms = [
        Form(name, _kernel("tails", packed, one_lane=name != HEADER), package.count_wrong)
        for name in ("one_lane", HEADER)
    ]
    return replace(case, group="tails", forms=(*forms, replace(package, name="ragged_store")))


def tail_cases(scale: float, implementation: str | None) -> list[Case]:
    (mixed,) = select(["kda_store_tails"], scale)
    uniform = [
        replace(mixed, name=f"tail_{rows}", lengths={**mixed.lengths, "low": rows, "high": rows})
        for rows in range(1, mixed.tile_rows)
    ]
    return [_tail_case(workload, implementation) for workload in [*uniform, mixed]]


def _copy_case(
    name: str,
    group: str,
    methods: Sequence[str],
    *,
    tile: tuple[int, ...],
    element: tuple[int, ...],
    threads: int,
    megabytes: float,
    shuffled: bool,
) -> Case:
    """Copies an array of float32 that a grid of tiles covers exactly."""
    inner = [TILES_PER_INNER_AXIS] * (len(tile) - 1)
    slab_bytes = 4 * math.prod([*inner, *tile, *element])
    grid = (max(1, round(megabytes * MEGABYTE / slab_bytes)), *inner)
    origins = (np.array(list(np.ndindex(grid))) * tile).astype(np.int32)
    if shuffled:
        origins = np.random.default_rng(0).permutation(origins)
    array = jax.ShapeDtypeStruct((*np.multiply(grid, tile).tolist(), *element), jnp.float32)
    check = differs_from(lambda src, origins: src)

    def form(method: str) -> Form:
        kernel = f"{method} {'x'.join(map(str, tile))}"
        return Form(method, _kernel(group, array, kernel=kernel, threads=np.int32(threads)), check)

    return Case(
        name=name,
        group=group,
        arguments=(array, origins),
        forms=tuple(map(form, methods)),
        floor_bytes=2 * grid[0] * slab_bytes,
    )


def struct_cases(scale: float) -> list[Case]:
    return [
        _copy_case(
            f"mat66_{megabytes}mb_tile{size}_threads{threads}",
            "structs",
            ("per_thread", "words", HEADER, "aligned"),
            tile=(size,),
            element=MATRIX_SHAPE,
            threads=threads,
            megabytes=megabytes * scale,
            shuffled=True,
        )
        for megabytes, (size, threads) in itertools.product(MATRIX_MEGABYTES, MATRIX_BLOCKS)
    ]


def coordinate_cases(scale: float) -> list[Case]:
    """Tiles go in the array's order, so that the arithmetic shows and not the memory's habits."""
    return [
        _copy_case(
            f"coordinates_{len(tile)}d_{megabytes}mb",
            "coordinates",
            ("division", "incremental", "multiply_shift", HEADER),
            tile=tile,
            element=(),
            threads=FLOAT_THREADS,
            megabytes=megabytes * scale,
            shuffled=False,
        )
        for megabytes, tile in itertools.product(FLOAT_MEGABYTES, FLOAT_TILES)
    ]


def all_cases(scale: float, implementation: str | None = None) -> list[Case]:
    return [*tail_cases(scale, implementation), *struct_cases(scale), *coordinate_cases(scale)]
