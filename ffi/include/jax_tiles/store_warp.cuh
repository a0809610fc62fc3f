// The store warp: writes tiles from shared memory to the rows of packed sequences.
//
// TMA clips a store at the edge of the array, not at the end of a sequence. So the elected lane
// stores full tiles by TMA, and all 32 lanes copy a sequence's partial last tile.
#pragma once

#include <cooperative_groups.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda/ptx>

#include "jax_tiles/copy.cuh"

namespace jax_tiles {

inline constexpr int kTmaMaxSide = 256;
// TMA sees the data as 8-byte elements, which allows the longest rows.
inline constexpr int kTmaElementBytes = 8;
inline constexpr int kStageAlignment = 128;

// An array [rows, heads, head_bytes], and its tiles [tile_heads, tile_rows, head_bytes].
struct PackedShape {
  int64_t rows;
  int heads, head_bytes;
  int tile_rows, tile_heads;

  bool suits_tma() const {
    return head_bytes % 16 == 0 && head_bytes <= kTmaMaxSide * kTmaElementBytes &&
           tile_rows <= kTmaMaxSide && tile_heads <= kTmaMaxSide && rows > 0 && rows <= INT32_MAX;
  }
};

// Where the store warp writes. Pass it to a kernel as a `const __grid_constant__` parameter.
struct PackedRows {
  CUtensorMap map;
  std::byte* data;
  PackedShape shape;
  bool has_map;
  int grain;
  Divider32 slots_per_head, tile_heads;
};

// Describes `data` for the current device. Where the device or the shape rules out TMA, the lanes
// copy the full tiles too.
inline cudaError_t make_packed_rows(PackedRows* out, void* data, PackedShape shape) {
  const int alignment = common_alignment(address_of(data), shape.head_bytes);
  *out = {};
  out->data = static_cast<std::byte*>(data);
  out->shape = shape;
  out->grain = grain_for(alignment);
  out->slots_per_head = Divider32(vectors_spanned(shape.head_bytes, alignment));
  out->tile_heads = Divider32(shape.tile_heads);

  int device = 0, major = 0;
  if (const auto status = cudaGetDevice(&device)) return status;
  if (const auto status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device))
    return status;
  if (major < 9 || alignment < 16 || !shape.suits_tma()) return cudaSuccess;

  // Looked up at run time, so that nothing links the driver.
  static const auto encode = [] {
    void* entry = nullptr;
    const auto status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000,
                                                         cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(status ? nullptr : entry);
  }();
  if (encode == nullptr) return cudaErrorSymbolNotFound;

  // Rows come before heads, as they do in a tile.
  const cuuint32_t columns = shape.head_bytes / kTmaElementBytes;
  const cuuint64_t sizes[] = {columns, cuuint64_t(shape.rows), cuuint64_t(shape.heads)};
  const cuuint64_t strides[] = {cuuint64_t(shape.heads) * shape.head_bytes,
                                cuuint64_t(shape.head_bytes)};
  const cuuint32_t box[] = {columns, cuuint32_t(shape.tile_rows), cuuint32_t(shape.tile_heads)};
  const cuuint32_t steps[] = {1, 1, 1};
  out->has_map =
      encode(&out->map, CU_TENSOR_MAP_DATA_TYPE_UINT64, 3, data, sizes, strides, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  return out->has_map ? cudaSuccess : cudaErrorInvalidValue;
}

// A tile's first row and first head in the array, and how many of its rows are live.
struct TileTarget {
  int row, head, live_rows;
};

// Each thread that wrote a stage with ordinary stores calls this before it signals the store warp:
// TMA reads through another proxy, which a barrier alone does not order.
__device__ __forceinline__ void fence_stage() {
#if __CUDA_ARCH__ >= 900
  cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
#endif
}

namespace detail {

__device__ __forceinline__ void copy_live_rows(int lane, const PackedRows& dst,
                                               const std::byte* stage, TileTarget target) {
  const PackedShape& shape = dst.shape;
  const Source source{stage, shape.tile_heads * shape.tile_rows * shape.head_bytes};
  const int slots = target.live_rows * shape.tile_heads * dst.slots_per_head.value();
  with_grain(dst.grain, [&](auto grain) {
    constexpr int kGrain = decltype(grain)::value;
    copy_slots<kGrain>({lane, 32}, dst.data, source, {}, slots, [&](int index) {
      const auto [line, slot] = dst.slots_per_head.split(index);
      const auto [row, head] = dst.tile_heads.split(line);
      const int size = target.head + head < shape.heads ? shape.head_bytes : 0;
      const int64_t to = int64_t{target.row + row} * shape.heads + target.head + head;
      const int from = head * shape.tile_rows + row;
      const Run run{to * shape.head_bytes, from * shape.head_bytes, size, 0, size};
      return slot_of<kGrain>(dst.data, run, slot);
    });
  });
}

}  // namespace detail

// compute-sanitizer's racecheck follows an mbarrier only for the lanes that use it themselves, and
// not through a warp sync. With witnesses, each lane repeats the elected lane's `wait()`, which
// then returns at once, and calls `release()` before it does: kWitnessedArrivals calls in all.
enum class Witnesses { kNone, kAllLanes };
inline constexpr int kWitnessedArrivals = 33;

// Stores one tile. All 32 lanes of one warp call this with the same arguments.
//
// `stage` is in shared memory, aligned to kStageAlignment. Only the elected lane calls `wait()`,
// which returns once the stage is full, and `release()`, after which it may be overwritten. The
// live rows must lie in the array; heads past its last are skipped.
template <Witnesses kWitnesses = Witnesses::kNone, class Wait, class Release>
__device__ __forceinline__ void store_tile(const PackedRows& dst, const void* stage,
                                           TileTarget target, Wait wait, Release release) {
  namespace cg = cooperative_groups;
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  constexpr bool kWitnessed = kWitnesses == Witnesses::kAllLanes;
#if __CUDA_ARCH__ >= 900
  if (dst.has_map && target.live_rows == dst.shape.tile_rows) {
    if constexpr (kWitnessed) {
      warp.sync();  // No lane arrives for this tile before the last one is released.
      release();
    }
    cg::invoke_one(warp, [&] {
      namespace ptx = cuda::ptx;
      wait();
      const int32_t corner[] = {0, target.row, target.head};
      ptx::cp_async_bulk_tensor(ptx::space_global, ptx::space_shared, &dst.map, corner, stage);
      ptx::cp_async_bulk_commit_group();
      ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>{});  // TMA is still reading the stage.
      release();
    });
    return;
  }
#endif
  cg::invoke_one(warp, wait);
  warp.sync();  // No lane reads the stage before the elected one has seen it full.
  if constexpr (kWitnessed) wait();
  detail::copy_live_rows(warp.thread_rank(), dst, static_cast<const std::byte*>(stage), target);
  if constexpr (kWitnessed) release();
  warp.sync();  // The stage is not released while a lane still reads it.
  cg::invoke_one(warp, release);
}

}  // namespace jax_tiles
