// Loads word by word, which suits short rows and small calls.
#include "cuda/box_kernels.h"
#include "cuda/words.cuh"
#include "geometry/box_phases.h"
#include "paths/box_traversal.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

template <int Loads, class Word, int Rank, class View>
__device__ __forceinline__ void load_tile(const BoxJobOf<Rank>& job, const OwnTile<Rank>& own,
                                          LaneWords words, View array) {
  Word* dst = reinterpret_cast<Word*>(job.dst) + own.tile_at;
  const Word* src = reinterpret_cast<const Word*>(job.src.data + own.array_at);
  JAX_TILES_ROLLED
  for (int first = words.first; first < words.end; first += Loads * words.step) {
    Word value[Loads];
    // Keeps the compiler from spending registers on what it could work out again.
    asm volatile("" : "+r"(first));
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const int word = first + i * words.step;
      const Spot spot = array(word);
      value[i] = *reinterpret_cast<const Word*>(&job.fill);
      if (spot.exists & words.has(word)) value[i] = src[spot.at];
    }
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const int word = first + i * words.step;
      if (words.has(word)) dst[static_cast<unsigned>(word)] = value[i];
    }
  }
}

}  // namespace

// With more blocks, the words in flight would spill. Before sm_80, no more fit on a multiprocessor.
constexpr int resident_blocks([[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 800
  if (rank == 2) return 5;
#endif
  return 4;
}

template <int Rank, class Word, int Loads>
__global__ void __launch_bounds__(kCopyThreads, resident_blocks(Rank))
    box_load_words(const __grid_constant__ WordLaunch<Rank> launch,
                   const __grid_constant__ Phases<Rank> phases,
                   const __grid_constant__ BoxJobOf<Rank> job) {
  int thread = blockIdx.x * kCopyThreads + threadIdx.x;
  // A lane with one load is of a small call or a small tile, and has no phases.
  if (const int turn = thread >> launch.lane_bits; Loads > 1)
    thread += (phases.part(job, turn) - turn) * (1 << launch.lane_bits);
  if (launch.tile_of(thread) >= launch.tiles) return;
  __builtin_assume(job.gather);
  const OwnTile<Rank> own(job, launch, launch.tile_of(thread));
  const LaneWords words = launch.words_of(thread, own.tile_at);
  const ArrayView<Rank> array{launch, kArray, launch.in_words(own.box)};
  if (job.boxes.mode == Mode::kFill || job.boxes.is_inside(own.box))
    return load_tile<Loads, Word>(job, own, words, array);
  load_tile<(Loads + 3) / 4, Word>(job, own, words,
                                   ArrayView<Rank, true>{launch, kArray, array.box});
}

void load_words(Stream stream, const BoxJob& any_job) {
  const WordPath path = choose_words(any_job);
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    with_word(path.word_bytes, [&]<class Word>(Word) {
      constexpr int kMost = kWordBytesInFlight / max_of<int>(sizeof(Word), 4),
                    kSome = min_of(kMost, 4);
      // A load that has no word costs as much as any other.
      const int words = path.words_per_lane;
      const Phases<Rank> phases(job, path.parts,
                                words > 2 ? choose_load_order(any_job).phasing : Phasing{});
      launch(stream,
             words <= 2                       ? box_load_words<Rank, Word, 1>
             : round_up(words, kSome) < kMost ? box_load_words<Rank, Word, kSome>
                                              : box_load_words<Rank, Word, kMost>,
             {ceil_div(int64_t{phases.turns()} << path.lane_bits, kCopyThreads), kCopyThreads},
             WordLaunch<Rank>(job, path), phases, job);
    });
  });
}

}  // namespace jax_tiles::gpu
