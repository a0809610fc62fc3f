// Ways to find where each element of an N-D tile lies in the array.
#include "tile_copy.cuh"

template <int Rank>
using Coordinates = cuda::std::array<unsigned, Rank>;

// The first coordinate is not reduced, so it may pass the tile's end.
template <int Rank, class Extent>
__device__ Coordinates<Rank> unflatten(unsigned index, Extent extent) {
  Coordinates<Rank> at;
#pragma unroll
  for (int axis = Rank - 1; axis > 0; --axis) {
    at[axis] = index % extent(axis);
    index /= extent(axis);
  }
  at[0] = index;
  return at;
}

template <class Tile>
__device__ int64_t index_in_array(const Copy<Tile>& copy, jt::Index<Tile::kRank> origin,
                                  Coordinates<Tile::kRank> at) {
  int64_t index = 0;
#pragma unroll
  for (int axis = 0; axis < Tile::kRank; ++axis) {
    index = index * copy.src.shape[axis] + origin[axis] + at[axis];
  }
  return index;
}

// Divides for each element. The compiler turns constant divisors into multiplications and shifts.
template <bool kConstant>
struct Divide {
  template <class Tile, class Visit>
  static __device__ void each(const Copy<Tile>& copy, jt::Index<Tile::kRank> origin, Visit visit) {
    const auto extent = [&](int axis) {
      return kConstant ? Tile::extent(axis) : copy.extents[axis];
    };
    for_each_index(Tile::kSize, [&](int i) {
      visit(i, index_in_array(copy, origin, unflatten<Tile::kRank>(i, extent)));
    });
  }
};

// Divides once, and then adds the block's stride to the coordinates, with carry.
struct Increment {
  template <class Tile, class Visit>
  static __device__ void each(const Copy<Tile>& copy, jt::Index<Tile::kRank> origin, Visit visit) {
    const auto extent = [&](int axis) -> unsigned { return copy.extents[axis]; };
    const auto step = unflatten<Tile::kRank>(blockDim.x, extent);
    auto at = unflatten<Tile::kRank>(threadIdx.x, extent);
    for_each_index(Tile::kSize, [&](int i) {
      visit(i, index_in_array(copy, origin, at));
      bool carry = false;
#pragma unroll
      for (int axis = Tile::kRank - 1; axis >= 0; --axis) {
        at[axis] += step[axis] + carry;
        carry = at[axis] >= extent(axis);
        if (carry) at[axis] -= extent(axis);
      }
    });
  }
};

template <class... Tiles>
static Launchers launchers_for() {
  return {launcher<UnitByUnit<float, Divide<false>>, Tiles>("division")...,
          launcher<UnitByUnit<float, Increment>, Tiles>("incremental")...,
          launcher<UnitByUnit<float, Divide<true>>, Tiles>("multiply_shift")...,
          launcher<Header<>, Tiles>("header")...};
}

static Launchers make_launchers() {
  return launchers_for<jt::SharedTile<float, 40, 96>, jt::SharedTile<float, 7, 12, 48>,
                       jt::SharedTile<float, 3, 5, 6, 48>>();
}
