"""Plans a statement and its inner statements as one step, so that their arrays never exist.

`fused` defines that step. `inner` turns the inner statements into nests, `indices` gives each index its loop,
`lowering` makes the step, and `planner` offers it to the back end.
"""
