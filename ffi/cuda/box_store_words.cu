// Stores, copies and a store's gradient word by word, which suits short rows and small calls.
#include "cuda/box_kernels.h"
#include "cuda/runs.cuh"
#include "cuda/word_owner.cuh"

namespace jax_tiles::gpu {

template <int Rank, class Word, int Held>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_store_words(const __grid_constant__ OwnerLaunch<Rank> launch,
                    const __grid_constant__ BoxJobOf<Rank> job) {
  __builtin_assume(job.boxes.mode == Mode::kFill && launch.piles.groups == 0);
  WordOwner<Rank, Held, false> owner(job, launch);
  const OwnTile<Rank>& own = owner.own;
  const Word fill = *reinterpret_cast<const Word*>(&job.fill);
  const auto words_at = [&](int64_t byte) {
    return reinterpret_cast<const Word*>(job.src.data + byte);
  };

  Word value[Held];
  unsigned at[Held];
  const auto load = [&] {
    if (job.source == BoxSource::kArray) {
      const Tile from{own.tile.number,
                      job.source_offsets + job.boxes.entry(own.item.index, own.tile.number)};
      const ArrayView<Rank> source{
          launch.words, kCopySource,
          launch.words.in_words(job.boxes.box(own.item.index, from, kCopySource))};
      const Word* src = words_at(own.item.source * job.array_bytes[kCopySource]);
      owner.for_owned([&](int i, unsigned in_array) {
        at[i] = in_array;
        const Spot spot = source(owner.word(i));
        value[i] = fill;
        if (spot.exists) value[i] = src[spot.at];
      });
    } else {
      const Word* src = words_at(job.gather ? own.array_at : own.tile_at * int64_t{sizeof(Word)});
      owner.for_owned([&](int i, unsigned in_array) {
        at[i] = in_array;
        value[i] = fill;
        if (job.source != BoxSource::kNone) value[i] = src[job.gather ? at[i] : owner.word(i)];
      });
    }
  };
  // One word can be on its way during the search. More would not fit in the registers.
  if (Held == 1) load();
  if (job.ordered) owner.meet_others([](Overlap, unsigned) {});
  if (Held > 1) load();

  if (job.gather) {
    Word* dst = reinterpret_cast<Word*>(job.dst) + own.tile_at;
    return owner.for_held([&](int i) {
      if (owner.words.has(owner.word(i)))
        dst[owner.word(i)] = owner.owned >> i & 1 ? value[i] : fill;
    });
  }
  Word* dst = reinterpret_cast<Word*>(job.dst + own.array_at);
  owner.for_held([&](int i) {
    if (owner.owned >> i & 1) dst[at[i]] = value[i];
  });
}

void store_words(Stream stream, const BoxJob& any_job) {
  const WordPath path = choose_words(any_job);
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    with_word(path.word_bytes, [&]<class Word>(Word) {
      const OwnerLaunch<Rank> owners(job, path);
      launch(stream,
             path.words_per_lane == 1 ? box_store_words<Rank, Word, 1>
                                      : box_store_words<Rank, Word, held_words(sizeof(Word))>,
             owners.grid(), owners, job);
    });
  });
}

}  // namespace jax_tiles::gpu
