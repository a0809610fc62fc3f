// N-D operations on the CPU.
#include <algorithm>

#include "cpu/box_cells.h"
#include "cpu/box_plan.h"
#include "cpu/runs.h"
#include "geometry/box_order.h"

namespace jax_tiles::cpu {
namespace {

constexpr int kSegmentBytes = 1 << 16;
// Finding a run takes as long as moving this many bytes.
constexpr int kRunCost = 64;

using AnySegment = Segment<kAnyRank>;
using AnySegments = Segments<int64_t>;

AnySegments segments_of(const BoxJob& job) { return {job, kSegmentBytes}; }

int64_t segments_per_tile(const BoxJob& job) {
  return job.rows.value() * ceil_div(job.row_bytes, kSegmentBytes);
}

double cost(const BoxJob& job) {
  return static_cast<double>(job.tiles()) * (job.tile_bytes + kRunCost);
}

AnySegment advanced(AnySegment segment, int64_t rows) {
  segment.row += rows;
  segment.coordinate[1] += rows;
  return segment;
}

// Runs at equal steps in both buffers.
struct Panel {
  Run run;
  int64_t count, dst_step, src_step;

  Run operator[](int64_t i) const {
    return {run.dst + i * dst_step, run.src + i * src_step, run.size, run.begin, run.end};
  }
};

// Calls `visit(panel, its first segment)` for the segments `numbers`. If the first and the last of
// some neighbouring rows are alike and the right distance apart, all are, and they form one panel.
template <class Visit>
void for_each_panel(const BoxJob& job, const AnySegments& segments, Interval numbers, Visit visit) {
  const auto& axis = job.boxes.axis[1];
  const bool stacks = job.boxes.rank > 1 && segments.per_row.value() == 1;
  const int64_t other_step =
      job.source == BoxSource::kArray ? axis.stride[kCopySource] : axis.tile_stride;
  const int64_t dst_step = job.gather ? other_step : axis.stride[kArray];
  const int64_t src_step = job.gather ? axis.stride[kArray] : other_step;
  for (int64_t number = numbers.begin; number < numbers.end;) {
    AnySegment segment = find_segment(job, segments, number);
    const int64_t count =
        stacks ? std::min(numbers.end - number, axis.tile.value() - segment.coordinate[1]) : 1;
    number += count;
    const Panel panel{find_transfer(job, segment).run(), count, dst_step, src_step};
    if (count > 1) {
      const AnySegment last = advanced(segment, count - 1);
      const Run found = find_transfer(job, last).run(), expected = panel[count - 1];
      const bool reads = found.end > 0 || job.source == BoxSource::kNone;
      if (!reads ||
          std::tie(found.dst, found.src, found.size, found.begin, found.end) !=
              std::tie(expected.dst, expected.src, expected.size, expected.begin, expected.end)) {
        for (; segment.row <= last.row; segment = advanced(segment, 1)) {
          visit(Panel{find_transfer(job, segment).run(), 1, dst_step, src_step}, segment);
        }
        continue;
      }
    }
    visit(panel, segment);
  }
}

void copy_segments(const BoxJob& job, const AnySegments& segments, Interval numbers) {
  for_each_panel(job, segments, numbers, [&](const Panel& panel, const AnySegment& segment) {
    for (int64_t i = 0; i < panel.count; ++i) move_run(job.dst, job.src, job.fill, panel[i]);
    if (job.boxes.mode == Mode::kFill || panel.run.end - panel.run.begin == panel.run.size) return;
    with_grain(grain_for(alignment(job)), [&](auto grain) {
      for (int64_t i = 0; i < panel.count; ++i) {
        load_overhang<grain()>(job, advanced(segment, i), 0, 1);
      }
    });
  });
}

Work copy_by_tile(const BoxJob& job) {
  return divide(job.tiles() * segments_per_tile(job), cost(job),
                [job, segments = segments_of(job)](Interval numbers) {
                  copy_segments(job, segments, numbers);
                });
}

Work load_winners(const BoxJob& unplanned) {
  const auto planned = plan_boxes(unplanned);
  const int64_t per_tile = segments_per_tile(unplanned);
  const auto probe = tile_probe(planned->job);
  return divide(unplanned.tiles() * per_tile, cost(unplanned), [=](Interval numbers) {
    const BoxJob& job = planned->job;
    const AnySegments segments = segments_of(job);
    for (int64_t tile = numbers.begin / per_tile; tile * per_tile < numbers.end; ++tile) {
      Rivals<kAnyRank> rivals;
      rivals.count = 0;
      const bool complete = find_rivals(job, probe, tile, {0, 1, 0, 1}, [&](const auto& rival) {
        if (rivals.count < rivals.kMost) rivals.rival[rivals.count] = rival;
        ++rivals.count;
      });
      if (!complete) rivals.count = rivals.kMost + 1;
      const Interval own = Interval{tile, tile + 1} * per_tile & numbers;
      if (rivals.count == 0) copy_segments(job, segments, own);
      for (int64_t number = own.begin; rivals.count > 0 && number < own.end; ++number) {
        const AnySegment segment = find_segment(job, segments, number);
        for (int cursor = 0; cursor != kSegmentDone;) {
          move_run(job.dst, job.src, job.fill,
                   next_run(job, probe, segment, find_transfer(job, segment), rivals, cursor));
        }
      }
    }
  });
}

// Each task owns a slab of `dst`'s bytes and applies all tiles to it in order. That needs no plan,
// and the result does not depend on the number of slabs.
template <class Apply>
Work write_by_slab(const BoxJob& job, int64_t threads, bool zeroes, Apply apply) {
  const int64_t item_bytes = job.array_bytes[kArray], bytes = job.batch.items * item_bytes;
  const auto slabs =
      static_cast<int64_t>(clamp<double>((cost(job) + zeroes * bytes) / kTaskBytes, 1, threads));
  const int64_t slab_bytes = round_up(ceil_div(bytes, slabs), 64);
  return {
      ceil_div(bytes, slab_bytes), [=](int64_t task) {
        const Interval slab = Interval{task, task + 1} * slab_bytes & Interval{0, bytes};
        if (zeroes) std::memset(job.dst + slab.begin, 0, slab.size());
        const Interval items{slab.begin / item_bytes, ceil_div(slab.end, item_bytes)};
        const Interval numbers = items * (job.boxes.count.value() * segments_per_tile(job));
        for_each_panel(job, segments_of(job), numbers, [&](const Panel& panel, const AnySegment&) {
          const Interval reach{panel.run.dst, panel[panel.count - 1].dst + panel.run.size};
          if ((reach & slab).empty()) return;
          const bool inside = slab.begin <= reach.begin && reach.end <= slab.end;
          for (int64_t i = 0; i < panel.count; ++i) {
            const Run run = panel[i];
            apply(job, inside ? run
                              : make_run(run.dst, run.src, Interval{0, run.size} & (slab - run.dst),
                                         Interval{run.begin, run.end}));
          }
        });
      }};
}

Work add_by_slab(const BoxJob& job, int64_t threads, bool zeroes) {
  Work work;
  with_format(job.number, [&]<class Format>(Format format) {
    using Sum = typename Format::Sum;
    if constexpr (std::is_same_v<Sum, typename Format::Stored>) {
      work = write_by_slab(job, threads, zeroes, [format](const BoxJob& job, const Run& run) {
        add_elements(reinterpret_cast<Sum*>(job.dst + run.dst), job.src.data + run.src,
                     run.size / sizeof(Sum), format);
      });
    }
  });
  return work;
}

}  // namespace

std::vector<Work> box_work(const BoxJob& job, int64_t threads) {
  if (job.gather) return {job.ordered ? load_winners(job) : copy_by_tile(job)};
  if (!job.ordered && !job.add && !job.fresh) return {copy_by_tile(job)};

  const auto store = [](const BoxJob& job, const Run& run) {
    move_run(job.dst, job.src, job.fill, run);
  };
  const bool needs_cells =
      job.add && (job.number.sum_bytes() > job.number.bytes || job.boxes.mode != Mode::kFill);
  if (needs_cells || (job.fresh && job.tile_bytes >= kLeastTileToZeroAround)) {
    const CellPath path = choose_cells(job, kCellVectors);
    if (job.fresh && zeroes_by_cell(job, path)) {
      if (job.add) return {cell_work(job, path.shape)};
      return {cell_work(job, path.shape), write_by_slab(job, threads, false, store)};
    }
    if (needs_cells) {
      BoxJob zeroed = job;
      zeroed.fresh = false;
      if (job.fresh) std::memset(job.dst, 0, job.batch.items * job.array_bytes[kArray]);
      return {cell_work(zeroed, path.shape)};
    }
  }
  return {job.add ? add_by_slab(job, threads, job.fresh)
                  : write_by_slab(job, threads, job.fresh, store)};
}

}  // namespace jax_tiles::cpu
