"""The Chrome trace that PyTorch's profiler writes."""
