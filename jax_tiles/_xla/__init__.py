"""Each function of `_kernels` in plain `lax`, with the same arguments less `platform`."""

from jax_tiles._xla.boxes import box_gather, box_scatter
from jax_tiles._xla.rows import row_gather, row_plan, row_scatter

__all__ = ["box_gather", "box_scatter", "row_gather", "row_plan", "row_scatter"]
