"""Times jax-tiles beside XLA and the memory limit. Run `python -m benchmarks --help`."""
