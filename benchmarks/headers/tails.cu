// Stores sequences that are shorter than a tile, through a pipeline of two warps. Its store warp is
// either the headers', or one whose elected lane copies the whole tail.
#include "handler.cuh"
#include "jax_tiles/store_warp.cuh"

namespace cg = cooperative_groups;
namespace jt = jax_tiles;

constexpr int kThreads = 64, kStages = 4, kPartsPerBlock = 8;
constexpr int kTileRows = 16, kHeadBytes = 256, kStageBytes = kTileRows * kHeadBytes;

template <class Wait, class Release>
__device__ void store_by_one_lane(const jt::PackedRows& dst, const std::byte* stage,
                                  jt::TileTarget target, Wait wait, Release release) {
  constexpr int kColumns = kHeadBytes / sizeof(uint16_t);
  cg::invoke_one(cg::tiled_partition<32>(cg::this_thread_block()), [&] {
    wait();
    for (int row = 0; row < target.live_rows; ++row) {
      const int64_t line = int64_t{target.row + row} * dst.shape.heads + target.head;
      for (int column = 0; column < kColumns; ++column) {
        reinterpret_cast<uint16_t*>(dst.data)[line * kColumns + column] =
            reinterpret_cast<const uint16_t*>(stage)[row * kColumns + column];
      }
    }
    release();
  });
}

// A part is one head of one sequence's only tile.
template <bool kOneLane>
__global__ void __launch_bounds__(kThreads, 12)
    store_tails(const __grid_constant__ jt::PackedRows dst, const std::byte* tiles,
                const int32_t* cu_seqlens, int parts) {
#if __CUDA_ARCH__ >= 900
  namespace ptx = cuda::ptx;
  alignas(jt::kStageAlignment) __shared__ std::byte ring[kStages][kStageBytes];
  __shared__ uint64_t full[kStages], empty[kStages];
  __shared__ jt::TileTarget targets[kPartsPerBlock];
  const int first = blockIdx.x * kPartsPerBlock, count = jt::min_of(parts - first, +kPartsPerBlock);
  if (threadIdx.x < count) {
    const int part = first + threadIdx.x, sequence = part / dst.shape.heads;
    const int start = cu_seqlens[sequence];
    targets[threadIdx.x] = {start, part % dst.shape.heads, cu_seqlens[sequence + 1] - start};
  }
  if (threadIdx.x < kStages) {
    ptx::mbarrier_init(&full[threadIdx.x], 1);
    ptx::mbarrier_init(&empty[threadIdx.x], 1);
    jt::fence_stage();  // The copy engine must see the barriers initialized.
  }
  __syncthreads();  // Both warps read the targets and the barriers.

  for (int turn = 0; turn < count; ++turn) {
    const int slot = turn % kStages, lap = turn / kStages;
    if (threadIdx.x == 0) {
      // The store warp may still be reading the last lap's part.
      while (lap > 0 && !ptx::mbarrier_try_wait_parity(&empty[slot], (lap - 1) % 2)) {
      }
      const uint32_t bytes = targets[turn].live_rows * kHeadBytes;
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                     &full[slot], bytes);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, ring[slot],
                         tiles + int64_t{first + turn} * kStageBytes, bytes, &full[slot]);
    } else if (threadIdx.x >= 32) {
      const auto wait = [&] {
        while (!ptx::mbarrier_try_wait_parity(&full[slot], lap % 2)) {
        }
      };
      const auto release = [&] { ptx::mbarrier_arrive(&empty[slot]); };
      if constexpr (kOneLane) {
        store_by_one_lane(dst, ring[slot], targets[turn], wait, release);
      } else {
        jt::store_tile(dst, ring[slot], targets[turn], wait, release);
      }
    }
  }
#endif
}

static ffi::Error run_tails(cudaStream_t stream, ffi::BufferR4<ffi::BF16> tiles,
                            ffi::BufferR1<ffi::S32> cu_seqlens, ffi::ResultBufferR3<ffi::BF16> dst,
                            bool one_lane) {
  const int heads = tiles.dimensions()[1], parts = tiles.dimensions()[0] * heads;
  if (tiles.size_bytes() != size_t{kStageBytes} * parts) {
    return ffi::Error::InvalidArgument("the kernel was compiled for another tile shape");
  }
  jt::PackedRows rows;
  const jt::PackedShape shape{dst->dimensions()[0], heads, kHeadBytes, kTileRows, 1};
  if (const auto status = jt::make_packed_rows(&rows, dst->untyped_data(), shape)) {
    return to_error(status);
  }
  if (!rows.has_map) return ffi::Error::Internal("this pipeline needs sm_90 or later");
  const auto kernel = one_lane ? store_tails<true> : store_tails<false>;
  kernel<<<jt::ceil_div(parts, kPartsPerBlock), kThreads, 0, stream>>>(
      rows, static_cast<const std::byte*>(tiles.untyped_data()), cu_seqlens.typed_data(), parts);
  return to_error(cudaGetLastError());
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, run_tails,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<ffi::BufferR4<ffi::BF16>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Ret<ffi::BufferR3<ffi::BF16>>()
                                  .Attr<bool>("one_lane"));
