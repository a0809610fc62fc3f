"""`box_gather` and `box_scatter`, each the other's transpose."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_tiles import _fill, _kernels
from jax_tiles._primitive import MappedAxis, TilePrimitive, check_tile_count, full_batch, new_like
from jax_tiles._sharding import Labels, Signature, batch_labels, is_array


def with_sizes(shape: Sequence[Any], axes: Sequence[int], sizes: Sequence[Any]) -> tuple[Any, ...]:
    replacements = dict(zip(axes, sizes, strict=True))
    return tuple(replacements.get(axis, size) for axis, size in enumerate(shape))


class _Geometry:
    """The shapes and axis labels of a call on `array[*B, *A]` with `offsets[*B, *N, k]`."""

    def __init__(self, array: Any, offsets: Any, ordered: bool, params: dict[str, Any]) -> None:
        batch_rank, axes = params["batch_rank"], params["axes"]
        if len(axes) > _kernels.MAX_TILED_AXES:
            raise ValueError(
                f"offsets has {len(axes)} tiled axes, and the limit is "
                f"{_kernels.MAX_TILED_AXES}; leave out those that a tile covers whole."
            )
        self.batch = full_batch(batch_rank, array, offsets)
        tile_batch, sizes = offsets.shape[batch_rank:-1], array.shape[batch_rank:]
        check_tile_count(self.batch + tile_batch, _kernels.MAX_TILES)
        if ordered:
            what = "tiles to order (as adds, gradients of loads, and stores that may overlap do)"
            check_tile_count(self.batch + tile_batch, _kernels.MAX_ORDERED_TILES, what)

        self.tiles_shape = self.batch + tile_batch + with_sizes(sizes, axes, params["shape"])
        self.tile_labels: Labels = tuple(("tile", i) for i in range(len(tile_batch)))
        self.axis_labels: Labels = tuple(("axis", i) for i in range(len(sizes)))
        self.tiled_labels: Labels = tuple(self.axis_labels[axis] for axis in axes)
        self.carried_labels = with_sizes(self.axis_labels, axes, [None] * len(axes))

    def read_array(self, operand: Any) -> Labels:
        return batch_labels(operand, self.batch) + self.carried_labels

    def tiles(self, operand: Any) -> Labels:
        return batch_labels(operand, self.batch) + self.tile_labels + self.carried_labels

    def indices(self, operand: Any) -> Labels:
        return (*batch_labels(operand, self.batch), *self.tile_labels, None)


def _carrying(params: dict[str, Any], dim: int) -> dict[str, Any]:
    """The parameters once the array has one more carried axis, at `dim`."""
    carried = dim - params["batch_rank"]
    return {**params, "axes": tuple(axis + (axis >= carried) for axis in params["axes"])}


def _tile_rank(offsets: jax.Array, params: dict[str, Any]) -> int:
    return offsets.ndim - 1 - params["batch_rank"]


def _add_into_new(array: Any, tiles: Any, offsets: Any, extents: Any, **params: Any) -> jax.Array:
    """The cotangent of an array that `tiles` were loaded from.

    Batch items that shared the array become further tiles, so that it is built only once.
    """
    batch_rank = params["batch_rank"]
    shared = [i for i in range(batch_rank) if array.shape[i] != tiles.shape[i]]

    def fold(operand: Any) -> Any:
        if operand is None or not shared:
            return operand
        sizes = with_sizes(operand.shape, shared, [tiles.shape[i] for i in shared])
        behind = range(batch_rank - len(shared), batch_rank)
        moved = jnp.moveaxis(jnp.broadcast_to(operand, sizes), shared, behind)
        return jnp.expand_dims(moved, shared)

    operands = (new_like(array), fold(tiles), fold(offsets), None, fold(extents))
    return box_scatter(*operands, combine="add", **params)


class _BoxGather(TilePrimitive):
    num_data = 1

    def signature(self, *operands: Any, **params: Any) -> Signature:
        x, offsets, _ = operands
        boxes = _Geometry(x, offsets, params["winners"], params)
        return Signature(
            operands=[boxes.read_array(x), *[boxes.indices(offsets)] * 2],
            result=boxes.tiles(None),
            shapes=[boxes.tiles_shape],
            tiles_shape=boxes.tiles_shape,
            whole=boxes.tile_labels if params["winners"] else (),
        )

    def cotangent(self, position: int, ct: jax.Array, *operands: Any, **params: Any) -> jax.Array:
        x, offsets, extents = operands
        params["fill"] = _fill.zero(ct.dtype)
        if params.pop("winners"):
            new = new_like(x, ct.shape[: params["batch_rank"]])
            return box_scatter(new, ct, offsets, None, extents, combine="last", **params)
        return _add_into_new(x, ct, offsets, extents, **params)

    def batch(self, axis: MappedAxis, *operands: Any, **params: Any) -> tuple[Any, Any]:
        x, offsets, extents = operands
        dim, batch_rank = axis.dims[0], params["batch_rank"]
        if dim is None and not params["winners"]:
            # More tiles from the same array, so that its gradient is one array and not a batch.
            indices = axis.place(1, offsets, batch_rank), axis.place(2, extents, batch_rank)
            return self(x, *indices, **params), batch_rank
        if dim is not None and dim > batch_rank and not axis.maps_any(1):
            return self(*operands, **_carrying(params, dim)), dim + _tile_rank(offsets, params)
        return self.batch_on_new_axis(axis, operands, **params)


class _BoxScatter(TilePrimitive):
    num_data = 2

    def signature(self, *operands: Any, **params: Any) -> Signature:
        dst, source, offsets, source_offsets, _ = operands
        boxes = _Geometry(dst, offsets, params["combine"] != "any", params)
        result = batch_labels(dst, boxes.batch) + boxes.axis_labels
        read = boxes.tiles(source) if source_offsets is None else boxes.read_array(source)
        # Partial sums would round narrow floats twice, and count an existing `dst` once each.
        adds_up = params["combine"] == "add" and not is_array(dst) and dst.dtype.itemsize >= 4
        return Signature(
            operands=[result, read, *[boxes.indices(offsets)] * 3],
            result=result,
            shapes=[dst.shape],
            tiles_shape=boxes.tiles_shape,
            whole=boxes.tiled_labels,
            summed=boxes.tile_labels if adds_up else (),
        )

    def tangent(self, operands: list[Any], tangents: list[Any], **params: Any) -> jax.Array:
        if tangents[1] is None:
            if params["combine"] == "add":
                return tangents[0]
            operands[3] = None
        return super().tangent(operands, tangents, **params)

    def cotangent(self, position: int, ct: jax.Array, *operands: Any, **params: Any) -> jax.Array:
        _, source, offsets, source_offsets, extents = operands
        params["fill"] = _fill.zero(ct.dtype)
        combine = params.pop("combine")
        if position == 0:
            if combine == "add":
                return ct
            return self(ct, None, offsets, None, extents, combine=combine, **params)
        tiles = box_gather(ct, offsets, extents, winners=combine == "last", **params)
        if source_offsets is None:
            return tiles
        return _add_into_new(source, tiles, source_offsets, extents, **params)

    def batch(self, axis: MappedAxis, *operands: Any, **params: Any) -> tuple[Any, Any]:
        dst, source, offsets, source_offsets, _ = operands
        dim, source_dim = axis.dims[:2]
        shift = _tile_rank(offsets, params) if source_offsets is None else 0
        if dim is None and source_dim is not None:
            dim = source_dim - shift
        # Carrying the axis broadcasts an unmapped source: worth it for tiles, not for an array.
        source_follows = source_dim is not None or source_offsets is None
        if (
            dim is not None
            and dim > params["batch_rank"]
            and source_follows
            and not axis.maps_any(2)
        ):
            data = axis.place(0, dst, dim), axis.place(1, source, dim + shift)
            return self(*data, *operands[2:], **_carrying(params, dim)), dim
        return self.batch_on_new_axis(axis, operands, **params)


box_gather = _BoxGather("box_gather")
box_scatter = _BoxScatter("box_scatter")
