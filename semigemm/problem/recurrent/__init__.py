"""Makes a `Recurrence` of a group of statements.

`shapes` finds the length of each axis, `pieces` binds each statement as a definition of cells, `dependencies`
says which cells read which, `order` finds when to make them, and `binding` takes those steps in turn.
"""
