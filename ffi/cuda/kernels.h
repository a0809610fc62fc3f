// The CUDA side, as the handlers see it. Each function throws if CUDA reports an error.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "geometry/box_job.h"
#include "geometry/row_job.h"
#include "paths/boxes.h"

struct CUstream_st;

namespace jax_tiles::gpu {

using Stream = CUstream_st*;

// Why the kernels cannot run on this machine, if they cannot.
std::optional<std::string> problem();

// Whether the code that the current device runs has the store warp's TMA path.
bool has_tma();

void plan_boxes(Stream stream, const BoxJob& job, int32_t* words, PlanUse use);
void move_boxes(Stream stream, BoxJob job, Way way, std::span<std::byte> scratch);

// `workspace` has as many words as `start`.
void plan_rows(Stream stream, const SequenceInput& input, int64_t items, int32_t* start,
               int32_t* first_tile, int32_t* workspace);
void list_tiles(Stream stream, const RowJob& job, int32_t* sequence, int32_t* start, int32_t* rows);
void copy_rows(Stream stream, const RowJob& job);

void zero(Stream stream, void* dst, int64_t bytes);
// The buffers may overlap.
void duplicate(Stream stream, std::byte* dst, const std::byte* src, int64_t bytes);

}  // namespace jax_tiles::gpu
