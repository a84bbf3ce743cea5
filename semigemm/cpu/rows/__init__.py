"""The CPU's kernels for sparse matrices."""
