// A warp as the owner of a cell: it finds the tiles that touch it, and hands them on in order.
#pragma once

#include "cuda/launch.cuh"
#include "jax_tiles/vector.cuh"
#include "paths/boxes.h"

namespace jax_tiles::gpu {

inline constexpr int kCellWarps = 4;
inline constexpr int kCellThreads = 32 * kCellWarps;

struct CellLaunch {
  int64_t owners;
  Divider64 per_slice, slices;
  int column_bits;
  Cells cells;

  CellLaunch(const BoxJob& job, const CellPath& path)
      : owners(path.cells.per_item * job.batch.items * path.slices),
        per_slice(path.cells.per_item * job.batch.items),
        slices(path.slices),
        column_bits(path.column_bits),
        cells(path.cells) {}

  Grid grid() const { return {ceil_div(owners, kCellWarps), kCellThreads}; }
};

// A lane's vector: its row in the cell, and its first byte, which may lie before the cell's.
struct Place {
  int row, byte;

  __device__ __forceinline__ bool meets(const Piece& piece) const {
    return row >= piece.row_begin && row < piece.row_end && byte + kVectorBytes > piece.begin &&
           byte < piece.end;
  }
  __device__ __forceinline__ ByteMask bytes_of(const Piece& piece) const {
    return bytes_between(piece.begin - byte, piece.end - byte);
  }
};

class CellOwner {
 public:
  struct Shared {
    Cell cell;
    Piece pieces[32];
    int positions[32];
    bool found;
  };

  const BoxJob& job;
  const Cells& cells;
  Shared& shared;
  const int lane = threadIdx.x % 32;
  int slice;

  __device__ __forceinline__ CellOwner(const BoxJob& job, const CellLaunch& launch, Shared* all)
      : job(job), cells(launch.cells), shared(all[threadIdx.x / 32]), launch_(launch) {}

  // Returns false if this warp has no cell.
  __device__ __forceinline__ bool claim() {
    const int64_t owner = int64_t{blockIdx.x} * kCellWarps + threadIdx.x / 32;
    if (owner >= launch_.owners) return false;
    const auto [own_slice, number] = launch_.per_slice.split(owner);
    slice = own_slice;
    if (lane == 0) shared.found = find_cell(job, cells, number, shared.cell);
    __syncwarp();  // All lanes read the cell.
    if (!shared.found) return false;
    // Vectors are aligned within the result, wherever that lies.
    cell_at_ = shared.cell.item.result * job.array_bytes[BoxJob::kArray] + shared.cell.dst_at;
    return !cells.sparse || !sponsor_follows_another();
  }

  __device__ __forceinline__ Place place(int vector) const {
    const int index = vector * 32 + lane, row = index >> launch_.column_bits;
    const int lead =
        (static_cast<int>(cell_at_) + row * static_cast<unsigned>(cells.row_stride)) % kVectorBytes;
    return {row, (index - (row << launch_.column_bits)) * kVectorBytes - lead};
  }

  // Where a vector lies in the result.
  __device__ __forceinline__ int64_t offset(Place place) const {
    return cell_at_ + place.row * cells.row_stride + place.byte;
  }

  __device__ __forceinline__ ByteMask own_bytes(Place place) const {
    return place.row < shared.cell.rows ? bytes_between(-place.byte, shared.cell.width - place.byte)
                                        : 0;
  }

  __device__ __forceinline__ void store(Place place, uint4 value, ByteMask mask) const {
    std::byte* address = job.dst + offset(place);
    if (address_of(job.dst) % kVectorBytes == 0) return store_vector<1>(address, value, mask);
    JAX_TILES_ROLLED
    for (int i = 0; i < kVectorBytes; ++i) {
      const uint32_t word = i < 8 ? (i < 4 ? value.x : value.y) : (i < 12 ? value.z : value.w);
      if (mask >> i & 1) address[i] = static_cast<std::byte>(word >> 8 * (i % 4));
    }
  }

  // Calls `consume(count)` for each batch of pieces in `shared`, while it returns true. Returns
  // false if the cell turns out to be another warp's: that of the first tile that touches it.
  template <class Consume>
  __device__ __forceinline__ bool for_each_batch(Consume consume) {
    const Boxes& boxes = job.boxes;
    const Cell& cell = shared.cell;
    const auto region = [&](int d) { return cell.region[d]; };
    // Each lane holds a stretch of the plan, and a round looks at 32 of all their tiles.
    int stretches = boxes.stretches_near(region), first_stretch = 0, looked_at = 0, pending = 0;
    while (true) {
      const TileList list = boxes.list(cell.item.index);
      Stretch own{};
      if (first_stretch + lane < stretches) {
        own = boxes.stretch_near(list, region, first_stretch + lane);
        if (launch_.slices.value() > 1) own = own.part(slice, launch_.slices);
      }
      const int held = min_of(stretches - first_stretch, 32);
      int through = own.count;
      for (int step = 1; step < held; step *= 2) {
        const int earlier = __shfl_up_sync(kAllLanes, through, step);
        if (lane >= step) through += earlier;
      }
      const int total = __shfl_sync(kAllLanes, through, max_of(held - 1, 0));

      bool full = false;
      while (looked_at < total && !full) {
        const int index = looked_at + lane;
        int holder = 0;
        for (int step = held > 1 ? 1 << (31 - __clz(held - 1)) : 0; step > 0; step /= 2) {
          const int before = __shfl_sync(kAllLanes, through, holder + step - 1);
          if (holder + step < held && before <= index) holder += step;
        }
        const int position =
            boxes.position(__shfl_sync(kAllLanes, own.first + own.count - through, holder), index);
        Interval bins{};
        if (boxes.hashed) {
          bins = {__shfl_sync(kAllLanes, own.bins.begin, holder),
                  __shfl_sync(kAllLanes, own.bins.end, holder)};
        }
        Piece piece;
        bool hit = false;
        if (index < total) {
          const Tile tile = list.at(position);
          hit = cut_piece(job, cells, cell, tile, piece) && boxes.belongs(tile, bins);
        }
        if (cells.sparse && __any_sync(kAllLanes, hit && position < cell.sponsor)) return false;

        const unsigned hits = __ballot_sync(kAllLanes, hit);
        const int slot = pending + __popc(hits & ((1u << lane) - 1));
        if (hit && slot < 32) {
          shared.pieces[slot] = piece;
          shared.positions[slot] = position;
        }
        // Tiles that find no room are looked at again.
        const unsigned spilled = __ballot_sync(kAllLanes, hit && slot >= 32);
        looked_at += spilled ? __ffs(spilled) - 1 : 32;
        pending = min_of(pending + __popc(hits), 32);
        full = pending == 32;
      }

      bool last = false;
      if (looked_at >= total) {
        looked_at = 0;
        first_stretch += 32;
        if (first_stretch >= stretches) {
          last = boxes.mode != Mode::kWrap || !advance_image();
          first_stretch = 0;
          if (!last) stretches = boxes.stretches_near(region);
        }
      }
      if (full || (last && pending > 0)) {
        __syncwarp();  // All lanes read the pieces.
        last |= !consume(pending);
        __syncwarp();  // The pieces are not replaced while a lane reads them.
        pending = 0;
      }
      if (last) return true;
    }
  }

 private:
  __device__ __forceinline__ bool advance_image() {
    __syncwarp();  // The cell does not move while a lane reads it.
    if (lane == 0) shared.found = next_image(job, shared.cell);
    __syncwarp();  // All lanes read where it went.
    return shared.found;
  }

  // Looking backwards from the sponsor sends the owners of a pile home in linear time.
  __device__ __forceinline__ bool sponsor_follows_another() const {
    const Cell& cell = shared.cell;
    const TileList list = job.boxes.list(cell.item.index);
    const int first = job.boxes.bucket_positions(list, list.at(cell.sponsor)).begin;
    for (int end = cell.sponsor; end > first; end -= 32) {
      const int position = end - 1 - lane;
      const bool earlier = position >= first && touches(job, cell, list.at(position));
      if (__any_sync(kAllLanes, earlier)) return true;
    }
    return false;
  }

  const CellLaunch& launch_;
  int64_t cell_at_;
};

}  // namespace jax_tiles::gpu
