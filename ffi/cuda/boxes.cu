// Launches the kernels of an N-D operation's path.
#include "cuda/sums.cuh"

namespace jax_tiles::gpu {
namespace {

void add(Stream stream, const BoxJob& job, BoxPath path, std::span<std::byte> scratch) {
  if (path.way == Way::kFew) return add_few(stream, job);
  // Symbolic shapes come without scratch memory.
  const auto has_room = [&](int64_t bytes) {
    return bytes > 0 && bytes <= std::ssize(scratch) &&
           address_of(scratch.data()) % job.number.sum_bytes() == 0;
  };
  if (!has_room(path.slices() * slice_bytes(job))) path.canvas.slices = path.cells.slices = 1;
  const bool has_piles = path.slices() == 1 && job.plan.words && has_room(pile_bytes(job));
  const Piles piles = has_piles ? sum_piles(stream, job, scratch.data()) : Piles{};
  if (path.way == Way::kWords) return add_words(stream, job, piles);
  if (path.way == Way::kCanvas)
    return add_on_canvas(stream, job, path.canvas, piles, scratch.data());
  add_cells(stream, job, path.cells, piles, scratch.data());
}

}  // namespace

void move_boxes(Stream stream, BoxJob job, Way way, std::span<std::byte> scratch) {
  const BoxPath path = choose_path(job, way);
  if (path.zeroes_first) {
    zero(stream, job.dst, job.batch.items * job.array_bytes[kArray]);
    job.fresh = false;
  }
  // A canvas, like a cell of sums, writes its own zeros.
  if (job.fresh && !job.add && path.way != Way::kCanvas) zero_uncovered(stream, job, path.cells);
  if (job.add) return add(stream, job, path, scratch);
  if (path.way == Way::kCanvas) return store_on_canvas(stream, job, path.canvas);
  if (path.way == Way::kRuns) return copy_by_runs(stream, job);
  job.gather && !job.ordered ? load_words(stream, job) : store_words(stream, job);
}

}  // namespace jax_tiles::gpu
