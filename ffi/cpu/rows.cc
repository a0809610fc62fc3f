// Operations on packed sequences on the CPU.
#include <memory>
#include <utility>

#include "cpu/copies.h"
#include "cpu/runs.h"
#include "cpu/transposes.h"
#include "cpu/work.h"

namespace jax_tiles::cpu {
namespace {

// Finding a share, or a tile, takes as long as moving this many bytes.
constexpr int kShareCost = 256;

// Shares and heads shorter than this are filled all at once and then copied over. On shares of a
// few rows that saves 15 to 30%.
constexpr int64_t kMaxPrefilledBytes = 1024;

struct PlannedRowJob {
  RowJob job;
  std::unique_ptr<int32_t[]> plan;
};

using SharedJob = std::shared_ptr<const PlannedRowJob>;

// Calls `visit(item, part)` where `units` of all batch items fall in each, which has `per_item`.
template <class Visit>
void for_each_item(const RowJob& job, int64_t per_item, Interval units, Visit visit) {
  for (int64_t item = units.begin / per_item; item * per_item < units.end; ++item) {
    visit(job.batch.item(item), (units - item * per_item) & Interval{0, per_item});
  }
}

// Unpacks short sequences in whole vectors, since a branch on each one's length would often fail. A
// sequence's last vector may reach into the next one's rows, which come after it.
void unpack_short(const RowJob& job, const Item& item, const Sequences& sequences,
                  Range<int> numbers) {
  typedef uint8_t Vector __attribute__((vector_size(kVectorBytes)));
  const auto load = [](const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  };
  const Vector fill = load(&job.fill), lanes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int size = job.tile_bytes(), reach = round_up(size, kVectorBytes);
  const int roomy_end = numbers.end - (reach - 1) / size;
  const bool left = job.padding == Padding::kLeft;
  std::byte* dst = job.dst + job.padded_at(item) + int64_t{numbers.begin} * size;
  for (int number = numbers.begin; number < numbers.end; ++number, dst += size) {
    const int length = sequences.length(number), lead = left * (job.rows - length);
    const int64_t src =
        job.packed_at(item) + (int64_t{sequences.start[number]} - lead) * job.row_bytes;
    if (number >= roomy_end || src < 0 || src + reach > job.src.size) [[unlikely]] {
      move_run(job.dst, job.src, job.fill, job.padded_run(item, sequences, number, {0, size}));
      continue;
    }
    const int rows = min_of(length, job.rows);
    const uint8_t live = rows * job.row_bytes, first = left * (size - live);
    Vector places = lanes - first;
    for (int at = 0; at < reach; at += kVectorBytes, places += kVectorBytes) {
      const Vector vector = places < live ? load(job.src.data + (src + at)) : fill;
      std::memcpy(dst + at, &vector, sizeof vector);
    }
  }
}

// Moves a span of an item's shares, each of which counts kShareCost more than its bytes. The job is
// a copy, which no store can alias, so its fields stay in registers.
template <bool Gather>
[[gnu::flatten]] void copy_span(RowJob job, const Item item, Interval span, bool gaps_only) {
  job.gather = Gather;
  const Sequences sequences = job.planned(item);
  const auto key = [&](int share) {
    return job.divided_byte(sequences, share) + int64_t{kShareCost} * share;
  };
  const auto share_at = [&](int64_t at) {
    return count_passing(job.shares(), [&](int share) { return key(share) <= at; }) - 1;
  };
  const auto move = [&](int share, Interval bytes) {
    auto [dst, src, write, read] = job.transfer(item, sequences, share);
    if (gaps_only) write.begin = read.end;
    move_run(job.dst, job.src, job.fill, make_run(dst, src, write & bytes, read));
  };
  const int first = share_at(span.begin), last = share_at(span.end - 1);
  // Shares between these are whole sequences. Saying so spares each of them some branches.
  const Range<int> inner = Range<int>{first + 1, last} & Range<int>{1, job.input.count + 1};
  move(first, span - key(first));
  if (last > first) move(last, span - key(last));
  if (inner.empty()) return;
  if (Gather && job.padding != Padding::kTiles && job.tile_bytes() <= UINT8_MAX)
    return unpack_short(job, item, sequences, inner - 1);

  const Interval bytes{job.divided_byte(sequences, inner.begin), job.divided_byte(sequences, last)};
  if (Gather && bytes.size() < inner.size() * kMaxPrefilledBytes) {
    fill_bytes(job.dst + job.padded_at(item) + bytes.begin, bytes.size(), job.fill);
    for (int share = inner.begin; share < inner.end; ++share) {
      const auto [dst, src, write, read] = job.transfer(item, sequences, share);
      copy_bytes(job.dst + (dst + read.begin), job.src.data + (src + read.begin), read.size());
    }
  } else {
    for (int share = inner.begin; share < inner.end; ++share) move(share, {INT64_MIN, INT64_MAX});
  }
}

// Copies rows that are not head-major or, with `gaps_only`, zeroes those that no tile has.
Work copy_shares(const SharedJob& planned, bool gaps_only) {
  const RowJob& job = planned->job;
  const auto copy = job.gather ? copy_span<true> : copy_span<false>;
  const int64_t per_item = ceil_div(job.divided_bytes(), kShareCost) + job.shares();
  const int64_t units = job.batch.items * per_item;
  return divide(units, static_cast<double>(units) * kShareCost, [=](Interval own_units) {
    for_each_item(planned->job, per_item, own_units, [&](const Item& item, Interval part) {
      copy(planned->job, item, part * kShareCost, gaps_only);
    });
  });
}

// The loops over some rows and heads of a head-major tile.
Nest head_nest(const RowJob& job, int64_t rows, int64_t heads) {
  const auto loop = [&](int64_t count, int64_t packed_step, int64_t padded_step) {
    return job.gather ? Loop{count, padded_step, packed_step}
                      : Loop{count, packed_step, padded_step};
  };
  const int64_t size = job.head_bytes;
  Loop inner = loop(rows, job.row_bytes, size), outer = loop(heads, size, job.rows * size);
  // Small heads go in the order of the result, unless that makes the inner loop a short one.
  if (size < kVectorBytes) {
    constexpr int kLeastLongLoop = 4;
    if (!job.gather) std::swap(inner, outer);
    if (inner.count < min_of<int64_t>(outer.count, kLeastLongLoop)) std::swap(inner, outer);
  }
  Nest nest(size);
  nest.add_outer_loop(inner, 1);
  nest.add_outer_loop(outer, 1);
  return nest;
}

Kernel head_kernel(const Nest& nest) {
  const Kernel kernel = transposer(nest);
  return kernel ? kernel : copying().kernel_for(nest.run_bytes);
}

// Moves the same heads of some head-major tiles. Full tiles share a nest.
void copy_heads_of(const RowJob& job, const Item& item, Interval numbers, Interval heads) {
  constexpr int kMaxListed = 64;
  const Sequences sequences = job.planned(item);
  Nest full = head_nest(job, job.rows, heads.size());
  Origin runs[kMaxUnrolledRuns];
  full.unroll(runs);
  const Kernel kernel = head_kernel(full);
  const int64_t tile_head = job.rows * job.head_bytes;
  Origin listed[kMaxListed];
  size_t count = 0;
  const auto flush = [&] {
    kernel(job.dst, job.src.data, {listed, std::exchange(count, 0)}, full, nullptr);
  };
  TileRows tile{};
  for (int64_t number = numbers.begin; number < numbers.end; ++number) {
    tile = sequences.tile(number, tile.sequence);
    const auto [packed, padded] = job.head_at(item, number, tile, heads.begin, 0);
    const Origin at = job.gather ? Origin{padded, packed} : Origin{packed, padded};
    if (tile.rows == job.rows) {
      listed[count++] = at;
      if (count == kMaxListed) flush();
      continue;
    }
    if (count > 0) flush();
    if (job.gather && tile_head < kMaxPrefilledBytes) {
      fill_bytes(job.dst + padded, heads.size() * tile_head, job.fill);
    } else if (job.gather) {
      for (int64_t head = 0, live = tile.rows * job.head_bytes; head < heads.size(); ++head) {
        fill_bytes(job.dst + padded + head * tile_head + live, tile_head - live, job.fill);
      }
    }
    if (tile.rows == 0) continue;
    const Nest tail = head_nest(job, tile.rows, heads.size());
    head_kernel(tail)(job.dst, job.src.data, {&at, 1}, tail, nullptr);
  }
  flush();
}

Work copy_heads(const SharedJob& planned) {
  const RowJob& job = planned->job;
  const int64_t per_item = job.count * job.heads;
  const double bytes = job.batch.items * (job.padded_bytes() + double{kShareCost} * job.count);
  return divide(job.batch.items * per_item, bytes, [=](Interval units) {
    const RowJob& job = planned->job;
    for_each_item(job, per_item, units, [&](const Item& item, Interval part) {
      for_each_block(part, job.heads, [&](Interval numbers, Interval heads) {
        copy_heads_of(job, item, numbers, heads);
      });
    });
  });
}

}  // namespace

void plan_rows(const SequenceInput& input, int64_t items, int32_t* start, int32_t* first_tile) {
  const int offsets = input.count + 1;
  for (int64_t item = 0; item < items; ++item, start += offsets, first_tile += offsets) {
    const SequenceInput own = input.item(item);
    for (int i = 0, row = 0, tiles = 0; i < offsets; ++i) {
      start[i] = max_of(row, own.offset(i));
      if (own.tile_rows.value() > 0) first_tile[i] = tiles += own.tiles_before(i, start[i] - row);
      row = start[i];
    }
  }
}

void list_tiles(const RowJob& job, int32_t* sequence, int32_t* start, int32_t* rows) {
  for (int64_t item = 0; item < job.batch.items; ++item) {
    const Sequences sequences = job.planned(job.batch.item(item));
    TileRows tile{};
    for (int number = 0; number < job.count; ++number) {
      tile = sequences.tile(number, tile.sequence);
      *sequence++ = tile.sequence;
      *start++ = tile.start;
      *rows++ = tile.rows;
    }
  }
}

Works row_work(const RowJob& job) {
  const int64_t words = job.batch.index_items * (job.input.count + 1);
  const auto planned = std::make_shared<PlannedRowJob>();
  planned->job = job;
  planned->plan = std::make_unique_for_overwrite<int32_t[]>(2 * words);
  int32_t *start = planned->plan.get(), *first_tile = start + words;
  plan_rows(job.input, job.batch.index_items, start, first_tile);
  planned->job.start = start;
  planned->job.first_tile = first_tile;

  if (job.heads == 1) return {copy_shares(planned, false)};
  if (!job.fresh) return {copy_heads(planned)};
  return {copy_heads(planned), copy_shares(planned, true)};
}

}  // namespace jax_tiles::cpu
