"""The two notations, index statements and einsum subscripts, which meet in one `Contraction`."""
