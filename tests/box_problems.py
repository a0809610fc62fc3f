"""Random N-D tile problems, for property tests."""

import math

import jax.numpy as jnp
import numpy as np
from box_cases import DISJOINT, OVERLAPPING, Boxes
from hypothesis import strategies as st
from inputs import size_up_to

MOST_ELEMENTS = 300_000
DTYPES = (jnp.float32, jnp.uint8, jnp.bfloat16, jnp.int32, jnp.int16)


def random_boxes(seed):
    rng = np.random.default_rng(seed)

    dtype, rank = DTYPES[rng.integers(len(DTYPES))], int(rng.integers(1, 6))
    axes = rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()
    array, tile = [1] * rank, [1] * rank
    for axis in rng.permutation(rank):
        array[axis] = size_up_to(
            rng, min(MOST_ELEMENTS // math.prod(array), 9000 if axis in axes else 24)
        )
        tile[axis] = size_up_to(rng, array[axis] + 3) if axis in axes else array[axis]

    aligned = bool(rng.random() < 0.25)
    if aligned:
        granule = Boxes(dtype, tuple(array), (1,) * len(axes), (), tuple(axes)).granule
        for sizes in (array, tile):
            sizes[max(axes)] += -sizes[max(axes)] % granule

    count = size_up_to(rng, min(4 * MOST_ELEMENTS // math.prod(tile), 3000))
    batch = (2, count // 2) if count > 1 and rng.random() < 0.2 else (count,)
    named_axes = tuple(axis - rank * int(rng.integers(2)) for axis in axes)
    shape = tuple(tile[axis] for axis in axes)
    boxes = Boxes(dtype, tuple(array), shape, batch, named_axes, aligned, seed)
    return boxes.repeated() if rng.random() < 0.4 else boxes


# Hypothesis favours small sizes, which all take one path, so it draws only a seed.
problems = st.integers(0, 2**32).map(random_boxes)


def some_placements(boxes, disjoint=False):
    placements = DISJOINT if disjoint else OVERLAPPING
    return placements[0], placements[1 + boxes.seed % (len(placements) - 1)]
