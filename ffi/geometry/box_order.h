// "The later tile wins", without ordering any writes: a tile leaves out what its rivals, the later
// tiles that overlap it, will cover.
#pragma once

#include "geometry/box_copy.h"

namespace jax_tiles {

// A longer stretch is a pile. Its rows walk it themselves, since they can stop once hidden.
inline constexpr int kMaxScannedStretch = 256;

inline constexpr int kNoRival = -1, kTooManyRivals = -2;

template <int Rank>
struct Rival {
  Box<Rank> box;
  int next;
};

// One tile's rivals, as a linked list in `pool`. If they are too many, they are looked up in the
// plan.
template <int Rank>
struct Rivals {
  const Rival<Rank>* pool;
  int head;
};

template <int Rank>
Probe<Rank> tile_probe(const BoxJobOf<Rank>& job) {
  return {job.boxes, job.plan.words != nullptr,
          [&](int d) { return job.boxes.axis[d].tile.value(); }};
}

// One caller's share of a search: every `stretch_step`th stretch, and every `step`th tile of those.
struct SearchShare {
  int stretch, stretch_step, first, step;
};

// Calls `keep(box)` for a share of a tile's rivals. Returns false if they are too many, or it did.
template <int Rank, class Keep>
JAX_TILES_HOST_DEVICE bool find_rivals(const BoxJobOf<Rank>& job, const Probe<Rank>& probe,
                                       IntFor<Rank> tile_number, SearchShare share, Keep keep) {
  const auto [item, position] = job.boxes.count.split(tile_number);
  const TileList<Rank> list = job.list(job.batch.item(item));
  const bool known_disjoint = list.known_disjoint();
  const Tile own = list.at(position);
  if (known_disjoint) return true;
  const Box<Rank> region = job.boxes.clipped(list.box(own));
  if (job.boxes.empty(region)) return true;
  JAX_TILES_ROLLED
  for (int index = share.stretch; index < probe.stretches; index += share.stretch_step) {
    const auto stretch = list.stretch_near(region, probe, index);
    if (job.plan.words && stretch.count > kMaxScannedStretch) return false;
    JAX_TILES_ROLLED
    for (int step = share.first + (job.plan.words ? 0 : own.number + 1); step < stretch.count;
         step += share.step) {
      const Tile other = list.at(list.position(stretch.first + step));
      if (!((other.number > own.number) & job.boxes.may_reach(other, region))) continue;
      const Box<Rank> box = list.box(other);
      if (job.boxes.overlap(region, box) && !keep(box)) return false;
    }
  }
  return true;
}

// Calls `consider(box)`, until it returns false, for every rival that may overlap `region`, which
// is a part of the tile at `position`.
template <int Rank, class Consider>
JAX_TILES_HOST_DEVICE void for_rivals(const TileList<Rank>& list, const Probe<Rank>& probe,
                                      int position, const Box<Rank>& region,
                                      const Rivals<Rank>& rivals, Consider consider) {
  if (rivals.head != kTooManyRivals) {
    for (int i = rivals.head; i != kNoRival && consider(rivals.pool[i].box);)
      i = rivals.pool[i].next;
    return;
  }

  // The rest of the tile's own bucket comes first, as stretch -1. In a pile it soon hides the
  // region, which keeps the total work linear.
  const int own = list.at(position).number, next = position + 1;
  const Stretch<IntFor<Rank>> rest{next, list.bucket_around(position).end - next, {}};
  const int stretches = list.plan.words ? probe.stretches : 0;
  JAX_TILES_ROLLED
  for (int index = -1; index < stretches; ++index) {
    const auto stretch = index < 0 ? rest : list.stretch_near(region, probe, index);
    JAX_TILES_ROLLED
    for (int step = 0, next_bucket = 0; step < stretch.count; ++step) {
      if (index >= 0 && stretch.count > kPlanDisorder && step == next_bucket) {
        const auto ahead = list.look_ahead(list.position(stretch.first + step), own);
        next_bucket += ahead.in_bucket;
        step += ahead.earlier;
      }
      const Tile other = list.at(list.position(stretch.first + step));
      if (other.number > own && !consider(list.box(other))) return;
    }
  }
}

// The first stretch of a segment that no rival covers. The search for the next starts at `resume`.
template <class Int>
struct Visible {
  Range<Int> bytes;
  Int resume;

  JAX_TILES_HOST_DEVICE void hide(Range<Int> covered) {
    if ((covered & bytes).empty()) return;
    if (covered.begin <= bytes.begin) {
      bytes.begin = covered.end;
      resume = max_of(resume, covered.end);
    } else {
      bytes.end = covered.begin;
      resume = covered.end;
    }
  }
};

template <int Rank, class Int>
JAX_TILES_HOST_DEVICE Visible<Int> find_visible(const BoxJobOf<Rank>& job, const Probe<Rank>& probe,
                                                const Segment<Rank>& segment, Range<Int> bytes,
                                                const Rivals<Rank>& rivals) {
  const Boxes<Rank>& boxes = job.boxes;
  const TileList<Rank> list = job.list(segment.item);
  Box<Rank> row = list.box(list.at(segment.position));
  const Int origin = row.span[0].begin;
  boxes.for_axes(1, [&](int d) {
    row.span[d] = Range<Int>{0, 1} + (row.span[d].begin + segment.coordinate[d]);
  });
  row = boxes.clipped(row);

  Visible<Int> visible{bytes, bytes.end};
  for_rivals(list, probe, segment.position, row, rivals, [&](const Box<Rank>& box) {
    if (boxes.overlap(row, box)) visible.hide(segment_bytes(job, segment, box.span[0] - origin));
    return !visible.bytes.empty();
  });
  return visible;
}

inline constexpr int kSegmentDone = INT32_MAX;

// A segment's next run. `cursor` starts at 0 and ends as kSegmentDone. Only extents can make a
// rival narrow enough to leave more than one run.
template <int Rank, class Int>
JAX_TILES_HOST_DEVICE Run next_run(const BoxJobOf<Rank>& job, const Probe<Rank>& probe,
                                   const Segment<Rank>& segment, Transfer<Int> transfer,
                                   const Rivals<Rank>& rivals, int& cursor) {
  const int from = cursor;
  cursor = kSegmentDone;
  if (rivals.head == kNoRival) return transfer.run();
  Range<Int> contested = (job.gather ? transfer.read : transfer.write) & Range<Int>{from, cursor};
  if (!contested.empty()) {
    const Visible<Int> visible = find_visible(job, probe, segment, contested, rivals);
    if (visible.resume < contested.end) cursor = visible.resume;
    contested = visible.bytes;
  }
  transfer.read = transfer.read & contested;
  transfer.write = transfer.write & (job.gather ? Range<Int>{from, cursor} : contested);
  return transfer.run();
}

}  // namespace jax_tiles
