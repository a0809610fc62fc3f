// Overlap-add of many tiles of a few elements each. A thread takes one element of a tile. If no
// tile before it in the plan covers that, it sums all that do.
#include "cuda/near_tiles.cuh"
#include "cuda/words.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

template <int Rank, class Format>
__global__ void __launch_bounds__(kCopyThreads)
    box_add_elements(const __grid_constant__ WordLaunch<Rank> launch,
                     const __grid_constant__ Probe<Rank> probe, Piles piles, Format format,
                     const __grid_constant__ BoxJobOf<Rank> job) {
  const auto [own_tile, element] = launch.parts.split(blockIdx.x * kCopyThreads + threadIdx.x);
  if (own_tile >= launch.tiles) return;
  const auto [result_item, position] = job.boxes.count.split(own_tile);
  const ItemOf<int> item = job.batch.item(result_item);
  const TileList<Rank> list = job.list(item);
  const Tile own = list.at(position);
  const Box<Rank> box = list.box(own);
  const ArrayView<Rank> array{launch, kArray, launch.in_words(box)};
  const Spot spot = array(element);
  if (!spot.exists) return;
  Box<Rank> point;
  launch.for_coordinates(element, [&](int d, int coordinate) {
    point.span[d] =
        Range<int>{0, 1} +
        (box.span[d].begin + (d == 0 ? (coordinate << launch.word_bits) / job.unit : coordinate));
  });

  // Of the many tiles in a bucket that cover an element, all but the first soon find another by
  // looking backwards. That keeps the total work linear.
  const int crowd = list.bucket_around(position).begin;
  JAX_TILES_ROLLED
  for (int earlier = position - 1; earlier >= crowd; --earlier) {
    if (job.boxes.overlap(list.box(list.at(earlier)), point)) return;
    if (earlier - crowd >= kPileTiles && piles.holds(item.result, earlier))
      earlier -= earlier % kPileTiles;
  }

  auto* dst =
      reinterpret_cast<typename Format::Stored*>(job.dst + item.result * job.array_bytes[kArray]) +
      spot.at;
  const typename Format::Stored old = *dst;
  auto sum = neutral_sum<typename Format::Sum>();
  JAX_TILES_ROLLED
  for (int index = 0; index < probe.stretches; ++index) {
    JAX_TILES_ROLLED
    for (Stretch<int> stretch = list.stretch_near(point, probe, index); stretch.count > 0;) {
      const Candidate<Rank> other = take_candidate(list, piles, item.result, point, stretch, 1);
      if (!other.overlaps) continue;
      if (other.position < position) return;
      const int at = element + launch.shift(array.box, launch.in_words(other.box));
      sum +=
          other.is_pile
              ? reinterpret_cast<const typename Format::Sum*>(
                    piles.sums)[piles.number(item.result, other.position) * launch.tile_words + at]
              : load_widened(
                    format, job.src,
                    (item.source * job.boxes.count.value() + other.tile.number) * job.tile_bytes +
                        at * sizeof old);
    }
  }
  *dst = plus(format, old, sum);
}

void add_elements(Stream stream, const BoxJob& any_job, Piles piles) {
  const WordPath path{any_job.number.bytes,
                      static_cast<int>(any_job.tile_bytes / any_job.number.bytes)};
  with_format(any_job.number, [&]<class Format>(Format format) {
    with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      launch(stream, box_add_elements<Rank, Format>,
             {ceil_div(path.threads(any_job), kCopyThreads), kCopyThreads},
             WordLaunch<Rank>(job, path), Probe<Rank>(job.boxes, true, [](int) { return 1; }),
             piles, format, job);
    });
  });
}

}  // namespace jax_tiles::gpu
