"""PyTorch's flight recorder dumps: one rank's last collectives, as a pickle or as JSON."""
