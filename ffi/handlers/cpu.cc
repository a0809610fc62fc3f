// The CPU handlers: decode a call, and run its tasks on XLA's threads.
#include <atomic>
#include <cstring>

#include "cpu/work.h"
#include "handlers/handlers.h"
#include "handlers/jobs.h"

namespace jax_tiles {
namespace {

using Works = std::vector<cpu::Work>;

// Outlives the handler, whose call frame dies when it returns.
struct Queue {
  Works works;
  std::atomic<int64_t> next = 0;

  void drain() {
    int64_t before = 0, task = next++;
    for (const cpu::Work& work : works) {
      for (; task < before + work.tasks; task = next++) work.run(task - before);
      before += work.tasks;
    }
  }
};

// Returns whether the job itself is still to run.
bool prepare(const Preparation& step) {
  if (step.old_values) std::memcpy(step.result, step.old_values, step.bytes);
  if (step.zero) std::memset(step.result, 0, step.bytes);
  return !step.idle;
}

template <auto Decode>
Works boxes(const Call& call, int64_t threads) {
  const auto [job, preparation] = Decode(call);
  require(!job.plan.words, "the CPU makes its own plan");
  return prepare(preparation) ? cpu::box_work(job, threads) : Works{};
}

template <auto Decode>
Works rows(const Call& call, int64_t) {
  const auto [job, preparation] = Decode(call);
  return prepare(preparation) ? cpu::row_work(job) : Works{};
}

Works row_plan(const Call& call, int64_t) {
  const RowPlanning planning = decode_row_plan(call);
  cpu::plan_rows(planning.input, planning.items, planning.start, planning.first_tile);
  return {};
}

Works row_list_tiles(const Call& call, int64_t) {
  const TileListing listing = decode_row_list_tiles(call);
  cpu::list_tiles(listing.job, listing.sequence, listing.start, listing.rows);
  return {};
}

template <auto MakeWorks>
ffi::Future run(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                ffi::Dictionary attributes) {
  const int64_t threads = std::max<int64_t>(pool.num_threads(), 1);
  const auto queue = std::make_shared<Queue>();
  const ffi::Error error =
      catching([&] { queue->works = MakeWorks(Call(operands, results, attributes), threads); });
  int64_t tasks = 0;
  for (const cpu::Work& work : queue->works) tasks += work.tasks;

  // This thread is one of the workers, so a small job wakes no other.
  const int64_t workers = clamp<int64_t>(tasks + 1 - std::ssize(queue->works), 1, threads);
  ffi::CountDownPromise done(workers);
  ffi::Future future(done);
  auto worker = [queue, done]() mutable { done.CountDown(catching([&] { queue->drain(); })); };
  for (int64_t i = 1; i < workers; ++i) pool.Schedule(decltype(worker)(worker));
  error.success() ? worker() : void(done.CountDown(error));
  return future;
}

template <auto MakeWorks>
XLA_FFI_Handler* handler() {
  XLA_FFI_DEFINE_HANDLER(
      kHandler, run<MakeWorks>,
      ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
  return kHandler;
}

}  // namespace

Handlers cpu_handlers() {
  return {{"box_gather", handler<boxes<decode_box_gather>>()},
          {"box_scatter", handler<boxes<decode_box_scatter>>()},
          {"row_gather", handler<rows<decode_row_gather>>()},
          {"row_scatter", handler<rows<decode_row_scatter>>()},
          {"row_plan", handler<row_plan>()},
          {"row_list_tiles", handler<row_list_tiles>()}};
}

}  // namespace jax_tiles
