// The CPU side, as the handlers see it: a job becomes tasks, which may run in any order at once.
#pragma once

#include <array>
#include <functional>

#include "geometry/box_job.h"
#include "geometry/row_job.h"

namespace jax_tiles::cpu {

// Two such tasks, about 15 us from the cache, repay waking a thread. Half the size measures alike.
inline constexpr int64_t kTaskBytes = 1 << 18;

struct Work {
  int64_t tasks;
  std::function<void(int64_t task)> run;
};

// A single task runs here and now. A small call would spend longer putting its job on the heap.
template <class Run>
Work share_out(int64_t tasks, Run run) {
  if (tasks > 1) return {tasks, std::move(run)};
  if (tasks == 1) run(0);
  return {};
}

// How many tasks suit work that costs as much as moving `bytes`.
inline int64_t count_tasks(double bytes) { return clamp<double>(bytes / kTaskBytes, 1, 1 << 20); }

// Divides `units` units, which together cost as much as moving `bytes`, into tasks `run(units)`.
template <class Run>
Work divide(int64_t units, double bytes, Run run) {
  const int64_t each = max_of<int64_t>(ceil_div(units, count_tasks(bytes)), 1);
  return share_out(ceil_div(units, each), [=](int64_t task) {
    run(Interval{task, task + 1} * each & Interval{0, units});
  });
}

// Cuts units, which lie in lines of `width`, into at most three blocks `visit(lines, columns)`.
template <class Visit>
void for_each_block(Interval units, int64_t width, Visit visit) {
  while (!units.empty()) {
    const int64_t line = units.begin / width, first = units.begin % width;
    const int64_t lines = first == 0 && units.size() > width ? units.size() / width : 1;
    const Interval columns{first, min_of(first + units.size(), width)};
    visit(Interval{line, line + lines}, columns);
    units.begin += lines * columns.size();
  }
}

// A job has at most two kinds of task.
using Works = std::array<Work, 2>;

Works box_work(const BoxJob& job, int64_t threads);
Works row_work(const RowJob& job);

void plan_rows(const SequenceInput& input, int64_t items, int32_t* start, int32_t* first_tile);
void list_tiles(const RowJob& job, int32_t* sequence, int32_t* start, int32_t* rows);

}  // namespace jax_tiles::cpu
