"""Faster forms of nests that slide a window over an array, as `y[i] := x[pad(i+a, 1)] * w[a]` does."""
