"""Runs a top-k on a GPU: warps select sorted runs of a row, which are then merged in pairs."""
