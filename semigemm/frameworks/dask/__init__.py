"""Calls on Dask arrays, as graphs of tasks that each run ordinary kernels on a few blocks."""
