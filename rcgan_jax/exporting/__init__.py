"""Writing an export from a run or a PyTorch checkpoint."""
