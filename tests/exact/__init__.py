"""Generated calls on integers and booleans, and what the manual's rules say that each must do.

Nothing in this package imports semigemm: the rules are written out again here, in Python's own integers.
"""
