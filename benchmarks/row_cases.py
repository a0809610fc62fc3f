"""Cases for packed sequences. There are no spare tiles, and a store makes a new array."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt
from benchmarks.case import OURS, Case, Form, Function, differs_from, peer_forms
from benchmarks.floors import row_footprint
from benchmarks.indices import cumulative, make_lengths
from benchmarks.workloads import RowWorkload
from benchmarks.xla_rows import Rows

# Comparing every position with every sequence plans in one kernel, but its work is quadratic.
MAX_COMPARISONS = 2**25
# Past these, a binary search loses to the cumulative sum, and compiles for minutes on a CPU.
MAX_SEARCHED_POSITIONS = 2**20
MAX_SEARCHED_SEQUENCES = 2**13


def describe_rows(workload: RowWorkload, lengths: np.ndarray) -> Rows:
    tiles_each = -(-lengths // workload.height) if workload.is_tiled else np.ones_like(lengths)
    return Rows(
        total_rows=int(lengths.sum()),
        num_tiles=int(tiles_each.sum()),
        height=workload.height,
        is_tiled=workload.is_tiled,
        head_major=workload.is_tiled and workload.head_major and len(workload.row) > 0,
    )


def _our_function(op: str, rows: Rows, packed: jax.ShapeDtypeStruct, **options: object) -> Function:
    tiled = {"head_major": rows.head_major, **options}
    return {
        "ragged_load": lambda x, cu: jt.ragged_load(
            x, cu, rows.height, num_tiles=rows.num_tiles, **tiled
        ),
        "ragged_store": lambda tiles, cu: jt.ragged_store(packed, tiles, cu, **tiled),
        "unpack": lambda x, cu: jt.unpack(x, cu, rows.height, **options),
        "pack": lambda padded, cu: jt.pack(padded, cu, rows.total_rows, **options),
    }[op]


def _plans(rows: Rows, positions: int, sequences: int) -> dict[str, Rows]:
    """The ways worth trying to find the sequence of each of `positions` tiles or rows."""
    plans = {"cumsum": replace(rows, fuse_plan=False)}
    if positions * sequences <= MAX_COMPARISONS:
        search = replace(rows, planner="compare_all")
    elif positions <= MAX_SEARCHED_POSITIONS and sequences <= MAX_SEARCHED_SEQUENCES:
        search = replace(rows, planner="scan_unrolled")
    else:
        return plans
    return plans | {"search": replace(search, fuse_plan=False), "fused": search}


def _xla_functions(workload: RowWorkload, rows: Rows, sequences: int) -> dict[str, Function]:
    if workload.op == "unpack":
        return {"gather": rows.load_by_gather, "windows": rows.load_by_windows}
    by_tile = _plans(rows, rows.num_tiles, sequences)
    if workload.op == "ragged_load":
        forms = {f"gather_{name}": plan.load_by_gather for name, plan in by_tile.items()}
        if rows.head_major:
            forms |= {f"heads_{name}": plan.load_by_head_gather for name, plan in by_tile.items()}
        return forms
    by_row = _plans(rows, rows.total_rows, sequences)
    forms = {"scatter": by_tile.get("search", rows).store_by_scatter}
    forms |= {f"gather_{name}": plan.store_by_gather for name, plan in by_row.items()}
    if rows.head_major:
        forms |= {f"heads_{name}": plan.store_by_head_gather for name, plan in by_row.items()}
    return forms


def build_row_case(workload: RowWorkload, **options: object) -> Case:
    lengths, dtype = make_lengths(workload), jnp.dtype(workload.dtype)
    rows = describe_rows(workload, lengths)
    footprint = row_footprint(workload, rows.total_rows, rows.num_tiles)
    tile_shape = list(workload.row)
    tile_shape.insert(1 if rows.head_major else 0, rows.height)
    tiles = jax.ShapeDtypeStruct((rows.num_tiles, *tile_shape), dtype)
    packed = jax.ShapeDtypeStruct((rows.total_rows, *workload.row), dtype)

    reference = rows.load_by_gather if workload.reads_packed else rows.store_by_scatter
    check = differs_from(reference)
    ours = Form(OURS, _our_function(workload.op, rows, packed, **options), check)
    return Case(
        name=workload.name,
        group=workload.group,
        hard_for_xla=workload.hard_for_xla,
        arguments=(packed if workload.reads_packed else tiles, cumulative(lengths)),
        forms=(ours, *peer_forms(_xla_functions(workload, rows, len(lengths)), check)),
        footprint=footprint,
        reference=reference,
        floor_bytes=footprint.floor_bytes(workload.op),
    )
