"""Calls on tensors that need gradients, as nodes of PyTorch's autograd."""
