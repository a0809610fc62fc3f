// A warp as the owner of a cell: it lists the pieces of the tiles that touch it.
#pragma once

#include <bit>

#include "cuda/sums.cuh"
#include "jax_tiles/vector.cuh"
#include "paths/boxes.h"

namespace jax_tiles::gpu {

inline constexpr int kCellWarps = 4;
inline constexpr int kCellThreads = 32 * kCellWarps;

template <int Rank>
struct CellLaunch {
  using Int = IntFor<Rank>;

  Int owners;
  Divider<Int> per_slice;
  Divider64 slices;
  int column_bits;
  int vectors;  // of a cell
  bool shifting;
  bool prefetches;
  Piles piles;
  Cells<Rank> cells;
  int lane_bits;  // 1 << this many lanes read one stretch

  CellLaunch(const BoxJobOf<Rank>& job, const CellPath& path, Piles piles = {})
      : owners(path.shape.owners(job) * path.slices),
        per_slice(path.shape.owners(job)),
        slices(path.slices),
        column_bits(path.column_bits),
        vectors(path.shape.rows << path.column_bits),
        shifting(path.shifting),
        prefetches(path.prefetches),
        piles(piles),
        cells(job, path.shape),
        lane_bits(max_of<int>(5 - std::bit_width(cells.probe.stretches - 1u), 0)) {}

  Grid grid() const { return {ceil_div(owners, kCellWarps), kCellThreads}; }
};

// A vector: its row in the cell, and its first byte, which may lie before the cell's.
struct Place {
  int row, byte;
};

// The pieces that a warp has found. A round of the search adds up to 32.
struct PieceList {
  static constexpr int kRoom = 64;

  struct alignas(16) Columns {
    int64_t src;
    Bytes bytes;
  };
  struct alignas(16) Outline {
    Range<int> rows;
    Bytes bytes;
  };

  Columns columns[1 + kRoom];  // The first is empty.
  Outline outline[kRoom];
  int position[kRoom];  // -1 for a pile
  int count;
  bool has_piles;
  bool aligned;  // All can be read as whole vectors.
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
  const int lane = threadIdx.x % 32;

  __device__ __forceinline__ CellOwner(const BoxJobOf<Rank>& job, const CellLaunch<Rank>& launch,
                                       CellState<Rank>* states)
      : job(job), launch(launch), state(states[threadIdx.x / 32]) {}

  // Returns false if this warp has no cell.
  __device__ __forceinline__ bool claim() const {
    const Int owner = static_cast<Int>(blockIdx.x) * kCellWarps + threadIdx.x / 32;
    if (owner >= launch.owners) return false;
    const auto [slice, number] = launch.per_slice.split(owner);
    Cell<Rank> cell;
    if (!find_cell(job, launch.cells, number, cell)) return false;
    if (launch.cells.sparse && sponsor_follows_another(cell)) return false;
    if (lane == 0) {
      state.cell = cell;
      state.slice = slice;
      state.list.columns[0] = {};
    }
    return true;
  }

  // Vectors are aligned within the result, wherever that lies.
  __device__ __forceinline__ Place place(int vector) const {
    const int row = vector >> launch.column_bits;
    const unsigned row_at = static_cast<unsigned>(state.cell.dst_at) +
                            row * static_cast<unsigned>(launch.cells.row_stride);
    return {row, (vector - (row << launch.column_bits)) * kVectorBytes -
                     static_cast<int>(row_at % kVectorBytes)};
  }

  // Where a vector lies in the result.
  __device__ __forceinline__ int64_t offset(Place place) const {
    return state.cell.dst_at + place.row * launch.cells.row_stride + place.byte;
  }

  __device__ __forceinline__ Bytes own_bytes(Place place) const {
    return {-place.byte, place.row < state.cell.rows ? state.cell.width - place.byte : 0};
  }

  // Which of the 32 pieces from `first` may have any of the vectors [begin, end).
  __device__ __forceinline__ unsigned pieces_near(int first, int begin, int end) const {
    if (first >= state.list.count) return 0;
    const int columns = (1 << launch.column_bits) - 1;
    const Range<int> rows{begin >> launch.column_bits, ((end - 1) >> launch.column_bits) + 1};
    const Bytes bytes = Bytes{(begin & columns) - 1, ((end - 1) & columns) + 1} * kVectorBytes;
    bool near = first + lane < state.list.count;
    if (near) {
      const PieceList::Outline outline = state.list.outline[first + lane];
      near = !(outline.rows & rows).empty() && !(outline.bytes & bytes).empty();
    }
    return __ballot_sync(kAllLanes, near);
  }

  template <int Grain>
  __device__ __forceinline__ void store(Place place, uint4 value, Bytes bytes) const {
    std::byte* address = job.dst + offset(place);
    if (address_of(job.dst) % kVectorBytes == 0) {
      return store_vector<Grain>(address, value, bytes);
    }
    JAX_TILES_ROLLED
    for (int i = max_of(bytes.begin, 0); i < min_of(bytes.end, kVectorBytes); ++i) {
      const uint32_t word = i < 8 ? (i < 4 ? value.x : value.y) : (i < 12 ? value.z : value.w);
      address[i] = static_cast<std::byte>(word >> 8 * (i % 4));
    }
  }

  // Replaces the list with the next pieces. Their order depends on the plan alone.
  __device__ __forceinline__ Search list_pieces(bool starting) const {
    __syncwarp();  // The cell is written, and no lane still reads the last list.
    Cell<Rank> cell = state.cell;
    const Probe<Rank>& probe = launch.cells.probe;
    const TileList<Rank> list = job.list(cell.item);
    const int lanes = 1 << launch.lane_bits;
    int first_stretch = -32, count = 0;
    Stretch<Int> own{};
    if (!starting) first_stretch = state.first_stretch, own = state.stretch[lane];
    bool aligned = !launch.shifting && launch.cells.tile_row_stride % kVectorBytes == 0;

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
      if (count > PieceList::kRoom - 32) break;

      const int position = list.position(own.first);
      Tile tile;
      Box<Rank> box;
      // A lane meets a pile at one of its first tiles, and leaps over it.
      const int64_t group = int64_t{cell.item.result} * launch.piles.groups + position / kPileTiles;
      const bool pile = own.count > kPileTiles - 32 &&
                        position / kPileTiles < launch.piles.groups && launch.piles.is_pile[group];
      bool hit = own.count > 0 && (!pile || position % kPileTiles == 0);
      if (hit) {
        tile = list.at(position);
        box = list.box(tile);
        hit = job.boxes.overlap(box, cell.region) && list.belongs(box, own.bins);
      }
      own.first += pile ? kPileTiles : lanes;
      own.count -= pile ? kPileTiles : lanes;
      has_piles |= pile;
      if (__any_sync(kAllLanes, hit && position < cell.sponsor)) return Search::kLost;
      const unsigned hits = __ballot_sync(kAllLanes, hit);
      if (hit) {
        const int slot = count + __popc(hits & ((1u << lane) - 1));
        const Piece piece = cut_piece(job, launch.cells, cell, tile.number, box);
        const int64_t moved_tiles =
            pile ? group - (cell.item.source * job.boxes.count.value() + tile.number) : 0;
        state.list.columns[1 + slot] = {piece.src + moved_tiles * job.tile_bytes, piece.bytes};
        state.list.outline[slot] = {piece.rows, piece.bytes};
        state.list.position[slot] = pile ? -1 : position;
        aligned &= common_alignment(address_of(job.src.data) + piece.src, piece.bytes.begin,
                                    piece.bytes.end) == 16;
      }
      count += __popc(hits);
    }

    aligned = __all_sync(kAllLanes, aligned);
    has_piles = __any_sync(kAllLanes, has_piles);
    __syncwarp();  // All lanes have read the state.
    if (result == Search::kMore) state.stretch[lane] = own;
    if (lane == 0) {
      state.cell.region = cell.region;
      state.first_stretch = first_stretch;
      state.list.count = count;
      state.list.aligned = aligned;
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

__device__ __forceinline__ int highest_bit(unsigned bits) { return 31 - __clz(bits); }

void add_boxes(Stream stream, const BoxJob& job, const CellPath& path, std::byte* scratch);

}  // namespace jax_tiles::gpu
