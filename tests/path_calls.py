"""One call for each kernel of the GPU, with and without a plan, and fresh arguments for it."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
import reference
from box_cases import Boxes, scattered
from inputs import small_integers
from jax.numpy import bfloat16, float32
from row_cases import Rows, with_margins

import jax_tiles as jt


@dataclasses.dataclass(frozen=True)
class PathCall:
    """`operation(*data, indices, **options)`. With `new`, that goes before the data, as `dst`."""

    operation: str
    case: Boxes | Rows
    shapes: tuple
    options: dict
    new: jax.ShapeDtypeStruct | None = None

    def bound(self, ops=jt) -> Callable:
        leading = () if self.new is None else (self.new,)
        return functools.partial(getattr(ops, self.operation), *leading, **self.options)

    @property
    def donates(self):
        return len(self.shapes) == 2

    def compile(self, options=None):
        function = jax.jit(self.bound(), donate_argnums=(0,) if self.donates else ())
        return function.lower(*self.arguments()).compile(options)

    def arguments(self, seed=0):
        rng = np.random.default_rng(seed)
        data = [small_integers(rng, shape, self.case.dtype) for shape in self.shapes]
        place = scattered if isinstance(self.case, Boxes) else with_margins
        return (*data, place(rng, self.case).astype(np.int32))

    def expected(self, seed=0):
        return self.bound(reference)(*self.arguments(seed))


def _write(operation, case, new=False, **options):
    if new:
        dst = jax.ShapeDtypeStruct(case.array, case.dtype)
        return PathCall(operation, case, (case.tiles,), options, dst)
    return PathCall(operation, case, (case.array, case.tiles), options)


def _ragged_load(rows):
    options = {"tile_rows": rows.tile_rows, "head_major": rows.head_major}
    return PathCall("ragged_load", rows, (rows.array,), options)


_FEW = Boxes(float32, (67, 53), (9, 13), (40,))
_MANY = Boxes(float32, (700, 901), (5, 75), (1100,))
_CROWDED = Boxes(float32, (200, 201), (6, 5), (3000,))
_SPARSE = Boxes(float32, (2000, 2001), (3, 2), (4200,))
_HIGH = Boxes(float32, (700, 90), (400, 32), (20,))
_PILED = Boxes(float32, (20, 27), (12, 16), (900,))
_TOKENS = Rows(float32, (700, 3), 23, 16)
_KDA = Rows(bfloat16, (500, 8, 128), 9, 16, head_major=True)
_PLANNED_KDA = Rows(bfloat16, (1200, 2, 128), 1030, 8, head_major=True)

PATH_CALLS = {
    "load": PathCall("tile_load", _FEW, (_FEW.array,), {"shape": _FEW.tile}),
    "ordered_store": _write("tile_store", _FEW),
    "load_by_rows": PathCall("tile_load", _HIGH, (_HIGH.array,), {"shape": _HIGH.tile}),
    "store_by_rows": _write("tile_store", _HIGH),
    "planned_store": _write("tile_store", _MANY),
    "planned_store_to_new": _write("tile_store", _MANY, new=True),
    "planned_crowded_store_to_new": _write("tile_store", _CROWDED, new=True),
    "planned_sparse_store": _write("tile_store", _SPARSE),
    "flat_store": _write("tile_store", Boxes(float32, (9000, 6, 6), (700, 6, 6), (9,))),
    "add": _write("tile_add", _FEW),
    "add_to_new": _write("tile_add", _FEW, new=True),
    "planned_add": _write("tile_add", Boxes(float32, (400, 501), (9, 15), (1500,))),
    "planned_crowded_add": _write("tile_add", _CROWDED),
    "planned_sparse_add": _write("tile_add", _SPARSE),
    "sliced_add_to_new": _write("tile_add", _PILED, new=True),
    "rows": _ragged_load(_TOKENS),
    "planned_rows": _ragged_load(Rows(float32, (3000, 3), 2100, 4)),
    "heads": _ragged_load(_KDA),
    "gate": _ragged_load(Rows(float32, (700, 12), 9, 16, head_major=True)),
    "padded": PathCall("unpack", _TOKENS, (_TOKENS.array,), {"max_length": 40, "truncate": True}),
    "kda_store": _write("ragged_store", _KDA, head_major=True),
    "kda_store_to_new": _write("ragged_store", _KDA, new=True, head_major=True),
    "planned_kda_store": _write("ragged_store", _PLANNED_KDA, head_major=True),
}
