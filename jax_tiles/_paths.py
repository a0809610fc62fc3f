"""Asks the native module how the kernels would run an operation, given only its shapes."""

import math
from typing import Any, Literal, NamedTuple, get_args

import _jax_tiles as native
import jax
import jax.numpy as jnp

Mode = Literal["fill", "edge", "wrap"]
Combine = Literal["last", "any", "add"]
Layout = Literal["tiles", "head_major", "right", "left"]
Way = Literal["any", "runs", "words", "canvas", "cells", "few"]

TILED = ("tiles", "head_major")


class Path(NamedTuple):
    kernel: str
    alignment: int  # of every address and edge, in bytes, up to 16
    plans: bool
    scratch_bytes: int
    way_number: int = 0

    @property
    def way(self) -> Way:
        """The family of an N-D call's kernel. With "any", the handler chooses."""
        return get_args(Way)[self.way_number]


def batch_shape(batch_rank: int, *operands: Any) -> tuple[int, ...]:
    return jnp.broadcast_shapes(*(operand.shape[:batch_rank] for operand in operands))


def tile_count(offsets: Any, batch_rank: int) -> int:
    return math.prod(offsets.shape[batch_rank:-1])


def _unsized(work: tuple[int, ...], others: tuple[int, ...], needs_plan: bool) -> Path | None:
    """The path of a call that has no work, or sizes that are not known yet."""
    if 0 in work:
        return Path("none", 16, False, 0)
    if any(map(jax.export.is_symbolic_dim, work + others)):
        return Path("chosen at run time", 1, needs_plan, 0)
    return None


def _boxes(
    array: Any,
    source: Any,
    offsets: Any,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    mode: Mode,
    **kind: bool,
) -> Path:
    sizes, source_sizes = array.shape[batch_rank:], source.shape[batch_rank:]
    count = tile_count(offsets, batch_rank)
    items = math.prod(batch_shape(batch_rank, array, offsets))
    written = (size for axis, size in enumerate(sizes) if axis not in axes or not kind["gather"])
    needs_plan = kind["ordered"] or kind["add"] or kind["fresh"]
    if unsized := _unsized((count, items, *shape, *written), sizes + source_sizes, needs_plan):
        return unsized
    itemsize = array.dtype.itemsize
    path = native.box_path(
        array=sizes,
        source=source_sizes,
        axes=axes,
        shape=shape,
        count=count,
        items=items,
        element_bytes=itemsize,
        number_bytes=itemsize // 2
        if jnp.issubdtype(array.dtype, jnp.complexfloating)
        else itemsize,
        integer=jnp.issubdtype(array.dtype, jnp.integer),
        mode=get_args(Mode).index(mode),
        **kind,
    )
    return Path(*path)


def box_gather(
    x: Any,
    offsets: Any,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    mode: Mode,
    winners: bool,
    aligned: bool,
) -> Path:
    kind = {"gather": True, "copies": False, "ordered": winners, "add": False, "fresh": False}
    return _boxes(x, x, offsets, batch_rank, axes, shape, mode, **kind, aligned=aligned)


def box_scatter(
    dst: Any,
    fresh: bool,
    source: Any,
    offsets: Any,
    source_offsets: Any,
    batch_rank: int,
    axes: tuple[int, ...],
    shape: tuple[int, ...],
    mode: Mode,
    combine: Combine,
    aligned: bool,
) -> Path:
    kind = {
        "gather": False,
        "copies": source_offsets is not None,
        "ordered": combine == "last" and source is not None,
        "add": combine == "add",
        "fresh": fresh,
        "aligned": aligned,
    }
    read = dst if source_offsets is None else source
    return _boxes(dst, read, offsets, batch_rank, axes, shape, mode, **kind)


def rows(
    packed: Any,
    cu_seqlens: Any,
    batch_rank: int,
    layout: Layout,
    count: int,
    rows: int,
    *,
    gather: bool = False,
    fresh: bool = False,
    has_source: bool = True,
    has_tma: bool = False,
) -> Path:
    total_rows, *row = packed.shape[batch_rank:]
    items = math.prod(batch_shape(batch_rank, packed, cu_seqlens))
    sequences = cu_seqlens.shape[-1] - 1
    if unsized := _unsized((count, rows, items, *row), (total_rows, sequences), True):
        return unsized
    heads = row.pop(0) if layout == "head_major" and row else 1
    path = native.row_path(
        total_rows=total_rows,
        sequences=sequences,
        count=count,
        rows=rows,
        heads=heads,
        head_bytes=math.prod(row) * packed.dtype.itemsize,
        items=items,
        tiled=layout in TILED,
        gather=gather,
        has_source=has_source,
        fresh=fresh,
        has_tma=has_tma,
    )
    return Path(*path)
