"""Two processes on loopback, joined by `jax.distributed`."""

import socket
from concurrent.futures import ThreadPoolExecutor

from subprocesses import run_script

WORKER = """
    import sys

    import jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

    address = f"127.0.0.1:{sys.argv[1]}"
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        address, 2, int(sys.argv[2]), cluster_detection_method="deactivate",
        coordinator_bind_address=address, initialization_timeout=120,
    )

    from calls import CALLS, assert_equal, expected_with_gradient, head_axis, with_gradient
    from differential import package

    mesh = jax.make_mesh((4,), ("x",), (AxisType.Explicit,))

    def place(values, spec):
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])

    checked = 0
    for name in ("load", "store", "ragged_store", "pack"):
        call = CALLS[name]
        data = [place(a, P(*[None] * head_axis(a.shape), "x")) for a in call.data()]
        indices = [place(a, P() if len(a) % 4 else P("x")) for a in call.indices]
        both = with_gradient(call.bound(package("ffi")), len(data))
        with jax.set_mesh(mesh):
            actual = jax.tree.leaves(both(*data, *indices))
        expected = jax.tree.leaves(expected_with_gradient(call, call.data()))
        for array, values in zip(actual, expected, strict=True):
            for shard in array.addressable_shards:
                assert_equal(shard.data, values[shard.index])
                checked += 1
    jax.distributed.shutdown()
    print("shards checked:", checked)
"""


def test_results_and_gradients_across_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda rank: run_script(WORKER, port, rank, JAX_PLATFORMS="cpu"), [0, 1])
    assert ["shards checked: 20" in output for output in outputs] == [True, True]
