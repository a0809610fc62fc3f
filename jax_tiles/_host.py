"""Reading the caller's values on the host."""

from typing import Any

import jax
import numpy as np


def to_numpy(value: Any) -> np.ndarray:
    """As explicit to a transfer guard as `jax.device_get`, which takes several times as long."""
    with jax.transfer_guard_device_to_host("allow"):
        return np.asarray(value)
