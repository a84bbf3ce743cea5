"""Passes from one graph of statements to another. None knows of a device or an array library."""
