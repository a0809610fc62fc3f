// Overlap-add of a few small tiles, where only latency counts. A thread takes one element of a
// tile. If no earlier tile covers it, it sums all that do.
#include "cuda/sums.cuh"
#include "cuda/words.cuh"

namespace jax_tiles::gpu {

template <int Rank, class Format>
__global__ void __launch_bounds__(kFewTiles)
    box_add_few(const __grid_constant__ WordLaunch<Rank> launch, Format format,
                const __grid_constant__ BoxJobOf<Rank> job) {
  using Stored = typename Format::Stored;
  __shared__ Box<Rank> others[kFewTiles];
  __shared__ int apart[kFewTiles];  // from an element of this tile to the same one of the other
  __shared__ union {
    unsigned by_warp[kFewTiles / 32];
    uint64_t by_pair[kFewTiles / 64];
  } overlapping;
  const Boxes<Rank>& boxes = job.boxes;
  const int thread = threadIdx.x, count = boxes.count.value();
  const auto [own_tile, part] = launch.parts.split(blockIdx.x);
  const auto [result_item, number] = boxes.count.split(own_tile);
  const ItemOf<int> item = job.batch.item(result_item);
  __builtin_assume(boxes.mode == Mode::kFill && boxes.snap == 0);
  const auto box_of = [&](int number) {
    return launch.in_words(boxes.box(item.index, boxes.numbered(item.index, number)));
  };
  const Box<Rank> own = box_of(number), other = box_of(min_of(thread, count - 1));

  const int element = part * kFewTiles + thread;
  const Spot spot = ArrayView<Rank>{launch, kArray, own}(element);
  bool owns = spot.exists & (element < launch.tile_words);
  Stored* dst =
      reinterpret_cast<Stored*>(job.dst + item.result * job.array_bytes[kArray]) + spot.at;
  const Stored* src = reinterpret_cast<const Stored*>(job.src.data) +
                      ((item.source * count + number) * launch.tile_words + element);
  const Stored old = owns ? *dst : 0, first = owns ? *src : 0;

  others[thread] = other;
  apart[thread] =
      static_cast<unsigned>((thread - number) * launch.tile_words) + launch.shift(own, other);
  const unsigned found =
      __ballot_sync(kAllLanes, (thread < count) & (thread != number) & boxes.overlap(own, other));
  if (thread % 32 == 0) overlapping.by_warp[thread / 32] = found;
  __syncthreads();  // All threads read about the other tiles.

  constexpr int kInFlight = 2;
  auto sum = neutral_sum<typename Format::Sum>();
  JAX_TILES_ROLLED
  for (int group = 0; group < count; group += 64) {
    JAX_TILES_ROLLED
    for (uint64_t left = overlapping.by_pair[group / 64]; left;) {
      Stored values[kInFlight];
      bool covers[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int next = left ? group + __ffsll(left) - 1 : number;
        covers[i] = owns & (left != 0) & launch.covers(others[next], own, element);
        owns &= !covers[i] | (next > number);
        values[i] = covers[i] ? src[apart[next]] : 0;
        left &= left - 1;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        sum += covers[i] ? format.widen(values[i]) : neutral_sum<typename Format::Sum>();
    }
  }
  if (owns) *dst = plus(format, old, format.widen(first) + sum);
}

void add_few(Stream stream, const BoxJob& any_job) {
  const int blocks = ceil_div(any_job.tile_bytes / any_job.number.bytes, kFewTiles);
  with_format(any_job.number, [&]<class Format>(Format format) {
    with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      launch(stream, box_add_few<Rank, Format>, {job.tiles() * blocks, kFewTiles},
             WordLaunch<Rank>(job, {job.number.bytes, blocks}), format, job);
    });
  });
}

}  // namespace jax_tiles::gpu
