"""A shape of packed-sequence problem, ways to cut its rows, and the checks that run on it."""

import dataclasses

import numpy as np
from differential import assert_matches_reference
from inputs import canvas, float_like, new_like, noise, small_integers, with_wild_values
from reference import most_tiles


@dataclasses.dataclass(frozen=True)
class Rows:
    """`tile_rows` also serves as the padded length."""

    dtype: type
    array: tuple[int, ...]
    sequences: int
    tile_rows: int
    head_major: bool = False
    num_tiles: int | None = None
    seed: int = 0

    @property
    def total(self):
        return self.array[0]

    @property
    def tiles(self):
        count = self.num_tiles
        if count is None:
            count = most_tiles(self.sequences, self.total, self.tile_rows)
        heads = self.array[1:2] if self.head_major else ()
        return (count, *heads, self.tile_rows, *self.array[1 + len(heads) :])

    @property
    def padded(self):
        return (self.sequences, self.tile_rows, *self.array[1:])


def with_margins(rng, rows):
    """Random cuts, which leave rows before the first sequence and after the last."""
    margin = rows.total // 8
    return np.sort(rng.integers(margin, rows.total - margin + 1, rows.sequences + 1))


def even(rng, rows):
    return np.linspace(0, rows.total, rows.sequences + 1).astype(int)


def whole_tiles(rng, rows):
    return with_margins(rng, rows) // rows.tile_rows * rows.tile_rows


def one_giant(rng, rows):
    """One sequence holds nearly all the rows, and most of the others are empty."""
    cuts = np.sort(rng.integers(0, min(rows.total, 5) + 1, rows.sequences + 1))
    cuts[rows.sequences // 2 + 1 :] += rows.total - cuts[-1]
    return cuts


def padded_with_minus_one(rng, rows):
    cuts = even(rng, rows)
    cuts[rows.sequences * 2 // 3 + 1 :] = -1
    return cuts


def out_of_order(rng, rows):
    """Decreasing in places, so the running maximum has to carry across threads and blocks."""
    cuts = with_margins(rng, rows)
    cuts[rng.random(len(cuts)) < 0.2] //= 2
    cuts[len(cuts) // 4] = rows.total // 2
    return cuts


def wild(rng, rows):
    cuts = with_margins(rng, rows)
    garbled = with_wild_values(rng, cuts)
    # One huge offset empties all later sequences, so those come only in the last third.
    return np.where(np.arange(len(cuts)) < len(cuts) * 2 // 3, np.minimum(cuts, garbled), garbled)


def no_tokens(rng, rows):
    return np.zeros(rows.sequences + 1, int)


CUTS = (
    with_margins,
    even,
    whole_tiles,
    one_giant,
    padded_with_minus_one,
    out_of_order,
    wild,
    no_tokens,
)


def draw_lengths(rng, cuts):
    slots = np.maximum(np.diff(cuts.astype(np.int64)), 0)
    shortened = rng.integers(slots // 2, slots + 1)
    lengths = np.where(rng.random(len(slots)) < 0.6, shortened, slots)
    return with_wild_values(rng, np.minimum(lengths, 2**30), 0.1)


def _check(program, implementation, rows, cuts, *data):
    """Runs `program(ops, *arrays, cu_seqlens, lengths)`, with lengths and without.

    `data` is `(maker, shape)` for each array.
    """
    rng = np.random.default_rng(rows.seed)
    arrays = [make(rng, shape, rows.dtype) for make, shape in data]
    cases = {}
    for cut in cuts:
        cu_seqlens = cut(rng, rows).astype(np.int32)
        cases[cut.__name__] = (arrays, cu_seqlens, draw_lengths(rng, cu_seqlens))

    def both_ways(ops, arrays, cu_seqlens, lengths):
        return {
            "whole": program(ops, *arrays, cu_seqlens, None),
            "with lengths": program(ops, *arrays, cu_seqlens, lengths),
        }

    assert_matches_reference(both_ways, implementation, cases)


def check_tiles(implementation, rows, cuts=CUTS):
    def program(ops, x, dst, tiles, cu_seqlens, lengths):
        options = {"lengths": lengths, "head_major": rows.head_major}
        return {
            "load": ops.ragged_load(
                x, cu_seqlens, rows.tile_rows, num_tiles=rows.num_tiles, fill_value=1, **options
            ),
            "store": ops.ragged_store(dst, tiles, cu_seqlens, **options),
            "store, new": ops.ragged_store(new_like(dst), tiles, cu_seqlens, **options),
        }

    data = (noise, rows.array), (canvas, rows.array), (noise, rows.tiles)
    _check(program, implementation, rows, cuts, *data)


def check_padding(implementation, rows, cuts=CUTS):
    def program(ops, x, padded, cu_seqlens, lengths):
        results = {}
        for side in ("right", "left"):
            options = {"lengths": lengths, "padding_side": side, "truncate": True}
            results[side] = {
                "unpack": ops.unpack(x, cu_seqlens, rows.tile_rows, fill_value=1, **options),
                "pack": ops.pack(padded, cu_seqlens, rows.total, **options),
            }
        return results

    _check(program, implementation, rows, cuts, (noise, rows.array), (noise, rows.padded))


def check_table(implementation, rows, cuts=CUTS):
    def program(ops, cu_seqlens, lengths):
        options = {"lengths": lengths, "num_tiles": rows.num_tiles}
        return ops.tile_table(cu_seqlens, rows.tile_rows, rows.total, **options)

    _check(program, implementation, rows, cuts)


def check_store_gradients(implementation, rows, cuts=CUTS):
    """The gradient of `dst` is a store of zeros; that of the tiles, a load."""

    def program(ops, cotangent, tiles, cu_seqlens, lengths):
        def store(dst, tiles):
            options = {"lengths": lengths, "head_major": rows.head_major}
            return ops.ragged_store(dst, tiles, cu_seqlens, **options)

        return ops.pullback(store, (cotangent, tiles), cotangent)

    rows = dataclasses.replace(rows, dtype=float_like(rows.dtype))
    data = (small_integers, rows.array), (small_integers, rows.tiles)
    _check(program, implementation, rows, cuts, *data)
