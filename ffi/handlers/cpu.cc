// The CPU handlers: decode a call, and run its tasks on XLA's threads.
#include <atomic>
#include <chrono>
#include <cstring>
#include <vector>

#include "cpu/pages.h"
#include "cpu/runs.h"
#include "cpu/work.h"
#include "handlers/handlers.h"
#include "handlers/jobs.h"

namespace jax_tiles {
namespace {

using cpu::Works;

// A call that ends on another thread must wake its caller, which takes 10 us or more. So the
// handler waits this long, a few tasks' time, for the last tasks.
constexpr std::chrono::microseconds kMaxSpin(50);

// Outlives the handler, whose call frame dies when it returns. The call ends with its last task,
// and so never waits for a thread that is late to wake.
class Queue {
 public:
  Queue(Works works, int64_t tasks, int64_t workers)
      : works_(std::move(works)), shares_(workers), left_(tasks), done_(tasks + 1) {
    for (int64_t worker = 0; worker < workers; ++worker) {
      shares_[worker].next = tasks * worker / workers;
      shares_[worker].end = tasks * (worker + 1) / workers;
    }
  }

  ffi::Future future() const { return ffi::Future(done_); }

  // A worker does its own share first, so that it meets the same data on each call, and seldom
  // faults in the page that another is waiting for.
  void drain(size_t worker) {
    for (size_t turn = 0; turn < shares_.size(); ++turn) {
      Share& share = shares_[(worker + turn) % shares_.size()];
      for (int64_t task; share.next < share.end && (task = share.next++) < share.end; --left_) {
        const int64_t first = works_[0].tasks;
        done_.CountDown(
            catching([&] { task < first ? works_[0].run(task) : works_[1].run(task - first); }));
      }
    }
  }

  // The handler calls this once, last.
  void leave() {
    const auto deadline = std::chrono::steady_clock::now() + kMaxSpin;
    while (left_ > 0 && std::chrono::steady_clock::now() < deadline) continue;
    done_.CountDown();
  }

 private:
  struct alignas(cpu::kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  const Works works_;
  std::vector<Share> shares_;
  std::atomic<int64_t> left_;
  ffi::CountDownPromise done_;
};

ffi::Future finished(ffi::Error error) {
  ffi::Promise promise;
  ffi::Future future(promise);
  error.success() ? promise.SetAvailable() : promise.SetError(std::move(error));
  return future;
}

// Returns whether the job itself is still to run.
bool prepare(const Preparation& step, bool writes_all) {
  if (writes_all) cpu::prefer_huge_pages(step.result, step.bytes);
  if (step.old_values) std::memcpy(step.result, step.old_values, step.bytes);
  if (step.zero) std::memset(step.result, 0, step.bytes);
  return !step.idle;
}

template <auto Decode>
Works boxes(const Call& call, int64_t threads) {
  const auto [job, preparation] = Decode(call);
  require(!job.plan.words, "the CPU makes its own plan");
  if (!prepare(preparation, job.gather || job.fresh)) return {};
  return cpu::box_work(job, threads);
}

template <auto Decode>
Works rows(const Call& call, int64_t) {
  const auto [job, preparation] = Decode(call);
  if (!prepare(preparation, job.gather || job.fresh)) return {};
  return cpu::row_work(job);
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
  std::shared_ptr<Queue> queue;
  ffi::Error error = catching([&] {
    Works works = MakeWorks(Call(operands, results, attributes), threads);
    int64_t tasks = 0;
    for (const cpu::Work& work : works) tasks += work.tasks;
    if (tasks == 0) return;
    const int64_t workers = std::min(tasks, threads);
    queue = std::make_shared<Queue>(std::move(works), tasks, workers);
    // This thread is one of the workers.
    for (int64_t worker = 1; worker < workers; ++worker) {
      pool.Schedule([queue, worker] { queue->drain(worker); });
    }
  });
  if (!queue) return finished(std::move(error));
  ffi::Future future = queue->future();
  queue->drain(0);
  queue->leave();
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
