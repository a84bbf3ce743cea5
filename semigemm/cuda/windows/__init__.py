"""The GPU's kernel for steps that slide a window: its shape, its source, and the choice of its tiles."""
