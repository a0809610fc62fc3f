// Overlap-add of small tiles that rarely overlap. The first tile that covers a word sums all that
// do.
#include "cuda/word_owner.cuh"

namespace jax_tiles::gpu {

template <int Rank, class Format, int Packed, int Held>
__global__ void __launch_bounds__(kCopyThreads, Rank > 2 && Held > 1 ? 3 : 4)
    box_add_words(const __grid_constant__ OwnerLaunch<Rank> launch, Format format,
                  const __grid_constant__ BoxJobOf<Rank> job) {
  using Stored = typename Format::Stored;
  using Sum = typename Format::Sum;
  using Word = WordOf<Packed * sizeof(Stored)>;
  struct Pack {
    Stored value[Packed];
  };
  __builtin_assume(job.boxes.mode == Mode::kFill && job.boxes.snap == 0 && !job.gather);
  WordOwner<Rank, Held, true> owner(job, launch);
  const Word* src = reinterpret_cast<const Word*>(job.src.data);
  const auto dst = [&] { return reinterpret_cast<Word*>(job.dst + owner.own.array_at); };
  Word old[Held], first[Held];
  unsigned at[Held];
  bool in_pile;
  const auto load = [&] {
    in_pile = launch.piles.holds(owner.own.item.result, owner.own.position);
    owner.for_owned([&](int i, unsigned in_array) {
      first[i] = src[owner.own.tile_at + owner.word(i)];
      old[i] = dst()[at[i] = in_array];
    });
  };
  // One word can be on its way during the search. More would not fit in the registers.
  if (Held == 1) load();

  Sum sums[Held][Packed];
  for (auto& word : sums) {
    for (Sum& sum : word) sum = neutral_sum<Sum>();
  }
  const auto add_word = [&](int i, Word word) {
    for (int e = 0; e < Packed; ++e) sums[i][e] += format.widen(bit_cast<Pack>(word).value[e]);
  };
  owner.meet_others([&](Overlap overlap, unsigned covered) {
    const auto for_covered = [&](auto visit) {
      owner.for_held([&](int i) {
        if (covered >> i & 1) visit(i, overlap.src + owner.word(i));
      });
    };
    if (overlap.kind == Overlap::kAddsPile) {
      const Sum* piles = reinterpret_cast<const Sum*>(launch.piles.sums);
      return for_covered([&](int i, int64_t at) {
        for (int e = 0; e < Packed; ++e) sums[i][e] += piles[at * Packed + e];
      });
    }
    Word loaded[Held] = {};
    for_covered([&](int i, int at) { loaded[i] = src[at]; });
    for_covered([&](int i, int) { add_word(i, loaded[i]); });
  });

  if (Held > 1) load();
  owner.for_held([&](int i) {
    if (!(owner.owned >> i & 1)) return;
    if (!in_pile) add_word(i, first[i]);
    Pack pack = bit_cast<Pack>(old[i]);
    for (int e = 0; e < Packed; ++e) pack.value[e] = plus(format, pack.value[e], sums[i][e]);
    dst()[at[i]] = bit_cast<Word>(pack);
  });
}

void add_words(Stream stream, const BoxJob& any_job, Piles piles) {
  WordPath path = choose_words(any_job);
  if (alignment(any_job) < path.word_bytes) path = with_word_bytes(path, any_job.number.bytes);
  with_format(any_job.number, [&]<class Format>(Format format) {
    constexpr int kBytes = sizeof(typename Format::Stored), kPackBytes = pack_bytes(kBytes);
    with_unrolled<kLeastRank<Format>>(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
      auto kernel = box_add_words<Rank, Format, 1, held_words(kBytes)>;
      if constexpr (Rank <= kLargestPackedRank) {
        if (path.word_bytes > kBytes)
          kernel = box_add_words<Rank, Format, kPackBytes / kBytes, held_words(kPackBytes)>;
      }
      // This saves a small call one trip to memory. Other formats do without, to compile faster.
      if constexpr (std::is_same_v<Format, Native<float>>) {
        if (path.word_bytes == kBytes && path.words_per_lane == 1)
          kernel = box_add_words<Rank, Format, 1, 1>;
      }
      const OwnerLaunch<Rank> owners(job, path, piles);
      launch(stream, kernel, owners.grid(), owners, format, job);
    });
  });
}

}  // namespace jax_tiles::gpu
