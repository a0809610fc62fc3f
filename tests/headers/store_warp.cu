// The store warp at the end of a small pipeline, whose other warp fills a ring by ordinary stores.
#include <cuda/barrier>

#include "jax_tiles/store_warp.cuh"
#include "mirror.cuh"

namespace jt = jax_tiles;

// More tiles than stages, so that a release that comes too early shows.
constexpr int kStages = 2, kTilesPerBlock = 5;

__global__ void store_warp_kernel(const __grid_constant__ jt::PackedRows dst,
                                  const std::byte* tiles, const jt::TileTarget* targets, int count,
                                  int tile_bytes) {
  extern __shared__ __align__(jt::kStageAlignment) std::byte ring[];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> full[kStages], empty[kStages];
  if (threadIdx.x < kStages) {
    init(&full[threadIdx.x], 32);
    init(&empty[threadIdx.x], jt::kWitnessedArrivals);
  }
  __syncthreads();  // Both warps use the barriers.

  const int first = blockIdx.x * kTilesPerBlock;
  for (int turn = 0; turn < kTilesPerBlock && first + turn < count; ++turn) {
    const int slot = turn % kStages, lap = turn / kStages;
    std::byte* stage = ring + slot * jt::round_up(tile_bytes, jt::kStageAlignment);
    if (threadIdx.x < 32) {
      if (lap > 0) empty[slot].wait_parity((lap - 1) % 2);  // The last tile is still being read.
      for (int i = threadIdx.x; i < tile_bytes; i += 32) {
        stage[i] = tiles[(first + turn) * tile_bytes + i];
      }
      jt::fence_stage();  // TMA must see these stores.
      (void)full[slot].arrive();
    } else {
      jt::store_tile<jt::Witnesses::kAllLanes>(
          dst, stage, targets[first + turn], [&] { full[slot].wait_parity(lap % 2); },
          [&] { (void)empty[slot].arrive(); });
    }
  }
}

struct StoreCall {
  HostBuffer dst, tiles, targets, used_tma;
  int64_t dst_offset, rows, heads, head_bytes, tile_rows, tile_heads;
};

extern "C" const char* run_store_warp(const StoreCall& call) {
  return error_of([&] {
    const Mirror dst(call.dst), tiles(call.tiles), targets(call.targets);
    jt::PackedRows rows;
    check(jt::make_packed_rows(&rows, dst.at(call.dst_offset),
                               {call.rows, int(call.heads), int(call.head_bytes),
                                int(call.tile_rows), int(call.tile_heads)}));
    *call.used_tma.data = std::byte{rows.has_map};
    const int count = call.targets.size / sizeof(jt::TileTarget);
    const int tile_bytes = call.tiles.size / count;
    const int ring_bytes = kStages * jt::round_up(tile_bytes, jt::kStageAlignment);
    store_warp_kernel<<<jt::ceil_div(count, kTilesPerBlock), 64, ring_bytes>>>(
        rows, tiles.at(), targets.at<jt::TileTarget>(), count, tile_bytes);
    check(cudaGetLastError());
    dst.copy_back();
  });
}
