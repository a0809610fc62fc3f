"""One small call of each operation, to put under transformations and onto meshes."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
import pytest
import reference
from inputs import new_like, small_integers

HEADS = 4
IMAGE, PATCHES = (8, 12, HEADS), (4, 3, 2, HEADS)
PACKED, TILES, PADDED = (16, HEADS), (8, HEADS, 3), (4, 6, HEADS)

OVERLAPPING = np.int32([[-1, 2], [0, 3], [6, 11], [1, 2]])
DISJOINT = np.int32([[-1, 2], [3, 3], [6, 11], [0, 6]])
EXTENTS = np.int32([[3, 2], [2, 2], [3, 2], [3, 1]])
CU_SEQLENS, LENGTHS = np.int32([1, 6, 6, 10, 15]), np.int32([5, 0, 2, 4])


@dataclasses.dataclass(frozen=True)
class Call:
    """`function(ops, *data, *indices)` is linear in the data, and carries an axis of 4 heads."""

    function: Callable
    shapes: tuple
    indices: tuple

    def data(self, seed=0, dtype=np.float32):
        rng = np.random.default_rng(seed)
        return tuple(small_integers(rng, shape, dtype) for shape in self.shapes)

    def bound(self, ops):
        return lambda *arguments: self.function(ops, *arguments)

    def of_data(self, ops):
        return lambda *data: self.function(ops, *data, *self.indices)

    def expected(self, *data):
        return self.of_data(reference)(*data)

    def pulled_back(self, cotangent):
        """The data's cotangents, from the reference's result for each one-hot input."""
        zeros = [np.zeros(shape, np.float32) for shape in self.shapes]
        cotangents = tuple(np.zeros(shape, cotangent.dtype) for shape in self.shapes)
        for array, result in zip(zeros, cotangents, strict=True):
            for index in np.ndindex(array.shape):
                array[index] = 1
                result[index] = (self.expected(*zeros) * cotangent).sum()
                array[index] = 0
        return cotangents


def _load(mode):
    return Call(
        lambda ops, x, at, live: ops.tile_load(x, at, (3, 2), extents=live, mode=mode),
        (IMAGE,),
        (OVERLAPPING, EXTENTS),
    )


CALLS = {
    "load": _load("fill"),
    "load_wrap": _load("wrap"),
    "store": Call(
        lambda ops, dst, tiles, at, live: ops.tile_store(dst, tiles, at, extents=live),
        (IMAGE, PATCHES),
        (OVERLAPPING, EXTENTS),
    ),
    "store_disjoint_new": Call(
        lambda ops, tiles, at: ops.tile_store(
            jax.ShapeDtypeStruct((*IMAGE[:2], tiles.shape[-1]), tiles.dtype),
            tiles,
            at,
            disjoint=True,
        ),
        (PATCHES,),
        (DISJOINT,),
    ),
    "add_edge": Call(
        lambda ops, dst, tiles, at: ops.tile_add(dst, tiles, at, mode="edge"),
        (IMAGE, PATCHES),
        (OVERLAPPING,),
    ),
    "copy": Call(
        lambda ops, dst, src, to, at: ops.tile_copy(dst, src, to, at, (3, 2)),
        (IMAGE, (4, 8, HEADS)),
        (OVERLAPPING, EXTENTS),
    ),
    "copy_within": Call(
        lambda ops, x, to, at: ops.tile_copy(x, x, to, at, (3, 2)), (IMAGE,), (OVERLAPPING, EXTENTS)
    ),
    "ragged_load": Call(
        lambda ops, x, cu, lengths: ops.ragged_load(x, cu, 3, lengths=lengths),
        (PACKED,),
        (CU_SEQLENS, LENGTHS),
    ),
    "ragged_store": Call(
        lambda ops, dst, tiles, cu: ops.ragged_store(dst, tiles, cu, head_major=True),
        (PACKED, TILES),
        (CU_SEQLENS,),
    ),
    "ragged_store_new": Call(
        lambda ops, x, cu: ops.ragged_store(new_like(x), ops.ragged_load(x, cu, 3), cu),
        (PACKED,),
        (CU_SEQLENS,),
    ),
    "unpack": Call(
        lambda ops, x, cu: ops.unpack(x, cu, 6, padding_side="left"), (PACKED,), (CU_SEQLENS,)
    ),
    "pack": Call(
        lambda ops, padded, cu, lengths: ops.pack(padded, cu, 16, lengths=lengths),
        (PADDED,),
        (CU_SEQLENS, LENGTHS),
    ),
}
ONE_PASS = [name for name in CALLS if name not in ("copy_within", "ragged_store_new")]


def each_call(*names):
    names = names or tuple(CALLS)
    return pytest.mark.parametrize("call", [CALLS[name] for name in names], ids=names)


def head_axis(shape):
    return 1 if shape == TILES else len(shape) - 1


def with_gradient(function, num_data):
    """`function`'s result, and the gradient of half its squared norm."""

    def both(*arguments):
        data, indices = arguments[:num_data], arguments[num_data:]
        result, pull_back = jax.vjp(lambda *data: function(*data, *indices), *data)
        return result, pull_back(result)

    return both


def expected_with_gradient(call, data):
    result = call.expected(*data)
    return result, call.pulled_back(result)


def assert_equal(actual, expected):
    """Compares values, where a sum's sign of zero would upset a comparison of bits."""
    __tracebackhide__ = True
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), actual, expected)
