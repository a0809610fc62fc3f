// The ragged store as a pipeline: a producer lane fills a ring of stages in shared memory by bulk
// copies, and the store warp empties it.
#include "cuda/row_blocks.cuh"
#include "jax_tiles/store_warp.cuh"

namespace jax_tiles::gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kMaxStages = 4, kMaxPartsPerBlock = 16;

// A part is one stage's worth of a tile.
struct Pipeline {
  Divider64 head_groups, row_groups;
  int64_t parts;
  int parts_per_block, stages, stage_bytes;
  int split;
};

struct Part {
  int64_t src;
  TileTarget target;
  int heads;
};

[[maybe_unused]] __device__ __forceinline__ Part find_part(const RowJob& job,
                                                           const Pipeline& pipeline,
                                                           const PackedShape& shape,
                                                           const RowBlock& block, int near,
                                                           int64_t number) {
  const auto [rest, row_group] = pipeline.row_groups.split(number);
  const auto [tile_number, head_group] = pipeline.head_groups.split(rest);
  const TileRows tile = block.sequences.tile(tile_number, near);
  const int head = head_group * shape.tile_heads, row = row_group * shape.tile_rows;
  const int64_t first_row = block.item.result * job.input.total_rows + tile.start;
  return {
      job.head_at(block.item, tile_number, tile, head, 0).padded + int64_t{row} * shape.head_bytes,
      {static_cast<int>(first_row * pipeline.split + row), head,
       clamp(tile.rows * pipeline.split - row, 0, shape.tile_rows)},
      min_of(shape.tile_heads, shape.heads - head)};
}

}  // namespace

__global__ void __launch_bounds__(kThreads, 12)
    row_store_warp(const __grid_constant__ PackedRows dst,
                   const __grid_constant__ Pipeline pipeline,
                   const __grid_constant__ RowBlocks blocks, const __grid_constant__ RowJob job) {
#if __CUDA_ARCH__ >= 900
  namespace ptx = cuda::ptx;
  extern __shared__ __align__(kStageAlignment) std::byte ring[];
  __shared__ Part parts[kMaxPartsPerBlock];
  __shared__ uint64_t full[kMaxStages], empty[kMaxStages];
  const PackedShape& shape = dst.shape;

  const RowBlock block = begin_row_block<kThreads>(
      job, blocks, reinterpret_cast<int32_t*>(ring + pipeline.stages * pipeline.stage_bytes));
  if (block.number < 0) return;
  const int64_t first = int64_t{block.number} * pipeline.parts_per_block;
  const int count = min_of<int64_t>(pipeline.parts_per_block, pipeline.parts - first);
  const int near = find_sequence<kThreads>(
      block.sequences, pipeline.head_groups.divide(pipeline.row_groups.divide(first)));
  if (threadIdx.x < count) {
    parts[threadIdx.x] = find_part(job, pipeline, shape, block, near, first + threadIdx.x);
  } else if (threadIdx.x == 32) {
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      ptx::mbarrier_init(&full[stage], 1);
      ptx::mbarrier_init(&empty[stage], kWitnessedArrivals);
    }
    fence_stage();  // The copy engine must see the barriers initialized.
  }
  __syncthreads();  // Both warps read the parts and the barriers.

  // Both roles skip the parts without live rows, so they count the same turns of the ring.
  const auto for_each_part = [&](auto visit) {
    int stage = 0, lap = 0;
    for (int i = 0; i < count; ++i) {
      if (parts[i].target.live_rows == 0) continue;
      visit(parts[i], stage, ring + stage * pipeline.stage_bytes, lap);
      if (++stage == pipeline.stages) stage = 0, ++lap;
    }
  };
  const auto await = [](uint64_t* barrier, int lap) {
    while (!ptx::mbarrier_try_wait_parity(barrier, lap % 2)) {
    }
  };

  if (threadIdx.x == 0) {
    for_each_part([&](const Part& part, int stage, std::byte* data, int lap) {
      if (lap > 0)
        await(&empty[stage], lap - 1);  // The store warp still reads the last lap's part.
      // Only live rows are read: a full part in one copy, and a tail in one for each head.
      const uint32_t pitch = shape.tile_rows * shape.head_bytes;
      const uint32_t live = part.target.live_rows * shape.head_bytes, bytes = part.heads * live;
      const int copies = live == pitch ? 1 : part.heads;
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                     &full[stage], bytes);
      for (int head = 0; head < copies; ++head) {
        ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, data + head * pitch,
                           job.src.data + part.src + head * pitch, copies == 1 ? bytes : live,
                           &full[stage]);
      }
    });
  } else if (threadIdx.x >= 32) {
    for_each_part([&](const Part& part, int stage, std::byte* data, int lap) {
      store_tile<Witnesses::kAllLanes>(
          dst, data, part.target, [&] { await(&full[stage], lap); },
          [&] { ptx::mbarrier_arrive(&empty[stage]); });
    });
  }
#endif
}

void store_rows_by_warp(Stream stream, const RowJob& job) {
  const StageShape stage = choose_stage(job);
  PackedRows dst;
  check(make_packed_rows(&dst, job.dst,
                         {job.batch.items * job.input.total_rows * stage.split,
                          static_cast<int>(job.heads), stage.head_bytes, stage.rows, stage.heads}));

  Pipeline pipeline{};
  pipeline.head_groups = Divider64(ceil_div(job.heads, stage.heads));
  pipeline.row_groups = Divider64(ceil_div(int64_t{job.rows} * stage.split, stage.rows));
  pipeline.parts = job.count * pipeline.head_groups.value() * pipeline.row_groups.value();
  pipeline.split = stage.split;
  pipeline.stage_bytes = round_up(stage.bytes(), kStageAlignment);
  // Where tiles are mostly empty, a block takes more of them through the same ring.
  const int spread =
      clamp<int64_t>(job.padded_bytes() / job.packed_bytes() / 2, 1, kMaxPartsPerBlock);
  const int block_bytes =
      block_bytes_for(job.batch.items * job.padded_bytes(), spread * kCopyBlockBytes);
  pipeline.parts_per_block = clamp<int>(block_bytes / stage.bytes(), 1, kMaxPartsPerBlock);
  pipeline.stages =
      clamp<int>(kCopyBlockBytes / stage.bytes(), 1, min_of(pipeline.parts_per_block, kMaxStages));

  const RowBlocks blocks(job, ceil_div(pipeline.parts, pipeline.parts_per_block), kThreads, true,
                         pipeline.stages * pipeline.stage_bytes);
  launch(stream, row_store_warp, blocks.grid, dst, pipeline, blocks, job);
}

}  // namespace jax_tiles::gpu
