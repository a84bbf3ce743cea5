"""Turns a `Problem` into a plan: a sequence of steps, each of which one kernel runs."""
