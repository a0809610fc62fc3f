"""The index arguments of the packed-sequence operations."""

from typing import NamedTuple

import jax

from jax_tiles import _indices
from jax_tiles._indices import Indices
from jax_tiles._value_rules import (
    Rule,
    Rules,
    lengths_fit,
    ordered_offsets,
    sequences_fit,
    tiles_fit,
)


class Sequences(NamedTuple):
    """As the primitives take them, in int32."""

    cu_seqlens: jax.Array
    lengths: jax.Array | None

    @classmethod
    def of(cls, cu_seqlens: Indices, lengths: Indices | None) -> "Sequences":
        if cu_seqlens.ndim != 1 or cu_seqlens.shape[0] == 0:
            raise ValueError(
                f"cu_seqlens has shape {cu_seqlens.shape}; pass [S + 1] offsets for S sequences, "
                "and use jax.vmap for a batch of them."
            )
        sequences = cls(_indices.to_int32(cu_seqlens), _indices.to_int32(lengths))
        if lengths is not None and lengths.shape != (sequences.size,):
            raise ValueError(
                f"lengths has shape {lengths.shape}, but cu_seqlens of shape {cu_seqlens.shape} "
                f"has {sequences.size} sequences; pass one length for each."
            )
        return sequences

    @property
    def size(self) -> int:
        return self.cu_seqlens.shape[0] - 1

    def most_tiles(self, total_rows: int, tile_rows: int) -> int:
        nonempty = jax.core.min_dim(self.size, total_rows)
        return nonempty + (total_rows - nonempty) // tile_rows

    def rules(
        self,
        total_rows: int,
        *,
        tile_rows: int | None = None,
        num_tiles: int | None = None,
        max_length: int | None = None,
    ) -> Rules:
        both = ("cu_seqlens", "lengths")
        rules = [Rule(ordered_offsets, ("cu_seqlens",), (total_rows,))]
        if self.lengths is not None:
            rules.append(Rule(lengths_fit, ("lengths", "cu_seqlens")))
        if num_tiles is not None:
            rules.append(Rule(tiles_fit, both, (tile_rows, num_tiles)))
        if max_length is not None:
            rules.append(Rule(sequences_fit, both, (max_length,)))
        return Rules(rules)
