"""PyTorch's CUDA memory snapshots, pickled or as JSON."""
