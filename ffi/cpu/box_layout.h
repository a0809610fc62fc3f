// Where the parts of a job lie in its buffers.
#pragma once

#include "cpu/box_grid.h"
#include "cpu/nest.h"

namespace jax_tiles::cpu {

// Functions that take `axes` look at that many of a part's, from axis 0.
inline int64_t volume(int axes, const Part& part) {
  int64_t bytes = 1;
  for (int d = 0; d < axes; ++d) bytes *= max_of<int64_t>(part.span[d].size(), 0);
  return bytes;
}

struct Layout {
  int64_t base = 0;
  int64_t step[kAnyRank + 1];  // by axis of a Part

  static Layout of_array(const BoxJob& job, Side side = kArray) {
    Layout layout;
    layout.step[0] = 1;
    for (int d = 1; d < job.boxes.rank; ++d) layout.step[d] = job.boxes.axis[d].stride[side];
    layout.step[job.boxes.rank] = job.array_bytes[side];
    return layout;
  }

  static Layout of_tiles(const BoxJob& job) { return of_part(job, Grid::of_tiles(job).whole(), 1); }

  // A buffer that holds just `part`, with `scale` bytes for each of its own.
  static Layout of_part(const BoxJob& job, const Part& part, int scale) {
    Layout layout;
    layout.step[0] = scale;
    for (int d = 0; d < job.boxes.rank; ++d) {
      layout.step[d + 1] = layout.step[d] * part.span[d].size();
    }
    layout.base = -layout.corner(job.boxes.rank + 1, part);
    return layout;
  }

  int64_t corner(int axes, const Part& part) const {
    int64_t at = base;
    for (int d = 0; d < axes; ++d) at += part.span[d].begin * step[d];
    return at;
  }

  // The part must be contiguous.
  Interval bytes_of(int axes, const Part& part) const {
    return Interval{0, volume(axes, part)} + corner(axes, part);
  }
};

// One end of a move.
template <class Byte>
struct End {
  Byte* data;
  Layout layout;
};

inline Nest make_nest(int axes, const Part& part, const Layout& dst, const Layout& src) {
  Nest nest(part.span[0].size());
  for (int d = 1; d < axes; ++d) {
    nest.add_outer_loop({part.span[d].size(), dst.step[d], src.step[d]}, dst.step[0]);
  }
  return nest;
}

// Applies an action to a part that is not empty, and whose axes start at `at`.
inline void apply(int axes, const Part& part, Origin at, const End<std::byte>& dst,
                  const End<const std::byte>& src, Action action) {
  const Nest nest = make_nest(axes, part, dst.layout, src.layout);
  at = {at.dst + dst.layout.corner(axes, part), at.src + src.layout.corner(axes, part)};
  action.kernel_for(nest.run_bytes)(dst.data, src.data, {&at, 1}, nest, action.context);
}

}  // namespace jax_tiles::cpu
