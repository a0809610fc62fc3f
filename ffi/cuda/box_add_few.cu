// Overlap-add of a few small tiles, where only latency counts. A thread takes one element of a
// tile. If no earlier tile covers it, it sums all that do.
#include "cuda/sums.cuh"
#include "geometry/box_copy.h"

namespace jax_tiles::gpu {
namespace {

struct FewLaunch {
  Divider32 blocks_per_tile, unit;
  int tile_elements;
  Segments<int> elements;
};

}  // namespace

template <int Rank, class Format>
__global__ void __launch_bounds__(kFewTiles)
    box_add_few(const __grid_constant__ FewLaunch launch, Format format,
                const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ unsigned overlapping[kFewTiles / 32];
  const Boxes<Rank>& boxes = job.boxes;
  const int thread = threadIdx.x, count = boxes.count.value();
  const auto [tile, part] = launch.blocks_per_tile.split(blockIdx.x);
  const int element = part * kFewTiles + thread;
  const Segment<Rank> segment =
      find_segment(job, launch.elements,
                   tile * launch.tile_elements + min_of<int>(element, launch.tile_elements - 1));
  const auto box_of = [&](int number) {
    return boxes.box(segment.item.index, boxes.numbered(segment.item.index, number));
  };
  const Box<Rank> own = box_of(segment.position);
  const bool overlaps =
      thread < count && thread != segment.position && boxes.overlap(own, box_of(thread));
  const unsigned found = __ballot_sync(kAllLanes, overlaps);
  if (thread % 32 == 0) overlapping[thread / 32] = found;

  const Placement<int> array = place(job, kArray, segment.item.result, own, segment);
  const bool live = element < launch.tile_elements && !array.inside.empty();
  const int64_t src = tile_offset(job, segment.item.source, Tile{segment.position}, segment);
  auto* dst = reinterpret_cast<typename Format::Stored*>(job.dst + array.at());
  const typename Format::Stored old = live ? *dst : 0;
  typename Format::Sum sum = live ? load_widened(format, job.src, src) : 0;
  __syncthreads();  // All threads read which tiles overlap.
  if (!live) return;

  JAX_TILES_ROLLED
  for (int first = 0; first < count; first += 32) {
    JAX_TILES_ROLLED
    for (unsigned left = overlapping[first / 32]; left; left &= left - 1) {
      const int number = first + __ffs(left) - 1;
      const Box<Rank> other = box_of(number);
      int64_t at = src + (number - segment.position) * job.tile_bytes;
      bool covers = true;
      boxes.for_axes(0, [&](int d) {
        const int coordinate = d == 0 ? launch.unit.divide(segment.first) : segment.coordinate[d];
        covers &= other.span[d].contains(own.span[d].begin + coordinate);
        at += (own.span[d].begin - other.span[d].begin) * boxes.axis[d].tile_stride;
      });
      if (covers && number < segment.position) return;
      if (covers) sum += load_widened(format, job.src, at);
    }
  }
  *dst = plus(format, old, sum);
}

void add_few(Stream stream, const BoxJob& any_job) {
  const int64_t elements = any_job.tile_bytes / any_job.number.bytes,
                blocks = ceil_div(elements, kFewTiles);
  with_format(any_job.number, [&]<class Format>(Format format) {
    const auto add = [&]<int Rank>(const BoxJobOf<Rank>& job) {
      const FewLaunch few{Divider32(blocks),
                          Divider32(job.unit),
                          static_cast<int>(elements),
                          {job, job.number.bytes}};
      launch(stream, box_add_few<Rank, Format>, {job.tiles() * blocks, kFewTiles}, few, format,
             job);
    };
    any_job.boxes.rank <= 2 ? add(compact<2>(any_job))
                            : add(compact<kLargestUnrolledRank>(any_job));
  });
}

}  // namespace jax_tiles::gpu
