// Moving one tile that is not wholly inside a region.
#pragma once

#include "cpu/box_pass.h"

namespace jax_tiles::cpu {

// Moves the part of a tile that is in a window. Only copies and winners fill what they do not read.
class Clipper {
 public:
  Clipper(const Pass& pass, const Part& window);

  void operator()(const Item& item, int tile) const { (this->*move_)(item, tile); }

 private:
  template <bool Plain>
  void clip(const Item& item, int tile) const;
  void fold(const Item& item, int tile) const;

  const Pass& pass_;
  const Part& window_;
  void (Clipper::*move_)(const Item&, int) const;
  struct Axis {
    int column;
    int64_t unit;         // 0 if carried
    int64_t least, most;  // Offsets beyond these have the same effect.
    Interval region;
  } axis_[kAnyRank];
};

// Moves a box under edge or wrap. Its element `i` is at `origin + i` in the array, before folding.
// `in_array` and `in_other` are where its batch item and its first element are.
void move_folded(const Pass& pass, const Part& box, const int64_t* origin, int64_t in_array,
                 int64_t in_other);

}  // namespace jax_tiles::cpu
