"""Cases for N-D tiles."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt
from benchmarks import xla_boxes
from benchmarks.case import OURS, OURS_DISJOINT, Case, Form, Function, differs_from, peer_forms
from benchmarks.floors import box_footprint
from benchmarks.indices import make_offsets
from benchmarks.workloads import BoxWorkload
from benchmarks.xla_boxes import Addressing, Elements, FlatElements, Windows


def _our_function(workload: BoxWorkload, **options: object) -> Function:
    tile = tuple(workload.tile)
    return {
        "load": lambda x, at: jt.tile_load(x, at, tile, **options),
        "store": lambda dst, tiles, at: jt.tile_store(dst, tiles, at, **options),
        "add": lambda dst, tiles, at: jt.tile_add(dst, tiles, at, **options),
        "copy": lambda dst, src, at: jt.tile_copy(dst, src, at, at, tile, **options),
    }[workload.op]


def _addressings(
    workload: BoxWorkload, offsets: np.ndarray, disjoint: bool
) -> dict[str, Addressing]:
    before = np.maximum(-offsets.min(axis=0), 0)
    after = np.maximum(offsets.max(axis=0) + workload.tile - workload.tiled_sizes, 0)
    recipe = workload.offsets
    facts = {
        "tile": tuple(workload.tile),
        "overhang": tuple(zip(before.tolist(), after.tolist(), strict=True)),
        "disjoint": disjoint,
        "in_order": recipe.get("order") == "sorted" or recipe["kind"] == "one_per_item",
    }
    ways = {"windows": Windows(**facts), "elements": Elements(**facts)}
    if len(workload.tile) > 1:
        ways["flat"] = FlatElements(**facts)
    return ways


def _xla_function(op: str, way: Addressing) -> Function:
    store = partial(way.scatter, combine="set")
    return {
        "load": way.gather,
        "store": store,
        "add": partial(way.scatter, combine="add"),
        "copy": lambda dst, src, at: store(dst, way.gather(src, at), at),
    }[op]


def build_box_case(workload: BoxWorkload, **options: object) -> Case:
    op, dtype = workload.op, jnp.dtype(workload.dtype)
    offsets = make_offsets(workload)
    footprint = box_footprint(workload, offsets)
    ways = _addressings(workload, offsets, footprint.is_disjoint)
    elements = ways["elements"]
    peers = {name: _xla_function(op, way) for name, way in ways.items()}

    reference = peers["elements"]
    if op == "add" and jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        peers |= {f"{n}_f32": partial(xla_boxes.add_in_float32, way) for n, way in ways.items()}
        reference = peers["elements_f32"]
    elif op == "store" and not footprint.is_disjoint:
        reference = partial(xla_boxes.ordered_store, elements)
    # Overlapping copies need no order here: both sides use the same offsets, so the tiles agree.
    check = peer_check = differs_from(reference)
    if op == "store" and not footprint.is_disjoint:
        peer_check = partial(xla_boxes.count_unexplained, elements)

    ours = [Form(OURS, _our_function(workload, **options), check)]
    if op in ("store", "copy") and footprint.is_disjoint:
        ours.append(Form(OURS_DISJOINT, _our_function(workload, **options, disjoint=True), check))

    array = jax.ShapeDtypeStruct(tuple(workload.array), dtype)
    tiles = jax.ShapeDtypeStruct((len(offsets), *workload.tile, *workload.carried_sizes), dtype)
    data = {"load": [array], "copy": [array, array]}.get(op, [array, tiles])
    return Case(
        name=workload.name,
        group=workload.group,
        hard_for_xla=workload.hard_for_xla,
        arguments=(*data, offsets),
        forms=(*ours, *peer_forms(peers, peer_check)),
        footprint=footprint,
        reference=reference,
        floor_bytes=footprint.floor_bytes(op),
        donates=op != "load",
        sums=op == "add",
    )
