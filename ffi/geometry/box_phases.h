// An order in which overlapping tiles load the same data at the same time, without being sorted.
//
// A layer is one step on a chosen axis. In each phase, every tile loads those layers of the array
// that have certain remainders by the tile's size. They are few enough to stay in the cache.
#pragma once

#include "geometry/box_job.h"

namespace jax_tiles {

struct Phasing {
  int axis = 0;
  int64_t phases = 1;  // at most
};

// Gives turns to the equal parts that tiles are cut into. With one phase, they go in order. A tile
// has a stack of layers for each place on the axes further out.
template <int Rank>
class Phases {
 public:
  using Int = IntFor<Rank>;

  Phases(const BoxJobOf<Rank>& job, int64_t parts, Phasing phasing)
      : parts_(parts), all_parts_(job.tiles() * parts), turns_(all_parts_) {
    const auto& axis = job.boxes.axis[phasing.axis];
    const int64_t layers = axis.tile.value(), stacks = job.tile_bytes / (layers * axis.tile_stride);
    layers_ = axis.tile;
    column_ = axis.column;
    stacks_ = Divider<Int>(stacks);
    per_stack_ = ceil_div(parts, stacks);
    per_layer_ = static_cast<float>(parts) / (stacks * layers);
    const int64_t whole_layer = per_stack_ % layers == 0 ? per_stack_ / layers : 1;
    per_phase_ = Divider<Int>(round_up(ceil_div(per_stack_, phasing.phases), whole_layer));
    phases_ = Divider<Int>(ceil_div(per_stack_, per_phase_.value()));
    if (phases_.value() > 1) turns_ = job.tiles() * stacks * phases_.value() * per_phase_.value();
  }

  // Under four times the number of all parts.
  JAX_TILES_HOST_DEVICE Int turns() const { return turns_; }

  // Parts are numbered by tile. An idle turn gets the number after the last.
  JAX_TILES_HOST_DEVICE Int part(const BoxJobOf<Rank>& job, Int turn) const {
    if (phases_.value() == 1) return turn;
    const auto [stack_turn, step] = per_phase_.split(turn);
    const auto [tile_turn, stack] = stacks_.split(stack_turn);
    const auto [round, position] = job.boxes.count.split(tile_turn);
    const auto [item, phase] = phases_.split(round);
    const Int in_stack = phase * per_phase_.value() + step, own = stack * per_stack_ + in_stack;
    if (in_stack >= per_stack_ || own >= parts_ || turn >= turns_) return all_parts_;

    // Any rotation gives the right result, so a far origin may wrap and a float may round.
    const Tile tile = job.list(job.batch.item(item)).at(position);
    const unsigned origin = column_ < 0 ? 0 : tile.offsets[column_];
    const Int layer = layers_.split((origin + layers_.value()) & INT32_MAX).remainder;
    const Int rotated = own - min_of<Int>(layer * per_layer_, parts_);
    return (item * job.boxes.count.value() + position) * parts_ + rotated +
           (rotated < 0 ? parts_ : 0);
  }

 private:
  Divider<Int> layers_, stacks_, phases_, per_phase_;
  int column_;
  Int parts_, all_parts_, turns_, per_stack_;
  float per_layer_;
};

}  // namespace jax_tiles
