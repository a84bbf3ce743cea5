"""Rewrites statements that read sparse matrices as ordinary statements over their stored entries.

    y[i] := A[i,j] * x[j]       -->       y[i] := values[e] * x[columns[e]]  (e in starts[i]:starts[i+1])

A statement is first bound as if its operands were dense, so it has the dense call's ranges, dtypes and
errors. `pipeline` is the outline of what then happens to it.
"""
