"""The index arguments of the packed-sequence operations."""

import functools
from typing import Any, NamedTuple

import jax

from jax_tiles import _indices
from jax_tiles._data import PyTree
from jax_tiles._indices import Indices
from jax_tiles._value_rules import enforce, lengths_fit, ordered_offsets, sequences_fit, tiles_fit


class Sequences(NamedTuple):
    """Values are checked after the launch, which any values survive."""

    cu_seqlens: Indices
    lengths: Indices | None

    @classmethod
    def parse(cls, cu_seqlens: Any, lengths: Any) -> "Sequences":
        cu_seqlens = _indices.parse("cu_seqlens", cu_seqlens)
        lengths = _indices.parse_optional("lengths", lengths)
        if cu_seqlens.ndim != 1 or cu_seqlens.shape[0] == 0:
            raise ValueError(
                f"cu_seqlens has shape {cu_seqlens.shape}; pass [S + 1] offsets for S sequences, "
                "and use jax.vmap for a batch of them."
            )
        sequences = cls(cu_seqlens, lengths)
        if lengths is not None and lengths.shape != (sequences.size,):
            raise ValueError(
                f"lengths has shape {lengths.shape}, but cu_seqlens of shape {cu_seqlens.shape} "
                f"has {sequences.size} sequences; pass one length for each."
            )
        return sequences

    @property
    def size(self) -> int:
        return self.cu_seqlens.shape[0] - 1

    def for_jit(self) -> "Sequences":
        return Sequences(*map(_indices.for_jit, self))

    def to_int32(self) -> "Sequences":
        return Sequences(*map(_indices.to_int32, self))

    def most_tiles(self, total_rows: int, tile_rows: int) -> int:
        nonempty = jax.core.min_dim(self.size, total_rows)
        return nonempty + (total_rows - nonempty) // tile_rows

    def enforce(
        self,
        result: PyTree,
        total_rows: int,
        tile_rows: int = 1,
        num_tiles: int | None = None,
        max_length: int | None = None,
    ) -> PyTree:
        sizes = (total_rows, tile_rows, num_tiles, max_length)
        given = [_indices.fetch(values) for values in self if values is not None]
        frozen = [_indices.freeze(values) for values in given]
        if None in frozen:
            return _enforce(result, sizes, *given)
        _enforce_once(sizes, *frozen)
        return result


def _enforce(result: PyTree, sizes: Any, cu: Indices, lengths: Indices | None = None) -> PyTree:
    total_rows, tile_rows, num_tiles, max_length = sizes
    given = {} if lengths is None else {"lengths": lengths}
    result = enforce(result, ordered_offsets, "cu_seqlens", cu, total_rows)
    if given:
        result = enforce(result, lengths_fit, "lengths", lengths, cu_seqlens=cu)
    if num_tiles is not None:
        result = enforce(result, tiles_fit, "cu_seqlens", cu, tile_rows, num_tiles, **given)
    if max_length is not None:
        result = enforce(result, sequences_fit, "cu_seqlens", cu, max_length, **given)
    return result


@functools.lru_cache(maxsize=32)
def _enforce_once(sizes: Any, *frozen: _indices.Frozen) -> None:
    """Each layer of a model passes the same values, and checking them costs more than a launch."""
    _enforce(None, sizes, *(values.thaw() for values in frozen))
