"""The kernel families: each one's limits, its arguments for a step, and its source."""
