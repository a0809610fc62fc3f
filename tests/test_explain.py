"""`jt.explain`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_tiles as jt

ROWS = np.int32([[0], [8]])


def struct(*shape, dtype=jnp.float32, sharding=None):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def only_transfer(*arguments, **options):
    (entry,) = jt.explain(*arguments, **options)
    (transfer,) = entry.transfers
    return transfer


def test_it_gives_one_entry_for_each_call_and_runs_nothing():
    def program(x, cu_seqlens):
        jax.debug.callback(pytest.fail, 0)
        tiles = jt.ragged_load({"q": x, "k": x}, cu_seqlens, 16, num_tiles=4)
        x = jax.lax.fori_loop(0, 3, lambda i, x: jt.ragged_store(x, tiles["q"], cu_seqlens), x)
        return jt.unpack(x, cu_seqlens, 64), jt.tile_table(cu_seqlens, 16, 64)

    report = jt.explain(program, struct(64, 128), struct(3, dtype=jnp.int32))
    assert [(entry.operation, len(entry.transfers)) for entry in report] == [
        ("ragged_load", 2),
        ("ragged_store", 1),
        ("unpack", 1),
        ("tile_table", 1),
    ]
    line = str(report).splitlines()[1]
    assert line.startswith("  row_gather on float32[64, 128]: implementation ffi, path ")
    assert line.endswith("width 16 bytes, moves 65,536 bytes")


@pytest.mark.parametrize(
    ("use", "times"),
    [(lambda report: None, 1), (print, 1), (str, 0), (list, 0), (len, 0)],
    ids=["bare", "print", "str", "list", "len"],
)
def test_a_report_prints_itself_only_if_nobody_reads_it(capsys, use, times):
    arguments = (jt.tile_load, struct(16, 4), ROWS, (4,))
    text = str(jt.explain(*arguments))
    use(jt.explain(*arguments))
    assert capsys.readouterr().out == f"{text}\n" * times


def test_a_function_without_calls():
    report = jt.explain(jnp.sin, struct(3))
    assert (len(report), str(report)) == (0, "no jax-tiles calls")


def test_the_backward_pass_is_listed():
    report = jt.explain(jax.grad(lambda x: (jt.tile_load(x, ROWS, (4,)) ** 2).sum()), struct(16, 4))
    assert [(entry.operation, entry.transfers[0].primitive) for entry in report] == [
        ("tile_load", "box_gather"),
        ("tile_load (backward pass)", "box_scatter"),
    ]


@pytest.mark.parametrize(("columns", "width"), [(4, 16), (6, 8), (3, 4)])
def test_a_narrow_width_comes_with_its_reason(columns, width):
    transfer = only_transfer(jt.tile_load, struct(15, columns), ROWS, (3,))
    assert (transfer.implementation, transfer.width) == ("ffi", width)
    assert (transfer.reason is None) == (width == 16)


@pytest.mark.parametrize(
    ("update", "elements"),
    [
        (lambda dst, tiles: jt.tile_store(dst, tiles, ROWS), 2 * 32),
        (lambda dst, tiles: jt.tile_add(dst, tiles, ROWS), 3 * 32),
        (lambda dst, tiles: jt.tile_add(struct(100, 4), tiles, ROWS), 32 + 400),
    ],
    ids=["store", "add", "add_to_new"],
)
def test_bytes_moved(update, elements):
    assert only_transfer(update, struct(100, 4), struct(2, 4, 4)).bytes_moved == 4 * elements


@pytest.mark.parametrize(
    ("dtype", "implementation", "reason"),
    [(jnp.float32, "xla", "requested"), (jnp.int4, None, "several int4 elements")],
)
def test_the_xla_form_comes_with_its_reason(dtype, implementation, reason):
    x = struct(16, 4, dtype=dtype)
    transfer = only_transfer(jt.tile_load, x, ROWS, (4,), implementation=implementation)
    assert transfer.implementation == "xla"
    assert reason in transfer.reason


def test_on_a_mesh():
    def transfer(axis_type):
        mesh = jax.make_mesh((4,), ("x",), (axis_type,), devices=jax.devices("cpu"))
        x = struct(16, 16, sharding=NamedSharding(mesh, P(None, "x")))
        return only_transfer(jt.tile_load, x, ROWS, (4,))

    explicit, auto = transfer(AxisType.Explicit), transfer(AxisType.Auto)
    assert (explicit.implementation, explicit.array) == ("ffi", "float32[16, 4]")
    assert auto.implementation == "xla"
    assert "shard_map" in auto.reason


@pytest.mark.gpu
def test_it_names_the_store_warp():
    if float(jax.devices()[0].compute_capability) < 9:
        pytest.skip("the store warp needs TMA")
    dst, tiles = struct(4096, 8, 128), struct(256, 8, 16, 128)
    transfer = only_transfer(jt.ragged_store, dst, tiles, [0, 4096], head_major=True)
    assert "store warp" in transfer.path
