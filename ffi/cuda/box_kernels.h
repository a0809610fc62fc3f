// The launchers of the N-D kernels.
#pragma once

#include "cuda/kernels.h"

namespace jax_tiles::gpu {

struct Piles;

void copy_by_runs(Stream stream, const BoxJob& job);
void copy_flat(Stream stream, const BoxJob& job, const CopyPath& path);
void load_words(Stream stream, const BoxJob& job);
void store_words(Stream stream, const BoxJob& job);
void store_on_canvas(Stream stream, const BoxJob& job, const CanvasPath& path);
void zero_uncovered(Stream stream, const BoxJob& job, const CellPath& path);

Piles sum_piles(Stream stream, const BoxJob& job, std::byte* scratch);
void add_few(Stream stream, const BoxJob& job);
void add_words(Stream stream, const BoxJob& job, Piles piles);
void add_cells(Stream stream, const BoxJob& job, const CellPath& path, Piles piles,
               std::byte* scratch);
void add_on_canvas(Stream stream, const BoxJob& job, const CanvasPath& path, Piles piles,
                   std::byte* scratch);

}  // namespace jax_tiles::gpu
