// Loads, stores and copies word by word, which suits short rows and small calls.
#include "cuda/box_copy.cuh"
#include "cuda/words.cuh"

namespace jax_tiles::gpu {
namespace {

// `to(word)` and `from(word)` give a word's spots.
template <int Loads, class Word, class To, class From>
__device__ __forceinline__ void move_words(LaneWords words, Word* dst, To to, const Word* src,
                                           From from, Word fill) {
  JAX_TILES_ROLLED
  for (int first = words.first; first < words.end; first += Loads * words.step) {
    Word value[Loads];
    // Keeps the compiler from spending registers on what it could work out again.
    asm volatile("" : "+r"(first));
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const int word = first + i * words.step;
      const Spot spot = from(word);
      value[i] = fill;
      if (spot.exists & words.has(word)) value[i] = src[spot.at];
    }
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const int word = first + i * words.step;
      const Spot spot = to(word);
      if (spot.exists & words.has(word)) dst[spot.at] = value[i];
    }
  }
}

// A thread's tile.
template <int Rank>
struct OwnTile {
  ItemOf<int> item;
  int position;
  Tile tile;
  Box<Rank> box;
  int64_t tile_at, array_at;  // in words, and in bytes

  __device__ __forceinline__ OwnTile(const BoxJobOf<Rank>& job, const WordLaunch<Rank>& launch,
                                     int number) {
    const auto split = job.boxes.count.split(number);
    item = job.batch.item(split.quotient);
    position = split.remainder;
    tile = job.list(item).at(position);
    box = job.list(item).box(tile);
    tile_at =
        int64_t{(job.gather ? item.result : item.source) * job.boxes.count.value() + tile.number} *
        launch.tile_words;
    array_at = (job.gather ? item.source : item.result) * job.array_bytes[kArray];
  }
};

__device__ __forceinline__ Spot in_tile(int word) { return {true, static_cast<unsigned>(word)}; }

template <int Loads, class Word, int Rank, class View>
__device__ __forceinline__ void load_words(const BoxJobOf<Rank>& job, const OwnTile<Rank>& own,
                                           LaneWords words, View array) {
  move_words<Loads>(words, reinterpret_cast<Word*>(job.dst) + own.tile_at, in_tile,
                    reinterpret_cast<const Word*>(job.src.data + own.array_at), array,
                    *reinterpret_cast<const Word*>(&job.fill));
}

template <class Word, int Rank, class View>
__device__ __forceinline__ void store_words(const BoxJobOf<Rank>& job,
                                            const WordLaunch<Rank>& launch,
                                            const OwnTile<Rank>& own, LaneWords words, View array) {
  Box<Rank> source{};
  if (job.source == BoxSource::kArray) {
    const Tile from{own.tile.number,
                    job.source_offsets + job.boxes.entry(own.item.index, own.tile.number)};
    source = launch.in_words(job.boxes.box(own.item.index, from, kCopySource));
  }
  const bool from_tiles = job.source == BoxSource::kTiles;
  const std::byte* src =
      job.src.data +
      (from_tiles ? own.tile_at * sizeof(Word) : own.item.source * job.array_bytes[kCopySource]);
  move_words<1>(
      words, reinterpret_cast<Word*>(job.dst + own.array_at), array,
      reinterpret_cast<const Word*>(src),
      [&](int word) {
        return from_tiles ? in_tile(word) : ArrayView<Rank>{launch, kCopySource, source}(word);
      },
      *reinterpret_cast<const Word*>(&job.fill));
}

}  // namespace

// With more blocks, the words in flight would spill. Before sm_80, no more fit on a multiprocessor.
constexpr int resident_blocks([[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 800
  if (rank == 2) return 5;
#endif
  return 4;
}

// Only a load has more than one word in flight a thread.
template <int Rank, class Word, int Loads>
__global__ void __launch_bounds__(kCopyThreads, resident_blocks(Rank))
    box_copy_words(const __grid_constant__ WordLaunch<Rank> launch,
                   const __grid_constant__ BoxJobOf<Rank> job) {
  const int thread = blockIdx.x * kCopyThreads + threadIdx.x;
  if (launch.tile_of(thread) >= launch.tiles) return;
  const OwnTile<Rank> own(job, launch, launch.tile_of(thread));
  const LaneWords words = launch.words_of(thread, own.tile_at);
  const ArrayView<Rank> array{launch, kArray, launch.in_words(own.box)};
  if (Loads == 1 && !job.gather) return store_words<Word>(job, launch, own, words, array);
  if (job.boxes.mode == Mode::kFill || job.boxes.is_inside(own.box))
    return load_words<Loads, Word>(job, own, words, array);
  load_words<(Loads + 3) / 4, Word>(job, own, words,
                                    ArrayView<Rank, true>{launch, kArray, array.box});
}

template <int Rank, class Word>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy_words_ordered(const __grid_constant__ WordLaunch<Rank> launch,
                           const __grid_constant__ RivalSearch<Rank> search,
                           const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ BlockRivals<Rank> rivals;
  const int first_thread = blockIdx.x * kCopyThreads, thread = first_thread + threadIdx.x;
  const auto tile_of = [&](int thread) { return min_of(launch.tile_of(thread), launch.tiles - 1); };
  const OwnTile<Rank> own(job, launch, tile_of(thread));
  rivals.find(job, search, {tile_of(first_thread), tile_of(first_thread + kCopyThreads - 1) + 1});
  __syncthreads();  // The lists of rivals are whole before anyone reads them.
  if (launch.tile_of(thread) >= launch.tiles) return;

  const LaneWords words = launch.words_of(thread, own.tile_at);
  const ArrayView<Rank> array{launch, kArray, launch.in_words(own.box)};
  const auto visible = [&](int word) {
    Spot spot = array(word);
    if (!spot.exists) return spot;
    for_rivals(job.list(own.item), search.probe, own.position, job.boxes.clipped(own.box),
               rivals.of(tile_of(thread)), [&](const Box<Rank>& rival) {
                 return spot.exists &= !launch.covers(launch.in_words(rival), array.box, word);
               });
    return spot;
  };
  job.gather ? load_words<1, Word>(job, own, words, visible)
             : store_words<Word>(job, launch, own, words, visible);
}

void copy_words(Stream stream, const BoxJob& any_job) {
  const WordPath path = choose_words(any_job);
  const Grid grid{ceil_div(path.threads(any_job), kCopyThreads), kCopyThreads};
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    const WordLaunch<Rank> words(job, path);
    const auto copy = [&]<class Word>(Word) {
      if (job.ordered) {
        const RivalSearch<Rank> search(job, path.parts, kCopyThreads >> path.lane_bits, 1);
        return launch(stream, box_copy_words_ordered<Rank, Word>, grid, words, search, job);
      }
      constexpr int kLoads = kWordBytesInFlight / max_of<int>(sizeof(Word), 4);
      const bool many = job.gather && path.words_per_lane > 2;
      launch(stream, many ? box_copy_words<Rank, Word, kLoads> : box_copy_words<Rank, Word, 1>,
             grid, words, job);
    };
    switch (path.word_bytes) {
      case 1:
        return copy(WordOf<1>{});
      case 2:
        return copy(WordOf<2>{});
      case 4:
        return copy(WordOf<4>{});
      case 8:
        return copy(WordOf<8>{});
      default:
        return copy(WordOf<16>{});
    }
  });
}

}  // namespace jax_tiles::gpu
