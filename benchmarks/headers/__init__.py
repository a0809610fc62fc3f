"""Kernels built on the installed headers, beside the slower designs that the headers replace."""
