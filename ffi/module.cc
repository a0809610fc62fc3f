// The Python module: the handlers as capsules, and the choice of path for given shapes.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cuda/kernels.h"
#include "handlers/handlers.h"
#include "paths/boxes.h"
#include "paths/rows.h"

namespace jax_tiles {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// The kernel's name, the alignment of its transfers, whether it wants a plan, its scratch bytes,
// and an N-D call's Way.
using Path = std::tuple<std::string, int, bool, int64_t, int>;

nb::dict capsules(const Handlers& handlers) {
  nb::dict result;
  for (const auto& [name, handler] : handlers) {
    result[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  return result;
}

// No size may be 0, here or in row_path.
Path box_path(const std::vector<int64_t>& array, const std::vector<int64_t>& source,
              const std::vector<int64_t>& axes, const std::vector<int64_t>& shape, int64_t count,
              int64_t items, int element_bytes, int number_bytes, bool integer, int mode,
              bool gather, bool copies, bool ordered, bool add, bool fresh, bool aligned, int way) {
  BoxJob job{};
  job.gather = gather;
  job.source = copies ? BoxSource::kArray : BoxSource::kTiles;
  job.ordered = ordered;
  job.add = add;
  job.fresh = fresh;
  job.number = {integer ? Number::kInteger : Number::kFloat, number_bytes, {}};
  job.batch.add_outer_axis(items, items, items);
  set_geometry(job, array, source, element_bytes, axes, shape, count, static_cast<Mode>(mode));
  if (aligned) accept_alignment_promise(job);
  const BoxPath path = choose_path(job, static_cast<Way>(way));
  return {kernel_name(job, path), alignment(job), path.plans, scratch_bytes(job, path),
          static_cast<int>(path.way)};
}

Path row_path(int total_rows, int sequences, int count, int rows, int64_t heads, int64_t head_bytes,
              int64_t items, bool tiled, bool gather, bool has_source, bool fresh, bool has_tma) {
  RowJob job{};
  job.gather = gather;
  job.has_source = has_source;
  job.fresh = fresh;
  job.padding = tiled ? Padding::kTiles : Padding::kRight;
  job.count = count;
  job.rows = rows;
  job.input.count = sequences;
  job.input.total_rows = total_rows;
  job.batch.add_outer_axis(items, items, items);
  set_row_shape(job, heads, head_bytes);
  const char* names[] = {"row_copy", "row_copy_padded", "row_copy_heads", "row_transpose",
                         "row_store_warp"};
  return {names[static_cast<int>(choose_kernel(job, has_tma))], alignment(job), wants_plan(job), 0,
          0};
}

}  // namespace
}  // namespace jax_tiles

NB_MODULE(_jax_tiles, m) {
  using namespace jax_tiles;
  m.attr("MAX_TILED_AXES") = kMaxTiledAxes;
  m.attr("MAX_BATCH_AXES") = kMaxBatchAxes;
  m.attr("MAX_PLANNED_TILES") = kMaxPlannedTiles;
  m.attr("MAX_SEQUENCES") = kMaxSequences;
  m.attr("PLAN_WORDS_PER_TILE") = kPlanWordsPerTile;
  m.attr("PLAN_SPARE_WORDS") = kPlanSpareWords;

  m.def("box_path", box_path, nb::kw_only(), "array"_a, "source"_a, "axes"_a, "shape"_a, "count"_a,
        "items"_a, "element_bytes"_a, "number_bytes"_a, "integer"_a, "mode"_a, "gather"_a,
        "copies"_a, "ordered"_a, "add"_a, "fresh"_a, "aligned"_a, "way"_a = 0);
  m.def("row_path", row_path, nb::kw_only(), "total_rows"_a, "sequences"_a, "count"_a, "rows"_a,
        "heads"_a, "head_bytes"_a, "items"_a, "tiled"_a, "gather"_a, "has_source"_a, "fresh"_a,
        "has_tma"_a);

  m.attr("CPU_HANDLERS") = capsules(cpu_handlers());
#ifdef JAX_TILES_CUDA
  m.attr("CUDA_HANDLERS") = capsules(cuda_handlers());
  m.def("cuda_problem", gpu::problem);
  m.def("has_tma", gpu::has_tma);
#else
  m.attr("CUDA_HANDLERS") = nb::dict();
  m.def("cuda_problem", [] { return "jax-tiles was built without CUDA; reinstall it on Linux"; });
#endif
}
