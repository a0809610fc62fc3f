"""Questions about dtypes that hold for PRNG keys and sub-byte types too."""

from typing import Any

import jax
import numpy as np

# Those that the handlers accept. A later JAX may have more.
KERNEL_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    | {f"float8_e4m3{variant}" for variant in ("", "fn", "fnuz", "b11fnuz")}
    | {f"float8_{name}" for name in ("e3m4", "e5m2", "e5m2fnuz", "e5m3fnu", "e8m0fnu")}
)


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def is_narrow_float(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, np.floating) and dtype.itemsize < 4


def element_bits(dtype: Any) -> int:
    """The memory that one element takes."""
    if is_key(dtype) or dtype == np.bool_:
        return 8 * dtype.itemsize
    return jax.dtypes.itemsize_bits(dtype)
