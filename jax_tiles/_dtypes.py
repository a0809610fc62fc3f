"""Questions about dtypes that hold for PRNG keys and sub-byte types too."""

from typing import Any

import jax
import numpy as np


def is_key(dtype: Any) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def element_bits(dtype: Any) -> int:
    """The memory that one element takes."""
    if is_key(dtype) or dtype == np.bool_:
        return 8 * dtype.itemsize
    return jax.dtypes.itemsize_bits(dtype)
