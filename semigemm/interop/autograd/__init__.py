"""Gradients for PyTorch.

`stages` cuts a problem into pieces that each have a rule; `rules` turns a piece into the contractions of
its backward pass, as do `shifted` and `weighted` for large log products; `function` runs both under
autograd; `call` is the call as a whole.
"""
