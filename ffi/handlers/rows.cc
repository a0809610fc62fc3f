// Decodes the calls on packed sequences.
#include "paths/rows.h"

#include "handlers/jobs.h"

namespace jax_tiles {
namespace {

SequenceInput decode_sequences(const Call& call, int64_t total_rows, int64_t tile_rows) {
  const Buffer offsets = call.operand("cu_seqlens");
  require(
      offsets.shape.size() == 1 && offsets.shape[0] > 0 && offsets.shape[0] <= kMaxSequences + 1,
      "cu_seqlens must list from 1 to 2^30 + 1 offsets");
  const int64_t count[] = {offsets.shape[0] - 1};
  const auto lengths = call.optional("lengths");
  require(!lengths || (same(lengths->batch, offsets.batch) && same(lengths->shape, count)),
          "lengths must have one entry for each sequence");
  require(total_rows <= INT32_MAX && tile_rows >= 0 && tile_rows <= INT32_MAX,
          "row counts must be from 0 to 2^31 - 1");
  return {offsets.words(), lengths ? lengths->words() : nullptr, static_cast<int>(count[0]),
          static_cast<int>(total_rows), Divider32(tile_rows)};
}

int32_t* plan_words(const Call& call, const Buffer& buffer) {
  require(same_shape(buffer, call.operand("cu_seqlens")),
          "a plan must have the shape of cu_seqlens");
  return buffer.words();
}

void attach_plan(const Call& call, RowJob& job) {
  job.start = plan_words(call, call.operand("start"));
  job.first_tile = plan_words(call, call.operand("first_tile"));
}

// The calls that move no rows take the row count from an empty operand, so that it may be symbolic.
SequenceInput decode_tiling(const Call& call) {
  const Buffer packed = call.operand("packed");
  require(!packed.shape.empty(), "packed must have a row axis");
  return decode_sequences(call, packed.shape[0], call.attribute<int64_t>("tile_rows"));
}

Prepared<RowJob> decode(const Call& call, bool gather) {
  enum { kTiles, kHeadMajor, kRight, kLeft };
  const int layout = call.choice("layout", {"tiles", "head_major", "right", "left"});
  const Buffer result = call.result(0);
  // `zeros` stands for tiles of zeros. Only its first two sizes count.
  const auto zeros = gather ? std::nullopt : call.optional("zeros");
  const Buffer source = zeros ? *zeros : call.operand("source");
  const Buffer &packed = gather ? source : result, &padded = gather ? result : source;
  const bool head_major = layout == kHeadMajor && packed.shape.size() > 1 && !zeros;
  require(!packed.shape.empty() && padded.shape.size() >= 2 &&
              (zeros || padded.shape.size() == packed.shape.size() + 1),
          "the padded side must have one more axis than the packed one");
  const int64_t count = padded.shape[0], rows = padded.shape[1 + head_major];
  const int64_t heads = head_major ? packed.shape[1] : 1;
  const auto head = packed.shape.subspan(1 + head_major);
  require(
      zeros || (source.dtype == result.dtype && same(head, padded.shape.subspan(2 + head_major)) &&
                (!head_major || padded.shape[1] == heads)),
      "both sides must have the same rows and dtype");
  require(count <= INT32_MAX && rows <= INT32_MAX, "tile and row counts must be under 2^31");

  RowJob job{};
  job.dst = result.data;
  job.gather = gather;
  job.has_source = !zeros;
  job.fresh = !gather && !call.optional("dst");
  if (job.has_source) job.src = source.source();
  if (gather) job.fill = call.fill(result);
  job.padding = layout == kRight  ? Padding::kRight
                : layout == kLeft ? Padding::kLeft
                                  : Padding::kTiles;
  job.count = count;
  job.rows = rows;
  job.input = decode_sequences(call, packed.shape[0], job.padding == Padding::kTiles ? rows : 0);
  require(job.padding == Padding::kTiles || count == job.input.count,
          "a padded array must have one entry for each sequence");
  job.batch = make_batch(result, call.operand("cu_seqlens"), source);
  set_row_shape(job, heads, product(head) * result.element_bytes());
  if (call.optional("start")) attach_plan(call, job);
  const int64_t volume[] = {count, rows, job.row_bytes};
  return {job, Preparation(result, call.optional("dst"), !gather, product(volume) == 0)};
}

}  // namespace

Prepared<RowJob> decode_row_gather(const Call& call) { return decode(call, true); }
Prepared<RowJob> decode_row_scatter(const Call& call) { return decode(call, false); }

RowPlanning decode_row_plan(const Call& call) {
  return {decode_tiling(call), product(call.operand("cu_seqlens").batch),
          plan_words(call, call.result(0)), plan_words(call, call.result(1)),
          plan_words(call, call.result(2))};
}

TileListing decode_row_list_tiles(const Call& call) {
  const Buffer sequence = call.result(0), start = call.result(1), rows = call.result(2);
  require(sequence.shape.size() == 1 && sequence.shape[0] <= INT32_MAX &&
              same_shape(sequence, start) && same_shape(sequence, rows),
          "the results must each list the same number of tiles, under 2^31");
  RowJob job{};
  job.input = decode_tiling(call);
  require(job.input.tile_rows.value() > 0, "tile_rows must be positive");
  job.count = sequence.shape[0];
  job.batch = make_batch(sequence, call.operand("cu_seqlens"), std::nullopt);
  attach_plan(call, job);
  return {job, sequence.words(), start.words(), rows.words()};
}

}  // namespace jax_tiles
