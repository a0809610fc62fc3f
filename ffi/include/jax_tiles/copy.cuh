// The cooperative copy: a group of threads moves runs as aligned vectors of the destination.
#pragma once

#include "jax_tiles/vector.cuh"

namespace jax_tiles {

// Four loads in flight a thread fill an H100's memory bus at half occupancy.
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
  Loan loan = {};  // the run's, set only where there may be one, so that others pay nothing
};

// The `index`th aligned vector that `run` touches in `dst`.
template <int Grain>
__device__ __forceinline__ Slot slot_of(const std::byte* dst, const Run& run, int index) {
  const int lead = Grain == 16 ? 0 : (address_of(dst) + run.dst) % kVectorBytes;
  return {run, index * kVectorBytes - lead};
}

// Moves the slots `slot_at(0)` to `slot_at(slots - 1)`. Consecutive threads take consecutive slots,
// so accesses coalesce whatever the element type. The buffers may be global or shared, and must not
// overlap. Does not synchronize.
template <int Grain, int Loads = kLoadsInFlight, class SlotAt>
__device__ __forceinline__ void copy_slots(Threads threads, std::byte* dst, Source src, Fill fill,
                                           int slots, SlotAt slot_at) {
  JAX_TILES_ROLLED
  for (int first = threads.rank; first < slots; first += Loads * threads.count) {
    // Beyond a few loads, skipping the idle ones is worth a branch.
    const auto past_end = [&](int i) {
      return Loads > kLoadsInFlight && i > 0 && first - threads.rank + i * threads.count >= slots;
    };
    VectorLoad<Grain> load[Loads];
    std::byte* target[Loads];
    int write[Loads];  // both ends, in one register
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const int index = first + i * threads.count;

      if (past_end(i)) break;
      auto [run, position, loan] = slot_at(min_of(index, slots - 1));
      if (index >= slots) position = run.size;
      target[i] = dst + run.dst + position;
      write[i] = clamp(-position, 0, kVectorBytes) | clamp(run.size - position, 0, kVectorBytes)
                                                         << 8;
      load[i].start(src, run.src + position, Bytes{run.begin, run.end} - position, fill, loan);
    }
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      if (past_end(i)) break;
      store_vector<Grain>(target[i], load[i].value(fill), {write[i] & 255, write[i] >> 8});
    }
  }
}

}  // namespace jax_tiles
