"""Runs the generated kernels as plain Python, so that their logic is tested where there is no GPU."""
