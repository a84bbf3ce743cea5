"""The GPU's kernels for sparse matrices."""
