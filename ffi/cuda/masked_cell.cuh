// A warp as the owner of a cell that is 32 words wide, with a lane for each column.
//
// The pieces of tiles that reach the cell are sorted by number, and have a bit each. A column has a
// mask of the pieces that cross it, and so has a row. The highest bit that both share is the piece
// that wins their word, so a word costs the same however many tiles cover it.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/region_search.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

inline constexpr int kMaskWarps = 8, kMaskThreads = 32 * kMaskWarps, kMaskBlocksPerProcessor = 4;

// Sides of a store: the array, and the tiles or the array that a copy reads.
enum End { kOwned, kOther };

// A cell's rows are numbered along the row axis first. Each axis has its own bits of the number.
template <int Rank>
struct MaskLaunch {
  struct Axis {
    Divider32 across;
    int side, shift;
    int steps, run;      // 32 rows have this many steps on the axis, each for a run of rows,
    unsigned repeats;    // and again from each of these bits.
    unsigned stride[2];  // by End, in words
  };

  int cells, rows = 1;
  Divider32 unit_words;
  unsigned tile_words, row_stride[2];
  bool fetches_edges;
  Axis axis[Rank];
  RegionLaunch<Rank> search;

  MaskLaunch(const BoxJobOf<Rank>& job, const MaskPath& path)
      : cells(path.cells),
        unit_words(job.unit / path.word_bytes),
        tile_words(job.tile_bytes / path.word_bytes),
        fetches_edges(path.fetches_edges),
        search{cell_probe(job, path.side)} {
    const int64_t width = int64_t{job.boxes.axis[0].size[kArray]} * unit_words.value();
    axis[0] = {Divider32(ceil_div(width, path.side[0])), path.side[0]};
    add_axis(job, path, path.row_axis);
    for (int d = 1; d < Rank; ++d) {
      if (d != path.row_axis) add_axis(job, path, d);
    }
    std::ranges::copy(axis[path.row_axis].stride, row_stride);
  }

  void add_axis(const BoxJobOf<Rank>& job, const MaskPath& path, int d) {
    const auto& from = job.boxes.axis[d];
    const int side = path.side[d], run = min_of(rows, 32), steps = min_of(side, 32 / run);
    axis[d] = {Divider32(ceil_div(from.size[kArray], side)),
               side,
               std::countr_zero(unsigned(rows)),
               steps,
               run,
               static_cast<unsigned>(UINT32_MAX / ((uint64_t{1} << run * steps) - 1)),
               {static_cast<unsigned>(from.stride[kArray] / path.word_bytes),
                static_cast<unsigned>(other_stride(job, d) / path.word_bytes)}};
    rows *= side;
  }

  Grid grid() const { return {ceil_div(cells, kMaskWarps), kMaskThreads}; }

  __device__ __forceinline__ int coordinate(int d, int row) const {
    return row >> axis[d].shift & (axis[d].side - 1);
  }

  // From a cell's first word to that of one of its rows.
  __device__ __forceinline__ unsigned offset(End end, int row) const {
    unsigned words = 0;
#pragma unroll
    for (int d = 1; d < Rank; ++d) words += coordinate(d, row) * axis[d].stride[end];
    return words;
  }
};

// Where a word of a cell comes from is where the cell's first word would, or else one of these.
inline constexpr int kNobody = INT32_MIN, kFilled = kNobody + 1;

// Bit i of lane j becomes bit j of lane i.
__device__ __forceinline__ unsigned transpose_bits(unsigned bits) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) {
    const unsigned low = ~0u / ((1u << step) + 1), other = __shfl_xor_sync(kAllLanes, bits, step);
    bits = threadIdx.x & step ? (bits & ~low) | (other >> step & low)
                              : (bits & low) | (other << step & ~low);
  }
  return bits;
}

__device__ __forceinline__ unsigned bits_within(Range<int> range) {
  return __funnelshift_lc(0, ~0u, range.begin) & ~__funnelshift_lc(0, ~0u, range.end);
}

// A new array's zeros lie under all tiles, as if they were one with this number.
inline constexpr int kBackground = -1;

template <int Rank>
struct MaskMemory {
  Box<Rank> region;  // On axis 0, it has every step that the cell has a word of.
  ItemOf<int> item;
  int first_column;
  alignas(16) int number[kMaskedPieces];  // in the buffer of tiles
  alignas(16) unsigned row_mask[kMaskedPieces / 32][kMostCellRows];
  int nobody, from[kMaskedPieces];  // A mask with no bit set selects the first.
};

template <int Rank, int Rows>
class MaskedCell {
 public:
  __device__ __forceinline__ MaskedCell(const BoxJobOf<Rank>& job, const MaskLaunch<Rank>& launch,
                                        MaskMemory<Rank>& memory)
      : job_(job), launch_(launch), memory_(memory) {}

  // Returns false if this warp has no cell.
  __device__ __forceinline__ bool claim() const {
    int rest = blockIdx.x * kMaskWarps + warp_number();
    if (rest >= launch_.cells) return false;
    if (lane_ == 0) {
      Box<Rank> region;
      job_.boxes.for_axes(0, [&](int d) {
        const auto [outer, index] = launch_.axis[d].across.split(rest);
        rest = outer;
        region.span[d] = Range<int>{index, index + 1} * launch_.axis[d].side;
      });
      const Range<int> columns = region.span[0];
      region.span[0] = {launch_.unit_words.divide(columns.begin),
                        launch_.unit_words.divide(columns.end - 1) + 1};
      memory_.nobody = kNobody;
      memory_.first_column = columns.begin;
      memory_.region = job_.boxes.clipped(region);
      memory_.item = job_.batch.item(rest);
    }
    __syncwarp();  // All lanes read the cell.
    return true;
  }

  // The lane's first word, in its batch item.
  __device__ __forceinline__ unsigned first_word() const {
    unsigned at = memory_.first_column + lane_;
    job_.boxes.for_axes(
        1, [&](int d) { at += memory_.region.span[d].begin * launch_.axis[d].stride[kOwned]; });
    return at;
  }

  // Lists the tiles that reach the cell. Whenever the list is full, it goes on with an empty one if
  // `on_full()` returns true, and otherwise returns false.
  template <Searching For, class OnFull>
  __device__ __forceinline__ bool list_tiles(OnFull on_full) {
    count_ = job_.fresh;
    if (job_.fresh && lane_ == 0) memory_.number[0] = kBackground;
    RegionSearch<Rank, For> search(job_, launch_.search, memory_.item, memory_.region);
    JAX_TILES_ROLLED
    do {
      int number;
      const bool hit = search.next([&](const Box<Rank>&, int own) { number = own; }).hit;
      const unsigned hits = __ballot_sync(kAllLanes, hit);
      if (count_ + __popc(hits) > kMaskedPieces) {
        if (!on_full()) return false;
        count_ = 0;
      }
      if (hit) memory_.number[count_ + lanes_before(hits)] = number;
      count_ += __popc(hits);
      if (For == Searching::kFew && search.left() > kLongestScan) return false;
    } while (search.more());
    return true;
  }

  __device__ __forceinline__ bool empty() const { return count_ == 0; }

  __device__ __forceinline__ void forget() { count_ = columns_[0] = columns_[1] = 0; }

  __device__ __forceinline__ void sort() const {
    if (lane_ < (-count_ & 3)) memory_.number[count_ + lane_] = INT32_MAX;
    __syncwarp();  // All lanes read the list.
    int own[kHalves], rank[kHalves] = {};
    for (int h = 0; h < kHalves; ++h) own[h] = memory_.number[min_of(32 * h + lane_, count_ - 1)];
    JAX_TILES_ROLLED
    for (int first = 0; first < count_; first += 4) {
      const int4 four = *reinterpret_cast<const int4*>(&memory_.number[first]);
      for (int h = 0; h < kHalves; ++h)
        rank[h] += (four.x < own[h]) + (four.y < own[h]) + (four.z < own[h]) + (four.w < own[h]);
    }
    __syncwarp();  // No lane still reads the old order.
    for (int h = 0; h < kHalves; ++h) {
      if (32 * h + lane_ < count_) memory_.number[rank[h]] = own[h];
    }
    __syncwarp();  // All lanes read the new one.
  }

  // Makes pieces of the listed tiles: of fill if `fills`, and otherwise of what the source has.
  // Returns whether that left out any part of them.
  __device__ __forceinline__ bool cut_pieces(bool fills) {
    bool overhangs = false;
    JAX_TILES_ROLLED
    for (int half = 0; half < count_; half += 32) {
      Box<Rank> part{};
      if (half + lane_ < count_) part = cut(half + lane_, fills, overhangs);
      columns_[1] = transpose_bits(bits_within(part.span[0]));
      if (half == 0) columns_[0] = columns_[1];
      JAX_TILES_ROLLED
      for (int first = 0; first < launch_.rows; first += 32)
        memory_.row_mask[half / 32][first + lane_] = transpose_bits(rows_of(part, first));
    }
    __syncwarp();  // All lanes read the pieces.
    return __any_sync(kAllLanes, overhangs);
  }

  // Whether any piece of the `half`th 32 reaches the rows from `first`.
  __device__ __forceinline__ bool reaches(int half, int first) const {
    return 32 * half < count_ &&
           __any_sync(kAllLanes, memory_.row_mask[half][first + lane_ % Rows]);
  }

  // Calls `visit(i, piece)` with the last of those that covers the lane's word in each row
  // `first + i`, or else with -1.
  template <class Visit>
  __device__ __forceinline__ void for_winners(int half, int first, Visit visit) const {
    const unsigned column = half == 0 ? columns_[0] : columns_[1];
#pragma unroll
    for (int i = 0; i < Rows; i += 4) {
      const uint4 four = *reinterpret_cast<const uint4*>(&memory_.row_mask[half][first + i]);
      const unsigned rows[] = {four.x, four.y, four.z, four.w};
      for (int j = 0; j < 4; ++j)
        visit(i + j, static_cast<int>(cuda::ptx::bfind(rows[j] & column)));
    }
  }

  // Sets where the lane's words come from, in the rows from `first`. Returns false if none does.
  __device__ __forceinline__ bool find_sources(int first, int (&from)[Rows]) const {
    const bool later = reaches(1, first);
    if (!later && !reaches(0, first)) return false;
    const int* sources = &memory_.nobody + 1;
    for_winners(0, first, [&](int i, int piece) { from[i] = sources[piece]; });
    if (!later) return true;
    for_winners(1, first, [&](int i, int piece) {
      const int source = sources[32 + piece];
      from[i] = piece < 0 ? from[i] : source;
    });
    return true;
  }

 private:
  static constexpr int kHalves = 2;
  static_assert(kMaskedPieces == 32 * kHalves);

  // Returns the piece's words, counted from the cell's first.
  __device__ __forceinline__ Box<Rank> cut(int piece, bool fills, bool& overhangs) const {
    const ItemOf<int>& item = memory_.item;
    const int number = memory_.number[piece], own = number - first_tile(job_, item);
    fills |= number == kBackground;
    const bool copies = job_.source == BoxSource::kArray && !fills;
    Box<Rank> box = memory_.region, source{};
    if (number != kBackground) box = job_.list(item).box(job_.boxes.numbered(item.index, own));
    if (copies) {
      const Tile tile{own, job_.source_offsets + job_.boxes.entry(item.index, own)};
      source = job_.boxes.box(item.index, tile, kCopySource);
    }
    unsigned from = copies ? 0 : number * launch_.tile_words;
    job_.boxes.for_axes(0, [&](int d) {
      const Range<int> cell = memory_.region.span[d], whole = box.span[d] & cell;
      const int shift = source.span[d].begin - box.span[d].begin;
      Range<int> part = whole;
      if (copies) part = part & (Range<int>{0, job_.boxes.axis[d].size[kCopySource]} - shift);
      if (part.empty()) part = {cell.begin, cell.begin};
      overhangs |= part.size() < whole.size();
      if (d == 0) {
        from += memory_.first_column + unsigned(shift) * launch_.unit_words.value();
        part = part * launch_.unit_words.value() - memory_.first_column;
        box.span[0] = {max_of(part.begin, 0), max_of(part.end, 0)};
      } else {
        from += unsigned(cell.begin + shift) * launch_.axis[d].stride[kOther];
        box.span[d] = part - cell.begin;
      }
    });
    memory_.from[piece] = fills ? kFilled : static_cast<int>(from);
    return box;
  }

  // A bit for each of the 32 rows from `first` that a piece crosses.
  __device__ __forceinline__ unsigned rows_of(const Box<Rank>& piece, int first) const {
    unsigned rows = ~0u;
    job_.boxes.for_axes(1, [&](int d) {
      const auto& axis = launch_.axis[d];
      const auto bit = [&](int at) {
        return clamp(at - launch_.coordinate(d, first), 0, axis.steps) * axis.run;
      };
      rows &= bits_within({bit(piece.span[d].begin), bit(piece.span[d].end)}) * axis.repeats;
    });
    return rows;
  }

  const BoxJobOf<Rank>& job_;
  const MaskLaunch<Rank>& launch_;
  MaskMemory<Rank>& memory_;
  const int lane_ = threadIdx.x % 32;
  int count_ = 0;
  unsigned columns_[kHalves] = {};
};

// Rows whose winners a thread keeps at once. A stack of over 1 KiB would make the driver allocate.
inline constexpr int kRowsAPass = 64;

// Finds where the lane's words in one pass of rows come from, if one list will not do. Out of line,
// so that this rare path takes no registers from the common one.
template <int Rank, int Rows>
__device__ __noinline__ void find_sources_by_lists(const BoxJobOf<Rank>& job,
                                                   const MaskLaunch<Rank>& launch,
                                                   MaskMemory<Rank>& memory, int pass, int* from) {
  __builtin_assume(job.boxes.mode == Mode::kFill && __isShared(&memory));
  const int rows = min_of(launch.rows, kRowsAPass);
  int winner[kRowsAPass];
  JAX_TILES_ROLLED
  for (int row = 0; row < rows; ++row) winner[row] = kBackground, from[row] = kNobody;
  MaskedCell<Rank, Rows> cell(job, launch, memory);
  const auto note_chunk = [&](int half, int first) {
    if (!cell.reaches(half, pass + first)) return;
    int highest[Rows];
    for (int i = 0; i < Rows; ++i) highest[i] = winner[first + i];
    cell.for_winners(half, pass + first, [&](int i, int piece) {
      if (piece < 0 || memory.number[32 * half + piece] < highest[i]) return;
      winner[first + i] = memory.number[32 * half + piece];
      from[first + i] = memory.from[32 * half + piece];
    });
  };
  const auto note_list = [&] {
    cell.sort();
    // Where a copy's tile overhangs its source, fill lies under the rest.
    JAX_TILES_ROLLED
    for (int fills = job.source != BoxSource::kTiles; fills >= (job.source == BoxSource::kNone);
         --fills) {
      cell.cut_pieces(fills);
      JAX_TILES_ROLLED
      for (int turn = 0; turn < 2 * rows / Rows; ++turn) note_chunk(turn % 2, turn / 2 * Rows);
      __syncwarp();  // No lane still reads the pieces.
    }
    return true;
  };
  __syncwarp();  // No lane still uses the caller's list.
  cell.template list_tiles<Searching::kStores>(note_list);
  note_list();
}

}  // namespace jax_tiles::gpu
