"""Every operation as a naive NumPy loop, with the package's signatures, and bitwise comparison.

Data is one array, not a pytree. Index values are taken as traced: cleaned, never refused.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np


def _filled(shape, dtype, fill_value):
    if isinstance(fill_value, int) and fill_value == 0:
        return np.zeros(shape, dtype)  # All-zero bits, also where the dtype has no zero.
    return np.full(shape, fill_value, dtype)


def _writable(dst):
    if isinstance(dst, jax.ShapeDtypeStruct):
        return np.zeros(dst.shape, dst.dtype)
    return np.array(dst)


def _tiled_axes(axes, offsets, rank):
    return [axis % rank for axis in (range(np.shape(offsets)[-1]) if axes is None else axes)]


def tiles_shape(array_shape, batch, shape, axes=None):
    sizes = list(array_shape)
    for axis, size in zip(axes or range(len(shape)), shape, strict=True):
        sizes[axis] = size
    return (*batch, *sizes)


def _live_part(offset, extent, sizes, mode):
    """The live elements of one tile, as an index into the tile and an index into the array."""
    in_tile, in_array = [], []
    for first, count, size in zip(offset, extent, sizes, strict=True):
        if first >= 0 and first + count <= size:
            begin, end = first, first + count
        elif mode in ("edge", "wrap"):
            return _folded_part(offset, extent, sizes, mode)
        else:
            begin = max(first, 0)
            end = max(min(first + count, size), begin)
        in_array.append(slice(begin, end))
        in_tile.append(slice(begin - first, end - first))
    return tuple(in_tile), tuple(in_array)


def _folded_part(offset, extent, sizes, mode):
    positions = [
        [i % size if mode == "wrap" else min(max(i, 0), size - 1) for i in range(o, o + count)]
        for o, count, size in zip(offset, extent, sizes, strict=True)
    ]
    return tuple(slice(count) for count in extent), np.ix_(*positions)


def _each_tile(array, tiles, offsets, axes, extents, mode):
    """Yields `(live part of a tile, view of the array, index of that part in the view)`."""
    offsets = np.asarray(offsets)
    axes = _tiled_axes(axes, offsets, array.ndim)
    k, count = len(axes), math.prod(offsets.shape[:-1])
    array = np.moveaxis(array, axes, range(k))
    tiles = tiles.reshape(count, *tiles.shape[offsets.ndim - 1 :])
    tiles = np.moveaxis(tiles, [axis + 1 for axis in axes], range(1, k + 1))
    shape = tiles.shape[1 : k + 1]
    extents = np.broadcast_to(shape if extents is None else extents, offsets.shape)
    for tile, offset, extent in zip(
        tiles, offsets.reshape(-1, k).tolist(), extents.reshape(-1, k).tolist(), strict=True
    ):
        extent = [min(max(live, 0), size) for live, size in zip(extent, shape, strict=True)]
        in_tile, in_array = _live_part(offset, extent, array.shape[:k], mode)
        yield tile[in_tile], array, in_array


def tile_load(x, offsets, shape, *, axes=None, extents=None, mode="fill", fill_value=0, **promises):
    x = np.asarray(x)
    tiles = _filled(tiles_shape(x.shape, np.shape(offsets)[:-1], shape, axes), x.dtype, fill_value)
    for part, array, index in _each_tile(x, tiles, offsets, axes, extents, mode):
        part[...] = array[index]
    return tiles


def tile_store(dst, tiles, offsets, *, axes=None, extents=None, **promises):
    result = _writable(dst)
    for part, array, index in _each_tile(result, np.asarray(tiles), offsets, axes, extents, "drop"):
        array[index] = part
    return result


def tile_add(dst, tiles, offsets, *, axes=None, extents=None, mode="drop", **promises):
    result = _writable(dst)
    narrow = jnp.issubdtype(result.dtype, jnp.floating) and result.itemsize < 4
    where = (offsets, axes, extents, mode)
    with np.errstate(all="ignore"):
        sums = result.astype(np.float32 if narrow else result.dtype)
        tiles = np.asarray(tiles).astype(sums.dtype)
        for part, array, index in _each_tile(sums, tiles, *where):
            if isinstance(index[0], slice):
                array[index] += part
            else:
                np.add.at(array, index, part)  # One tile can reach a cell several times.
        touched = np.zeros(result.shape, bool)
        for _, array, index in _each_tile(touched, tiles, *where):
            array[index] = True
        result[touched] = sums[touched].astype(result.dtype)
    return result


def tile_copy(
    dst, src, dst_offsets, src_offsets, shape, *, axes=None, extents=None, fill_value=0, **promises
):
    dst_offsets, src_offsets = np.broadcast_arrays(dst_offsets, src_offsets)
    tiles = tile_load(src, src_offsets, shape, axes=axes, extents=extents, fill_value=fill_value)
    return tile_store(dst, tiles, dst_offsets, axes=axes, extents=extents)


def _sequences(cu_seqlens, lengths, total_rows):
    """The first row and the length of each sequence."""
    bounds = np.clip(np.maximum.accumulate(np.asarray(cu_seqlens, np.int64)), 0, total_rows)
    slots = np.diff(bounds)
    lengths = slots if lengths is None else np.clip(np.asarray(lengths, np.int64), 0, slots)
    return list(zip(bounds[:-1].tolist(), lengths.tolist(), strict=True))


def most_tiles(sequences, total_rows, tile_rows):
    partial = min(sequences, total_rows)
    return partial + (total_rows - partial) // tile_rows


def tile_table(cu_seqlens, tile_rows, total_rows, *, lengths=None, num_tiles=None):
    """`(sequence, start, rows, first_tile)`."""
    sequences = _sequences(cu_seqlens, lengths, total_rows)
    if num_tiles is None:
        num_tiles = most_tiles(len(sequences), total_rows, tile_rows)
    tiles, first_tile = [], [0]
    for sequence, (start, length) in enumerate(sequences):
        for row in range(0, length, tile_rows):
            tiles.append((sequence, start + row, min(tile_rows, length - row)))
        first_tile.append(len(tiles))
    tiles += [(len(sequences), total_rows, 0)] * num_tiles
    columns = np.array(tiles[:num_tiles], np.int32).reshape(num_tiles, 3).T
    return (*columns, np.array(first_tile, np.int32))


def ragged_load(
    x, cu_seqlens, tile_rows, *, lengths=None, num_tiles=None, head_major=False, fill_value=0
):
    x = np.asarray(x)
    _, starts, rows, _ = tile_table(
        cu_seqlens, tile_rows, len(x), lengths=lengths, num_tiles=num_tiles
    )
    tiles = _filled((len(starts), tile_rows, *x.shape[1:]), x.dtype, fill_value)
    for tile, start, live in zip(tiles, starts.tolist(), rows.tolist(), strict=True):
        tile[:live] = x[start : start + live]
    return tiles.swapaxes(1, 2) if head_major and x.ndim > 1 else tiles


def ragged_store(dst, tiles, cu_seqlens, *, lengths=None, head_major=False):
    result, tiles = _writable(dst), np.asarray(tiles)
    if head_major and result.ndim > 1:
        tiles = tiles.swapaxes(1, 2)
    _, starts, rows, _ = tile_table(
        cu_seqlens, tiles.shape[1], len(result), lengths=lengths, num_tiles=len(tiles)
    )
    for tile, start, live in zip(tiles, starts.tolist(), rows.tolist(), strict=True):
        result[start : start + live] = tile[:live]
    return result


def _each_sequence(packed, padded, cu_seqlens, lengths, padding_side):
    """Yields each sequence's kept rows, as a view of `packed` and a view of `padded`."""
    sequences = _sequences(cu_seqlens, lengths, len(packed))
    for slot, (start, length) in zip(padded, sequences, strict=True):
        rows, kept = packed[start : start + length], min(length, len(slot))
        if padding_side == "right":
            yield rows[:kept], slot[:kept]
        else:
            yield rows[length - kept :], slot[len(slot) - kept :]


def unpack(
    x, cu_seqlens, max_length, *, lengths=None, padding_side="right", truncate=False, fill_value=0
):
    x = np.asarray(x)
    padded = _filled((len(cu_seqlens) - 1, max_length, *x.shape[1:]), x.dtype, fill_value)
    for rows, slot in _each_sequence(x, padded, cu_seqlens, lengths, padding_side):
        slot[...] = rows
    return padded


def pack(padded, cu_seqlens, total_rows, *, lengths=None, padding_side="right", truncate=False):
    padded = np.asarray(padded)
    packed = np.zeros((total_rows, *padded.shape[2:]), padded.dtype)
    for rows, slot in _each_sequence(packed, padded, cu_seqlens, lengths, padding_side):
        rows[...] = slot
    return packed


def on_each_leaf(function, data):
    """`function` returns a tuple for one array; this gives a tuple of pytrees like `data`."""
    leaves, structure = jax.tree.flatten(data)
    return tuple(map(structure.unflatten, zip(*map(function, leaves), strict=True)))


def vmap(function, in_axes):
    def mapped(*arguments):
        pairs = list(zip(arguments, in_axes, strict=True))
        (size,) = {np.shape(value)[axis] for value, axis in pairs if axis is not None}
        results = [
            function(*(value if axis is None else value.take(i, axis) for value, axis in pairs))
            for i in range(size)
        ]
        return jax.tree.map(lambda *items: np.stack(items), *results)

    return mapped


def pullback(copy, arrays, cotangent):
    """The cotangents of `arrays` under `copy(*arrays)`, which only moves elements or writes 0.

    Copying the elements' serial numbers shows where each part of the result came from.
    """
    ends = np.cumsum([1] + [array.size for array in arrays])
    numbers = np.split(np.arange(ends[-1], dtype=np.int32), ends)[1:-1]
    origins = copy(*(n.reshape(array.shape) for n, array in zip(numbers, arrays, strict=True)))
    sums = np.bincount(origins.ravel(), cotangent.astype(np.float64).ravel(), ends[-1])
    return tuple(
        sums[n].reshape(array.shape).astype(np.float32).astype(array.dtype)
        for n, array in zip(numbers, arrays, strict=True)
    )


def bits(array):
    """The array as unsigned words, with a last axis for the words of one element."""
    array = np.asarray(array)
    word = np.dtype(f"u{min(array.itemsize, 8)}")
    words = np.ascontiguousarray(array).reshape(-1).view(word)
    return words.reshape(*array.shape, array.itemsize // word.itemsize)


def _describe_difference(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    kind = f"{expected.dtype}{list(expected.shape)}"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"got {actual.dtype}{list(actual.shape)}, expected {kind}"
    if np.array_equal(bits(actual), bits(expected)):
        return None
    wrong = np.argwhere((bits(actual) != bits(expected)).any(axis=-1))
    first = tuple(wrong[0].tolist())

    def show(array):
        return f"{array[first]} ({' '.join(map(hex, bits(array[first]).tolist()))})"

    return (
        f"{len(wrong)} of {expected.size} elements of {kind} differ, within "
        f"{wrong.min(axis=0).tolist()}..{wrong.max(axis=0).tolist()}; "
        f"the first, at {list(first)}, is {show(actual)} and should be {show(expected)}"
    )


def differences(actual, expected):
    """One line for each leaf of two pytrees that differs in dtype, shape or bits."""
    found = jax.tree.leaves_with_path(jax.tree.map(_describe_difference, actual, expected))
    return [f"{jax.tree_util.keystr(path)} {line}".strip() for path, line in found]


def assert_same_bits(actual, expected):
    __tracebackhide__ = True
    if found := differences(actual, expected):
        raise AssertionError("\n".join(found))
