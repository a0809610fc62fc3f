// One operation on packed sequences: the mapping between packed rows and padded or tiled ones.
#pragma once

#include "geometry/batch.h"
#include "geometry/sequences.h"
#include "jax_tiles/run.cuh"

namespace jax_tiles {

enum class Padding { kTiles, kRight, kLeft };

// The rows that belong to one sequence, on both sides, and those of them that are live.
struct Share {
  Interval packed, padded;
  int64_t live_packed, live_padded, live_rows;
};

struct RowJob {
  std::byte* dst;
  Source src;
  Fill fill;

  bool gather;
  bool has_source;
  bool fresh;  // `dst` holds nothing yet, and is to be zero where no row goes.
  Padding padding;
  int count, rows;  // The padded side is `count` tiles, or sequences, of `rows` rows.
  int64_t heads;    // 1 unless the tiles are head-major
  int64_t head_bytes, row_bytes;

  SequenceInput input;
  const int32_t *start, *first_tile;  // the plan, or null if there is none yet
  Batch batch;

  JAX_TILES_HOST_DEVICE int64_t packed_bytes() const { return input.total_rows * row_bytes; }
  JAX_TILES_HOST_DEVICE int64_t tile_bytes() const { return rows * row_bytes; }
  JAX_TILES_HOST_DEVICE int64_t padded_bytes() const { return count * tile_bytes(); }

  JAX_TILES_HOST_DEVICE int64_t packed_at(const Item& item) const {
    return (gather ? item.source : item.result) * packed_bytes();
  }
  JAX_TILES_HOST_DEVICE int64_t padded_at(const Item& item) const {
    return (gather ? item.result : item.source) * padded_bytes();
  }

  JAX_TILES_HOST_DEVICE Sequences planned(const Item& item) const {
    const int64_t at = item.index * (input.count + int64_t{1});
    return {input.item(item.index), start + at, first_tile + at};
  }

  // Shares cover both sides whole. Share i + 1 is sequence i; the first and the last are the rows
  // before and after all sequences.
  JAX_TILES_HOST_DEVICE int shares() const { return input.count + 2; }

  JAX_TILES_HOST_DEVICE int64_t packed_row(const Sequences& sequences, int share) const {
    return share == 0 ? 0 : share == shares() ? input.total_rows : sequences.start[share - 1];
  }

  JAX_TILES_HOST_DEVICE int64_t padded_row(const Sequences& sequences, int share) const {
    if (share == 0 || rows == 0) return 0;
    if (share == shares()) return int64_t{count} * rows;
    const int first = padding == Padding::kTiles ? sequences.first_tile[share - 1] : share - 1;
    return int64_t{min_of(first, count)} * rows;
  }

  JAX_TILES_HOST_DEVICE Share share(const Sequences& sequences, int number) const {
    const Interval packed{packed_row(sequences, number), packed_row(sequences, number + 1)};
    const Interval padded{padded_row(sequences, number), padded_row(sequences, number + 1)};
    const bool is_sequence = number > 0 && number <= input.count;
    const int64_t length = is_sequence ? sequences.length(number - 1) : 0;
    const int64_t live = min_of(length, padded.size());
    if (padding == Padding::kLeft) {
      return {packed, padded, packed.begin + length - live, padded.end - live, live};
    }
    return {packed, padded, packed.begin, padded.begin, live};
  }

  JAX_TILES_HOST_DEVICE bool has_gap(const Sequences& sequences, int number) const {
    const Share own = share(sequences, number);
    return own.live_rows < own.packed.size();
  }

  // The run that moves `bytes` of a sequence's padded rows, all of which must count in 32 bits.
  JAX_TILES_HOST_DEVICE Run padded_run(const Item& item, const Sequences& sequences, int sequence,
                                       Range<int> bytes) const {
    const int length = sequences.length(sequence), row_size = row_bytes;
    const int lead = padding == Padding::kLeft ? rows - length : 0;  // negative if truncated
    const Range<int> live =
        (Range<int>{max_of(lead, 0), min_of(lead + length, rows)} * row_size) & bytes;
    const int64_t packed = packed_at(item) + (int64_t{sequences.start[sequence]} - lead) * row_size;
    const int64_t padded = padded_at(item) + int64_t{sequence} * (rows * row_size);
    return gather ? make_run(padded, packed, bytes, live) : make_run(packed, padded, live, live);
  }

  // Work is divided along the side that must be written whole, or else the one that is read.
  JAX_TILES_HOST_DEVICE bool by_packed_side() const { return !gather && fresh; }

  JAX_TILES_HOST_DEVICE int64_t divided_bytes() const {
    return by_packed_side() ? packed_bytes() : padded_bytes();
  }

  JAX_TILES_HOST_DEVICE int64_t divided_byte(const Sequences& sequences, int share) const {
    return (by_packed_side() ? packed_row(sequences, share) : padded_row(sequences, share)) *
           row_bytes;
  }

  // A share as a copy of rows that are not head-major. Intervals count bytes from its first on the
  // divided side, which `dst` and `src` match.
  struct Transfer {
    int64_t dst, src;
    Interval write, read;
  };

  JAX_TILES_HOST_DEVICE Transfer transfer(const Item& item, const Sequences& sequences,
                                          int number) const {
    const Share own = share(sequences, number);
    const Interval whole = by_packed_side() ? own.packed : own.padded;
    const int64_t lead = (by_packed_side() ? own.live_packed : own.live_padded) - whole.begin;
    const int64_t packed = packed_at(item) + (own.live_packed - lead) * row_bytes;
    const int64_t padded = padded_at(item) + (own.live_padded - lead) * row_bytes;
    const Interval live = Interval{lead, lead + own.live_rows} * row_bytes;
    return {gather ? padded : packed, gather ? packed : padded,
            gather || fresh ? Interval{0, whole.size() * row_bytes} : live,
            has_source ? live : Interval{}};
  }

  // Where one head of one row of a head-major tile lies.
  struct HeadAt {
    int64_t packed, padded;
  };

  JAX_TILES_HOST_DEVICE HeadAt head_at(const Item& item, int64_t tile_number, TileRows tile,
                                       int64_t head, int row) const {
    return {packed_at(item) + (int64_t{tile.start} + row) * row_bytes + head * head_bytes,
            padded_at(item) + tile_number * tile_bytes() + (head * rows + row) * head_bytes};
  }

  // The run that moves `bytes` of it.
  JAX_TILES_HOST_DEVICE Run head_run(const Item& item, int64_t tile_number, TileRows tile,
                                     int64_t head, int row, Interval bytes) const {
    const auto [packed, padded] = head_at(item, tile_number, tile, head, row);
    const Interval live = row < tile.rows ? bytes : Interval{};
    return gather ? make_run(padded, packed, bytes, live) : make_run(packed, padded, live, live);
  }
};

}  // namespace jax_tiles
