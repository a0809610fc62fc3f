// Stores, copies and a store's gradient in the array's order, which suits tiles that overlap or
// that end within sectors.
#include "cuda/masked_cell.cuh"
#include "cuda/words.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

// Fetches the sectors in which what is written begins or ends, so that they are written whole.
template <int Rows, class RowAt>
__device__ __forceinline__ void fetch_edges(const int (&from)[Rows], RowAt row_at) {
  unsigned written = 0;
  for (int i = 0; i < Rows; ++i) written |= unsigned{from[i] != kNobody} << i;
  const unsigned edges = written ^ __shfl_up_sync(kAllLanes, written, 1);
  JAX_TILES_ROLLED
  for (unsigned left = edges; left; left &= left - 1) {
    const auto* word = row_at(__ffs(left) - 1);
    if (address_of(word) % kSectorBytes) prefetch(word);
  }
}

}  // namespace

template <int Rank, class Word, int Rows = chunk_rows(sizeof(Word))>
__global__ void __launch_bounds__(kMaskThreads, kMaskBlocksPerProcessor)
    box_store_masks(const __grid_constant__ MaskLaunch<Rank> launch,
                    const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ MaskMemory<Rank> memories[kMaskWarps];
  __builtin_assume(job.boxes.mode == Mode::kFill);
  MaskMemory<Rank>& memory = memories[warp_number()];
  MaskedCell<Rank, Rows> cell(job, launch, memory);
  if (!cell.claim()) return;
  bool one_list = cell.template list_tiles<Searching::kFew>([] { return false; });
  if (one_list && cell.empty()) return;
  if (one_list) {
    cell.sort();
    one_list = !cell.cut_pieces(job.source == BoxSource::kNone);
  }
  int sources[kMostCellRows];
  if (!one_list) {
    JAX_TILES_ROLLED
    for (int pass = 0; pass < launch.rows; pass += kRowsAPass)
      find_sources_by_lists<Rank, Rows>(job, launch, memory, pass, sources + pass);
    cell.forget();
  }

  const Word* src = reinterpret_cast<const Word*>(job.src.data);
  Word* dst = reinterpret_cast<Word*>(job.dst);
  const auto item_words = [&](Side side) { return job.array_bytes[side] / unsigned{sizeof(Word)}; };
  if (job.gather) {
    src += memory.item.source * item_words(kArray) + cell.first_word();
  } else {
    dst += memory.item.result * item_words(kArray) + cell.first_word();
    if (job.source == BoxSource::kArray) src += memory.item.source * item_words(kCopySource);
  }
  JAX_TILES_ROLLED
  for (int first = 0; first < launch.rows; first += Rows) {
    int from[Rows];
    if (cell.empty()) {
      for (int i = 0; i < Rows; ++i) from[i] = sources[first + i];
    } else if (!cell.find_sources(first, from)) {
      continue;
    }
    const int chunk_at = launch.offset(kOther, first) + threadIdx.x % 32;
    const auto in_other = [&](auto* other) {
      return [&, chunk = settled(other + chunk_at)](int i) {
        return chunk + static_cast<int>(from[i] + i * launch.row_stride[kOther]);
      };
    };
    const auto in_array = [&](auto* array) {
      return [&, chunk = settled(array + launch.offset(kOwned, first))](unsigned i) {
        return chunk + uint64_t{i} * launch.row_stride[kOwned];
      };
    };
    const auto move = [&](auto to, auto source) {
      Word value[Rows];
      for (int i = 0; i < Rows; ++i) {
        value[i] = *reinterpret_cast<const Word*>(&job.fill);
        const Word* word = source(i);
        if (from[i] > kFilled) value[i] = *word;
      }
      if (launch.fetches_edges) fetch_edges(from, in_array(dst));
      for (int i = 0; i < Rows; ++i) {
        Word* word = to(i);
        if (from[i] != kNobody) *word = value[i];
      }
    };
    job.gather ? move(in_other(dst), in_array(src)) : move(in_array(dst), in_other(src));
  }
}

void store_by_masks(Stream stream, const BoxJob& any_job, const MaskPath& path) {
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    const MaskLaunch<Rank> masks(job, path);
    with_word(path.word_bytes, [&]<class Word>(Word) {
      launch(stream, box_store_masks<Rank, Word>, masks.grid(), masks, job);
    });
  });
}

}  // namespace jax_tiles::gpu
