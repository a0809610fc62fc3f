// Packed sequences: cleaning their offsets, and cutting them into tiles.
#pragma once

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

// What planning reads.
struct SequenceInput {
  const int32_t *cu_seqlens, *lengths;
  int count, total_rows;
  Divider32 tile_rows;  // 0 if the sequences are not cut into tiles

  JAX_TILES_HOST_DEVICE SequenceInput item(int64_t index) const {
    return {cu_seqlens + index * (count + int64_t{1}), lengths ? lengths + index * count : nullptr,
            count, total_rows, tile_rows};
  }

  JAX_TILES_HOST_DEVICE int offset(int i) const { return clamp(cu_seqlens[i], 0, total_rows); }

  JAX_TILES_HOST_DEVICE int length(int i, int slot_rows) const {
    return lengths ? clamp(lengths[i], 0, slot_rows) : slot_rows;
  }

  JAX_TILES_HOST_DEVICE int tiles(int i, int slot_rows) const {
    const int rows = length(i, slot_rows);
    return rows == 0 ? 0 : tile_rows.divide(rows - 1) + 1;
  }
};

// Planning is two scans over the `count + 1` offsets: a running maximum gives each sequence's
// start, and then a running sum its first tile. Each caller takes `part` of the offsets, and is
// told the scan's value before it.

JAX_TILES_HOST_DEVICE int largest_offset(const SequenceInput& input, int begin, int end) {
  int largest = 0;
  for (int i = begin; i < end; ++i) largest = max_of(largest, input.offset(i));
  return largest;
}

// Calls `visit(i, start, tiles)`, where `tiles` are those of the sequence that ends at offset `i`.
template <class Visit>
JAX_TILES_HOST_DEVICE void for_each_start(const SequenceInput& input, int begin, int end,
                                          int start_before, Visit visit) {
  for (int i = begin; i < end; ++i) {
    const int start = max_of(start_before, input.offset(i));
    const bool has_tiles = i > 0 && input.tile_rows.value() > 0;
    visit(i, start, has_tiles ? input.tiles(i - 1, start - start_before) : 0);
    start_before = start;
  }
}

// A tile's place in the packed array.
struct TileRows {
  int sequence, start, rows;
};

// One batch item's sequences, planned.
struct Sequences {
  SequenceInput input;
  const int32_t *start, *first_tile;

  JAX_TILES_HOST_DEVICE int length(int i) const { return input.length(i, start[i + 1] - start[i]); }

  JAX_TILES_HOST_DEVICE TileRows tile(int number) const {
    const int i = count_passing(input.count, [&](int j) { return first_tile[j + 1] <= number; });
    if (i == input.count) return {i, input.total_rows, 0};
    const int skipped = (number - first_tile[i]) * input.tile_rows.value();
    return {i, start[i] + skipped, min_of(length(i) - skipped, input.tile_rows.value())};
  }
};

}  // namespace jax_tiles
