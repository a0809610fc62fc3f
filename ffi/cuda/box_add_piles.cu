// Sums piles of tiles beforehand, so that a cell under many thousands is not one long chain.
#include "cuda/sums.cuh"

namespace jax_tiles::gpu {
namespace {

constexpr int kElementsPerThread = 4;

// What is the same at every Rank and for every format.
struct PileLaunch {
  Divider64 parts, groups;  // per tile, and per batch item
  int64_t tile_elements, all_groups;
  int per_block;  // groups
  bool* is_pile;
};

}  // namespace

template <int Rank>
struct Group {
  ItemOf<IntFor<Rank>> item;
  int first;  // position

  __device__ __forceinline__ Group(const BoxJobOf<Rank>& job, const PileLaunch& launch,
                                   int64_t number) {
    const auto [result_item, group] = launch.groups.split(number);
    item = job.batch.item(static_cast<IntFor<Rank>>(result_item));
    first = group * kPileTiles;
  }
};

// Nearly every group is ruled out by its two ends.
template <int Rank>
__device__ __forceinline__ bool has_same_ends(const BoxJobOf<Rank>& job, Group<Rank> group) {
  const TileList<Rank> list = job.list(group.item);
  const Tile front = list.at(group.first), back = list.at(group.first + kPileTiles - 1);
  bool same = true;
  JAX_TILES_ROLLED
  for (int c = 0; c < job.boxes.columns; ++c) same &= front.offsets[c] == back.offsets[c];
  return same;
}

// A block sums one part of a group's tiles, if they are a pile.
template <int Rank, class Format>
__device__ __forceinline__ void sum_pile(const BoxJobOf<Rank>& job, const PileLaunch& launch,
                                         Format format, typename Format::Sum* sums, int64_t number,
                                         int64_t part) {
  __shared__ int64_t tile_at[kPileTiles];
  const Boxes<Rank>& boxes = job.boxes;
  const auto [item, position] = Group<Rank>(job, launch, number);
  const TileList<Rank> list = job.list(item);
  const Tile front = list.at(position), tile = list.at(position + threadIdx.x);
  const Box<Rank> own = list.box(tile), first = list.box(front);
  // Under edge, an overhang is summed from the tiles themselves.
  const Box<Rank> wanted = boxes.mode == Mode::kEdge ? boxes.clipped(first) : first;
  bool same = !boxes.empty(boxes.clipped(first));
  boxes.for_axes(0, [&](int d) {
    same &= own.span[d].begin == wanted.span[d].begin && own.span[d].end == wanted.span[d].end;
  });
  tile_at[threadIdx.x] = (item.source * boxes.count.value() + tile.number) * job.tile_bytes;
  const bool is_pile = __syncthreads_and(same);  // All threads then read every tile's place.
  if (part == 0 && threadIdx.x == 0) launch.is_pile[number] = is_pile;

  const int64_t element = part * kElementsPerThread * kPileTiles + threadIdx.x;
  if (!is_pile || element >= launch.tile_elements) return;
  typename Format::Sum sum[kElementsPerThread];
  for (auto& each : sum) each = neutral_sum<typename Format::Sum>();
#pragma unroll 4
  for (const int64_t at : tile_at) {
#pragma unroll
    for (int i = 0; i < kElementsPerThread; ++i) {
      const int64_t own_element = min_of(element + i * kPileTiles, launch.tile_elements - 1);
      sum[i] += load_widened(format, job.src, at + own_element * sizeof(typename Format::Stored));
    }
  }
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    if (element + i * kPileTiles < launch.tile_elements) {
      sums[number * launch.tile_elements + element + i * kPileTiles] = sum[i];
    }
  }
}

template <int Rank, class Format>
__global__ void __launch_bounds__(kPileTiles)
    box_add_piles(const __grid_constant__ PileLaunch launch, Format format,
                  typename Format::Sum* sums, const __grid_constant__ BoxJobOf<Rank> job) {
  const auto [block, part] = launch.parts.split(blockIdx.x);
  const int lane = threadIdx.x % 32;
  const int64_t first = block * launch.per_block, own = first + lane;
  const bool has_own = lane < launch.per_block && own < launch.all_groups;
  const bool likely = has_own && has_same_ends(job, Group<Rank>(job, launch, own));
  if (has_own && !likely && part == 0 && threadIdx.x < 32) launch.is_pile[own] = false;
  JAX_TILES_ROLLED
  for (unsigned left = __ballot_sync(kAllLanes, likely); left; left &= left - 1) {
    sum_pile(job, launch, format, sums, first + __ffs(left) - 1, part);
    __syncthreads();  // All have read the tiles' places before the next pile's replace them.
  }
}

Piles sum_piles(Stream stream, const BoxJob& any_job, std::byte* scratch) {
  const int64_t groups = any_job.boxes.count.value() / kPileTiles,
                all = any_job.batch.items * groups;
  const int64_t elements = any_job.tile_bytes / any_job.number.bytes;
  const int64_t parts = ceil_div(elements, kElementsPerThread * kPileTiles);
  // As many blocks as an H100 runs at once.
  constexpr int kResidentBlocks = 1024;
  const PileLaunch piles{
      Divider64(parts),
      Divider64(groups),
      elements,
      all,
      static_cast<int>(min_of<int64_t>(ceil_div(all * parts, kResidentBlocks), 32)),
      reinterpret_cast<bool*>(scratch + all * elements * any_job.number.sum_bytes())};
  with_format(any_job.number, [&]<class Format>(Format format) {
    with_compact<kLargestUnrolledRank>(any_job, 0, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      launch(stream, box_add_piles<Rank, Format>,
             {ceil_div(all, piles.per_block) * parts, kPileTiles}, piles, format,
             reinterpret_cast<typename Format::Sum*>(scratch), job);
    });
  });
  return {scratch, piles.is_pile, static_cast<int>(groups)};
}

}  // namespace jax_tiles::gpu
