"""The handlers, called directly: they trust no shape, dtype, operand or attribute."""

import dataclasses

import _jax_tiles
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from inputs import new_like, small_integers
from reference import assert_same_bits

import jax_tiles  # noqa: F401  Registers the handlers.


def data(*shape, dtype=np.float32):
    return small_integers(np.random.default_rng(shape), shape, dtype)


def ints(*shape):
    return np.zeros(shape, np.int32)


def sizes(*values):
    return np.array(values, np.int64)


def struct(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


@dataclasses.dataclass(frozen=True)
class Direct:
    handler: str
    results: list
    inputs: dict
    attributes: dict

    def changed(self, results=None, **changes):
        """Replaces, adds or, given None, removes inputs and attributes."""
        inputs, attributes = dict(self.inputs), dict(self.attributes)
        for name, value in changes.items():
            (attributes if name in (*attributes, "operands") else inputs)[name] = value
        inputs, attributes = [
            {name: value for name, value in each.items() if value is not None}
            for each in (inputs, attributes)
        ]
        return Direct(self.handler, results or self.results, inputs, attributes)

    def run(self, aliases=None):
        target = f"jax_tiles_{self.handler}"
        call = jax.ffi.ffi_call(target, self.results, input_output_aliases=aliases)
        attributes = {"operands": " ".join(self.inputs), **self.attributes}
        return jax.device_get(call(*self.inputs.values(), **attributes))


UNBATCHED = {"batch_rank": np.int64(0)}
FILL = {"fill": np.zeros(4, np.uint8)}
WAY = {"way": "any"} if jax.default_backend() == "gpu" else {}

IMAGE, PATCHES, OFFSETS = data(8, 9, 2), data(3, 2, 4, 2), np.int32([[-1, 2], [0, 3], [7, 7]])
PLACING = {"axes": sizes(0, 1), "shape": sizes(2, 4), "mode": "fill", **UNBATCHED}
PLAN_WORDS = 3 * (2 + _jax_tiles.PLAN_WORDS_PER_TILE) + _jax_tiles.PLAN_SPARE_WORDS

PACKED, TILES, CU_SEQLENS = data(10, 3), data(4, 4, 3), np.int32([1, 6, 6, 9])
TABLE = reference.tile_table(CU_SEQLENS, 4, 10, num_tiles=5)
TILING = {"tile_rows": np.int64(4), **UNBATCHED}
ROW_PLAN = {"start": CU_SEQLENS, "first_tile": TABLE[3]}

BOX_GATHER = Direct(
    "box_gather",
    [new_like(PATCHES)],
    {"source": IMAGE, "offsets": OFFSETS},
    {**PLACING, **FILL, "winners": False, "aligned": False, **WAY},
)
BOX_SCATTER = Direct(
    "box_scatter",
    [new_like(IMAGE)],
    {"dst": IMAGE, "source": PATCHES, "offsets": OFFSETS},
    {**PLACING, **FILL, "combine": "last", "aligned": False, **WAY},
)
BOX_PLAN = Direct(
    "box_plan",
    [new_like(ints(PLAN_WORDS))],
    {"offsets": OFFSETS, "array": ints(0, 8, 9)},
    {**PLACING, "use": "sums"},
)
ROW_GATHER = Direct(
    "row_gather",
    [new_like(TILES)],
    {"source": PACKED, "cu_seqlens": CU_SEQLENS},
    {"layout": "tiles", **FILL, **UNBATCHED},
)
ROW_SCATTER = Direct(
    "row_scatter",
    [new_like(PACKED)],
    {"dst": PACKED, "source": TILES, "cu_seqlens": CU_SEQLENS},
    {"layout": "tiles", **UNBATCHED},
)
PLAN_ROWS = Direct(
    "row_plan",
    [new_like(CU_SEQLENS)] * 3,
    {"cu_seqlens": CU_SEQLENS, "packed": ints(10, 0)},
    TILING,
)
LIST_TILES = Direct(
    "row_list_tiles", [new_like(ints(5))] * 3, {**PLAN_ROWS.inputs, **ROW_PLAN}, TILING
)
CALLS = (BOX_GATHER, BOX_SCATTER, BOX_PLAN, ROW_GATHER, ROW_SCATTER, PLAN_ROWS, LIST_TILES)


def test_every_handler_has_a_call_here():
    registered = {*_jax_tiles.CPU_HANDLERS, *_jax_tiles.CUDA_HANDLERS}
    assert registered <= {call.handler for call in CALLS}


def test_right_reads():
    assert_same_bits(BOX_GATHER.run()[0], reference.tile_load(IMAGE, OFFSETS, (2, 4)))
    assert_same_bits(ROW_GATHER.run()[0], reference.ragged_load(PACKED, CU_SEQLENS, 4, num_tiles=4))


def test_right_tile_table():
    assert_same_bits(list(PLAN_ROWS.run()[:2]), list(ROW_PLAN.values()))
    assert_same_bits(tuple(LIST_TILES.run()), tuple(TABLE[:3]))


@pytest.mark.parametrize("aliases", [{0: 0}, None], ids=["in_place", "not_aliased"])
@pytest.mark.parametrize(
    ("call", "operation"),
    [
        (BOX_SCATTER, "tile_store"),
        (BOX_SCATTER.changed(combine="add"), "tile_add"),
        (BOX_SCATTER.changed(source=PATCHES[:0], offsets=OFFSETS[:0]), "tile_store"),
        (ROW_SCATTER, "ragged_store"),
    ],
    ids=["store", "add", "no_tiles", "ragged_store"],
)
def test_right_writes_keep_the_rest_of_dst(call, operation, aliases):
    dst = jnp.array(call.inputs["dst"])
    (result,) = call.changed(dst=dst).run(aliases)
    assert_same_bits(result, getattr(reference, operation)(*call.inputs.values()))
    assert_same_bits(dst, call.inputs["dst"])


@pytest.mark.gpu
def test_right_box_plan():
    (plan,) = BOX_PLAN.run()
    (result,) = BOX_SCATTER.changed(combine="add", plan=plan).run()
    assert_same_bits(result, reference.tile_add(IMAGE, PATCHES, OFFSETS))


def faults_of_any_call(call):
    yield "must name each operand", {"operands": " ".join([*call.inputs, "more"])}
    yield "operands is missing or has the wrong type", {"operands": np.int64(1)}
    yield "batch_rank must be from", {"batch_rank": np.int64(-1)}
    for name in call.attributes:
        yield f"{name} is missing or has the wrong type", {name: np.float32(1)}
    for name in call.inputs:
        # These two can be left out, for a new array and for a store that clears.
        if name != "dst" and (call.handler, name) != ("box_scatter", "source"):
            yield f"{name} is missing", {name: None}


PLACING_FAULTS = [
    ("must be int32", {"offsets": OFFSETS.astype(np.int16)}),
    ("must have one length", {"offsets": ints(3, 1)}),
    ("must have one length", {"offsets": ints()}),
    ("must have one shape", {"extents": ints(2, 2)}),
    ("must be int32", {"extents": data(3, 2)}),
    ("distinct axes", {"axes": sizes(1, 1)}),
    ("distinct axes", {"axes": sizes(0, 3)}),
    ("distinct axes", {"axes": sizes(-1, 0)}),
    ("1 to 8 tiled axes", {"axes": np.arange(9, dtype=np.int64)}),
    ("sizes from 0 to", {"shape": sizes(2, -4)}),
    ("sizes from 0 to", {"shape": sizes(2, 2**32 + 4)}),
    ("mode cannot be reflect", {"mode": "reflect"}),
]
SEQUENCE_FAULTS = [
    ("cu_seqlens must list", {"cu_seqlens": ints(0)}),
    ("cu_seqlens must list", {"cu_seqlens": ints(2, 2)}),
    ("must be int32", {"cu_seqlens": CU_SEQLENS.astype(np.int8)}),
    ("one entry for each sequence", {"lengths": ints(4)}),
    ("must be int32", {"lengths": data(3)}),
]
ROW_COPY_FAULTS = [
    ("layout cannot be sideways", {"layout": "sideways"}),
    ("one entry for each sequence", {"layout": "left"}),
    ("same rows and dtype", {"layout": "head_major"}),
    ("a plan must have the shape", {**ROW_PLAN, "start": ints(3)}),
    ("first_tile is missing", {"start": CU_SEQLENS}),
]
TILING_FAULTS = [
    ("row counts must be", {"tile_rows": np.int64(-1)}),
    ("row counts must be", {"tile_rows": np.int64(2**32 + 4)}),
    ("must have a row axis", {"packed": ints()}),
    ("a result is missing", {"results": [new_like(CU_SEQLENS)] * 2}),
]
FAULTS = {
    "box_gather": [
        *PLACING_FAULTS,
        ("attribute mode is missing", {"mode": None}),
        ("tiles do not have the shape", {"results": [struct(4, 2, 4, 2)]}),
        ("tiles do not have the shape", {"source": data(8, 9, 1)}),
        ("must have one dtype", {"source": IMAGE.astype(np.float16)}),
        (
            "do not know this dtype",
            {
                "source": np.zeros(IMAGE.shape, jnp.int4),
                "results": [struct(3, 2, 4, 2, dtype=jnp.int4)],
            },
        ),
        ("bytes of one element", {"fill": np.zeros(3, np.uint8)}),
        ("need elements to repeat", {"source": IMAGE[:0], "mode": "wrap"}),
        ("only plain loads and adds", {"winners": True, "mode": "edge"}),
        ("dst must have", {"dst": PATCHES}),
        ("plan does not fit", {"plan": ints(PLAN_WORDS - 1)}),
        ("must start with the batch axes", {"batch_rank": np.int64(4)}),
        (
            "each batch axis",
            {
                "batch_rank": np.int64(1),
                "source": data(2, *IMAGE.shape),
                "offsets": OFFSETS[None],
                "results": [struct(3, *PATCHES.shape)],
            },
        ),
    ],
    "box_scatter": [
        *PLACING_FAULTS,
        ("tiles do not have the shape", {"source": PATCHES[:2]}),
        ("must have one dtype", {"source": PATCHES.astype(np.int32)}),
        ("dst must have", {"dst": IMAGE[:7]}),
        ("dst must have", {"dst": IMAGE.astype(np.int8)}),
        ("combine cannot be max", {"combine": "max"}),
        ("only plain loads and adds", {"mode": "wrap"}),
        ("source is missing", {"combine": "add", "source": None}),
        ("bool cannot be added", {"combine": "add", "source": PATCHES > 0}),
        ("only tiles can be added", {"combine": "add", "source_offsets": OFFSETS}),
        ("on its carried axes", {"source": data(8, 9, 1), "source_offsets": OFFSETS}),
        ("on its carried axes", {"source": data(8), "source_offsets": OFFSETS}),
        ("must have one shape", {"source": IMAGE, "source_offsets": OFFSETS[:2]}),
    ],
    "box_plan": [
        *PLACING_FAULTS,
        ("plan does not fit", {"results": [new_like(ints(PLAN_WORDS - 1))]}),
        ("must be int32", {"results": [struct(PLAN_WORDS)]}),
        ("array must be an empty axis", {"array": ints()}),
        ("no tiles to plan", {"shape": sizes(2, 0)}),
    ],
    "row_gather": [
        *SEQUENCE_FAULTS,
        *ROW_COPY_FAULTS,
        ("one more axis", {"source": data()}),
        ("one more axis", {"results": [struct(16, 3)]}),
        ("same rows and dtype", {"source": data(10, 2)}),
        ("same rows and dtype", {"source": PACKED.astype(np.int8)}),
        ("bytes of one element", {"fill": np.zeros(8, np.uint8)}),
    ],
    "row_scatter": [
        *SEQUENCE_FAULTS,
        *ROW_COPY_FAULTS,
        ("one more axis", {"source": data(16, 3)}),
        ("one more axis", {"source": None, "zeros": ints(0)}),
        ("same rows and dtype", {"source": data(4, 4, 2)}),
        ("same rows and dtype", {"source": TILES.astype(np.float16)}),
        ("dst must have", {"dst": PACKED[:9]}),
    ],
    "row_plan": [
        *SEQUENCE_FAULTS,
        *TILING_FAULTS,
        ("a plan must have the shape", {"results": [new_like(ints(n)) for n in (4, 4, 3)]}),
        ("must be int32", {"results": [struct(4)] * 3}),
    ],
    "row_list_tiles": [
        *SEQUENCE_FAULTS,
        *TILING_FAULTS,
        ("tile_rows must be positive", {"tile_rows": np.int64(0)}),
        ("a plan must have the shape", {"first_tile": ints(3)}),
        ("the same number of tiles", {"results": [new_like(ints(n)) for n in (5, 5, 4)]}),
        ("must be int32", {"results": [struct(5)] * 3}),
    ],
}


def wrong_calls():
    for call in CALLS:
        marks = [pytest.mark.gpu] * (call.handler not in _jax_tiles.CPU_HANDLERS)
        for message, changes in (*faults_of_any_call(call), *FAULTS[call.handler]):
            name = "-".join([call.handler, *changes])
            yield pytest.param(call.changed(**changes), message, id=name, marks=marks)


@pytest.mark.parametrize(("call", "message"), list(wrong_calls()))
def test_a_wrong_call_is_an_error(call, message):
    # The type depends on whether JAX meets the error at the launch or at the result.
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"jax_tiles: .*{message}"):
        call.run()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (ROW_GATHER.changed(cu_seqlens=ints(5000)), "need a plan"),
        (BOX_SCATTER.changed([new_like(IMAGE), struct(64)]), "scratch memory must be uint8"),
        (BOX_SCATTER.changed(way="atomics"), "way cannot be atomics"),
    ],
    ids=["no_plan", "scratch", "way"],
)
def test_a_call_without_what_the_gpu_needs_is_an_error(call, message):
    test_a_wrong_call_is_an_error(call, message)


def test_a_call_after_an_error_works():
    test_a_wrong_call_is_an_error(BOX_GATHER.changed(mode="reflect"), "mode cannot be")
    test_right_reads()
