// The sums of a chunk, from the pieces that its warp has listed.
#pragma once

#include "cuda/box_add_slices.cuh"
#include "cuda/cell_owner.cuh"
#include "cuda/chunks.cuh"
#include "cuda/words.cuh"
#include "geometry/box_overhang.h"

namespace jax_tiles::gpu {

// What a piece's overhang adds to this lane's element. All lanes call this together. Out of line,
// so that this rare path takes no registers from the common one.
template <int Rank, class Format>
__device__ __noinline__ typename Format::Sum overhang_at(const BoxJobOf<Rank>& job,
                                                         const Cells<Rank>& cells,
                                                         const CellState<Rank>& state, int piece,
                                                         Place place, Format format) {
  using Sum = typename Format::Sum;
  const TileList<Rank> list = job.list(state.cell.item);
  const Box<Rank> box = list.box(list.at(state.list.position[piece]));
  const int lane = threadIdx.x % 32;
  // The warp shares each long sum, one after another.
  constexpr int kLongSum = 256;
  const auto overhang_of = [&](Place at) {
    return Overhang<Rank>(job, cells, state.cell, box, state.list.src[piece], at.row, at.byte);
  };
  const bool covered = state.list.outline[piece].contains(place);
  const bool is_long = covered && overhang_of(place).count > kLongSum;
  Sum own = covered && !is_long ? overhang_of(place).sum(job, format, 0, 1) : neutral_sum<Sum>();
  JAX_TILES_ROLLED
  for (unsigned left = __ballot_sync(kAllLanes, is_long); left; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const Place shared{__shfl_sync(kAllLanes, place.row, owner),
                       __shfl_sync(kAllLanes, place.byte, owner)};
    Sum sum = overhang_of(shared).sum(job, format, lane, 32);
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    if (lane == owner) own = sum;
  }
  return own;
}

// Calls `visit(step, pointer)` for the steps that have a bit in `steps`.
template <int Steps, class T, class Int, class Visit>
__device__ __forceinline__ void for_steps(unsigned steps, T* pointer, Int step_bytes, Visit visit) {
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    pointer = settled(pointer);
    if (steps >> step & 1) visit(step, pointer);
    pointer = reinterpret_cast<T*>(address_of(pointer) + step_bytes);
  }
}

// A lane's share of the tiles' sum over a chunk. It takes Packed elements at a time, from Depth
// pieces.
template <int Rank, class Format, int Packed, int Depth, bool ServesEdge>
class Sums {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  static constexpr int kBytes = sizeof(Stored), kPackBytes = Packed * kBytes;
  static constexpr int kSlots = sums_per_lane(kBytes, Depth) / Packed, kSteps = kSlots / 2;
  static_assert(kCellWarps == 4);
  static constexpr unsigned kEveryFourth = 0x11111111;
  using Word = WordOf<kPackBytes>;
  struct Pack {
    Stored value[Packed];
  };

 public:
  // A warp's sums, on their way to another.
  struct Share {
    Sum sum[kSlots * Packed][32];
    unsigned touched[2][32];
  };

  __device__ __forceinline__ Sums(const CellOwner<Rank>& owner, const Chunks<IntFor<Rank>>& chunks,
                                  Format format, Place chunk)
      : owner_(owner),
        job_(owner.job),
        list_(owner.state.list),
        chunks_(chunks),
        format_(format),
        chunk_(chunk) {
    for (auto& slot : sum_) {
      for (Sum& sum : slot) sum = neutral_sum<Sum>();
    }
  }

  __device__ __forceinline__ void prefetch_dst() const {
    const Place own = chunks_.place(corner(), owner_.lane / 2 % kSteps, owner_.lane % 2);
    if (owner_.outline().contains(own)) prefetch(job_.dst + owner_.offset(own));
  }

  // Adds the listed pieces, in order.
  __device__ __forceinline__ void take() {
    JAX_TILES_ROLLED
    for (int group = 0; group < list_.count; group += 32) {
      const int own = group + owner_.lane;
      unsigned near = __ballot_sync(
          kAllLanes, own < list_.count && list_.outline[own].overlaps(chunks_.outline(chunk_)));
      if (owner_.launch.shared) near &= kEveryFourth << owner_.warp;
      if (list_.has_piles) near = add_piles(group, near);
      if (near == 0) continue;
      add_pieces(group, near);
      if (ServesEdge && job_.boxes.mode == Mode::kEdge) add_overhangs(group, near);
    }
  }

  // Adds the other warps' sums to the first one's. The whole block calls this, if it shares a cell.
  __device__ __forceinline__ void gather_shares() {
    extern __shared__ __align__(8) std::byte memory[];
    Share* shares = reinterpret_cast<Share*>(memory);
    const int lane = owner_.lane;
    __syncthreads();  // The first warp has read the last chunk's shares.
    if (owner_.warp > 0) {
      Share& own = shares[owner_.warp - 1];
#pragma unroll
      for (int i = 0; i < kSlots * Packed; ++i) own.sum[i][lane] = sum_[i / Packed][i % Packed];
      for (int c = 0; c < 2; ++c) own.touched[c][lane] = touched_[c];
    }
    __syncthreads();  // It reads them.
    if (owner_.warp > 0) return;
    JAX_TILES_ROLLED
    for (int other = 0; other < kCellWarps - 1; ++other) {
#pragma unroll
      for (int i = 0; i < kSlots * Packed; ++i)
        sum_[i / Packed][i % Packed] += shares[other].sum[i][lane];
      for (int c = 0; c < 2; ++c) touched_[c] |= shares[other].touched[c][lane];
    }
  }

  // Unless it is new, `dst` is read and written only where something was added.
  __device__ __forceinline__ void store() const {
    std::byte* dst = job_.dst + owner_.offset(corner());
    const auto column_at = [&](int column) {
      return reinterpret_cast<Word*>(dst + column * chunks_.column_bytes);
    };
    Word old[kSlots] = {};
    if (!job_.fresh) {
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        for_steps<kSteps>(touched_[c], column_at(c), chunks_.array_step,
                          [&](int step, Word* word) { old[2 * step + c] = *word; });
      }
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Word result[kSteps];
      for (int step = 0; step < kSteps; ++step) {
        Pack pack = bit_cast<Pack>(old[2 * step + c]);
        for (int e = 0; e < Packed; ++e)
          pack.value[e] = format_.narrow(format_.widen(pack.value[e]) + sum_[2 * step + c][e]);
        result[step] = bit_cast<Word>(pack);
      }
      for_steps<kSteps>(job_.fresh ? steps_within(owner_.outline(), c) : touched_[c], column_at(c),
                        chunks_.array_step, [&](int step, Word* word) { *word = result[step]; });
    }
  }

  __device__ __forceinline__ void store_partial(const Partials<Format>& partials) const {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Sum* column = partials.slice(owner_.state.slice) +
                    (owner_.offset(corner()) + c * chunks_.column_bytes) / unsigned{kBytes};
      for_steps<kSteps>(steps_within(owner_.outline(), c), column,
                        chunks_.array_step * (sizeof(Sum) / kBytes), [&](int step, Sum* target) {
                          for (int e = 0; e < Packed; ++e) target[e] = sum_[2 * step + c][e];
                        });
    }
  }

 private:
  __device__ __forceinline__ Place corner() const {
    return chunks_.corner(chunk_, owner_.lane, kPackBytes);
  }

  __device__ __forceinline__ IntFor<Rank> in_tile(int column) const {
    return corner().row * owner_.launch.cells.tile_row_stride + corner().byte +
           column * chunks_.column_bytes;
  }

  __device__ __forceinline__ unsigned steps_within(Outline part, int column) const {
    return chunks_.crosses(part, corner(), column) ? chunks_.steps_within(part, corner(), column)
                                                   : 0;
  }

  // Each column takes its own pieces in turn, so tiles that lie side by side are loaded together.
  __device__ __forceinline__ void add_pieces(int group, unsigned near) {
    unsigned waiting[] = {near, near};
    JAX_TILES_ROLLED
    for (; near; near &= near - 1) {
      const Outline piece = list_.outline[group + __ffs(near) - 1];
      for (int c = 0; c < 2; ++c) {
        if (!chunks_.crosses(piece, corner(), c)) waiting[c] ^= near & -near;
      }
    }

    // What is not loaded adds nothing, unless the format lacks a zero.
    constexpr bool kMasks = std::is_same_v<Format, SmallFloat<uint8_t>>;
    Pack nothing;
    for (Stored& value : nothing.value) value = format_.narrow(neutral_sum<Sum>());
    JAX_TILES_ROLLED
    for (bool more = true; more;) {
      Word loaded[Depth][kSlots];
      unsigned steps[Depth][2] = {};
#pragma unroll
      for (int d = 0; d < Depth; ++d) {
        for (Word& word : loaded[d]) word = bit_cast<Word>(nothing);
        if (!more) continue;
#pragma unroll
        for (int c = 0; c < 2; ++c) {
          const int piece = group + max_of(__ffs(waiting[c]) - 1, 0);
          steps[d][c] =
              chunks_.steps_within(list_.outline[piece], corner(), c) & (waiting[c] ? ~0u : 0);
          waiting[c] &= waiting[c] - 1;
          touched_[c] |= steps[d][c];
          for_steps<kSteps>(
              steps[d][c],
              reinterpret_cast<const Word*>(job_.src.data + list_.src[piece] + in_tile(c)),
              chunks_.tile_step,
              [&](int step, const Word* word) { loaded[d][2 * step + c] = *word; });
        }
        more = __any_sync(kAllLanes, waiting[0] | waiting[1]);
      }
      __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
#pragma unroll
      for (int d = 0; d < Depth; ++d) {
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          if (kMasks && !(steps[d][slot % 2] >> slot / 2 & 1)) continue;
          const Pack pack = bit_cast<Pack>(loaded[d][slot]);
          for (int e = 0; e < Packed; ++e) sum_[slot][e] += format_.widen(pack.value[e]);
        }
      }
    }
  }

  // Returns the pieces that are not piles.
  __device__ __forceinline__ unsigned add_piles(int group, unsigned near) {
    const unsigned piles = __ballot_sync(
        kAllLanes, near >> owner_.lane & 1 && list_.position[group + owner_.lane] < 0);
    JAX_TILES_ROLLED
    for (unsigned left = piles; left; left &= left - 1) {
      const int piece = group + __ffs(left) - 1;
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const unsigned steps = steps_within(list_.outline[piece], c);
        touched_[c] |= steps;
        for_steps<kSteps>(steps,
                          reinterpret_cast<const Sum*>(owner_.launch.piles.sums) +
                              (list_.src[piece] + in_tile(c)) / kBytes,
                          int64_t{chunks_.tile_step} * (sizeof(Sum) / kBytes),
                          [&](int step, const Sum* sums) {
                            for (int e = 0; e < Packed; ++e) sum_[2 * step + c][e] += sums[e];
                          });
      }
    }
    return near & ~piles;
  }

  __device__ __forceinline__ void add_overhangs(int group, unsigned near) {
    const Cell<Rank>& cell = owner_.state.cell;
    const Outline interior = find_interior(job_, owner_.launch.cells, cell);
    if (interior.rows.size() == cell.rows && interior.bytes.size() == cell.width) return;
    const TileList<Rank> tiles = job_.list(cell.item);
    const bool own =
        near >> owner_.lane & 1 &&
        overhangs(job_.boxes, cell, tiles.box(tiles.at(list_.position[group + owner_.lane])));
    JAX_TILES_ROLLED
    for (unsigned left = __ballot_sync(kAllLanes, own); left; left &= left - 1) {
      const int piece = group + __ffs(left) - 1;
      JAX_TILES_ROLLED
      for (int index = 0; index < kSlots * Packed; ++index) {
        Place element = chunks_.place(corner(), index / Packed / 2, index / Packed % 2);
        element.byte += index % Packed * kBytes;
        if (!__any_sync(kAllLanes,
                        list_.outline[piece].contains(element) && !interior.contains(element)))
          continue;

        const Sum extra =
            overhang_at(job_, owner_.launch.cells, owner_.state, piece, element, format_);
        // Registers take no run-time index.
#pragma unroll
        for (int i = 0; i < kSlots * Packed; ++i) {
          if (i == index) sum_[i / Packed][i % Packed] += extra;
        }
      }
    }
  }

  const CellOwner<Rank>& owner_;
  const BoxJobOf<Rank>& job_;
  const PieceList& list_;
  const Chunks<IntFor<Rank>>& chunks_;
  const Format format_;
  const Place chunk_;
  unsigned touched_[2] = {};  // by column, a bit for each step
  Sum sum_[kSlots][Packed];
};

}  // namespace jax_tiles::gpu
