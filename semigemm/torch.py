"""Importing this registers semigemm's operators, so that PyTorch can load a program that holds them."""

import semigemm.frameworks.torch.rules  # noqa: F401
