// Overlap-add, and the zeroing of a new array, cell by cell.
#include "cuda/cell_owner.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

template <class T>
struct alignas(16) Lanes {
  static constexpr int kCount = kVectorBytes / sizeof(T);
  T value[kCount];
};

// Partial sums, as [slice, batch item, element]. An item starts as far into a vector as in `dst`.
template <class Format>
struct Partials {
  using Sum = typename Format::Sum;
  Sum* data;
  int64_t slice_elements;

  __device__ __forceinline__ Sum* item(const BoxJob& job, int slice, int64_t number) const {
    const int lead = number * job.array_bytes[BoxJob::kArray] % kVectorBytes;
    return data + (slice * job.batch.items + number) * slice_elements +
           lead / sizeof(typename Format::Stored);
  }
};

// A lane's share of a cell's sums.
template <class Format>
class Sums {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  static constexpr int kVectors = vectors_per_lane(sizeof(Stored));
  static constexpr int kElements = Lanes<Stored>::kCount;
  static constexpr int kGrain = sizeof(Stored) >= 4 ? 4 : 1;

 public:
  __device__ __forceinline__ Sums(CellOwner& owner, Format format, bool partial)
      : owner_(owner), format_(format), reads_dst_(!partial && !owner.job.fresh) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      touched_[v] = 0;
      for (Sum& sum : sum_[v]) sum = partial ? neutral_sum<Sum>() : format.widen(Stored{});
    }
  }

  // Each vector takes its own pieces in turn, so a cell needs as many rounds of loads as it is
  // deep, however many tiles it has.
  __device__ __forceinline__ void add(int count) {
    const Piece* pieces = owner_.shared.pieces;
    Place place[kVectors];
    unsigned waiting[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) place[v] = owner_.place(v), waiting[v] = 0;
    JAX_TILES_ROLLED
    for (int p = 0; p < count; ++p) {
      const Piece piece = pieces[p];
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        if (place[v].meets(piece)) waiting[v] |= 1u << p;
      }
    }
    if (reads_dst_) start_from_dst(place, waiting);

    unsigned any = 0;
    do {
      VectorLoad<kGrain> load[kVectors];
      ByteMask mask[kVectors];
      any = 0;
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const Piece piece = pieces[max_of(__ffs(waiting[v]) - 1, 0)];
        mask[v] = waiting[v] ? place[v].bytes_of(piece) : 0;
        const int64_t at = piece.src + place[v].row * owner_.cells.tile_row_stride + place[v].byte;
        load[v].start(owner_.job.src, at, mask[v], {});
        any |= waiting[v] &= waiting[v] - 1;
      }
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        const auto values = bit_cast<Lanes<Stored>>(load[v].value(kAllBytes, {}));
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          if (mask[v] >> e * sizeof(Stored) & 1) sum_[v][e] += format_.widen(values.value[e]);
        }
        touched_[v] |= mask[v];
      }
    } while (__any_sync(kAllLanes, any));

    if (owner_.job.boxes.mode == Mode::kEdge) add_overhangs(count);
  }

  __device__ __forceinline__ void store() const {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      Lanes<Stored> values;
      for (int e = 0; e < kElements; ++e) values.value[e] = format_.narrow(sum_[v][e]);
      const Place place = owner_.place(v);
      owner_.store(place, bit_cast<uint4>(values),
                   owner_.job.fresh ? owner_.own_bytes(place) : touched_[v]);
    }
  }

  __device__ __forceinline__ void store_partial(const Partials<Format>& partials) const {
    constexpr int kPerStore = Lanes<Sum>::kCount;
    const int64_t number = owner_.shared.cell.item.result;
    Sum* item = partials.item(owner_.job, owner_.slice, number);
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Place place = owner_.place(v);
      const ByteMask own = owner_.own_bytes(place);
      Sum* first = item + (owner_.offset(place) - number * owner_.job.array_bytes[BoxJob::kArray]) /
                              int64_t{sizeof(Stored)};
#pragma unroll
      for (int e = 0; e < kElements; e += kPerStore) {
        Lanes<Sum> values;
        ByteMask mask = 0;
        for (int i = 0; i < kPerStore; ++i) {
          values.value[i] = sum_[v][e + i];
          if (own >> (e + i) * sizeof(Stored) & 1)
            mask |= ((1u << sizeof(Sum)) - 1) << i * sizeof(Sum);
        }
        store_vector<grain_for(sizeof(Sum))>(reinterpret_cast<std::byte*>(first + e),
                                             bit_cast<uint4>(values), mask);
      }
    }
  }

 private:
  // `dst` is read only where a tile lands.
  __device__ __forceinline__ void start_from_dst(const Place* place, const unsigned* waiting) {
    const BoxJob& job = owner_.job;
    const Source dst{job.dst, job.batch.items * job.array_bytes[BoxJob::kArray]};
    VectorLoad<kGrain> load[kVectors];
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const bool first = waiting[v] && !touched_[v];
      load[v].start(dst, owner_.offset(place[v]), first ? owner_.own_bytes(place[v]) : 0, {});
    }
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const auto values = bit_cast<Lanes<Stored>>(load[v].value(kAllBytes, {}));
      if (touched_[v]) continue;
      for (int e = 0; e < kElements; ++e) sum_[v][e] = format_.widen(values.value[e]);
    }
  }

  __device__ __forceinline__ void add_overhangs(int count) {
    const BoxJob& job = owner_.job;
    const auto& shared = owner_.shared;
    const auto tile = [&](int p) {
      return job.boxes.list(shared.cell.item.index).at(shared.positions[p]);
    };
    unsigned waiting = __ballot_sync(
        kAllLanes, owner_.lane < count && overhangs(job, shared.cell, tile(owner_.lane)));
    for (; waiting; waiting &= waiting - 1) {
      const int p = __ffs(waiting) - 1;
      JAX_TILES_ROLLED
      for (int index = 0; index < kVectors * kElements; ++index) {
        const Place place = owner_.place(index / kElements);
        const int byte = index % kElements * sizeof(Stored);
        const Piece& piece = shared.pieces[p];
        if (!place.meets(piece) || !(place.bytes_of(piece) >> byte & 1)) continue;
        const Sum extra = sum_overhang(job, owner_.cells, shared.cell, tile(p), piece, place.row,
                                       place.byte + byte, format_);
        // Registers take no run-time index.
#pragma unroll
        for (int i = 0; i < kVectors * kElements; ++i) {
          if (i == index) sum_[i / kElements][i % kElements] += extra;
        }
      }
    }
  }

  CellOwner& owner_;
  const Format format_;
  const bool reads_dst_;
  Sum sum_[kVectors][kElements];
  ByteMask touched_[kVectors];
};

constexpr int kReduceWarps = 8;

}  // namespace

template <class Format, int Blocks>
__global__ void __launch_bounds__(kCellThreads, Blocks)
    box_add(Format format, Partials<Format> partials, const __grid_constant__ CellLaunch launch,
            const __grid_constant__ BoxJob job) {
  __shared__ CellOwner::Shared shared[kCellWarps];
  CellOwner owner(job, launch, shared);
  if (!owner.claim()) return;
  Sums<Format> sums(owner, format, partials.data != nullptr);
  const bool owns = owner.for_each_batch([&](int count) {
    sums.add(count);
    return true;
  });
  if (partials.data) {
    sums.store_partial(partials);
  } else if (owns) {
    sums.store();
  }
}

// A block takes 32 elements. Each warp sums every kReduceWarps-th slice of them.
template <class Format>
__global__ void __launch_bounds__(32 * kReduceWarps)
    box_add_slices(Format format, Partials<Format> partials, int slices, Divider64 elements,
                   const __grid_constant__ BoxJob job) {
  using Sum = typename Format::Sum;
  __shared__ Sum sums[kReduceWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64_t index = int64_t{blockIdx.x} * 32 + lane;
  const auto [item, element] = elements.split(index);
  const bool active = item < job.batch.items;
  Sum sum = neutral_sum<Sum>();
#pragma unroll 8
  for (int slice = active ? warp : slices; slice < slices; slice += kReduceWarps) {
    sum += partials.item(job, slice, item)[element];
  }
  sums[warp][lane] = sum;
  __syncthreads();  // The first warp reads the others' sums.
  if (warp > 0 || !active) return;
  for (int other = 1; other < kReduceWarps; ++other) sum += sums[other][lane];

  auto& cell = reinterpret_cast<typename Format::Stored*>(job.dst)[index];
  // An untouched cell keeps its bits, which even adding -0 does not promise of a NaN.
  const bool untouched = sum == 0 && (std::is_integral_v<Sum> || signbit(static_cast<double>(sum)));
  if (job.fresh || !untouched) cell = format.narrow(format.widen(job.fresh ? 0 : cell) + sum);
}

__global__ void __launch_bounds__(kCellThreads)
    box_zero_uncovered(const __grid_constant__ CellLaunch launch,
                       const __grid_constant__ BoxJob job) {
  __shared__ CellOwner::Shared shared[kCellWarps];
  CellOwner owner(job, launch, shared);
  if (!owner.claim()) return;
  ByteMask bare[kZeroingVectorsPerLane];
#pragma unroll
  for (int v = 0; v < kZeroingVectorsPerLane; ++v) bare[v] = owner.own_bytes(owner.place(v));
  owner.for_each_batch([&](int count) {
    ByteMask any = 0;
#pragma unroll
    for (int v = 0; v < kZeroingVectorsPerLane; ++v) {
      // Lane p tells whether piece p has any of the rows that the warp is looking at.
      const Place place = owner.place(v);
      const Piece* pieces = owner.shared.pieces;
      const int first = v * 32 >> launch.column_bits, last = (v * 32 + 31) >> launch.column_bits;
      unsigned near =
          __ballot_sync(kAllLanes, owner.lane < count && pieces[owner.lane].row_begin <= last &&
                                       pieces[owner.lane].row_end > first);
      for (; near; near &= near - 1) {
        const Piece piece = pieces[__ffs(near) - 1];
        if (place.meets(piece)) bare[v] &= ~place.bytes_of(piece);
      }
      any |= bare[v];
    }
    return __any_sync(kAllLanes, any) != 0;
  });
#pragma unroll
  for (int v = 0; v < kZeroingVectorsPerLane; ++v) {
    if (bare[v]) owner.store(owner.place(v), {}, bare[v]);
  }
}

void visit_cells(Stream stream, const BoxJob& whole_job, std::byte* scratch,
                 int64_t scratch_bytes) {
  BoxJob job = whole_job;
  CellPath path = choose_warp_cells(job);
  if (job.fresh && !zeroes_by_cell(job, path)) {
    zero(stream, job.dst, job.batch.items * job.array_bytes[BoxJob::kArray]);
    job.fresh = false;
    if (!job.add) return;
  }
  // Symbolic shapes come without scratch memory.
  if (scratch_bytes < path.partial_bytes(job) || address_of(scratch) % kVectorBytes)
    path.slices = 1;
  const CellLaunch cells(job, path);
  if (!job.add) return launch(stream, box_zero_uncovered, cells.grid(), cells, job);

  with_format(job.number, [&]<class Format>(Format format) {
    const Partials<Format> partials{
        path.slices > 1 ? reinterpret_cast<typename Format::Sum*>(scratch) : nullptr,
        path.slice_elements};
    auto kernel = box_add<Format, 5>;
    if constexpr (std::is_same_v<Format, Native<float>> || std::is_same_v<Format, BFloat16>) {
      if (tune("JT_ADD_BLOCKS", 5) == 6) kernel = box_add<Format, 6>;
      if (tune("JT_ADD_BLOCKS", 5) == 8) kernel = box_add<Format, 8>;
    }
    launch(stream, kernel, cells.grid(), format, partials, cells, job);
    if (path.slices == 1) return;
    const int64_t elements = job.array_bytes[BoxJob::kArray] / job.number.bytes;
    launch(stream, box_add_slices<Format>,
           {ceil_div(job.batch.items * elements, 32), 32 * kReduceWarps}, format, partials,
           path.slices, Divider64(elements), job);
  });
}

}  // namespace jax_tiles::gpu
