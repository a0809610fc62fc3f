"""Chunked causal linear attention over packed sequences, and a few steps of training.

For each token t, the output is q[t] @ (the sum of outer(k[s], v[s]) over s <= t in its sequence).
Within a chunk that is two small matrix products; between chunks it is a running state.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt

CHUNK, HEADS, WIDTH = 16, 2, 8
LEARNING_RATE = 0.05

# By default a GPU multiplies float32 matrices with 10-bit mantissas, too few for the checks below.
jax.config.update("jax_default_matmul_precision", "highest")


def chunked_attention(q: jax.Array, k: jax.Array, v: jax.Array, cu_seqlens: jax.Array) -> jax.Array:
    """`q`, `k`, `v` and the result are `[tokens, heads, width]`."""
    result = jax.ShapeDtypeStruct(v.shape, v.dtype)
    sequence = jt.tile_table(cu_seqlens, CHUNK, len(v)).sequence
    starts_sequence = jnp.diff(sequence, prepend=-1) != 0

    # Each becomes [chunks, heads, CHUNK, width]. Rows past a sequence's end are zero, so they
    # add nothing to the products and need no mask.
    q, k, v = jt.ragged_load((q, k, v), cu_seqlens, CHUNK, head_major=True)

    def advance(state: jax.Array, chunk: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        update, is_first = chunk
        state = jnp.where(is_first, 0, state)
        return state + update, state

    updates = k.mT @ v
    _, states = jax.lax.scan(advance, jnp.zeros_like(updates[0]), (updates, starts_sequence))
    chunks = jnp.tril(q @ k.mT) @ v + q @ states
    return jt.ragged_store(result, chunks, cu_seqlens, head_major=True)


def naive_attention(q: jax.Array, k: jax.Array, v: jax.Array, cu_seqlens: np.ndarray) -> jax.Array:
    """One whole sequence at a time. The lengths are compiled in, so new ones compile again."""
    result = jnp.zeros_like(v)
    for start, end in pairwise(cu_seqlens):
        scores = jnp.tril(jnp.einsum("thd,shd->hts", q[start:end], k[start:end]))
        result = result.at[start:end].set(jnp.einsum("hts,shd->thd", scores, v[start:end]))
    return result


def main() -> None:
    rng = np.random.default_rng(0)
    # One sequence is empty, one fills a chunk exactly, and the last 8 tokens are padding.
    cu_seqlens = np.cumsum([0, 37, 0, 16, 5, 62])
    tokens = rng.normal(size=(128, HEADS, WIDTH)).astype(np.float32)
    target = tokens / 4
    weights = rng.normal(scale=0.1, size=(3, 1, WIDTH, WIDTH)).astype(np.float32)

    def error(attended: jax.Array) -> jax.Array:
        return jnp.mean((attended - target) ** 2)

    @jax.jit
    @jax.value_and_grad
    def loss_and_gradient(weights: jax.Array, cu_seqlens: jax.Array) -> jax.Array:
        return error(chunked_attention(*(tokens @ weights), cu_seqlens))

    @jax.jit
    @jax.value_and_grad
    def naive_loss_and_gradient(weights: jax.Array) -> jax.Array:
        return error(naive_attention(*(tokens @ weights), cu_seqlens))

    losses = []
    for step in range(5):
        loss, gradient = loss_and_gradient(weights, cu_seqlens)
        naive_loss, naive_gradient = naive_loss_and_gradient(weights)
        np.testing.assert_allclose(loss, naive_loss, rtol=1e-4)
        np.testing.assert_allclose(gradient, naive_gradient, rtol=1e-3, atol=1e-6)
        weights -= LEARNING_RATE * gradient
        losses.append(loss)
        print(f"step {step}: loss {loss:.5f}")
    np.testing.assert_array_less(losses[-1], losses[0])
    print("The loss and its gradient match the naive loop.")


if __name__ == "__main__":
    main()
