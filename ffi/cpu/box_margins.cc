#include "cpu/box_margins.h"

#include <algorithm>
#include <cmath>

#include "cpu/box_clip.h"
#include "cpu/copies.h"

namespace jax_tiles::cpu {

namespace {

// How many tiles must cross a border to pay for some passes over a copy of `part`.
double break_even(const BoxJob& job, const Part& part, double passes) {
  // Clipping a tile takes as long as moving this many bytes, but spares moving its overhang.
  constexpr double kClipCost = 1024;
  // A larger copy would leave the cache, and take memory that the call should not need.
  constexpr double kMaxPaddedBytes = 4 << 20;
  const double saving = kClipCost - job.tile_bytes / 2.0;
  double bytes = 1;
  for (int d = 0; d <= job.boxes.rank; ++d) bytes *= part.span[d].size();
  if (saving <= 0 || bytes > kMaxPaddedBytes) return INFINITY;
  // Unless rows keep their length, each is copied by itself.
  constexpr double kRowCost = 64;
  const int64_t row = part.span[0].size();
  const bool by_row = row != job.boxes.axis[0].size[kArray] * job.unit;
  return (passes * bytes + (by_row ? bytes / row * kRowCost : 0)) / saving;
}

// Whether a tile crosses the region's border. If so, `reach` grows to hold it.
bool reach_for(const BoxJob& job, const int32_t* offsets, const Part& region, Part& reach) {
  Part box;
  bool near = true, inside = true;
  for (int d = 0; d < job.boxes.rank; ++d) {
    box.span[d] = job.boxes.axis[d].column < 0 ? region.span[d] : span_of(job, d, offsets);
    const int64_t shared = (box.span[d] & region.span[d]).size();
    near &= shared > 0 || job.boxes.mode != Mode::kFill;
    inside &= shared == box.span[d].size();
  }
  if (inside || !near) return false;
  for (int d = 0; d < job.boxes.rank; ++d) {
    reach.span[d] = {min_of(reach.span[d].begin, box.span[d].begin),
                     max_of(reach.span[d].end, box.span[d].end)};
  }
  return true;
}

// One of `count` places. Steps of the golden ratio fall in with no grid's.
int64_t sample_place(uint64_t sample, int64_t count) {
  return static_cast<__uint128_t>(sample * 0x9e3779b97f4a7c15) * count >> 64;
}

}  // namespace

bool add_margins(const BoxJob& job, const Turns& turns, double passes, Part& region) {
  // A sample takes as long as a few tiny tiles do. They are enough to meet a few that cross.
  constexpr int kTilesPerSample = 32, kFewSamples = 4, kMaxSamples = 128;
  const double count = turns.count();
  if (job.boxes.extents || count < 2 * kTilesPerSample) return false;
  const double least = break_even(job, region, passes);
  if (least > count) return false;
  const int samples = clamp<double>(count / max_of<double>(least / kFewSamples, kTilesPerSample),
                                    kFewSamples, kMaxSamples);

  Part reach = region;
  int crossing = 0;
  for (int sample = 0; sample < samples; ++sample) {
    if (crossing == 0 && sample > samples / 4) return false;
    const int64_t place = sample_place(sample, turns.count());
    const Item item = job.batch.item(turns.items.begin + place / turns.positions.size());
    const int tile = turns.number(turns.positions.begin + place % turns.positions.size());
    crossing +=
        reach_for(job, job.boxes.offsets + job.boxes.entry(item.index, tile), region, reach);
  }
  if (break_even(job, reach, passes) >= count * crossing / samples) return false;
  std::copy_n(reach.span, job.boxes.rank, region.span);
  return true;
}

Scratch padded_source(const BoxJob& job, const Part& reach) {
  const int rank = job.boxes.rank;
  Scratch padded(job, &Item::source, reach);
  const View array = array_view(job);
  Part whole = Grid::of_array(job).whole();
  whole.span[rank] = reach.span[rank];
  if (job.boxes.mode == Mode::kFill) {
    apply(rank + 1, reach, {}, padded.view, padded.view, filling(job.fill));
    if (volume(rank, whole) > 0) apply(rank + 1, whole, {}, padded.view, array, copying());
    return padded;
  }
  const Pass pass{job, array, padded.view, Partner::kTiles, copying(), whole, whole};
  const int64_t origin[kAnyRank] = {};
  for (int64_t item = 0; item < reach.span[rank].end; ++item) {
    move_folded(pass, reach, origin, item * array.step[rank], item * padded.view.step[rank]);
  }
  return padded;
}

}  // namespace jax_tiles::cpu
