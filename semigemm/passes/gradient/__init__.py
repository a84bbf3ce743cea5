"""The gradient of a statement, as more statements.

`stages` cuts a problem into pieces that each have a rule; `rules` turns a piece into the contractions of
its backward pass, as do `shifted` and `weighted` for large log products; `weights` has the weights of
a log-sum, and `winners` the terms that a max or a min picks.
"""
