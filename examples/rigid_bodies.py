"""Update tiles of a struct that has a vec3 and a mat66 field.

A struct is a pytree, and a vector or matrix type is trailing axes. Each robot owns a run of bodies
in one big pool. A step loads the awake robots as tiles, works on them, and stores them back.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt

POOL, MAX_BODIES = 200, 32


class Bodies(NamedTuple):
    position: jax.Array  # vec3
    inertia: jax.Array  # mat66


@partial(jax.jit, donate_argnames="pool")
def step(pool: Bodies, first_body: jax.Array, body_count: jax.Array) -> Bodies:
    """Centres each robot, and gives each body of its chain the inertia of all from it onwards."""
    offsets, extents = first_body[:, None], body_count[:, None]
    # Past its extent a tile reads as zero and is not stored, so a robot's neighbours are safe.
    robots = jt.tile_load(pool, offsets, (MAX_BODIES,), extents=extents)
    centres = robots.position.sum(axis=1, keepdims=True) / body_count[:, None, None]
    updated = Bodies(
        position=robots.position - centres,
        inertia=jax.lax.cumsum(robots.inertia, axis=1, reverse=True),
    )
    return jt.tile_store(pool, updated, offsets, extents=extents)


def naive_step(pool: Bodies, first_body: np.ndarray, body_count: np.ndarray) -> None:
    for first, count in zip(first_body, body_count, strict=True):
        pool.position[first : first + count] -= pool.position[first : first + count].mean(axis=0)
        for body in reversed(range(first, first + count - 1)):
            pool.inertia[body] += pool.inertia[body + 1]


def main() -> None:
    rng = np.random.default_rng(0)
    pool = Bodies(rng.random((POOL, 3), np.float32), rng.random((POOL, 6, 6), np.float32))
    # The robots come in any order. Two are neighbours, and one's tile hangs off the pool's end.
    first_body, body_count = np.array([120, 3, 187, 22]), np.array([32, 19, 13, 7])

    result = jax.device_get(step(jax.tree.map(jnp.array, pool), first_body, body_count))
    naive_step(pool, first_body, body_count)
    for field, expected in zip(result, pool, strict=True):
        np.testing.assert_allclose(field, expected, rtol=1e-5, atol=1e-6)
    print(f"{len(first_body)} robots updated in a pool of {POOL}. The pool matches the naive loop.")


if __name__ == "__main__":
    main()
