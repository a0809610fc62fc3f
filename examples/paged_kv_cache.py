"""Append each request's new tokens to a paged KV cache, starting in the middle of a page.

The new tokens arrive packed, with a different count for each request. One jitted function serves
prefill and decode alike, and updates the cache in place.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jax_tiles as jt

PAGES, PAGE_SIZE, HEADS, WIDTH = 32, 8, 2, 16
REQUESTS, MAX_NEW_TOKENS = 4, 32

KeysAndValues = dict[str, jax.Array]


@partial(jax.jit, donate_argnames="cache")
def append(
    cache: KeysAndValues,
    new: KeysAndValues,
    cu_seqlens: jax.Array,
    cached_lengths: jax.Array,
    page_table: jax.Array,
) -> KeysAndValues:
    """`cache` holds `[pages, page size, heads, width]`, and `new` `[tokens, heads, width]`."""
    # With one-row tiles, tile i is token i, so the table gives each token's request.
    table = jt.tile_table(cu_seqlens, 1, MAX_NEW_TOKENS)
    request = table.sequence
    position = cached_lengths[request] + table.start - cu_seqlens[request]
    page = page_table[request, position // PAGE_SIZE]

    offsets = jnp.stack([page, position % PAGE_SIZE], axis=-1)
    tiles = jax.tree.map(lambda tokens: tokens[:, None, None], new)
    # Padding tokens have no live row. An extent of 0 skips them, whatever their offsets.
    extents = jnp.stack([table.rows, table.rows], axis=-1)
    return jt.tile_store(cache, tiles, offsets, extents=extents, disjoint=True)


def naive_append(
    cache: np.ndarray,
    new: np.ndarray,
    new_counts: list[int],
    cached_lengths: np.ndarray,
    page_table: np.ndarray,
) -> None:
    tokens = iter(new)
    for pages, cached, count in zip(page_table, cached_lengths, new_counts, strict=True):
        for position in range(cached, cached + count):
            cache[pages[position // PAGE_SIZE], position % PAGE_SIZE] = next(tokens)


def main() -> None:
    rng = np.random.default_rng(0)
    page_table = rng.permutation(PAGES).reshape(REQUESTS, -1)
    expected = {name: np.zeros((PAGES, PAGE_SIZE, HEADS, WIDTH), np.float32) for name in "kv"}
    cache = jax.tree.map(jnp.zeros_like, expected)
    cached_lengths = np.zeros(REQUESTS, int)

    for new_counts in ([5, 11, 0, 3], [13, 1, 9, 0], [1, 1, 1, 1]):
        new = {name: rng.random((MAX_NEW_TOKENS, HEADS, WIDTH), np.float32) for name in "kv"}
        cache = append(cache, new, np.cumsum([0, *new_counts]), cached_lengths, page_table)
        for name in "kv":
            naive_append(expected[name], new[name], new_counts, cached_lengths, page_table)
            np.testing.assert_array_equal(cache[name], expected[name])
        print(f"appended {new_counts} tokens, from slots {(cached_lengths % PAGE_SIZE).tolist()}")
        cached_lengths = cached_lengths + new_counts
    print("The cache matches the naive loop.")


if __name__ == "__main__":
    main()
