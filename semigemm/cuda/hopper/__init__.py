"""Kernels for compute capability 9.0, in which a copy engine feeds the tensor cores of whole warpgroups."""
