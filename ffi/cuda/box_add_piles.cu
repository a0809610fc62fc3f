// Sums piles of tiles beforehand, so that a cell under many thousands is not one long chain.
#include "cuda/sums.cuh"

namespace jax_tiles::gpu {
namespace {

constexpr int kElementsPerThread = 4;

// What is the same at every Rank and for every format.
struct PileLaunch {
  Divider64 parts, groups;  // per tile, and per batch item
  int64_t tile_elements;
  bool* is_pile;
};

}  // namespace

template <int Rank, class Format>
__global__ void __launch_bounds__(kPileTiles)
    box_add_piles(PileLaunch launch, Format format, typename Format::Sum* sums,
                  const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ int64_t tile_at[kPileTiles];
  const Boxes<Rank>& boxes = job.boxes;
  const auto [number, part] = launch.parts.split(blockIdx.x);
  const auto [result_item, group] = launch.groups.split(number);
  const auto item = job.batch.item(static_cast<IntFor<Rank>>(result_item));
  const TileList<Rank> list = job.list(item);
  // Nearly every group is ruled out by its two ends.
  const Tile front = list.at(group * kPileTiles), back = list.at((group + 1) * kPileTiles - 1);
  bool same_ends = true;
  JAX_TILES_ROLLED
  for (int c = 0; c < boxes.columns; ++c) same_ends &= front.offsets[c] == back.offsets[c];
  if (!same_ends) {
    if (part == 0 && threadIdx.x == 0) launch.is_pile[number] = false;
    return;
  }

  const Tile tile = list.at(group * kPileTiles + threadIdx.x);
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

Piles sum_piles(Stream stream, const BoxJob& any_job, std::byte* scratch) {
  const int64_t groups = any_job.boxes.count.value() / kPileTiles,
                all = any_job.batch.items * groups;
  const int64_t elements = any_job.tile_bytes / any_job.number.bytes;
  const PileLaunch piles{
      Divider64(ceil_div(elements, kElementsPerThread * kPileTiles)), Divider64(groups), elements,
      reinterpret_cast<bool*>(scratch + all * elements * any_job.number.sum_bytes())};
  with_format(any_job.number, [&]<class Format>(Format format) {
    with_compact<kLargestUnrolledRank>(any_job, 0, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      launch(stream, box_add_piles<Rank, Format>, {all * piles.parts.value(), kPileTiles}, piles,
             format, reinterpret_cast<typename Format::Sum*>(scratch), job);
    });
  });
  return {scratch, piles.is_pile, static_cast<int>(groups)};
}

}  // namespace jax_tiles::gpu
