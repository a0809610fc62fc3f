// Copies an array through shared memory, a tile a block, by any of several methods. Every tile lies
// inside the array, which only the headers' methods spend time on checking.
#pragma once

#include <map>
#include <string>

#include "handler.cuh"
#include "jax_tiles/tile.cuh"

namespace cg = cooperative_groups;
namespace jt = jax_tiles;

template <class Tile>
struct Copy {
  jt::GlobalArray<const typename Tile::Element, Tile::kRank> src;
  jt::GlobalArray<typename Tile::Element, Tile::kRank> dst;
  // The tile's shape again, where the compiler cannot see it.
  int extents[Tile::kRank];
};

// Pass `jt::Aligned` for the aligned variant.
template <class... Promise>
struct Header {
  template <class Tile>
  static __device__ void run(const Copy<Tile>& copy, Tile& tile, jt::Index<Tile::kRank> origin) {
    jt::load(Promise{}..., cg::this_thread_block(), tile, copy.src, origin);
    jt::store(Promise{}..., cg::this_thread_block(), copy.dst, tile, origin);
  }
};

// Calls `visit` with this thread's share of the indices below `size`. Counting the turns first lets
// the compiler start several loads before it waits for one.
template <class Visit>
__device__ void for_each_index(unsigned size, Visit visit) {
  const int turns = (size + blockDim.x - 1 - threadIdx.x) / blockDim.x;
#pragma unroll 4
  for (int turn = 0; turn < turns; ++turn) visit(threadIdx.x + turn * blockDim.x);
}

// A baseline that moves one `Unit` at a time. `Walk::each` calls its last argument with the index,
// in the tile and in the array, of each of this thread's units.
template <class Unit, class Walk>
struct UnitByUnit {
  template <class Tile>
  static __device__ void run(const Copy<Tile>& copy, Tile& tile, jt::Index<Tile::kRank> origin) {
    Unit* shared = reinterpret_cast<Unit*>(tile.bytes);
    const Unit* src = reinterpret_cast<const Unit*>(copy.src.data);
    Unit* dst = reinterpret_cast<Unit*>(copy.dst.data);
    Walk::each(copy, origin, [&](int in_tile, int64_t at) { shared[in_tile] = src[at]; });
    __syncthreads();  // As a kernel that computes on the tile would need.
    Walk::each(copy, origin, [&](int in_tile, int64_t at) { dst[at] = shared[in_tile]; });
  }
};

template <class Method, class Tile>
__global__ void copy_through_shared(Copy<Tile> copy, const int32_t* origins) {
  __shared__ Tile tile;
  jt::Index<Tile::kRank> origin;
#pragma unroll
  for (int axis = 0; axis < Tile::kRank; ++axis) {
    origin[axis] = origins[blockIdx.x * Tile::kRank + axis];
  }
  Method::run(copy, tile, origin);
}

struct Launch {
  cudaStream_t stream;
  ffi::AnyBuffer src, dst;
  ffi::BufferR2<ffi::S32> origins;
  int threads;
};

template <class Method, class Tile>
void launch_copy(const Launch& launch) {
  using T = typename Tile::Element;
  Copy<Tile> copy{{static_cast<const T*>(launch.src.untyped_data()), {}},
                  {static_cast<T*>(launch.dst.untyped_data()), {}},
                  {}};
  for (int axis = 0; axis < Tile::kRank; ++axis) {
    copy.src.shape[axis] = copy.dst.shape[axis] = launch.src.dimensions()[axis];
    copy.extents[axis] = Tile::extent(axis);
  }
  copy_through_shared<Method><<<launch.origins.dimensions()[0], launch.threads, 0, launch.stream>>>(
      copy, launch.origins.typed_data());
}

// By method and tile shape, as in "header 64x64".
using Launchers = std::map<std::string, void (*)(const Launch&)>;

template <class Method, class Tile>
Launchers::value_type launcher(std::string name) {
  for (int axis = 0; axis < Tile::kRank; ++axis) {
    name += (axis == 0 ? " " : "x") + std::to_string(Tile::extent(axis));
  }
  return {name, launch_copy<Method, Tile>};
}

// Each experiment defines its own.
static Launchers make_launchers();

static ffi::Error run_copy(cudaStream_t stream, ffi::AnyBuffer src, ffi::BufferR2<ffi::S32> origins,
                           ffi::Result<ffi::AnyBuffer> dst, std::string_view kernel,
                           int32_t threads) {
  static const Launchers launchers = make_launchers();
  const auto found = launchers.find(std::string(kernel));
  if (found == launchers.end()) {
    return ffi::Error::InvalidArgument("no kernel is named " + std::string(kernel));
  }
  found->second({stream, src, *dst, origins, threads});
  return to_error(cudaGetLastError());
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(handler, run_copy,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Ret<ffi::AnyBuffer>()
                                  .Attr<std::string_view>("kernel")
                                  .Attr<int32_t>("threads"));
