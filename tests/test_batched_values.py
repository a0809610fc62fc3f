"""`vmap` and gradients against the reference: the kernels take batch axes themselves."""

import box_cases
import numpy as np
import pytest
import row_cases
from box_cases import Boxes
from differential import assert_matches_reference, parametrize_paths
from inputs import new_like, small_integers
from jax.numpy import bfloat16, float32
from row_cases import Rows

# For each `vmap`, innermost first, the mapped axis of (array, tiles, indices, limits).
DATA, INDICES, ALL = (0, 0, None, None), (None, None, 0, 0), (0, 0, 0, 0)
MAPPINGS = {
    "data": [DATA],
    "indices": [INDICES],
    "all_on_later_axes": [(1, 1, 1, 0)],
    "array_and_limits": [(0, None, None, 0)],
    "tiles_and_indices": [(None, 0, 0, None)],
    "indices_in_data": [INDICES, DATA],
    "data_in_indices_in_all": [DATA, INDICES, ALL],
}
BATCH_SIZES = (3, 2, 2)


def draw_batches(draw, mapping):
    """Stacks the results of `draw()` as `mapping` expects them."""
    if not mapping:
        return draw()
    items = [draw_batches(draw, mapping[:-1]) for _ in range(BATCH_SIZES[len(mapping) - 1])]
    return tuple(
        values[0] if axis is None else np.stack(values, axis)
        for values, axis in zip(zip(*items, strict=True), mapping[-1], strict=True)
    )


def mapped(ops, function, mapping):
    for in_axes in mapping:
        function = ops.vmap(function, in_axes)
    return function


def draw_boxes(rng, boxes, place):
    data = [small_integers(rng, shape, boxes.dtype) for shape in (boxes.array, boxes.tiles)]
    indices = place(rng, boxes), box_cases.draw_extents(rng, boxes, box_cases.scattered)
    return (*data, *map(boxes.indices, indices))


def draw_rows(rng, rows):
    data = [small_integers(rng, shape, rows.dtype) for shape in (rows.array, rows.tiles)]
    cu_seqlens = row_cases.with_margins(rng, rows).astype(np.int32)
    return (*data, cu_seqlens, row_cases.draw_lengths(rng, cu_seqlens))


def combinations(shapes, mappings):
    return {
        f"{shape}-{name}": (value, MAPPINGS[name])
        for shape, value in shapes.items()
        for name in mappings
    }


FEW_BOXES = {"few": Boxes(float32, (2, 19, 23), (6, 5), (2, 6), axes=(2, 1))}
PLANNED_BOXES = {
    "dense": Boxes(bfloat16, (170, 261), (4, 6), (1500,)),
    "hashed": Boxes(float32, (300, 401), (3, 4), (1100,)),
}
FEW_ROWS = {"few": Rows(float32, (90, 3), 5, 8)}
KERNEL_ROWS = {
    "warp": Rows(bfloat16, (150, 3, 128), 4, 16, head_major=True),
    "gate": Rows(float32, (150, 5), 6, 16, head_major=True),
    "planned": Rows(float32, (2500, 2), 1100, 4),
    "planned_in_many_blocks": Rows(bfloat16, (6000,), 5000, 2),
}
MAIN_MAPPINGS = ("data", "indices", "all_on_later_axes")


@parametrize_paths(
    "case",
    everywhere=combinations(FEW_BOXES, ("all_on_later_axes", "indices_in_data")),
    kernels_only=combinations(FEW_BOXES, MAPPINGS) | combinations(PLANNED_BOXES, MAIN_MAPPINGS),
    quick=("few-indices_in_data", "dense-all_on_later_axes"),
)
def test_vmap_of_boxes(implementation, case):
    boxes, mapping = case

    def program(ops, *arrays):
        def operations(x, tiles, offsets, extents):
            options = {"axes": boxes.axes, "extents": extents}

            def store(dst, tiles, **promise):
                return ops.tile_store(dst, tiles, offsets, **options, **promise)

            return {
                "load": ops.tile_load(x, offsets, boxes.tile, mode="wrap", **options),
                "store": store(x, tiles),
                "add": ops.tile_add(x, tiles, offsets, **options),
                "add, new": ops.tile_add(new_like(x), tiles, offsets, mode="edge", **options),
                "copy": ops.tile_copy(
                    new_like(x), x, offsets, extents, boxes.tile, axes=boxes.axes
                ),
                "store gradients": ops.pullback(store, (x, tiles), x),
            }

        return mapped(ops, operations, mapping)(*arrays)

    rng = np.random.default_rng(0)
    cases = {
        place.__name__: draw_batches(lambda place=place: draw_boxes(rng, boxes, place), mapping)
        for place in (box_cases.scattered, box_cases.piles)
    }
    assert_matches_reference(program, implementation, cases)


@parametrize_paths("case", kernels_only=combinations(FEW_BOXES, MAPPINGS))
def test_vmap_of_disjoint_stores(implementation, case):
    boxes, mapping = case

    def program(ops, *arrays):
        def stores(x, tiles, offsets, extents):
            options = {"axes": boxes.axes, "extents": extents, "disjoint": True}
            return [ops.tile_store(dst, tiles, offsets, **options) for dst in (x, new_like(x))]

        return mapped(ops, stores, mapping)(*arrays)

    rng = np.random.default_rng(0)
    arrays = draw_batches(lambda: draw_boxes(rng, boxes, box_cases.shifted_grid), mapping)
    assert_matches_reference(program, implementation, {"grid": arrays})


def row_copies(ops, rows):
    """Each row operation, as a function of `(x, tiles, cu_seqlens, lengths)`."""
    layout = {"head_major": rows.head_major}
    padding = {"padding_side": "left", "truncate": True}

    def load(x, tiles, cu_seqlens, lengths):
        return ops.ragged_load(x, cu_seqlens, rows.tile_rows, lengths=lengths, **layout)

    def store(x, tiles, cu_seqlens, lengths):
        return ops.ragged_store(x, tiles, cu_seqlens, lengths=lengths, **layout)

    def unpack(x, tiles, cu_seqlens, lengths):
        return ops.unpack(x, cu_seqlens, rows.tile_rows, lengths=lengths, **padding)

    def pack(x, tiles, cu_seqlens, lengths):
        padded = tiles[: rows.sequences].reshape(rows.padded)
        return ops.pack(padded, cu_seqlens, rows.total, lengths=lengths, **padding)

    return {"load": load, "store": store, "unpack": unpack, "pack": pack}


@parametrize_paths(
    "case",
    everywhere=combinations(FEW_ROWS, ("all_on_later_axes", "indices_in_data")),
    kernels_only=combinations(FEW_ROWS, MAPPINGS) | combinations(KERNEL_ROWS, MAIN_MAPPINGS),
    quick=("warp-indices",),
)
def test_vmap_of_rows(implementation, case):
    rows, mapping = case

    def program(ops, *arrays):
        def operations(x, tiles, cu_seqlens, lengths):
            results = {
                name: copy(x, tiles, cu_seqlens, lengths)
                for name, copy in row_copies(ops, rows).items()
            }
            table = ops.tile_table(cu_seqlens, rows.tile_rows, rows.total, lengths=lengths)
            return results | {"table": table}

        return mapped(ops, operations, mapping)(*arrays)

    rng = np.random.default_rng(0)
    arrays = draw_batches(lambda: draw_rows(rng, rows), mapping)
    assert_matches_reference(program, implementation, {"random cuts": arrays})


def check_gradients(implementation, copies, draw, mapping):
    """Pulls back through each of the mapped `copies(ops)`, which sums over what they share."""

    def program(ops, x, tiles, *indices):
        def gradients(copy):
            def forward(x, tiles):
                return mapped(ops, copy, mapping)(x, tiles, *indices)

            return ops.pullback(forward, (x, tiles), forward(x, tiles) + 1)

        return {name: gradients(copy) for name, copy in copies(ops).items()}

    assert_matches_reference(program, implementation, {"random": draw_batches(draw, mapping)})


gradient_mappings = parametrize_paths(
    "mapping",
    everywhere={"unmapped": [], "indices": MAPPINGS["indices"]},
    kernels_only=MAPPINGS,
)


@gradient_mappings
def test_gradients_of_boxes(implementation, mapping):
    boxes = FEW_BOXES["few"]

    def copies(ops):
        def load(mode):
            return lambda x, tiles, offsets, extents: ops.tile_load(
                x, offsets, boxes.tile, axes=boxes.axes, extents=extents, mode=mode
            )

        def store(x, tiles, offsets, extents):
            return ops.tile_store(x, tiles, offsets, axes=boxes.axes, extents=extents)

        def copy(x, tiles, offsets, extents):
            options = {"axes": boxes.axes, "extents": extents}
            return ops.tile_copy(x, x, offsets, offsets[::-1], boxes.tile, **options)

        return {mode: load(mode) for mode in ("fill", "edge", "wrap")} | dict(
            store=store, copy=copy
        )

    rng = np.random.default_rng(0)
    check_gradients(
        implementation, copies, lambda: draw_boxes(rng, boxes, box_cases.scattered), mapping
    )


@gradient_mappings
@pytest.mark.parametrize("head_major", [False, True])
def test_gradients_of_rows(implementation, mapping, head_major):
    rng = np.random.default_rng(0)
    rows = Rows(float32, (90, 3, 64), 5, 16, head_major)
    check_gradients(
        implementation, lambda ops: row_copies(ops, rows), lambda: draw_rows(rng, rows), mapping
    )
