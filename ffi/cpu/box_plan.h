// A job together with the plan that it points to, for its tasks to share.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "geometry/box_job.h"

namespace jax_tiles::cpu {

struct PlannedBoxJob {
  BoxJob job;
  std::vector<int32_t> plan;
};

inline std::shared_ptr<const PlannedBoxJob> plan_boxes(const BoxJob& job) {
  constexpr int kMaxScannedTiles = 16;
  const auto planned = std::make_shared<PlannedBoxJob>(PlannedBoxJob{job, {}});
  const Boxes& boxes = job.boxes;
  const int count = boxes.count.value();
  if (count <= kMaxScannedTiles) return planned;

  planned->plan.resize(job.batch.index_items * boxes.table_words());
  std::vector<int32_t> buckets(count);
  for (int64_t item = 0; item < job.batch.index_items; ++item) {
    const TileList list = boxes.list(item);
    int32_t* records = planned->plan.data() + item * boxes.table_words();
    int32_t* starts = records + boxes.record_words();
    for (int n = 0; n < count; ++n) ++starts[buckets[n] = boxes.bucket(list.numbered(n))];
    std::partial_sum(starts, starts + boxes.buckets.value() + 1, starts);
    // Filling each bucket from its end leaves its start behind.
    for (int n = count - 1; n >= 0; --n) {
      int32_t* record = records + int64_t{--starts[buckets[n]]} * (boxes.rank + 1);
      record[0] = n;
      std::copy_n(list.numbered(n).offsets, boxes.rank, record + 1);
    }
  }
  planned->job.boxes.plan = planned->plan.data();
  planned->job.boxes.plan_words = boxes.table_words();
  return planned;
}

}  // namespace jax_tiles::cpu
