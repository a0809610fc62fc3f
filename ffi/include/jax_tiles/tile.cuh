// Cooperative copies between an N-D array in global memory and a tile in shared memory.
#pragma once

#include <cooperative_groups.h>
#include <cuda_pipeline_primitives.h>
#include <cuda/std/array>

#include "jax_tiles/copy.cuh"

namespace jax_tiles {

template <int Rank>
using Index = cuda::std::array<int64_t, Rank>;

// A dense, row-major array in global memory.
template <class T, int Rank>
struct GlobalArray {
  T* data;
  Index<Rank> shape;
};

// A dense, row-major tile. Declare it `__shared__`.
template <class T, int... Shape>
struct alignas(alignof(T) > 16 ? alignof(T) : 16) SharedTile {
  static_assert(std::is_trivially_copyable_v<T>, "Tiles are copied as bytes.");
  static_assert(sizeof...(Shape) > 0 && ((Shape > 0) && ...), "A tile needs positive sizes.");

  using Element = T;
  static constexpr int kRank = sizeof...(Shape);
  static constexpr int kSize = (Shape * ...);

  JAX_TILES_HOST_DEVICE static constexpr int extent(int axis) {
    constexpr int kShape[] = {Shape...};
    return kShape[axis];
  }

  __device__ T& operator[](int index) { return reinterpret_cast<T*>(bytes)[index]; }
  __device__ const T& operator[](int index) const {
    return reinterpret_cast<const T*>(bytes)[index];
  }

  template <class... Ints>
  __device__ T& operator()(Ints... coordinates) {
    return (*this)[flat_index(coordinates...)];
  }
  template <class... Ints>
  __device__ const T& operator()(Ints... coordinates) const {
    return (*this)[flat_index(coordinates...)];
  }

  template <class... Ints>
  JAX_TILES_HOST_DEVICE static constexpr int flat_index(Ints... coordinates) {
    static_assert(sizeof...(Ints) == kRank, "Give one coordinate for each axis.");
    int index = 0;
    ((index = index * Shape + static_cast<int>(coordinates)), ...);
    return index;
  }

  // Not T[], because shared memory takes no type with a constructor.
  std::byte bytes[kSize * sizeof(T)];
};

// Promises that the array's address, the length of its last axis and the origin on that axis are
// all multiples of 16 bytes. Edges are still checked.
struct Aligned {};
inline constexpr Aligned aligned{};

namespace detail {

// Where a tile lies in an array.
template <class Tile>
struct Window {
  static constexpr int kRank = Tile::kRank;
  static constexpr int kElementBytes = sizeof(typename Tile::Element);
  static constexpr int kColumns = Tile::extent(kRank - 1);
  static constexpr int kRowBytes = kColumns * kElementBytes;
  static constexpr int kRows = Tile::kSize / kColumns;
  static constexpr int kBytes = kRows * kRowBytes;

  // Per axis, the tile coordinates that are inside the array, and the array's stride in bytes.
  int begin[kRank], end[kRank];
  int64_t stride[kRank];
  int64_t corner = 0, array_bytes = kElementBytes;
  bool inside = true;
  bool flat = true;  // The tile spans every inner axis, so it is one run.

  __device__ __forceinline__ Window(const Index<kRank>& shape, const Index<kRank>& origin) {
#pragma unroll
    for (int axis = kRank - 1; axis >= 0; --axis) {
      const int64_t extent = Tile::extent(axis);
      const int64_t first = clamp(origin[axis], -extent, shape[axis]);
      begin[axis] = max_of<int64_t>(-first, 0);
      end[axis] = min_of(shape[axis] - first, extent);
      stride[axis] = array_bytes;
      corner += first * array_bytes;
      array_bytes *= shape[axis];
      inside &= begin[axis] == 0 && end[axis] == extent;
      if (axis > 0) flat &= first == 0 && shape[axis] == extent;
    }
  }

  // Whether the whole tile is made of aligned vectors of the array, if it lies inside.
  __device__ __forceinline__ bool is_aligned(const void* array) const {
    const int rows =
        flat ? kVectorBytes : common_alignment(stride[max_of(kRank - 2, 0)], kRowBytes);
    return common_alignment(address_of(array) + corner, rows) == kVectorBytes;
  }

  // A row of the tile as a load. The divisors are constants, so they become multiplications.
  __device__ __forceinline__ Run row(unsigned index) const {
    Run run{index * kRowBytes, corner, kRowBytes, begin[kRank - 1] * kElementBytes,
            end[kRank - 1] * kElementBytes};
#pragma unroll
    for (int axis = kRank - 2; axis >= 0; --axis) {
      const int coordinate = axis == 0 ? index : index % Tile::extent(axis);
      index /= Tile::extent(axis);
      run.src += coordinate * stride[axis];
      if (coordinate < begin[axis] || coordinate >= end[axis]) run.end = 0;
    }
    return run;
  }

  // A flat tile as a load.
  __device__ __forceinline__ Run whole() const {
    constexpr int kStep = kBytes / Tile::extent(0);
    return {0, corner, kBytes, begin[0] * kStep, end[0] * kStep};
  }
};

enum class Direction { kLoad, kStore };

// The common case, a tile that is inside and aligned, without copy_window's clipping.
// `in_array(byte)` is the offset in the array of a byte of the tile.
template <Direction kDirection, unsigned kBytes, class InArray>
__device__ __forceinline__ void copy_vectors(Threads threads, std::byte* dst, const std::byte* src,
                                             InArray in_array) {
  const unsigned step = threads.count * kVectorBytes;
  for (unsigned byte = threads.rank * kVectorBytes; byte < kBytes; byte += step) {
    if constexpr (kDirection == Direction::kLoad) {
      // From sm_80 on this bypasses the registers, so the whole tile is in flight at once.
      __pipeline_memcpy_async(dst + byte, src + in_array(byte), kVectorBytes);
    } else {
      *reinterpret_cast<uint4*>(dst + in_array(byte)) = *reinterpret_cast<const uint4*>(src + byte);
    }
  }
  if constexpr (kDirection == Direction::kLoad) {
    __pipeline_commit();
    __pipeline_wait_prior(0);  // A barrier does not wait for asynchronous copies.
  }
}

// Any tile. A load leaves zeros outside the array.
template <Direction kDirection, int Grain, class Tile>
__device__ __forceinline__ void copy_window(Threads threads, const Window<Tile>& window,
                                            std::byte* dst, Source src) {
  using W = Window<Tile>;
  const auto slot = [&](Run load, int index) {
    if constexpr (kDirection == Direction::kLoad) {
      return slot_of<Grain>(dst, load, index);
    } else {
      const int size = load.end - load.begin;
      return slot_of<Grain>(dst, {load.src + load.begin, load.dst + load.begin, size, 0, size},
                            index);
    }
  };
  if (window.flat) {
    constexpr int kSlots = vectors_spanned(W::kBytes, kDirection == Direction::kLoad ? 16 : Grain);
    copy_slots<Grain>(threads, dst, src, {}, kSlots,
                      [&](int index) { return slot(window.whole(), index); });
  } else {
    constexpr unsigned kSlots = vectors_spanned(
        W::kRowBytes, kDirection == Direction::kLoad ? common_alignment(W::kRowBytes) : Grain);
    copy_slots<Grain>(threads, dst, src, {}, W::kRows * kSlots, [&](unsigned index) {
      return slot(window.row(index / kSlots), index % kSlots);
    });
  }
}

template <Direction kDirection, bool kAligned, class Tile, class Group>
__device__ __forceinline__ void copy_tile(const Group& group, const Window<Tile>& window,
                                          const void* array, std::byte* dst, Source src) {
  using W = Window<Tile>;
  static_assert(!kAligned || W::kRowBytes % kVectorBytes == 0,
                "An aligned copy needs tile rows that are a multiple of 16 bytes.");
  const Threads threads{static_cast<int>(group.thread_rank()), static_cast<int>(group.size())};
  if constexpr (W::kBytes % kVectorBytes == 0) {
    if (window.inside && (kAligned || window.is_aligned(array))) {
      const auto copy = [&](auto in_array) {
        copy_vectors<kDirection, W::kBytes>(threads, dst, src.data, in_array);
      };
      if (window.flat) {
        copy([&](unsigned byte) { return window.corner + byte; });
      } else if constexpr (W::kRowBytes % kVectorBytes == 0) {
        copy([&](unsigned byte) {
          return window.row(byte / W::kRowBytes).src + byte % W::kRowBytes;
        });
      }
      return;
    }
  }
  constexpr int kGrain = grain_for(kAligned ? kVectorBytes : alignof(typename Tile::Element));
  copy_window<kDirection, kGrain>(threads, window, dst, src);
}

// An element need not divide a vector, so the copy cannot write this fill itself.
template <class Group, class Tile>
__device__ __forceinline__ void fill_outside(const Group& group, const Window<Tile>& window,
                                             Tile& tile, const typename Tile::Element& fill) {
  using W = Window<Tile>;
  // Not the element itself, which may have no assignment operator, and whose padding counts too.
  struct alignas(typename Tile::Element) Raw {
    std::byte bytes[W::kElementBytes];
  };
  JAX_TILES_ROLLED
  for (unsigned index = group.thread_rank(); index < Tile::kSize; index += group.size()) {
    const Run run = window.row(index / W::kColumns);
    const int byte = index % W::kColumns * W::kElementBytes;
    if (byte < run.begin || byte >= run.end) {
      reinterpret_cast<Raw*>(tile.bytes)[index] = reinterpret_cast<const Raw&>(fill);
    }
  }
}

template <bool kAligned, class Group, class Tile, class T>
__device__ __forceinline__ void load(const Group& group, Tile& tile,
                                     const GlobalArray<T, Tile::kRank>& array,
                                     const Index<Tile::kRank>& origin,
                                     const typename Tile::Element& fill) {
  static_assert(std::is_same_v<std::remove_const_t<T>, typename Tile::Element>,
                "The array and the tile need the same element type.");
  const Window<Tile> window(array.shape, origin);
  const Source source{reinterpret_cast<const std::byte*>(array.data), window.array_bytes};
  group.sync();  // A thread may still be using the tile's old contents.
  copy_tile<Direction::kLoad, kAligned>(group, window, array.data, tile.bytes, source);
  if (!window.inside) {
    group.sync();  // The fill must land after the zeros that the copy left there.
    fill_outside(group, window, tile, fill);
  }
  group.sync();  // Any thread may now read any element.
}

template <bool kAligned, class Group, class Tile>
__device__ __forceinline__ void store(const Group& group,
                                      const GlobalArray<typename Tile::Element, Tile::kRank>& array,
                                      const Tile& tile, const Index<Tile::kRank>& origin) {
  const Window<Tile> window(array.shape, origin);
  group.sync();  // A thread stores elements that others wrote.
  copy_tile<Direction::kStore, kAligned>(group, window, array.data,
                                         reinterpret_cast<std::byte*>(array.data),
                                         {tile.bytes, sizeof(tile.bytes)});
  group.sync();  // The tile may now be overwritten.
}

}  // namespace detail

// Every thread of `group` calls these with the same arguments. `origin` is the tile's first element
// in the array; it may be anywhere, negative too. They synchronize the group before and after.

// Loads the tile, with `fill` where it is outside the array.
template <class Group, class Tile, class T>
__device__ __forceinline__ void load(const Group& group, Tile& tile,
                                     const GlobalArray<T, Tile::kRank>& array,
                                     const Index<Tile::kRank>& origin,
                                     const typename Tile::Element& fill = {}) {
  detail::load<false>(group, tile, array, origin, fill);
}

template <class Group, class Tile, class T>
__device__ __forceinline__ void load(Aligned, const Group& group, Tile& tile,
                                     const GlobalArray<T, Tile::kRank>& array,
                                     const Index<Tile::kRank>& origin,
                                     const typename Tile::Element& fill = {}) {
  detail::load<true>(group, tile, array, origin, fill);
}

// Stores the part of the tile that is inside the array.
template <class Group, class Tile>
__device__ __forceinline__ void store(const Group& group,
                                      const GlobalArray<typename Tile::Element, Tile::kRank>& array,
                                      const Tile& tile, const Index<Tile::kRank>& origin) {
  detail::store<false>(group, array, tile, origin);
}

template <class Group, class Tile>
__device__ __forceinline__ void store(Aligned, const Group& group,
                                      const GlobalArray<typename Tile::Element, Tile::kRank>& array,
                                      const Tile& tile, const Index<Tile::kRank>& origin) {
  detail::store<true>(group, array, tile, origin);
}

}  // namespace jax_tiles
