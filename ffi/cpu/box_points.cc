#include "cpu/box_points.h"

#include <bit>
#include <cstring>

#include "paths/box_geometry.h"

namespace jax_tiles::cpu {
namespace {

constexpr int kMostColumns = 5;

// The axes of an array, by column of the offsets.
template <int Columns>
struct Axes {
  uint32_t size[Columns] = {};
  int64_t stride[Columns] = {};

  Axes(const Boxes<kAnyRank>& boxes, Side side) {
    for (const auto& axis : std::span(boxes.axis, Columns)) {
      size[axis.column] = axis.size[side];
      stride[axis.column] = axis.stride[side];
    }
  }

  template <class Byte>
  Byte* find(Byte* array, const int32_t* offsets, Byte* if_outside) const {
    int64_t at = 0;
#pragma GCC unroll 8
    for (int c = 0; c < Columns; ++c) {
      const uint32_t place = offsets[c];
      if (place >= size[c]) [[unlikely]]
        return if_outside;
      at += place * stride[c];
    }
    return array + at;
  }
};

template <int Columns, int Bytes>
void move_points(const BoxJob& job, const Item& item, Interval numbers) {
  const Axes<Columns> array(job.boxes, kArray);
  const int64_t entry = job.boxes.entry(item.index, 0), tiles = tiles_bytes(job);
  const int32_t* offsets = job.boxes.offsets + entry;
  const auto fill = reinterpret_cast<const std::byte*>(&job.fill);
  const auto move = [=](auto to, auto from) {
    // Finding several places before any store halves the time on a Zen processor.
    constexpr int kTogether = 8;
    int64_t i = numbers.begin;
    for (; i + kTogether <= numbers.end; i += kTogether) {
      std::byte* targets[kTogether];
#pragma GCC unroll 8
      for (int k = 0; k < kTogether; ++k) targets[k] = to(i + k);
#pragma GCC unroll 8
      for (int k = 0; k < kTogether; ++k) std::memcpy(targets[k], from(i + k), Bytes);
    }
    for (; i < numbers.end; ++i) std::memcpy(to(i), from(i), Bytes);
  };
  if (job.gather) {
    const std::byte* src = job.src.data + item.source * job.array_bytes[kArray];
    std::byte* dst = job.dst + item.result * tiles;
    return move([&](int64_t i) { return dst + i * Bytes; },
                [&](int64_t i) { return array.find(src, offsets + i * Columns, fill); });
  }
  std::byte dropped[Bytes], *dst = job.dst + item.result * job.array_bytes[kArray];
  const auto target = [&](int64_t i) { return array.find(dst, offsets + i * Columns, dropped); };
  if (job.source == BoxSource::kTiles) {
    const std::byte* src = job.src.data + item.source * tiles;
    return move(target, [&](int64_t i) { return src + i * Bytes; });
  }
  const Axes<Columns> source(job.boxes, kCopySource);
  const std::byte* src = job.src.data + item.source * job.array_bytes[kCopySource];
  const int32_t* from = job.source_offsets + entry;
  move(target, [&](int64_t i) { return source.find(src, from + i * Columns, fill); });
}

template <int Columns = 1, int Bytes = 1>
auto mover(int columns, int bytes) {
  if constexpr (Columns < kMostColumns) {
    if (columns > Columns) return mover<Columns + 1, Bytes>(columns, bytes);
  }
  if constexpr (Bytes < kVectorBytes) {
    if (bytes > Bytes) return mover<Columns, 2 * Bytes>(columns, bytes);
  }
  return &move_points<Columns, Bytes>;
}

void walk_points(const BoxJob& job, Interval items, Interval numbers) {
  const auto move = mover(job.boxes.columns, job.unit);
  for (int64_t item = items.begin; item < items.end; ++item)
    move(job, job.batch.item(item), numbers);
}

}  // namespace

bool moves_points(const BoxJob& job) {
  // Fewer do not repay setting up each batch item.
  constexpr int kLeastPoints = 64;
  const Boxes<kAnyRank>& boxes = job.boxes;
  const bool are_points = job.tile_bytes == job.unit && job.unit <= kVectorBytes &&
                          std::has_single_bit<uint64_t>(job.unit) && boxes.rank == boxes.columns &&
                          boxes.rank <= kMostColumns;
  const bool copies = job.gather ? !job.ordered : !job.add && job.source != BoxSource::kNone;
  // One thread keeps a batch item's order. Far from the cache, regions for several do better.
  constexpr int64_t kMostSerialBytes = 8 << 20;
  if ((job.ordered || job.fresh) && job.array_bytes[kArray] > kMostSerialBytes) return false;
  return are_points && copies && boxes.mode == Mode::kFill && !boxes.extents &&
         boxes.count.value() >= kLeastPoints;
}

Work point_work(const BoxJob& job) {
  // Finding a point takes as long as moving this many bytes.
  constexpr int kPointCost = 32;
  const int64_t count = job.boxes.count.value();
  const double cost = static_cast<double>(job.tiles()) * kPointCost;
  if (!job.ordered && !job.fresh) {
    return divide(job.tiles(), cost, [=](Interval tiles) {
      for_each_block(tiles, count,
                     [&](Interval items, Interval numbers) { walk_points(job, items, numbers); });
    });
  }
  return divide(job.batch.items, cost, [=](Interval items) {
    const Interval bytes = items * job.array_bytes[kArray];
    if (job.fresh) std::memset(job.dst + bytes.begin, 0, bytes.size());
    walk_points(job, items, {0, count});
  });
}

}  // namespace jax_tiles::cpu
