"""N-D tiles: load, store, add and copy."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jax_tiles import _data, _fill, _indices, _options, _value_rules
from jax_tiles._box_primitives import box_gather, box_scatter, with_sizes
from jax_tiles._data import Leaf, PyTree
from jax_tiles._dtypes import element_bits
from jax_tiles._indices import Indices
from jax_tiles._kernels import Combine, Mode
from jax_tiles._options import Implementation

Shape = tuple[int, ...]
_ALIGNED_BITS = 128


def tile_load(
    x: PyTree,
    offsets: Any,
    shape: Sequence[int],
    *,
    axes: Sequence[int] | None = None,
    extents: Any = None,
    mode: Literal["fill", "edge", "wrap"] = "fill",
    fill_value: Any = 0,
    aligned: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """Cuts tiles out of `x`.

    Args:
      x: an array, or a pytree of arrays.
      offsets: integers `[*batch, k]`, each tile's first element. Negative is before the array.
      shape: the tile's `k` sizes.
      axes: the `k` tiled axes, by default the first. The other axes are carried whole.
      extents: integers `[..., k]`. Beyond its leading box of this size, a tile is `fill_value`.
      mode: outside `x`, read `fill_value`, the nearest element or the periodic one.
      fill_value: a concrete scalar, or a pytree prefix of `x`.
      aligned: promises that every row of every tile starts and ends on a 16-byte boundary.
      implementation: `"ffi"` for the kernels, `"xla"` for plain `lax`, or None to pick.

    Returns:
      Tiles `[*batch, *s]`, where `s` is `x`'s shape with the tile's sizes on the tiled axes.
    """
    x = _data.for_jit("x", x)
    shape = _options.sizes("shape", shape)
    axes = _options.axes(axes)
    mode = _options.choice("mode", mode, "fill", "edge", "wrap")
    starts = _indices.parse("offsets", offsets)
    extents = _indices.parse_optional("extents", extents)
    tiles = _load(
        x,
        _offsets_for_jit(offsets, starts, "x", x, axes, mode),
        _indices.for_jit(extents),
        shape=shape,
        axes=axes,
        mode=mode,
        fill=_fill.freeze(fill_value),
        aligned=_options.flag("aligned", aligned),
        implementation=_options.implementation(implementation),
    )
    if aligned:
        _enforce_alignment(tiles, starts.ndim - 1, axes, extents, offsets=starts)
    return tiles


def tile_store(
    dst: PyTree,
    tiles: PyTree,
    offsets: Any,
    *,
    axes: Sequence[int] | None = None,
    extents: Any = None,
    disjoint: bool = False,
    aligned: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """Writes tiles into `dst`. Where they overlap, the later one wins.

    Args:
      dst: an array, updated in place if it is donated or dead; a `jax.ShapeDtypeStruct`, for a
        new array that is zero elsewhere; or a pytree of those.
      tiles: `[*batch, *s]`, as `tile_load` returns them.
      offsets: integers `[*batch, k]`. Elements that fall outside `dst` are dropped.
      axes: as for `tile_load`.
      extents: integers `[..., k]`. Only each tile's leading box of this size is written.
      disjoint: promises that no two tiles overlap inside `dst`, which saves ordering them.
      aligned: as for `tile_load`.
      implementation: as for `tile_load`.

    Returns:
      The updated `dst`.
    """
    combine = _store_order(disjoint)
    return _write(dst, tiles, offsets, axes, extents, combine, "fill", aligned, implementation)


def tile_add(
    dst: PyTree,
    tiles: PyTree,
    offsets: Any,
    *,
    axes: Sequence[int] | None = None,
    extents: Any = None,
    mode: Literal["drop", "edge", "wrap"] = "drop",
    aligned: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """Adds tiles to `dst`: the transpose of `tile_load`.

    Floats narrower than float32 are summed in float32 and rounded once. `mode` says where an
    element outside `dst` goes: nowhere, to the nearest cell or to the periodic one. The other
    arguments are those of `tile_store`.
    """
    edges = _options.choice("mode", mode, "drop", "edge", "wrap")
    edges = "fill" if edges == "drop" else edges
    return _write(dst, tiles, offsets, axes, extents, "add", edges, aligned, implementation)


def tile_copy(
    dst: PyTree,
    src: PyTree,
    dst_offsets: Any,
    src_offsets: Any,
    shape: Sequence[int],
    *,
    axes: Sequence[int] | None = None,
    extents: Any = None,
    fill_value: Any = 0,
    disjoint: bool = False,
    aligned: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """`tile_load` from `src` and `tile_store` into `dst`, without the tiles in between.

    The two offset arrays broadcast over their batch axes. `src` may be `dst`; every read then
    sees the old values. The other arguments are those of `tile_load` and `tile_store`.
    """
    dst = _data.for_jit("dst", dst, may_be_new=True)
    src = _data.for_jit("src", src)
    axes = _options.axes(axes)
    dst_offsets = _indices.parse("dst_offsets", dst_offsets)
    src_offsets = _indices.parse("src_offsets", src_offsets)
    extents = _indices.parse_optional("extents", extents)
    shape = _options.sizes("shape", shape)
    written = {id(leaf) for leaf in jax.tree.leaves(dst)}
    result = _copy(
        dst,
        src,
        _indices.for_jit(dst_offsets),
        _indices.for_jit(src_offsets),
        _indices.for_jit(extents),
        overwritten=tuple([id(leaf) in written for leaf in jax.tree.leaves(src)]),
        shape=shape,
        axes=axes,
        combine=_store_order(disjoint),
        fill=_fill.freeze(fill_value),
        aligned=_options.flag("aligned", aligned),
        implementation=_options.implementation(implementation),
    )
    if aligned:
        _enforce_alignment(
            result, 0, axes, extents, shape, dst_offsets=dst_offsets, src_offsets=src_offsets
        )
    return result


def _store_order(disjoint: bool) -> Combine:
    return "any" if _options.flag("disjoint", disjoint) else "last"


def _write(
    dst: PyTree,
    tiles: PyTree,
    offsets: Any,
    axes: Any,
    extents: Any,
    combine: Combine,
    mode: Mode,
    aligned: bool,
    implementation: Implementation,
) -> PyTree:
    dst = _data.for_jit("dst", dst, may_be_new=True)
    tiles = _data.for_jit("tiles", tiles)
    axes = _options.axes(axes)
    starts = _indices.parse("offsets", offsets)
    extents = _indices.parse_optional("extents", extents)
    result = (_add if combine == "add" else _store)(
        dst,
        tiles,
        _offsets_for_jit(offsets, starts, "dst", dst, axes, mode),
        _indices.for_jit(extents),
        axes=axes,
        combine=combine,
        mode=mode,
        aligned=_options.flag("aligned", aligned),
        implementation=_options.implementation(implementation),
    )
    if aligned:
        _enforce_alignment(tiles, starts.ndim - 1, axes, extents, offsets=starts)
    return result


def _offsets_for_jit(
    given: Any, parsed: Indices, name: str, data: PyTree, axes: Shape | None, mode: Mode
) -> list[Indices]:
    """One array for all leaves; or one each, where values beyond int32 wrap around each leaf."""
    narrow = _indices.for_jit(parsed)
    if mode != "wrap" or isinstance(given, jax.Array):
        return [narrow]
    if isinstance(narrow, np.ndarray) and np.array_equal(narrow, parsed):
        return [narrow]
    k = _tiled_rank("offsets", parsed, axes)
    each = []
    for leaf in _data.leaves(name, data):
        periods = _sizes_on(leaf.shape, _tiled_axes(leaf, axes, k, mode))
        each.append(_indices.for_jit(_indices.parse("offsets", given, periods), periods))
    return each or [narrow]


@_options.staged("tile_load", "shape", "axes", "mode", "fill", "aligned", "implementation")
def _load(
    x: PyTree,
    offsets: list[Indices],
    extents: Indices | None,
    *,
    shape: Shape,
    axes: Shape | None,
    mode: Mode,
    fill: _fill.Fill,
    aligned: bool,
    implementation: Implementation,
) -> PyTree:
    k = _tiled_rank("offsets", offsets[0], axes, shape)
    extents = _broadcast_extents(extents, offsets[0].shape)
    tiles = []
    for i, (leaf, bits) in enumerate(zip(_data.leaves("x", x), fill.for_leaves(x), strict=True)):
        tiled = _tiled_axes(leaf, axes, k, mode)
        if aligned:
            _check_aligned_sizes(leaf, tiled, shape)
        loaded = box_gather(
            leaf.operand,
            _leaf_offsets(offsets, i, leaf, tiled, mode),
            extents,
            batch_rank=0,
            axes=tiled,
            shape=shape,
            mode=mode,
            fill=bits,
            winners=False,
            aligned=aligned,
            implementation=implementation,
        )
        tiles.append(leaf.restore(loaded))
    return _data.like(x, tiles)


def _staged_write(name: str) -> Any:
    @_options.staged(name, "axes", "combine", "mode", "aligned", "implementation")
    def write(
        dst: PyTree,
        tiles: PyTree,
        offsets: list[Indices],
        extents: Indices | None,
        *,
        axes: Shape | None,
        combine: Combine,
        mode: Mode,
        aligned: bool,
        implementation: Implementation,
    ) -> PyTree:
        k = _tiled_rank("offsets", offsets[0], axes)
        results, shapes = [], []
        for i, (target, source) in enumerate(_data.leaf_pairs(dst, "tiles", tiles)):
            if combine == "add" and not jnp.issubdtype(source.dtype, jnp.number):
                raise TypeError(
                    f"{source.name} has dtype {source.dtype}, which has no sum; convert it to a "
                    "numeric dtype, or use tile_store."
                )
            tiled = _tiled_axes(target, axes, k, mode)
            shape = _tile_shape(target, source, tiled, offsets[0].shape)
            shapes.append((source, shape))
            if aligned:
                _check_aligned_sizes(target, tiled, shape)
            result = box_scatter(
                target.operand,
                source.operand,
                _leaf_offsets(offsets, i, target, tiled, mode),
                None,
                _broadcast_extents(extents, offsets[0].shape),
                batch_rank=0,
                axes=tiled,
                shape=shape,
                combine=combine,
                mode=mode,
                fill=_fill.zero(source.operand.dtype),
                aligned=aligned,
                implementation=implementation,
            )
            results.append(target.place(source.restore(result)))
        _data.check_shared("tile shape", shapes)
        return _data.like(tiles, results)

    return write


_store = _staged_write("tile_store")
_add = _staged_write("tile_add")


@_options.staged(
    "tile_copy", "overwritten", "shape", "axes", "combine", "fill", "aligned", "implementation"
)
def _copy(
    dst: PyTree,
    src: PyTree,
    dst_offsets: Indices,
    src_offsets: Indices,
    extents: Indices | None,
    *,
    overwritten: tuple[bool, ...],
    shape: Shape,
    axes: Shape | None,
    combine: Combine,
    fill: _fill.Fill,
    aligned: bool,
    implementation: Implementation,
) -> PyTree:
    k = _tiled_rank("dst_offsets", dst_offsets, axes, shape)
    _tiled_rank("src_offsets", src_offsets, axes, shape)
    try:
        index_shape = jnp.broadcast_shapes(dst_offsets.shape, src_offsets.shape)
    except ValueError:
        raise ValueError(
            f"dst_offsets has shape {dst_offsets.shape} and src_offsets has {src_offsets.shape}; "
            "give them batch axes that broadcast together."
        ) from None
    dst_offsets = jnp.broadcast_to(_indices.to_int32(dst_offsets), index_shape)
    src_offsets = jnp.broadcast_to(_indices.to_int32(src_offsets), index_shape)
    extents = _broadcast_extents(extents, index_shape)

    results = []
    pairs = _data.leaf_pairs(dst, "src", src)
    for (target, source), bits, shared in zip(
        pairs, fill.for_leaves(src), overwritten, strict=True
    ):
        tiled = _tiled_axes(target, axes, k)
        _check_carried_sizes(target, source, tiled)
        if aligned:
            _check_aligned_sizes(target, tiled, shape)
            _check_aligned_sizes(source, tiled, shape)
        params = dict(
            batch_rank=0,
            axes=tiled,
            shape=shape,
            mode="fill",
            fill=bits,
            aligned=aligned,
            implementation=implementation,
        )
        values, origins = source.operand, src_offsets
        if shared:
            # XLA would copy the whole array rather than let one call read and overwrite it.
            values, origins = box_gather(values, origins, extents, winners=False, **params), None
        result = box_scatter(
            target.operand, values, dst_offsets, origins, extents, combine=combine, **params
        )
        results.append(target.place(source.restore(result)))
    return _data.like(src, results)


def _sizes_on(shape: Shape, axes: Shape) -> Shape:
    return tuple(shape[axis] for axis in axes)


def _leaf_offsets(offsets: list[Indices], i: int, leaf: Leaf, tiled: Shape, mode: Mode) -> Indices:
    periods = _sizes_on(leaf.shape, tiled) if mode == "wrap" else None
    return _indices.to_int32(offsets[i % len(offsets)], periods)


def _last_axis_hint(name: str) -> str:
    return (
        f"The last axis of {name} holds a tile's position on each tiled axis: for one tiled "
        f"axis, pass {name}[..., None]."
    )


def _tiled_rank(name: str, offsets: Indices, axes: Shape | None, shape: Shape | None = None) -> int:
    if offsets.ndim == 0 or offsets.shape[-1] == 0:
        raise ValueError(
            f"{name} has shape {offsets.shape}, but must be [*batch, k] with k >= 1. "
            + _last_axis_hint(name)
        )
    for option, value in (("shape", shape), ("axes", axes)):
        if value is not None and len(value) != offsets.shape[-1]:
            raise ValueError(
                f"{name} has shape {offsets.shape}, but {option} is {value}, which calls for "
                f"[*batch, {len(value)}]. {_last_axis_hint(name)}"
            )
    return offsets.shape[-1]


def _tiled_axes(leaf: Leaf, axes: Shape | None, k: int, mode: Mode = "fill") -> Shape:
    rank = len(leaf.shape)
    if axes is None and k > rank:
        raise ValueError(
            f"The offsets give positions on {k} axes, but {leaf.name} has shape {leaf.shape}. "
            + _last_axis_hint("offsets")
        )
    tiled = tuple(range(k)) if axes is None else tuple(a + rank if a < 0 else a for a in axes)
    if len(set(tiled) & set(range(rank))) != k:
        raise ValueError(
            f"axes is {axes}, but {leaf.name} has shape {leaf.shape}; name distinct axes of it."
        )
    for axis in tiled:
        leaf.check_indexable(axis)
        if mode != "fill" and leaf.shape[axis] == 0:
            raise ValueError(
                f"mode is {mode!r}, but {leaf.name} has shape {leaf.shape}, with no element on "
                f"tiled axis {axis}; use the default mode."
            )
    return tiled


def _broadcast_extents(extents: Indices | None, index_shape: Shape) -> jax.Array | None:
    if extents is None:
        return None
    sizes = zip(reversed(extents.shape), reversed(index_shape), strict=False)
    if (
        extents.shape[-1:] != index_shape[-1:]
        or extents.ndim > len(index_shape)
        or any(size not in (1, full) for size, full in sizes)
    ):
        raise ValueError(
            f"extents has shape {extents.shape}, but the offsets have {index_shape}; give it a "
            f"last axis of size {index_shape[-1]}, and batch axes that broadcast to theirs."
        )
    return jnp.broadcast_to(_indices.to_int32(extents), index_shape)


def _tile_shape(dst: Leaf, tiles: Leaf, tiled: Shape, index_shape: Shape) -> Shape:
    batch = index_shape[:-1]
    if len(tiles.shape) == len(batch) + len(dst.shape):
        shape = _sizes_on(tiles.shape[len(batch) :], tiled)
        if tiles.shape == batch + with_sizes(dst.shape, tiled, shape):
            for axis in tiled:
                tiles.check_indexable(len(batch) + axis)
            return shape
    expected = batch + with_sizes(dst.shape, tiled, ("*",) * len(tiled))
    raise ValueError(
        f"{tiles.name} has shape {tiles.shape}, but {dst.name} of shape {dst.shape} and offsets "
        f"of shape {index_shape} call for [{', '.join(map(str, expected))}], where * is the "
        f"tile's size. {_last_axis_hint('offsets')}"
    )


def _check_carried_sizes(dst: Leaf, src: Leaf, tiled: Shape) -> None:
    if len(src.shape) != len(dst.shape) or src.shape != with_sizes(
        dst.shape, tiled, _sizes_on(src.shape, tiled)
    ):
        raise ValueError(
            f"{dst.name} has shape {dst.shape} and {src.name} has {src.shape}; they may differ "
            f"only in their sizes on the tiled axes, {tiled}."
        )
    for axis in tiled:
        src.check_indexable(axis)


def _aligned_step(shape: Shape, dtype: Any, inner_axis: int) -> int:
    """The fewest steps along the inner axis that make a multiple of 16 bytes."""
    known = [size for size in shape[inner_axis:][1:] if isinstance(size, int)]
    return _ALIGNED_BITS // math.gcd(_ALIGNED_BITS, element_bits(dtype) * math.prod(known))


def _check_aligned_sizes(leaf: Leaf, tiled: Shape, shape: Shape) -> None:
    inner = max(tiled)
    step = _aligned_step(leaf.shape, leaf.dtype, inner)
    for what, size in (("the tile", shape[tiled.index(inner)]), (leaf.name, leaf.shape[inner])):
        if size % step != 0:
            raise ValueError(
                f"aligned=True needs sizes on axis {inner} of {leaf.name} that are multiples of "
                f"{step} (16 bytes), but {what} has {size}; pad it, or drop aligned."
            )


def _enforce_alignment(
    arrays: PyTree,
    batch_rank: int,
    axes: Shape | None,
    extents: Indices | None,
    shape: Shape | None = None,
    **offsets: Indices,
) -> None:
    """`arrays` are tiles with `batch_rank` leading axes, or whole arrays if `shape` is given."""
    k = next(iter(offsets.values())).shape[-1]
    promises = {}
    for leaf in jax.tree.leaves(arrays):
        sizes = leaf.shape[batch_rank:]
        tiled = [axis % len(sizes) for axis in axes or range(k)]
        inner = max(tiled)
        column = tiled.index(inner)
        step = _aligned_step(sizes, jax.typeof(leaf).dtype, inner)
        if step > 1:
            promises[column, step] = sizes[inner] if shape is None else shape[column]
    for (column, step), size in promises.items():
        for name, values in offsets.items():
            _value_rules.enforce(_value_rules.aligned_offsets, name, values, column, step)
        if extents is not None:
            _value_rules.enforce(
                _value_rules.aligned_extents, "extents", extents, column, step, size
            )
