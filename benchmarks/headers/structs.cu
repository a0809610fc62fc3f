// Tiles of 6x6 matrices: a struct a thread, coalesced words, and the headers' 128-bit copies.
#include "tile_copy.cuh"

struct Mat66 {
  float entry[6][6];
};

// Consecutive threads take consecutive units of a 1-D tile.
template <class Unit>
struct Flat {
  template <class Tile, class Visit>
  static __device__ void each(const Copy<Tile>&, jt::Index<1> origin, Visit visit) {
    constexpr int kUnitsEach = sizeof(Mat66) / sizeof(Unit);
    for_each_index(Tile::kSize * kUnitsEach, [&](int i) { visit(i, origin[0] * kUnitsEach + i); });
  }
};

template <class... Tiles>
static Launchers launchers_for() {
  return {launcher<UnitByUnit<Mat66, Flat<Mat66>>, Tiles>("per_thread")...,
          launcher<UnitByUnit<float, Flat<float>>, Tiles>("words")...,
          launcher<Header<>, Tiles>("header")...,
          launcher<Header<jt::Aligned>, Tiles>("aligned")...};
}

static Launchers make_launchers() {
  return launchers_for<jt::SharedTile<Mat66, 32>, jt::SharedTile<Mat66, 64>,
                       jt::SharedTile<Mat66, 128>>();
}
