"""Gradients for PyTorch.

`stages` cuts a problem into pieces that each have a rule; `rules` and `shifted` turn a piece into the
contractions of its backward pass; `function` runs both under autograd; `call` is the call as a whole.
"""
