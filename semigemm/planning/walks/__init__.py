"""Plans a `Walk` as a sweep, with an entry of the batch for each derivation and a step for each visit.

`visits` works out a cell's links, `frontier` keeps the cells that are still to visit,
and `planner` joins them.
"""
