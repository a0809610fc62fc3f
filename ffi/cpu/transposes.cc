#include "cpu/transposes.h"

#include <utility>

#include "cpu/avx2.h"

namespace jax_tiles::cpu {
namespace {

// Interleaves the low halves of two vectors, or the high ones.
template <int Half, class Vector, size_t... Lane>
Vector zip(Vector a, Vector b, std::index_sequence<Lane...>) {
  constexpr int kLanes = sizeof...(Lane);
  return __builtin_shufflevector(a, b, (Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...);
}

template <class Word, int Side>
void transpose_block(std::byte* dst, int64_t dst_pitch, const std::byte* src, int64_t src_pitch) {
  typedef Word Vector __attribute__((vector_size(Side * sizeof(Word))));
  Vector rows[Side], zipped[Side];
#pragma GCC unroll 16
  for (int i = 0; i < Side; ++i) std::memcpy(&rows[i], src + i * src_pitch, sizeof(Vector));
#pragma GCC unroll 4
  for (int round = 1; round < Side; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < Side / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + Side / 2], std::make_index_sequence<Side>());
      zipped[2 * i + 1] = zip<1>(rows[i], rows[i + Side / 2], std::make_index_sequence<Side>());
    }
#pragma GCC unroll 16
    for (int i = 0; i < Side; ++i) rows[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < Side; ++i) std::memcpy(dst + i * dst_pitch, &rows[i], sizeof(Vector));
}

// Runs are adjacent in `dst` along `inner`, and in `src` along `outer`.
struct Transpose {
  Loop inner, outer;

  explicit Transpose(const Nest& nest) : inner(nest.loop[0]), outer(nest.loop[1]) {
    if (inner.dst_step != nest.run_bytes) std::swap(inner, outer);
  }
};

// The last block on each axis overlaps the one before.
template <class Word, int Side>
void transpose_blocks(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                      const void*) {
  const auto [inner, outer] = Transpose(nest);
  for (const Origin box : origins) {
    for (int64_t next_row = 0; next_row < outer.count; next_row += Side) {
      const int64_t row = min_of(next_row, outer.count - Side);
      for (int64_t next_column = 0; next_column < inner.count; next_column += Side) {
        const int64_t column = min_of(next_column, inner.count - Side);
        transpose_block<Word, Side>(
            dst + box.dst + row * outer.dst_step + column * sizeof(Word), outer.dst_step,
            src + box.src + column * inner.src_step + row * sizeof(Word), inner.src_step);
      }
    }
  }
}

template <class Word, int Side = kVectorBytes / sizeof(Word)>
Kernel block_kernel(int64_t shorter_side) {
  if (shorter_side >= Side) return fastest<transpose_blocks<Word, Side>>();
  // Smaller blocks are no faster than single runs.
  if constexpr (Side > 4) return block_kernel<Word, Side / 2>(shorter_side);
  return nullptr;
}

// Moves `Width` bytes for each shorter run. The next run overwrites the excess.
template <int Width>
void transpose_overlapping(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                           const void*) {
  const auto [inner, outer] = Transpose(nest);
  const int64_t bytes = nest.run_bytes, last = inner.count - 1;
  for (const Origin box : origins) {
    for (int64_t row = 0; row < outer.count; ++row) {
      std::byte* to = dst + box.dst + row * outer.dst_step;
      const std::byte* from = src + box.src + row * bytes;
#pragma GCC unroll 4
      for (int64_t i = 0; i < last; ++i)
        std::memcpy(to + i * bytes, from + i * inner.src_step, Width);
      copy_both_ends<Width / 2>(to + last * bytes, from + last * inner.src_step, bytes);
    }
  }
}

}  // namespace

Kernel transposer(const Nest& nest) {
  constexpr int kLeastOverlappingRuns = 8;
  const int64_t bytes = nest.run_bytes;
  const auto [inner, outer] = Transpose(nest);
  if (nest.depth != 2 || bytes >= kVectorBytes || inner.dst_step != bytes ||
      outer.src_step != bytes)
    return nullptr;
  const int64_t shorter_side = min_of(inner.count, outer.count);
  if (bytes == 1) return block_kernel<uint8_t>(shorter_side);
  if (bytes == 2) return block_kernel<uint16_t>(shorter_side);
  if (bytes == 4) return block_kernel<uint32_t>(shorter_side);
  if (bytes == 8) return block_kernel<uint64_t>(shorter_side);
  if (inner.count < kLeastOverlappingRuns) return nullptr;
  return bytes < 4   ? transpose_overlapping<4>
         : bytes < 8 ? transpose_overlapping<8>
                     : transpose_overlapping<16>;
}

}  // namespace jax_tiles::cpu
