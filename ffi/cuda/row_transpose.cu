// Head-major tiles whose heads are a few bytes each, as of a gate. Both sides move as whole
// vectors, and the transposition happens in shared memory.
#include <array>
#include <bit>

#include "cuda/row_blocks.cuh"
#include "cuda/runs.cuh"
#include "geometry/numbers.h"

namespace jax_tiles::gpu {
namespace {

// A stage of 32 KiB is 3 to 15% faster than one of 16 KiB.
constexpr int kLoads = 8, kStageSlots = kCopyThreads * kLoads;
constexpr int kStageBytes = kStageSlots * kVectorBytes, kMaxPatches = 128;

// A patch is some rows by some heads of one tile. On the packed side its lines are rows, and on the
// tiled side heads. Lines that adjoin and would split vectors are joined into one run.
struct Side {
  bool joined;
  int line_items, line_bytes;
  int64_t pitch;
  Divider32 runs, slots;  // per patch, and per run

  JAX_TILES_HOST_DEVICE int patch_slots() const { return runs.value() * slots.value(); }
};

struct Transposition {
  int rows, heads;  // of a patch
  Divider64 row_groups, head_groups;
  int64_t patches;
  int per_block;
  Side from, to;
  int stage_pitch, swizzle_shift;
  Divider32 to_line, item;
  bool strided;  // Each vector of the result is single words from consecutive staged lines.
};

struct Extent {
  int64_t at;
  int lines, items;

  __device__ __forceinline__ int run_bytes(const Side& side, int run, int item_bytes) const {
    return side.joined ? lines * side.line_bytes : run < lines ? items * item_bytes : 0;
  }
};

struct Patch {
  Extent from, to;
};

template <int Bytes>
using Word = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<
        Bytes == 2, uint16_t,
        std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 8, uint2, uint4>>>>;

__device__ __forceinline__ Patch find_patch(const RowJob& job, const Transposition& shape,
                                            const RowBlock& block, int near, int64_t number) {
  const auto [rest, head_group] = shape.head_groups.split(number);
  const auto [tile_number, row_group] = shape.row_groups.split(rest);
  const TileRows tile = block.sequences.tile(tile_number, near);
  const int64_t head = head_group * shape.heads;
  const int row = row_group * shape.rows;
  const int heads = min_of<int64_t>(shape.heads, job.heads - head);
  const int rows = min_of(shape.rows, job.rows - row), live = clamp(tile.rows - row, 0, rows);
  const auto [packed_at, tiled_at] = job.head_at(block.item, tile_number, tile, head, row);
  const Extent packed{packed_at, live, heads};
  if (job.gather) return {packed, {tiled_at, heads, rows}};
  return {{tiled_at, live > 0 ? heads : 0, live}, packed};
}

}  // namespace

template <int WordBytes>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    row_transpose(const __grid_constant__ Transposition shape,
                  const __grid_constant__ RowBlocks blocks, const __grid_constant__ RowJob job) {
  constexpr int kGrain = grain_for(WordBytes), kWords = kVectorBytes / WordBytes;
  extern __shared__ int32_t plan[];
  __shared__ Patch patches[kMaxPatches];
  __shared__ alignas(128) std::byte stage[kStageBytes];
  // Permutes the vectors of each 128 bytes, so that reading down the lines meets every bank.
  const auto staged = [&](unsigned at) {
    return stage + (at % kStageBytes ^ (at >> shape.swizzle_shift & 0x70));
  };

  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  if (block.number < 0) return;
  const int64_t first = int64_t{block.number} * shape.per_block;
  const int count = min_of<int64_t>(shape.per_block, shape.patches - first);
  const int near = find_sequence<kCopyThreads>(
      block.sequences, shape.row_groups.divide(shape.head_groups.divide(first)));
  if (threadIdx.x < count)
    patches[threadIdx.x] = find_patch(job, shape, block, near, first + threadIdx.x);
  __syncthreads();  // All threads read the patches.

  const int item_bytes = shape.item.value(), from_slots = count * shape.from.patch_slots();
  VectorLoad<kGrain> load[kLoads];

#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i * kCopyThreads >= from_slots) break;
    const int index = min_of<int>(threadIdx.x + i * kCopyThreads, from_slots - 1);
    const auto [run_number, slot] = shape.from.slots.split(index);
    const auto [patch, run] = shape.from.runs.split(run_number);
    const Extent from = patches[patch].from;
    const int at = slot * kVectorBytes;
    const bool active = threadIdx.x + i * kCopyThreads < from_slots;
    const int size = active ? from.run_bytes(shape.from, run, item_bytes) : 0;
    load[i].start(job.src, from.at + run * shape.from.pitch + at, Bytes{0, size} - at, job.fill);
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i * kCopyThreads < from_slots)
      *reinterpret_cast<uint4*>(staged((threadIdx.x + i * kCopyThreads) * kVectorBytes)) =
          load[i].value(job.fill);
  }
  __syncthreads();  // Threads read what others staged.

#pragma unroll 2
  for (int index = threadIdx.x; index < count * shape.to.patch_slots(); index += kCopyThreads) {
    const auto [run_number, slot] = shape.to.slots.split(index);
    const auto [patch, run] = shape.to.runs.split(run_number);
    const Extent to = patches[patch].to;
    const Run whole{to.at + run * shape.to.pitch, 0, to.run_bytes(shape.to, run, item_bytes), 0, 0};
    const int position = slot_of<kGrain>(job.dst, whole, slot).position;
    const Bytes write = (Bytes{0, whole.size} - position) & Bytes{0, kVectorBytes};
    if (write.empty()) continue;

    struct alignas(16) {
      Word<WordBytes> word[kWords];
    } vector{};
    const auto word_at = [&](int at) { return *reinterpret_cast<Word<WordBytes>*>(staged(at)); };
    int at = patch * shape.from.patch_slots() * kVectorBytes + run * item_bytes;
    if (shape.strided && write.size() == kVectorBytes) {
      at += static_cast<unsigned>(position) / WordBytes * shape.stage_pitch;
#pragma unroll
      for (int w = 0; w < kWords; ++w) vector.word[w] = word_at(at + w * shape.stage_pitch);
    } else if (item_bytes == WordBytes) {
      // A vector may start before its run. Those words come from anywhere in the stage, and are not
      // stored.
      const auto [line, in_line] =
          shape.to_line.split(position + kVectorBytes * shape.to.line_bytes);
      const int next_line = WordBytes - shape.to.line_items * shape.stage_pitch;
      int left = shape.to.line_items - static_cast<unsigned>(in_line) / WordBytes;
      at += (line - kVectorBytes) * WordBytes +
            static_cast<unsigned>(in_line) / WordBytes * shape.stage_pitch;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        vector.word[w] = word_at(at);
        at += shape.stage_pitch;
        if (--left == 0) at += next_line, left = shape.to.line_items;
      }
    } else {
      const auto [line, in_line] = shape.to_line.split(max_of(position, 0));
      auto [item, in_item] = shape.item.split(in_line);
      at += line * item_bytes + item * shape.stage_pitch;
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        if (!write.contains(w * WordBytes)) continue;
        vector.word[w] = word_at(at + in_item);
        if ((in_item += WordBytes) < item_bytes) continue;
        in_item = 0;
        at += shape.stage_pitch;
        if (++item < shape.to.line_items) continue;
        item = 0;
        at += item_bytes - shape.to.line_items * shape.stage_pitch;
      }
    }
    store_vector<kGrain>(job.dst + whole.dst + position, bit_cast<uint4>(vector), write);
  }
}

namespace {

Side make_side(int lines, int items, int64_t all_items, int item_bytes, int alignment) {
  const int line_bytes = items * item_bytes;
  const int64_t pitch = all_items * item_bytes;
  const bool joined = items == all_items && line_bytes % kVectorBytes != 0;
  return {joined,
          items,
          line_bytes,
          pitch,
          Divider32(joined ? 1 : lines),
          Divider32(vectors_spanned(joined ? lines * line_bytes : line_bytes, alignment))};
}

Transposition choose_patches(const RowJob& job) {
  const int item_bytes = job.head_bytes;
  const int64_t tiled_pitch = int64_t{job.rows} * item_bytes;
  const int dst_alignment =
      common_alignment(address_of(job.dst), job.gather ? tiled_pitch : job.row_bytes);

  // Halving the longer side keeps both sides' stretches long. Multiples of 16 keep them aligned.
  Transposition shape{};
  shape.rows = min_of(job.rows, kStageSlots);
  shape.heads = min_of<int64_t>(job.heads, kStageSlots);
  while (true) {
    const Side packed =
        make_side(shape.rows, shape.heads, job.heads, item_bytes, job.gather ? 16 : dst_alignment);
    const Side tiled =
        make_side(shape.heads, shape.rows, job.rows, item_bytes, job.gather ? dst_alignment : 16);
    shape.from = job.gather ? packed : tiled;
    shape.to = job.gather ? tiled : packed;
    if (shape.from.patch_slots() <= kStageSlots) break;
    int& longer = shape.rows > shape.heads ? shape.rows : shape.heads;
    longer = round_up(ceil_div(longer, 2), 16);
  }

  shape.row_groups = Divider64(ceil_div(job.rows, shape.rows));
  shape.head_groups = Divider64(ceil_div(job.heads, shape.heads));
  shape.patches = job.count * shape.row_groups.value() * shape.head_groups.value();
  const int block_slots =
      block_bytes_for(job.batch.items * job.padded_bytes(), kStageBytes) / kVectorBytes;
  shape.per_block =
      clamp(min_of(block_slots, kStageSlots) / shape.from.patch_slots(), 1, kMaxPatches);
  shape.stage_pitch =
      shape.from.joined ? shape.from.line_bytes : shape.from.slots.value() * kVectorBytes;
  const unsigned lane_stride = max_of(kVectorBytes / item_bytes, 1) * shape.stage_pitch;
  shape.swizzle_shift = max_of<int>(std::bit_width(lane_stride) - 5, 3);
  shape.to_line = Divider32(shape.to.line_bytes);
  shape.item = Divider32(item_bytes);
  shape.strided = !shape.to.joined && item_bytes == alignment(job);
  return shape;
}

}  // namespace

void transpose_rows(Stream stream, const RowJob& job) {
  const Transposition shape = choose_patches(job);
  const RowBlocks blocks(job, ceil_div(shape.patches, shape.per_block), kCopyThreads, true);
  const std::array kernels{row_transpose<1>, row_transpose<2>, row_transpose<4>, row_transpose<8>,
                           row_transpose<16>};
  launch(stream, kernels[std::countr_zero(unsigned(alignment(job)))], blocks.grid, shape, blocks,
         job);
}

}  // namespace jax_tiles::gpu
