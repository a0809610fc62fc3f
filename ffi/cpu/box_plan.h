// A job together with the plan that it points to, for its tasks to share.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "geometry/box_job.h"

namespace jax_tiles::cpu {

struct PlannedBoxJob {
  BoxJob job;
  std::vector<int32_t> words;
};

inline std::shared_ptr<const PlannedBoxJob> plan_boxes(const BoxJob& job) {
  constexpr int kMaxScannedTiles = 16;
  const auto planned = std::make_shared<PlannedBoxJob>(PlannedBoxJob{job, {}});
  const int count = job.boxes.count.value(), columns = job.boxes.columns;
  if (count <= kMaxScannedTiles) return planned;

  const Plan<kAnyRank>& plan = job.plan;
  planned->words.resize(job.batch.index_items * plan.table_words());
  std::vector<int32_t> buckets(count);
  for (int64_t item = 0; item < job.batch.index_items; ++item) {
    const TileList<kAnyRank> list{job.boxes, plan, item};
    int32_t* records = planned->words.data() + item * plan.table_words();
    int32_t* starts = records + plan.record_words;
    for (int n = 0; n < count; ++n) ++starts[buckets[n] = list.bucket(list.at(n))];
    std::partial_sum(starts, starts + plan.buckets.value() + 1, starts);
    // Filling each bucket from its end leaves its start behind.
    for (int n = count - 1; n >= 0; --n) {
      int32_t* record = records + int64_t{--starts[buckets[n]]} * (columns + 1);
      record[0] = n;
      std::copy_n(list.at(n).offsets, columns, record + 1);
    }
  }
  planned->job.plan.words = planned->words.data();
  planned->job.plan.item_words = plan.table_words();
  return planned;
}

}  // namespace jax_tiles::cpu
