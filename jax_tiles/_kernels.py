"""The native handlers, as traceable functions. Only the lowering calls these.

Every operand starts with `batch_rank` batch axes. On each, the result and `dst` have the full
size; the data that is only read has that size or 1; and the index arguments, which all share one
batch shape, have that size or 1. Index arguments are int32. `fill` is one element's bytes.

A GPU plan is a custom call of its own that depends on the indices alone, so XLA shares it between
the leaves of a pytree, and between an operation and its transpose.
"""

import functools
from pathlib import Path
from typing import Any, Literal

import _jax_tiles as native
import jax
import jax.numpy as jnp
import numpy as np

from jax_tiles import _paths
from jax_tiles._describe import CopyPath as CopyPath
from jax_tiles._describe import describe as describe
from jax_tiles._paths import Combine as Combine
from jax_tiles._paths import Layout as Layout
from jax_tiles._paths import Mode as Mode

Platform = Literal["cpu", "cuda"]

PlanUse = Literal["order", "rivals", "sums"]
_PLAN_USE: dict[Combine, PlanUse] = {"any": "order", "last": "rivals", "add": "sums"}

MAX_TILED_AXES: int = native.MAX_TILED_AXES
MAX_BATCH_AXES: int = native.MAX_BATCH_AXES
MAX_TILES = 2**31 - 1
MAX_ORDERED_TILES: int = native.MAX_PLANNED_TILES
MAX_SEQUENCES: int = native.MAX_SEQUENCES

for _platform, _handlers in [("cpu", native.CPU_HANDLERS), ("CUDA", native.CUDA_HANDLERS)]:
    for _name, _handler in _handlers.items():
        jax.ffi.register_ffi_target(f"jax_tiles_{_name}", _handler, platform=_platform)


@functools.cache
def cuda_problem() -> str | None:
    """Why the CUDA kernels cannot run in this process, or None if they can."""
    return native.cuda_problem()


def built_with_cuda() -> bool:
    return bool(native.CUDA_HANDLERS)


def include_dir() -> str:
    """The folder that holds `jax_tiles/*.cuh`."""
    return str(Path(native.__file__).parent / "jax_tiles" / "include")


def _call(
    name: str,
    results: list[jax.ShapeDtypeStruct],
    operands: dict[str, Any],
    batch_rank: int,
    **attributes: Any,
) -> list[jax.Array]:
    """Calls a handler on the operands that are arrays. If `dst` is one, it must come first."""
    given = {key: value for key, value in operands.items() if isinstance(value, jax.Array)}
    aliases = {0: 0} if "dst" in given else {}
    call = jax.ffi.ffi_call(f"jax_tiles_{name}", results, input_output_aliases=aliases)
    names = " ".join(given)
    return list(
        call(*given.values(), operands=names, batch_rank=np.int64(batch_rank), **attributes)
    )


def _sizes_only(batch_rank: int, *sizes: int) -> jax.Array:
    """An operand whose shape, which has a 0, tells a handler sizes that may be symbolic."""
    return jnp.zeros((1,) * batch_rank + sizes, jnp.int32)


def _placing(axes: tuple[int, ...], shape: tuple[int, ...], mode: Mode) -> dict[str, Any]:
    return {"axes": np.array(axes, np.int64), "shape": np.array(shape, np.int64), "mode": mode}


def _box_plan(
    array: Any,
    offsets: jax.Array,
    extents: jax.Array | None,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    mode: Mode,
    use: PlanUse,
) -> jax.Array:
    tiled = sorted(axes)
    sizes = _sizes_only(batch_rank, 0, *(array.shape[batch_rank + axis] for axis in tiled))
    count = _paths.tile_count(offsets, batch_rank)
    words = count * (len(axes) + native.PLAN_WORDS_PER_TILE) + native.PLAN_SPARE_WORDS
    plan = jax.ShapeDtypeStruct((*offsets.shape[:batch_rank], words), jnp.int32)
    operands = {"offsets": offsets, "extents": extents, "array": sizes}
    placing = _placing(tuple(map(tiled.index, axes)), shape, mode)
    return _call("box_plan", [plan], operands, batch_rank, **placing, use=use)[0]


def box_gather(
    x: jax.Array,
    offsets: jax.Array,
    extents: jax.Array | None,
    *,
    platform: Platform,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    mode: Mode,
    fill: bytes,
    winners: bool,
    aligned: bool,
) -> jax.Array:
    """`x[*B, *A]` and `offsets[*B, *N, k]` give tiles `[*B, *N, *s]`.

    `axes` index `A`, in the order of the offsets. `extents` has the shape of `offsets`. With
    `winners`, elements that a later tile of the same batch item also covers are filled.
    """
    boxes = (batch_rank, axes, shape, mode)
    operands = {"source": x, "offsets": offsets, "extents": extents}
    attributes = _placing(axes, shape, mode)
    if platform == "cuda":
        path = _paths.box_gather(x, offsets, *boxes, winners, aligned)
        attributes["way"] = path.way
        if path.plans:
            use: PlanUse = "rivals" if winners else "order"
            operands["plan"] = _box_plan(x, offsets, extents, *boxes, use)
    sizes = dict(zip(axes, shape, strict=True))
    tile = (sizes.get(axis, size) for axis, size in enumerate(x.shape[batch_rank:]))
    batch = _paths.batch_shape(batch_rank, x, offsets)
    tiles = jax.ShapeDtypeStruct((*batch, *offsets.shape[batch_rank:-1], *tile), x.dtype)
    return _call(
        "box_gather",
        [tiles],
        operands,
        batch_rank,
        **attributes,
        fill=np.frombuffer(fill, np.uint8),
        winners=winners,
        aligned=aligned,
    )[0]


def box_scatter(
    dst: jax.Array | jax.ShapeDtypeStruct,
    source: jax.Array | None,
    offsets: jax.Array,
    source_offsets: jax.Array | None,
    extents: jax.Array | None,
    *,
    platform: Platform,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    combine: Combine,
    mode: Mode,
    fill: bytes,
    aligned: bool,
) -> jax.Array:
    """Writes boxes of `dst`, in place, or of a new array that is zero elsewhere.

    `source` is tiles; or, with `source_offsets`, an array that reads as `fill` outside itself; or
    None, which writes `fill`. `"any"` leaves overlaps unspecified. `"add"` takes only tiles, and
    only it takes a `mode` other than `"fill"`, which here means drop.
    """
    boxes = (batch_rank, axes, shape, mode)
    operands = {
        "dst": dst,
        "source": source,
        "offsets": offsets,
        "source_offsets": source_offsets,
        "extents": extents,
    }
    results = [jax.ShapeDtypeStruct(dst.shape, dst.dtype)]
    attributes = _placing(axes, shape, mode)
    if platform == "cuda":
        fresh = not isinstance(dst, jax.Array)
        path = _paths.box_scatter(
            dst, fresh, source, offsets, source_offsets, *boxes, combine, aligned
        )
        attributes["way"] = path.way
        if path.plans:
            operands["plan"] = _box_plan(dst, offsets, extents, *boxes, _PLAN_USE[combine])
        if path.scratch_bytes:
            results.append(jax.ShapeDtypeStruct((path.scratch_bytes,), jnp.uint8))
    return _call(
        "box_scatter",
        results,
        operands,
        batch_rank,
        **attributes,
        fill=np.frombuffer(fill, np.uint8),
        combine=combine,
        aligned=aligned,
    )[0]


def _tiling_call(
    name: str, shape: tuple[int, ...], operands: dict[str, Any], total_rows: int, rows: int
) -> list[jax.Array]:
    batch_rank = len(shape) - 1
    operands = {**operands, "packed": _sizes_only(batch_rank, total_rows, 0)}
    results = [jax.ShapeDtypeStruct(shape, jnp.int32)] * 3
    return _call(name, results, operands, batch_rank, tile_rows=np.int64(rows))


def _with_row_plan(sequences: dict[str, Any], total_rows: int, rows: int) -> dict[str, Any]:
    """Adds each sequence's cleaned start and, unless `rows` is 0, its first tile."""
    shape = sequences["cu_seqlens"].shape
    start, first_tile, _ = _tiling_call("row_plan", shape, sequences, total_rows, rows)
    return {**sequences, "start": start, "first_tile": first_tile}


def _sequences(
    path: _paths.Path | None,
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    total_rows: int,
    layout: Layout,
    rows: int,
) -> dict[str, Any]:
    sequences = {"cu_seqlens": cu_seqlens, "lengths": lengths}
    if path is None or not path.plans:
        return sequences
    return _with_row_plan(sequences, total_rows, rows if layout in _paths.TILED else 0)


def row_gather(
    x: jax.Array,
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    *,
    platform: Platform,
    batch_rank: int,
    layout: Layout,
    count: int,
    rows: int,
    fill: bytes,
) -> jax.Array:
    """`x[*B, T, ...]` gives `[*B, count, rows, ...]`, or `[*B, count, H, rows, ...]`.

    `count` is the number of tiles, or of sequences for the padded layouts `"right"` and `"left"`.
    The handlers clean `cu_seqlens[*B, S+1]` and `lengths[*B, S]` themselves.
    """
    total_rows, *row = x.shape[batch_rank:]
    row.insert(int(layout == "head_major"), rows)
    batch = _paths.batch_shape(batch_rank, x, cu_seqlens)
    padded = jax.ShapeDtypeStruct((*batch, count, *row), x.dtype)
    path = None
    if platform == "cuda":
        path = _paths.rows(x, cu_seqlens, batch_rank, layout, count, rows, gather=True)
    operands = {"source": x, **_sequences(path, cu_seqlens, lengths, total_rows, layout, rows)}
    element = np.frombuffer(fill, np.uint8)
    return _call("row_gather", [padded], operands, batch_rank, layout=layout, fill=element)[0]


def row_scatter(
    dst: jax.Array | jax.ShapeDtypeStruct,
    source: jax.Array | None,
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    *,
    platform: Platform,
    batch_rank: int,
    layout: Layout,
    count: int,
    rows: int,
) -> jax.Array:
    """The transpose of `row_gather`, into `dst` or a new array. No `source` writes zeros."""
    path = None
    if platform == "cuda":
        fresh = not isinstance(dst, jax.Array)
        path = _paths.rows(dst, cu_seqlens, batch_rank, layout, count, rows, fresh=fresh)
    operands = {
        "dst": dst,
        "source": source,
        "zeros": _sizes_only(batch_rank, count, rows, 0) if source is None else None,
        **_sequences(path, cu_seqlens, lengths, dst.shape[batch_rank], layout, rows),
    }
    packed = jax.ShapeDtypeStruct(dst.shape, dst.dtype)
    return _call("row_scatter", [packed], operands, batch_rank, layout=layout)[0]


def row_plan(
    cu_seqlens: jax.Array,
    lengths: jax.Array | None,
    *,
    platform: Platform,
    total_rows: int,
    count: int,
    rows: int,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The tile table: sequence, start and rows `[*B, count]`, and first_tile `[*B, S+1]`."""
    plan = _with_row_plan({"cu_seqlens": cu_seqlens, "lengths": lengths}, total_rows, rows)
    shape = (*cu_seqlens.shape[:-1], count)
    sequence, start, live_rows = _tiling_call("row_list_tiles", shape, plan, total_rows, rows)
    return sequence, start, live_rows, plan["first_tile"]
