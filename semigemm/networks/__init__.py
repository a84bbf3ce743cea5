"""Networks as trees of small programs: their marginals, samples, best assignments and exact values.

`einsum` plans a network as one statement. Here each pair of tables is contracted by a program of its own, and
steps of one form share that program. So a tree costs little to plan however large it is, its tables can be
kept for a pass back down, and an element may be a whole axis, as a polynomial is.
"""
