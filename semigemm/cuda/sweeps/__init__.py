"""The kernels that run recurrences. `planning.sweeps.sweep` has the loop nest that they all carry out."""
