"""Tests of the CPU's kernels for recurrences."""
