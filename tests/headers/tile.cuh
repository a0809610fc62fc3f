// Loads and stores one tile at each of many origins. The tests instantiate it for each kind of
// tile.
#pragma once

#include "jax_tiles/tile.cuh"
#include "mirror.cuh"

namespace cg = cooperative_groups;
namespace jt = jax_tiles;

struct Rgb {
  uint8_t channel[3];
};
struct Vec3 {
  float x, y, z;
};
struct Mat33 {
  float entry[3][3];
};
struct Mat66 {
  float entry[6][6];
};
// Trivially copyable, but with padding, and with no assignment or default constructor.
struct Padded {
  const double mass;
  char kind;
  double charge;
};

enum class Mode { kBlock, kWarp, kAligned, kDefaultFill };

// Three warps, so that no tile is a power-of-two number of rounds.
constexpr int kThreads = 96;

template <class T, int Rank>
struct TileJob {
  jt::GlobalArray<const T, Rank> src;
  std::byte* dst;  // one array for each origin, `dst_pitch` bytes apart
  int64_t dst_pitch;
  std::byte* tiles;  // what to store; replaced by what was loaded
  const jt::Index<Rank>* origins;
  int count;
  const T* fill;
};

template <Mode kMode, class Group, class Tile, class Job>
__device__ void load_and_store(const Group& group, Tile& tile, const Job& job, int number) {
  using T = typename Tile::Element;
  constexpr int kBytes = sizeof(tile.bytes);
  const auto origin = job.origins[number];
  // Backwards, so that a thread touches bytes that others copy, and a missing barrier shows.
  const auto for_each_byte = [&](auto visit) {
    for (int i = kBytes - 1 - group.thread_rank(); i >= 0; i -= group.size()) visit(i);
  };

  for_each_byte([&](int i) { tile.bytes[i] = std::byte{0xa5}; });
  if constexpr (kMode == Mode::kAligned) {
    jt::load(jt::aligned, group, tile, job.src, origin, *job.fill);
  } else if constexpr (kMode == Mode::kDefaultFill) {
    jt::load(group, tile, job.src, origin);
  } else {
    jt::load(group, tile, job.src, origin, *job.fill);
  }

  for_each_byte([&](int i) {
    const std::byte loaded = tile.bytes[i];
    tile.bytes[i] = job.tiles[number * kBytes + i];
    job.tiles[number * kBytes + i] = loaded;
  });

  const jt::GlobalArray<T, Tile::kRank> dst{reinterpret_cast<T*>(job.dst + number * job.dst_pitch),
                                            job.src.shape};
  if constexpr (kMode == Mode::kAligned) {
    jt::store(jt::aligned, group, dst, tile, origin);
  } else {
    jt::store(group, dst, tile, origin);
  }
  for_each_byte([&](int i) { tile.bytes[i] = std::byte{0x5a}; });
}

template <Mode kMode, class Tile>
__global__ void tile_kernel(TileJob<typename Tile::Element, Tile::kRank> job) {
  const auto block = cg::this_thread_block();
  if constexpr (kMode == Mode::kWarp) {
    __shared__ Tile tiles[kThreads / 32];
    const auto warp = cg::tiled_partition<32>(block);
    const int number = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
    if (number < job.count) load_and_store<kMode>(warp, tiles[warp.meta_group_rank()], job, number);
  } else {
    __shared__ Tile tile;
    load_and_store<kMode>(block, tile, job, blockIdx.x);
  }
}

struct TileCall {
  HostBuffer src, dst, tiles, origins, fill, shape;
  int64_t src_offset, dst_offset, count;
};

template <Mode kMode, class T, int... Shape>
const char* run_tiles(const TileCall& call) {
  return error_of([&] {
    using Index = jt::Index<sizeof...(Shape)>;
    const Mirror src(call.src), dst(call.dst), tiles(call.tiles), origins(call.origins),
        fill(call.fill);
    const TileJob<T, sizeof...(Shape)> job{
        {src.at<T>(call.src_offset), *reinterpret_cast<const Index*>(call.shape.data)},
        dst.at(call.dst_offset),
        call.dst.size / call.count,
        tiles.at(),
        origins.at<Index>(),
        static_cast<int>(call.count),
        fill.at<T>()};
    tile_kernel<kMode, jt::SharedTile<T, Shape...>><<<job.count, kThreads>>>(job);
    check(cudaGetLastError());
    dst.copy_back();
    tiles.copy_back();
  });
}
