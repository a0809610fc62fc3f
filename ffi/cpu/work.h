// The CPU side, as the handlers see it: a job becomes tasks, which may run in any order at once.
#pragma once

#include <functional>
#include <vector>

#include "geometry/box_job.h"
#include "geometry/row_job.h"

namespace jax_tiles::cpu {

// Long enough to be worth waking a thread for, and short enough to balance.
inline constexpr int64_t kTaskBytes = 1 << 18;

struct Work {
  int64_t tasks;
  std::function<void(int64_t task)> run;
};

// Divides `units` units, which together cost as much as moving `bytes`, into tasks `run(units)`.
template <class Run>
Work divide(int64_t units, double bytes, Run run) {
  const auto each =
      static_cast<int64_t>(clamp<double>(units * (kTaskBytes / (bytes + 1)), 1, units + 1));
  return {ceil_div(units, each),
          [=](int64_t task) { run(Interval{task, task + 1} * each & Interval{0, units}); }};
}

std::vector<Work> box_work(const BoxJob& job, int64_t threads);
std::vector<Work> row_work(const RowJob& job);

void plan_rows(const SequenceInput& input, int64_t items, int32_t* start, int32_t* first_tile);
void list_tiles(const RowJob& job, int32_t* sequence, int32_t* start, int32_t* rows);

}  // namespace jax_tiles::cpu
