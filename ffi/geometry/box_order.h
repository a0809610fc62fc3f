// "The later tile wins", without ordering any writes: a tile leaves out what its rivals, the later
// tiles that overlap it, will cover.
#pragma once

#include "geometry/box_copy.h"

namespace jax_tiles {

inline constexpr int kMaxRivals = 64;
// A longer stretch is a pile. Its rows walk it themselves, since they can stop once hidden.
inline constexpr int kMaxScannedStretch = 128;

// The rivals of some tiles, each as `batch item * tiles + position`. A count above kMaxRivals means
// that they did not fit, and must be looked up in the plan.
struct Rivals {
  int count;
  int64_t tile[kMaxRivals];
};

// Calls `found(rival)` for part `part` of `parts` of a tile's rivals. Returns false if it gave up.
template <class Found>
JAX_TILES_HOST_DEVICE bool find_rivals(const BoxJob& job, int64_t tile_number, int part, int parts,
                                       Found found) {
  const Boxes& boxes = job.boxes;
  const auto [item, own_position] = boxes.count.split(tile_number);
  const TileList list = boxes.list(job.batch.item(item).index);
  const Tile own = list.at(own_position);
  const auto region = [&](int d) { return boxes.span_inside(own, d); };
  JAX_TILES_ROLLED
  for (int d = 0; d < boxes.rank; ++d) {
    if (region(d).empty()) return true;
  }

  const auto consider = [&, item = item](int position) {
    const Tile other = list.at(position);
    if (other.number <= own.number) return;
    JAX_TILES_ROLLED
    for (int d = 0; d < boxes.rank; ++d) {
      if ((region(d) & boxes.span(other, d)).empty()) return;
    }
    found(item * boxes.count.value() + position);
  };
  // The parts divide the stretches of a plan, or else the later tiles.
  const int stretches = boxes.stretches_near(region);
  JAX_TILES_ROLLED
  for (int index = boxes.plan ? part : 0; index < stretches; index += parts) {
    const Stretch stretch = boxes.stretch_near(list, region, index);
    if (boxes.plan && stretch.count > kMaxScannedStretch) return false;
    JAX_TILES_ROLLED
    for (int step = boxes.plan ? 0 : own.number + 1 + part; step < stretch.count;
         step += boxes.plan ? 1 : parts) {
      consider(boxes.position(stretch.first, step));
    }
  }
  return true;
}

// The first stretch of a segment that no rival covers. The search for the next starts at `resume`.
struct Visible {
  Interval bytes;
  int64_t resume;

  JAX_TILES_HOST_DEVICE void hide(Interval covered) {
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

JAX_TILES_HOST_DEVICE Visible find_visible(const BoxJob& job, const Segment& segment,
                                           int64_t column, Interval bytes, const Rivals& rivals) {
  const Boxes& boxes = job.boxes;
  const TileList list = boxes.list(segment.item.index);
  const Tile own = list.at(segment.position);
  int row[kMaxTiledAxes];
  job.for_each_coordinate(segment.row, [&](const BoxJob::OuterAxis& axis, int64_t coordinate) {
    if (axis.tiled >= 0) row[axis.tiled] = boxes.span(own, axis.tiled).begin + coordinate;
  });

  Visible visible{bytes, bytes.end};
  const auto consider = [&](int position) {
    const Tile other = list.at(position);
    if (other.number <= own.number) return;
    JAX_TILES_ROLLED
    for (int d = 1; d < boxes.rank; ++d) {
      if (!boxes.span(other, d).contains(row[d])) return;
    }
    visible.hide(job.in_bytes(boxes.span(other, 0)) - column);
  };

  if (rivals.count <= kMaxRivals) {
    const Interval own_item = Interval{0, 1} + segment.item.result;
    const Interval tiles = own_item * boxes.count.value();
    JAX_TILES_ROLLED
    for (int i = 0; i < rivals.count && !visible.bytes.empty(); ++i) {
      if (tiles.contains(rivals.tile[i])) consider(rivals.tile[i] - tiles.begin);
    }
    return visible;
  }

  // The rest of the tile's own bucket comes first, as stretch -1. In a pile it soon hides the
  // segment, which keeps the total work linear.
  const auto region = [&](int d) {
    return d == 0 ? boxes.span_inside(own, 0) : Interval{0, 1} + row[d];
  };
  const int stretches = boxes.plan ? boxes.stretches_near(region) : 0;
  const int bucket_end = boxes.bucket_positions(list, own).end;
  JAX_TILES_ROLLED
  for (int index = -1; index < stretches && !visible.bytes.empty(); ++index) {
    const Stretch stretch =
        index < 0 ? Stretch{segment.position + 1, bucket_end - segment.position - 1, {}}
                  : boxes.stretch_near(list, region, index);
    JAX_TILES_ROLLED
    for (int step = 0; step < stretch.count && !visible.bytes.empty(); ++step) {
      consider(boxes.position(stretch.first, step));
    }
  }
  return visible;
}

inline constexpr int kSegmentDone = INT32_MAX;

// A segment's next run. `cursor` starts at 0 and ends as kSegmentDone. Only extents can make a
// rival narrow enough to leave more than one run.
JAX_TILES_HOST_DEVICE Run next_run(const BoxJob& job, const Segment& segment, const Rivals& rivals,
                                   int& cursor) {
  Transfer transfer = find_transfer(job, segment);
  const Interval rest{cursor, segment.size};
  cursor = kSegmentDone;
  if (rivals.count == 0) return transfer.run();

  Interval& contested = job.gather ? transfer.read : transfer.write;
  contested = contested & rest;
  if (!contested.empty()) {
    const Visible visible = find_visible(job, segment, transfer.column, contested, rivals);
    if (visible.resume < contested.end) cursor = visible.resume;
    contested = visible.bytes;
  }
  transfer.write = transfer.write & Interval{rest.begin, cursor};
  return transfer.run();
}

}  // namespace jax_tiles
