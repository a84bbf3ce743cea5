"""Plans a top-k, such as `(min 10) d[i,r] := D[i,j]`. Back ends receive a `selection.Selection`."""
