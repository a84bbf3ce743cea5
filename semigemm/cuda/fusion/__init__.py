"""The kernel of a fused step. A block keeps its rows, and one tile of columns after another streams past.

    for each tile of BLOCK_N columns:            stage it in shared memory
        for each pass of PASS_N columns:         a thread scores THREAD_M × THREAD_N pairs, in registers,
                                                 and folds them into the states of its own rows
    merge the states of the LANES threads that share a row, and store

`outline` has that outline, `scores` the products, and `outer` the outer reduction, of which `screens`,
`ranks` and `tensors` have variants. `tiles` and `shares` say how values reach a block and a thread.
`quotients` divides by a constant. `kernel` puts those together for a schedule, and `choice` picks one.
"""
