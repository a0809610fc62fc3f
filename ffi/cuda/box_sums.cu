// The way into the kernels that add.
#include "cuda/sums.cuh"

namespace jax_tiles::gpu {

void add_boxes(Stream stream, BoxJob job, std::span<std::byte> scratch) {
  const AddKernel kernel = choose_add(job);
  if (kernel == AddKernel::kFew) return add_few(stream, job);
  // A caller of the handler may have made no plan.
  const bool by_elements = kernel == AddKernel::kElements && job.plan.words;
  CellPath path = choose_cells(job);
  if (job.fresh && (by_elements || !zeroes_by_cell(job, path))) {
    zero(stream, job.dst, job.batch.items * job.array_bytes[kArray]);
    job.fresh = false;
  }

  // Symbolic shapes come without scratch memory.
  const auto has_room = [&](int64_t bytes) {
    return bytes > 0 && bytes <= std::ssize(scratch) &&
           address_of(scratch.data()) % job.number.sum_bytes() == 0;
  };
  if (by_elements || !has_room(path.slices * slice_bytes(job))) path.slices = 1;
  const bool has_piles = path.slices == 1 && job.plan.words && has_room(pile_bytes(job));
  const Piles piles = has_piles ? sum_piles(stream, job, scratch.data()) : Piles{};
  by_elements ? add_elements(stream, job, piles)
              : add_cells(stream, job, path, piles, scratch.data());
}

}  // namespace jax_tiles::gpu
