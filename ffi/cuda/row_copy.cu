// The plain copies between packed rows and padded or tiled ones.
#include "cuda/row_blocks.cuh"
#include "cuda/runs.cuh"

namespace jax_tiles::gpu {
namespace {

// Work is divided along a line on which each share has its bytes and a gap. So a block has few
// bytes or few shares, whatever the lengths. The gap lets each share start on a sector of the
// destination.

JAX_TILES_HOST_DEVICE int64_t share_key(int64_t first_byte, int share, int gap) {
  return (first_byte & -kSectorBytes) + int64_t{gap} * share;
}

}  // namespace

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    row_copy(int block_span, int gap, const __grid_constant__ RowBlocks blocks,
             const __grid_constant__ RowJob job) {
  extern __shared__ int32_t plan[];
  __shared__ Run runs[kCopyThreads];
  // Where each share, and its run, starts on the block's part of the line.
  __shared__ int share_at[kCopyThreads], run_at[kCopyThreads];
  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  const auto key = [&](int share) {
    return share_key(job.divided_byte(block.sequences, share), share, gap);
  };
  const int64_t begin = int64_t{block.number} * block_span;
  const int share = find_last<kCopyThreads>(job.shares(), begin, key) + threadIdx.x;

  const int64_t start = share < job.shares() ? key(share) - begin : block_span;
  if (start < block_span) {
    const RowJob::Transfer transfer = job.transfer(block.item, block.sequences, share);
    const int64_t first_byte = start + (address_of(job.dst) + transfer.dst) % kSectorBytes;
    const Interval write = transfer.write & (Interval{0, block_span} - first_byte);
    runs[threadIdx.x] = make_run(transfer.dst, transfer.src, write, transfer.read);
    share_at[threadIdx.x] = max_of<int64_t>(start, 0);
    run_at[threadIdx.x] = write.empty() ? 0 : first_byte + write.begin;
  }
  const int shares = __syncthreads_count(start < block_span);  // All threads read the runs.

  const int first_step = shares > 1 ? 1 << (31 - __clz(shares - 1)) : 0;
  copy_slots<Grain, searching_loads(Grain)>(copy_threads(), job.dst, job.src, job.fill,
                                            block_span / kVectorBytes, [&](int index) {
                                              const int at = index * kVectorBytes;
                                              int own = 0;
                                              JAX_TILES_ROLLED
                                              for (int step = first_step; step > 0; step /= 2) {
                                                const int next = min_of(own + step, shares - 1);
                                                if (share_at[next] <= at) own = next;
                                              }
                                              return Slot{runs[own], at - run_at[own]};
                                            });
}

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    row_copy_padded(const __grid_constant__ RunTiling tiling, Divider64 segments,
                    const __grid_constant__ RowBlocks blocks, const __grid_constant__ RowJob job) {
  extern __shared__ int32_t plan[];
  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  if (block.number < 0) return;
  const auto runs = block_runs<int64_t>(tiling, block.number);
  Run run{};
  if (runs.has_own()) {
    const auto [sequence, segment] = segments.split(runs.own());
    const int first = segment * tiling.run_bytes;
    run = job.padded_run(block.item, block.sequences, sequence,
                         {first, min_of<int>(first + tiling.run_bytes, job.tile_bytes())});
  }
  copy_runs<Grain, searching_loads(Grain)>(job.dst, job.src, job.fill, tiling, AllRuns{runs.count},
                                           run);
}

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    row_copy_heads(const __grid_constant__ RunTiling tiling, Divider64 segments, Divider64 rows,
                   Divider64 heads, const __grid_constant__ RowBlocks blocks,
                   const __grid_constant__ RowJob job) {
  extern __shared__ int32_t plan[];
  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  if (block.number < 0) return;
  const auto runs = block_runs<int64_t>(tiling, block.number);
  const int near = find_sequence<kCopyThreads>(
      block.sequences, heads.divide(rows.divide(segments.divide(runs.first))));
  Run run{};
  if (runs.has_own()) {
    const auto [line, segment] = segments.split(runs.own());
    const auto [head_number, row] = rows.split(line);
    const auto [tile, head] = heads.split(head_number);
    const Interval bytes = Interval{segment, segment + 1} * tiling.run_bytes;
    run = job.head_run(block.item, tile, block.sequences.tile(tile, near), head, row,
                       bytes & Interval{0, job.head_bytes});
  }
  copy_runs<Grain, searching_loads(Grain)>(job.dst, job.src, job.fill, tiling, AllRuns{runs.count},
                                           run);
}

namespace {

template <int Grain>
void copy_shares(Stream stream, const RowJob& job) {
  // A wider gap allows a longer span, and wastes little beside long shares.
  const int gap = (job.divided_bytes() / job.shares() < 512 ? 2 : 4) * kSectorBytes;
  const int64_t line = share_key(job.divided_bytes(), job.shares(), gap);
  // One gap less than a block's worth, so that no block meets more shares than it has threads.
  const int span = min_of(block_bytes_for(job.batch.items * line, searching_block_bytes(Grain)),
                          kCopyThreads * gap) -
                   gap;
  const RowBlocks blocks(job, ceil_div(line, span), kCopyThreads, false);
  launch(stream, row_copy<Grain>, blocks.grid, span, gap, blocks, job);
}

template <int Grain>
void copy_padded(Stream stream, const RowJob& job) {
  // A store skips the padding, so its blocks span more of it.
  const int block_bytes = searching_block_bytes(Grain) *
                          (!job.gather && 2 * job.padded_bytes() > 3 * job.packed_bytes() ? 2 : 1);
  const RunTiling tiling = tile_runs(
      job.count, job.batch.items, job.tile_bytes(),
      common_alignment(address_of(job.dst), job.gather ? job.tile_bytes() : job.row_bytes),
      block_bytes);
  const RowBlocks blocks(job, tiling.blocks(), kCopyThreads, true);
  launch(stream, row_copy_padded<Grain>, blocks.grid, tiling,
         Divider64(ceil_div(job.tile_bytes(), tiling.run_bytes)), blocks, job);
}

template <int Grain>
void copy_heads(Stream stream, const RowJob& job) {
  const RunTiling tiling = tile_runs(
      job.count * job.heads * job.rows, job.batch.items, job.head_bytes,
      common_alignment(address_of(job.dst), job.head_bytes), searching_block_bytes(Grain));
  const RowBlocks blocks(job, tiling.blocks(), kCopyThreads, true);
  launch(stream, row_copy_heads<Grain>, blocks.grid, tiling,
         Divider64(ceil_div(job.head_bytes, tiling.run_bytes)), Divider64(job.rows),
         Divider64(job.heads), blocks, job);
}

}  // namespace

void copy_rows(Stream stream, const RowJob& job) {
  RowKernel kernel = choose_kernel(job, true);
  if (kernel == RowKernel::kStoreWarp && !has_tma()) kernel = choose_kernel(job, false);
  if (kernel == RowKernel::kStoreWarp) return store_rows_by_warp(stream, job);
  if (kernel == RowKernel::kTranspose) return transpose_rows(stream, job);
  with_grain(grain_for(alignment(job)), [&](auto grain) {
    constexpr int kGrain = decltype(grain)::value;
    if (kernel == RowKernel::kHeads) return copy_heads<kGrain>(stream, job);
    if (kernel == RowKernel::kPadded) return copy_padded<kGrain>(stream, job);
    copy_shares<kGrain>(stream, job);
  });
}

}  // namespace jax_tiles::gpu
