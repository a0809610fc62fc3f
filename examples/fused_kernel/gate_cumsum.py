"""Builds a fused CUDA kernel on the jax-tiles headers, calls it from JAX, and checks it.

Needs nvcc on the PATH. Without a GPU it stops after the build.
"""

import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt

# The kernel is compiled for these two.
CHUNK_ROWS = 16
WIDTH = 128


def build_and_register(architecture: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "gate_cumsum.so")
        command = ["nvcc", "-std=c++17", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
        command += ["-I", jt.include_dir(), "-isystem", jax.ffi.include_dir()]
        subprocess.run([*command, "-o", library, Path(__file__).with_suffix(".cu")], check=True)
        handler = ctypes.CDLL(library).gate_cumsum
    jax.ffi.register_ffi_target("gate_cumsum", jax.ffi.pycapsule(handler), platform="CUDA")


@jax.jit
def gate_cumsum(gates: jax.Array, cu_seqlens: jax.Array) -> jax.Array:
    """`gates` is `[rows, heads, WIDTH]`, and the sequences cover all of its rows."""
    table = jt.tile_table(cu_seqlens, CHUNK_ROWS, len(gates))
    result = jax.ShapeDtypeStruct(gates.shape, gates.dtype)
    return jax.ffi.ffi_call("gate_cumsum", result)(gates, table.start, table.rows)


def naive_gate_cumsum(gates: jax.Array, cu_seqlens: np.ndarray) -> jax.Array:
    logs = jax.nn.log_sigmoid(gates)
    return jnp.concatenate(
        [
            jnp.cumsum(logs[start : min(start + CHUNK_ROWS, end)], axis=0)
            for first, end in itertools.pairwise(cu_seqlens.tolist())
            for start in range(first, end, CHUNK_ROWS)
        ]
    )


def main() -> None:
    if jax.default_backend() != "gpu":
        build_and_register("sm_90")
        print("Built the kernel. Running it needs a GPU.")
        return
    build_and_register("native")

    cu_seqlens = np.cumsum([0, 37, 1, 0, 64, 15, 21], dtype=np.int32)
    gates = np.random.default_rng(0).standard_normal((cu_seqlens[-1], 4, WIDTH), np.float32)
    result = gate_cumsum(gates, cu_seqlens)
    expected = jax.jit(lambda gates: naive_gate_cumsum(gates, cu_seqlens))(gates)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)
    print(f"The kernel matches the naive loop on {len(gates)} packed rows.")


if __name__ == "__main__":
    main()
