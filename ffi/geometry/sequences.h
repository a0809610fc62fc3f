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

  // The tiles of the sequence that ends at offset `i`. Planning is two scans: the running maximum
  // of the offsets gives each sequence's start, and the running sum of these its first tile.
  JAX_TILES_HOST_DEVICE int tiles_before(int i, int slot_rows) const {
    const int rows = i > 0 && i <= count ? length(i - 1, slot_rows) : 0;
    return rows == 0 ? 0 : tile_rows.divide(rows - 1) + 1;
  }
};

// A tile's place in the packed array.
struct TileRows {
  int sequence, start, rows;
};

// One batch item's sequences, planned.
struct Sequences {
  SequenceInput input;
  const int32_t *start, *first_tile;

  JAX_TILES_HOST_DEVICE int length(int i) const { return input.length(i, start[i + 1] - start[i]); }

  // The search starts from sequence `i`, which must not be past the tile's, and is quick if it is
  // near.
  JAX_TILES_HOST_DEVICE TileRows tile(int number, int i = 0) const {
    int step = 1;
    JAX_TILES_ROLLED
    for (; step <= input.count - i && first_tile[i + step] <= number; step *= 2) i += step;
    i += count_passing(min_of(step - 1, input.count - i),
                       [&](int j) { return first_tile[i + 1 + j] <= number; });
    if (i == input.count) return {i, input.total_rows, 0};
    const int skipped = (number - first_tile[i]) * input.tile_rows.value();
    return {i, start[i] + skipped, min_of(length(i) - skipped, input.tile_rows.value())};
  }
};

}  // namespace jax_tiles
