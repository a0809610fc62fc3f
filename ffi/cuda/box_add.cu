// Overlap-add, cell by cell.
#include "cuda/box_add_slices.cuh"
#include "cuda/cell_owner.cuh"
#include "geometry/box_overhang.h"

namespace jax_tiles::gpu {
namespace {

template <class T>
struct alignas(16) Lanes {
  static constexpr int kCount = kVectorBytes / sizeof(T);
  T value[kCount];
};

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
  const auto [rows, bytes] = state.list.outline[piece];
  const int lane = threadIdx.x % 32;
  // The warp shares each long sum, one after another.
  constexpr int kLongSum = 256;
  const auto overhang_of = [&](Place at) {
    return Overhang<Rank>(job, cells, state.cell, box, state.list.columns[1 + piece].src, at.row,
                          at.byte);
  };
  const bool covered = rows.contains(place.row) && bytes.contains(place.byte);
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

// A lane's share of the tiles' sum over a chunk.
template <int Rank, class Format, bool ServesEdge>
class Sums {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  static constexpr int kBytes = sizeof(Stored);
  static constexpr int kElements = Lanes<Stored>::kCount;
  static constexpr int kGrain = kBytes >= 4 ? 4 : 1;

 public:
  static constexpr int kVectors = vectors_per_lane(kBytes);

  __device__ __forceinline__ Sums(const CellOwner<Rank>& owner, Format format,
                                  const Partials<Format>& partials)
      : owner_(owner),
        job_(owner.job),
        list_(owner.state.list),
        format_(format),
        partials_(partials) {}

  __device__ __forceinline__ void begin() {
    for (auto& vector : sum_) {
      for (Sum& sum : vector) sum = neutral_sum<Sum>();
    }
  }

  __device__ __forceinline__ void take(int first) {
    JAX_TILES_ROLLED
    for (int group = 0; group < list_.count; group += 32) {
      unsigned near = owner_.pieces_near(group, first, first + 32 * kVectors);
      if (list_.has_piles) near = add_piles(first, group, near);
      if (near == 0) continue;
      add_pieces(first, group, near);
      if (ServesEdge && job_.boxes.mode == Mode::kEdge) add_overhangs(first, group, near);
    }
  }

  __device__ __forceinline__ void end(int first) const {
    if (partials_.data) return store_partial(first);
    const int alignment =
        common_alignment(address_of(job_.dst), owner_.state.cell.width, owner_.launch.shifting);
    alignment == 16 ? store<16>(first) : store<kGrain>(first);
  }

 private:
  __device__ __forceinline__ Place place(int first, int v) const {
    return owner_.place(first + 32 * v + owner_.lane);
  }

  // Each vector takes its own pieces in turn, so a chunk needs as many rounds of loads as it is
  // deep, however many tiles it has.
  __device__ __forceinline__ void add_pieces(int first, int group, unsigned near) {
    Place own[kVectors];
    unsigned waiting[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) own[v] = place(first, v), waiting[v] = 0;
    JAX_TILES_ROLLED
    while (near) {
      const int piece = highest_bit(near);
      const unsigned bit = 1u << piece;
      const auto [rows, bytes] = list_.outline[group + piece];
      const Bytes starts{bytes.begin - (kVectorBytes - 1), bytes.end};
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        if (rows.contains(own[v].row) & starts.contains(own[v].byte)) waiting[v] |= bit;
      }
      near ^= bit;
    }
    if (owner_.launch.prefetches) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        if (waiting[v] && owner_.lane % 8 == 0) {
          prefetch(job_.dst + owner_.offset({own[v].row, max_of(own[v].byte, 0)}));
        }
      }
    }
    list_.aligned ? add_layers<16>(group, own, waiting) : add_layers<kGrain>(group, own, waiting);
  }

  template <int Grain>
  __device__ __forceinline__ void add_layers(int group, const Place* own, unsigned* waiting) {
    // What is not loaded adds nothing, unless it is part of a word or the format has no zero.
    constexpr bool kMasks = Grain == 1 || std::is_same_v<Format, SmallFloat<uint8_t>>;
    Lanes<Stored> nothing;
    for (Stored& value : nothing.value) value = format_.narrow(neutral_sum<Sum>());
    unsigned any;
    JAX_TILES_ROLLED
    do {
      VectorLoad<Grain> load[kVectors];
      unsigned mask[kVectors];
      any = 0;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const int piece = highest_bit(waiting[v]);
        const auto [src, bytes] = list_.columns[waiting[v] ? 1 + group + piece : 0];
        const auto at = own[v].row * owner_.launch.cells.tile_row_stride + own[v].byte;
        const Bytes wanted =
            Grain == 16 ? Bytes{0, waiting[v] ? kVectorBytes : 0} : bytes - own[v].byte;
        load[v].start(job_.src, src + at, wanted, bit_cast<Fill>(nothing));
        mask[v] = kMasks ? byte_mask(wanted) : kAllBytes;
        any |= waiting[v] &= ~(1u << (piece & 31));
      }
      __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const auto values = bit_cast<Lanes<Stored>>(load[v].raw());
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          if (mask[v] >> e * kBytes & 1) sum_[v][e] += format_.widen(values.value[e]);
        }
      }
    } while (__any_sync(kAllLanes, any));
  }

  // Returns the pieces that are not piles.
  __device__ __forceinline__ unsigned add_piles(int first, int group, unsigned near) {
    const unsigned piles = __ballot_sync(
        kAllLanes, near >> owner_.lane & 1 && list_.position[group + owner_.lane] < 0);
    const Sum* sums = reinterpret_cast<const Sum*>(owner_.launch.piles.sums);
    JAX_TILES_ROLLED
    for (unsigned left = piles; left; left &= left - 1) {
      const int piece = group + __ffs(left) - 1;
      const auto [rows, bytes] = list_.outline[piece];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Place own = place(first, v);
        const int64_t at =
            list_.columns[1 + piece].src + own.row * owner_.launch.cells.tile_row_stride + own.byte;
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          if (rows.contains(own.row) && bytes.contains(own.byte + e * kBytes))
            sum_[v][e] += sums[at / kBytes + e];
        }
        __syncwarp();  // Keeps the compiler from holding every vector's loads at once.
      }
    }
    return near & ~piles;
  }

  __device__ __forceinline__ void add_overhangs(int first, int group, unsigned near) {
    const Cell<Rank>& cell = owner_.state.cell;
    const Piece interior = find_interior(job_, owner_.launch.cells, cell);
    if (interior.rows.size() == cell.rows && interior.bytes.size() == cell.width) return;
    const TileList<Rank> tiles = job_.list(cell.item);
    const bool own =
        near >> owner_.lane & 1 &&
        overhangs(job_.boxes, cell, tiles.box(tiles.at(list_.position[group + owner_.lane])));
    JAX_TILES_ROLLED
    for (unsigned left = __ballot_sync(kAllLanes, own); left; left &= left - 1) {
      const int piece = group + __ffs(left) - 1;
      JAX_TILES_ROLLED
      for (int index = 0; index < kVectors * kElements; ++index) {
        Place element = place(first, index / kElements);
        element.byte += index % kElements * kBytes;
        const auto has = [&](const auto& part) {
          return part.rows.contains(element.row) && part.bytes.contains(element.byte);
        };
        if (!__any_sync(kAllLanes, has(list_.outline[piece]) && !has(interior))) continue;

        const Sum extra =
            overhang_at(job_, owner_.launch.cells, owner_.state, piece, element, format_);
        // Registers take no run-time index.
#pragma unroll
        for (int i = 0; i < kVectors * kElements; ++i) {
          if (i == index) sum_[i / kElements][i % kElements] += extra;
        }
      }
    }
  }

  // `dst` is read and written only where something was added.
  template <int Grain>
  __device__ __forceinline__ void store(int first) const {
    const Source dst{job_.dst, job_.batch.items * job_.array_bytes[kArray]};
    VectorLoad<Grain> load[kVectors];
    bool changes[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      changes[v] = false;
      for (const Sum sum : sum_[v]) changes[v] |= !is_neutral(sum);
      const Place own = place(first, v);
      load[v].start(dst, owner_.offset(own),
                    changes[v] && !job_.fresh ? owner_.own_bytes(own) : Bytes{}, {});
    }
    __syncwarp();  // As above.
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      auto values = bit_cast<Lanes<Stored>>(load[v].raw());
      for (int e = 0; e < kElements; ++e)
        values.value[e] = plus(format_, values.value[e], sum_[v][e]);
      const Place own = place(first, v);
      if (changes[v] || job_.fresh)
        owner_.template store<Grain>(own, bit_cast<uint4>(values), owner_.own_bytes(own));
    }
  }

  __device__ __forceinline__ void store_partial(int first) const {
    constexpr int kPerStore = Lanes<Sum>::kCount, kWidening = sizeof(Sum) / kBytes;
    const int64_t number = owner_.state.cell.item.result;
    Sum* item = partials_.item(owner_.state.slice, number);
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Place own = place(first, v);
      Sum* target = item + (owner_.offset(own) - number * partials_.item_bytes) / kBytes;
#pragma unroll
      for (int e = 0; e < kElements; e += kPerStore) {
        Lanes<Sum> values;
        for (int i = 0; i < kPerStore; ++i) values.value[i] = sum_[v][e + i];
        store_vector<grain_for(sizeof(Sum))>(reinterpret_cast<std::byte*>(target + e),
                                             bit_cast<uint4>(values),
                                             (owner_.own_bytes(own) - e * kBytes) * kWidening);
      }
    }
  }

  const CellOwner<Rank>& owner_;
  const BoxJobOf<Rank>& job_;
  const PieceList& list_;
  const Format format_;
  const Partials<Format>& partials_;
  Sum sum_[kVectors][kElements];
};

// Any more, and the sums would spill from the registers.
constexpr int resident_blocks(int rank, int element_bytes, bool serves_edge) {
  return element_bytes < 4 ? 5 : 5 + (rank == 2) + !serves_edge;
}

}  // namespace

template <int Rank, class Format, bool ServesEdge>
__global__ void __launch_bounds__(kCellThreads,
                                  resident_blocks(Rank, sizeof(typename Format::Stored),
                                                  ServesEdge))
    box_add(const __grid_constant__ CellLaunch<Rank> launch, Format format,
            const __grid_constant__ Partials<Format> partials,
            const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ CellState<Rank> states[kCellWarps];
  const CellOwner<Rank> owner(job, launch, states);
  if (!owner.claim()) return;
  Sums<Rank, Format, ServesEdge> sums(owner, format, partials);
  // A chunk is what the lanes can hold in registers. If one list has all pieces, the chunks share
  // it.
  bool kept = false;
  JAX_TILES_ROLLED
  for (int first = 0; first < launch.vectors; first += 32 * sums.kVectors) {
    sums.begin();
    Search search = Search::kMore;
    JAX_TILES_ROLLED
    for (bool starting = true; search == Search::kMore; starting = false) {
      search = kept ? Search::kDone : owner.list_pieces(starting);
      kept = starting && search == Search::kDone;
      const bool untouched = kept && owner.state.list.count == 0 && !job.fresh && !partials.data;
      if (search == Search::kLost || untouched) return;
      sums.take(first);
    }
    sums.end(first);
  }
}

void add_boxes(Stream stream, const BoxJob& any_job, const CellPath& path, std::byte* scratch) {
  const bool has_piles = scratch && path.slices == 1 && any_job.plan.words;
  const Piles piles = has_piles ? sum_piles(stream, any_job, scratch) : Piles{};
  with_format(any_job.number, [&]<class Format>(Format format) {
    const Partials<Format> partials{
        path.slices > 1 ? reinterpret_cast<typename Format::Sum*>(scratch) : nullptr,
        any_job.batch.items, any_job.array_bytes[kArray], path.slice_elements};
    const auto add = [&]<int Rank>(const BoxJobOf<Rank>& job) {
      const CellLaunch<Rank> cells(job, path, piles);
      // The code for overhangs costs registers even when idle, so the common kernels come without.
      const auto kernel = job.boxes.mode == Mode::kEdge
                              ? box_add<Rank, Format, true>
                              : box_add<Rank, Format, Rank >= kLargestUnrolledRank>;
      launch(stream, kernel, cells.grid(), cells, format, partials, job);
    };
    // A lane's place in a piece is counted in the job's integers too.
    const int64_t reach = path.shape.rows * any_job.boxes.axis[path.shape.row_axis].tile_stride;
    constexpr bool kCommon =
        std::is_same_v<typename Format::Sum, float> && sizeof(typename Format::Stored) > 1;
    with_compact<kCommon ? 2 : kLargestUnrolledRank>(
        any_job, max_of(path.shape.owners(any_job) * path.slices, reach), add);
    if (path.slices == 1) return;
    const int64_t elements = partials.item_bytes / any_job.number.bytes;
    launch(stream, box_add_slices<Format>,
           {ceil_div(partials.items * elements, 32), 32 * kReduceWarps},
           reinterpret_cast<typename Format::Stored*>(any_job.dst), any_job.fresh, format, partials,
           path.slices, Divider64(elements));
  });
}

}  // namespace jax_tiles::gpu
