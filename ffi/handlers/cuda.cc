// The CUDA handlers: decode a call, and launch its kernels on XLA's stream. They neither allocate
// nor wait nor read device memory, so XLA may record them in a command buffer.
#include "cuda/kernels.h"
#include "handlers/handlers.h"
#include "handlers/jobs.h"
#include "paths/rows.h"

namespace jax_tiles {
namespace {

// Returns whether the job itself is still to run.
bool prepare(gpu::Stream stream, const Preparation& step) {
  if (step.old_values) gpu::duplicate(stream, step.result, step.old_values, step.bytes);
  if (step.zero) gpu::zero(stream, step.result, step.bytes);
  return !step.idle;
}

template <auto Decode>
void boxes(gpu::Stream stream, const Call& call) {
  const auto [job, preparation] = Decode(call);
  const std::span<std::byte> scratch = call.scratch(1);
  // The lowering has chosen already, which saves each call that work.
  const int way = call.choice("way", {"any", "runs", "words", "canvas", "cells", "few"});
  if (prepare(stream, preparation)) gpu::move_boxes(stream, job, static_cast<Way>(way), scratch);
}

template <auto Decode>
void rows(gpu::Stream stream, const Call& call) {
  const auto [job, preparation] = Decode(call);
  require(preparation.idle || job.start || job.input.count <= kMaxSequencesInBlock,
          "this many sequences need a plan");
  if (prepare(stream, preparation)) gpu::copy_rows(stream, job);
}

void box_plan(gpu::Stream stream, const Call& call) {
  const BoxPlanning planning = decode_box_plan(call);
  gpu::plan_boxes(stream, planning.job, planning.words, planning.use);
}

void row_plan(gpu::Stream stream, const Call& call) {
  const RowPlanning planning = decode_row_plan(call);
  gpu::plan_rows(stream, planning.input, planning.items, planning.start, planning.first_tile,
                 planning.workspace);
}

void row_list_tiles(gpu::Stream stream, const Call& call) {
  const TileListing listing = decode_row_list_tiles(call);
  gpu::list_tiles(stream, listing.job, listing.sequence, listing.start, listing.rows);
}

template <auto Launch>
ffi::Error run(gpu::Stream stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
               ffi::Dictionary attributes) {
  return catching([&] { Launch(stream, Call(operands, results, attributes)); });
}

template <auto Launch>
XLA_FFI_Handler* handler() {
  XLA_FFI_DEFINE_HANDLER(kHandler, run<Launch>,
                         ffi::Ffi::Bind()
                             .Ctx<ffi::PlatformStream<gpu::Stream>>()
                             .RemainingArgs()
                             .RemainingRets()
                             .Attrs(),
                         {ffi::Traits::kCmdBufferCompatible});
  return kHandler;
}

}  // namespace

Handlers cuda_handlers() {
  return {{"box_gather", handler<boxes<decode_box_gather>>()},
          {"box_scatter", handler<boxes<decode_box_scatter>>()},
          {"box_plan", handler<box_plan>()},
          {"row_gather", handler<rows<decode_row_gather>>()},
          {"row_scatter", handler<rows<decode_row_scatter>>()},
          {"row_plan", handler<row_plan>()},
          {"row_list_tiles", handler<row_list_tiles>()}};
}

}  // namespace jax_tiles
