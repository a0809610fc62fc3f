// Overlap-add of tiles with short rows. A canvas holds a cell's sums.
#include "cuda/box_add_slices.cuh"
#include "cuda/canvas.cuh"

namespace jax_tiles::gpu {
namespace {

// Adds the listed pieces in order. `load(src)` starts to read a value, and `widen` finishes.
template <int Loads, class Sum, int Rank, class Load, class Widen>
__device__ __forceinline__ void add_strokes(const Canvas<Rank>& canvas, int listed,
                                            int side_by_side, Load load, Widen widen) {
  Sum* sums = canvas.template slots<Sum>();
  canvas.template for_strokes<Loads>(listed, [&](auto stroke_at, auto has_step) {
    decltype(load(0)) value[Loads] = {};
    unsigned slot[Loads], exist = 0;
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      if (i % 2 == 0 && !has_step(i)) break;
      const Stroke stroke = stroke_at(i);
      slot[i] = stroke.slot;
      if (stroke.exists) value[i] = load(stroke.src), exist |= 1u << i;
    }
    JAX_TILES_ROLLED
    for (int group = 0; group < min_of(side_by_side, listed); ++group) {
      const unsigned own = group == canvas.group() ? exist : 0;
#pragma unroll
      for (int i = 0; i < Loads; ++i) {
        if (i > 0 && (i & (i - 1)) == 0 && !has_step(i)) break;
        if (own >> i & 1) sums[slot[i]] += widen(value[i]);
        __syncwarp();  // The next piece may overlap this one.
      }
    }
  });
}

}  // namespace

template <int Rank, class Format>
__global__ void __launch_bounds__(kCanvasThreads, kCanvasBlocksPerProcessor)
    box_add_canvas(const __grid_constant__ CanvasLaunch<Rank> launch, Format format,
                   const __grid_constant__ Partials<Format> partials,
                   const __grid_constant__ BoxJobOf<Rank> job) {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  constexpr int kLoads = sizeof(Sum) > 4 ? 4 : 8;
  __shared__ CanvasMemory<Rank> memory;
  __builtin_assume(job.boxes.mode == Mode::kFill);
  Canvas<Rank> canvas(job, launch, memory);
  if (!canvas.claim(neutral_sum<Sum>())) return;

  const bool touched = canvas.template for_lists<true>([&](int listed, bool is_pile) {
    const auto from = [](const auto* values) {
      return [values = settled(values)](unsigned at) { return values[at]; };
    };
    if (is_pile) {
      add_strokes<1, Sum>(canvas, listed, launch.side_by_side,
                          from(reinterpret_cast<const Sum*>(launch.piles.sums)),
                          [](Sum sum) { return sum; });
    } else {
      add_strokes<kLoads, Sum>(canvas, listed, launch.side_by_side,
                               from(reinterpret_cast<const Stored*>(job.src.data)),
                               [&](Stored value) { return format.widen(value); });
    }
  });

  const Sum* sums = canvas.template slots<Sum>();
  const int64_t first_word =
      canvas.item.result * (job.array_bytes[kArray] / unsigned{sizeof(Stored)}) +
      canvas.first_word();
  Stored* dst = settled(reinterpret_cast<Stored*>(job.dst) + first_word);
  const int words = launch.slots;
  if (job.fresh || partials.data) {
    const bool overhangs = canvas.overhangs();
    JAX_TILES_ROLLED
    for (int word = canvas.lane; word < words; word += 32) {
      if (overhangs && !canvas.in_array(word)) continue;
      if (partials.data) {
        partials.slice(canvas.slice)[first_word + canvas.offset(word)] = sums[word];
      } else {
        dst[canvas.offset(word)] = plus(format, Stored{}, sums[word]);
      }
    }
    return;
  }
  if (!touched) return;
  JAX_TILES_ROLLED
  for (int first = canvas.lane; first < words; first += 32 * kLoads) {
    Sum sum[kLoads];
    Stored* target[kLoads];
    Stored old[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      // The canvas is whole rounds of this loop, and blank beyond the cell.
      sum[i] = sums[first + 32 * i];
      target[i] = dst + canvas.offset(first + 32 * i);
      if (!is_neutral(sum[i])) old[i] = *target[i];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Stored total = format.narrow(format.widen(old[i]) + sum[i]);
      if (!is_neutral(sum[i])) *target[i] = total;
    }
  }
}

void add_on_canvas(Stream stream, const BoxJob& any_job, const CanvasPath& path, Piles piles,
                   std::byte* scratch) {
  with_format(any_job.number, [&]<class Format>(Format format) {
    const auto partials = partials_in<Format>(scratch, any_job, path.slices);
    with_unrolled<kLeastRank<Format>>(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      const CanvasLaunch<Rank> canvas(job, path, job.number.bytes, piles);
      launch(stream, box_add_canvas<Rank, Format>, canvas.grid(), canvas, format, partials, job);
    });
    add_slices(stream, any_job, format, partials, path.slices);
  });
}

}  // namespace jax_tiles::gpu
