"""Plans some rows of a closure: the best paths from a few sources. `planner` is the outline."""
