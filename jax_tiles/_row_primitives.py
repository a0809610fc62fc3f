"""`row_gather` and `row_scatter`, each the other's transpose, and `row_plan`."""

from collections.abc import Sequence
from typing import Any

import jax

from jax_tiles import _fill, _kernels
from jax_tiles._kernels import Layout
from jax_tiles._primitive import MappedAxis, TilePrimitive, check_tile_count, full_batch, new_like
from jax_tiles._sharding import Labels, Signature, batch_labels


def tiles_shape(packed: Sequence[Any], layout: Layout, count: Any, rows: Any) -> tuple[Any, ...]:
    if layout == "head_major":
        return (count, packed[1], rows, *packed[2:])
    return (count, rows, *packed[1:])


def _check_counts(batch: tuple[int, ...], cu_seqlens: Any, count: int) -> None:
    check_tile_count((*batch, count), _kernels.MAX_TILES)
    check_tile_count((*batch, cu_seqlens.shape[-1] - 1), _kernels.MAX_SEQUENCES, "sequences")


class _Geometry:
    """The shapes and axis labels of a call on `packed[*B, T, ...]`."""

    def __init__(self, packed: Any, cu_seqlens: Any, params: dict[str, Any]) -> None:
        batch_rank, self.layout = params["batch_rank"], params["layout"]
        self.batch = full_batch(batch_rank, packed, cu_seqlens)
        _check_counts(self.batch, cu_seqlens, params["count"])
        sizes = packed.shape[batch_rank:]
        self.tiles_shape = self.batch + tiles_shape(
            sizes, self.layout, params["count"], params["rows"]
        )
        self.axis_labels: Labels = tuple(("axis", i) for i in range(len(sizes)))
        self.indices = (*batch_labels(cu_seqlens, self.batch), None)

    def packed(self, operand: Any) -> Labels:
        return batch_labels(operand, self.batch) + self.axis_labels

    def tiles(self, operand: Any) -> Labels:
        within = tiles_shape(self.axis_labels, self.layout, None, None)
        return batch_labels(operand, self.batch) + within


def _can_carry(dim: int | None, params: dict[str, Any]) -> bool:
    """Whether a mapped axis at `dim` of the packed array is just part of each row."""
    return dim is not None and dim > params["batch_rank"] + (params["layout"] == "head_major")


class _RowGather(TilePrimitive):
    num_data = 1

    def signature(self, *operands: Any, **params: Any) -> Signature:
        x, cu_seqlens, _ = operands
        rows = _Geometry(x, cu_seqlens, params)
        return Signature(
            operands=[rows.packed(x), rows.indices, rows.indices],
            result=rows.tiles(None),
            shapes=[rows.tiles_shape],
            tiles_shape=rows.tiles_shape,
        )

    def cotangent(self, position: int, ct: jax.Array, *operands: Any, **params: Any) -> jax.Array:
        x, *indices = operands
        del params["fill"]
        return row_scatter(new_like(x, ct.shape[: params["batch_rank"]]), ct, *indices, **params)

    def batch(self, axis: MappedAxis, *operands: Any, **params: Any) -> tuple[Any, Any]:
        dim = axis.dims[0]
        if dim is not None and _can_carry(dim, params) and not axis.maps_any(1):
            return self(*operands, **params), dim + 1
        return self.batch_on_new_axis(axis, operands, **params)


class _RowScatter(TilePrimitive):
    num_data = 2

    def signature(self, *operands: Any, **params: Any) -> Signature:
        dst, source, cu_seqlens, _ = operands
        rows = _Geometry(dst, cu_seqlens, params)
        return Signature(
            operands=[rows.packed(dst), rows.tiles(source), rows.indices, rows.indices],
            result=rows.packed(dst),
            shapes=[dst.shape],
            tiles_shape=rows.tiles_shape,
            whole=rows.axis_labels[:1],
        )

    def cotangent(self, position: int, ct: jax.Array, *operands: Any, **params: Any) -> jax.Array:
        indices = operands[2:]
        if position == 0:
            return self(ct, None, *indices, **params)
        return row_gather(ct, *indices, fill=_fill.zero(ct.dtype), **params)

    def batch(self, axis: MappedAxis, *operands: Any, **params: Any) -> tuple[Any, Any]:
        dst, source, *indices = operands
        dim, source_dim = axis.dims[:2]
        if dim is None and source_dim is not None:
            dim = source_dim - 1
        if dim is not None and _can_carry(dim, params) and not axis.maps_any(2):
            data = axis.place(0, dst, dim), axis.place(1, source, dim + 1)
            return self(*data, *indices, **params), dim
        return self.batch_on_new_axis(axis, operands, **params)


class _RowPlan(TilePrimitive):
    multiple_results = True

    def signature(self, *operands: Any, **params: Any) -> Signature:
        cu_seqlens, _ = operands
        batch = full_batch(len(cu_seqlens.shape) - 1, cu_seqlens)
        _check_counts(batch, cu_seqlens, params["count"])
        labels = (*batch_labels(cu_seqlens, batch), None)
        return Signature(
            operands=[labels, labels],
            result=labels,
            shapes=[*[(*batch, params["count"])] * 3, cu_seqlens.shape],
        )

    def batch(self, axis: MappedAxis, *operands: Any, **params: Any) -> tuple[Any, Any]:
        columns = self(*[axis.place(i, operand, 0) for i, operand in enumerate(operands)], **params)
        return columns, [0] * len(columns)


row_gather = _RowGather("row_gather")
row_scatter = _RowScatter("row_scatter")
row_plan = _RowPlan("row_plan")
