"""Plans a `Recurrence` as one kernel that holds its loop.

`sweep` is what a back end receives. `placing` puts each table's cells into the loops, `storage` says where
cells are kept, `folds` works out a cell, `planner` joins those, and `lowering` takes out the names and sizes.
"""
