// Ordered stores and copies of tiles with short rows, and a store's gradient. A canvas notes which
// slot of all the tiles wins each slot of a cell: the one with the largest number. Only those then
// move.
#include "cuda/canvas.cuh"
#include "cuda/words.cuh"

namespace jax_tiles::gpu {
namespace {

constexpr int kNobody = -1;

// Returns whether any tile reaches the cell.
template <int Rank>
__device__ __forceinline__ bool note_winners(const Canvas<Rank>& canvas) {
  int* winners = canvas.template slots<int>();
  return canvas.template for_lists<false>([&](int listed, bool) {
    constexpr int kSteps = 4;
    canvas.template for_strokes<kSteps>(listed, [&](auto stroke_at, auto) {
      Stroke strokes[kSteps];
      for (int i = 0; i < kSteps; ++i) strokes[i] = stroke_at(i);
      for (const Stroke& stroke : strokes) {
        // A branch would cost more than an idle stroke.
        atomicMax(&winners[stroke.slot % kMostCanvasSlots],
                  stroke.exists ? static_cast<int>(stroke.src) : kNobody);
      }
    });
  });
}

// Moves those of the cell's `count` words that a tile wins.
template <int Loads, int Rank, class Split, class Read, class Write>
__device__ __forceinline__ void move_winners(const Canvas<Rank>& canvas, int count, Split split,
                                             Read read, Write write) {
  const int* winners = canvas.template slots<int>();
  JAX_TILES_ROLLED
  for (int first = canvas.lane; first < count; first += 32 * Loads) {
    decltype(read(0, 0)) value[Loads] = {};
    bool won[Loads];
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const auto [slot, part] = split(first + 32 * i);
      won[i] = slot < kMostCanvasSlots && winners[slot] != kNobody;
      if (won[i]) value[i] = read(slot, part);
    }
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      const auto [slot, part] = split(first + 32 * i);
      if (won[i]) write(slot, part, value[i]);
    }
  }
}

// Where a copy reads the first word of a slot, which is counted among its batch item's tiles.
template <int Rank>
__device__ __forceinline__ Spot find_source(const Boxes<Rank>& boxes, const WordLaunch<Rank>& words,
                                            const int32_t* all_offsets, int slot) {
  unsigned coordinate[Rank];
  boxes.for_axes(0, [&](int d) {
    if (d >= boxes.rank) return;
    const auto split = boxes.axis[d].tile.split(slot);
    slot = split.quotient;
    coordinate[d] = split.remainder;
  });
  const int32_t* offsets = all_offsets + slot * boxes.columns;
  Spot spot{true, 0};
  boxes.for_axes(0, [&](int d) {
    if (d >= boxes.rank) return;
    const auto& axis = boxes.axis[d];
    const unsigned place = coordinate[d] + (axis.column < 0 ? 0 : offsets[axis.column]);
    spot.exists &= place < axis.size[kCopySource];
    spot.at += place * words.stride[kCopySource][d];
  });
  return spot;
}

}  // namespace

template <int Rank, class Word>
__global__ void __launch_bounds__(kCanvasThreads, kCanvasBlocksPerProcessor)
    box_store_canvas(const __grid_constant__ CanvasLaunch<Rank> launch, Divider32 slot_words,
                     const __grid_constant__ WordLaunch<Rank> words,
                     const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ CanvasMemory<Rank> memory;
  __builtin_assume(job.boxes.mode == Mode::kFill);
  Canvas<Rank> canvas(job, launch, memory);
  if (!canvas.claim(kNobody)) return;
  if (!note_winners(canvas) && !job.fresh) return;

  const int* winners = canvas.template slots<int>();
  const int count = launch.slots * slot_words.value();
  const auto split = [&](int word) { return slot_words.split(word); };
  const auto in_array = [&](int slot, int part) { return canvas.offset(slot) + part; };
  const auto in_tiles = [&](int slot, int part) -> unsigned {
    return winners[slot] * slot_words.value() + part;
  };
  const auto item_of = [&](auto* data, int item, Side side) {
    return data + item * (job.array_bytes[side] / unsigned{sizeof(Word)});
  };
  const Word* src = settled(reinterpret_cast<const Word*>(job.src.data));
  Word* dst = settled(reinterpret_cast<Word*>(job.dst));
  constexpr int kLoads = sizeof(Word) == 16 ? 4 : 8;
  if (job.gather) {
    src = settled(item_of(src, canvas.item.source, kArray) + canvas.first_word());
    return move_winners<kLoads>(
        canvas, count, split, [&](int slot, int part) { return src[in_array(slot, part)]; },
        [&](int slot, int part, Word value) { dst[in_tiles(slot, part)] = value; });
  }

  dst = settled(item_of(dst, canvas.item.result, kArray) + canvas.first_word());
  const auto write = [&](int slot, int part, Word value) { dst[in_array(slot, part)] = value; };
  if (job.source == BoxSource::kArray) {
    src = settled(item_of(src, canvas.item.source, kCopySource));
    const int32_t* offsets = job.source_offsets + job.boxes.entry(canvas.item.index, 0);
    const int first_slot = canvas.first_tile() * launch.tile_slots;
    const auto read = [&](int slot, int part) {
      const Spot spot = find_source(job.boxes, words, offsets, winners[slot] - first_slot);
      return spot.exists ? src[spot.at + part] : *reinterpret_cast<const Word*>(&job.fill);
    };
    move_winners<4>(canvas, count, split, read, write);
  } else if (slot_words.value() == 1) {
    const auto whole = [](int word) {
      __builtin_assume(word < kMostCanvasSlots);
      return Divider32::Split{word, 0};
    };
    move_winners<sizeof(Word) <= 4 ? 16 : 64 / sizeof(Word)>(
        canvas, count, whole, [&](int slot, int) { return src[unsigned(winners[slot])]; }, write);
  } else {
    move_winners<kLoads>(
        canvas, count, split, [&](int slot, int part) { return src[in_tiles(slot, part)]; }, write);
  }
  if (!job.fresh) return;
  const bool overhangs = canvas.overhangs();
  JAX_TILES_ROLLED
  for (int word = canvas.lane; word < count; word += 32) {
    const auto [slot, part] = split(word);
    if (winners[slot] == kNobody && (!overhangs || canvas.in_array(slot))) write(slot, part, {});
  }
}

void store_on_canvas(Stream stream, const BoxJob& any_job, const CanvasPath& path) {
  if (any_job.gather) zero(stream, any_job.dst, any_job.tiles() * any_job.tile_bytes);
  const int word_bytes = common_alignment(alignment(any_job), any_job.unit);
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    const CanvasLaunch<Rank> canvas(job, path, word_bytes);
    with_word(word_bytes, [&]<class Word>(Word) {
      launch(stream, box_store_canvas<Rank, Word>, canvas.grid(), canvas,
             Divider32(job.unit / word_bytes), WordLaunch<Rank>(job, {word_bytes, 1}), job);
    });
  });
}

}  // namespace jax_tiles::gpu
