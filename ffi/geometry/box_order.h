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
  if (list.known_disjoint()) return true;
  const Tile own = list.at(position);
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
      const Box<Rank> box = list.box(other);
      if ((other.number > own.number) & job.boxes.overlap(region, box) && !keep(box)) return false;
    }
  }
  return true;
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
  const Tile own = list.at(segment.position);
  Box<Rank> row = list.box(own);
  const Int origin = row.span[0].begin;
  boxes.for_axes(1, [&](int d) {
    row.span[d] = Range<Int>{0, 1} + (row.span[d].begin + segment.coordinate[d]);
  });
  row = boxes.clipped(row);

  Visible<Int> visible{bytes, bytes.end};
  const auto consider = [&](const Box<Rank>& box) {
    if (boxes.overlap(row, box)) visible.hide(segment_bytes(job, segment, box.span[0] - origin));
  };
  if (rivals.head != kTooManyRivals) {
    for (int i = rivals.head; i != kNoRival; i = rivals.pool[i].next) consider(rivals.pool[i].box);
    return visible;
  }

  // The rest of the tile's own bucket comes first, as stretch -1. In a pile it soon hides the
  // segment, which keeps the total work linear.
  const int next = segment.position + 1;
  const Stretch<Int> rest{next, list.bucket_around(segment.position).end - next, {}};
  const int stretches = job.plan.words ? probe.stretches : 0;
  JAX_TILES_ROLLED
  for (int index = -1; index < stretches && !visible.bytes.empty(); ++index) {
    const Stretch<Int> stretch = index < 0 ? rest : list.stretch_near(row, probe, index);
    JAX_TILES_ROLLED
    for (int step = 0, next_bucket = 0; step < stretch.count && !visible.bytes.empty(); ++step) {
      if (index >= 0 && stretch.count > kPlanDisorder && step == next_bucket) {
        const auto ahead = list.look_ahead(list.position(stretch.first + step), own.number);
        next_bucket += ahead.in_bucket;
        step += ahead.earlier;
      }
      const Tile other = list.at(list.position(stretch.first + step));
      if (other.number > own.number) consider(list.box(other));
    }
  }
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
