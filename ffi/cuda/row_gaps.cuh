// Zeroes the rows of a new packed array that no sequence's live rows land on.
#pragma once

#include "cuda/find_last.cuh"
#include "cuda/zero.cuh"
#include "geometry/row_job.h"

namespace jax_tiles::gpu {

// In dividing the search for gaps, a sequence weighs as much as this many bytes.
inline constexpr int kGapSearchWeight = 512;

// A warp's part of the search: `span`, in weighted bytes.
__device__ __forceinline__ void zero_gaps(const RowJob& job, const Item& item,
                                          const Sequences& sequences, Interval span) {
  const int lane = threadIdx.x % 32, last = job.shares() - 1;
  const auto key = [&](int share) {
    return job.divided_byte(sequences, share) + int64_t{kGapSearchWeight} * share;
  };
  const auto zero_share = [&](int number) {
    RowJob::Transfer share{};
    Interval own{};
    if (number <= last) share = job.transfer(item, sequences, number), own = span - key(number);
    zero_together(job.dst, (Interval{share.read.end, share.write.end} & own) + share.dst);
    // Under left padding, the rows before the live ones are lost to truncation.
    if (job.padding == Padding::kLeft)
      zero_together(job.dst, (Interval{0, share.read.begin} & own) + share.dst);
  };

  // Gaps are rare, so this many shares are ruled out in one trip to memory.
  constexpr int kAtOnce = 8 * 32;
  int first = find_last<32>(job.shares(), span.begin, key);
  for (; first <= last && key(first) < span.end; first += kAtOnce) {
    bool any = last - first < 32;
    if (!any) {
#pragma unroll
      for (int i = 0; i < kAtOnce; i += 32)
        any |= job.has_gap(sequences, min_of(first + i + lane, last));
    }
    if (!__any_sync(kAllLanes, any)) continue;
    JAX_TILES_ROLLED
    for (int i = first; i <= min_of(first + kAtOnce - 1, last) && key(i) < span.end; i += 32)
      zero_share(i + lane);
  }
}

}  // namespace jax_tiles::gpu
