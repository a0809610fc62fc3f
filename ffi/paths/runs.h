// How equal rows are cut into runs and dealt out to blocks.
#pragma once

#include "jax_tiles/run.cuh"

namespace jax_tiles {

struct RunTiling {
  int64_t runs;
  int runs_per_block;
  int run_bytes;
  Divider32 slots, aligned_slots;  // per run; the second if it starts on a vector

  int64_t blocks() const { return ceil_div(runs, runs_per_block); }
};

// The bytes for one block of a job that moves `total_bytes`.
int block_bytes_for(int64_t total_bytes, int most);

// `rows` rows, in each of `repeats` separately tiled sets, start at multiples of `dst_alignment`.
RunTiling tile_runs(int64_t rows, int64_t repeats, int64_t row_bytes, int dst_alignment,
                    int block_bytes);

}  // namespace jax_tiles
