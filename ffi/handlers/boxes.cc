// Decodes the N-D calls.
#include "paths/boxes.h"

#include <algorithm>
#include <vector>

#include "handlers/jobs.h"

namespace jax_tiles {
namespace {

Number number_of(ffi::DataType dtype) {
  using enum ffi::DataType;
  const auto float8 = [](SmallFloat<uint8_t> format) { return Number{Number::kFloat, 1, format}; };
  if (dtype == kFloat8E5M3) return float8({3, 15, 0, 0xfe, 0xff, false});
  const int bytes = ffi::ByteWidth(dtype);
  switch (dtype) {
    case PRED:
      throw std::invalid_argument("bool cannot be added");
    case BF16:
      return {Number::kBFloat, bytes, {}};
    case F16:
    case F32:
    case F64:
      return {Number::kFloat, bytes, {}};
    case C64:
    case C128:
      return {Number::kFloat, bytes / 2, {}};
    case F8E5M2:
      return float8({2, 15, 0x80, 0x7b, 0x7e, true});
    case F8E4M3:
      return float8({3, 7, 0x80, 0x77, 0x7c, true});
    case F8E3M4:
      return float8({4, 3, 0x80, 0x6f, 0x78, true});
    case F8E4M3FN:
      return float8({3, 7, 0x80, 0x7e, 0x7f, false});
    case F8E5M2FNUZ:
      return float8({2, 16, 0x80, 0x7f, 0x80, false});
    case F8E4M3FNUZ:
      return float8({3, 8, 0x80, 0x7f, 0x80, false});
    case F8E4M3B11FNUZ:
      return float8({3, 11, 0x80, 0x7f, 0x80, false});
    case F8E8M0FNU:
      return float8({0, 127, 0, 0xfe, 0xff, false});
    default:
      return {Number::kInteger, bytes, {}};
  }
}

// What all N-D calls have: the tiles' places in an array of shape `array`.
struct Placing {
  Buffer offsets;
  Sizes axes, shape, tile_batch;
  Mode mode;
  int64_t count;

  Placing(const Call& call, Sizes array)
      : offsets(call.operand("offsets")),
        axes(call.sizes("axes")),
        shape(call.sizes("shape")),
        mode(static_cast<Mode>(call.choice("mode", {"fill", "edge", "wrap"}))) {
    require(!axes.empty() && axes.size() <= kMaxTiledAxes, "there must be 1 to 8 tiled axes");
    require(shape.size() == axes.size() && !offsets.shape.empty() &&
                offsets.shape.back() == std::ssize(axes),
            "axes, shape and the last axis of offsets must have one length");
    for (size_t i = 0; i < axes.size(); ++i) {
      require(axes[i] >= 0 && axes[i] < std::ssize(array) && std::ranges::count(axes, axes[i]) == 1,
              "axes must be distinct axes of the array");
      require(shape[i] >= 0 && shape[i] <= INT32_MAX && array[axes[i]] <= INT32_MAX,
              "tiles and tiled axes must have sizes from 0 to 2^31 - 1");
      require(mode == Mode::kFill || array[axes[i]] > 0, "edge and wrap need elements to repeat");
    }
    tile_batch = offsets.shape.first(offsets.shape.size() - 1);
    count = product(tile_batch);
    require(count <= INT32_MAX, "there must be fewer than 2^31 tiles");
  }

  const int32_t* indices(const Call& call, std::string_view name) const {
    const auto buffer = call.optional(name);
    require(!buffer || same_shape(*buffer, offsets), "index operands must have one shape");
    return buffer ? buffer->words() : nullptr;
  }

  void attach(const Call& call, Boxes<kAnyRank>& boxes) const {
    boxes.offsets = offsets.words();
    boxes.extents = indices(call, "extents");
  }

  void check_plan(const Buffer& plan) const {
    const int64_t words[] = {plan_words(count, axes.size())};
    require(count <= kMaxPlannedTiles && same(plan.batch, offsets.batch) && same(plan.shape, words),
            "the plan does not fit the offsets");
  }

  // The shape of all tiles of `array`, with this call's tile sizes or those of `other`.
  std::vector<int64_t> tiled(Sizes batch, Sizes array, Sizes other = {}) const {
    std::vector<int64_t> sizes(batch.begin(), batch.end());
    sizes.insert(sizes.end(), array.begin(), array.end());
    for (size_t i = 0; i < axes.size(); ++i) {
      sizes[batch.size() + axes[i]] = other.empty() ? shape[i] : other[axes[i]];
    }
    return sizes;
  }
};

// `job` has its kind set. `array` is the buffer at the offsets, and `source` is the one read.
Prepared<BoxJob> decode(const Call& call, BoxJob job, const Buffer& array,
                        const std::optional<Buffer>& source) {
  const Buffer result = call.result(0);
  const Placing placing(call, array.shape);
  const std::vector<int64_t> tiles = placing.tiled(placing.tile_batch, array.shape);
  const int64_t volume[] = {product(tiles), product(result.batch), result.element_bytes()};
  const bool moves_nothing = product(volume) == 0;
  require(!source || source->dtype == result.dtype, "source and result must have one dtype");

  const bool copies = job.source == BoxSource::kArray;
  if (copies) {
    require(source->shape.size() == array.shape.size() &&
                same(source->shape, placing.tiled({}, array.shape, source->shape)) &&
                std::ranges::all_of(placing.axes,
                                    [&](int64_t a) { return source->shape[a] <= INT32_MAX; }),
            "source must match the result on its carried axes, and be under 2^31 on the others");
    job.source_offsets = placing.indices(call, "source_offsets");
  } else if (source) {
    require(same(job.gather ? result.shape : source->shape, tiles),
            "the tiles do not have the shape that the array, offsets and shape imply");
  }
  const bool folds = job.gather ? !job.ordered : job.add;
  require(folds || placing.mode == Mode::kFill, "only plain loads and adds take edge or wrap");
  require(!(job.ordered || job.add) || placing.count <= kMaxPlannedTiles,
          "an ordered operation takes at most 2^28 tiles");

  job.dst = result.data;
  if (source) job.src = source->source();
  job.fill = call.fill(result);
  job.batch = make_batch(result, placing.offsets, source);
  const Preparation preparation(result, call.optional("dst"), !job.gather, moves_nothing);
  if (preparation.idle) return {job, preparation};

  set_geometry(job, array.shape, copies ? source->shape : array.shape, result.element_bytes(),
               placing.axes, placing.shape, placing.count, placing.mode);
  placing.attach(call, job.boxes);
  if (const auto plan = call.optional("plan")) {
    placing.check_plan(*plan);
    job.plan.words = plan->words();
  }
  if (call.attribute<bool>("aligned")) accept_alignment_promise(job);
  return {job, preparation};
}

}  // namespace

Prepared<BoxJob> decode_box_gather(const Call& call) {
  BoxJob job{};
  job.gather = true;
  job.ordered = call.attribute<bool>("winners");
  const Buffer source = call.operand("source");
  return decode(call, job, source, source);
}

Prepared<BoxJob> decode_box_scatter(const Call& call) {
  enum { kLast, kAny, kAdd };
  const int combine = call.choice("combine", {"last", "any", "add"});
  const bool copies = call.optional("source_offsets").has_value();
  const auto source = copies || combine == kAdd ? call.operand("source") : call.optional("source");
  require(!copies || combine != kAdd, "only tiles can be added");

  BoxJob job{};
  job.source = copies ? BoxSource::kArray : source ? BoxSource::kTiles : BoxSource::kNone;
  job.ordered = combine == kLast && source;  // Without a source, all tiles write the same.
  job.add = combine == kAdd;
  job.fresh = !call.optional("dst");
  if (job.add) job.number = number_of(source->dtype);
  return decode(call, job, call.result(0), source);
}

BoxPlanning decode_box_plan(const Call& call) {
  // Its shape, and no attribute, gives the tiled axes' sizes, so that they may be symbolic.
  const Buffer array = call.operand("array");
  require(!array.shape.empty(), "array must be an empty axis followed by the tiled ones");
  const Sizes sizes = array.shape.subspan(1);
  const Placing placing(call, sizes);
  const Buffer plan = call.result(0);
  placing.check_plan(plan);
  require(placing.count > 0 && product(placing.shape) > 0, "there are no tiles to plan");

  BoxJob job{};
  job.batch = make_batch(plan, plan, std::nullopt);
  set_geometry(job, sizes, sizes, 1, placing.axes, placing.shape, placing.count, placing.mode);
  placing.attach(call, job.boxes);
  return {job, plan.words(), static_cast<PlanUse>(call.choice("use", {"order", "rivals", "sums"}))};
}

}  // namespace jax_tiles
