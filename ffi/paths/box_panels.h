// How the rows of tiles lie beside each other in the array.
#pragma once

#include "paths/box_geometry.h"

namespace jax_tiles {

// From this width on, a row's two ends are a small part of it.
inline constexpr int kWideRowBytes = 512;

// Rows of a tile that adjoin in the array if the tile is at offset 0 on the axes that it spans.
struct Panel {
  int64_t rows;
  int run_rows;   // as many as one run takes
  int64_t pitch;  // the bytes of the array along which the panel slides
};

Panel find_panel(const BoxJob& job);

// Whether a tile is likely to have another right beside it.
bool has_neighbours(const BoxJob& job, const Panel& panel);

}  // namespace jax_tiles
