#include "cpu/nest.h"

#include <utility>

namespace jax_tiles::cpu {
namespace {

// Calls `visit(origin)` for each turn of the loops from `last` down to `first`.
template <class Visit>
void for_each_turn(const Loop* first, const Loop* last, Origin at, Visit visit) {
  for (int64_t turn = 0; turn < last->count; ++turn) {
    const Origin own{at.dst + turn * last->dst_step, at.src + turn * last->src_step};
    last == first ? visit(own) : for_each_turn(first, last - 1, own, visit);
  }
}

}  // namespace

void Nest::unroll(Origin (&table)[kMaxUnrolledRuns]) {
  constexpr int kMaxShortLoop = 4;
  int64_t runs = 1;
  for (int d = 0; d < depth; ++d) runs *= loop[d].count;
  if (depth == 0 || loop[0].count > kMaxShortLoop || runs > kMaxUnrolledRuns) return;
  Origin* next = table;
  for_each_turn(loop, loop + depth - 1, {}, [&](Origin run) { *next++ = run; });
  unrolled = {table, next};
}

void run_outer_loops(Kernel kernel, std::byte* dst, const std::byte* src, Origins origins,
                     const Nest& nest, const void* context) {
  Origin listed[256];
  size_t count = 0;
  const auto flush = [&] { kernel(dst, src, {listed, std::exchange(count, 0)}, nest, context); };
  for (const Origin box : origins) {
    for_each_turn(nest.loop + 2, nest.loop + nest.depth - 1, box, [&](Origin planes) {
      if (count == std::size(listed)) flush();
      listed[count++] = planes;
    });
  }
  flush();
}

}  // namespace jax_tiles::cpu
