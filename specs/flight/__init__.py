"""The dumps of PyTorch's flight recorder. Nothing here imports torch."""
