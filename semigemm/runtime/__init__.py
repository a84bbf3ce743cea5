"""Runs plans: array adapters, the back ends' interface and the kernel cache."""
