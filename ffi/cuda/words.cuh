// Threads that each find their own words of a tile. That needs no table of rows and no barrier.
#pragma once

#include <bit>
#include <cuda/std/tuple>

#include "cuda/launch.cuh"
#include "paths/box_words.h"

namespace jax_tiles::gpu {

// The words of a tile that a lane takes: from `first`, which may be negative, up to `end`.
struct LaneWords {
  int first, end, step;

  __device__ __forceinline__ bool has(int word) const {
    return static_cast<unsigned>(word) < static_cast<unsigned>(end);
  }
};

// A job's geometry, with axis 0 and all strides counted in words.
template <int Rank>
struct WordLaunch {
  Divider32 parts;
  int lane_bits, words_per_lane, part_words, skew_mask;
  int tiles, tile_words, word_bits, unit;
  Divider32 tile[Rank - 1];
  int size[2][Rank], stride[2][Rank];  // by Side
  int period[Rank];                    // of what lies outside the array, under edge and wrap

  WordLaunch(const BoxJobOf<Rank>& job, const WordPath& path)
      : parts(path.parts),
        lane_bits(path.lane_bits),
        words_per_lane(path.words_per_lane),
        part_words(path.words_per_lane << path.lane_bits),
        skew_mask(path.skewed ? 31 : 0),
        tiles(job.tiles()),
        tile_words(job.tile_bytes / path.word_bytes),
        word_bits(std::countr_zero(unsigned(path.word_bytes))),
        unit(job.unit) {
    for (int d = 0; d < Rank; ++d) {
      const auto& axis = job.boxes.axis[d];
      const auto scaled = [&](int steps) { return d == 0 ? in_words(steps) : steps; };
      if (d + 1 < Rank) tile[d] = Divider32(scaled(axis.tile.value()));
      for (const Side side : {kArray, kCopySource}) {
        size[side][d] = scaled(axis.size[side]);
        stride[side][d] = axis.stride[side] / path.word_bytes;
      }
      period[d] = scaled(job.boxes.mode == Mode::kWrap ? axis.size[kArray] : 1);
    }
  }

  JAX_TILES_HOST_DEVICE int in_words(int steps) const { return int64_t{steps} * unit >> word_bits; }

  __device__ __forceinline__ Box<Rank> in_words(Box<Rank> box) const {
    box.span[0] = {in_words(box.span[0].begin), in_words(box.span[0].end)};
    return box;
  }

  // A thread's tile, among those of all batch items.
  __device__ __forceinline__ int tile_of(int thread) const {
    return parts.divide(thread >> lane_bits);
  }

  // `tile_at` is the tile's first word in its buffer.
  __device__ __forceinline__ LaneWords words_of(int thread, int tile_at) const {
    const int lanes = 1 << lane_bits, part = parts.split(thread >> lane_bits).remainder;
    const int start = part * part_words - (tile_at & skew_mask);
    return {start + (thread & (lanes - 1)), clamp(start + part_words, 0, tile_words), lanes};
  }

  // Calls `visit(d, coordinate)` for a word's coordinates in its tile.
  template <class Visit>
  __device__ __forceinline__ void for_coordinates(int word, Visit visit) const {
#pragma unroll
    for (int d = 0; d + 1 < Rank; ++d) {
      const auto [rest, coordinate] = tile[d].split(word);
      visit(d, coordinate);
      word = rest;
    }
    visit(Rank - 1, word);
  }

  // From a word of `own` to the word of `other` that lies at the same place of the array. Both
  // count axis 0 in words, and must overlap for this to mean anything.
  __device__ __forceinline__ int shift(const Box<Rank>& own, const Box<Rank>& other) const {
    unsigned words = 0;
#pragma unroll
    for (int d = Rank - 1; d >= 0; --d) {
      words += own.span[d].begin - other.span[d].begin;
      if (d > 0) words *= tile[d - 1].value();
    }
    return words;
  }

  // Whether `other` covers a word of `own`. Both count axis 0 in words.
  __device__ __forceinline__ bool covers(const Box<Rank>& other, const Box<Rank>& own,
                                         int word) const {
    bool all = true;
    for_coordinates(word, [&](int d, int coordinate) {
      all &= (other.span[d] - own.span[d].begin).contains(coordinate);
    });
    return all;
  }
};

// A word of a buffer.
struct Spot {
  bool exists;
  unsigned at;  // Unsigned sums may wrap, where it does not exist.
};

// Where a tile's words lie in an array. If it Folds, those outside are at the edge or wrap.
template <int Rank, bool Folds = false>
struct ArrayView {
  const WordLaunch<Rank>& launch;
  Side side;
  Box<Rank> box;  // with axis 0 in words

  __device__ __forceinline__ Spot operator()(int word) const {
    Spot spot{true, 0};
    launch.for_coordinates(word, [&](int d, int coordinate) {
      const int size = launch.size[side][d], at = box.span[d].begin + coordinate;
      spot.exists &= Folds ? at < box.span[d].end
                           : static_cast<unsigned>(at) <
                                 static_cast<unsigned>(clamp(box.span[d].end, 0, size));
      spot.at += (Folds ? fold(at, size, launch.period[d]) : at) *
                 static_cast<unsigned>(d == 0 ? 1 : launch.stride[side][d]);
    });
    return spot;
  }
};

// A thread's tile.
template <int Rank>
struct OwnTile {
  ItemOf<int> item;
  int position;
  Tile tile;
  Box<Rank> box;
  int tile_at;       // in words
  int64_t array_at;  // in bytes

  __device__ __forceinline__ OwnTile(const BoxJobOf<Rank>& job, const WordLaunch<Rank>& launch,
                                     int number) {
    const auto split = job.boxes.count.split(number);
    item = job.batch.item(split.quotient);
    position = split.remainder;
    tile = job.list(item).at(position);
    box = job.list(item).box(tile);
    tile_at = ((job.gather ? item.result : item.source) * job.boxes.count.value() + tile.number) *
              launch.tile_words;
    array_at = (job.gather ? item.source : item.result) * job.array_bytes[kArray];
  }
};

template <int Bytes>
using WordOf =
    cuda::std::tuple_element_t<std::countr_zero(unsigned{Bytes}),
                               cuda::std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, uint4>>;

// Calls `f` with a word of that many bytes.
template <int Bytes = 1, class F>
void with_word(int bytes, F f) {
  if constexpr (Bytes < kVectorBytes) {
    if (bytes > Bytes) return with_word<2 * Bytes>(bytes, f);
  }
  f(WordOf<Bytes>{});
}

}  // namespace jax_tiles::gpu
