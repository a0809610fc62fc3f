// Calls, checked and turned into jobs. Both platforms share these.
#pragma once

#include "geometry/box_job.h"
#include "geometry/row_job.h"
#include "handlers/call.h"
#include "paths/box_geometry.h"

namespace jax_tiles {

// What must happen to the result before a job runs, or in its place.
struct Preparation {
  std::byte* result;
  int64_t bytes;
  const std::byte* old_values;  // set if XLA did not put the result where `dst` is
  bool zero;
  bool idle;  // The job itself has nothing to do.

  Preparation(const Buffer& result, const std::optional<Buffer>& dst, bool scatter,
              bool moves_nothing)
      : result(result.data),
        bytes(result.bytes()),
        old_values(dst && dst->data != result.data && bytes > 0 ? dst->data : nullptr),
        zero(scatter && !dst && moves_nothing && bytes > 0),
        idle(moves_nothing || bytes == 0) {
    require(!dst || (scatter && dst->dtype == result.dtype && same_shape(*dst, result)),
            "dst must have the result's shape and dtype");
  }
};

template <class Job>
struct Prepared {
  Job job;
  Preparation preparation;
};

Prepared<BoxJob> decode_box_gather(const Call& call);
Prepared<BoxJob> decode_box_scatter(const Call& call);
Prepared<RowJob> decode_row_gather(const Call& call);
Prepared<RowJob> decode_row_scatter(const Call& call);

struct BoxPlanning {
  BoxJob job;
  int32_t* words;
  PlanUse use;
};

struct RowPlanning {
  SequenceInput input;
  int64_t items;
  int32_t *start, *first_tile, *workspace;
};

struct TileListing {
  RowJob job;
  int32_t *sequence, *start, *rows;
};

BoxPlanning decode_box_plan(const Call& call);
RowPlanning decode_row_plan(const Call& call);
TileListing decode_row_list_tiles(const Call& call);

}  // namespace jax_tiles
