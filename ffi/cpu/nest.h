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

struct Loop {
  int64_t count, dst_step, src_step;
};

struct Nest {
  int64_t run_bytes;  // in the source
  int depth = 0;
  int lead = 0;         // Each box fetches the one that comes this many later into the cache.
  Loop loop[kAnyRank];  // innermost first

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
};

// Runs a nest at each origin in turn.
using Kernel = void (*)(std::byte* dst, const std::byte* src, std::span<const Origin> origins,
                        const Nest& nest, const void* context);

// What is done to each run. Its kernel depends on the run's size, so that no loop has to.
struct Action {
  Kernel (*kernel_for)(int64_t run_bytes);
  const void* context;
};

// Counts through the loops outside the first two.
struct Odometer {
  const Nest& nest;
  Origin at{};
  int64_t index[kAnyRank];

  explicit Odometer(const Nest& nest) : nest(nest) {
    for (int d = 2; d < nest.depth; ++d) index[d] = 0;
  }

  // After the last place, returns to the first and gives false. Inlined, this would take the
  // registers that the inner loop needs.
  [[gnu::noinline]] bool advance() {
    for (int d = 2; d < nest.depth; ++d) {
      const Loop& loop = nest.loop[d];
      const int64_t steps = index[d] + 1 < loop.count ? 1 : -index[d];
      index[d] += steps;
      at = {at.dst + steps * loop.dst_step, at.src + steps * loop.src_step};
      if (steps == 1) return true;
    }
    return false;
  }
};

// Calls `visit(dst, src, box)` for each run of the first two loops, in each box.
template <class Visit>
void visit_planes(std::span<const Origin> origins, Origin shift, Loop rows, Loop planes,
                  Visit visit) {
  for (const Origin& box : origins) {
    int64_t dst = box.dst + shift.dst, src = box.src + shift.src;
    int64_t planes_left = planes.count;
    do {
      int64_t to = dst, from = src, rows_left = rows.count;
      do {
        visit(to, from, box);
        to += rows.dst_step;
        from += rows.src_step;
      } while (__builtin_expect_with_probability(--rows_left != 0, 1, 0.97));
      dst += planes.dst_step;
      src += planes.src_step;
    } while (--planes_left);
  }
}

// Calls `visit(dst, src, box)` for each run of each box.
template <class Visit>
void visit_runs(std::span<const Origin> origins, const Nest& nest, Visit visit) {
  if (nest.depth == 0) {
#pragma GCC unroll 2
    for (const Origin& box : origins) visit(box.dst, box.src, box);
    return;
  }
  // With outer loops, boxes go one at a time.
  const size_t together = nest.depth > 2 ? 1 : origins.size();
  Odometer outer(nest);
  for (size_t first = 0; first < origins.size(); first += together) {
    do {
      visit_planes(origins.subspan(first, together), outer.at, nest.loop[0], nest.loop[1], visit);
    } while (nest.depth > 2 && outer.advance());
  }
}

inline void prefetch(const std::byte* first, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(first + at);
  __builtin_prefetch(first + bytes - 1);
}

// Calls `move(dst, src, bytes)` for each run. `Bytes` is their size if it is known, and else 0.
template <int Bytes = 0, class Move>
void for_each_run(std::byte* dst, const std::byte* src, std::span<const Origin> origins,
                  const Nest& nest, Move move) {
  const int64_t bytes = Bytes ? Bytes : nest.run_bytes;
  if (const size_t lead = nest.lead; lead > 0 && origins.size() > lead) {
    visit_runs(origins.first(origins.size() - lead), nest,
               [=](int64_t to, int64_t from, const Origin& box) {
                 const Origin later = (&box)[lead];
                 prefetch(dst + (to - box.dst + later.dst), bytes);
                 prefetch(src + (from - box.src + later.src), bytes);
                 move(dst + to, src + from, bytes);
               });
    origins = origins.last(lead);
  }
  visit_runs(origins, nest,
             [=](int64_t to, int64_t from, const Origin&) { move(dst + to, src + from, bytes); });
}

}  // namespace jax_tiles::cpu
