"""Packed sequences: to and from tiles, and to and from a padded batch."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

from jax_tiles import _data, _fill, _indices, _options
from jax_tiles._data import Leaf, PyTree
from jax_tiles._indices import Indices
from jax_tiles._kernels import Layout
from jax_tiles._options import Implementation
from jax_tiles._row_primitives import row_gather, row_plan, row_scatter, tiles_shape
from jax_tiles._sequences import Sequences
from jax_tiles._value_rules import Rules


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
    return _call(
        _ragged_load,
        cu_seqlens,
        lengths,
        _data.for_jit("x", x),
        _options.size("tile_rows", tile_rows, least=1),
        _optional_count(num_tiles),
        _tile_layout(head_major),
        _fill.freeze(fill_value),
        _options.implementation(implementation),
    )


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
    return _call(
        _ragged_store,
        cu_seqlens,
        lengths,
        _data.for_jit("dst", dst, may_be_new=True),
        _data.for_jit("tiles", tiles),
        _tile_layout(head_major),
        _options.implementation(implementation),
    )


def tile_table(
    cu_seqlens: Any,
    tile_rows: int,
    total_rows: int,
    *,
    lengths: Any = None,
    num_tiles: int | None = None,
) -> TileTable:
    """The tiles that `ragged_load` would cut from `total_rows` rows, for use in other kernels."""
    return _call(
        _tile_table,
        cu_seqlens,
        lengths,
        _options.size("tile_rows", tile_rows, least=1),
        _options.size("total_rows", total_rows),
        _optional_count(num_tiles),
    )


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
    return _call(
        _unpack,
        cu_seqlens,
        lengths,
        _data.for_jit("x", x),
        _options.size("max_length", max_length),
        _padded_layout(padding_side),
        _options.flag("truncate", truncate),
        _fill.freeze(fill_value),
        _options.implementation(implementation),
    )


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
    return _call(
        _pack,
        cu_seqlens,
        lengths,
        _data.for_jit("padded", padded),
        _options.size("total_rows", total_rows),
        _padded_layout(padding_side),
        _options.flag("truncate", truncate),
        _options.implementation(implementation),
    )


def _call(body: Callable[..., tuple[Any, Rules]], cu_seqlens: Any, lengths: Any, *rest: Any) -> Any:
    """Runs a jitted body. Its rules are those of any one leaf, since leaves share their sizes."""
    cu_seqlens = _indices.parse("cu_seqlens", cu_seqlens)
    lengths = _indices.parse_optional("lengths", lengths)
    result, rules = body(_indices.for_jit(cu_seqlens), _indices.for_jit(lengths), *rest)
    return rules.enforce(result, cu_seqlens=cu_seqlens, lengths=lengths)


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
    fill: _fill.Fill,
    implementation: Implementation,
    **limits: int | None,
) -> tuple[PyTree, Rules]:
    leaves = _data.leaves("x", x)
    _check_packed(leaves)
    results, rules = [], Rules()
    for leaf, bits in zip(leaves, _fill.for_leaves(fill, x), strict=True):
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
        rules = sequences.rules(leaf.shape[0], **limits)
    return _data.like(x, results), rules


@_options.staged("ragged_load", "tile_rows", "num_tiles", "layout", "fill", "implementation")
def _ragged_load(
    cu_seqlens: Indices,
    lengths: Indices | None,
    x: PyTree,
    tile_rows: int,
    num_tiles: int | None,
    layout: Layout,
    fill: _fill.Fill,
    implementation: Implementation,
) -> tuple[PyTree, Rules]:
    sequences = Sequences.of(cu_seqlens, lengths)
    limits = {"tile_rows": tile_rows, "num_tiles": num_tiles}
    return _gather(x, sequences, layout, num_tiles, tile_rows, fill, implementation, **limits)


@_options.staged("unpack", "max_length", "layout", "truncate", "fill", "implementation")
def _unpack(
    cu_seqlens: Indices,
    lengths: Indices | None,
    x: PyTree,
    max_length: int,
    layout: Layout,
    truncate: bool,
    fill: _fill.Fill,
    implementation: Implementation,
) -> tuple[PyTree, Rules]:
    sequences = Sequences.of(cu_seqlens, lengths)
    limits = {} if truncate else {"max_length": max_length}
    return _gather(x, sequences, layout, sequences.size, max_length, fill, implementation, **limits)


def _scatter(
    pairs: list[tuple[Leaf, Leaf]],
    sequences: Sequences,
    layout: Layout,
    implementation: Implementation,
) -> list[jax.Array]:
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
    cu_seqlens: Indices,
    lengths: Indices | None,
    dst: PyTree,
    tiles: PyTree,
    layout: Layout,
    implementation: Implementation,
) -> tuple[PyTree, Rules]:
    sequences, rules = Sequences.of(cu_seqlens, lengths), Rules()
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
        rules = sequences.rules(target.shape[0], tile_rows=rows, num_tiles=source.shape[0])
    return _data.like(tiles, _scatter(pairs, sequences, layout, implementation)), rules


@_options.staged("pack", "total_rows", "layout", "truncate", "implementation")
def _pack(
    cu_seqlens: Indices,
    lengths: Indices | None,
    padded: PyTree,
    total_rows: int,
    layout: Layout,
    truncate: bool,
    implementation: Implementation,
) -> tuple[PyTree, Rules]:
    sequences, rules = Sequences.of(cu_seqlens, lengths), Rules()
    pairs = []
    for source in _data.leaves("padded", padded):
        if len(source.shape) < 2 or source.shape[0] != sequences.size:
            raise ValueError(
                f"{source.name} has shape {source.shape}, but cu_seqlens has {sequences.size} "
                f"sequences; pass [{sequences.size}, max_length, ...]."
            )
        new = jax.ShapeDtypeStruct((total_rows, *source.shape[2:]), source.dtype)
        pairs.append((Leaf("the result", new.shape, new.dtype, new), source))
        rules = sequences.rules(total_rows, max_length=None if truncate else source.shape[1])
    return _data.like(padded, _scatter(pairs, sequences, layout, implementation)), rules


@_options.staged("tile_table", "tile_rows", "total_rows", "num_tiles")
def _tile_table(
    cu_seqlens: Indices,
    lengths: Indices | None,
    tile_rows: int,
    total_rows: int,
    num_tiles: int | None,
) -> tuple[TileTable, Rules]:
    sequences = Sequences.of(cu_seqlens, lengths)
    count = sequences.most_tiles(total_rows, tile_rows) if num_tiles is None else num_tiles
    columns = row_plan(
        *sequences, total_rows=total_rows, count=count, rows=tile_rows, implementation=None
    )
    rules = sequences.rules(total_rows, tile_rows=tile_rows, num_tiles=num_tiles)
    return TileTable(*columns), rules
