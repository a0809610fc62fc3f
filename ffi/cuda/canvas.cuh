// A warp as the owner of a cell that it keeps in shared memory. The lanes go through the slots of
// many small pieces at once, so a piece costs as much as its size, whatever its shape.
#pragma once

#include <bit>

#include "cuda/sums.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

inline constexpr int kCanvasWarps = 8, kCanvasThreads = 32 * kCanvasWarps;
inline constexpr int kCanvasBlocksPerProcessor = 4;

// A piece, or a slot of the window, in slots.
//
// The low bits of `place` have a field for each axis: a piece's last coordinate under a guard bit,
// or a slot's coordinate. The high bits hold a piece's place on the canvas, or minus a slot's. So
// one subtraction tells whether the piece has the slot, and where that lands.
struct alignas(8) Mark {
  static constexpr int kFieldBits = 20;
  unsigned src, place;
};

template <int Rank>
struct CanvasLaunch {
  // Sizes and strides count slots.
  struct Axis {
    Divider32 across, size, window;
    int step;                                                  // in elements
    unsigned tile_stride, canvas_stride, field, array_stride;  // the last in words
  };

  int owners;
  Divider32 cells, slices, lanes;  // The last is how many share a piece.
  int unit_slots, slot_words, tile_slots, slots = 1, window_slots = 1, side_by_side;
  unsigned guards = 0;
  Axis axis[Rank];
  Probe<Rank> probe;
  Piles piles;

  CanvasLaunch(const BoxJobOf<Rank>& job, const CanvasPath& path, int word_bytes, Piles piles = {})
      : owners(path.cells * path.slices),
        cells(path.cells),
        slices(path.slices),
        unit_slots(jax_tiles::unit_slots(job, job.unit)),
        slot_words(job.unit / unit_slots / word_bytes),
        tile_slots(job.tile_bytes / job.unit * unit_slots),
        probe(job.boxes, job.plan.words != nullptr,
              [&](int d) {
                // Cells that start on a bin meet one bin less.
                const int tile = job.boxes.axis[d].tile.value();
                return path.step[d] - (tile > 1 && path.step[d] % tile == 0 ? tile - 1 : 0);
              }),
        piles(piles) {
    unsigned field = 1;
    for (int d = 0; d < Rank; ++d) {
      const auto& from = job.boxes.axis[d];
      const int step = path.step[d], scale = d == 0 ? unit_slots : 1;
      const unsigned reach = min_of(step, from.tile.value()) * scale, guard = std::bit_ceil(reach);
      axis[d] = {Divider32(ceil_div(from.size[kArray], step)),
                 Divider32(step * scale),
                 Divider32(reach),
                 step,
                 static_cast<unsigned>(d == 0 ? 1 : from.tile_stride / job.unit * unit_slots),
                 static_cast<unsigned>(slots),
                 field,
                 static_cast<unsigned>(d == 0 ? slot_words : from.stride[kArray] / word_bytes)};
      if (reach > 1) guards |= field * guard, field *= 2 * guard;
      slots *= step * scale;
      window_slots *= reach;
    }
    lanes = Divider32(min_of(window_slots, 32));
    side_by_side = 32 / lanes.value();
  }

  Grid grid() const { return {ceil_div(owners, kCanvasWarps), kCanvasThreads}; }
};

template <int Rank>
struct CanvasMemory {
  Box<Rank> region[kCanvasWarps];
  uint4 canvas[kCanvasWarps][kCanvasBytes / sizeof(uint4)];
  Mark pieces[kCanvasWarps][64];  // A round of the search adds up to 32.
  Mark window[kMostWindowSlots];
  unsigned offset[kMostCanvasSlots];  // of each slot in the array, in words
};

// One slot of a piece.
struct Stroke {
  bool exists;
  unsigned src, slot;
};

template <int Rank>
class Canvas {
 public:
  const int lane = threadIdx.x % 32;
  ItemOf<int> item;
  int slice;

  __device__ __forceinline__ Canvas(const BoxJobOf<Rank>& job, const CanvasLaunch<Rank>& launch,
                                    CanvasMemory<Rank>& memory)
      : job_(job), launch_(launch), memory_(memory), region_(memory.region[threadIdx.x / 32]) {}

  // The whole block calls this. Returns false if this warp has no cell.
  template <class Slot>
  __device__ __forceinline__ bool claim(Slot blank) {
    fill_tables();
    struct alignas(16) {
      Slot slot[sizeof(uint4) / sizeof(Slot)];
    } blanks;
    for (Slot& slot : blanks.slot) slot = blank;
    for (int i = 0; i < kCanvasBytes / sizeof(uint4); i += 32)
      memory_.canvas[threadIdx.x / 32][i + lane] = bit_cast<uint4>(blanks);

    const int owner = blockIdx.x * kCanvasWarps + threadIdx.x / 32;
    const auto split = launch_.cells.split(owner);
    slice = split.quotient;
    int rest = split.remainder;
    job_.boxes.for_axes(0, [&](int d) {
      const auto [outer, index] = launch_.axis[d].across.split(rest);
      const int step = launch_.axis[d].step;
      if (lane == 0)
        region_.span[d] = {index * step,
                           min_of(index * step + step, job_.boxes.axis[d].size[kArray])};
      rest = outer;
    });
    item = job_.batch.item(rest);
    __syncthreads();  // All warps read the tables.
    return owner < launch_.owners;
  }

  template <class Slot>
  __device__ __forceinline__ Slot* slots() const {
    return reinterpret_cast<Slot*>(memory_.canvas[threadIdx.x / 32]);
  }

  // Calls `paint(listed, is_pile)` for one list of pieces after another, in the plan's order.
  // Returns whether there were any.
  template <bool Adds, class Paint>
  __device__ __forceinline__ bool for_lists(Paint paint) const {
    const TileList<Rank> list = job_.list(item);
    int listed = 0;
    bool any = false;
    // The lanes hold a stretch each, and go through all of them as through one: `end` is where a
    // lane's ends in that, and `shift` takes it to positions.
    int next_stretch = 0, first = 0, total = 0, end = 0, shift = 0;
    Range<int> bins{};
    JAX_TILES_ROLLED
    for (bool more = true; more;) {
      if (first >= total) {
        Stretch<int> own{};
        if (next_stretch + lane < launch_.probe.stretches)
          own = list.stretch_near(region_, launch_.probe, next_stretch + lane);
        next_stretch += 32;
        end = own.count;
        for (int step = 1; step < 32; step *= 2) {
          const int before = __shfl_up_sync(kAllLanes, end, step);
          if (lane >= step) end += before;
        }
        shift = own.first + own.count - end;
        bins = own.bins;
        total = __shfl_sync(kAllLanes, end, 31);
        const auto [each, spare] = launch_.slices.split(total);
        first = each * slice + min_of(spare, slice);
        total = first + each + (slice < spare);
      }
      int holder = 0;
      for (int step = 16; step > 0; step /= 2) {
        if (__shfl_sync(kAllLanes, end, holder + step - 1) <= first + lane) holder += step;
      }
      const int position = list.position(first + lane + __shfl_sync(kAllLanes, shift, holder));
      const Range<int> own_bins{__shfl_sync(kAllLanes, bins.begin, holder),
                                __shfl_sync(kAllLanes, bins.end, holder)};
      // A pile of sums has a round, and a list, to itself.
      const unsigned piles =
          !Adds ? 0
                : __ballot_sync(kAllLanes, first + lane + kPileTiles <= total &&
                                               position % kPileTiles == 0 &&
                                               launch_.piles.holds(item.result, position));
      const bool is_pile = piles & 1 && listed == 0;
      int taken = is_pile ? 1
                  : piles ? __ffs(piles) - 1
                          : 32,
          passed = is_pile ? kPileTiles : taken;
      int number = -1;
      if (!Adds && total - first >= kLeap) {
        const int ahead = __shfl_sync(kAllLanes, end, __shfl_sync(kAllLanes, holder, 0)) - first;
        const Equals equals = find_equals(list, __shfl_sync(kAllLanes, position, 0), ahead);
        if (equals.count > 0) taken = 1, passed = equals.count, number = equals.last;
      }

      bool hit = lane < taken && first + lane < total;
      Mark piece;
      if (hit) {
        const Tile tile = list.at(position);
        const Box<Rank> box = list.box(tile);
        hit = job_.boxes.overlap(box, region_) && list.belongs(box, own_bins);
        piece = cut(box, is_pile ? launch_.piles.number(item.result, position)
                                 : first_tile() + max_of(number, tile.number));
      }
      const unsigned hits = __ballot_sync(kAllLanes, hit);
      if (hit) pieces()[listed + __popc(hits & ((1u << lane) - 1))] = piece;
      listed += __popc(hits);
      first += passed;
      more = first < total || next_stretch < launch_.probe.stretches;
      if (listed > 0 && (listed > 32 || piles || !more)) {
        __syncwarp();  // All lanes read the list.
        paint(listed, is_pile);
        __syncwarp();  // No lane still reads it, and all see the canvas.
        listed = 0;
        any = true;
      }
    }
    return any;
  }

  // The batch item's, in the buffer of tiles.
  __device__ __forceinline__ int first_tile() const {
    return (job_.gather ? item.result : item.source) * job_.boxes.count.value();
  }

  // The pieces of a step are taken by groups of lanes. This is the lane's.
  __device__ __forceinline__ int group() const { return launch_.lanes.divide(lane); }

  // Calls `visit(stroke_at, has_step)` to go through `listed` pieces, up to Steps steps at a time.
  template <int Steps, class Visit>
  __device__ __forceinline__ void for_strokes(int listed, Visit visit) const {
    const auto [group, rank] = launch_.lanes.split(lane);
    const int side_by_side = launch_.side_by_side;
    JAX_TILES_ROLLED
    for (int turn = 0; turn < launch_.window_slots; turn += 32) {
      const bool active = group < side_by_side && turn + rank < launch_.window_slots;
      const Mark own = memory_.window[active ? turn + rank : 0];
      JAX_TILES_ROLLED
      for (int first = 0; first < listed; first += Steps * side_by_side) {
        const int left = active ? listed - first - group : 0;
        const Mark* from = pieces() + first + group;
        visit(
            [&](int step) {
              const bool listed = step * side_by_side < left;
              // An idle lane keeps to a bank of its own.
              Mark piece{0, own.place + (lane << Mark::kFieldBits)};
              if (listed) piece = from[step * side_by_side];
              const unsigned place = piece.place - own.place;
              return Stroke{listed && (~place & launch_.guards) == 0, piece.src + own.src,
                            place >> Mark::kFieldBits};
            },
            [&](int step) { return step * side_by_side < listed - first; });
      }
    }
  }

  // The cell's first word in its batch item.
  __device__ __forceinline__ unsigned first_word() const {
    unsigned at = 0;
    job_.boxes.for_axes(
        0, [&](int d) { at += in_slots(d, region_.span[d].begin) * launch_.axis[d].array_stride; });
    return at;
  }

  // From the cell's first word in the array to a slot's.
  __device__ __forceinline__ unsigned offset(int slot) const { return memory_.offset[slot]; }

  __device__ __forceinline__ bool overhangs() const {
    bool any = false;
    job_.boxes.for_axes(0, [&](int d) { any |= region_.span[d].size() < launch_.axis[d].step; });
    return any;
  }

  __device__ __forceinline__ bool in_array(int slot) const {
    bool all = true;
    job_.boxes.for_axes(0, [&](int d) {
      const auto [rest, at] = launch_.axis[d].size.split(slot);
      all &= at < in_slots(d, region_.span[d].size());
      slot = rest;
    });
    return all;
  }

 private:
  // Of stored tiles in a row with one box, only the last is listed. This many are compared at once.
  static constexpr int kLeap = 256;

  struct Equals {
    int count = 0, last = 0;  // The last is their largest number.
  };

  // Among the `most` tiles from `position` on.
  __device__ __forceinline__ Equals find_equals(const TileList<Rank>& list, int position,
                                                int most) const {
    Equals equals;
    most = min_of(most, job_.boxes.count.value() - position);
    if (job_.boxes.extents || most < kLeap) return equals;
    const int32_t *own = list.at(position).offsets, *far = list.at(position + kLeap - 1).offsets;
    const int column = min_of(lane, job_.boxes.columns - 1);
    if (__any_sync(kAllLanes, own[column] != far[column])) return equals;
    JAX_TILES_ROLLED
    for (; equals.count + kLeap <= most; equals.count += kLeap) {
      bool same = true;
      int last = equals.last;
      JAX_TILES_ROLLED
      for (int c = 0; c < job_.boxes.columns; ++c) {
        for (int i = 0; i < kLeap; i += 32) {
          const Tile tile = list.at(position + equals.count + i + lane);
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

  __device__ __forceinline__ Mark* pieces() const { return memory_.pieces[threadIdx.x / 32]; }

  __device__ __forceinline__ int in_slots(int d, int steps) const {
    return d == 0 ? steps * launch_.unit_slots : steps;
  }

  __device__ __forceinline__ void fill_tables() const {
    JAX_TILES_ROLLED
    for (int index = threadIdx.x; index < launch_.window_slots; index += kCanvasThreads) {
      Mark mark{};
      int rest = index;
      job_.boxes.for_axes(0, [&](int d) {
        const auto& axis = launch_.axis[d];
        const auto [outer, at] = axis.window.split(rest);
        mark.src += at * axis.tile_stride;
        mark.place += at * (axis.field - (axis.canvas_stride << Mark::kFieldBits));
        rest = outer;
      });
      memory_.window[index] = mark;
    }
    JAX_TILES_ROLLED
    for (int slot = threadIdx.x; slot < launch_.slots; slot += kCanvasThreads) {
      unsigned offset = 0;
      int rest = slot;
      job_.boxes.for_axes(0, [&](int d) {
        const auto [outer, at] = launch_.axis[d].size.split(rest);
        offset += at * launch_.axis[d].array_stride;
        rest = outer;
      });
      memory_.offset[slot] = offset;
    }
  }

  // The piece of the tile that is `number`th in its buffer, if it overlaps the cell.
  __device__ __forceinline__ Mark cut(const Box<Rank>& box, unsigned number) const {
    Mark piece{number * launch_.tile_slots, launch_.guards};
    job_.boxes.for_axes(0, [&](int d) {
      const auto& axis = launch_.axis[d];
      const Range<int> part = box.span[d] & region_.span[d];
      piece.src += in_slots(d, part.begin - box.span[d].begin) * axis.tile_stride;
      piece.place += (in_slots(d, part.size()) - 1) * axis.field +
                     in_slots(d, part.begin - region_.span[d].begin) *
                         (axis.canvas_stride << Mark::kFieldBits);
    });
    return piece;
  }

  const BoxJobOf<Rank>& job_;
  const CanvasLaunch<Rank>& launch_;
  CanvasMemory<Rank>& memory_;
  Box<Rank>& region_;
};

}  // namespace jax_tiles::gpu
