"""N-D tiles: load, store, add and copy."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jax_tiles import _alignment, _box_shapes, _data, _fill, _indices, _options
from jax_tiles._box_primitives import box_gather, box_scatter
from jax_tiles._box_shapes import Shape
from jax_tiles._data import Leaf, PyTree
from jax_tiles._indices import Indices
from jax_tiles._kernels import Combine, Mode
from jax_tiles._options import Implementation
from jax_tiles._value_rules import Rules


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
    tiles, rules = _load(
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
    return rules.enforce(tiles, offsets=starts, extents=extents) if rules else tiles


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
    _options.choice("mode", mode, "drop", "edge", "wrap")
    edges: Mode = "fill" if mode == "drop" else mode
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
    written = set(map(id, jax.tree_util.tree_leaves(dst)))
    result, rules = _copy(
        dst,
        src,
        _indices.for_jit(dst_offsets),
        _indices.for_jit(src_offsets),
        _indices.for_jit(extents),
        overwritten=tuple([id(leaf) in written for leaf in jax.tree_util.tree_leaves(src)]),
        shape=shape,
        axes=axes,
        combine=_store_order(disjoint),
        fill=_fill.freeze(fill_value),
        aligned=_options.flag("aligned", aligned),
        implementation=_options.implementation(implementation),
    )
    if rules:
        return rules.enforce(
            result, dst_offsets=dst_offsets, src_offsets=src_offsets, extents=extents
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
    result, rules = (_add if combine == "add" else _store)(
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
    return rules.enforce(result, offsets=starts, extents=extents) if rules else result


def _offsets_for_jit(
    given: Any, parsed: Indices, name: str, data: PyTree, axes: Shape | None, mode: Mode
) -> list[Indices]:
    """One array for all leaves; or one each, where values beyond int32 wrap around each leaf."""
    narrow = _indices.for_jit(parsed)
    if mode != "wrap" or isinstance(given, jax.Array):
        return [narrow]
    if isinstance(parsed, np.ndarray) and narrow is parsed:
        return [narrow]
    k = _box_shapes.tiled_rank("offsets", parsed, axes)
    each = []
    for leaf in _data.leaves(name, data):
        periods = _box_shapes.sizes_on(leaf.shape, _box_shapes.tiled_axes(leaf, axes, k, mode))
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
) -> tuple[PyTree, Rules | None]:
    k = _box_shapes.tiled_rank("offsets", offsets[0], axes, shape)
    extents = _box_shapes.broadcast_extents(extents, offsets[0].shape)
    tiles, promises = [], []
    leaves = _data.leaves("x", x)
    for i, (leaf, bits) in enumerate(zip(leaves, _fill.for_leaves(fill, x), strict=True)):
        tiled = _box_shapes.tiled_axes(leaf, axes, k, mode)
        if aligned:
            promises.append(_alignment.check_sizes(leaf, tiled, shape))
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
    return _data.like(x, tiles), _alignment.rules(promises, extents, "offsets")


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
    ) -> tuple[PyTree, Rules | None]:
        k = _box_shapes.tiled_rank("offsets", offsets[0], axes)
        extents = _box_shapes.broadcast_extents(extents, offsets[0].shape)
        results, shapes, promises = [], [], []
        for i, (target, source) in enumerate(_data.leaf_pairs(dst, "tiles", tiles)):
            if combine == "add" and not jnp.issubdtype(source.dtype, jnp.number):
                raise TypeError(
                    f"{source.name} has dtype {source.dtype}, which has no sum; convert it to a "
                    "numeric dtype, or use tile_store."
                )
            tiled = _box_shapes.tiled_axes(target, axes, k, mode)
            shape = _box_shapes.tile_shape(target, source, tiled, offsets[0].shape)
            shapes.append((source, shape))
            if aligned:
                promises.append(_alignment.check_sizes(target, tiled, shape))
            result = box_scatter(
                target.operand,
                source.operand,
                _leaf_offsets(offsets, i, target, tiled, mode),
                None,
                extents,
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
        return _data.like(tiles, results), _alignment.rules(promises, extents, "offsets")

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
) -> tuple[PyTree, Rules | None]:
    k = _box_shapes.tiled_rank("dst_offsets", dst_offsets, axes, shape)
    _box_shapes.tiled_rank("src_offsets", src_offsets, axes, shape)
    try:
        index_shape = jnp.broadcast_shapes(dst_offsets.shape, src_offsets.shape)
    except ValueError:
        raise ValueError(
            f"dst_offsets has shape {dst_offsets.shape} and src_offsets has {src_offsets.shape}; "
            "give them batch axes that broadcast together."
        ) from None
    dst_offsets = jnp.broadcast_to(_indices.to_int32(dst_offsets), index_shape)
    src_offsets = jnp.broadcast_to(_indices.to_int32(src_offsets), index_shape)
    extents = _box_shapes.broadcast_extents(extents, index_shape)

    results, promises = [], []
    pairs = _data.leaf_pairs(dst, "src", src)
    for (target, source), bits, shared in zip(
        pairs, _fill.for_leaves(fill, src), overwritten, strict=True
    ):
        tiled = _box_shapes.tiled_axes(target, axes, k)
        _box_shapes.check_carried_sizes(target, source, tiled)
        if aligned:
            promises += [_alignment.check_sizes(leaf, tiled, shape) for leaf in (target, source)]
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
    rules = _alignment.rules(promises, extents, "dst_offsets", "src_offsets")
    return _data.like(src, results), rules


def _leaf_offsets(offsets: list[Indices], i: int, leaf: Leaf, tiled: Shape, mode: Mode) -> Indices:
    periods = _box_shapes.sizes_on(leaf.shape, tiled) if mode == "wrap" else None
    return _indices.to_int32(offsets[i % len(offsets)], periods)
