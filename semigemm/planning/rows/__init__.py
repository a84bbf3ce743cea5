"""Plans a nest that runs along the rows of a sparse matrix. Back ends receive a `rows.Rows`."""
