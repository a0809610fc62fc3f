// A warp as the owner of a cell, or one of its sharers: it lists the pieces of the tiles that touch
// it.
#pragma once

#include <bit>

#include "cuda/near_tiles.cuh"
#include "paths/boxes.h"

namespace jax_tiles::gpu {

inline constexpr int kCellThreads = 32 * kCellWarps;

// The pieces that a warp has found. A round of the search adds up to 32.
struct PieceList {
  static constexpr int kRoom = 64;

  Outline outline[kRoom];
  int64_t src[kRoom];
  int position[kRoom];  // -1 for a pile
  int count;
  bool has_piles;
};

template <int Rank>
struct CellLaunch {
  using Int = IntFor<Rank>;

  Int owners;
  Divider<Int> per_slice;
  Divider64 slices;
  bool shared, prefetches;
  int enough_pieces;
  Piles piles;
  Cells<Rank> cells;
  int lane_bits;  // 1 << this many lanes read one stretch

  CellLaunch(const BoxJobOf<Rank>& job, const CellPath& path, Piles piles = {})
      : owners(path.shape.owners(job) * path.slices),
        per_slice(path.shape.owners(job)),
        slices(path.slices),
        shared(path.shared),
        prefetches(path.prefetches),
        // A slice searches for long, so it starts to load before its list is full.
        enough_pieces(path.slices > 1 ? 8 : PieceList::kRoom - 32),
        piles(piles),
        cells(job, path.shape),
        lane_bits(max_of<int>(5 - std::bit_width(cells.probe.stretches - 1u), 0)) {}

  Grid grid() const { return {shared ? owners : ceil_div(owners, kCellWarps), kCellThreads}; }
};

// The state of the search is in shared memory, which leaves the registers to the sums.
template <int Rank>
struct CellState {
  Cell<Rank> cell;
  PieceList list;
  int slice;
  int first_stretch;
  Stretch<IntFor<Rank>> stretch[32];  // what is left of each lane's
};

// A cell is lost if it turns out to be another warp's: that of the first tile that touches it.
enum class Search { kMore, kDone, kLost };

template <int Rank>
class CellOwner {
 public:
  using Int = IntFor<Rank>;

  const BoxJobOf<Rank>& job;
  const CellLaunch<Rank>& launch;
  CellState<Rank>& state;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

  __device__ __forceinline__ CellOwner(const BoxJobOf<Rank>& job, const CellLaunch<Rank>& launch,
                                       CellState<Rank>* states)
      : job(job), launch(launch), state(states[threadIdx.x / 32]) {}

  // Returns false if this warp has no cell.
  __device__ __forceinline__ bool claim() const {
    const Int owner = launch.shared ? blockIdx.x : static_cast<Int>(blockIdx.x) * kCellWarps + warp;
    if (owner >= launch.owners) return false;
    const auto [slice, number] = launch.per_slice.split(owner);
    Cell<Rank> cell;
    if (!find_cell(job, launch.cells, number, cell)) return false;
    if (launch.cells.sparse && sponsor_follows_another(cell)) return false;
    if (lane == 0) {
      state.cell = cell;
      state.slice = slice;
    }
    __syncwarp();  // All lanes read the cell.
    return true;
  }

  __device__ __forceinline__ Outline outline() const {
    return {{0, state.cell.rows}, {0, state.cell.width}};
  }

  // Where a byte lies in the result.
  __device__ __forceinline__ int64_t offset(Place place) const {
    return state.cell.dst_at + place.row * launch.cells.row_stride + place.byte;
  }

  // Replaces the list with the next pieces. Their order depends on the plan alone.
  __device__ __forceinline__ Search list_pieces(bool starting) const {
    __syncwarp();  // No lane still reads the last list.
    Cell<Rank> cell = state.cell;
    const Probe<Rank>& probe = launch.cells.probe;
    const TileList<Rank> list = job.list(cell.item);
    const int lanes = 1 << launch.lane_bits;
    int first_stretch = -32, count = 0;
    Stretch<Int> own{};
    if (!starting) first_stretch = state.first_stretch, own = state.stretch[lane];

    bool has_piles = false;
    Search result = Search::kMore;
    while (true) {
      if (!__any_sync(kAllLanes, own.count > 0)) {
        first_stretch += 32;
        if (first_stretch >= probe.stretches) {
          first_stretch = 0;
          if (!next_image(job.boxes, cell.region)) {
            result = Search::kDone;
            break;
          }
        }
        const int index = first_stretch + (lane >> launch.lane_bits);
        if (index < probe.stretches) own = list.stretch_near(cell.region, probe, index);
        Range<int> part{0, max_of(own.count, 0)};
        if (launch.slices.value() > 1) {
          const auto cut = [&](int64_t at) {
            return static_cast<int>(launch.slices.divide(part.end * at));
          };
          part = {cut(state.slice), cut(state.slice + 1)};
        }
        part.begin += lane & (lanes - 1);
        own.first += part.begin;
        own.count = part.size();
      }
      if (count > launch.enough_pieces) break;

      const auto [position, pile, hit, tile, box] =
          take_candidate(list, launch.piles, cell.item.result, cell.region, own, lanes);
      has_piles |= pile;
      if (__any_sync(kAllLanes, hit && position < cell.sponsor)) return Search::kLost;
      const unsigned hits = __ballot_sync(kAllLanes, hit);
      if (hit) {
        const int slot = count + __popc(hits & ((1u << lane) - 1));
        const Piece piece = cut_piece(job, launch.cells, cell, tile.number, box);
        const int64_t moved_tiles =
            pile ? launch.piles.number(cell.item.result, position) -
                       (cell.item.source * job.boxes.count.value() + tile.number)
                 : 0;
        state.list.src[slot] = piece.src + moved_tiles * job.tile_bytes;
        state.list.outline[slot] = piece;
        state.list.position[slot] = pile ? -1 : position;
      }
      count += __popc(hits);
    }

    has_piles = __any_sync(kAllLanes, has_piles);
    __syncwarp();  // All lanes have read the state.
    if (result == Search::kMore) state.stretch[lane] = own;
    if (lane == 0) {
      state.cell.region = cell.region;
      state.first_stretch = first_stretch;
      state.list.count = count;
      state.list.has_piles = has_piles;
    }
    __syncwarp();  // All lanes read the list.
    return result;
  }

 private:
  // Looking backwards from the sponsor sends the owners of a pile home in linear time.
  __device__ __forceinline__ bool sponsor_follows_another(const Cell<Rank>& cell) const {
    const TileList<Rank> list = job.list(cell.item);
    const int first = list.bucket_around(cell.sponsor).begin;
    JAX_TILES_ROLLED
    for (int end = cell.sponsor; end > first; end -= 32) {
      const int position = end - 1 - lane;
      const bool earlier =
          position >= first && touches(job.boxes, cell, list.box(list.at(position)));
      if (__any_sync(kAllLanes, earlier)) return true;
    }
    return false;
  }
};

}  // namespace jax_tiles::gpu
