"""Puts the kernels' choice of path into words, for `explain`."""

from typing import Any, NamedTuple

import _jax_tiles as native
import jax

from jax_tiles import _paths

_VECTOR_BYTES = 16

_KERNELS = {
    "box_copy": "vector copy, tile by tile",
    "box_copy_ordered": "vector copy of what no later tile covers",
    "box_copy_flat": "vector copy of tiles that span the inner axes, as flat runs",
    "box_load_words": "copy word by word",
    "box_store_words": "copy of the words that no later tile covers",
    "box_store_canvas": "copy of each cell's last words, found in shared memory",
    "box_add": "ordered sums, cell by cell",
    "box_add_few": "ordered sums of a few tiles, element by element",
    "box_add_words": "ordered sums of small tiles, word by word",
    "box_add_canvas": "ordered sums, cell by cell in shared memory",
    "row_copy": "vector copy, divided by bytes",
    "row_copy_padded": "vector copy, sequence by sequence",
    "row_copy_heads": "vector copy, head by head",
    "row_transpose": "transposition in shared memory",
    "row_store_warp": "store warp: TMA for full tiles, 32 lanes for tails",
}


class CopyPath(NamedTuple):
    """What the kernels would do, given aligned buffers."""

    path: str
    width: int
    reason: str | None


def describe(name: str, *operands: Any, platform: str, **params: Any) -> CopyPath:
    """The path of the `_kernels` function `name`, given its arguments or their shapes."""
    if name == "row_plan":
        return CopyPath("scan of the offsets (row_plan)", 4, "the table holds int32 values")
    path = _path(name, operands, platform, **params)
    if path.kernel not in _KERNELS:
        return CopyPath(path.kernel, _VECTOR_BYTES, None)

    words = f"{_KERNELS[path.kernel]} ({path.kernel})"
    if platform != "cuda":
        words = "threaded sums" if path.kernel.startswith("box_add") else "threaded copy"
    elif path.plans:
        words += f", after a plan ({name[:3]}_plan)"
    reason = None
    if path.alignment < _VECTOR_BYTES:
        step = "one step on the inner tiled axis" if name.startswith("box") else "a row or head"
        reason = f"{step} is not a multiple of 16 bytes, so a row may start anywhere in a vector"
    return CopyPath(words, path.alignment, reason)


def _path(name: str, operands: Any, platform: str, batch_rank: int, **params: Any) -> _paths.Path:
    if name.startswith("box"):
        boxes = (batch_rank, params["axes"], params["shape"], params["mode"])
        if name == "box_gather":
            return _paths.box_gather(
                operands[0], operands[1], *boxes, params["winners"], params["aligned"]
            )
        dst, source, offsets, source_offsets, _ = operands
        fresh = isinstance(dst, jax.ShapeDtypeStruct)
        return _paths.box_scatter(
            dst,
            fresh,
            source,
            offsets,
            source_offsets,
            *boxes,
            params["combine"],
            params["aligned"],
        )
    tiling = (batch_rank, params["layout"], params["count"], params["rows"])
    if name == "row_gather":
        return _paths.rows(operands[0], operands[1], *tiling, gather=True)
    dst, source, cu_seqlens, _ = operands
    return _paths.rows(
        dst,
        cu_seqlens,
        *tiling,
        fresh=isinstance(dst, jax.ShapeDtypeStruct),
        has_source=source is not None,
        has_tma=platform == "cuda" and native.has_tma(),
    )
