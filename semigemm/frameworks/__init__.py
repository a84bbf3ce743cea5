"""Works with PyTorch's autograd, Dask and notebooks. Each part is imported when first used."""
