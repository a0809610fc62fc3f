// Overlap-add, cell by cell.
#include "cuda/chunk_sums.cuh"

namespace jax_tiles::gpu {

// With more warps on a multiprocessor, the sums or the search would spill from the registers.
constexpr int resident_warps(int rank, int element_bytes, int packed, int depth, bool serves_edge) {
  const int for_search = rank == 2 ? 32 : 28;
  if (serves_edge) return element_bytes < 4 ? 16 : 24;
  if (element_bytes < 4) return depth > 1 ? for_search : packed > 1 ? 24 : 20;
  return depth > 1 ? 24 : min_of(packed > 1 ? 32 : 28, for_search);
}

template <int Rank, class Format, int Packed, int Depth, bool ServesEdge>
__global__ void __launch_bounds__(kCellThreads,
                                  resident_warps(Rank, sizeof(typename Format::Stored), Packed,
                                                 Depth, ServesEdge) /
                                      kCellWarps)
    box_add(const __grid_constant__ CellLaunch<Rank> launch, Format format,
            const __grid_constant__ Partials<Format> partials,
            const __grid_constant__ Chunks<IntFor<Rank>> chunks,
            const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ CellState<Rank> states[kCellWarps];
  const CellOwner<Rank> owner(job, launch, states);
  if (!owner.claim()) return;
  // If one list has all pieces, the chunks share it.
  bool kept = false;
  Place chunk{};
  JAX_TILES_ROLLED
  do {
    Sums<Rank, Format, Packed, Depth, ServesEdge> sums(owner, chunks, format, chunk);
    if (launch.prefetches) sums.prefetch_dst();
    Search search = Search::kMore;
    JAX_TILES_ROLLED
    for (bool starting = true; search == Search::kMore; starting = false) {
      search = kept ? Search::kDone : owner.list_pieces(starting);
      kept = starting && search == Search::kDone;
      const bool untouched = kept && owner.state.list.count == 0 && !job.fresh && !partials.data;
      if (search == Search::kLost || untouched) return;
      sums.take();
    }
    if (launch.shared) sums.gather_shares();
    if (launch.shared && owner.warp > 0) continue;
    partials.data ? sums.store_partial(partials) : sums.store();
  } while (chunks.advance(chunk, owner.outline()));
}

namespace {

template <class Format, int Rank>
void launch_add(Stream stream, const BoxJobOf<Rank>& job, const CellPath& path, bool packs,
                Piles piles, Format format, Partials<Format> partials) {
  constexpr int kBytes = sizeof(typename Format::Stored);
  const CellLaunch<Rank> cells(job, path, piles);
  const auto run = [&]<int Packed, int Depth, bool ServesEdge = false> {
    const Chunks<IntFor<Rank>> chunks(path.shape, cells.cells, Packed * kBytes,
                                      sums_per_lane(kBytes, Depth) / Packed / 2);
    Grid grid = cells.grid();
    if (path.shared)
      grid.shared_bytes =
          (kCellWarps - 1) * sizeof(typename Sums<Rank, Format, Packed, Depth, ServesEdge>::Share);
    launch(stream, box_add<Rank, Format, Packed, Depth, ServesEdge>, grid, cells, format, partials,
           chunks, job);
  };
  // The code for overhangs costs registers even when idle, so the common kernels come without.
  if constexpr (Rank <= kLargestPackedRank) {
    constexpr int kPacked = pack_bytes(kBytes) / kBytes, kDepth = kBytes == 4 ? 2 : 1;
    const bool deep = path.depth > 1;
    if (packs)
      return deep ? run.template operator()<kPacked, 2>() : run.template operator()<kPacked, 1>();
    if (job.boxes.mode != Mode::kEdge)
      return deep ? run.template operator()<1, kDepth>() : run.template operator()<1, 1>();
  }
  run.template operator()<1, 1, true>();
}

}  // namespace

void add_cells(Stream stream, const BoxJob& any_job, const CellPath& path, Piles piles,
               std::byte* scratch) {
  const bool packs =
      goes_by_packs(any_job) && alignment(any_job) >= pack_bytes(any_job.number.bytes);
  with_format(any_job.number, [&]<class Format>(Format format) {
    const auto partials = partials_in<Format>(scratch, any_job, path.slices);
    // A lane's place in a piece is counted in the job's integers too.
    const int64_t reach =
        max_of(path.shape.rows, 32) * any_job.boxes.axis[path.shape.row_axis].tile_stride;
    with_compact<kLeastRank<Format>>(
        any_job, max_of(path.shape.owners(any_job) * path.slices, reach),
        [&](const auto& job) { launch_add(stream, job, path, packs, piles, format, partials); });
    add_slices(stream, any_job, format, partials, path.slices);
  });
}

}  // namespace jax_tiles::gpu
