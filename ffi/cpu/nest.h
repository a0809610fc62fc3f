// A box of equal runs as nested loops, and the kernels that run such loops.
#pragma once

#include <span>

#include "cpu/runs.h"
#include "geometry/boxes.h"

namespace jax_tiles::cpu {

// Where a box starts, in bytes of both buffers.
struct Origin {
  int64_t dst, src;
};

using Origins = std::span<const Origin>;

struct Loop {
  int64_t count, dst_step, src_step;
};

// Under edge and wrap, a tiled axis may have a second loop.
inline constexpr int kMaxLoops = kAnyRank + kMaxTiledAxes;
inline constexpr int kMaxUnrolledRuns = 64;
// Fetching runs of these sizes ahead costs up to 25% more time than it saves.
inline constexpr Interval kUnfetchedRuns{17, 2 * kCacheLine + 1};

struct Nest {
  int64_t run_bytes;  // in the source
  int depth = 0;
  int lead = 0;          // Each box fetches the one that comes this many later into the cache.
  Origins unrolled;      // If not empty, where each run starts.
  Loop loop[kMaxLoops];  // innermost first

  explicit Nest(int64_t run_bytes) : run_bytes(run_bytes) { loop[0] = loop[1] = {1, 0, 0}; }

  // `dst` has `scale` bytes for each of the source's. Loops that continue each other are merged.
  void add_outer_loop(Loop outer, int64_t scale) {
    if (outer.count == 1) return;
    const Loop inner = depth ? loop[depth - 1] : Loop{run_bytes, scale, 1};
    if (outer.dst_step == inner.count * inner.dst_step &&
        outer.src_step == inner.count * inner.src_step) {
      (depth ? loop[depth - 1].count : run_bytes) *= outer.count;
    } else {
      loop[depth++] = outer;
    }
  }

  // For a nest that many boxes share. A few short loops cost more than the runs in them, so those
  // become a table.
  void unroll(Origin (&table)[kMaxUnrolledRuns]);
};

// Runs a nest's table, or else its first two loops, at each origin in turn.
using Kernel = void (*)(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                        const void* context);

void run_outer_loops(Kernel kernel, std::byte* dst, const std::byte* src, Origins origins,
                     const Nest& nest, const void* context);

// Runs all of a nest.
inline void run_nest(Kernel kernel, std::byte* dst, const std::byte* src, Origins origins,
                     const Nest& nest, const void* context) {
  if (nest.depth <= 2 || !nest.unrolled.empty()) return kernel(dst, src, origins, nest, context);
  run_outer_loops(kernel, dst, src, origins, nest, context);
}

// What is done to each run. Its kernel depends on the run's size, so that no loop has to.
struct Action {
  Kernel (*kernel_for)(int64_t run_bytes);
  const void* context;

  void operator()(std::byte* dst, const std::byte* src, Origin at, const Nest& nest) const {
    run_nest(kernel_for(nest.run_bytes), dst, src, {&at, 1}, nest, context);
  }
};

// Calls `visit(to, from, box)` for each run that a kernel has, in each box.
template <class Visit>
void visit_runs(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                Visit visit) {
  if (nest.depth == 0) {
#pragma GCC unroll 2
    for (const Origin& box : origins) visit(dst + box.dst, src + box.src, box);
  } else if (const Origins runs = nest.unrolled; !runs.empty()) {
    for (const Origin& box : origins) {
      const Origin at = box;
#pragma GCC unroll 4
      for (const Origin& run : runs) visit(dst + (at.dst + run.dst), src + (at.src + run.src), box);
    }
  } else {
    const Loop rows = nest.loop[0], planes = nest.loop[1];
    for (const Origin& box : origins) {
      Origin plane = box;
      int64_t planes_left = planes.count;
      do {
        Origin row = plane;
        int64_t rows_left = rows.count;
        do {
          visit(dst + row.dst, src + row.src, box);
          row = {row.dst + rows.dst_step, row.src + rows.src_step};
        } while (__builtin_expect_with_probability(--rows_left != 0, 1, 0.97));
        plane = {plane.dst + planes.dst_step, plane.src + planes.src_step};
      } while (--planes_left);
    }
  }
}

inline void prefetch(const std::byte* first, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(first + at);
  if (bytes > 1) __builtin_prefetch(first + bytes - 1);
}

// Calls `move(dst, src, bytes)` for each run. Their size is from `Least` to `Most`.
template <int64_t Least = 1, int64_t Most = INT64_MAX, class Move>
void for_each_run(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                  Move move) {
  constexpr bool kMayLead = Least < kUnfetchedRuns.begin || Most >= kUnfetchedRuns.end;
  const int64_t bytes = Least == Most ? Least : nest.run_bytes;
  if (const size_t lead = nest.lead; kMayLead && lead > 0 && origins.size() > lead) {
    const int64_t fetched = Most <= kCacheLine ? 1 : bytes;
    visit_runs(dst, src, origins.first(origins.size() - lead), nest,
               [=](std::byte* to, const std::byte* from, const Origin& box) {
                 const Origin later = (&box)[lead];
                 prefetch(to + (later.dst - box.dst), fetched);
                 prefetch(from + (later.src - box.src), fetched);
                 move(to, from, bytes);
               });
    origins = origins.last(lead);
  }
  visit_runs(dst, src, origins, nest,
             [=](std::byte* to, const std::byte* from, const Origin&) { move(to, from, bytes); });
}

}  // namespace jax_tiles::cpu
