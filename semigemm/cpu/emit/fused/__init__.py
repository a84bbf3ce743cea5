"""The fused kernel: the scores of `LANES` rows against one run of columns never leave the level 1 cache.

Its lanes lie along the rows, so each lane has a whole reduction to itself and takes its terms in order. In
the words of `Phases`, the rows are `across` (counted by `j`), the channels are the `lines` (by `i`), and the
columns are the `depth` (by `k`). A product's own terms are counted by `d`.

`kernel` has the outline and the scores, `panels` the packing, and `outer` the outer reduction.
"""
