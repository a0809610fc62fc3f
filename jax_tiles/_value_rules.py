"""Rules about index values: a `ValueError` for concrete ones, a checkify report for traced ones.

A rule's test is a generator of `(breach, message)`, written once for NumPy and `jax.numpy`.
"""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_tiles import _indices, _sharding, _witness
from jax_tiles._indices import Indices

Breaches = Iterator[tuple[Any, str]]


class Rule(NamedTuple):
    """`test(xp, *indices, *sizes)` on the named indices. Its messages describe the first."""

    test: Callable[..., Breaches]
    names: tuple[str, ...]
    sizes: tuple[Any, ...] = ()


@jax.tree_util.register_static
class Rules(tuple[Rule, ...]):
    """A static result of an operation's jitted body, so that an eager call finds them ready.

    They are enforced after the launch, which any values survive.
    """

    def enforce(self, result: Any, **indices: Indices | None) -> Any:
        """Returns the operation's `result`, which then carries any check of traced values."""
        frozen = {}
        for name, values in indices.items():
            if values is not None:
                frozen[name] = _indices.freeze(values)
        if None in frozen.values():
            return _apply(self, result, indices)
        _apply_once(self, **frozen)
        return result


@functools.lru_cache(maxsize=64)
def _apply_once(rules: Rules, **frozen: Hashable) -> None:
    """Each layer of a model passes the same values, and checking them costs more than a launch."""
    indices = {name: _indices.thaw(values) for name, values in frozen.items()}
    if any([isinstance(values, jax.Array) for values in indices.values()]):
        # A new array may hold values that have passed, as when each layer computes them again.
        rules.enforce(None, **_fetch(indices))
    else:
        _apply(rules, None, indices)


def _fetch(indices: dict[str, Indices | None]) -> dict[str, Indices | None]:
    return {name: _indices.fetch(values) for name, values in indices.items()}


def _apply(rules: Rules, result: Any, indices: dict[str, Indices | None]) -> Any:
    indices = _fetch(indices)
    for test, names, sizes in rules:
        arrays = [indices.get(name) for name in names]
        if any([isinstance(array, jax.Array) for array in arrays]):
            result = _witness.tie(result, _report(test, sizes, *map(_indices.for_jit, arrays)))
        elif not any(map(jax.export.is_symbolic_dim, sizes)):
            for breach, message in test(np, *arrays, *sizes):
                if np.count_nonzero(breach):
                    raise ValueError(f"{_culprit(names[0], arrays[0], breach)}, but {message}.")
    return result


def _culprit(name: str, values: Indices, breach: Any) -> str:
    index = tuple(np.argwhere(breach)[0].tolist())
    if index:
        return f"{name}{list(index)} is {values[index]}"
    return f"{name} is {np.array2string(values, threshold=16)}"


@functools.partial(jax.jit, static_argnums=(0, 1))
def _report(test: Callable[..., Breaches], sizes: Any, *arrays: Indices | None) -> jax.Array:
    """A slice that is out of range on a breach.

    `checkify.index_checks` reports it, and otherwise it is dead code. `checkify.debug_check` would
    add an effect, which takes the caller's whole function off jit's fast dispatch path.
    """
    arrays = jax.tree.map(_sharding.replicate, arrays)
    breaches = [jnp.any(breach) for breach, _ in test(jnp, *arrays, *sizes)]
    start = functools.reduce(jnp.logical_or, breaches).astype(np.int32)
    return lax.dynamic_slice(start[None], [start], [1], allow_negative_indices=False)


def aligned_offsets(xp: Any, offsets: Indices, column: int, step: int) -> Breaches:
    if offsets.dtype.itemsize < 4:
        offsets = offsets.astype(np.int32)
    low_bits = np.zeros((1,) * (offsets.ndim - 1) + offsets.shape[-1:], offsets.dtype)
    low_bits[..., column] = step - 1
    yield (
        offsets & low_bits != 0,
        f"aligned=True needs a multiple of {step} (16 bytes) there; round it, or drop aligned",
    )


def aligned_extents(xp: Any, extents: Indices, column: int, step: int, size: int) -> Breaches:
    clipped = xp.minimum(xp.maximum(_indices.to_int32(extents), 0), size)
    return aligned_offsets(xp, clipped, column, step)


def ordered_offsets(xp: Any, cu_seqlens: Indices, total_rows: int) -> Breaches:
    cu = _indices.to_int32(cu_seqlens)
    yield (
        (cu < -1) | (cu > total_rows),
        f"offsets must lie between 0 and the row count, {total_rows}; pad with repeats or -1",
    )
    # As unsigned numbers, padding of -1 is above every offset.
    unsigned = cu.astype(np.uint32)
    yield (
        unsigned[:-1] > unsigned[1:],
        "offsets must never decrease, and -1 may only pad the end; pass a running total",
    )


def _slot_sizes(xp: Any, cu_seqlens: Indices) -> Any:
    cu = _indices.to_int32(cu_seqlens)
    return xp.maximum(cu[1:] - cu[:-1], 0)


def lengths_fit(xp: Any, lengths: Indices, cu_seqlens: Indices) -> Breaches:
    lengths = _indices.to_int32(lengths)
    yield (
        (lengths < -1) | (lengths > _slot_sizes(xp, cu_seqlens)),
        "a length must be -1, or lie between 0 and the size of its slot in cu_seqlens",
    )


def _lengths(xp: Any, cu_seqlens: Indices, lengths: Indices | None) -> Any:
    if lengths is None:
        return _slot_sizes(xp, cu_seqlens)
    return xp.maximum(_indices.to_int32(lengths), 0)


def tiles_fit(
    xp: Any, cu_seqlens: Indices, lengths: Indices | None, tile_rows: int, num_tiles: int
) -> Breaches:
    needed = -(-_lengths(xp, cu_seqlens, lengths) // tile_rows).sum()
    yield (
        needed > num_tiles,
        f"its sequences need {needed if xp is np else 'more'} tiles of {tile_rows} rows and "
        f"num_tiles is {num_tiles}; provide more tiles",
    )


def sequences_fit(
    xp: Any, cu_seqlens: Indices, lengths: Indices | None, max_length: int
) -> Breaches:
    longest = _lengths(xp, cu_seqlens, lengths).max(initial=0)
    yield (
        longest > max_length,
        f"a sequence has {longest if xp is np else 'more'} rows and max_length is {max_length}; "
        "pad to a greater length, or pass truncate=True",
    )
