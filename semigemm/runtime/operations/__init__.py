"""A call as one operation of a framework that traces: arrays in, new arrays out.

An operation gives the operations that batch it and differentiate it, and so on to any depth. The adapters for
PyTorch and JAX only pass arrays to these.
"""
