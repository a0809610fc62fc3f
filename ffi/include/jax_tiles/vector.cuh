// Loads and stores of 16-byte vectors, of which a mask selects the bytes.
#pragma once

#include <cuda_runtime.h>

#include "jax_tiles/run.cuh"

namespace jax_tiles {

// Bit i stands for byte i of a vector.
using ByteMask = unsigned;
inline constexpr ByteMask kAllBytes = 0xffff;

// The bytes in [begin, end), which may reach past either side of the vector.
__device__ __forceinline__ ByteMask bytes_between(int begin, int end) {
  return ~(~0u << clamp(end, 0, kVectorBytes)) & (~0u << clamp(begin, 0, kVectorBytes));
}

// A load in flight. Start several before asking for the first one's value.
template <int Grain>
class VectorLoad {
 public:
  // Reads the bytes `mask` of the vector at `offset`, which need only be a multiple of Grain.
  __device__ __forceinline__ void start(Source source, int64_t offset, ByteMask mask, Fill fill) {
    const std::byte* address = source.data + offset;
    for (int i = 0; i < 4; ++i) word_[i] = fill.word[i];
    if constexpr (Grain == 1) word_[4] = shift_ = 0;
    if (mask == 0) return;

    if (Grain == 16 || (mask == kAllBytes && address_of(address) % 16 == 0)) {
      const uint4 vector = *reinterpret_cast<const uint4*>(address);
      word_[0] = vector.x, word_[1] = vector.y, word_[2] = vector.z, word_[3] = vector.w;
    } else if constexpr (Grain == 4) {
      load_words(address, mask);
    } else if constexpr (Grain == 1) {
      if (offset >= 4 && offset + 20 <= source.size) {
        shift_ = address_of(address) % 4;
        load_words(address - shift_, mask << shift_);
      } else {
        load_bytes(address, mask);  // A whole word might cross an end of the buffer.
      }
    }
  }

  // The vector, with the fill outside `mask`. Both must be those given to start().
  __device__ __forceinline__ uint4 value(ByteMask mask, Fill fill) const {
    if constexpr (Grain == 1) {
      uint32_t word[4];
      for (int i = 0; i < 4; ++i) word[i] = __funnelshift_r(word_[i], word_[i + 1], 8 * shift_);
      if (mask != kAllBytes) {
        for (int i = 0; i < 4; ++i) {
          const uint32_t kept = ((mask >> 4 * i & 15) * 0x00204081 & 0x01010101) * 255;
          word[i] = (word[i] & kept) | (fill.word[i] & ~kept);
        }
      }
      return {word[0], word[1], word[2], word[3]};
    } else {
      return {word_[0], word_[1], word_[2], word_[3]};
    }
  }

 private:
  static constexpr int kWords = Grain == 1 ? 5 : 4;

  __device__ __forceinline__ void load_words(const std::byte* address, unsigned mask) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if (mask & 15u << 4 * i) word_[i] = reinterpret_cast<const uint32_t*>(address)[i];
    }
  }

  __device__ __forceinline__ void load_bytes(const std::byte* address, ByteMask mask) {
    uint64_t low = 0, high = 0;
#pragma unroll 1
    for (int i = 0; i < kVectorBytes; ++i) {
      const uint64_t byte = mask >> i & 1 ? static_cast<uint8_t>(address[i]) : 0;
      low = low >> 8 | high << 56;
      high = high >> 8 | byte << 56;
    }
    word_[0] = low, word_[1] = low >> 32, word_[2] = high, word_[3] = high >> 32;
  }

  uint32_t word_[kWords];
  unsigned shift_;
};

// Writes the bytes `mask` of the aligned vector at `address`, and no others. A streaming store, to
// global memory only, leaves the L2 cache to data that will be read again.
template <int Grain, bool Streaming = false>
__device__ __forceinline__ void store_vector(std::byte* address, uint4 value, ByteMask mask) {
  if (mask == kAllBytes) {
    if constexpr (Streaming) {
      __stcs(reinterpret_cast<uint4*>(address), value);
    } else {
      *reinterpret_cast<uint4*>(address) = value;
    }
  } else if (Grain < 16 && mask != 0) {
    const uint32_t word[4] = {value.x, value.y, value.z, value.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned bytes = mask >> 4 * i & 15;
      if (bytes == 15) {
        reinterpret_cast<uint32_t*>(address)[i] = word[i];
      } else if (Grain == 1 && bytes != 0) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (bytes >> j & 1) address[4 * i + j] = static_cast<std::byte>(word[i] >> 8 * j);
        }
      }
    }
  }
}

}  // namespace jax_tiles
