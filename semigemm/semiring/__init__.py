"""Semirings: the public class, the catalogue, the laws, and the typed forms that kernels use."""
