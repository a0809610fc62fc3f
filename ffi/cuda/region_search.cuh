// A warp's search for the tiles that overlap a region, in rounds of one candidate a lane.
#pragma once

#include "cuda/sums.cuh"

namespace jax_tiles::gpu {

template <int Rank>
struct RegionLaunch {
  Probe<Rank> probe;
  Divider32 slices{1};  // Each takes its own part of the candidates.
  Piles piles = {};
};

// For the cells of a grid, whose steps count elements.
template <int Rank>
Probe<Rank> cell_probe(const BoxJobOf<Rank>& job, const int* step) {
  return {job.boxes, job.plan.words != nullptr, [&](int d) {
            // Cells that start on a bin meet one bin less.
            const int tile = job.boxes.axis[d].tile.value();
            return step[d] - (tile > 1 && step[d] % tile == 0 ? tile - 1 : 0);
          }};
}

// The batch item's first tile, in the buffer of tiles.
template <int Rank>
__device__ __forceinline__ int first_tile(const BoxJobOf<Rank>& job, const ItemOf<int>& item) {
  return (job.gather ? item.result : item.source) * job.boxes.count.value();
}

// A search for sums meets piles, and one for stores leaps over tiles that are equal. One that
// expects few tiles does neither, and so takes fewer registers.
enum class Searching { kSums, kStores, kFew };

// Tiles come in the plan's order.
template <int Rank, Searching For>
class RegionSearch {
 public:
  struct Round {
    bool hit;
    bool is_pile;     // A pile of sums has a round to itself.
    bool meets_pile;  // This round is a pile's, or the next one may be.
  };

  __device__ __forceinline__ RegionSearch(const BoxJobOf<Rank>& job,
                                          const RegionLaunch<Rank>& launch, const ItemOf<int>& item,
                                          const Box<Rank>& region, int slice = 0)
      : job_(job), launch_(launch), item_(item), region_(region), slice_(slice) {}

  // Of the candidates that are known so far.
  __device__ __forceinline__ int left() const { return total_ - first_; }

  __device__ __forceinline__ bool more() const {
    return left() > 0 || next_stretch_ < launch_.probe.stretches;
  }

  // A lane with a candidate calls `look(box, number)`, with its number among all tiles or piles.
  template <class Look>
  __device__ __forceinline__ Round next(Look look, bool takes_pile = false) {
    const TileList<Rank> list = job_.list(item_);
    if (first_ >= total_) take_stretches(list);
    int holder = 0;
    for (int step = 16; step > 0; step /= 2) {
      if (__shfl_sync(kAllLanes, end_, holder + step - 1) <= first_ + lane_) holder += step;
    }
    const int position = list.position(first_ + lane_ + __shfl_sync(kAllLanes, shift_, holder));
    const Range<int> own_bins{__shfl_sync(kAllLanes, bins_.begin, holder),
                              __shfl_sync(kAllLanes, bins_.end, holder)};
    const unsigned piles =
        For != Searching::kSums
            ? 0
            : __ballot_sync(kAllLanes, first_ + lane_ + kPileTiles <= total_ &&
                                           position % kPileTiles == 0 &&
                                           launch_.piles.holds(item_.result, position));
    const bool is_pile = piles & 1 && takes_pile;
    int taken = is_pile ? 1 : piles ? __ffs(piles) - 1 : 32, passed = is_pile ? kPileTiles : taken;
    int number = -1;
    if (For == Searching::kStores && left() >= kLeap) {
      const int ahead = __shfl_sync(kAllLanes, end_, __shfl_sync(kAllLanes, holder, 0)) - first_;
      const Equals equals = find_equals(list, __shfl_sync(kAllLanes, position, 0), ahead);
      if (equals.count > 0) taken = 1, passed = equals.count, number = equals.last;
    }

    bool hit = lane_ < taken && first_ + lane_ < total_;
    if (hit) {
      const Tile tile = list.at(position);
      const Box<Rank> box = list.box(tile);
      hit = job_.boxes.overlap(box, region_) && list.belongs(box, own_bins);
      look(box, is_pile ? launch_.piles.number(item_.result, position)
                        : first_tile(job_, item_) + max_of(number, tile.number));
    }
    first_ += passed;
    return {hit, is_pile, piles != 0};
  }

 private:
  // Of stored tiles in a row with one box, only the last is listed. This many are compared at once.
  static constexpr int kLeap = 256;

  struct Equals {
    int count = 0, last = 0;  // The last is their largest number.
  };

  __device__ __forceinline__ void take_stretches(const TileList<Rank>& list) {
    Stretch<int> own{};
    if (next_stretch_ + lane_ < launch_.probe.stretches)
      own = list.stretch_near(region_, launch_.probe, next_stretch_ + lane_);
    next_stretch_ += 32;
    end_ = own.count;
    for (int step = 1; step < 32; step *= 2) {
      const int before = __shfl_up_sync(kAllLanes, end_, step);
      if (lane_ >= step) end_ += before;
    }
    shift_ = own.first + own.count - end_;
    bins_ = own.bins;
    const auto [each, spare] = launch_.slices.split(__shfl_sync(kAllLanes, end_, 31));
    first_ = each * slice_ + min_of(spare, slice_);
    total_ = first_ + each + (slice_ < spare);
  }

  // Among the `most` tiles from `position` on.
  __device__ __forceinline__ Equals find_equals(const TileList<Rank>& list, int position,
                                                int most) const {
    Equals equals;
    most = min_of(most, job_.boxes.count.value() - position);
    if (job_.boxes.extents || most < kLeap) return equals;
    const int32_t *own = list.at(position).offsets, *far = list.at(position + kLeap - 1).offsets;
    const int column = min_of(lane_, job_.boxes.columns - 1);
    if (__any_sync(kAllLanes, own[column] != far[column])) return equals;
    JAX_TILES_ROLLED
    for (; equals.count + kLeap <= most; equals.count += kLeap) {
      bool same = true;
      int last = equals.last;
      JAX_TILES_ROLLED
      for (int c = 0; c < job_.boxes.columns; ++c) {
        for (int i = 0; i < kLeap; i += 32) {
          const Tile tile = list.at(position + equals.count + i + lane_);
          same &= tile.offsets[c] == own[c];
          last = max_of(last, tile.number);
        }
      }
      if (!__all_sync(kAllLanes, same)) break;
      equals.last = last;
    }
    for (int step = 16; step > 0; step /= 2)
      equals.last = max_of(equals.last, __shfl_xor_sync(kAllLanes, equals.last, step));
    return equals;
  }

  const BoxJobOf<Rank>& job_;
  const RegionLaunch<Rank>& launch_;
  const ItemOf<int>& item_;
  const Box<Rank>& region_;
  const int slice_, lane_ = threadIdx.x % 32;
  // The lanes hold a stretch each, and go through all of them as through one: `end_` is where a
  // lane's ends in that, and `shift_` takes it to positions.
  int next_stretch_ = 0, first_ = 0, total_ = 0, end_ = 0, shift_ = 0;
  Range<int> bins_{};
};

}  // namespace jax_tiles::gpu
