// Loads and stores of 16-byte vectors, whole or in part.
#pragma once

#include <cuda_runtime.h>

#include "jax_tiles/run.cuh"

namespace jax_tiles {

// Some bytes, counted from a vector's first. They may reach past either side of it.
using Bytes = Range<int>;

// Bit i stands for byte i of a vector.
__device__ __forceinline__ unsigned byte_mask(Bytes bytes) {
  return ~(~0u << clamp(bytes.end, 0, kVectorBytes)) & (~0u << clamp(bytes.begin, 0, kVectorBytes));
}

inline constexpr unsigned kAllBytes = 0xffff;

// A load in flight. Start several before asking for the first one's value.
template <int Grain>
class VectorLoad {
 public:
  // Reads `bytes` of the vector at `offset`. Its address need only be a multiple of Grain.
  __device__ __forceinline__ void start(Source source, int64_t offset, Bytes bytes, Fill fill,
                                        Loan loan = {}) {
    const std::byte* address = source.data + offset;
    for (int i = 0; i < 4; ++i) word_[i] = fill.word[i];
    if constexpr (Grain == 16) {
      if (!bytes.contains(0)) return;
      const uint4 vector = *reinterpret_cast<const uint4*>(address);
      word_[0] = vector.x, word_[1] = vector.y, word_[2] = vector.z, word_[3] = vector.w;
    } else if constexpr (Grain == 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool is_lent = i > 0 && 4 * i >= bytes.end - loan.bytes();
        if (bytes.contains(4 * i))
          word_[i] =
              reinterpret_cast<const uint32_t*>(is_lent ? address + loan.jump() : address)[i];
      }
    } else {
      const unsigned mask = byte_mask(bytes);
      // Near an end of the buffer, a whole word might cross it.
      const bool words_fit = offset >= 4 && offset + 20 <= source.size;
      const unsigned shift = words_fit ? address_of(address) % 4 : 0;
      const unsigned needed = words_fit ? mask << shift : 0;
      mask_and_shift_ = mask << 16 | 8 * shift;
      word_[4] = 0;
      if (!words_fit && mask != 0) load_bytes(address, mask);
#pragma unroll
      for (int i = 0; i < 5; ++i) {
        if (needed & 15u << 4 * i) word_[i] = reinterpret_cast<const uint32_t*>(address - shift)[i];
      }
    }
  }

  // The vector with the fill, which must be that given to start(), in the other bytes.
  __device__ __forceinline__ uint4 value(Fill fill) const {
    const uint4 vector = raw();
    if (Grain > 1 || mask_and_shift_ >> 16 == kAllBytes) return vector;
    const auto blend = [&](int i, uint32_t word) {
      const uint32_t kept =
          ((mask_and_shift_ >> (16 + 4 * i) & 15) * 0x00204081 & 0x01010101) * 255;
      return (word & kept) | (fill.word[i] & ~kept);
    };
    return {blend(0, vector.x), blend(1, vector.y), blend(2, vector.z), blend(3, vector.w)};
  }

 private:
  // What is outside the bytes that were asked for is unspecified.
  __device__ __forceinline__ uint4 raw() const {
    if constexpr (Grain == 1) {
      const auto shifted = [&](int i) {
        return __funnelshift_r(word_[i], word_[i + 1], mask_and_shift_);
      };
      return {shifted(0), shifted(1), shifted(2), shifted(3)};
    } else {
      return {word_[0], word_[1], word_[2], word_[3]};
    }
  }

  __device__ __forceinline__ void load_bytes(const std::byte* address, unsigned mask) {
    uint64_t low = 0, high = 0;
    JAX_TILES_ROLLED
    for (int i = 0; i < kVectorBytes; ++i) {
      const uint64_t byte = mask >> i & 1 ? static_cast<uint8_t>(address[i]) : 0;
      low = low >> 8 | high << 56;
      high = high >> 8 | byte << 56;
    }
    word_[0] = low, word_[1] = low >> 32, word_[2] = high, word_[3] = high >> 32;
  }

  uint32_t word_[Grain == 1 ? 5 : 4];
  unsigned mask_and_shift_;
};

// Writes `bytes` of the aligned vector at `address`, and no others.
template <int Grain>
__device__ __forceinline__ void store_vector(std::byte* address, uint4 value, Bytes bytes) {
  if (bytes.begin <= 0 && bytes.end >= kVectorBytes) {
    *reinterpret_cast<uint4*>(address) = value;
  } else if constexpr (Grain < 16) {
    const uint32_t word[4] = {value.x, value.y, value.z, value.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (bytes.begin <= 4 * i && 4 * i + 4 <= bytes.end) {
        reinterpret_cast<uint32_t*>(address)[i] = word[i];
      }
    }
    const auto store_split_word = [&](int edge) {
      if (edge <= 0 || edge >= kVectorBytes || edge % 4 == 0) return;
      const int first = edge & ~3;
      const uint32_t split =
          first < 8 ? (first < 4 ? value.x : value.y) : (first < 12 ? value.z : value.w);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (bytes.contains(first + i)) address[first + i] = static_cast<std::byte>(split >> 8 * i);
      }
    };
    if constexpr (Grain == 1) {
      store_split_word(bytes.begin);
      store_split_word(bytes.end);
    }
  }
}

}  // namespace jax_tiles
