// Plans sequences that are too many for each block to plan for itself, and lists their tiles.
#include <cub/block/block_reduce.cuh>

#include "cuda/launch.cuh"
#include "cuda/row_plan.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

constexpr int kThreads = 512, kItems = 4;
constexpr int kRound = kItems * kThreads;

constexpr int kMaxChunks = 2048;
// Up to here, reading all the earlier offsets again is quicker than another launch.
constexpr int kMostRereadChunks = 17;

// Each block takes a chunk of one batch item's offsets.
struct Planning {
  SequenceInput input;
  Divider32 chunks;
  int chunk_offsets;
  int32_t *start, *first_tile;
  int32_t* totals;  // each chunk's largest offset, and then its tiles
  bool has_largest;
};

struct Chunk {
  SequenceInput input;
  int number, begin, end;
  int32_t *start, *first_tile, *largest, *tiles;

  __device__ explicit Chunk(const Planning& planning) {
    const auto [item, chunk] = planning.chunks.split(blockIdx.x);
    const int64_t at = item * (planning.input.count + int64_t{1});
    input = planning.input.item(item);
    number = chunk;
    begin = chunk * planning.chunk_offsets;
    end = min_of(begin + planning.chunk_offsets, input.count + 1);
    start = planning.start + at;
    first_tile = planning.first_tile + at;
    largest = planning.totals + at;
    tiles = largest + planning.chunks.value();
  }
};

// Combines `values[begin, end)` with 0, for every thread of the block.
template <class Op>
__device__ __forceinline__ int reduce(const int32_t* values, int begin, int end, Op op) {
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ int result;
  int own = 0;
  constexpr int kInFlight = 16;
  JAX_TILES_ROLLED
  for (int first = begin + threadIdx.x; first < end; first += kInFlight * kThreads) {
    int value[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      value[i] = first + i * kThreads < end ? values[first + i * kThreads] : 0;
    for (const int each : value) own = op(own, each);
  }
  own = Reduce(storage).Reduce(own, op);
  if (threadIdx.x == 0) result = own;
  __syncthreads();  // All threads read the result.
  return result;
}

}  // namespace

__global__ void __launch_bounds__(kThreads) row_plan_largest(Planning planning) {
  const Chunk chunk(planning);
  const int largest = reduce(chunk.input.cu_seqlens, chunk.begin, chunk.end, cuda::maximum<>{});
  if (threadIdx.x == 0) chunk.largest[chunk.number] = largest;
}

__global__ void __launch_bounds__(kThreads) row_plan(Planning planning) {
  const Chunk chunk(planning);
  int before = 0;
  if (chunk.number > 0) {
    before = reduce(planning.has_largest ? chunk.largest : chunk.input.cu_seqlens, 0,
                    planning.has_largest ? chunk.number : chunk.begin, cuda::maximum<>{});
  }
  Carry carry{min_of(before, chunk.input.total_rows), 0};
  JAX_TILES_ROLLED
  for (int first = chunk.begin; first < chunk.end; first += kRound) {
    if (first > chunk.begin) __syncthreads();  // The scans' memory is used again.
    carry =
        plan_offsets<kThreads, kItems>(chunk.input, first, carry, chunk.start, chunk.first_tile);
  }
  if (threadIdx.x == 0 && planning.chunks.value() > 1) chunk.tiles[chunk.number] = carry.tiles;
}

__global__ void __launch_bounds__(kThreads) row_plan_number_tiles(Planning planning) {
  const Chunk chunk(planning);
  const int before = reduce(chunk.tiles, 0, chunk.number, cuda::std::plus<>{});
  for (int i = chunk.begin + threadIdx.x; i < chunk.end; i += kThreads)
    chunk.first_tile[i] += before;
}

__global__ void row_list_tiles(const __grid_constant__ RowJob job, Divider64 count,
                               int32_t* sequence, int32_t* start, int32_t* rows) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const auto [item, number] = count.split(index);
  if (item >= job.batch.items) return;
  const TileRows tile = job.planned(job.batch.item(item)).tile(number);
  sequence[index] = tile.sequence;
  start[index] = tile.start;
  rows[index] = tile.rows;
}

void plan_rows(Stream stream, const SequenceInput& input, int64_t items, int32_t* start,
               int32_t* first_tile, int32_t* workspace) {
  const int chunk_offsets = round_up(ceil_div(input.count + 1, kMaxChunks), kRound);
  const int chunks = ceil_div(input.count + 1, chunk_offsets);

  const Planning planning{input,     Divider32(chunks),         chunk_offsets, start, first_tile,
                          workspace, chunks > kMostRereadChunks};
  const Grid grid{items * chunks, kThreads};
  if (planning.has_largest) launch(stream, row_plan_largest, grid, planning);
  launch(stream, row_plan, grid, planning);
  if (chunks > 1 && input.tile_rows.value() > 0) {
    launch(stream, row_plan_number_tiles, grid, planning);
  }
}

void list_tiles(Stream stream, const RowJob& job, int32_t* sequence, int32_t* start,
                int32_t* rows) {
  launch(stream, row_list_tiles,
         {ceil_div(job.batch.items * job.count, kCopyThreads), kCopyThreads}, job,
         Divider64(job.count), sequence, start, rows);
}

}  // namespace jax_tiles::gpu
