#include "cpu/box_segments.h"

#include "cpu/box_plan.h"
#include "cpu/runs.h"
#include "geometry/box_order.h"
#include "paths/box_geometry.h"

namespace jax_tiles::cpu {
namespace {

// Keeps a run's size within 32 bits.
constexpr int kSegmentBytes = 1 << 16;
// Finding a tile's rivals takes as long as moving this many bytes.
constexpr int kSearchCost = 1024;
// A tile with more is in a pile, where its rows find a cover sooner by themselves.
constexpr int kMaxListedRivals = 64;

int64_t count_segments(const BoxJob& job) {
  return job.tiles() * job.rows.value() * ceil_div(job.row_bytes, kSegmentBytes);
}

// Calls `visit` for the segments that start in `bytes` of a tile.
template <int Rank, class Visit>
void for_each_segment(const BoxJobOf<Rank>& job, const Segments<IntFor<Rank>>& segments,
                      int64_t tile, Interval bytes, Visit visit) {
  const auto number_at = [&](int64_t byte) {
    return (tile * job.rows.value() + byte / job.row_bytes) * segments.per_row.value() +
           ceil_div(byte % job.row_bytes, kSegmentBytes);
  };
  for (IntFor<Rank> n = number_at(bytes.begin), end = number_at(bytes.end); n < end; ++n) {
    visit(find_segment(job, segments, n));
  }
}

template <int Rank>
Work load_winners(const std::shared_ptr<const PlannedBoxJob>& planned, const BoxJobOf<Rank>& job) {
  Grid grid = Grid::of_tiles(planned->job);
  grid.cut(count_tasks(static_cast<double>(job.tiles()) * (job.tile_bytes + kSearchCost)));
  const Segments<IntFor<Rank>> segments(job, kSegmentBytes);
  const Probe<Rank> probe = tile_probe(job);
  return share_out(grid.parts(), [=](int64_t task) {
    const Part part = grid.part(task);
    const Interval tiles = part.span[job.boxes.rank];
    const Interval bytes = Layout::of_tiles(planned->job).bytes_of(job.boxes.rank, part);
    Rival<Rank> pool[kMaxListedRivals];
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      Rivals<Rank> rivals{pool, kNoRival};
      const bool complete = find_rivals(job, probe, tile, {0, 1, 0, 1}, [&](const auto& box) {
        pool[rivals.head + 1] = {box, rivals.head};
        return ++rivals.head + 1 < std::ssize(pool);
      });
      if (!complete) rivals.head = kTooManyRivals;
      for_each_segment(job, segments, tile, bytes, [&](const Segment<Rank>& segment) {
        const auto transfer = find_transfer(job, segment);
        for (int cursor = 0; cursor != kSegmentDone;) {
          move_run(job.dst, job.src, job.fill,
                   next_run(job, probe, segment, transfer, rivals, cursor));
        }
      });
    }
  });
}

}  // namespace

Work load_winners(const BoxJob& job) {
  const auto planned = plan_boxes(job);
  Work work{};
  with_compact(planned->job, count_segments(job),
               [&](const auto& compact) { work = load_winners(planned, compact); });
  return work;
}

LoadFolded folded_loader(const BoxJob& any) {
  LoadFolded load;
  with_compact(any, count_segments(any), [&]<int Rank>(const BoxJobOf<Rank>& job) {
    load = [job, segments = Segments<IntFor<Rank>>(job, kSegmentBytes),
            grain = grain_for(alignment(any))](int64_t tile, Interval bytes) {
      for_each_segment(job, segments, tile, bytes, [&](const Segment<Rank>& segment) {
        const Run run = find_transfer(job, segment).run();
        move_run(job.dst, job.src, job.fill, run);
        if (run.end - run.begin == run.size) return;
        with_grain(grain, [&](auto grain) { load_overhang<grain()>(job, segment, 0, 1); });
      });
    };
  });
  return load;
}

}  // namespace jax_tiles::cpu
