// The cooperative copy: a group of threads moves runs as aligned vectors of the destination.
#pragma once

#include "jax_tiles/vector.cuh"

namespace jax_tiles {

// Loads in flight per thread. Four of 16 bytes fill an H100's memory bus at half occupancy.
inline constexpr int kLoadsInFlight = 4;

// This thread's place among those that share a copy.
struct Threads {
  int rank, count;
};

// One aligned vector of a run. `position` is its first byte, counted from the run's; it is negative
// where the run starts inside the vector. A slot that misses its run does nothing.
struct Slot {
  Run run;
  int position;
};

// The `index`th aligned vector that `run` touches in `dst`.
template <int Grain>
__device__ __forceinline__ Slot slot_of(const std::byte* dst, const Run& run, int index) {
  const int lead = Grain == 16 ? 0 : (address_of(dst) + run.dst) % kVectorBytes;
  return {run, index * kVectorBytes - lead};
}

// The bytes of a slot that lie in [begin, end) of its run.
template <int Grain>
__device__ __forceinline__ ByteMask slot_bytes(int position, int begin, int end) {
  if constexpr (Grain == 16) {
    return begin <= position && position < end ? kAllBytes : 0;
  } else {
    return bytes_between(begin - position, end - position);
  }
}

// Moves the slots `slot_at(0)` to `slot_at(slots - 1)`. Consecutive threads take consecutive slots,
// so accesses coalesce whatever the element type. The buffers may be global or shared, and must not
// overlap. Does not synchronize.
template <int Grain, bool Streaming = false, class SlotAt>
__device__ __forceinline__ void copy_slots(Threads threads, std::byte* dst, Source src, Fill fill,
                                           int slots, SlotAt slot_at) {
  for (int first = threads.rank; first < slots; first += kLoadsInFlight * threads.count) {
    VectorLoad<Grain> load[kLoadsInFlight];
    std::byte* target[kLoadsInFlight];
    ByteMask read[kLoadsInFlight], write[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int index = first + i * threads.count;
      const auto [run, position] = slot_at(min_of(index, slots - 1));
      const bool active = index < slots;
      read[i] = active ? slot_bytes<Grain>(position, run.begin, run.end) : 0;
      write[i] = active ? slot_bytes<Grain>(position, 0, run.size) : 0;
      target[i] = dst + run.dst + position;
      load[i].start(src, run.src + position, read[i], fill);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      store_vector<Grain, Streaming>(target[i], load[i].value(read[i], fill), write[i]);
    }
  }
}

}  // namespace jax_tiles
