// The plain copies between packed rows and padded or tiled ones.
#include "cuda/row_blocks.cuh"
#include "cuda/runs.cuh"

namespace jax_tiles::gpu {
namespace {

// Work is divided along a line on which each share has its bytes and a gap. So a block has few
// bytes or few shares, whatever the lengths. The gap lets each share start on a sector of the
// destination.
constexpr int kSector = 32, kShareGap = 2 * kSector;

JAX_TILES_HOST_DEVICE int64_t share_key(int64_t first_byte, int share) {
  return (first_byte & -kSector) + int64_t{kShareGap} * share;
}

// The last of `count` rising keys that is at most `target`, as the first is. Each round of the
// block's search costs one trip to memory.
template <class Key>
__device__ __forceinline__ int find_share(int count, int64_t target, Key key) {
  int first = 0;
  while (count > 1) {
    const int step = (count + kCopyThreads - 1) / kCopyThreads, probe = threadIdx.x * step;
    const int skipped =
        (__syncthreads_count(probe < count && key(first + probe) <= target) - 1) * step;
    first += skipped;
    count = min_of(step, count - skipped);
  }
  return first;
}

}  // namespace

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    row_copy(int block_span, const __grid_constant__ RowBlocks blocks,
             const __grid_constant__ RowJob job) {
  extern __shared__ int32_t plan[];
  __shared__ Run runs[kCopyThreads];
  // Where each share, and its run, starts on the block's part of the line.
  __shared__ int share_at[kCopyThreads], run_at[kCopyThreads];
  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  const auto key = [&](int share) {
    return share_key(job.divided_byte(block.sequences, share), share);
  };
  const int64_t begin = int64_t{block.number} * block_span;
  const int share = find_share(job.shares(), begin, key) + threadIdx.x;

  const int64_t start = share < job.shares() ? key(share) - begin : block_span;
  if (start < block_span) {
    const RowJob::Transfer transfer = job.transfer(block.item, block.sequences, share);
    const int64_t first_byte = start + (address_of(job.dst) + transfer.dst) % kSector;
    const Interval write = transfer.write & (Interval{0, block_span} - first_byte);
    runs[threadIdx.x] = make_run(transfer.dst, transfer.src, write, transfer.read);
    share_at[threadIdx.x] = max_of<int64_t>(start, 0);
    run_at[threadIdx.x] = write.empty() ? 0 : first_byte + write.begin;
  }
  const int shares = __syncthreads_count(start < block_span);  // All threads read the runs.

  const int first_step = shares > 1 ? 1 << (31 - __clz(shares - 1)) : 0;
  copy_slots<Grain>(copy_threads(), job.dst, job.src, job.fill, block_span / kVectorBytes,
                    [&](int index) {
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
    row_copy_heads(const __grid_constant__ RunTiling tiling, Divider64 rows, Divider64 heads,
                   const __grid_constant__ RowBlocks blocks, const __grid_constant__ RowJob job) {
  extern __shared__ int32_t plan[];
  const RowBlock block = begin_row_block<kCopyThreads>(job, blocks, plan);
  if (block.number < 0) return;
  const int64_t first = int64_t{block.number} * tiling.runs_per_block;
  const int count = min_of<int64_t>(tiling.runs_per_block, tiling.runs - first);
  Run run;
  if (threadIdx.x < count) {
    const auto [line, segment] = tiling.segments.per_row.split(first + threadIdx.x);
    const auto [head_number, row] = rows.split(line);
    const auto [tile, head] = heads.split(head_number);
    const Interval bytes = Interval{segment, segment + 1} * tiling.segments.bytes;
    run = job.head_run(block.item, tile, block.sequences.tile(tile), head, row,
                       bytes & Interval{0, job.head_bytes});
  }
  copy_runs<Grain>(job.dst, job.src, job.fill, tiling.slots, count, run);
}

namespace {

template <int Grain>
void copy_shares(Stream stream, const RowJob& job) {
  const int64_t line = share_key(job.divided_bytes(), job.shares());
  // One gap less than a block's worth, so that no block meets more shares than it has threads.
  const int span =
      min_of(block_bytes_for(job.batch.items * line), kCopyThreads * kShareGap) - kShareGap;
  const RowBlocks blocks(job, ceil_div(line, span), kCopyThreads, false);
  launch(stream, row_copy<Grain>, blocks.grid, span, blocks, job);
}

template <int Grain>
void copy_heads(Stream stream, const RowJob& job) {
  const RunTiling tiling =
      tile_runs(job.count * job.heads * job.rows, job.batch.items, job.head_bytes,
                common_alignment(address_of(job.dst), job.head_bytes));
  const RowBlocks blocks(job, tiling.blocks(), kCopyThreads, true);
  launch(stream, row_copy_heads<Grain>, blocks.grid, tiling, Divider64(job.rows),
         Divider64(job.heads), blocks, job);
}

}  // namespace

void copy_rows(Stream stream, const RowJob& job) {
  const RowKernel kernel = choose_kernel(job, !job.gather && has_tma());
  if (kernel == RowKernel::kStoreWarp) return store_rows_by_warp(stream, job);
  if (kernel == RowKernel::kTranspose) return transpose_rows(stream, job);
  with_grain(grain_for(alignment(job)), [&](auto grain) {
    constexpr int kGrain = decltype(grain)::value;
    (kernel == RowKernel::kHeads ? copy_heads<kGrain> : copy_shares<kGrain>)(stream, job);
  });
}

}  // namespace jax_tiles::gpu
