"""Runs a top-k on the CPU: vectors of terms are compared with the worst entry of a heap."""
