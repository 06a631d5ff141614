"""PyTorch's Execution Trace, and Chakra's ET+."""
