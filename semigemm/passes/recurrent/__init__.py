"""Passes that make a graph's recurrences smaller and faster. `pipeline` lists them in the order they run."""
