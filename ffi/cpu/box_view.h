// Where the parts of a job lie in its buffers.
#pragma once

#include <memory>

#include "cpu/box_grid.h"
#include "cpu/nest.h"

namespace jax_tiles::cpu {

// Functions that take `axes` look at that many of a part's, from axis 0.
inline int64_t volume(int axes, const Part& part) {
  int64_t bytes = 1;
  for (int d = 0; d < axes; ++d) bytes *= max_of<int64_t>(part.span[d].size(), 0);
  return bytes;
}

// Which of a batch item's numbers a buffer goes by.
using Numbering = int64_t Item::*;

struct View {
  std::byte* data;
  Numbering numbering;
  int64_t base = 0;
  int64_t step[kAnyRank + 1];  // by axis of a Part

  // A buffer that holds just `part`, with `scale` bytes for each of its own.
  View(const BoxJob& job, const std::byte* data, Numbering numbering, const Part& part,
       int scale = 1)
      : data(const_cast<std::byte*>(data)), numbering(numbering) {
    step[0] = scale;
    for (int d = 0; d < job.boxes.rank; ++d) step[d + 1] = step[d] * part.span[d].size();
    base = -corner(job.boxes.rank + 1, part);
  }

  int64_t corner(int axes, const Part& part) const {
    int64_t at = base;
    for (int d = 0; d < axes; ++d) at += part.span[d].begin * step[d];
    return at;
  }
};

// The array at the offsets.
inline View array_view(const BoxJob& job) {
  const Part whole = Grid::of_array(job).whole();
  return job.gather ? View(job, job.src.data, &Item::source, whole)
                    : View(job, job.dst, &Item::result, whole);
}

// The tiles, or the array that a copy reads.
inline View partner_view(const BoxJob& job) {
  Part whole = Grid::of_tiles(job).whole();
  if (job.gather) return View(job, job.dst, &Item::result, whole);
  for (int d = 0; job.source == BoxSource::kArray && d < job.boxes.rank; ++d) {
    whole.span[d].end = job.boxes.axis[d].size[kCopySource] * unit_of(job, d);
  }
  return View(job, job.src.data, &Item::source, whole);
}

// Uninitialized memory for a part.
struct Scratch {
  std::unique_ptr<std::byte[]> memory;
  View view;

  Scratch(const BoxJob& job, Numbering numbering, const Part& part, int scale = 1)
      : memory(
            std::make_unique_for_overwrite<std::byte[]>(volume(job.boxes.rank + 1, part) * scale)),
        view(job, memory.get(), numbering, part, scale) {}
};

inline Nest make_nest(int axes, const Part& part, const View& dst, const View& src) {
  Nest nest(part.span[0].size());
  for (int d = 1; d < axes; ++d) {
    nest.add_outer_loop({part.span[d].size(), dst.step[d], src.step[d]}, dst.step[0]);
  }
  return nest;
}

// Applies an action to a part that is not empty, and whose axes start at `at`.
inline void apply(int axes, const Part& part, Origin at, const View& dst, const View& src,
                  Action action) {
  at = {at.dst + dst.corner(axes, part), at.src + src.corner(axes, part)};
  action(dst.data, src.data, at, make_nest(axes, part, dst, src));
}

}  // namespace jax_tiles::cpu
