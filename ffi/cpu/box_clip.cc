#include "cpu/box_clip.h"

#include "cpu/copies.h"

namespace jax_tiles::cpu {
namespace {

// A tile's elements that are within its extent on an axis.
Interval live_span(const BoxJob& job, int d, int64_t entry) {
  const auto& axis = job.boxes.axis[d];
  int64_t live = axis.tile.value();
  if (job.boxes.extents && axis.column >= 0) {
    live = clamp<int64_t>(job.boxes.extents[entry + axis.column], 0, live);
  }
  return {0, live * unit_of(job, d)};
}

// Cuts a box into pieces that are each one nest. Their order does not depend on the region.
class Folding {
 public:
  Folding(const Pass& pass, const Part& box, const int64_t* origin)
      : pass_(pass), box_(box), origin_(origin) {}

  void cut_axis(int d, int64_t in_array, int64_t in_other) {
    const int64_t unit = unit_of(pass_.job, d), size = pass_.job.boxes.axis[d].size[kArray] * unit;
    const Interval span = box_.span[d] + origin_[d];

    // Maps a zone of the axis onto `image`, again and again. A period starts at `start`.
    const auto repeat = [&](Interval zone, Interval image, int64_t start) {
      const int64_t period = image.size();
      if (zone.empty()) return;
      if (!Interval{start, start + period}.contains(zone.begin)) {
        start = zone.begin - ((zone.begin - start) % period + period) % period;
      }
      while (start < zone.end) {
        const bool whole = start >= zone.begin && start + 2 * period <= zone.end;
        const int64_t repeats = whole ? (zone.end - start) / period : 1;
        const int64_t shift = start - image.begin;
        const Interval target = (zone - shift) & image & pass_.region.span[d];
        start += repeats * period;
        if (target.empty()) continue;
        const bool same_place = pass_.partner == Partner::kSamePlace;
        stretch_[d] = {target.size(), same_place ? 1 : repeats, period};
        const int64_t across = same_place ? target.begin : target.begin + shift - origin_[d];
        const int64_t array_at = in_array + target.begin * pass_.array.step[d];
        const int64_t other_at = in_other + across * pass_.other.step[d];
        d == 0 ? move_piece(pass_.oriented(array_at, other_at))
               : cut_axis(d - 1, array_at, other_at);
      }
    };

    if (pass_.job.boxes.mode == Mode::kWrap) return repeat(span, {0, size}, 0);
    repeat(span & Interval{span.begin, 0}, {0, unit}, -unit);
    repeat(span & Interval{0, size}, {0, size}, 0);
    repeat(span & Interval{size, span.end}, {size - unit, size}, size);
  }

 private:
  void move_piece(Origin at) const {
    Nest nest(stretch_[0].length);
    const auto add_loop = [&](int64_t count, int64_t array_step, int64_t other_step) {
      const Origin step = pass_.oriented(array_step, other_step);
      nest.add_outer_loop({count, step.dst, step.src}, pass_.dst().step[0]);
    };
    for (int d = 0; d < pass_.job.boxes.rank; ++d) {
      if (d > 0) add_loop(stretch_[d].length, pass_.array.step[d], pass_.other.step[d]);
      add_loop(stretch_[d].repeats, 0, stretch_[d].period * pass_.other.step[d]);
    }
    pass_.action(pass_.dst().data, pass_.src().data, at, nest);
  }

  const Pass& pass_;
  const Part& box_;
  const int64_t* origin_;
  struct {
    int64_t length, repeats, period;
  } stretch_[kAnyRank];
};

}  // namespace

Clipper::Clipper(const Pass& pass, const Part& window) : pass_(pass), window_(window) {
  const BoxJob& job = pass.job;
  const int rank = job.boxes.rank;
  for (int d = 0; d < rank; ++d) {
    const auto& axis = job.boxes.axis[d];
    axis_[d] = {max_of(axis.column, 0), axis.column < 0 ? 0 : unit_of(job, d), -axis.tile.value(),
                axis.size[kArray], pass.region.span[d]};
  }
  const bool plain = pass.partner == Partner::kTiles && !pass.takes_winners();
  move_ = job.boxes.mode != Mode::kFill ? &Clipper::fold
          : plain                       ? &Clipper::clip<true>
                                        : &Clipper::clip<false>;
}

// A `Plain` pass is between the array and the tiles, and never fills. Knowing so saves a third.
template <bool Plain>
[[gnu::flatten]] void Clipper::clip(const Item& item, int tile) const {
  const BoxJob& job = pass_.job;
  const int rank = max_of(job.boxes.rank, 1);
  const int64_t entry = job.boxes.entry(item.index, tile);
  int64_t in_array = pass_.in_array(item), in_other = pass_.in_other(item, tile);
  Part write, read;
  for (int d = 0; d < rank; ++d) {
    const Axis& axis = axis_[d];
    const int64_t origin =
        clamp<int64_t>(job.boxes.offsets[entry + axis.column], axis.least, axis.most) * axis.unit;
    read.span[d] = window_.span[d] & (axis.region - origin);
    if (job.boxes.extents) read.span[d] = read.span[d] & live_span(job, d, entry);
    in_array += origin * pass_.array.step[d];
    if constexpr (!Plain) {
      write.span[d] = pass_.loads() ? window_.span[d] & (pass_.owned(d) - origin) : read.span[d];
      if (pass_.partner == Partner::kSamePlace) in_other += origin * pass_.other.step[d];
      if (pass_.partner == Partner::kSource) {
        const int64_t source = origin_of(job, d, job.source_offsets + entry, kCopySource);
        const Interval whole{0, job.boxes.axis[d].size[kCopySource] * unit_of(job, d)};
        read.span[d] = read.span[d] & (whole - source);
        in_other += source * pass_.other.step[d];
      }
    }
  }
  const Origin at = pass_.oriented(in_array, in_other);
  const int64_t moved = volume(rank, read);
  if (!Plain && moved < volume(rank, write)) {
    apply(rank, write, {at.dst, at.dst}, pass_.dst(), pass_.dst(), filling(job.fill));
  }
  if (moved > 0) apply(rank, read, at, pass_.dst(), pass_.src(), pass_.action);
}

void Clipper::fold(const Item& item, int tile) const {
  const BoxJob& job = pass_.job;
  const int rank = job.boxes.rank;
  const int64_t entry = job.boxes.entry(item.index, tile), in_other = pass_.in_other(item, tile);
  Part live;
  int64_t origin[kAnyRank];
  for (int d = 0; d < rank; ++d) {
    live.span[d] = window_.span[d] & live_span(job, d, entry);
    origin[d] = origin_of(job, d, job.boxes.offsets + entry);
  }
  move_folded(pass_, live, origin, pass_.in_array(item), in_other);
}

void move_folded(const Pass& pass, const Part& box, const int64_t* origin, int64_t in_array,
                 int64_t in_other) {
  Folding(pass, box, origin)
      .cut_axis(pass.job.boxes.rank - 1, in_array + pass.array.base, in_other + pass.other.base);
}

}  // namespace jax_tiles::cpu
