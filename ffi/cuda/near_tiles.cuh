// A lane's walk through a stretch of the plan, in search of tiles to add.
#pragma once

#include "cuda/sums.cuh"

namespace jax_tiles::gpu {

template <int Rank>
struct Candidate {
  int position;
  bool is_pile;  // It stands for kPileTiles tiles, which are summed already.
  bool overlaps;
  Tile tile;
  Box<Rank> box;
};

// Looks at the first tile of `stretch`, if it has any, and moves on to this lane's next.
template <int Rank, class Int>
__device__ __forceinline__ Candidate<Rank> take_candidate(const TileList<Rank>& list,
                                                          const Piles& piles, Int item,
                                                          const Box<Rank>& region,
                                                          Stretch<Int>& stretch, int lanes) {
  Candidate<Rank> candidate;
  const int position = candidate.position = list.position(stretch.first);
  // A lane meets a pile at one of its first 32 tiles, and leaps over it.
  const bool is_pile = candidate.is_pile =
      stretch.count > kPileTiles - 32 && piles.holds(item, position);
  candidate.overlaps = stretch.count > 0 && (!is_pile || position % kPileTiles == 0);
  if (candidate.overlaps) {
    candidate.tile = list.at(position);
    candidate.box = list.box(candidate.tile);
    candidate.overlaps =
        list.boxes.overlap(candidate.box, region) && list.belongs(candidate.box, stretch.bins);
  }
  stretch.first += is_pile ? kPileTiles : lanes;
  stretch.count -= is_pile ? kPileTiles : lanes;
  return candidate;
}

}  // namespace jax_tiles::gpu
