"""Packed sequences: to and from tiles, and to and from a padded batch."""

from typing import Any, Literal, NamedTuple

import jax

from jax_tiles import _data, _fill, _options
from jax_tiles._data import Leaf, PyTree
from jax_tiles._kernels import Layout
from jax_tiles._options import Implementation
from jax_tiles._row_primitives import row_gather, row_plan, row_scatter, tiles_shape
from jax_tiles._sequences import Sequences


class TileTable(NamedTuple):
    """Where each tile of a packed array lies. All fields are int32.

    Attributes:
      sequence: each tile's sequence, or the number of sequences for a spare tile.
      start: each tile's first row, or `total_rows` for a spare tile.
      rows: each tile's live rows, or 0 for a spare tile.
      first_tile: `[S + 1]`, the number of live tiles before each sequence, and then their total.
    """

    sequence: jax.Array
    start: jax.Array
    rows: jax.Array
    first_tile: jax.Array


def ragged_load(
    x: PyTree,
    cu_seqlens: Any,
    tile_rows: int,
    *,
    lengths: Any = None,
    num_tiles: int | None = None,
    head_major: bool = False,
    fill_value: Any = 0,
    implementation: Implementation = None,
) -> PyTree:
    """Cuts each packed sequence into tiles of `tile_rows` rows.

    Args:
      x: packed rows `[T, ...]`, or a pytree of them.
      cu_seqlens: integers `[S + 1]`; sequence `i` is rows `cu_seqlens[i]:cu_seqlens[i + 1]`. The
        end may be padded with repeats or with -1.
      tile_rows: the rows in a tile. Only a sequence's last tile can be partial.
      lengths: integers `[S]`, to use only each sequence's first rows.
      num_tiles: the tiles to return. The default is enough for any `cu_seqlens`.
      head_major: turns `x[T, H, ...]` into `[num_tiles, H, tile_rows, ...]`.
      fill_value: for rows past a sequence's end. A concrete scalar, or a pytree prefix of `x`.
      implementation: `"ffi"` for the kernels, `"xla"` for plain `lax`, or None to pick.

    Returns:
      Tiles `[num_tiles, tile_rows, ...]`, in the order of the sequences.
    """
    sequences = Sequences.parse(cu_seqlens, lengths)
    tile_rows = _options.size("tile_rows", tile_rows, least=1)
    num_tiles = _optional_count(num_tiles)
    layout = _tile_layout(head_major)
    tiles = _gather(x, sequences, layout, num_tiles, tile_rows, fill_value, implementation)
    for leaf in _first_leaf(x):
        tiles = sequences.enforce(tiles, leaf.shape[0], tile_rows, num_tiles)
    return tiles


def ragged_store(
    dst: PyTree,
    tiles: PyTree,
    cu_seqlens: Any,
    *,
    lengths: Any = None,
    head_major: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """Writes the live rows of tiles back into packed sequences: the inverse of `ragged_load`.

    `dst` is an array `[T, ...]`, updated in place if it is donated or dead; a
    `jax.ShapeDtypeStruct`, for a new array that is zero elsewhere; or a pytree of those. The other
    arguments are those of `ragged_load`.
    """
    sequences = Sequences.parse(cu_seqlens, lengths)
    layout = _tile_layout(head_major)
    result = _ragged_store(
        _data.for_jit("dst", dst, may_be_new=True),
        _data.for_jit("tiles", tiles),
        sequences.for_jit(),
        layout=layout,
        implementation=_options.implementation(implementation),
    )
    for packed, tiled in zip(_first_leaf(result), _first_leaf(tiles), strict=True):
        rows = _tile_rows(tiled.shape, _leaf_layout(layout, packed.shape))
        result = sequences.enforce(result, packed.shape[0], rows, tiled.shape[0])
    return result


def tile_table(
    cu_seqlens: Any,
    tile_rows: int,
    total_rows: int,
    *,
    lengths: Any = None,
    num_tiles: int | None = None,
) -> TileTable:
    """The tiles that `ragged_load` would cut from `total_rows` rows, for use in other kernels."""
    sequences = Sequences.parse(cu_seqlens, lengths)
    tile_rows = _options.size("tile_rows", tile_rows, least=1)
    total_rows = _options.size("total_rows", total_rows)
    num_tiles = _optional_count(num_tiles)
    table = _tile_table(sequences.for_jit(), total_rows=total_rows, count=num_tiles, rows=tile_rows)
    return sequences.enforce(table, total_rows, tile_rows, num_tiles)


def unpack(
    x: PyTree,
    cu_seqlens: Any,
    max_length: int,
    *,
    lengths: Any = None,
    padding_side: Literal["right", "left"] = "right",
    truncate: bool = False,
    fill_value: Any = 0,
    implementation: Implementation = None,
) -> PyTree:
    """Turns packed sequences `[T, ...]` into a padded batch `[S, max_length, ...]`.

    `padding_side` is where `fill_value` goes. `truncate=True` allows longer sequences, which lose
    their rows on that side. The other arguments are those of `ragged_load`.
    """
    sequences = Sequences.parse(cu_seqlens, lengths)
    max_length = _options.size("max_length", max_length)
    layout = _padded_layout(padding_side)
    truncate = _options.flag("truncate", truncate)
    padded = _gather(x, sequences, layout, None, max_length, fill_value, implementation)
    for leaf in _first_leaf(x):
        padded = sequences.enforce(
            padded, leaf.shape[0], max_length=None if truncate else max_length
        )
    return padded


def pack(
    padded: PyTree,
    cu_seqlens: Any,
    total_rows: int,
    *,
    lengths: Any = None,
    padding_side: Literal["right", "left"] = "right",
    truncate: bool = False,
    implementation: Implementation = None,
) -> PyTree:
    """Turns a padded batch `[S, max_length, ...]` into packed sequences `[total_rows, ...]`.

    This is the transpose of `unpack`, and takes its arguments. Rows that get no value are zero.
    """
    sequences = Sequences.parse(cu_seqlens, lengths)
    total_rows = _options.size("total_rows", total_rows)
    truncate = _options.flag("truncate", truncate)
    packed = _pack(
        _data.for_jit("padded", padded),
        sequences.for_jit(),
        total_rows=total_rows,
        layout=_padded_layout(padding_side),
        implementation=_options.implementation(implementation),
    )
    for leaf in _first_leaf(padded):
        packed = sequences.enforce(
            packed, total_rows, max_length=None if truncate else leaf.shape[1]
        )
    return packed


def _first_leaf(data: PyTree) -> list[Any]:
    """Stands for all leaves, which share their sizes. An empty pytree has none."""
    return jax.tree.leaves(data)[:1]


def _optional_count(num_tiles: int | None) -> int | None:
    return None if num_tiles is None else _options.size("num_tiles", num_tiles)


def _tile_layout(head_major: bool) -> Layout:
    return "head_major" if _options.flag("head_major", head_major) else "tiles"


def _padded_layout(padding_side: str) -> Layout:
    return _options.choice("padding_side", padding_side, "right", "left")


def _leaf_layout(layout: Layout, packed_shape: tuple[int, ...]) -> Layout:
    return "tiles" if layout == "head_major" and len(packed_shape) == 1 else layout


def _tile_rows(shape: tuple[int, ...], layout: Layout) -> int:
    return shape[2 if layout == "head_major" else 1]


def _check_packed(leaves: list[Leaf]) -> None:
    for leaf in leaves:
        if not leaf.shape:
            raise ValueError(f"{leaf.name} has shape (); pass packed rows, of shape [T, ...].")
        leaf.check_indexable(0)
    _data.check_shared("row count", [(leaf, leaf.shape[0]) for leaf in leaves])


def _gather(
    x: PyTree,
    sequences: Sequences,
    layout: Layout,
    count: int | None,
    rows: int,
    fill_value: Any,
    implementation: Implementation,
) -> PyTree:
    padded = layout in ("right", "left")
    return (_unpack if padded else _ragged_load)(
        _data.for_jit("x", x),
        sequences.for_jit(),
        layout=layout,
        count=sequences.size if padded else count,
        rows=rows,
        fill=_fill.freeze(fill_value),
        implementation=_options.implementation(implementation),
    )


def _staged_gather(name: str) -> Any:
    @_options.staged(name, "layout", "count", "rows", "fill", "implementation")
    def gather(
        x: PyTree,
        sequences: Sequences,
        *,
        layout: Layout,
        count: int | None,
        rows: int,
        fill: _fill.Fill,
        implementation: Implementation,
    ) -> PyTree:
        sequences = sequences.to_int32()
        leaves = _data.leaves("x", x)
        _check_packed(leaves)
        results = []
        for leaf, bits in zip(leaves, fill.for_leaves(x), strict=True):
            result = row_gather(
                leaf.operand,
                *sequences,
                batch_rank=0,
                layout=_leaf_layout(layout, leaf.shape),
                count=sequences.most_tiles(leaf.shape[0], rows) if count is None else count,
                rows=rows,
                fill=bits,
                implementation=implementation,
            )
            results.append(leaf.restore(result))
        return _data.like(x, results)

    return gather


_ragged_load = _staged_gather("ragged_load")
_unpack = _staged_gather("unpack")


def _scatter(
    pairs: list[tuple[Leaf, Leaf]],
    sequences: Sequences,
    layout: Layout,
    implementation: Implementation,
) -> list[jax.Array]:
    sequences = sequences.to_int32()
    results, sizes = [], []
    for target, source in pairs:
        own_layout = _leaf_layout(layout, target.shape)
        count, rows = source.shape[0], _tile_rows(source.shape, own_layout)
        sizes.append((source, (count, _options.size(f"The row count of {source.name}", rows))))
        result = row_scatter(
            target.operand,
            source.operand,
            *sequences,
            batch_rank=0,
            layout=own_layout,
            count=count,
            rows=rows,
            implementation=implementation,
        )
        results.append(target.place(source.restore(result)))
    _data.check_shared("(count, rows)", sizes)
    return results


@_options.staged("ragged_store", "layout", "implementation")
def _ragged_store(
    dst: PyTree,
    tiles: PyTree,
    sequences: Sequences,
    *,
    layout: Layout,
    implementation: Implementation,
) -> PyTree:
    pairs = _data.leaf_pairs(dst, "tiles", tiles)
    _check_packed([target for target, _ in pairs])
    for target, source in pairs:
        own_layout = _leaf_layout(layout, target.shape)
        rows = _tile_rows(source.shape, own_layout) if len(source.shape) > len(target.shape) else 0
        if rows == 0 or source.shape != tiles_shape(
            target.shape, own_layout, source.shape[0], rows
        ):
            expected = tiles_shape(target.shape, own_layout, "num_tiles", "tile_rows")
            raise ValueError(
                f"{source.name} has shape {source.shape}, but {target.name} of shape "
                f"{target.shape} with head_major={layout == 'head_major'} calls for "
                f"[{', '.join(map(str, expected))}], where tile_rows is at least 1."
            )
    return _data.like(tiles, _scatter(pairs, sequences, layout, implementation))


@_options.staged("pack", "total_rows", "layout", "implementation")
def _pack(
    padded: PyTree,
    sequences: Sequences,
    *,
    total_rows: int,
    layout: Layout,
    implementation: Implementation,
) -> PyTree:
    pairs = []
    for source in _data.leaves("padded", padded):
        if len(source.shape) < 2 or source.shape[0] != sequences.size:
            raise ValueError(
                f"{source.name} has shape {source.shape}, but cu_seqlens has {sequences.size} "
                f"sequences; pass [{sequences.size}, max_length, ...]."
            )
        new = jax.ShapeDtypeStruct((total_rows, *source.shape[2:]), source.dtype)
        pairs.append((Leaf("the result", new.shape, new.dtype, new), source))
    return _data.like(padded, _scatter(pairs, sequences, layout, implementation))


@_options.staged("tile_table", "total_rows", "count", "rows")
def _tile_table(
    sequences: Sequences, *, total_rows: int, count: int | None, rows: int
) -> TileTable:
    count = sequences.most_tiles(total_rows, rows) if count is None else count
    columns = row_plan(
        *sequences.to_int32(), total_rows=total_rows, count=count, rows=rows, implementation=None
    )
    return TileTable(*columns)
