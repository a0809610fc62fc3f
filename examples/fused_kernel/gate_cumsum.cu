// One kernel for a step of chunked linear attention: the running sum of log-sigmoid gates, which
// restarts in each chunk of each packed sequence.
#include <string>

#include "jax_tiles/store_warp.cuh"
#include "jax_tiles/tile.cuh"
#include "xla/ffi/api/ffi.h"

namespace cg = cooperative_groups;
namespace ffi = xla::ffi;
namespace jt = jax_tiles;

constexpr int kChunkRows = 16, kWidth = 128;

// A block takes one head of one chunk, and a thread takes one column of that.
__global__ void __launch_bounds__(kWidth)
    gate_cumsum_kernel(const __grid_constant__ jt::PackedRows out,
                       jt::GlobalArray<const float, 3> gates, const int32_t* starts,
                       const int32_t* live_rows) {
  // With one head, this is also the layout that the store warp expects of a stage.
  alignas(jt::kStageAlignment) __shared__ jt::SharedTile<float, kChunkRows, 1, kWidth> tile;
  const auto block = cg::this_thread_block();
  const int chunk = blockIdx.x, head = blockIdx.y;
  const jt::TileTarget target{starts[chunk], head, live_rows[chunk]};
  if (target.live_rows == 0) return;

  // A short chunk also loads rows of the next sequence, or the fill. They are never stored.
  jt::load(block, tile, gates, {target.row, head, 0});

  float sum = 0;
  for (int row = 0; row < kChunkRows; ++row) {
    float& gate = tile(row, 0, threadIdx.x);
    sum += fminf(gate, 0) - log1pf(expf(-fabsf(gate)));
    gate = sum;
  }

  jt::fence_stage();  // TMA must see this thread's sums.
  block.sync();       // The store warp reads every thread's column.
  // The tile is full and is not used again, so there is nothing to wait for or to release.
  if (threadIdx.x < 32) jt::store_tile(out, &tile, target, [] {}, [] {});
}

static ffi::Error launch(cudaStream_t stream, ffi::BufferR3<ffi::F32> gates,
                         ffi::BufferR1<ffi::S32> starts, ffi::BufferR1<ffi::S32> live_rows,
                         ffi::ResultBufferR3<ffi::F32> out) {
  const int64_t rows = gates.dimensions()[0];
  const int heads = gates.dimensions()[1];
  if (gates.dimensions()[2] != kWidth) {
    return ffi::Error::InvalidArgument("the last axis must be " + std::to_string(kWidth) + " wide");
  }
  if (gates.element_count() == 0) return ffi::Error::Success();

  jt::PackedRows packed;
  cudaError_t status = jt::make_packed_rows(&packed, out->typed_data(),
                                            {rows, heads, kWidth * sizeof(float), kChunkRows, 1});
  if (status == cudaSuccess) {
    gate_cumsum_kernel<<<dim3(starts.element_count(), heads), kWidth, 0, stream>>>(
        packed, {gates.typed_data(), {rows, heads, kWidth}}, starts.typed_data(),
        live_rows.typed_data());
    status = cudaGetLastError();
  }
  return status == cudaSuccess ? ffi::Error::Success()
                               : ffi::Error::Internal(cudaGetErrorString(status));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(gate_cumsum, launch,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<ffi::BufferR3<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Ret<ffi::BufferR3<ffi::F32>>());
