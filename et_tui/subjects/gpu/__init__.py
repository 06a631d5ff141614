"""Where the GPU's time goes."""
